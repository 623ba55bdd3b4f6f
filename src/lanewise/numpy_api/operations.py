"""Operators and NumPy's functions on traced arrays: what is read, what is written, and what kind of value results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.graph.model.index_maps import Shape
from lanewise.graph.primitives import views
from lanewise.graph.trace import operators
from lanewise.graph.trace.operands import graph_of, lift, read
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import bool_, index
from lanewise.numpy_api import array as handles
from lanewise.numpy_api import functions, layouts, tensors
from lanewise.numpy_api.layouts import Layout
from lanewise.numpy_api.spellings import real_target_error
from lanewise.numpy_api.stand_ins import NDARRAY, Plain, StandIn
from lanewise.runtime.arrays import library_of
from lanewise.runtime.call.arguments import scalar_type
from lanewise.runtime.call.trees import leaves, map_leaves

Strides = Callable[[Shape, Sequence[Layout]], Shape | None]
_ON_BOOLS = np.bitwise_and, np.bitwise_or, np.bitwise_xor


def new(value: Traced, operands: Sequence[Any], strides: Strides, is_numpy: bool) -> Any:
    """A result. NumPy's own functions give a scalar where it has no axes."""
    plain, found = NDARRAY, []
    for each in operands:
        if isinstance(each, handles.TracedArray):
            own, layout = each._plain, each._layout
        elif (library := library_of(each)) is not None:
            view = library.view(each, "operand")
            own, layout = Plain(type(each), library), Layout(view.shape, view.strides)
        else:
            continue
        plain = own if own.library.precedence > plain.library.precedence else plain
        found.append(layout)
    if value.is_weak:
        value = value.astype(value.dtype)
    if is_numpy and not value.ndim and plain.has_scalars:
        return handles.Scalar(value)
    return handles.array(
        value, (strides if plain.has_scalars else layouts.of_result)(value.shape, found), plain.derived
    )


def compute(ufunc: np.ufunc, operands: Sequence[Any], out: Any = None) -> Traced:
    graph, values = graph_of((*operands, out)), [read(each) for each in operands]
    assert graph is not None
    if out is not None and graph_of(values) is None:
        values[0] = lift(graph, values[0])
    if ufunc in operators.UFUNCS:
        return operators.compute(ufunc, *values)
    return functions.call(ufunc, map_leaves(read, values), {})  # type: ignore[no-any-return]


