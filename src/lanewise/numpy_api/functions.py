"""NumPy's functions on traced arrays."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.graph.trace import operators, primitives, views
from lanewise.graph.trace.operands import graph_of, lift
from lanewise.graph.trace.traced import NUMPY_FUNCTIONS, Traced
from lanewise.ir import DType
from lanewise.ir.types import bool_
from lanewise.numpy_api import spellings
from lanewise.ops.common.rowwise import selected
from lanewise.ops.parallel.matrix_product import matmul
from lanewise.ops.reducing import reductions

Function = Callable[..., Any]


def _stands_for(*functions: Any) -> Callable[[Function], Function]:
    """An argument that the stand-in lacks, such as `where=`, is refused by name."""

    def decorate(stand_in: Function) -> Function:
        signature = inspect.signature(stand_in)

        def call(name: str, /, *args: Any, **kwargs: Any) -> Any:
            if kwargs.get("out", 0) is None:
                del kwargs["out"]
            try:
                signature.bind(*args, **kwargs)
            except TypeError as error:
                plain = inspect.Signature([p.replace(annotation=p.empty) for p in signature.parameters.values()])
                fix = spellings.of_keywords(kwargs) or f"call it as `np.{name}{plain}`."
                raise ArgumentError(f"This call of NumPy's `{name}` cannot be traced: {error}.", fix) from None
            return stand_in(*args, **kwargs)

        NUMPY_FUNCTIONS.update({each: functools.partial(call, each.__name__) for each in functions})
        return stand_in

    return decorate


@_stands_for(np.matmul)
def _matmul(a: Any, b: Any) -> Any:
    return matmul(a, b)


def _in_dtype(op: Function) -> Function:
    def stand_in(a: Traced, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        return op(a, axis, keepdims) if dtype is None else op(a.astype(dtype), axis, keepdims).astype(dtype)

    return stand_in


def _with_ddof(op: Function) -> Function:
    def stand_in(a: Traced, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
        return _in_dtype(functools.partial(op, ddof=ddof))(a, axis, dtype, keepdims=keepdims)

    return stand_in


def _plain(op: Function) -> Function:
    return lambda a, axis=None, *, keepdims=False: op(a, axis, keepdims)


for _adapter, _names in ((_in_dtype, "sum prod mean"), (_with_ddof, "var std"), (_plain, "argmax argmin any all")):
    for _name in _names.split():
        _stands_for(getattr(np, _name))(_adapter(getattr(reductions, _name)))
_stands_for(np.max, np.amax)(_plain(reductions.max))
_stands_for(np.min, np.amin)(_plain(reductions.min))

_stands_for(np.shape)(lambda a: a.shape)
_stands_for(np.ndim)(lambda a: a.ndim)
_stands_for(np.size)(lambda a, axis=None: a.size if axis is None else a.shape[views.axis_of(axis, a.ndim)])
_stands_for(np.copy, np.positive)(lambda a: a)
_stands_for(np.reshape)(lambda a, shape, order="C": a.reshape(shape, order=order))
_stands_for(np.ravel)(lambda a, order="C": a.ravel(order))
_stands_for(np.astype)(lambda x, dtype, *, copy=True: x.astype(dtype))
_stands_for(np.matrix_transpose)(lambda x: x.mT)
_stands_for(np.count_nonzero)(lambda a, axis=None, *, keepdims=False: reductions.sum(a != 0, axis, keepdims))
_stands_for(np.squeeze)(lambda a, axis=None: a.squeeze(axis))
_stands_for(np.transpose)(lambda a, axes=None: a.transpose(axes))
_stands_for(np.swapaxes)(lambda a, axis1, axis2: a.swapaxes(axis1, axis2))
_stands_for(np.square)(lambda x: x.astype(lw.i8) if x.dtype is bool_ else x * x)
_stands_for(np.logical_not)(lambda x: ~x.astype(bool_))


def _lifted(values: Sequence[Any]) -> list[Traced]:
    graph = graph_of(values)
    assert graph is not None
    return [lift(graph, value) for value in values]


def _on_truths(ufunc: np.ufunc) -> Function:
    return lambda x1, x2: operators.compute(ufunc, *(x.astype(bool_) for x in _lifted([x1, x2])))


_stands_for(np.logical_and)(_on_truths(np.bitwise_and))
_stands_for(np.logical_or)(_on_truths(np.bitwise_or))
_stands_for(np.logical_xor)(_on_truths(np.bitwise_xor))


@_stands_for(np.reciprocal)
def _reciprocal(x: Traced) -> Traced:
    if not x.dtype.is_float:
        raise ArgumentError(f"`np.reciprocal` of {x.dtype} would round to an integer.", "write `1 / x`.")
    return 1 / x


def _common_type(arrays: Sequence[Traced]) -> DType:
    """NumPy's promotion, in which a Python number gives way to an array."""
    ordered = sorted(arrays, key=lambda x: x.is_weak)
    scalars = [x if x.is_weak else primitives.full(x.graph, (), 0, x.dtype) for x in ordered]
    return functools.reduce(lambda a, b: a + b, scalars).dtype.concrete


