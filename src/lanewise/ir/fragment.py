"""A function of scalars as IR, which can be copied into a program any number of times."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from lanewise.errors import Site
from lanewise.ir.emitter import Emitter
from lanewise.ir.nodes import NOWHERE, Block, Buffer, Instr, MathMode, Parameter, Program, walk
from lanewise.ir.operations import OPERATIONS
from lanewise.ir.types import DType, not_for_complex
from lanewise.locks import cached_property

_SLOW_COST = 20


@dataclass(frozen=True, eq=False, repr=False)
class Fragment:
    """A program whose parameters are scalars, and the values of its outermost block that it gives."""

    program: Program
    results: tuple[Instr, ...]
    pairs: tuple[int, ...] = field(default=(), kw_only=True)
    """The results that are the real part of a complex number. Its imaginary part is the next one."""

    @classmethod
    def build(
        cls,
        name: str,
        operands: Sequence[DType],
        body: Callable[..., Instr | Sequence[Instr]],
        math: MathMode = "accurate",
    ) -> Fragment:
        """The fragment that `body(emitter, *operands)` emits."""
        if any(dtype.is_complex for dtype in operands):
            raise not_for_complex(f"`{name}`")
        emitter = Emitter((1, 1, 1), math)
        params = tuple(Parameter(f"operand{k}", dtype) for k, dtype in enumerate(operands))
        given = body(emitter, *(emitter.emit("param", dtype=param.dtype, ref=param) for param in params))
        program = Program(name, params, tuple(emitter.arrays), emitter.workgroup_size, emitter.block)
        return cls(program, (given,) if isinstance(given, Instr) else tuple(given))

    @property
    def name(self) -> str:
        return self.program.name

    def renamed(self, name: str) -> Fragment:
        return Fragment(replace(self.program, name=name), self.results, pairs=self.pairs)

    @cached_property
    def dtypes(self) -> tuple[DType, ...]:
        """The types of the results."""
        return tuple(result.type for result in self.results)

    @cached_property
    def size(self) -> int:
        """The number of instructions."""
        return sum(1 for _ in walk(self.program.body))

    @cached_property
    def cost(self) -> int:
        """Roughly the number of machine instructions."""
        return sum(map(instruction_cost, walk(self.program.body)))

    def splice(self, emitter: Emitter, operands: Sequence[Instr], regions: tuple[str, ...] = ()) -> tuple[Instr, ...]:
        """Emit a copy for these operands, inside `regions`, and return its results."""
        given = dict(zip(self.program.params, operands, strict=True))
        arrays: dict[Buffer, Buffer] = {array: replace(array) for array in self.program.arrays}
        emitter.arrays += arrays.values()
        values: dict[Instr, Instr] = {}
        sites: dict[Site, Site] = {}

        def copy(block: Block) -> None:
            for instr in block:
                if instr.op == "param":
                    values[instr] = emitter.cast(given[instr.ref], instr.type)
                    continue
                if (site := sites.get(instr.site)) is None:
                    place = emitter.site if instr.site == NOWHERE else instr.site
                    site = sites[instr.site] = place._replace(regions=(*regions, *instr.site.regions))
                args, blocks = tuple([values[arg] for arg in instr.args]), tuple[Block, ...]([] for _ in instr.blocks)
                ref = arrays.get(instr.ref)
                values[instr] = emitter.append(Instr(instr.op, args, instr.dtype, instr.attr, ref, blocks, site))
                for old, new in zip(instr.blocks, blocks, strict=True):
                    with emitter.inside(new):
                        copy(old)

        copy(self.program.body)
        return tuple(values[result] for result in self.results)

    def __repr__(self) -> str:
        return f"<Fragment {self.name}>"


def instruction_cost(instr: Instr) -> int:
    row = OPERATIONS.get(instr.op)
    is_slow = instr.op in ("div", "sqrt", "floor_div", "mod", "loop", "for") or (row is not None and row.inexact)
    return _SLOW_COST if is_slow else int(bool(instr.args))
