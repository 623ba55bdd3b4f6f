"""The functions that make an array from traced values, or like a traced one."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.model.axes import axis_of
from lanewise.graph.primitives import views
from lanewise.graph.primitives.views import lying_along
from lanewise.graph.trace import operators
from lanewise.graph.trace.operands import read
from lanewise.graph.trace.traced import Traced
from lanewise.ir.fragment import Fragment
from lanewise.numpy_api import array as handles
from lanewise.numpy_api import layouts, operations
from lanewise.numpy_api.functions import values
from lanewise.numpy_api.functions.registry import Family, Form, Function
from lanewise.numpy_api.functions.shapes import broadcast_arrays
from lanewise.numpy_api.functions.values import array_of, as_numpy_means, operand_of
from lanewise.numpy_api.spellings import Unsupported
from lanewise.runtime.call.trees import leaves, map_leaves

stands_for = Family("Making arrays")
_ALIKE = Form.HANDLES | Form.MAP


@stands_for(np.array, form=_ALIKE)
def _array(object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: Any = 0) -> Any:
    order = order or "K"
    if isinstance(object, handles.TracedArray):
        layout = object._layout if order != "F" else object.T._layout
        is_kept = (dtype is None or as_numpy_means(dtype) is object.dtype) and (order in "KA" or layout.is_contiguous)
        x = object if is_kept and not copy else object.astype(object.dtype if dtype is None else dtype, order)
        if not (is_kept or copy or layout.strides is not None) and x.dtype is object.dtype:
            x._cell.may_be(object._cell)
    else:
        given = map_leaves(read, object)
        value = array_of(given) if dtype is None else values.converted(given, as_numpy_means(dtype))
        x = operations.new(value, leaves(object), layouts.in_order(order), is_numpy=False)
    if copy is False and x is not object:
        raise ArgumentError("This array cannot be made without a copy.", "leave `copy=False` out.")
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x


@stands_for(np.asarray, np.asanyarray, form=_ALIKE)
def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return _array(a, dtype, copy=copy, order=order)


def _contiguous(order: str) -> Function:
    return lambda a, dtype=None: _array(a, dtype, copy=None, order=order, ndmin=1)


stands_for(np.ascontiguousarray, form=_ALIKE)(_contiguous("C"))
stands_for(np.asfortranarray, form=_ALIKE)(_contiguous("F"))
stands_for(np.copy, form=_ALIKE)(lambda a, order="K": operations.as_array(a).copy(order))
stands_for(np.astype, form=_ALIKE)(lambda x, dtype, *, copy=True: operations.as_array(x).astype(dtype, copy=copy))


@stands_for(np.full, form=Form.HANDLES)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    value = values.in_dtype(array_of(map_leaves(read, fill_value)), dtype)
    value = views.broadcast_to(value, values.shape_of(shape))
    return operations.new(value, leaves(fill_value), layouts.in_order(order), is_numpy=False)


@stands_for(np.full_like, form=_ALIKE)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Any:
    model = operations.as_array(a)
    value = values.in_dtype(operand_of(map_leaves(read, fill_value)), model.dtype if dtype is None else dtype)
    value = views.broadcast_to(value, model.shape if shape is None else values.shape_of(shape))
    if shape is None:
        return model._copy(value, order)
    return operations.new(value, [a], layouts.of_result if order == "K" else lambda *_: None, is_numpy=False)


def _filled_like(number: int) -> Function:
    return lambda a, dtype=None, order="K", *, shape=None: _full_like(a, number, dtype, order, shape=shape)


stands_for(np.zeros_like, form=_ALIKE)(_filled_like(0))
stands_for(np.ones_like, form=_ALIKE)(_filled_like(1))
stands_for(np.empty_like, form=_ALIKE)(
    lambda prototype, dtype=None, order="K", *, shape=None: _full_like(prototype, 0, dtype, order, shape=shape)
)


@stands_for(np.linspace)
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, retstep: Any = False, dtype: Any = None, axis: Any = 0
) -> Any:
    (count,) = values.shape_of(num)
    first, last = map(values.inexact, values.promoted([operand_of(start), operand_of(stop)]))
    width, parts = last - first, count - bool(endpoint)
    places = lying_along(values.counted(first, count), 0, width.ndim + 1)
    steps = places.astype(width.dtype)
    if parts > 0:
        step = width / parts
        result = values.where(step == 0, steps / parts * width, steps * step) + first
    else:
        step, result = array_of(np.nan), steps * width + first
    if endpoint and count > 1:
        result = values.where(places == count - 1, last, result)
    if dtype is not None and as_numpy_means(dtype).is_integer:
        result = operators.compute(np.floor, result)
    result = values.in_dtype(values.moved(result, [0], [axis_of(axis, result.ndim)]), dtype)
    return (result, step) if retstep else result


@stands_for(np.logspace)
def _logspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0, dtype: Any = None) -> Any:
    if operand_of(base).ndim:
        raise Unsupported(
            "`np.logspace` is traced for one base only.", "write `base ** np.linspace(start, stop, num)`."
        )
    return values.in_dtype(operators.compute(np.power, base, linspace(start, stop, num, endpoint)), dtype)


def _offset_from(x: Traced) -> tuple[Any, int]:
    """An integer as a node of the graph plus a constant. A constant has no node."""
    node = x.node
    if node.op == "literal":
        return None, int(np.array(node.attr, np.uint64).astype(x.dtype.numpy))
    is_item = node.op == "result" and node.args[0].op == "apply"
    fragment = node.args[0].attr if is_item else node.attr.fragment if node.op == "host" else None
    if type(fragment) is not Fragment or fragment.name not in ("add", "sub") or len(fragment.program.params) != 2:
        return node, 0
    parts = [_offset_from(Traced(x.graph, each)) for each in (node.args[0] if is_item else node).args]
    if any(each.dtype.is_float for each in fragment.program.params):
        return node, 0
    (left, a), (right, b) = parts
    if right is None:
        return left, a + b if fragment.name == "add" else a - b
    return (right, a + b) if left is None and fragment.name == "add" else (node, 0)


@stands_for(np.arange)
def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Traced:
    ends = [operand_of(each) for each in ((0, start) if stop is None else (start, stop))]
    found = [_offset_from(x) if x.dtype.is_integer and not x.ndim else None for x in ends]
    if not (found[0] and found[1] and found[0][0] is found[1][0] and type(step) is int and step):
        raise Unsupported(
            "The length of this `np.arange` depends on traced values.",
            "write `start + step * np.arange(count)`, or use `np.linspace`.",
        )
    counts = primitives.iota(ends[0].graph, (len(range(found[0][1], found[1][1], step)),))
    return values.in_dtype(ends[0] + counts * step, dtype)


@stands_for(np.meshgrid, form=Form.HANDLES)
def _meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: str = "xy") -> tuple[Any, ...]:
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"`indexing` is {indexing!r}.", "pass 'xy' or 'ij'.")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = tuple(
        operations.as_array(x).reshape([-1 if k == axis else 1 for k in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    )
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(x.copy() for x in grids) if copy else grids


@stands_for(np.vander)
def _vander(x: Any, N: Any = None, increasing: Any = False) -> Traced:
    column = values.with_axes(array_of(x), "vander", 1, 1)[:, None]
    column = column.astype(values.common_type([column, array_of(0)]))
    (count,) = values.shape_of(len(column) if N is None else N)
    powers = values.running_product(values.where(values.counted(column, count) > 0, column, 1), 1)
    return powers if increasing else powers[:, ::-1]
