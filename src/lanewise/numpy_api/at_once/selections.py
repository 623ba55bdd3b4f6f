"""NumPy's functions whose result has a shape that depends on the data. Each waits for the device to learn it.

One gives `NotImplemented` for a call that it does not serve.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise import ops
from lanewise.errors import ArgumentError
from lanewise.ir.types import bool_, i32, i64
from lanewise.numpy_api.at_once import creation
from lanewise.numpy_api.at_once.calls import perform
from lanewise.runtime import backends
from lanewise.runtime.arrays.own import OWN


def _positions(like: Any) -> Any:
    device = like._view.device
    has_int64 = backends.traits_of(backends.choose(device, None), device).has_int64
    return creation.sequence(like.size, 0, 1, i64 if has_int64 else i32, device)


def _flatnonzero(a: Any) -> Any:
    return ops.compact(_positions(a), (a if a.dtype is bool_ else a != 0).reshape(-1))


def nonzero(a: Any) -> tuple[Any, ...]:
    if not a.ndim:
        raise ArgumentError("An array with no axes has no indices.", "give it an axis, as with `x[None]`.")
    rest, indices = _flatnonzero(a), []
    for extent in a.shape[:0:-1]:
        rest, last = divmod(rest, max(extent, 1))
        indices.append(last)
    return rest, *indices[::-1]


def _argwhere(a: Any) -> Any:
    return np.stack(nonzero(a), axis=1) if a.ndim else _flatnonzero(a)[:, None][:, :0]


def _where(condition: Any, *choices: Any) -> Any:
    return NotImplemented if choices else nonzero(condition)


def _extract(condition: Any, arr: Any) -> Any:
    if {type(condition), type(arr)} != {OWN.wrap} or condition.size != arr.size:
        return NotImplemented
    return ops.compact(arr.reshape(-1), (condition != 0).reshape(-1))


def _bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    if type(x) is not OWN.wrap:
        return NotImplemented
    length = max(minlength, int(np.max(x)) + 1 if x.size else 0)
    return perform(np.bincount, (x, weights, length), {}, x._view.device, False)


def _starts(ordered: Any, equal_nan: bool) -> Any:
    """Where a sorted vector has a value for the first time."""
    starts, later, earlier = np.ones_like(ordered, bool), ordered[1:], ordered[:-1]
    starts[1:] = (later != earlier) & (earlier == earlier) if equal_nan else later != earlier
    return starts


def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    if axis is not None or ar.dtype.numpy.kind == "c":
        return NotImplemented
    flat = ar.reshape(-1)
    ordered, order = ops.sort(flat), ops.argsort(flat) if return_index or return_inverse else None
    starts = perform(_starts, (ordered, bool(equal_nan)), {}, ar._view.device, False)
    results = [ops.compact(ordered, starts)]
    if return_index:
        results.append(ops.compact(order, starts))
    if return_inverse:
        inverse: Any = np.empty_like(order)
        inverse[order] = ops.cumsum(starts) - 1
        results.append(inverse.reshape(ar.shape))
    if return_counts:
        firsts = _flatnonzero(starts)
        ends = np.full_like(firsts, flat.size)
        ends[:-1] = firsts[1:]
        results.append(ends - firsts)
    return tuple(results) if len(results) > 1 else results[0]


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.nonzero: nonzero,
    np.flatnonzero: _flatnonzero,
    np.argwhere: _argwhere,
    np.where: _where,
    np.extract: _extract,
    np.bincount: _bincount,
    np.unique: _unique,
}
