"""How the bits of a float are laid out, and the conversions of the floats that NumPy lacks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.locks import cached_property


@dataclass(frozen=True)
class FloatFormat:
    """A sign, an exponent and a fraction. Without an infinity, the last exponent holds numbers too, and one NaN."""

    exponent_bits: int
    fraction_bits: int
    has_infinity: bool = True

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def sign(self) -> int:
        """The sign bit."""
        return 1 << self.exponent_bits + self.fraction_bits

    @property
    def top(self) -> int:
        """The bits of the greatest value, which overflow gives: infinity, if there is one. Greater bits are NaN."""
        return self.sign - (1 << self.fraction_bits if self.has_infinity else 2)

    @property
    def nan(self) -> int:
        """The bits of a quiet NaN."""
        return self.top | (1 << self.fraction_bits - 1 if self.has_infinity else 1)

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def least_subnormal(self) -> float:
        return 2.0 ** (1 - self.bias - self.fraction_bits)

    @property
    def limit(self) -> float:
        """Half a step past the greatest finite value. All that is greater overflows."""
        exponent, fraction = divmod(self.top - self.has_infinity, 1 << self.fraction_bits)
        return (1 + (fraction + 0.5) / 2.0**self.fraction_bits) * 2.0 ** (exponent - self.bias)

    def saturates(self, value: float) -> bool:
        """Whether this overflows, and yet rounds to a finite value."""
        return not self.has_infinity and abs(value) > self.limit

    def round(self, x: NDArray[np.float64]) -> NDArray[Any]:
        """The bits of the nearest values, with ties to even."""
        magnitude, dropped = np.abs(x), 52 - self.fraction_bits
        size = magnitude.view(np.int64) - (1023 - self.bias << 52)
        normal = np.minimum(size + (1 << dropped - 1) - 1 + (size >> dropped & 1) >> dropped, self.top)
        subnormal = np.rint(np.fmin(magnitude, self.least_normal) / self.least_subnormal).astype(np.int64)
        bits = np.where(magnitude < self.least_normal, subnormal, normal) | np.signbit(x) * self.sign
        return np.where(np.isnan(x), self.nan, bits).astype(f"u{self.sign.bit_length() // 8}")

    def widen(self, bits: NDArray[Any]) -> NDArray[np.float32]:
        """The values that these bits stand for."""
        if self.exponent_bits == 8:  # The upper part of an f32.
            return (bits.astype(np.uint32) << 23 - self.fraction_bits).view(np.float32)
        return np.asarray(self._values[bits])

    @cached_property
    def _values(self) -> NDArray[np.float32]:
        size = np.arange(self.sign)
        above_subnormals = np.maximum((size >> self.fraction_bits) - 1, 0)
        values = np.ldexp((size - (above_subnormals << self.fraction_bits)) * self.least_subnormal, above_subnormals)
        values[self.top + 1 :] = np.nan
        if self.has_infinity:
            values[self.top] = np.inf
        return np.concatenate([values, -values]).astype(np.float32)
