"""New arrays that are filled on their device: `lw.ones`, `lw.full`, `lw.arange` and the `_like` forms."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.backends.interface import Device, View
from lanewise.backends.layout import dense_strides
from lanewise.errors import ArgumentError
from lanewise.ir import DType
from lanewise.ir.types import as_dtype, f64
from lanewise.runtime.arrays import library_of
from lanewise.runtime.arrays.adoption import asarray
from lanewise.runtime.arrays.own import OWN, device_of, empty
from lanewise.runtime.call.signature import Symbolic
from lanewise.runtime.kernels.kernel import library_kernel


def full(shape: Any, fill_value: Any, dtype: Any = None, backend: str | None = None) -> Any:
    """A new array with one value everywhere, or with an array that broadcasts. By default it has the value's type.

    >>> lw.full(3, 2.5, lw.f32, backend="cpu").numpy()
    array([2.5, 2.5, 2.5], dtype=float32)
    """
    if isinstance(fill_value, Symbolic):
        return np.full_like(fill_value, fill_value, dtype and as_dtype(dtype), shape=shape)
    result = empty(shape, _view_of(fill_value).dtype if dtype is None else dtype, backend)
    result[...] = fill_value
    return result


def ones(shape: Any, dtype: Any = f64, backend: str | None = None) -> Any:
    """A new array of ones.

    >>> lw.ones(3, lw.i32, backend="cpu").numpy()
    array([1, 1, 1], dtype=int32)
    """
    return full(shape, 1, as_dtype(dtype), backend)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, backend: str | None = None) -> Any:
    """Evenly spaced numbers from `start` up to `stop`, or from 0 up to the only argument, as `np.arange` gives them.

    >>> lw.arange(1, 8, 3, backend="cpu").numpy()
    array([1, 4, 7])
    """
    given: tuple[Any, ...] = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = given = tuple(x.item() if hasattr(x, "item") else x for x in given)
    if not all(isinstance(x, numbers.Real) and math.isfinite(x) for x in given) or not step:
        raise ArgumentError(
            f"There is no range from {start!r} to {stop!r} in steps of {step!r}.",
            "pass finite numbers, and a step that is not 0.",
        )
    are_whole = all(isinstance(x, int) for x in given)
    kind = as_dtype((int if are_whole else float) if dtype is None else dtype).concrete
    if kind.kind not in "iuf":
        raise ArgumentError(f"There is no range of {kind}.", "make one of integers or floats, and use `.astype`.")
    count = -((start - stop) // step) if are_whole else math.ceil((stop - start) / step)
    return sequence(max(count, int((stop - start) * step > 0)), start, step, kind, device_of(backend))


def sequence(count: int, start: Any, step: Any, dtype: DType, device: Device) -> Any:
    """As in NumPy, the step that is taken is the difference of the first two elements, once they have their type."""
    wide = dtype.widened if dtype.is_float else dtype
    firsts = [wide(dtype(start + step if k and count > 1 else start)) for k in range(2 if count else 0)]
    result = OWN.empty((count,), (1,), dtype, device)
    if count:
        _count_up(result, *firsts, grid=count)
    return result


@library_kernel
def _count_up(out: lw.Value, first: lw.Value, second: lw.Value) -> None:
    i = lw.global_id()
    out[i] = out.dtype(lw.select(i == 0, first, lw.select(i == 1, second, first + first.dtype(i) * (second - first))))


def _view_of(x: Any) -> View:
    library = library_of(x)
    return OWN.view(asarray(x, "cpu"), "x") if library is None else library.view(x, "x")


def _like(x: Any, dtype: Any, backend: str | None, zeroed: bool = False) -> Any:
    view = _view_of(x)
    device = view.device if backend is None else device_of(backend)
    kind = view.dtype if dtype is None else as_dtype(dtype).concrete
    return OWN.empty(view.shape, dense_strides(view.shape), kind, device, zeroed)


def empty_like(x: Any, dtype: Any = None, backend: str | None = None) -> Any:
    """A new array whose elements are not set, with the shape of any array, and by default its type and device.

    >>> lw.empty_like(np.ones((2, 3))).shape
    (2, 3)
    """
    return full_like(x, 0, dtype) if isinstance(x, Symbolic) else _like(x, dtype, backend)


def zeros_like(x: Any, dtype: Any = None, backend: str | None = None) -> Any:
    """A new array of zeros, with the shape of any array, and by default its type and device.

    >>> lw.zeros_like(np.ones(2)).numpy()
    array([0., 0.])
    """
    return full_like(x, 0, dtype) if isinstance(x, Symbolic) else _like(x, dtype, backend, zeroed=True)


def ones_like(x: Any, dtype: Any = None, backend: str | None = None) -> Any:
    """A new array of ones, with the shape of any array, and by default its type and device.

    >>> lw.ones_like(np.zeros(2), lw.i64).numpy()
    array([1, 1])
    """
    return full_like(x, 1, dtype, backend)


def full_like(x: Any, fill_value: Any, dtype: Any = None, backend: str | None = None) -> Any:
    """A new array of one value, with the shape of any array, and by default its type and device.

    >>> lw.full_like(np.zeros(2), 7).numpy()
    array([7., 7.])
    """
    if isinstance(x, Symbolic):
        return np.full_like(x, fill_value, dtype and as_dtype(dtype))
    result = _like(x, dtype, backend)
    result[...] = fill_value
    return result
