"""Giving a value hand-written slopes, in a function that is being differentiated. See `autodiff/marks.py`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.lang import conversion
from lanewise.lang.context import Context
from lanewise.lang.values import Complex, Scalar, Value, Vector, loaded

MARK = "mark"


def marked(ctx: Context, value: Value, slopes: Sequence[tuple[Value, Value]], is_gated: bool = False) -> Value:
    """`value`, with a slope for each of some operands. With `is_gated` a slope of 0 is a branch not taken."""
    value = loaded(value)
    if isinstance(value, Complex):
        assert not slopes, "a complex number can only be made a constant"
        return Complex(marked(ctx, value.real, ()), marked(ctx, value.imag, ()))
    if isinstance(value, Vector):

        def lane(x: Value, k: int) -> Value:
            return x.elements[k] if isinstance(x, Vector) else x

        lanes = [[(lane(x, k), lane(slope, k)) for x, slope in slopes] for k in range(len(value.elements))]
        return value.like(tuple(marked(ctx, *each, is_gated) for each in zip(value.elements, lanes, strict=True)))
    if not isinstance(value, Scalar) or not value.dtype.is_float or value.instr.op == "const":
        return value
    args = [value.instr]
    for x, slope in slopes:
        if isinstance(x, Scalar) and x.dtype.is_float:
            args += x.instr, conversion.operand(ctx, slope, value.instr.type.widened)
    return replace(value, instr=ctx.emit(MARK, *args, dtype=value.instr.type, attr=is_gated))