@_stands_for(np.result_type)
def _result_type(*items: Any) -> Any:
    graph = graph_of(items)
    assert graph is not None
    values = [lift(graph, 0).astype(x) if isinstance(x, DType | np.dtype | type | str) else x for x in items]
    return _common_type(_lifted(values)).numpy


@_stands_for(np.round, np.around)
def _round(a: Traced, decimals: Any = 0) -> Any:
    if decimals:
        raise ArgumentError("`np.round` is traced for 0 decimals only.", "scale by hand: `np.rint(x * 100) / 100`.")
    return a if a.dtype.is_integer else np.rint(a)


@_stands_for(np.where)
def _where(condition: Any, x: Any, y: Any) -> Traced:
    truth, *choices = _lifted([condition, x, y])
    dtype = _common_type(choices)
    return selected(truth.astype(bool_), *(each.astype(dtype) for each in choices))


@_stands_for(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    if isinstance(a, Traced) and a.dtype.is_integer:  # A Python bound beyond the type's range limits nothing.
        low = None if type(low) is int and low <= a.dtype.min else low
        high = None if type(high) is int and high >= a.dtype.max else high
    raised = a if low is None else np.maximum(a, low)
    return raised if high is None else np.minimum(raised, high)


@_stands_for(np.logaddexp)
def _logaddexp(x1: Any, x2: Any) -> Any:
    """Each branch is smooth, so derivatives of every order are right where the operands are equal too."""
    dtype = operators.compute(np.arctan2, x1, x2).dtype.concrete  # NumPy gives the two the same types.
    a, b = (x.astype(dtype.widened) for x in _lifted([x1, x2]))
    high, low = _where(a > b, a, b), _where(a > b, b, a)
    gap = _where((a == b) & operators.compute(np.isinf, a), 0, low - high)
    return (high + operators.compute(np.log1p, operators.compute(np.exp, gap))).astype(dtype)


def _shape(sizes: Any) -> tuple[int, ...]:
    shape = tuple(views.integer(size, "A size") for size in (sizes if isinstance(sizes, tuple | list) else [sizes]))
    if any(size < 0 for size in shape):
        raise ArgumentError(f"The shape {shape} has a negative size.", "pass sizes of 0 or more.")
    return shape


@_stands_for(np.broadcast_to)
def _broadcast_to(array: Traced, shape: Any) -> Traced:
    return views.broadcast_to(array, _shape(shape))


@_stands_for(np.full_like)
def _full_like(a: Traced, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Traced:
    value = lift(a.graph, fill_value).astype(a.dtype if dtype is None else dtype)
    return views.broadcast_to(value, a.shape if shape is None else _shape(shape))


_stands_for(np.zeros_like)(lambda a, dtype=None, *, shape=None: _full_like(a, 0, dtype, shape=shape))
_stands_for(np.ones_like)(lambda a, dtype=None, *, shape=None: _full_like(a, 1, dtype, shape=shape))


@_stands_for(np.expand_dims)
def _expand_dims(a: Traced, axis: Any) -> Traced:
    listed = axis if isinstance(axis, tuple | list) else (axis,)
    ndim, extents = a.ndim + len(listed), iter(a.shape)
    new = views.axes_of(listed, ndim)
    return a.reshape([1 if k in new else next(extents) for k in range(ndim)])


@_stands_for(np.moveaxis)
def _moveaxis(a: Traced, source: Any, destination: Any) -> Traced:
    sources, destinations = views.axes_of(source, a.ndim), views.axes_of(destination, a.ndim)
    if len(sources) != len(destinations):
        raise ArgumentError(f"The axes {source} cannot move to {destination}.", "give each source one destination.")
    moved, others = dict(zip(destinations, sources, strict=True)), (k for k in range(a.ndim) if k not in sources)
    return a.transpose([moved[k] if k in moved else next(others) for k in range(a.ndim)])


@_stands_for(np.flip)
def _flip(m: Traced, axis: Any = None) -> Traced:
    axes = views.axes_of(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim))]


def _along(x: Traced, axis: int, start: Any, stop: Any) -> Traced:
    return x[(*[slice(None)] * axis, slice(start, stop))]


