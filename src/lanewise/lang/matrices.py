"""Vectors and small matrices: making them, their subscripts and their products."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from lanewise.lang import conversion
from lanewise.lang.arithmetic import apply, pick
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.conversion import broadcast, each, wrap
from lanewise.lang.slices import position
from lanewise.lang.values import ArrayValue, Matrix, Scalar, Value, Vector, describe, known, loaded, shaped
from lanewise.lang.views import as_view, spelled_out


def as_small(ctx: Context, value: Value) -> Value:
    """The vector or the matrix that a short array, a view or a tuple stands for. Anything else is left as it is."""
    if isinstance(value, ArrayValue) and value.axes:
        return as_view(ctx, value).read()
    if type(value) is not tuple:
        return loaded(value)
    items = tuple(as_small(ctx, item) for item in value)
    return from_rows(ctx, items) if any(isinstance(item, Vector) for item in items) else conversion.vector(ctx, items)


def require_small(ctx: Context, value: Value, what: str, axes: int | None = None) -> Vector:
    small = as_small(ctx, value)
    if not isinstance(small, Vector) or axes not in (None, len(small.shape)):
        kind = {None: "a vector or a matrix", 1: "a vector", 2: "a matrix"}[axes]
        fix = "make one with `lw.vector(a, b, c)` or `lw.matrix(*rows)`, or pass a short view such as `x[i]`."
        raise Fault("wrong-kind", f"{what} must be {kind}, but is {describe(small)}.", fix)
    return small


def from_rows(ctx: Context, given: Sequence[Value]) -> Vector:
    conversion.require_width(len(given))
    rows = [require_small(ctx, row, "A row of a matrix", 1) for row in given]
    if len(widths := sorted({len(row.elements) for row in rows})) > 1:
        message = f"The rows of this matrix have {widths[0]} and {widths[-1]} elements."
        raise Fault("vector-width", message, "give all its rows one length.")
    return Matrix(conversion.in_one_type(ctx, [element for row in rows for element in row.elements]), widths[0])


def transposed(value: Vector) -> Vector:
    if not isinstance(value, Matrix):
        return value
    count = value.columns
    return Matrix(tuple(x for k in range(count) for x in value.elements[k::count]), value.shape[0])


def total(ctx: Context, terms: Sequence[Value]) -> Value:
    return reduce(partial(apply, ctx, "add"), terms)


def product(ctx: Context, left: Value, right: Value) -> Value:
    """`@`. Each element is added up from the first term to the last."""
    a, b = (require_small(ctx, side, "An operand of `@`") for side in (left, right))
    if a.shape[-1] != b.shape[0]:
        raise Fault(
            "vector-width",
            f"The shapes {a.shape} and {b.shape} have no matrix product.",
            "the last axis on the left must be as long as the first on the right. `.T` swaps a matrix's axes.",
        )
    rows, columns = (side.rows if isinstance(side, Matrix) else (side,) for side in (a, transposed(b)))
    sums = [total(ctx, apply(ctx, "mul", row, column).elements) for row in rows for column in columns]
    shape = a.shape[:-1] + b.shape[1:]
    return shaped(sums, shape) if shape else sums[0]


def _keys(ctx: Context, owner: Vector, key: Value) -> tuple[Value, ...]:
    """Each is None, an int, a slice of ints, or a run-time index."""

    def plain(key: Value) -> Value:
        if isinstance(key, slice):
            bounds = known((key.start, key.stop, key.step), "A slice's bounds")
            return slice(*(bound if bound is None else position(ctx, bound).constant for bound in bounds))
        if key is None or isinstance(key, int):
            return key and int(key)
        where = position(ctx, key)
        return where.constant if where.op == "const" else wrap(where)

    keys = spelled_out(key if isinstance(key, tuple) else (key,), len(owner.shape), describe(owner))
    return tuple(0 if key is False else plain(key) for key in keys)


def _first_unknown(owner: Vector, keys: tuple[Value, ...]) -> tuple[Scalar, list[tuple[Value, ...]]] | None:
    """The first run-time index, and the keys for each value that it may have."""
    for k, key in enumerate(keys):
        if isinstance(key, Scalar):
            length = owner.shape[sum(earlier is not None for earlier in keys[:k])]
            return key, [(*keys[:k], option, *keys[k + 1 :]) for option in range(length)]
    return None


def _numbers(owner: Vector, keys: tuple[Value, ...]) -> tuple[list[int], tuple[int, ...]]:
    """The positions among its elements that constant keys pick, and their shape."""
    try:
        picked = np.asarray(operator.getitem(np.arange(len(owner.elements)).reshape(owner.shape), keys))
    except (IndexError, ValueError) as error:
        message = f"This raises {type(error).__name__} at compile time: {error}."
        raise Fault("compile-time-error", message, f"keep the index inside {describe(owner)}.") from None
    if picked.ndim > 2:
        raise Fault("bad-index", f"This would have {picked.ndim} axes.", "a matrix has two. Leave out a `None`.")
    conversion.require_width(min(picked.shape, default=1))
    return picked.ravel().tolist(), picked.shape


def get_item(ctx: Context, owner: Vector, key: Value) -> Value:
    def picked(keys: tuple[Value, ...]) -> Value:
        if unknown := _first_unknown(owner, keys):
            where, options = unknown
            name = "a matrix" if isinstance(owner, Matrix) else "a tuple or vector"
            return each(lambda *choices: pick(ctx, choices, where.instr, name), *map(picked, options))
        numbers, shape = _numbers(owner, keys)
        return shaped([owner.elements[k] for k in numbers], shape) if shape else owner.elements[numbers[0]]

    return picked(_keys(ctx, owner, key))


def with_item(ctx: Context, owner: Vector, key: Value, value: Value) -> Vector:
    """A copy with some elements replaced. Its type is promoted to hold them."""
    elements, value = list(owner.elements), as_small(ctx, value)

    def put(keys: tuple[Value, ...], test: Value) -> None:
        if unknown := _first_unknown(owner, keys):
            where, options = unknown
            ctx.require_index(
                where.instr, ctx.const(len(options)), f"a {'vector' * (len(owner.shape) < 2) or 'matrix'}"
            )
            for k, option in enumerate(options):
                is_it = apply(ctx, "eq", where, k)
                put(option, is_it if test is True else apply(ctx, "bit_and", test, is_it))
            return
        numbers, shape = _numbers(owner, keys)
        for k, new in zip(numbers, broadcast(value, shape) if shape else [value], strict=True):
            elements[k] = new if test is True else apply(ctx, "select", test, new, elements[k])

    put(_keys(ctx, owner, key), True)
    return owner.like(conversion.in_one_type(ctx, elements))
