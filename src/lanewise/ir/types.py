"""The scalar types."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.ir.float_formats import FloatFormat
from lanewise.locks import cached_property


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """A scalar type, such as `lw.f32`. There is one object per type: compare with `is` or `==`, and make no others.

    It also equals the NumPy or PyTorch dtype that it stands for, and NumPy takes it as a dtype.
    Calling one casts in a kernel, and elsewhere makes a typed scalar argument.

    Its public members are `name`, `kind`, `bits`, `itemsize`, `is_float`, `is_complex`, `is_integer`, `is_signed`,
    `signed`, `unsigned`, `widened`, `min`, `max`, `numpy` and `type`.

    >>> lw.u8.bits, lw.u8.max, lw.u8.widened
    (8, 255, i32)
    >>> lw.f32(0.5)
    np.float32(0.5)
    """

    name: str
    kind: Literal["b", "i", "u", "f", "c"]
    """NumPy's letter for bool, signed, unsigned, float or complex."""
    bits: int

    @property
    def char(self) -> str:
        """NumPy's code, which SciPy asks for."""
        return str(self.numpy.char)

    @property
    def itemsize(self) -> int:
        return self.bits // 8

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def is_complex(self) -> bool:
        return self.kind == "c"

    @property
    def is_inexact(self) -> bool:
        """Whether it is a float or a complex type, and so can have a gradient."""
        return self.kind in "fc"

    @property
    def part(self) -> DType:
        """The type of the real and the imaginary part. A real type is its own."""
        return _PARTS[self] if self.kind == "c" else self

    @property
    def paired(self) -> DType:
        """The least complex type whose parts hold this float type. A complex type is its own."""
        return self if self.kind == "c" else weak_complex if self is weak_float else c128 if self.bits == 64 else c64

    @property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def is_signed(self) -> bool:
        """Whether this is a signed integer type."""
        return self.kind == "i"

    @property
    def is_narrow(self) -> bool:
        """Whether this type is for storage only: arithmetic on it is done in `widened`."""
        return self.bits < 32

    @property
    def widened(self) -> DType:
        return self if self.bits >= 32 else f32 if self.is_float else i32

    @property
    def concrete(self) -> DType:
        """The fixed-width type that `index` or a weak type stands for on 64-bit targets."""
        return i64 if self is index else f64 if self is weak_float else c128 if self is weak_complex else self

    @property
    def unsigned(self) -> DType:
        """The unsigned integer type of the same width."""
        return BY_NAME[f"u{self.bits}"]

    @property
    def signed(self) -> DType:
        """The signed integer type of the same width."""
        return BY_NAME[f"i{self.bits}"]

    @cached_property
    def min(self) -> int:
        """The least value of an integer type or of bool."""
        return -(1 << self.bits - 1) if self.kind == "i" else 0

    @cached_property
    def max(self) -> int:
        """The greatest value of an integer type or of bool."""
        return 1 if self.kind == "b" else (1 << self.bits - self.is_signed) - 1

    @property
    def format(self) -> FloatFormat:
        """The layout of a float type."""
        return _FORMATS[self.concrete]

    @cached_property
    def carrier(self) -> np.dtype[Any]:
        """The NumPy type that holds values inside the compiler. For a float that NumPy lacks, it holds the bits."""
        if self in ML_DTYPES:
            return self.unsigned.carrier
        return np.dtype("?" if self.kind == "b" else f"{self.kind}{self.itemsize}")

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy type that users see."""
        if self in ML_DTYPES:
            import ml_dtypes  # Slow to import, and needed for nothing else.

            found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, ML_DTYPES[self]))
            return found
        return self.carrier

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy looks for this in what it is given as a dtype."""
        return self.numpy

    @property
    def type(self) -> Any:
        """NumPy's scalar type, as in `x.dtype.type(0)`."""
        return self.numpy.type

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DType):
            return self is other
        if isinstance(other, np.dtype | type | str) or type(other).__module__ == "torch":
            return _named_by(other) in (self, self.concrete)
        return NotImplemented

    __hash__ = object.__hash__

    def __call__(self, value: Any) -> Any:
        if hasattr(value, "__lanewise_cast__"):  # A traced array, or a `lw.Array`.
            return value.__lanewise_cast__(self)
        try:
            if self in FLOAT8S:  # ml_dtypes does not saturate.
                return self.format.round(np.asarray(np.float64(value))[None])[0].view(self.numpy)
            return self.numpy.type(value)
        except (TypeError, ValueError, OverflowError) as error:
            raise ArgumentError(
                f"{value!r} is not a {self.name} value: {error}.", "pass a number in the type's range."
            ) from None

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


