"""The state of one compilation."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

from lanewise.ir import Block, Buffer, DType, Emitter, Instr, limits
from lanewise.ir.evaluate import fold
from lanewise.ir.instructions import FENCES, WRITERS
from lanewise.ir.nodes import MathMode
from lanewise.lang.captures import Captures
from lanewise.lang.codes import Fault
from lanewise.lang.values import Value

MARKING = ContextVar("marking", default=False)
"""Whether a function is being compiled to be differentiated. See `autodiff/marks.py`."""


class Context(Emitter, ABC):
    """An emitter that folds operations on constants, and keeps each constant once, where all can see it."""

    def __init__(self, workgroup_size: tuple[int, int, int], math: MathMode) -> None:
        super().__init__(workgroup_size, math)
        self.captures = Captures()
        self.constants: dict[tuple[DType | None, int], Instr] = {}
        self.instructions = 0
        self.unrolled_iterations = 0
        self.open_blocks = 0
        self.open_loops = 0
        self.writes = 0
        """How many instructions so far may have changed what a load gives."""
        self.in_elementwise = False
        self.growths: list[tuple[int, ...]] | None = None
        """The shapes that variables have grown to, in a try of a loop that lets them. Otherwise it is None."""
        self.implicit_casts: dict[Instr, Literal["operand", "store", "result"]] = {}
        """The casts of an `index` to a narrower integer that the user did not write, and what each is for."""
        self.narrowed_sums: dict[Instr, DType] = {}
        """The sums and differences in i32 that are stored straight into a narrower type, and that type."""
        self.totals: set[Instr] = set()
        """The additions that are 64 bits wide because their variable started as a Python int."""
        self.constructed: set[type] = set()
        """The classes of the named tuples that it has made."""
        self.outside: dict[int, Any] = {}
        """The origins of the dataclass instances that it has captured, by their ids."""
        self.tables: dict[Buffer, Callable[[Instr], Instr]] = {}
        """The arrays that are constants, and in no program. Each has what emits the stand-in for an access."""
        self._made: dict[Hashable, tuple[Any, Any]] = {}

    @property
    @abstractmethod
    def variables(self) -> dict[Any, Value]:
        """The variables of the function being compiled, on the path being compiled."""

    @abstractmethod
    def choose(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        """One of two values of any kind, as a conditional expression gives it."""

    @abstractmethod
    def overloaded(self, name: str, *operands: Value) -> Value:
        """The operator whose special method is `__name__`, where an operand is a struct.

        It is `NotImplemented` where the usual meaning stands: a tuple's `+`, `*` and `in`, and `a + b` for `a += b`.
        """

    def made_once(self, make: Callable[[Any], Any], source: Any, purpose: Hashable = None) -> Any:
        """`make(source)`, which is the same object each time."""
        if (key := (purpose or make, id(source))) not in self._made:
            self._made[key] = source, make(source)
        return self._made[key][1]

    @property
    @abstractmethod
    def in_library(self) -> bool:
        """Whether the function being compiled is Lanewise's own."""

    @abstractmethod
    def call(self, callee: Value, /, *args: Value, **kwargs: Value) -> Value:
        """Compile a call of anything that a kernel may call."""

    @abstractmethod
    def run(self, function: Any, arguments: dict[str, Value]) -> Value:
        """Compile the body of a `Func`, with its parameters bound."""

    def append(self, instr: Instr) -> Instr:
        if self.tables and isinstance(instr.ref, Buffer) and instr.ref in self.tables:
            return self.tables[instr.ref](instr)
        if instr.op == "const":
            bits = instr.attr
        elif not instr.args or instr.args[0].op != "const" or (bits := fold(instr)) is None:
            self.instructions += 1
            self.writes += instr.op in WRITERS or instr.op in FENCES
            self.require_room(self.instructions)
            return super().append(instr)
        key = instr.dtype, bits
        if key not in self.constants:
            self.constants[key] = Instr("const", dtype=instr.dtype, attr=bits, site=instr.site._replace(regions=()))
        return self.constants[key]

    def lets_grow(self, shape: tuple[int, ...]) -> bool:
        """Whether a variable's tile may broadcast to this shape for now.

        A sum that starts as a number may pass through smaller shapes before a loop's tries have found its own.
        """
        if self.growths is not None:
            self.growths.append(shape)
        return self.growths is not None

    def require_room(self, count: int) -> None:
        if count > limits.INSTRUCTIONS:
            raise Fault(
                "too-many-instructions",
                f"The kernel unrolls past the limit of {limits.INSTRUCTIONS:,} instructions.",
                "use a plain `range` loop in place of `lw.unroll`, or split the kernel.",
            )

    def unrolled(self, items: Sequence[Value]) -> Sequence[Value]:
        """Count items that are about to be gone through at compile time, even if they emit nothing."""
        self.require_room(len(items[: limits.INSTRUCTIONS + 1]))
        self.unrolled_iterations += len(items)
        self.require_room(self.unrolled_iterations // 8)
        return items

    @contextmanager
    def nested(self, block: Block) -> Iterator[None]:
        """Emit into the block of a branch or a loop."""
        if self.open_blocks >= limits.NESTED_BLOCKS:
            raise Fault(
                "nesting-too-deep",
                f"Branches and loops nest past the limit of {limits.NESTED_BLOCKS} blocks.",
                "flatten the conditions. Each `elif` counts as a level; a table lookup can replace a long chain.",
            )
        outer, self.block = self.block, block
        self.open_blocks += 1
        yield
        self.open_blocks -= 1
        self.block = outer
