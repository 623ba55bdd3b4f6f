"""A value across the lanes that run together, kept scalar for as long as that is possible."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.backends.cpu.target import Target
from lanewise.backends.cpu.writer import I32, I64, NO, YES, Operand, Type, Writer, element_of, listed
from lanewise.ir.types import DType, bool_

_UNROLL = 4


class Source(NamedTuple):
    """A way to get an integer's lanes one at a time from where they were loaded, if the flag `when` is true."""

    when: Operand
    lane: Callable[[Operand], Operand]
    steps: int = 0


class Runs(NamedTuple):
    """An integer's lanes as runs of equal length: what each run's first lane holds, and the step to the next lane."""

    firsts: tuple[Operand, ...]
    step: int | Operand


@dataclass(eq=False, slots=True)
class Value:
    """If the scalar flag `when` is true at run time, lane k holds `base + k * stride`.

    So a bounds test, or an index clamped to an edge, is a few scalar instructions for all the runs of lanes
    but those at the edge. The vector is then written out only on the paths that need it.
    """

    dtype: DType
    base: Operand = NO
    stride: int = 0
    when: Operand = NO
    holds: Operand = NO
    """For a bool, a scalar flag that implies that every lane is true."""
    vector: Operand | None = None
    recipe: Callable[[], Operand] | None = None
    """Writes the vector, where it has been put off."""
    weight: int = 0
    """How many operations the recipe writes."""
    source: Source | None = None
    runs: Runs | None = None
    low: Operand | None = None
    """The vector of a 64-bit integer's low halves, where it came from narrower integers and so is cheaper to find."""

    @property
    def is_affine(self) -> bool:
        return self.when == YES

    @property
    def is_uniform(self) -> bool:
        return self.stride == 0 and self.when == YES


def affine(dtype: DType, base: Operand, stride: int = 0) -> Value:
    return Value(dtype, base, stride, YES, base if dtype is bool_ else NO)


def varying(dtype: DType, vector: Operand) -> Value:
    return Value(dtype, vector=vector)


def constant(dtype: DType, number: float) -> Value:
    return affine(dtype, Type(element_of(dtype)).constant(number))


class Cell(NamedTuple):
    """Memory for a value: its base if it has a stride, and else its vector."""

    pointer: Operand
    dtype: DType
    stride: int | None


