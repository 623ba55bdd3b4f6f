"""Which type mixed operands take."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from lanewise.ir.types import BY_NAME, DType, bool_, f32, i32, index, u32, u64, weak_float
from lanewise.lang.codes import Fault
from lanewise.lang.values import weak_int

WEAK = (weak_int, weak_float)


def storage_type(dtypes: Iterable[DType]) -> DType:
    """The common type before narrow types are widened: what an array of the results would hold."""
    dtypes = list(dtypes)
    if any(dtype.is_complex for dtype in dtypes):
        return storage_type(dtype.part for dtype in dtypes).paired
    # Floats first and weak types last, so that the order of three operands makes no difference.
    return reduce(_common, sorted(dtypes, key=lambda dtype: (not dtype.is_float, dtype in WEAK)))


def compute_type(dtypes: Iterable[DType]) -> DType:
    """The type in which arithmetic on these is done."""
    return storage_type(dtypes).widened


def variable_type(dtypes: Iterable[DType]) -> DType:
    """The type of a variable that is given values of these types."""
    distinct = list(dict.fromkeys(dtypes))
    return distinct[0] if len(distinct) == 1 else compute_type(distinct)


def _common(a: DType, b: DType) -> DType:
    if a is b:
        return a
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a in WEAK or b in WEAK:
        other = b if a in WEAK else a
        return i32 if other is bool_ else other
    if a.is_float:
        return f32 if a.bits == b.bits else a if a.bits > b.bits else b
    if bool_ in (a, b):
        return a if b is bool_ else b
    if index in (a, b):
        other = b if a is index else a
        return other if other in (u32, u64) else index
    if a.kind == b.kind:
        return a if a.bits > b.bits else b
    signed, unsigned = (a, b) if a.is_signed else (b, a)
    if signed.bits > unsigned.bits:
        return signed
    if unsigned is u64 or (unsigned, signed) == (u32, i32):
        raise Fault(
            "mixed-signedness",
            f"{a} and {b} cannot be combined: neither holds all the values of the other.",
            f"cast one of them, with `lw.{unsigned}(...)` or `lw.{unsigned.signed}(...)`.",
        )
    return BY_NAME[f"i{unsigned.bits * 2}"]