def operate(ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    if all(type(each) in (handles.Number, int, float, bool) for each in operands):
        return _on_numbers(ufunc, operands)
    value = compute(ufunc, operands)
    check_promotion(ufunc, operands, value)
    return new(value, operands, layouts.of_ufunc, is_numpy=True)


def _on_numbers(ufunc: np.ufunc, operands: Sequence[Any]) -> handles.Number:
    """Python's bools are integers, except among themselves in `&`, `|` and `^`."""
    graph = graph_of(operands)
    assert graph is not None
    values = [lift(graph, each) for each in operands]
    are_bools = all(x.dtype is bool_ for x in values)
    if are_bools and ufunc is np.invert:
        raise ArgumentError("`~` of a Python bool is -1 or -2, and not its opposite.", "write `b ^ True`.")
    values = [operators.astype(x, index) if x.dtype is bool_ else x for x in values]
    result = operators.of_numbers(operators.UFUNCS[ufunc], values, is_strict=True)
    return handles.Number(operators.astype(result, bool_) if are_bools and ufunc in _ON_BOOLS else result)


def check_promotion(ufunc: np.ufunc, operands: Sequence[Any], result: Traced) -> None:
    if len(operands) != 2 or result.dtype is bool_:
        return
    torch, described = None, []
    for each in operands:
        is_traced = isinstance(each, StandIn)
        library = (
            each._plain.library if isinstance(each, handles.TracedArray) else None if is_traced else library_of(each)
        )
        if library is None and (dtype := read(each).dtype if is_traced else scalar_type(each)) is not None:
            described.append(tensors.Operand(dtype, 0))
        elif (torch := getattr(library, "torch", None)) is not None:
            described.append(tensors.Operand(functions.as_numpy_means(each.dtype), 2 if each.ndim else 1))
        else:
            return  # PyTorch hands an operation with an ndarray to NumPy.
    if torch is not None:
        tensors.check_promotion(torch, ufunc, described, result.dtype)


def store(value: Traced, target: Any, maker: str, is_exact: bool) -> Any:
    """Write a result to its `out`. Unless that must be of the very dtype, it is cast as a ufunc's is."""
    if not isinstance(target, handles.TracedArray):
        if isinstance(target, StandIn) or library_of(target) is None:
            raise ArgumentError(f"`out` is of type {target.__class__.__name__}.", "pass an array, or leave it out.")
        raise real_target_error()
    found, dtype = value.dtype.concrete, target.dtype
    if found is not dtype and (is_exact or not functions.casts_within_kind(found, dtype, target._plain.is_tensor)):
        raise ArgumentError(
            f"The array that is written has dtype {dtype}, but {maker} gives {found} here.",
            f"convert the value with `.astype(lw.{dtype})`, or make a new array, as with `x = x + v` for `x += v`.",
        )
    target._write(views.broadcast_to(value.astype(dtype), target.shape))
    return target


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """One of NumPy's functions."""
    if function in _ON_HANDLES:
        return functions.called_by_name(function.__name__, _ON_HANDLES[function], args, kwargs)
    out = kwargs.pop("out", None)
    operands = leaves((args, kwargs))
    result = functions.call(function, *map_leaves(read, (args, kwargs)))
    if out is not None:
        return store(result, out, f"`{function.__name__}`", is_exact=function is not np.clip)
    if function in functions.VIEWS:
        source = next(each for each in operands if isinstance(each, StandIn))
        source = (
            source if isinstance(source, handles.Numeric) else handles.Scalar(read(source).astype(read(source).dtype))
        )
        if function is np.flip and not source.ndim:
            return source[()]
        if not isinstance(source, handles.TracedArray):
            result = map_leaves(lambda x: x.astype(x.dtype), result)
        return map_leaves(functools.partial(source._view, needs_contiguity=function is np.ravel), result)
    is_array = function in functions.KEEP_ARRAYS
    strides = layouts.of_ufunc if function in (np.where, np.clip) else layouts.of_result
    return new(result, operands, strides, is_numpy=not is_array) if isinstance(result, Traced) else result


def _as_array(a: Any) -> Any:
    return a if isinstance(a, handles.TracedArray) else new(read(a), (), layouts.of_result, is_numpy=False)


def _copy_to(dst: Any, src: Any, casting: str = "same_kind") -> None:
    if casting not in ("same_kind", "unsafe"):
        raise ArgumentError(f"`np.copyto` is not traced with `casting={casting!r}`.", "leave `casting` out.")
    if not isinstance(dst, handles.TracedArray):
        raise real_target_error()
    value = lift(read(dst).graph, src)
    if casting == "unsafe" or (
        value.is_weak and (dst.dtype.is_float or (dst.dtype.is_integer and not value.dtype.is_float))
    ):
        dst[...] = src
    else:
        store(value, dst, "`copyto`", is_exact=False)


def _full_like(a: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Any:
    value = functions.full_like(read(_as_array(a)), read(fill_value), dtype, shape)
    if shape is None:
        return _as_array(a)._copy(value, order)
    return new(value, [a], layouts.of_result if order == "K" else lambda *_: None, is_numpy=False)


_ON_HANDLES: dict[Any, Callable[..., Any]] = {
    np.copy: lambda a, order="K": _as_array(a).copy(order),
    np.astype: lambda x, dtype, *, copy=True: _as_array(x).astype(dtype, copy=copy),
    np.copyto: _copy_to,
    np.full_like: _full_like,
    np.zeros_like: lambda a, dtype=None, order="K", *, shape=None: _full_like(a, 0, dtype, order, shape=shape),
    np.ones_like: lambda a, dtype=None, order="K", *, shape=None: _full_like(a, 1, dtype, order, shape=shape),
    np.empty_like: lambda prototype, dtype=None, order="K", *, shape=None: _full_like(
        prototype, 0, dtype, order, shape=shape
    ),
}
"""The functions that copy or write, and so need more than their arguments' values."""


def supports(function: Any) -> bool:
    return function in _ON_HANDLES or function in functions._STAND_INS