class Simd:
    """Writes the code that moves between the scalar and the vector form of values."""

    def __init__(self, target: Target, width: int) -> None:
        self.out = Writer()
        self.target = target
        self.width = width
        self._vectors: dict[Value, tuple[str, Operand]] = {}
        self._trays: dict[tuple[str, Type], Operand] = {}

    def vector(self, value: Value) -> Operand:
        if value.vector is not None:
            return value.vector
        # A register from another block might not dominate this one.
        label, vector = self._vectors.get(value, ("", NO))
        if label != self.out.label:
            vector = value.recipe() if value.recipe else self.ramp(value.base, value.stride)
            self._vectors[value] = self.out.label, vector
        return vector

    def ramp(self, base: Operand, stride: int) -> Operand:
        vector = self.out.splat(base, self.width)
        if stride == 0:
            return vector
        return self.out.binary("add", vector, listed(base.type.element, [k * stride for k in range(self.width)]))

    def low_half(self, value: Value) -> Operand:
        """The vector of an integer's low 32 bits."""
        if value.low is not None:
            return value.low
        if value.is_affine:
            return self.ramp(self.out.convert("trunc", value.base, "i32"), value.stride)
        return self.out.convert("trunc", self.vector(value), "i32")

    def bits(self, mask: Operand) -> Operand:
        """An i32 with bit k for lane k."""
        return self.out.convert("zext", self.out.bitcast(mask, Type(f"i{self.width}")), "i32")

    def any(self, mask: Operand) -> Operand:
        return self.out.compare("ne", self.bits(mask), 0)

    def all(self, mask: Operand) -> Operand:
        return self.out.compare("eq", self.bits(mask), (1 << self.width) - 1)

    def require_any(self, mask: Value, otherwise: str) -> None:
        """Carry on if a lane of `mask` is true, and else go to a label."""
        out = self.out
        if mask.is_uniform:
            out.require(mask.base, otherwise)
        elif mask.when == NO:
            out.require(self.any(self.vector(mask)), otherwise)
        else:
            some, not_all = out.fresh("some"), out.fresh("not_all")
            out.branch(mask.holds, some, not_all)
            out.begin(not_all)
            out.require(out.negate(mask.when), otherwise)
            out.branch(self.any(self.vector(mask)), some, otherwise)
            out.begin(some)

    def pick(self, value: Value, mask: Value) -> Operand:
        """The scalar that a value holds in the first active lane."""
        if value.is_uniform:
            return value.base
        if mask.holds == YES:
            return value.base if value.is_affine else self.out.extract(self.vector(value), 0)
        lane = self.out.intrinsic("cttz", self.bits(self.vector(mask)), NO)
        return self.out.extract(self.vector(value), self.out.binary("and", lane, self.width - 1))

    def cell_type(self, dtype: DType, stride: int | None) -> Type:
        return Type(element_of(dtype), self.width if stride is None else 0)

    def cell(self, dtype: DType, stride: int | None, hint: str, is_zeroed: bool = False) -> Cell:
        return Cell(self.out.alloca(self.cell_type(dtype, stride), hint, is_zeroed), dtype, stride)

    def get(self, cell: Cell) -> Value:
        held = self.out.load(self.cell_type(cell.dtype, cell.stride), cell.pointer, cell.dtype.itemsize)
        return varying(cell.dtype, held) if cell.stride is None else affine(cell.dtype, held, cell.stride)

    def put(self, cell: Cell, value: Value) -> None:
        assert cell.stride is None or (value.is_affine and value.stride == cell.stride)
        self.out.store(self.vector(value) if cell.stride is None else value.base, cell.pointer, cell.dtype.itemsize)

    def tray(self, role: str, vector: Operand | Type) -> Operand:
        """Stack memory for a vector, so that a loop can visit its lanes. Every such loop reuses it."""
        type = vector if isinstance(vector, Type) else vector.type
        if (role, type) not in self._trays:
            self._trays[role, type] = self.out.alloca(type, role)
        if isinstance(vector, Operand):
            self.out.store(vector, self._trays[role, type], 1)
        return self._trays[role, type]

    def reader(self, role: str, x: Operand) -> Callable[[Operand], Operand]:
        """A function that gives one lane of `x`, which may also be a scalar."""
        if not x.type.lanes:
            return lambda lane: x
        tray, element = self.tray(role, x), x.type.element
        return lambda lane: self.out.load(Type(element), self.out.offset(tray, element, lane))

    @contextmanager
    def active_lanes(self, bits: Operand) -> Iterator[Operand]:
        """A loop over the set bits, lowest first. It is small, where LLVM would write out every lane."""
        out = self.out
        before, head, end, latch = out.label, out.fresh("lanes"), out.fresh("end"), out.fresh("next")
        rest = Operand(I32, "%" + out.fresh("v"))
        out.begin(head)
        left = out.phi((bits, before), (rest, latch))
        out.require(out.compare("ne", left, 0), end)
        yield out.convert("zext", out.intrinsic("cttz", left, YES), "i64")
        out.begin(latch)
        out.do(f"{rest.name} = and {left}, {out.binary('sub', left, 1).name}")
        out.jump(head)
        out.begin(end)

    def every_lane(self, visit: Callable[[Operand], None], unroll: int = 1) -> None:
        with self.out.count(I64.constant(0), I64.constant(self.width), "lanes", unroll) as first:
            for k in range(unroll):
                visit(self.out.binary("add", first, k) if k else first)

    def each_lane(self, active: Operand, visit: Callable[[Operand], None], is_hot: bool) -> None:
        """Visit the active lanes in order. Hot code has a quicker loop too, for when that is all of them."""

        def some() -> None:
            with self.active_lanes(self.bits(active)) as lane:
                visit(lane)

        self.choose(self.all(active) if is_hot else NO, lambda: self.every_lane(visit, _UNROLL), some)

    def choose(
        self, condition: Operand, usual: Callable[[], Operand | None], rare: Callable[[], Operand | None]
    ) -> Operand | None:
        """Write two ways to do one thing, leaving out one that `condition` rules out."""
        out = self.out
        if condition in (YES, NO):
            return usual() if condition == YES else rare()
        rare_label, end = out.fresh("rare"), out.fresh("end")
        out.require(condition, rare_label, likely=True)
        first, first_label = usual(), out.label
        out.jump(end)
        out.begin(rare_label)
        second, second_label = rare(), out.label
        out.begin(end)
        if first is None or second is None:
            return None
        return out.phi((first, first_label), (second, second_label))
