"""The values that a program under construction can use, and how each reaches an output."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from random import Random

import numpy as np

from lanewise.ir import OPERATIONS, SUBGROUP_SIZE, Builder, DType, Instr
from lanewise.ir.numerics import Values as Numbers
from lanewise.ir.types import BY_NAME, bool_, i8, i32, index, u32
from lanewise.testing.fuzz import data
from lanewise.testing.fuzz.cases import Array
from lanewise.testing.fuzz.dialects import TINY

_COMMON = frozenset({"add", "sub", "mul", "select", "minimum", "maximum", "bit_and", "shr"})


class Values:
    def __init__(self, launch: data.Launch, load: Callable[[Random, bool], Instr]) -> None:
        self.launch, self.dialect = launch, launch.dialect
        self._types = tuple(map(self.dialect.fit, BY_NAME.values()))
        self.b = Builder("fuzzed", launch.workgroup, math="portable")
        self.arguments: list[Array | Numbers] = []
        self.features: set[str] = set()
        self._load = load
        self._visible: dict[Instr, int] = {}
        """Each value that later steps may use, with a key that does not depend on the other steps."""
        self._used: set[Instr] = set()
        self._checksum = self.b.var(self.b.const(0, u32), "checksum")

    def op(self, name: str, first: Instr, *rest: Instr | int) -> Instr:
        """An operation, where a Python integer is a constant of the first operand's type."""
        return self.b.op(name, first, *(x if isinstance(x, Instr) else self.b.const(x, first.type) for x in rest))

    def cast(self, value: Instr, dtype: DType) -> Instr:
        if value.type is dtype:
            return value
        return self.b.cast(self.cast(value, i32) if self._may_not_fit(value.type, dtype) else value, dtype)

    def _may_not_fit(self, source: DType, target: DType) -> bool:
        return self.dialect.is_narrow and target is index and source is not i32

    def tamed(self, value: Instr) -> Instr:
        """In a narrow dialect, an `index` wrapped to 32 bits, and +0 for -0 or a float that might underflow."""
        if self.dialect.is_narrow and value.type is index:
            return self.cast(self.cast(value, i32), index)
        if not self.dialect.is_narrow or not value.type.is_float:
            return value
        size = self.op("abs", self.cast(value, value.type.widened))
        is_tiny = self.op("lt", size, self.b.const(TINY, size.type))
        return self.b.select(is_tiny, self.b.const(0, value.type), value)

    def constant(self, rng: Random, dtype: DType) -> Instr:
        return self.b.const(data.constant(rng, dtype, self.dialect), dtype)

    def linear(self, places: Sequence[Instr], sizes: Sequence[int]) -> Instr:
        """A position as one number, with the first axis fastest."""
        total = places[-1]
        for axis in reversed(range(len(places) - 1)):
            total = self.op("add", self.op("mul", total, sizes[axis]), places[axis])
        return total

    def global_ids(self) -> list[Instr]:
        return [self.b.global_id(axis) for axis in range(self.launch.axes)]

    def rank(self) -> Instr:
        """The invocation's number within its workgroup."""
        return self.linear([self.b.local_id(axis) for axis in range(self.launch.axes)], self.launch.workgroup)

    def without_nan_bits(self, value: Instr) -> Instr:
        """The value, with a number in place of a NaN, whose sign and payload are unspecified."""
        if not value.type.is_float:
            return value
        is_nan = self.op("isnan", self.cast(value, value.type.widened))
        return self.b.select(is_nan, self.b.const(-77.5, value.type), value)

    def offer(self, rng: Random, value: Instr, uniform: bool = False) -> None:
        """Let later steps use a value. If none does, it goes into the checksum."""
        value = self.tamed(value)
        self._visible[value] = rng.getrandbits(32) * 2 + uniform
        if rng.random() < 0.15:
            self.observe(value)

    def observe(self, value: Instr) -> None:
        self._used.add(value)
        if value.type.is_float:
            value = self.b.bitcast(self.without_nan_bits(value), value.type.unsigned)
        if self.dialect.held_as(value.type).bits == 64:
            value = self.op("add", value, self.op("mul", self.op("shr", value, 32), 5))
        mixed = self.op("add", self.op("mul", self.b.get(self._checksum), 33), self.cast(value, u32))
        self.b.set(self._checksum, mixed)

    def checksum(self) -> Instr:
        return self.b.get(self._checksum)

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = dict(self._visible)
        yield
        for value in self._visible:
            if value not in outer and value not in self._used:
                self.observe(value)
        self._visible = outer

    def pick(self, rng: Random, dtype: DType, uniform: bool = False) -> Instr:
        """A value of a type, often an earlier step's. With `uniform`, one that a workgroup agrees on."""
        rng = Random(rng.getrandbits(32))
        lot, salt = rng.random(), rng.getrandbits(32)
        if lot < 0.12:
            return self.constant(rng, dtype)
        known = [
            value
            for value, key in self._visible.items()
            if (key & 1 or not uniform) and (value.type is dtype or lot > 0.75)
        ]
        if lot < 0.25 or not known:
            return self.compare(rng, uniform) if dtype is bool_ else self.cast(self._fresh(rng, dtype, uniform), dtype)
        # Ranked by a hash, so that the choice stays when another candidate's step is shrunk away.
        value = known[-1] if salt % 3 == 0 else max(known, key=lambda each: hash((salt, self._visible[each])))
        self._used.add(value)
        return self.cast(value, dtype)

    def _fresh(self, rng: Random, dtype: DType, uniform: bool) -> Instr:
        lot = rng.random()
        if lot < (0.6 if dtype is index else 0.15):
            return self.position(rng, uniform)
        if lot < (0.7 if uniform or dtype is index else 0.3):
            return self.scalar(dtype, data.numbers(rng, dtype, 1, self.dialect))
        return self._load(rng, uniform)

    def scalar(self, dtype: DType, number: Numbers) -> Instr:
        self.arguments.append(number)
        return self.b.scalar(f"s{len(self.arguments)}", dtype)

    def position(self, rng: Random, uniform: bool) -> Instr:
        b, axis = self.b, rng.choice((0, rng.randrange(self.launch.axes), rng.randrange(self.launch.axes + 1) % 3))
        if uniform:
            return rng.choice((b.group_id, b.group_id, b.group_count))(axis)
        if rng.random() < 0.1:
            return b.lane_id()
        return rng.choice((b.global_id, b.global_id, b.global_id, b.local_id, b.group_id))(axis)

    def below(self, rng: Random, limit: int, dtype: DType = index, uniform: bool = False) -> Instr:
        """A run-time value from 0 up to `limit`."""
        source = rng.choice([dtype, *(each for each in self.launch.computed if each.is_integer)])
        value, by_mask = self.pick(rng, source, uniform), rng.random() < 0.7
        if by_mask and limit & limit - 1 == 0:
            return self.cast(self.op("bit_and", value, limit - 1), dtype)
        return self.cast(self.op("mod", value, limit), dtype)

    def election(self, rng: Random, rank: int) -> Instr:
        """True for one invocation of the workgroups that pass a test. Half of that mask is known when compiling."""
        is_one_subgroup = math.prod(self.launch.workgroup) == SUBGROUP_SIZE
        is_elected = self.op("eq", self.b.lane_id() if is_one_subgroup and rng.random() < 0.8 else self.rank(), rank)
        if (lot := rng.random()) < 0.1:
            return is_elected
        if lot < 0.35:
            return self.op("bit_and", is_elected, self.compare(rng, True))
        count = self.scalar(index, np.array([rng.choice((1, 2, 100))], index.carrier))
        return self.op("bit_and", is_elected, self.op("lt", self.b.group_id(), count))

    def sign_test(self, value: Instr) -> Instr:
        """A mask that a processor can take straight from the top bits of bytes."""
        return self.op("lt", self.cast(self.cast(value, self.dialect.fit(i8)), i32), 0)

    def compare(self, rng: Random, uniform: bool) -> Instr:
        """A condition that is likely to go both ways."""
        name, lot = rng.choice(("lt", "le", "gt", "ge", "lt", "ge", "eq", "ne")), rng.random()
        if lot < 0.25:
            most = 2 if uniform else rng.choice((self.launch.grid[0], math.prod(self.launch.workgroup)))
            return self.op(name, self.position(rng, uniform), rng.randint(0, most))
        if lot < 0.5:
            return self.op(name, self.below(rng, rng.choice((3, 4)), uniform=uniform), 1)
        if lot < 0.54 and not uniform:
            return self.election(rng, rng.choice((0, 0, 1, 31)))
        if lot < 0.58 and not uniform:
            return self.sign_test(self._load(rng, False))
        dtype = rng.choice(self.launch.computed)
        return self.op(name, self.pick(rng, dtype, uniform), self.pick(rng, dtype, uniform))

    def operate(self, rng: Random) -> None:
        dtype = rng.choice((*self.launch.computed * 3, bool_, rng.choice(self._types)))
        rows = [row for row in OPERATIONS.values() if dtype in row.domain.dtypes and self.dialect.is_exact(row, dtype)]
        uniform = rng.random() < 0.15
        (row,) = rng.choices(rows, [0.4 if row.inexact else 3 if row.name in _COMMON else 1 for row in rows])
        types = {"T": dtype, "B": bool_, "I": self.dialect.fit(rng.choice(OPERATIONS["shl"].domain.dtypes))}
        operands = [self.pick(rng, types[letter], uniform) for letter in row.operands[:-1]]
        last = types[row.operands[-1]]
        if operands and rng.random() < 0.25:
            operands.append(self.constant(rng, last))
        elif last.is_integer and row.name in ("shl", "shr", "powi") and rng.random() < 0.6:
            operands.append(self.below(rng, 32, last, uniform))
        else:
            operands.append(self.pick(rng, last, uniform))
        if row.name == "copysign":
            operands[1] = self.without_nan_bits(operands[1])
        if row.inexact:
            self.features.add("portable math")
        self.offer(rng, self.b.op(row.name, *operands), uniform)

    def convert(self, rng: Random) -> None:
        source, target = (rng.choice((*self.launch.storage * 2, *self._types)) for _ in range(2))
        uniform = rng.random() < 0.15
        value = self.pick(rng, source, uniform)
        fixed = [each for each in self._types if each is not bool_ and self.dialect.held_as(each) is each]
        if source in fixed and rng.random() < 0.25:
            target = rng.choice([each for each in fixed if each.bits == source.bits])
            self.offer(rng, self.b.bitcast(self.without_nan_bits(value), target), uniform)
        elif self._may_not_fit(source, target):
            self.offer(rng, self.cast(value, target), uniform)
        else:
            self.offer(rng, self.b.cast(value, target), uniform)

    def index_arithmetic(self, rng: Random) -> None:
        """A chain on a position, such as the analyses of ranges and strides reason about."""
        dtype = rng.choice([index, *(each for each in self.launch.computed if each.is_integer)])
        value = self.cast(self.position(rng, False), dtype)
        for _ in range(rng.randint(1, 3)):
            name = rng.choice(("add", "sub", "mul", "floor_div", "mod", "shl", "shr", "bit_and", "bit_xor", "minimum"))
            number = rng.choice((2 ** rng.randint(0, 6), data.constant(rng, dtype, self.dialect)))
            value = self.tamed(self.op(name, value, int(number)))
        self.offer(rng, value)
