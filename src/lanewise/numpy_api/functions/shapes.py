"""The functions that ask about an array, or give another view of it."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.graph.model.axes import as_integer, axes_of, axis_of, broadcast_shape
from lanewise.graph.primitives import views
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.numpy_api import operations
from lanewise.numpy_api.functions import values
from lanewise.numpy_api.functions.registry import Family, Form, Function
from lanewise.numpy_api.functions.values import array_of, with_axes

stands_for = Family("Shapes and views")


def _view(*functions: Any) -> Function:
    return stands_for(*functions, form=Form.VIEW)


stands_for(np.shape)(lambda a: array_of(a).shape)
stands_for(np.ndim)(lambda a: array_of(a).ndim)


@stands_for(np.size)
def _size(a: Any, axis: Any = None) -> int:
    x = array_of(a)
    return x.size if axis is None else x.shape[axis_of(axis, x.ndim)]


@stands_for(np.result_type)
def _result_type(*items: Any) -> Any:
    is_type = DType | np.dtype | type | str
    operands = [values.in_dtype(array_of(0), x) if isinstance(x, is_type) else values.operand_of(x) for x in items]
    return values.common_type(operands).numpy


@stands_for(np.reshape, form=Form.VIEW)
def _reshape(a: Traced, shape: Any, order: str = "C") -> Traced:
    if order not in ("C", "F"):
        raise ArgumentError(
            f"A traced array cannot be read in the order {order!r}.",
            "pass 'C' or 'F'. To merge only some of the axes, give `.reshape` the new shape.",
        )
    sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    return a.reshape(sizes) if order == "C" else a.T.reshape(sizes[::-1]).T


@stands_for(np.expand_dims, form=Form.VIEW)
def _expand_dims(a: Traced, axis: Any) -> Traced:
    listed = axis if isinstance(axis, tuple | list) else (axis,)
    ndim, extents = a.ndim + len(listed), iter(a.shape)
    new = axes_of(listed, ndim)
    return a.reshape([1 if k in new else next(extents) for k in range(ndim)])


@stands_for(np.moveaxis, form=Form.VIEW)
def _moveaxis(a: Traced, source: Any, destination: Any) -> Traced:
    sources, destinations = axes_of(source, a.ndim), axes_of(destination, a.ndim)
    if len(sources) != len(destinations):
        raise ArgumentError(f"The axes {source} cannot move to {destination}.", "give each source one destination.")
    return values.moved(a, sources, destinations)


@stands_for(np.rollaxis, form=Form.VIEW)
def _rollaxis(a: Traced, axis: Any, start: Any = 0) -> Traced:
    source, before = axis_of(axis, a.ndim), a.ndim if start == a.ndim else axis_of(start, a.ndim)
    return values.moved(a, [source], [before - (source < before)])


@stands_for(np.flip, form=Form.VIEW)
def _flip(m: Traced, axis: Any = None) -> Traced:
    axes = axes_of(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim))]


@stands_for(np.rot90, form=Form.VIEW)
def _rot90(m: Traced, k: Any = 1, axes: Any = (0, 1)) -> Traced:
    first, second = axes_of(axes, m.ndim)
    for _ in range(as_integer(k, "The number of turns") % 4):
        m = _flip(m, second).swapaxes(first, second)
    return m


@stands_for(np.array_split, form=Form.VIEW)
def _array_split(ary: Traced, indices_or_sections: Any, axis: Any = 0) -> list[Traced]:
    axis, cuts = axis_of(axis, ary.ndim), values.known(indices_or_sections, "The places to split at")
    if not cuts.ndim:
        if (sections := as_integer(cuts[()], "The number of sections")) < 1:
            raise ArgumentError(f"An axis does not split into {sections} sections.", "pass 1 or more.")
        size, longer = divmod(ary.shape[axis], sections)
        cuts = [size * k + min(k, longer) for k in range(1, sections)]
    return [values.along(ary, axis, *ends) for ends in itertools.pairwise([0, *cuts, None])]


@stands_for(np.split, form=Form.VIEW)
def _split(ary: Traced, indices_or_sections: Any, axis: Any = 0) -> list[Traced]:
    parts = _array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ArgumentError(
            f"An axis of size {ary.shape[axis]} does not split into {len(parts)} equal sections.",
            "pass a number that divides it, or the indices to cut at.",
        )
    return parts


_view(np.ravel)(lambda a, order="C": _reshape(a, -1, order))
_view(np.matrix_transpose, np.linalg.matrix_transpose)(lambda x: x.mT)
_view(np.squeeze)(lambda a, axis=None: a.squeeze(axis))
_view(np.transpose)(lambda a, axes=None: a.transpose(axes))
_view(np.swapaxes)(lambda a, axis1, axis2: a.swapaxes(axis1, axis2))
_view(np.broadcast_to)(lambda array, shape: views.broadcast_to(array, values.shape_of(shape)))
_view(np.flipud)(lambda m: _flip(m, 0))
_view(np.fliplr)(lambda m: _flip(m, 1))
_view(np.hsplit)(lambda ary, indices_or_sections: _split(ary, indices_or_sections, int(ary.ndim > 1)))
_view(np.vsplit)(lambda ary, indices_or_sections: _split(with_axes(ary, "vsplit", 2), indices_or_sections, 0))
_view(np.dsplit)(lambda ary, indices_or_sections: _split(ary, indices_or_sections, 2))
_view("unstack")(lambda x, *, axis=0: tuple(map(_moveaxis(x, axis, 0).__getitem__, range(x.shape[axis]))))


def at_least(x: Any, ndim: int) -> Any:
    """For a value or for an array, which stays itself if it has the axes."""
    if x.ndim >= ndim:
        return x
    if ndim < 3 or not x.ndim:
        return x[(None,) * (ndim - x.ndim)]
    return x[None, :, None] if x.ndim == 1 else x[..., None]


def _each_at_least(ndim: int) -> Function:
    def stand_in(*arys: Any) -> Any:
        results = tuple(at_least(operations.as_array(each), ndim) for each in arys)
        return results[0] if len(results) == 1 else results

    return stand_in


for _ndim in 1, 2, 3:
    stands_for(f"atleast_{_ndim}d", form=Form.HANDLES)(_each_at_least(_ndim))


@stands_for(np.broadcast_arrays, form=Form.HANDLES)
def broadcast_arrays(*args: Any) -> tuple[Any, ...]:
    arrays = list(map(operations.as_array, args))
    shape = broadcast_shape([x.shape for x in arrays], [f"args[{k}]" for k in range(len(arrays))])
    return tuple(operations.call(np.broadcast_to, (x, shape), {}) for x in arrays)


@stands_for(np.lib.stride_tricks.sliding_window_view, form=Form.HANDLES)
def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    source, sizes = operations.as_array(x), values.shape_of(window_shape)
    listed = range(source.ndim) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    axes = [axis_of(each, source.ndim) for each in listed]
    if len(axes) != len(sizes):
        raise ArgumentError(f"The window {sizes} does not match the axes {tuple(axes)}.", "give each axis one size.")

    def windows(value: Traced) -> Traced:
        for k, size in zip(axes, sizes, strict=True):
            if size > value.shape[k]:
                raise ArgumentError(f"A window of {size} is longer than its axis.", f"pass at most {value.shape[k]}.")
            value = values.slices_at(value, values.window_places(value, value.shape[k] - size + 1, size), k)
            value = values.moved(value, [k + 1], [value.ndim - 1])
        return value

    return source._derived(windows)