bool_ = DType("bool", "b", 8)
i8, i16, i32, i64 = (DType(f"i{bits}", "i", bits) for bits in (8, 16, 32, 64))
u8, u16, u32, u64 = (DType(f"u{bits}", "u", bits) for bits in (8, 16, 32, 64))
f16, f32, f64 = (DType(f"f{bits}", "f", bits) for bits in (16, 32, 64))
bf16 = DType("bf16", "f", 16)
f8e4m3, f8e5m2 = DType("f8e4m3", "f", 8), DType("f8e5m2", "f", 8)

# These two keep a program independent of its target: one without 64-bit arithmetic makes them 32 bits wide.
index = DType("index", "i", 64)
weak_float = DType("float", "f", 64)

# The IR has none of these. The language makes a pair of floats of each.
c64, c128, weak_complex = DType("c64", "c", 64), DType("c128", "c", 128), DType("complex", "c", 128)
_PARTS = {c64: f32, c128: f64, weak_complex: weak_float}

_FORMATS = {
    f8e4m3: FloatFormat(4, 3, has_infinity=False),
    f8e5m2: FloatFormat(5, 2),
    f16: FloatFormat(5, 10),
    bf16: FloatFormat(8, 7),
    f32: FloatFormat(8, 23),
    f64: FloatFormat(11, 52),
}
ML_DTYPES = {bf16: "bfloat16", f8e4m3: "float8_e4m3fn", f8e5m2: "float8_e5m2"}
"""The floats that NumPy lacks, and their names in ml_dtypes, JAX and PyTorch."""

FLOAT8S = (f8e4m3, f8e5m2)
FLOATS = (f16, bf16, f32, f64)
"""The floats of 16 bits or more."""
INTEGERS = (i8, i16, i32, i64, u8, u16, u32, u64)
STORAGE_TYPES = (bool_, *INTEGERS, *FLOATS, *FLOAT8S)
BY_NAME = {dtype.name: dtype for dtype in (*STORAGE_TYPES, index, weak_float)}
"""The types of the IR."""
ARRAY_TYPES = (*STORAGE_TYPES, c64, c128)
ALL_BY_NAME = BY_NAME | {dtype.name: dtype for dtype in _PARTS}
BY_NUMPY_NAME = {ML_DTYPES.get(dtype, dtype.carrier.name): dtype for dtype in ARRAY_TYPES}


def _name_of(value: Any) -> str:
    if isinstance(value, type) and isinstance(getattr(value, "dtype", None), np.dtype):  # As `jax.numpy.float32` has.
        value = np.dtype(value)
    is_scalar_type = isinstance(value, type) and (issubclass(value, np.generic) or value in (bool, int, float, complex))
    with contextlib.suppress(TypeError):  # An abstract type, such as `np.floating`, is no dtype.
        if is_scalar_type or isinstance(value, np.dtype):
            return str(np.dtype(value).name)
    return str(value).removeprefix("torch.")


def _named_by(value: Any) -> DType | None:
    name = _name_of(value)
    return ALL_BY_NAME.get(name) or BY_NUMPY_NAME.get(name)


def as_dtype(value: Any) -> DType:
    """The type that `value` names: a `DType`, its name, or a NumPy or PyTorch dtype."""
    if isinstance(value, DType):
        return value
    if (dtype := _named_by(value)) is None:
        raise ArgumentError(
            f"{_name_of(value)} is not a type that Lanewise has.",
            f"use one of {', '.join(dtype.name for dtype in ARRAY_TYPES)}.",
        )
    return dtype


def as_real_dtype(value: Any) -> DType:
    """The same, for a type of the IR."""
    if (dtype := as_dtype(value)).is_complex:
        raise ArgumentError(
            f"{_name_of(value)} is not a type of the IR.",
            f"use {dtype.part.concrete} for each part. An array of {dtype.concrete} has one more axis, of size 2.",
        )
    return dtype


def not_for_complex(what: str) -> ArgumentError:
    return ArgumentError(f"{what} is not defined for complex numbers.", "apply it to `z.real`, `z.imag` or `abs(z)`.")
