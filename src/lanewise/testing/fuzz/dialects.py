"""The part of the language in which some backends must all give the same bits."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from lanewise.ir import DType, Operation
from lanewise.ir.types import f32, i32, index, weak_float
from lanewise.testing.differences import Difference, differences, stand_in

COMPILE_ONLY = ("aarch64", "nvrtc")
"""Stand-ins for backends, which need no such hardware."""
OWNERS = "owners"
"""The interpreter, under the race detector, with the updates that the compiler would make plain."""
STAND_INS = (*COMPILE_ONLY, OWNERS)
TINY = 2.0**-60
"""No sum or product of two floats of this size or more is subnormal."""
_LOOSELY_ROUNDED = frozenset({"div", "sqrt", "fma", "floor_div", "mod", "powi"})
_SHOW_THE_WIDTH = frozenset({"rotl", "rotr", "popcount", "clz", "ctz", "reverse_bits", "mul_high"})


class Dialect(NamedTuple):
    allowed: frozenset[Difference] = frozenset()

    @classmethod
    def of(cls, backends: Iterable[str]) -> Dialect:
        return cls(frozenset().union(*(differences(name) for name in backends if name not in STAND_INS)))

    @property
    def is_narrow(self) -> bool:
        """Whether `index` must fit 32 bits, floats avoid what WGSL leaves open, and launches fit WebGPU's limits."""
        return Difference.WEAK_TYPES in self.allowed

    def fit(self, dtype: DType) -> DType:
        """The type, or one that stands in for it."""
        if dtype is weak_float and self.is_narrow:
            return f32
        return dtype if dtype is index else stand_in(dtype, self.allowed)

    def held_as(self, dtype: DType) -> DType:
        """The type whose range a value must stay in."""
        return i32 if dtype is index and self.is_narrow else dtype

    def is_exact(self, row: Operation, dtype: DType) -> bool:
        """Whether an operation's bits are the same everywhere, under portable math."""
        if row.lowered or row.name.startswith("approx_") or (row.inexact and (self.is_narrow or dtype is not f32)):
            return False
        loose = _LOOSELY_ROUNDED if dtype.is_float else _SHOW_THE_WIDTH if dtype is index else frozenset()
        return not (self.is_narrow and row.name in loose)


WHOLE = Dialect()
