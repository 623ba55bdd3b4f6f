"""Compares a result with the right one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.ops.catalog.oracles import FORMATS, Array, dtype_of, identical, largest, spacing, widen


class Comparison(NamedTuple):
    problem: str | None
    worst_ulps: float = 0.0
    """The largest finite error."""


def errors_in_ulps(got: Array, expected: Array, scale: Any = 0) -> Array:
    """Each element's error, as `Tolerance` defines it. It is infinite where no tolerance would excuse it."""
    dtype = dtype_of(expected)
    same = identical(got, expected)
    if dtype is None or dtype not in FORMATS:
        return np.where(same, 0.0, np.inf)
    with np.errstate(all="ignore"):
        a, b, scale = widen(got), widen(expected), np.nan_to_num(abs(scale), nan=0, posinf=np.inf)
        end = largest(dtype)
        distance = abs(np.clip(a, -end, end) - np.clip(b, -end, end))
        errors = distance / spacing(np.maximum(np.minimum(abs(b), end), scale), dtype)
        errors = errors + (np.isinf(a) != np.isinf(b))
        errors = np.where(np.isnan(errors) | ((a == 0) & (b == 0) & (scale == 0)), np.inf, errors)
        return np.where(same | np.isinf(scale), 0.0, errors)


def compare(
    got: Array,
    expected: Array,
    args: Sequence[Any],
    ulps: float,
    scale: Any = 0,
    *,
    strict_ends: bool = False,
) -> Comparison:
    """With `strict_ends`, an expected zero or infinity must be met exactly."""
    if got.dtype != expected.dtype or got.shape != expected.shape:
        return Comparison(f"got {_kind(got)}, expected {_kind(expected)}")
    errors = errors_in_ulps(got, expected, scale)
    if strict_ends and dtype_of(expected) in FORMATS:
        at_end = np.isinf(widen(expected)) | (widen(expected) == 0)
        errors = np.where(at_end & (errors > 0), np.inf, errors)
    worst = float(errors.max(initial=0, where=np.isfinite(errors)))
    if not (wrong := np.count_nonzero(errors > ulps)):
        return Comparison(None, worst)
    place = np.unravel_index(errors.argmax(), errors.shape)
    by = f" ({errors[place]:.3g} ULP, where {ulps:g} is allowed)" if np.isfinite(errors[place]) else ""
    return Comparison(
        f"{wrong} of {errors.size} elements are wrong; {locate(place, errors.shape, args)} "
        f"got {_number(got[place])}, expected {_number(expected[place])}{by}",
        worst,
    )


def locate(place: tuple[Any, ...], shape: tuple[int, ...], args: Sequence[Any]) -> str:
    """Name an element of a result, with the arguments at the same place if they broadcast to it."""
    where = f"at [{', '.join(map(str, place))}]"
    try:
        return f"{where}, for ({', '.join(_number(np.broadcast_to(arg, shape)[place]) for arg in args)}),"
    except ValueError:
        return where


def describe(args: Sequence[Any]) -> str:
    return ", ".join(_kind(arg) if isinstance(arg, np.ndarray) else f"{arg!r:.40}" for arg in args)


def _kind(array: Array) -> str:
    return f"{dtype_of(array) or array.dtype}[{', '.join(map(str, array.shape))}]"


def _number(value: Any) -> str:
    return repr(np.asarray(widen(value)).item())
