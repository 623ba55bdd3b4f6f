"""The attributes and methods of vectors, matrices and views."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

from lanewise.lang import conversion, matrices
from lanewise.lang.arithmetic import apply
from lanewise.lang.chosen import Chosen
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.function import Intrinsic
from lanewise.lang.intrinsics.scalar import require_dtype
from lanewise.lang.operators import operate
from lanewise.lang.values import Matrix, Value, Vector, describe, elements_of, ir_type, known_int, loaded, type_of
from lanewise.lang.views import View

COMPONENTS = ("x", "y", "z", "w")
_REDUCTIONS = {each.__name__: each for each in (sum, min, max, any, all)}


def attribute(ctx: Context, owner: Vector | View | Chosen, name: str) -> Value:
    shape = _shape(owner)
    match name:
        case "dtype":
            return owner.dtype if isinstance(owner, View) else ir_type(type_of(_held(owner).elements[0]))
        case "shape":
            return shape
        case "ndim":
            return len(shape)
        case "size":
            return reduce(partial(operate, ctx, ast.Mult()), shape)
        case "T" if isinstance(owner, Chosen):
            return replace(
                owner, views=tuple(map(View.transposed, owner.views)), value=matrices.transposed(owner.value)
            )
        case "T":
            return owner.transposed() if isinstance(owner, View) else matrices.transposed(_held(owner))
        case "flat" if isinstance(owner, View):
            return replace(owner, is_raveled=len(owner.kept) > 1)
        case "copy":
            return _method(name, lambda ctx: loaded(owner))
        case "astype":
            return _method(name, lambda ctx, dtype: conversion.cast(ctx, owner, require_dtype(dtype)))
        case "dot":
            return _method(name, lambda ctx, other: dot(ctx, owner, other))
        case _ if name in _REDUCTIONS:
            return _method(name, lambda ctx, axis=None: _reduced(ctx, _REDUCTIONS[name], owner, axis))
    fix = (
        "it has `.shape`, `.dtype`, `.T`, `.copy()`, `.sum()`, `.min()` and `.max()`, and a vector has `.x` to `.w`. "
        "Math is written as functions, as in `lw.exp(v)` and `lw.norm(v)`, and casts as `lw.f32(v)`."
    )
    raise Fault("unknown-attribute", f"There is no `.{name}` on {describe(owner)}.", fix)


def component(owner: Value, name: str) -> int | None:
    """The index that `v.x` and its like stand for."""
    if name not in COMPONENTS or not isinstance(owner, Vector | View | Chosen):
        return None
    shape, k = _shape(owner), COMPONENTS.index(name)
    return k if len(shape) == 1 and not (isinstance(shape[0], int) and shape[0] <= k) else None


def is_long(value: Value) -> bool:
    """Whether it is a view whose items a run-time loop must go through."""
    return isinstance(value, View) and (value.is_raveled or value.is_complex or not value.short_lengths()[0])


def dot(ctx: Context, a: Value, b: Value) -> Value:
    if all(isinstance(side, View) and side.axes == 1 and is_long(side) for side in (a, b)):
        from lanewise.lang.intrinsics import long_views  # It is written in the language, with this module.

        if not (a.is_raveled or b.is_raveled):
            a.require_length(0, b.lengths[0])
            return ctx.call(long_views.dot, a, b)
    a, b = matrices.as_small(ctx, a), matrices.as_small(ctx, b)
    if all(isinstance(side, Vector) for side in (a, b)) and (isinstance(a, Matrix) or isinstance(b, Matrix)):
        return matrices.product(ctx, a, b)
    return matrices.total(ctx, elements_of(apply(ctx, "mul", a, b)))


def _held(owner: Value) -> Vector:
    value: Vector = owner.value if isinstance(owner, Chosen) else owner
    return value


def _shape(owner: Value) -> tuple[Value, ...]:
    return owner.shape if isinstance(owner, View) else _held(owner).shape


def _method(name: str, build: Callable[..., Value]) -> Intrinsic:
    return Intrinsic(build, name)


def _reduced(ctx: Context, function: Value, owner: Value, axis: Value) -> Value:
    count = len(_shape(owner))
    if axis is not None and not -count <= (axis := known_int(axis, "`axis`")) < count:
        raise Fault("bad-index", f"There is no axis {axis} in {describe(owner)}.", "use 0 for the first axis, or -1.")
    if count == 1:
        return ctx.call(function, owner)
    if axis is None:
        is_held = not isinstance(owner, View) or (count == 2 and all(owner.short_lengths()))
        return ctx.call(function, loaded(owner).elements if is_held else replace(owner, is_raveled=True))
    lines = elements_of(loaded(owner) if axis % 2 else matrices.transposed(loaded(owner)))
    return conversion.vector(ctx, tuple(ctx.call(function, line) for line in lines))
