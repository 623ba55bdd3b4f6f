"""NumPy's functions, on the values of traced arrays."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise import ops
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.primitives import joins, views
from lanewise.graph.primitives.maps import selected
from lanewise.graph.trace import operators
from lanewise.graph.trace.operands import graph_of, lift
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.ir.types import BY_NAME, FLOAT8S, as_dtype, bool_
from lanewise.numpy_api import spellings

Function = Callable[..., Any]

_STAND_INS: dict[Any, Function] = {}
VIEWS = frozenset(
    {np.reshape, np.ravel, np.squeeze, np.expand_dims, np.broadcast_to, np.flip, np.split}
    | {np.transpose, np.matrix_transpose, np.swapaxes, np.moveaxis}
)
"""Those whose results share their argument's memory, where strides allow."""
KEEP_ARRAYS = frozenset({np.where, np.roll})
"""Those whose result is an array even if it has no axes."""
_signature = functools.cache(inspect.signature)


def _stands_for(*functions: Any) -> Callable[[Function], Function]:
    def decorate(stand_in: Function) -> Function:
        _STAND_INS.update(dict.fromkeys(functions, stand_in))
        return stand_in

    return decorate


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if function not in _STAND_INS:
        raise spellings.refusal(f"NumPy's `{function.__name__}` cannot be traced.", spellings.USE_OURS)
    return called_by_name(function.__name__, _STAND_INS[function], args, kwargs)


