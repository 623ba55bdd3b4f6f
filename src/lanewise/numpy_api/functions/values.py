"""What the families share: arguments as values of the graph, NumPy's types, and a few small steps."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise import ops
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.model.axes import as_integer, axis_of
from lanewise.graph.model.index_maps import Shape
from lanewise.graph.model.nodes import Graph, escaped_error
from lanewise.graph.primitives import joins, leaves, views
from lanewise.graph.primitives.maps import selected
from lanewise.graph.primitives.views import lying_along
from lanewise.graph.trace import bounds, operators
from lanewise.graph.trace.operands import graph_of, lift
from lanewise.graph.trace.traced import Traced
from lanewise.graph.trace.tracing import current
from lanewise.ir import DType, Emitter, Instr
from lanewise.ir.fragment import Fragment
from lanewise.ir.types import ALL_BY_NAME, FLOAT8S, as_dtype, bool_
from lanewise.numpy_api.spellings import Unsupported


def as_numpy_means(dtype: Any) -> DType:
    if isinstance(dtype, str) and dtype in ("i8", "u8"):
        raise ArgumentError(
            f"The type {dtype!r} has 8 bytes in NumPy, and 8 bits in Lanewise.",
            f"pass `lw.{dtype[0]}64` or `lw.{dtype}`.",
        )
    if isinstance(dtype, str) and dtype not in ALL_BY_NAME:
        with contextlib.suppress(TypeError):
            dtype = np.dtype(dtype)
    return as_dtype(dtype).concrete


def casts_within_kind(source: DType, target: DType, is_tensor: bool) -> bool:
    """Whether a ufunc's result may be written to an array of another type. PyTorch counts all integers as one kind."""
    kinds = "bifc" if is_tensor else "buifc"
    return kinds.index(source.kind if source.kind in kinds else "i") <= kinds.index(
        target.kind if target.kind in kinds else "i"
    )


def graph_for(values: Sequence[Any]) -> Graph:
    """The graph of the traced ones among these values, or else the one that is being traced."""
    if (graph := graph_of(values)) is not None:
        return graph
    if current.tracing is None:
        raise escaped_error()
    return current.tracing.graph


def operand_of(value: Any) -> Traced:
    """As `array_of`, but a Python number still takes the type of what it meets."""
    if isinstance(value, tuple | list) and graph_of(value):
        return stacked([array_of(each) for each in value], 0)
    return lift(graph_for([value]), list(value) if isinstance(value, tuple | range) else value)


def array_of(value: Any) -> Traced:
    """As `np.asarray`."""
    x = operand_of(value)
    return x.astype(x.dtype)


def common_type(arrays: Sequence[Traced]) -> DType:
    """NumPy's promotion, in which a Python number gives way to an array."""
    ordered = sorted({(x.is_weak, x.dtype): x for x in arrays}.values(), key=lambda x: x.is_weak)
    scalars = [x if x.is_weak else primitives.full(x.graph, (), 0, x.dtype) for x in ordered]
    return functools.reduce(lambda a, b: a + b, scalars).dtype.concrete


def promoted(arrays: Sequence[Traced]) -> list[Traced]:
    dtype = common_type(arrays)
    return [x.astype(dtype) for x in arrays]


def is_exact(x: Traced) -> bool:
    return x.dtype.kind in "biu"


def inexact(x: Traced) -> Traced:
    return x.astype(x.graph.double) if is_exact(x) else x


def in_dtype(x: Traced, dtype: Any) -> Traced:
    return x if dtype is None else x.astype(as_numpy_means(dtype))


def conjugate(x: Traced) -> Traced:
    return x.conj()


def where(condition: Any, x: Any, y: Any) -> Traced:
    return selected(operand_of(condition).astype(bool_), *promoted([operand_of(x), operand_of(y)]))


def is_nan(x: Traced) -> Traced:
    return x != x


def known(value: Any, what: str, fix: str = "pass Python's or NumPy's own numbers.") -> Any:
    """A real array, for an argument that decides a shape."""
    if graph_of([value]) is not None:
        raise Unsupported(f"{what} cannot be traced values.", fix)
    return np.asarray(value)


def shape_of(sizes: Any) -> Shape:
    listed = sizes if isinstance(sizes, tuple | list) or (type(sizes) is np.ndarray and sizes.ndim) else [sizes]
    shape = tuple(as_integer(size, "A size") for size in listed)
    if any(size < 0 for size in shape):
        raise ArgumentError(f"The shape {shape} has a negative size.", "pass sizes of 0 or more.")
    return shape


def with_axes(x: Traced, name: str, least: int, most: int | None = None) -> Traced:
    """For an argument of the function with this name."""
    if x.ndim < least or (most is not None and x.ndim > most):
        count = f"at least {least}" if most is None else least if least == most else f"{least} to {most}"
        raise ArgumentError(f"`np.{name}` was given an array of shape {x.shape}.", f"pass one whose `ndim` is {count}.")
    return x


def flat_unless(x: Traced, axis: Any) -> tuple[Traced, int]:
    """For the functions to which no axis means all the elements."""
    x = x.reshape(-1) if axis is None or not x.ndim else x
    return x, 0 if axis is None else axis_of(axis, x.ndim)