@_stands_for(np.diff)
def _diff(a: Traced, n: Any = 1, axis: Any = -1) -> Traced:
    axis = views.axis_of(axis, a.ndim)
    if views.integer(n, "The order of `np.diff`") < 0:
        raise ArgumentError(f"The order of `np.diff` is {n}.", "pass 0 or more.")
    for _ in range(n):
        later, earlier = _along(a, axis, 1, None), _along(a, axis, None, -1)
        a = later ^ earlier if a.dtype is bool_ else later - earlier
    return a


@_stands_for(np.roll)
def _roll(a: Traced, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return _roll(a.ravel(), shift, 0).reshape(a.shape)
    shifts, axes = (list(x) if isinstance(x, tuple | list) else [x] for x in (shift, axis))
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ArgumentError(f"The shifts {shift} do not match the axes {axis}.", "give each axis one shift.")
    for amount, each in itertools.product(shifts, axes) if len(shifts) != len(axes) else zip(shifts, axes, strict=True):
        k = views.axis_of(each, a.ndim)
        if cut := -views.integer(amount, "A shift") % max(a.shape[k], 1):
            a = _concatenate([_along(a, k, cut, None), _along(a, k, None, cut)], k)
    return a


@_stands_for(np.split)
def _split(ary: Traced, indices_or_sections: Any, axis: Any = 0) -> list[Traced]:
    axis = views.axis_of(axis, ary.ndim)
    extent, cuts = ary.shape[axis], indices_or_sections
    if not isinstance(cuts, tuple | list | np.ndarray):
        sections = views.integer(cuts, "The number of sections")
        if sections < 1 or extent % sections:
            raise ArgumentError(
                f"An axis of size {extent} does not split into {sections} equal sections.",
                "pass a number that divides it, or the indices to cut at.",
            )
        cuts = [extent // sections * k for k in range(1, sections)]
    return [_along(ary, axis, *ends) for ends in itertools.pairwise([0, *cuts, extent])]


@_stands_for(np.concatenate)
def _concatenate(arrays: Sequence[Any], axis: Any = 0) -> Traced:
    """Each element reads every part, at the nearest position that it has, and keeps one."""
    parts = [x.ravel() if axis is None else x for x in _lifted(list(arrays))]
    axis, dtype = views.axis_of(axis or 0, parts[0].ndim), _common_type(parts)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1:
        raise ArgumentError(
            f"Arrays of shapes {', '.join(str(x.shape) for x in parts)} cannot be joined along axis {axis}.",
            "make their sizes equal on every other axis.",
        )
    *starts, length = itertools.accumulate((x.shape[axis] for x in parts), initial=0)
    positions = primitives.iota(parts[0].graph, tuple(length if k == axis else 1 for k in range(parts[0].ndim)))
    result = primitives.take(parts[0], positions, axis).astype(dtype)
    for start, part in zip(starts[1:], parts[1:], strict=True):
        result = _where(positions < start, result, primitives.take(part, positions - start, axis).astype(dtype))
    return _joined(result, parts, axis, [*starts, length])


def _joined(result: Traced, parts: Sequence[Traced], axis: int, ends: Sequence[int]) -> Traced:
    """Each part's gradient is a slice of the result's, with no sum and no scatter."""

    def backward(gradient: Traced) -> list[Traced]:
        return [_along(gradient, axis, *ends[k : k + 2]).reshape(part.shape) for k, part in enumerate(parts)]

    return primitives.with_derivative([result], parts, backward)[0]


@_stands_for(np.stack)
def _stack(arrays: Sequence[Any], axis: Any = 0) -> Any:
    parts = _lifted(list(arrays))
    if len({x.shape for x in parts}) > 1:
        raise ArgumentError(
            f"Arrays of shapes {', '.join(str(x.shape) for x in parts)} cannot be stacked.", "give them one shape."
        )
    axis, dtype = views.axis_of(axis, parts[0].ndim + 1), _common_type(parts)
    result, *others = (_expand_dims(x, axis).astype(dtype) for x in parts)
    positions = primitives.iota(result.graph, tuple(len(parts) if k == axis else 1 for k in range(result.ndim)))
    for k, part in enumerate(others, 1):
        result = _where(positions < k, result, part)
    return _joined(result, parts, axis, range(len(parts) + 1))


@_stands_for(np.hstack)
def _hstack(tup: Sequence[Any]) -> Any:
    parts = [x if x.ndim else x[None] for x in _lifted(list(tup))]
    return _concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@_stands_for(np.vstack)
def _vstack(tup: Sequence[Any]) -> Any:
    return _concatenate([x if x.ndim > 1 else x.reshape(1, x.size) for x in _lifted(list(tup))])
