"""Constants as text, in both directions."""

from __future__ import annotations

import math
import re
from functools import lru_cache

from lanewise.errors import ArgumentError
from lanewise.ir import numerics
from lanewise.ir.types import DType, bool_

_LONGEST = 400
"""Room for the largest f64 written out in full. Converting a longer integer takes more than linear time."""
_INTEGER = re.compile(r"[-+]?(?:[0-9]+|0[xX][0-9a-fA-F]+)")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_NAN = re.compile(r"nan\((0[xX][0-9a-fA-F]+)\)")


@lru_cache(maxsize=1024)
def write_literal(bits: int, dtype: DType) -> str:
    value = numerics.decode(bits, dtype)
    if not dtype.is_float:
        return str(value).lower()
    if math.isnan(value):
        return f"nan({bits:#x})"
    candidates = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return repr(next(short for short in candidates if numerics.encode(short, dtype) == bits))


def read_literal(text: str, dtype: DType) -> int:
    """The bit pattern that `text` stands for. Raises `ArgumentError` if it is no value of this type."""
    if len(text) > _LONGEST:
        raise ArgumentError(
            f"This number has {len(text):,} characters, and the limit is {_LONGEST}.", f"write one that fits {dtype}."
        )
    if dtype is bool_:
        if text.lower() not in ("false", "true", "0", "1"):
            raise ArgumentError(f"`{text}` is not a bool.", "write true or false.")
        return int(text.lower() in ("true", "1"))
    return _read_float(text, dtype) if dtype.is_float else numerics.encode(_read_integer(text, dtype), dtype)


def _read_integer(text: str, dtype: DType) -> int:
    fix = f"write an integer from {dtype.min} to {dtype.max}."
    if not _INTEGER.fullmatch(text):
        raise ArgumentError(f"`{text}` is not an integer.", fix)
    value = int(text, 16 if "x" in text.lower() else 10)
    if not dtype.min <= value <= dtype.max:
        raise ArgumentError(f"{text} does not fit {dtype}.", fix)
    return value


@lru_cache(maxsize=1024)
def _read_float(text: str, dtype: DType) -> int:
    if text in ("inf", "+inf", "-inf", "nan"):
        if dtype.format.saturates(float(text)):
            raise ArgumentError(f"{dtype} has no infinity.", "write a finite number, or use a wider type.")
        return numerics.encode(float(text), dtype)
    if match := _NAN.fullmatch(text):
        bits = int(match[1], 16)
        if bits >> dtype.bits or not math.isnan(numerics.decode(bits, dtype)):
            raise ArgumentError(f"{match[1]} is not the bit pattern of a NaN in {dtype}.", "write nan alone.")
        return bits
    if not _DECIMAL.fullmatch(text):
        raise ArgumentError(f"`{text}` is not a float.", "write a decimal such as 0.5 or 1e-3, or inf, -inf or nan.")
    bits = numerics.encode(float(text), dtype)
    if math.isinf(numerics.decode(bits, dtype)) or dtype.format.saturates(float(text)):
        instead = "inf if that is meant" if dtype.format.has_infinity else "use a wider type"
        raise ArgumentError(f"{text} does not fit {dtype}.", f"write a smaller number, or {instead}.")
    return bits