def along(x: Traced, axis: int, start: Any, stop: Any, step: Any = None) -> Traced:
    return x[(*[slice(None)] * axis, slice(start, stop, step))]


def moved(x: Traced, sources: Sequence[int], destinations: Sequence[int]) -> Traced:
    places, others = dict(zip(destinations, sources, strict=True)), (k for k in range(x.ndim) if k not in sources)
    return x.transpose([places[k] if k in places else next(others) for k in range(x.ndim)])


def slices_at(x: Traced, places: Any, axis: int) -> Traced:
    """As `np.take`, for traced or real indices that are known to be in range."""
    places = lift(x.graph, places.astype(x.graph.long.numpy)) if type(places) is np.ndarray else places
    taken = primitives.take(x, lying_along(places, axis, x.ndim), axis)
    return taken.reshape((*x.shape[:axis], *places.shape, *x.shape[axis + 1 :]))


def joined(parts: Sequence[Traced], axis: Any) -> Traced:
    if not parts:
        raise ArgumentError("There are no arrays to join.", "pass at least one.")
    axis = axis_of(axis, parts[0].ndim)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1:
        raise ArgumentError(
            f"Arrays of shapes {', '.join(str(x.shape) for x in parts)} cannot be joined along axis {axis}.",
            "make their sizes equal on every other axis.",
        )
    return joins.concatenate(promoted(parts), axis)


def stacked(parts: Sequence[Traced], axis: Any) -> Traced:
    if len({x.shape for x in parts}) > 1:
        raise ArgumentError(
            f"Arrays of shapes {', '.join(str(x.shape) for x in parts)} cannot be stacked.", "give them one shape."
        )
    axis = axis_of(axis, parts[0].ndim + 1) if parts else 0
    return joined([x.reshape((*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def converted(value: Any, dtype: DType) -> Traced:
    """As `np.array(value, dtype)`."""
    if isinstance(value, tuple | list) and graph_of(value):
        return stacked([converted(each, dtype) for each in value], 0)
    if type(value) in (int, float, complex, bool, tuple, list, range):
        try:
            # ml_dtypes does not saturate.
            value = dtype(value) if dtype in FLOAT8S else np.array(value, dtype.numpy)[()]
        except (OverflowError, TypeError, ValueError) as error:
            raise ArgumentError(
                f"An array of {dtype} cannot be given this value: {error}.", "assign numbers that its dtype holds."
            ) from None
    return operators.converted(operators.fitted(lift(graph_for([value]), value, "The assigned value"), dtype), dtype)


def assigned(target: Traced, value: Any) -> Traced:
    """What `target[...] = value` leaves there."""
    x = lift(target.graph, converted(value, target.dtype))
    while x.ndim > target.ndim and x.shape[0] == 1:
        x = x[0]
    return views.broadcast_to(x, target.shape)


@functools.lru_cache(maxsize=256)
def _requirement(message: str, fix: str) -> Fragment:
    def body(out: Emitter, holds: Instr) -> Instr:
        out.require(holds, message, fix)
        return holds

    return Fragment.build("require", (bool_,), body)


def required(value: Traced, condition: Traced, message: str, fix: str) -> Traced:
    """The same values. Computing them raises `lw.ArgumentError` where the condition is false."""
    return bounds.after(value, primitives.apply(_requirement(message, fix), [condition])[0])


def counted(like: Traced, count: int) -> Traced:
    """As `np.arange`, in a type that holds the sum of two of them."""
    return leaves.positions_in(like.graph, (count,), 0)


def window_places(like: Traced, count: int, size: int) -> Traced:
    """`i + j` at row i and column j."""
    return counted(like, count)[:, None] + counted(like, size)


@lw.func
def _multiply(a: lw.Value, b: lw.Value) -> lw.Value:
    return a * b


@lw.func
def _multiply_pairs(a: lw.Value, b: lw.Value) -> lw.Value:
    product = complex(*a) * complex(*b)
    return product.real, product.imag


def running_product(x: Traced, axis: int) -> Traced:
    if x.dtype.is_complex:
        return primitives.complexes.joined(*ops.scan(_multiply_pairs, (x.real, x.imag), (1, 0), axis))
    return ops.scan(_multiply, x, 1, axis)  # type: ignore[no-any-return]


def zeros(like: Traced, shape: Shape) -> Traced:
    return primitives.full(like.graph, shape, 0, like.dtype)


def as_slice(places: Any) -> slice | None:
    """For a real vector of indices, none of them negative, if they are evenly spaced and differ."""
    if not len(places):
        return slice(0, 0)
    first, step = int(places[0]), int(places[1]) - int(places[0]) if len(places) > 1 else 1
    stop = first + step * len(places)
    return slice(first, stop if stop >= 0 else None, step) if step and (np.diff(places) == step).all() else None


def extreme(x: Traced, ufunc: np.ufunc) -> Any:
    """The value that every other beats."""
    if is_exact(x):
        return x.dtype.min if ufunc is np.maximum else x.dtype.max
    return -math.inf if ufunc is np.maximum else math.inf
