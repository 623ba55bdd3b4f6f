"""Assignment to a `lw.Array`, and its indexing by arrays."""

from __future__ import annotations

import itertools
import operator
from types import EllipsisType
from typing import Any

import numpy as np

from lanewise import ops
from lanewise.errors import ArgumentError
from lanewise.graph.trace.operands import graph_of
from lanewise.ir import DType
from lanewise.ir.types import FLOAT8S, bool_
from lanewise.numpy_api.at_once.calls import perform
from lanewise.numpy_api.at_once.forms import on_device
from lanewise.numpy_api.at_once.replays import REPLAYS
from lanewise.numpy_api.at_once.selections import nonzero
from lanewise.numpy_api.spellings import real_target_error
from lanewise.runtime.arrays import geometry, library_of
from lanewise.runtime.arrays.adoption import asarray
from lanewise.runtime.arrays.own import OWN, placed
from lanewise.runtime.call.dispatch import MISSED
from lanewise.runtime.call.routines import are_alike
from lanewise.runtime.call.trees import leaves

_NUMBERS = frozenset({bool, int, float, complex})
_NO_AXIS = EllipsisType | bool | np.bool_ | None
"""The indices that use up no axis."""


def read(array: Any, key: Any) -> Any:
    """For a key that gives no view."""
    if graph_of((key,)) is None:
        if (plain := _with_integers(array, key)) is not None:
            return array[plain]
        array, key = _narrowed(array, key)
        if len(key) == 1 and _is_mask(key[0]):
            return ops.compact(array, key[0])
        key = _without_masks(key)
    return perform(operator.getitem, (array, key), {}, array._view.device, False)


def _with_integers(array: Any, key: Any) -> Any:
    """In NumPy, `x[y.argmax()]` is a view if it has axes. Here that takes a wait for the index."""
    items = key if isinstance(key, tuple) else (key,)
    are_computed = [library_of(each) is not None and getattr(each, "shape", None) == () for each in items]
    if not all(is_computed or geometry.is_basic((x,)) for x, is_computed in zip(items, are_computed, strict=True)):
        return None
    is_element = len(items) == array.ndim and not any(isinstance(each, slice | _NO_AXIS) for each in items)
    if is_element or any(asarray(x).dtype.kind not in "iu" for x in itertools.compress(items, are_computed)):
        return None
    return tuple(int(x) if is_computed else x for x, is_computed in zip(items, are_computed, strict=True))


def assign(array: Any, key: Any, value: Any) -> None:
    is_own, device = type(value) is OWN.wrap, array._view.device
    is_basic = geometry.is_basic(key)
    if not (is_basic and (is_own or type(value) in _NUMBERS)) and graph_of((key, value)) is not None:
        raise real_target_error()
    value = value if is_own else _converted(value, array.dtype)
    if is_basic:
        target = OWN.wrap(geometry.indexed(array._view, key), array._loan)
        # After `x[k] += v`, Python assigns the view to itself.
        if is_own and value._view.address == target._view.address and value._view.device == device:
            if are_alike(value._view, target._view):
                return
        if not (is_own or isinstance(value, np.generic)) or _ASSIGNMENTS.call((target, value), None) is MISSED:
            perform(assignment, (target, value), {}, device, True)
        return
    array, key = _narrowed(array, key)
    is_number = isinstance(value, np.generic) or (is_own and not value.ndim)
    if not (is_number and len(key) == 1):  # One mask and one number need no wait.
        key = _without_masks(key)
    perform(assignment, (array, value), {"key": key}, device, True)


def assignment(target: Any, value: Any, key: Any = ...) -> None:
    target[key] = value


_ASSIGNMENTS = REPLAYS[assignment]


def _converted(value: Any, dtype: DType) -> Any:
    """Python's numbers in the array's type."""
    if type(value) in _NUMBERS or (isinstance(value, list | tuple | range) and not any(map(library_of, leaves(value)))):
        try:
            return (
                dtype(value) if dtype in FLOAT8S else np.array(value, dtype.numpy)[()]
            )  # ml_dtypes does not saturate.
        except (OverflowError, TypeError, ValueError) as error:
            raise ArgumentError(
                f"An array of {dtype} cannot be given this value: {error}.", "assign numbers that its dtype holds."
            ) from None
    return value


def _is_mask(item: Any) -> bool:
    return type(item) is OWN.wrap and item.dtype is bool_ and item.ndim > 0


def _as_index(item: Any, array: Any) -> Any:
    """A list or another library's array as one of ours, on the device of the array that it indexes."""
    if isinstance(item, list | tuple | range):
        if any(type(each) is OWN.wrap for each in item):
            return np.stack(list(item))
        host = asarray(item, "cpu").numpy()
        return placed(host if host.size else host.astype(np.int64), array._view.device)
    device = array._view.device
    return item if library_of(item) is None else asarray(on_device(item, device), device.kind)


def _narrowed(array: Any, key: Any) -> tuple[Any, tuple[Any, ...]]:
    """A view and a key that mean the same. The view takes in the slices and integers, so no trace depends on them."""
    items = [_as_index(item, array) for item in (key if isinstance(key, tuple) else (key,))]
    widths = [
        item.ndim if type(item) is OWN.wrap and item.dtype is bool_ else not isinstance(item, _NO_AXIS)
        for item in items
    ]
    spare = array.ndim - sum(widths)
    if spare < 0 or sum(item is Ellipsis for item in items) > 1:
        raise geometry.too_many_indices(array.shape)
    cuts, rest = list[slice](), []
    for item, width in zip(items, widths, strict=True):
        axis = len(cuts)
        cuts += [slice(None)] * (spare if item is Ellipsis else width)
        if type(item) is slice:
            cuts[axis], item = item, slice(None)
        elif width and isinstance(item, int | np.integer):
            at = geometry.picked(item, array.shape[axis])
            assert isinstance(at, int)
            cuts[axis], item = slice(at, at + 1), 0
        elif _is_mask(item) and item.shape != array.shape[axis : axis + width]:
            raise geometry.BadIndex(
                f"A mask of shape {item.shape} indexes axes of sizes {array.shape[axis : axis + width]}.",
                "give the mask the shape of those axes.",
            )
        elif width and not (type(item) is OWN.wrap and item.dtype.kind in "biu"):
            what = f"An array of {item.dtype}" if type(item) is OWN.wrap else f"{item!r:.60}"
            raise ArgumentError(f"{what} cannot index a lw.Array.", geometry.INDEX_FIX)
        rest.append(item)
    return array[*cuts, ...], tuple(rest)


def _without_masks(key: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(each for item in key for each in (nonzero(item) if _is_mask(item) else (item,)))
