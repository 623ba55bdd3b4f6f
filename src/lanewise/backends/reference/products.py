"""What `tile_dot` and the reductions of tiles mean. Each array is a stack of tiles."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from lanewise.ir import Instr, numerics
from lanewise.ir.numerics import Values
from lanewise.ir.tiles import HOPPER_STEP, LEAST_EXPONENTS

_COMBINE: dict[str, Callable[[Values, Values], Values]] = {
    "tile_sum": np.add,
    "tile_min": numerics.minimum,
    "tile_max": numerics.maximum,
}
_KEPT_BITS, _LEAST_TOP = 25, -133


def reduce_rows(op: str, x: Values) -> Values:
    combine = _COMBINE[op]
    eights = x.reshape(*x.shape[:-1], -1, 4, 2)
    parts = functools.reduce(combine, (eights[..., k, :, half] for k in range(eights.shape[-3]) for half in (0, 1)))
    return combine(combine(parts[..., :1], parts[..., 1:2]), combine(parts[..., 2:3], parts[..., 3:]))


def product(instr: Instr, left: Values, right: Values, addend: Values | None = None) -> Values:
    dtype, (a_type, b_type) = instr.tile.element, (arg.tile.element for arg in instr.args[:2])
    a, b = numerics.cast(left, a_type, dtype), numerics.cast(right, b_type, dtype)
    total = np.zeros((1, 1, 1), dtype.carrier) if addend is None else addend
    if not dtype.is_float:
        return np.asarray(total + a @ b)
    if instr.attr == "portable" and a_type in LEAST_EXPONENTS:
        for k in range(0, a.shape[-1], HOPPER_STEP):
            step = slice(k, k + HOPPER_STEP)
            total = _hopper_step(a[..., step], b[..., step, :], total, LEAST_EXPONENTS[a_type])
        return total
    is_exact = a_type.is_narrow and _products_fit(a, b)
    for k in range(a.shape[-1]):
        x, y = a[..., k, None], b[..., k, None, :]
        total = x * y + total if is_exact else numerics.fma(x, y, total)
    return total


def _products_fit(a: Values, b: Values) -> bool:
    """Whether f32 holds each product of these narrow floats, so that adding it is all that `fma` does."""
    return all(bool(((x == 0) | ((abs(x) > 2.0**-50) & (abs(x) < 2.0**50))).all()) for x in (a, b))


def _exponents(x: Values, least: int) -> Values:
    """A zero's is so low that it never leads."""
    return np.where(x == 0, -1000, np.maximum(np.frexp(x)[1] - 1, least))


def _hopper_step(a: Values, b: Values, total: Values, least: int) -> Values:
    """All the terms are cut, toward zero, to `_KEPT_BITS` below the greatest exponent. Their sum is cut to f32."""
    a, b, total = (x.astype(np.float64) for x in (a, b, total))
    a_exponents, b_exponents = _exponents(a, least), _exponents(b, least)
    top = np.maximum(_exponents(total, -126), _LEAST_TOP)
    for k in range(HOPPER_STEP):
        top = np.maximum(top, a_exponents[..., k, None] + b_exponents[..., k, None, :])
    scale = np.ldexp(1.0, _KEPT_BITS - top)
    units = np.trunc(total * scale)
    for k in range(HOPPER_STEP):
        units += np.trunc(a[..., k, None] * b[..., k, None, :] * scale)
    exact = units / scale
    last_place = np.maximum(_exponents(exact, -126), -126) - 23
    return np.asarray(np.ldexp(np.trunc(np.ldexp(exact, -last_place)), last_place) + 0.0, np.float32)
