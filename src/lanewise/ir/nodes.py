"""The nodes of a program. `lanewise.ir` opens with what each instruction means."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, cast

from lanewise.errors import Site
from lanewise.ir import numerics
from lanewise.ir.instructions import COLLECTIVES, TILE_OPS, WRITERS, places_of
from lanewise.ir.tiles import TileType
from lanewise.ir.types import DType

SUBGROUP_SIZE = 32
"""The number of invocations in a subgroup, on every backend.

>>> lw.SUBGROUP_SIZE
32
"""

Access = Literal["read", "write", "read_write"]
Space = Literal["global", "shared", "local"]
MathMode = Literal["accurate", "portable", "fast"]
MATH_MODES: tuple[MathMode, ...] = ("accurate", "portable", "fast")
NOWHERE = Site()

Bounds = Literal["checked", "guarded", "proven"]
"""What is done about an index outside an argument or a shared array.

A user's kernel is checked, and raises. The library's own kernels never have such an index, which the debug backend
verifies, so they report none. The hand-written ones are still guarded, and a template's arguments need no test at all.
"""

ACCESS_MODES = {(False, False): None, (True, False): "flat", (False, True): "skip", (True, True): "flat_skip"}
"""An access's attribute, by whether its index is flat and whether it skips what is outside the array."""
ROLLED, UNROLLED = "rolled", "unrolled"
"""The attributes with which a pass tells a GPU's compiler what to do with a loop."""
_ALLOWED = places_of("allowed")


if TYPE_CHECKING:

    class _Operand:
        def __get__(self, instr: Instr, owner: object) -> Instr: ...


def _operand(name: str) -> _Operand:
    """A property for the operand of this name in `INSTRUCTIONS`."""
    places = places_of(name)

    def get(instr: Instr) -> Instr:
        try:
            return instr.args[places[instr.op]]
        except KeyError:
            raise AttributeError(f"`{instr.op}` has no operand called {name}") from None

    return cast("_Operand", property(get))


@dataclass(eq=False)
class Buffer:
    """An array: a parameter (`global`), one per workgroup (`shared`) or one per invocation (`local`).

    Its public members are `name`, `dtype` and `ndim`.
    """

    name: str
    dtype: DType
    ndim: int = 1
    access: Access = "read_write"
    space: Space = "global"
    shape: tuple[int, ...] = ()
    """The extents of a shared or local array. A parameter's are run-time values."""
    zeroed: bool = False
    """Whether a shared or local array starts as zeros."""
    site: Site = NOWHERE

    @property
    def size(self) -> int:
        """The number of elements of a shared or local array."""
        return math.prod(self.shape)


@dataclass(eq=False)
class Parameter:
    """A scalar parameter."""

    name: str
    dtype: DType
    site: Site = NOWHERE


@dataclass(eq=False, slots=True, repr=False)
class Instr:
    """An instruction, which is also the value that it defines. Its public member is `dtype`."""

    op: str
    args: tuple[Instr, ...] = ()
    dtype: DType | None = None
    """None for an instruction with no value, and for an ill-typed one."""
    attr: Any = None
    ref: Any = None
    """The `Buffer` or `Parameter` that it names."""
    blocks: tuple[Block, ...] = ()
    site: Site = NOWHERE

    value, slot, condition, lane = _operand("value"), _operand("slot"), _operand("condition"), _operand("lane")
    start, stop, step = _operand("start"), _operand("stop"), _operand("step")
    offset, allowed, fill = _operand("offset"), _operand("allowed"), _operand("fill")

    @property
    def type(self) -> DType:
        """`dtype`, for code that knows that this is a well-typed value."""
        assert self.dtype is not None, f"{self.op} has no value"
        return self.dtype

    @property
    def tile(self) -> TileType:
        """`dtype`, for code that knows that this is a tile."""
        assert isinstance(self.dtype, TileType), f"{self.op} gives no tile"
        return self.dtype

    @property
    def constant(self) -> Any:
        """The Python number that a `const` holds, and None for any other instruction."""
        return numerics.decode(self.attr, self.type) if self.op == "const" else None

    def __repr__(self) -> str:
        return f"<{self.op}: {self.dtype}>" if self.dtype else f"<{self.op}>"


Block = list[Instr]


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A kernel as IR, from `lw.Builder`, `lw.loads` or a kernel's `program`. Nothing changes one once it is built.

    Its public members are `name` and `workgroup_size`. `lw.dumps` shows the rest.

    >>> program = lw.Builder("nothing", workgroup_size=64).finish()
    >>> program.name, program.workgroup_size
    ('nothing', (64, 1, 1))
    """

    name: str
    params: tuple[Buffer | Parameter, ...]
    arrays: tuple[Buffer, ...]
    """The shared and local arrays."""
    workgroup_size: tuple[int, int, int]
    body: Block
    site: Site = NOWHERE
    bounds: Bounds = "checked"
    most_registers: int = 0
    """A hint: what a GPU's invocation may have, so that enough workgroups run at once. 0 leaves it to the assembler."""

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        """The array parameters, in order."""
        return tuple(param for param in self.params if isinstance(param, Buffer))

    def __repr__(self) -> str:
        return f"<Program {self.name}({', '.join(param.name for param in self.params)})>"


def walk(block: Block) -> Iterator[Instr]:
    """Every instruction of a block and of the blocks in it, in order, without recursion."""
    stack = [iter(block)]
    while stack:
        for instr in stack[-1]:
            yield instr
            if instr.blocks:
                stack.extend(iter(inner) for inner in reversed(instr.blocks))
                break
        else:
            stack.pop()


def cooperates(program: Program) -> bool:
    """Whether invocations of a workgroup depend on each other, so that it must run as a whole."""
    return any(array.space == "shared" for array in program.arrays) or any(
        instr.op in COLLECTIVES for instr in walk(program.body)
    )


def has_tiles(program: Program) -> bool:
    return any(instr.op in TILE_OPS for instr in walk(program.body))


def written_arrays(program: Program) -> set[Buffer]:
    return {instr.ref for instr in walk(program.body) if instr.op in WRITERS}


def with_allowed(instr: Instr, args: tuple[Instr, ...], allowed: Instr) -> tuple[Instr, ...]:
    """New operands for one of `PREDICATED`, with another test."""
    place = _ALLOWED[instr.op]
    return (*args[:place], allowed, *args[place + 1 :])


def is_flat(access: Instr) -> bool:
    return access.attr in ("flat", "flat_skip")


def index_count(access: Instr) -> int:
    """How many of an access's operands are indices. They come first."""
    return 1 if is_flat(access) else int(access.ref.ndim)


def row_limit(access: Instr) -> Instr | None:
    """How many rows a `tile_store` stores, if it says."""
    return access.args[-2] if len(access.args) > index_count(access) + 1 else None


def may_be_outside(access: Instr) -> bool:
    """Whether an index outside the array is intended, and so is no error."""
    return access.op in ("load_or", "tile_load", "tile_store") or access.attr in ("skip", "flat_skip")


def only_reads(atomic: Instr) -> bool:
    """Whether it is `atomic_or` with 0, which is how an atomic load is written."""
    return atomic.op == "atomic_or" and atomic.value.op == "const" and atomic.value.constant == 0