def called_by_name(name: str, stand_in: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """An argument that the stand-in lacks, such as `where=`, is refused by name."""
    try:
        _signature(stand_in).bind(*args, **kwargs)
    except TypeError as error:
        plain = inspect.Signature([p.replace(annotation=p.empty) for p in _signature(stand_in).parameters.values()])
        fix = spellings.of_keywords(kwargs) or f"call it as `np.{name}{plain}`."
        raise spellings.refusal(f"This call of NumPy's `{name}` cannot be traced: {error}.", fix) from None
    return stand_in(*args, **kwargs)


def as_numpy_means(dtype: Any) -> DType:
    if isinstance(dtype, str) and dtype in ("i8", "u8"):
        raise ArgumentError(
            f"The type {dtype!r} has 8 bytes in NumPy, and 8 bits in Lanewise.",
            f"pass `lw.{dtype[0]}64` or `lw.{dtype}`.",
        )
    if isinstance(dtype, str) and dtype not in BY_NAME:
        with contextlib.suppress(TypeError):
            dtype = np.dtype(dtype)
    return as_dtype(dtype).concrete


def casts_within_kind(source: DType, target: DType, is_tensor: bool) -> bool:
    """Whether a ufunc's result may be written to an array of another type. PyTorch counts all integers as one kind."""
    kinds = "bif" if is_tensor else "buif"
    return kinds.index(source.kind if source.kind in kinds else "i") <= kinds.index(
        target.kind if target.kind in kinds else "i"
    )


def assigned(target: Traced, value: Any) -> Traced:
    """What `target[...] = value` leaves there."""
    dtype = target.dtype
    if isinstance(value, tuple | list) and graph_of(value):
        value = _stack([assigned(target[(0,) * (target.ndim - _depth(value) + 1)], each) for each in value])
    elif type(value) in (int, float, bool, tuple, list):
        try:
            # ml_dtypes does not saturate.
            value = dtype(value) if dtype in FLOAT8S else np.array(value, dtype.numpy)[()]
        except (OverflowError, TypeError, ValueError) as error:
            raise ArgumentError(
                f"An array of {dtype} cannot be given this value: {error}.", "assign numbers that its dtype holds."
            ) from None
    value = lift(target.graph, value, "The assigned value")
    while value.ndim > target.ndim and value.shape[0] == 1:
        value = value[0]
    return views.broadcast_to(value.astype(dtype), target.shape)


def _depth(value: Any) -> int:
    return 1 + _depth(value[0]) if isinstance(value, tuple | list) else int(getattr(value, "ndim", 0))


@_stands_for(np.matmul)
def _matmul(a: Any, b: Any) -> Any:
    return ops.matmul(a, b)


def _op(name: str) -> Function:
    """The library is loaded on first use, since most traces need little of it."""
    return lambda *args, **kwargs: getattr(ops, name)(*args, **kwargs)


def _in_dtype(op: Function) -> Function:
    def stand_in(a: Traced, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        if dtype is None:
            return op(a, axis, keepdims)
        return op(a.astype(as_numpy_means(dtype)), axis, keepdims).astype(as_numpy_means(dtype))

    return stand_in


def _with_ddof(op: Function) -> Function:
    def stand_in(a: Traced, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
        return _in_dtype(functools.partial(op, ddof=ddof))(a, axis, dtype, keepdims=keepdims)

    return stand_in


def _plain(op: Function) -> Function:
    return lambda a, axis=None, *, keepdims=False: op(a, axis, keepdims)


for _adapter, _names in ((_in_dtype, "sum prod mean"), (_with_ddof, "var std"), (_plain, "argmax argmin any all")):
    for _name in _names.split():
        _stands_for(getattr(np, _name))(_adapter(_op(_name)))
_stands_for(np.max, np.amax)(_plain(_op("max")))
_stands_for(np.min, np.amin)(_plain(_op("min")))

_stands_for(np.shape)(lambda a: a.shape)
_stands_for(np.ndim)(lambda a: a.ndim)
_stands_for(np.size)(lambda a, axis=None: a.size if axis is None else a.shape[views.axis_of(axis, a.ndim)])
_stands_for(np.positive)(lambda a: a)
_stands_for(np.ravel)(lambda a, order="C": _reshape(a, -1, order))
_stands_for(np.matrix_transpose)(lambda x: x.mT)
_stands_for(np.count_nonzero)(lambda a, axis=None, *, keepdims=False: ops.sum(a != 0, axis, keepdims))
_stands_for(np.squeeze)(lambda a, axis=None: a.squeeze(axis))
_stands_for(np.transpose)(lambda a, axes=None: a.transpose(axes))
_stands_for(np.swapaxes)(lambda a, axis1, axis2: a.swapaxes(axis1, axis2))
_stands_for(np.square)(lambda x: x.astype(lw.i8) if x.dtype is bool_ else x * x)
_stands_for(np.logical_not)(lambda x: ~x.astype(bool_))


@_stands_for(np.reshape)
def _reshape(a: Traced, shape: Any, order: str = "C") -> Traced:
    if order not in ("C", "F"):
        raise ArgumentError(
            f"A traced array cannot be read in the order {order!r}.",
            "pass 'C' or 'F'. To merge only some of the axes, give `.reshape` the new shape.",
        )
    sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    return a.reshape(sizes) if order == "C" else a.T.reshape(sizes[::-1]).T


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
    values = [
        lift(graph, 0).astype(as_numpy_means(x)) if isinstance(x, DType | np.dtype | type | str) else x for x in items
    ]
    return _common_type(_lifted(values)).numpy


@_stands_for(np.round, np.around)
def _round(a: Traced, decimals: Any = 0) -> Any:
    if decimals:
        raise ArgumentError("`np.round` is traced for 0 decimals only.", "scale by hand: `np.rint(x * 100) / 100`.")
    return a if a.dtype.is_integer else operators.compute(np.rint, a)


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
    x, *bounds = _lifted([a, *(each for each in (low, high) if each is not None)])
    raised = x if low is None else operators.compute(np.maximum, x, low)
    result = raised if high is None else operators.compute(np.minimum, raised, high)
    if not (bounds and result.dtype.is_float):
        return result

    def backward(gradient: Traced) -> list[Traced]:
        """On a bound it all goes to the value, as for `lw.clamp`."""
        never = lift(x.graph, False)
        is_above = never if high is None else raised > high
        is_below = never if low is None else (x < low) & ~is_above
        chosen = [~(is_above | is_below), *[is_below] * (low is not None), *[is_above] * (high is not None)]
        return [lw.select(each, gradient, 0.0) for each in chosen]

    inputs = [views.broadcast_to(each, result.shape) for each in (x, *bounds)]
    return primitives.with_derivative([result], inputs, backward, is_gated=True)[0]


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


def full_like(a: Traced, fill_value: Any, dtype: Any, shape: Any) -> Traced:
    value = lift(a.graph, fill_value).astype(a.dtype if dtype is None else as_numpy_means(dtype))
    return views.broadcast_to(value, a.shape if shape is None else _shape(shape))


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
        return _roll(a.reshape(-1), shift, 0).reshape(a.shape)
    shifts, axes = (list(x) if isinstance(x, tuple | list) else [x] for x in (shift, axis))
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ArgumentError(f"The shifts {shift} do not match the axes {axis}.", "give each axis one shift.")
    for amount, each in itertools.product(shifts, axes) if len(shifts) != len(axes) else zip(shifts, axes, strict=True):
        k = views.axis_of(each, a.ndim)
        a = joins.roll(a, views.integer(amount, "A shift"), k)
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
    parts = [x.reshape(-1) if axis is None else x for x in _lifted(list(arrays))]
    axis, dtype = views.axis_of(axis or 0, parts[0].ndim), _common_type(parts)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1:
        raise ArgumentError(
            f"Arrays of shapes {', '.join(str(x.shape) for x in parts)} cannot be joined along axis {axis}.",
            "make their sizes equal on every other axis.",
        )
    return joins.concatenate([x.astype(dtype) for x in parts], axis)


@_stands_for(np.stack)
def _stack(arrays: Sequence[Any], axis: Any = 0) -> Any:
    parts = _lifted(list(arrays))
    if len({x.shape for x in parts}) > 1:
        raise ArgumentError(
            f"Arrays of shapes {', '.join(str(x.shape) for x in parts)} cannot be stacked.", "give them one shape."
        )
    axis = views.axis_of(axis, parts[0].ndim + 1)
    return _concatenate([_expand_dims(x, axis) for x in parts], axis)


@_stands_for(np.hstack)
def _hstack(tup: Sequence[Any]) -> Any:
    parts = [x if x.ndim else x[None] for x in _lifted(list(tup))]
    return _concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@_stands_for(np.vstack)
def _vstack(tup: Sequence[Any]) -> Any:
    return _concatenate([x if x.ndim > 1 else x.reshape(1, x.size) for x in _lifted(list(tup))])
