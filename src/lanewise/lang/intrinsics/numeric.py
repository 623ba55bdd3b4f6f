"""Python's functions of numbers. Python works them out on compile-time values, and the rest is compiled."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from lanewise.ir import OPERATIONS
from lanewise.ir.types import index, weak_float
from lanewise.lang import conversion
from lanewise.lang.arithmetic import apply
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.function import Func, Intrinsic
from lanewise.lang.intrinsics.math_module import FORMS
from lanewise.lang.intrinsics.scalar import operation
from lanewise.lang.operators import at_compile_time
from lanewise.lang.values import Value, Vector, is_compile_time, known, type_of


def _to_integer(name: str) -> Callable[..., Value]:
    return lambda ctx, x, /: conversion.cast(ctx, apply(ctx, name, x), index)


_BUILDERS: dict[Any, Callable[..., Value]] = {
    **{getattr(math, name): operation(name).build for name in OPERATIONS if hasattr(math, name)},
    abs: operation("abs").build,
    int: lambda ctx, x, /: conversion.cast(ctx, x, index),
    float: lambda ctx, x, /: conversion.cast(ctx, x, weak_float),
    round: _to_integer("round"),
    math.floor: _to_integer("floor"),
    math.ceil: _to_integer("ceil"),
    math.trunc: _to_integer("trunc"),
}
_COMPILE_TIME_ONLY = {str, ord, sorted}


def by_element(ctx: Context, form: Func | Intrinsic, *args: Value, **kwargs: Value) -> Value:
    """Call a function of numbers on vectors too. Of one that gives a pair, the result is a pair of vectors."""

    def call(*numbers: Value) -> Value:
        for number in (*numbers, *kwargs.values()):
            type_of(number)  # Refuses anything else.
        return ctx.call(form, *numbers, **kwargs)

    result = conversion.each(call, *args)
    if isinstance(result, Vector) and isinstance(result.elements[0], tuple):
        return tuple(map(result.like, zip(*result.elements, strict=True)))
    return result


def _known_call(ctx: Context, function: Any, *args: Value, **kwargs: Value) -> Value:
    name = function.__name__
    try:
        values = known(args, f"An argument of `{name}`")
        keywords = {key: known(value, f"`{key}` of `{name}`") for key, value in kwargs.items()}
    except Fault as fault:
        if function in _COMPILE_TIME_ONLY:
            raise
        raise Fault(
            fault.code,
            f"A kernel has `math.{name}` for compile-time values only, and this call has a run-time one.",
            "work it out before the launch and pass the results in an array, or write it as a @lw.func.",
        ) from None
    result = at_compile_time(ctx.captures.result, partial(function, **keywords), *values)
    return tuple(result) if isinstance(result, list) else result


def _call(function: Any, ctx: Context, /, *args: Value, **kwargs: Value) -> Value:
    if function not in FORMS and function not in _BUILDERS:
        return _known_call(ctx, function, *args, **kwargs)
    if is_compile_time((args, *kwargs.values())):
        try:
            return function(*args, **kwargs)
        except (ArithmeticError, ValueError, TypeError):
            pass  # A kernel has an answer, such as NaN, or a better message.
    if function is math.dist:  # Its vectors are points.
        return ctx.call(FORMS[function], *args, **kwargs)
    if function in FORMS:
        return by_element(ctx, FORMS[function], *args, **kwargs)
    return ctx.call(Intrinsic(_BUILDERS[function], function.__name__), *args, **kwargs)


def numeric_function(callee: Any) -> Intrinsic | None:
    if callee in _BUILDERS or callee in _COMPILE_TIME_ONLY or getattr(callee, "__self__", None) is math:
        return Intrinsic(partial(_call, callee), callee.__name__)
    return None
