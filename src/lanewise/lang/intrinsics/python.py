"""Python's built-in functions and its `math` module, as kernels see them."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from typing import Any

from lanewise.ir import OPERATIONS, Instr
from lanewise.ir.types import bool_, index, weak_float
from lanewise.lang import conversion
from lanewise.lang.arithmetic import apply
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.function import Intrinsic
from lanewise.lang.intrinsics.scalar import operation
from lanewise.lang.names import shape_of
from lanewise.lang.operators import at_compile_time, operate
from lanewise.lang.values import (
    Array,
    Range,
    Scalar,
    Text,
    Value,
    Vector,
    describe,
    elements_of,
    is_compile_time,
    known,
    known_int,
)


def _items(ctx: Context, value: Value) -> Sequence[Value]:
    return ctx.unrolled(elements_of(value))


def _len(ctx: Context, value: Value, /) -> Value:
    if not isinstance(value, Array):
        return at_compile_time(ctx.captures.result, len, value if is_compile_time(value) else elements_of(value))
    if not (shape := shape_of(ctx, value)):
        raise Fault("bad-index", f"`{value.buffer.name}` has no axes, and so no length.", "read it with `x[()]`.")
    return shape[0]


def _range(ctx: Context, first: Value, stop: Value = None, step: Value = 1, /) -> Value:
    bounds = (0, first, step) if stop is None else (first, stop, step)
    return at_compile_time(range, *bounds) if is_compile_time(bounds) else Range(*bounds)


def _reversed(ctx: Context, value: Value, /) -> Value:
    if not isinstance(value, Range):
        return elements_of(value)[::-1]
    step = known_int(value.step, "The step of a reversed range")
    if step not in (1, -1):
        raise Fault(
            "bad-call",
            "Only a run-time range with a step of 1 or -1 can be reversed.",
            "use a negative step.",
        )
    start, stop = (apply(ctx, "sub", conversion.cast(ctx, end, index), step) for end in (value.stop, value.start))
    return Range(start, stop, -step)


def _extreme(name: str, ctx: Context, first: Value, /, *others: Value) -> Value:
    values = (first, *others) if others else _items(ctx, first)
    if all(isinstance(value, int) for value in values):
        return at_compile_time(min if name == "minimum" else max, values)
    return reduce(partial(apply, ctx, name), values)


def _sum(ctx: Context, values: Value, /, start: Value = None) -> Value:
    terms = [*([] if start is None else [start]), *_items(ctx, values)] or [0]
    return reduce(partial(operate, ctx, ast.Add()), terms) if len(terms) > 1 else operate(ctx, ast.Mult(), terms[0], 1)


def _quantifier(name: str, ctx: Context, values: Value, /) -> Value:
    truths = [_bool(ctx, value) for value in _items(ctx, values)]
    return reduce(partial(apply, ctx, name), truths) if truths else name == "bit_and"


def _bool(ctx: Context, value: Value = False, /) -> Value:
    return conversion.cast(ctx, value, bool_) if isinstance(value, Scalar | Vector) else conversion.truth(ctx, value)


def _zip(ctx: Context, *columns: Value, strict: Value = False) -> Value:
    return at_compile_time(tuple, zip(*(_items(ctx, column) for column in columns), strict=known(strict, "`strict`")))


def _isinstance(ctx: Context, value: Value, kinds: Value, /) -> Value:
    return at_compile_time(isinstance, value if kinds is tuple else known(value, "What `isinstance` tests"), kinds)


def _print(ctx: Context, *values: Value, sep: Value = " ", end: Value = "\n") -> None:
    texts, printed = [""], list[Instr]()

    def add(value: Value) -> None:
        if isinstance(value, Scalar):
            printed.append(value.instr)
            texts.append("")
        elif isinstance(value, Text):
            add_all(value.pieces, "", "", "")
        elif isinstance(value, Vector | tuple):
            add_all(elements_of(value), "(", ", ", ")")
        else:
            texts[-1] += str(value) if is_compile_time(value) else describe(value)

    def add_all(items: Sequence[Value], opening: str, between: str, closing: str) -> None:
        texts[-1] += opening
        for k, item in enumerate(items):
            texts[-1] += between if k else ""
            add(item)
        texts[-1] += closing

    add_all(values, "", str(known(sep, "`sep`")), str(known(end, "`end`")))
    ctx.emit("print", *printed, attr=tuple(texts))


def _to_integer(name: str) -> Callable[..., Value]:
    return lambda ctx, x, /: conversion.cast(ctx, apply(ctx, name, x), index)


def _log(ctx: Context, x: Value, base: Value = None, /) -> Value:
    natural = apply(ctx, "log", x)
    return natural if base is None else apply(ctx, "div", natural, ctx.call(math.log, base))


def _hypot(ctx: Context, *values: Value) -> Value:
    sizes = [apply(ctx, "abs", apply(ctx, "mul", value, 1.0)) for value in values]
    largest = reduce(partial(apply, ctx, "maximum"), sizes)
    ratios = [apply(ctx, "div", size, largest) for size in sizes]
    squares = reduce(lambda total, ratio: apply(ctx, "fma", ratio, ratio, total), ratios, 0.0)
    length = apply(ctx, "mul", largest, apply(ctx, "sqrt", squares))
    length = apply(ctx, "select", apply(ctx, "eq", largest, 0), largest, length)
    is_infinite = _quantifier("bit_or", ctx, tuple(apply(ctx, "isinf", size) for size in sizes))
    return apply(ctx, "select", is_infinite, math.inf, length)


def _fmod(ctx: Context, x: Value, y: Value, /) -> Value:
    sizes = (apply(ctx, "abs", apply(ctx, "mul", value, 1.0)) for value in (x, y))
    return apply(ctx, "copysign", apply(ctx, "mod", *sizes), x)


def _modf(ctx: Context, x: Value, /) -> Value:
    whole = apply(ctx, "trunc", apply(ctx, "mul", x, 1.0))
    fraction = apply(ctx, "select", apply(ctx, "isinf", whole), 0.0, apply(ctx, "sub", x, whole))
    return apply(ctx, "copysign", fraction, whole), whole


_HUGE = 2.0**28
"""Past this, the inverse hyperbolic sine and cosine round to log(2 * x)."""


def _asinh(ctx: Context, x: Value, /) -> Value:
    op = partial(apply, ctx)
    size = op("abs", op("mul", x, 1.0))
    root = op("sqrt", op("fma", size, size, 1.0))
    small = op("log1p", op("fma", size, op("div", size, op("add", root, 1.0)), size))
    return op("copysign", op("select", op("gt", size, _HUGE), op("add", op("log", size), math.log(2)), small), x)


def _acosh(ctx: Context, x: Value, /) -> Value:
    op = partial(apply, ctx)
    excess = op("sub", x, 1.0)
    small = op("log1p", op("add", excess, op("sqrt", op("fma", excess, excess, op("add", excess, excess)))))
    result = op("select", op("gt", x, _HUGE), op("add", op("log", x), math.log(2)), small)
    return op("select", op("lt", x, 1), math.nan, result)


def _atanh(ctx: Context, x: Value, /) -> Value:
    op = partial(apply, ctx)
    size = op("abs", op("mul", x, 1.0))
    return op("copysign", op("mul", op("log1p", op("div", op("add", size, size), op("sub", 1.0, size))), 0.5), x)


_STRUCTURAL: dict[Any, Callable[..., Value]] = {
    len: _len,
    range: _range,
    reversed: _reversed,
    zip: _zip,
    isinstance: _isinstance,
    enumerate: lambda ctx, values, start=0: tuple(enumerate(_items(ctx, values), known_int(start, "`start`"))),
    tuple: lambda ctx, values=(), /: tuple(_items(ctx, values)),
    list: lambda ctx, values=(), /: tuple(_items(ctx, values)),
    min: partial(_extreme, "minimum"),
    max: partial(_extreme, "maximum"),
    sum: _sum,
    any: partial(_quantifier, "bit_or"),
    all: partial(_quantifier, "bit_and"),
    bool: _bool,
    print: _print,
    pow: lambda ctx, base, exponent, /: operate(ctx, ast.Pow(), base, exponent),
    divmod: lambda ctx, a, b, /: (operate(ctx, ast.FloorDiv(), a, b), operate(ctx, ast.Mod(), a, b)),
    math.prod: lambda ctx, values, /: reduce(partial(operate, ctx, ast.Mult()), _items(ctx, values), 1),
}

# Python works these out when their arguments are known at compile time.
_NUMERIC: dict[Any, Callable[..., Value]] = {
    **{getattr(math, name): operation(name).build for name in OPERATIONS if hasattr(math, name)},
    abs: operation("abs").build,
    int: lambda ctx, x, /: conversion.cast(ctx, x, index),
    float: lambda ctx, x, /: conversion.cast(ctx, x, weak_float),
    round: _to_integer("round"),
    math.floor: _to_integer("floor"),
    math.ceil: _to_integer("ceil"),
    math.trunc: _to_integer("trunc"),
    math.fabs: lambda ctx, x, /: apply(ctx, "abs", apply(ctx, "mul", x, 1.0)),
    math.pow: lambda ctx, x, y, /: apply(ctx, "pow", x, apply(ctx, "mul", y, 1.0)),
    math.log: _log,
    math.log10: lambda ctx, x, /: apply(ctx, "mul", apply(ctx, "log2", x), math.log10(2)),
    math.asinh: _asinh,
    math.acosh: _acosh,
    math.atanh: _atanh,
    math.modf: _modf,
    math.degrees: lambda ctx, x, /: apply(ctx, "mul", x, 180 / math.pi),
    math.radians: lambda ctx, x, /: apply(ctx, "mul", x, math.pi / 180),
    math.hypot: _hypot,
    math.fmod: _fmod,
}
_COMPILE_TIME_ONLY = {str, ord, sorted}


class _Numeric(Intrinsic):
    def __init__(self, function: Any) -> None:
        compiled = _NUMERIC.get(function)

        def build(ctx: Context, *args: Value) -> Value:
            if compiled is None:
                values = known(args, f"An argument of `{function.__name__}`")
                result = at_compile_time(ctx.captures.result, function, *values)
                return tuple(result) if isinstance(result, list) else result
            if is_compile_time(args):
                try:
                    return function(*args)
                except (ArithmeticError, ValueError, TypeError):
                    pass  # A kernel has an answer, such as NaN, or a better message.
            return ctx.call(Intrinsic(compiled, function.__name__), *args)

        super().__init__(build, function.__name__)


def python_function(callee: Any) -> Intrinsic | None:
    """What stands for a function of Python's in a kernel."""
    if not isinstance(callee, Hashable):
        return None
    if callee in _STRUCTURAL:
        return Intrinsic(_STRUCTURAL[callee], callee.__name__)  # type: ignore[attr-defined]
    if callee in _NUMERIC or callee in _COMPILE_TIME_ONLY or getattr(callee, "__self__", None) is math:
        return _Numeric(callee)
    return None
