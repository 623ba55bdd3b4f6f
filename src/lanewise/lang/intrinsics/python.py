"""Python's built-in functions, as kernels see them."""

from __future__ import annotations

import ast
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from lanewise.ir import Instr
from lanewise.ir.prints import takes_format
from lanewise.ir.types import bool_, i32, index, u32
from lanewise.lang import conversion
from lanewise.lang.arithmetic import apply
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.function import Intrinsic
from lanewise.lang.indexing import get_item
from lanewise.lang.intrinsics.numeric import numeric_function
from lanewise.lang.intrinsics.scalar import operation
from lanewise.lang.intrinsics.ufuncs import numpy_function
from lanewise.lang.iteration import has_long_items, items_of
from lanewise.lang.names import shape_of
from lanewise.lang.operators import at_compile_time, logical_not, operate
from lanewise.lang.sums import Total
from lanewise.lang.values import (
    ArrayValue,
    Complex,
    Items,
    Range,
    Reference,
    Scalar,
    Text,
    Tile,
    Value,
    Vector,
    as_number,
    describe,
    elements_of,
    is_compile_time,
    is_number,
    known,
    known_int,
    type_of,
)


def _items(ctx: Context, value: Value) -> Sequence[Value]:
    return ctx.unrolled(elements_of(value))


def _by_loop(ctx: Context, name: str, *args: Value) -> Value:
    from lanewise.lang.intrinsics import long_views  # It is written in the language, with this module.

    return ctx.call(getattr(long_views, name), *args)


def _len(ctx: Context, value: Value, /) -> Value:
    if not isinstance(value, ArrayValue):
        return at_compile_time(ctx.captures.result, len, value if is_compile_time(value) else elements_of(value))
    if not (shape := shape_of(ctx, value)):
        raise Fault(
            "bad-index",
            f"`{value.buffer.name}` has no axes, and so no length.",
            f"read it with `{value.buffer.name}[()]`.",
        )
    return shape[0]


def _range(ctx: Context, first: Value, stop: Value = None, step: Value = 1, /) -> Value:
    bounds = (0, first, step) if stop is None else (first, stop, step)
    return at_compile_time(range, *bounds) if is_compile_time(bounds) else Range(*bounds)


def _reversed(ctx: Context, value: Value, /) -> Value:
    if isinstance(value, ArrayValue):
        return get_item(ctx, value, slice(None, None, -1))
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
    if not others and isinstance(first, ArrayValue) and has_long_items(first):
        return _by_loop(ctx, "extreme", first, operation(name))
    values = (first, *others) if others else _items(ctx, first)
    if all(isinstance(value, int) for value in values):
        return at_compile_time(min if name == "minimum" else max, values)
    return reduce(partial(apply, ctx, name), values)


def _sum(ctx: Context, values: Value, /, start: Value = None) -> Value:
    if has_long_items(values):
        return _by_loop(ctx, "total", values, 0 if start is None else start)
    terms = [*([] if start is None else [start]), *_items(ctx, values)] or [0]
    first = terms[0].elements[0] if isinstance(terms[0], Vector) else terms[0]
    if isinstance(first, Scalar) and first.dtype in (i32, u32) and start is None and not ctx.in_library:
        terms.insert(0, 0)  # As in Python, so that the sum is a total.
    if type(terms[0]) is int and not ctx.in_library:
        return reduce(lambda total, term: operate(ctx, ast.Add(), Total(total), term), terms)
    return reduce(partial(operate, ctx, ast.Add()), terms) if len(terms) > 1 else operate(ctx, ast.Mult(), terms[0], 1)


def _quantifier(name: str, ctx: Context, values: Value, /) -> Value:
    if has_long_items(values):
        found = _by_loop(ctx, "has", values, name == "bit_or")
        return found if name == "bit_or" else logical_not(ctx, found)
    truths = [_bool(ctx, value) for value in _items(ctx, values)]
    return reduce(partial(apply, ctx, name), truths) if truths else name == "bit_and"


def _bool(ctx: Context, value: Value = False, /) -> Value:
    return (
        conversion.cast(ctx, value, bool_)
        if isinstance(value, Scalar | Vector | Complex)
        else conversion.truth(ctx, value)
    )


def _pow(ctx: Context, base: Value, exponent: Value, modulus: Value = None, /) -> Value:
    if modulus is None:
        return operate(ctx, ast.Pow(), base, exponent)
    return at_compile_time(pow, *known((base, exponent, modulus), "An operand of `pow` with a modulus"))


def _held_items(ctx: Context, value: Value) -> Items:
    held = tuple(_items(ctx, value))
    return Items(len(held), partial(get_item, ctx, held), True)


def _zip(ctx: Context, *columns: Value, strict: Value = False) -> Value:
    lazy = [items_of(ctx, column, settles=True) for column in columns]
    if any(lazy):
        each = [items or _held_items(ctx, column) for items, column in zip(lazy, columns, strict=True)]
        for other in each[1:] if known(strict, "`strict`") else ():
            is_alike = apply(ctx, "eq", each[0].count, other.count)
            conversion.require(ctx, is_alike, "The arguments of `zip` differ in length.", "give them one length.")
        count = reduce(partial(apply, ctx, "minimum"), [items.count for items in each])
        return Items(count, lambda k: tuple(items.at(k) for items in each), all(items.unrolls for items in each))
    return at_compile_time(tuple, zip(*(_items(ctx, column) for column in columns), strict=known(strict, "`strict`")))


def _enumerate(ctx: Context, values: Value, start: Value = 0) -> Value:
    if items := items_of(ctx, values, settles=True):
        return Items(items.count, lambda k: (operate(ctx, ast.Add(), k, start), items.at(k)), items.unrolls)
    return tuple(enumerate(_items(ctx, values), known_int(start, "`start`")))


def _product(ctx: Context, *columns: Value, repeat: Value = 1) -> Value:
    choices, times = [_items(ctx, column) for column in columns], known_int(repeat, "`repeat`")
    ctx.require_room(times)
    ctx.require_room(math.prod(map(len, choices * times)))
    return tuple(at_compile_time(itertools.product, *choices, repeat=times))


def _ndindex(ctx: Context, *shape: Value) -> Value:
    lengths = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _product(ctx, *(range(known_int(length, "A length of `np.ndindex`")) for length in lengths))


def _isinstance(ctx: Context, value: Value, kinds: Value, /) -> Value:
    return at_compile_time(isinstance, value if kinds is tuple else known(value, "What `isinstance` tests"), kinds)


def _print(ctx: Context, *values: Value, sep: Value = " ", end: Value = "\n", flush: Value = False) -> None:
    texts, printed, specs = [""], list[Instr](), list[str]()

    def add(value: Value, spec: str) -> None:
        value = as_number(value)
        if spec and is_number(value) and not takes_format(type_of(value), spec):
            fix = "use one of Python's formats for that type, such as `4d` for an integer or `.3f` for a float."
            raise Fault("wrong-kind", f"`{spec}` is no format for {describe(value)}.", fix)
        if isinstance(value, Scalar):
            specs.append(spec)
            printed.append(value.instr)
            texts.append("")
        elif isinstance(value, Complex):
            add_all((value.real, value.imag), "complex(", ", ", ")", spec)
        elif isinstance(value, Tile):
            fix = "store it in an array with `lw.tile_store` and print that after the launch, or print `t.max()`."
            raise Fault("wrong-kind", f"A kernel cannot print {describe(value)}.", fix)
        elif isinstance(value, Text):
            add_all(value.pieces, "", "", "", value.spec)
        elif isinstance(value, Vector | Reference | tuple):
            add_all(elements_of(value), "(", ", ", ",)" if type(value) is tuple and len(value) == 1 else ")", spec)
        elif spec and is_compile_time(value):
            texts[-1] += at_compile_time(format, value, spec)
        else:
            texts[-1] += str(value) if is_compile_time(value) else describe(value)

    def add_all(items: Sequence[Value], opening: str, between: str, closing: str, spec: str = "") -> None:
        texts[-1] += opening
        for k, item in enumerate(items):
            texts[-1] += between if k else ""
            add(item, spec)
        texts[-1] += closing

    add_all(values, "", str(known(sep, "`sep`")), str(known(end, "`end`")))
    ctx.emit("print", *printed, attr=(*texts, *specs) if any(specs) else tuple(texts))


_STRUCTURAL: dict[Any, Callable[..., Value]] = {
    len: _len,
    range: _range,
    reversed: _reversed,
    zip: _zip,
    isinstance: _isinstance,
    enumerate: _enumerate,
    itertools.product: _product,
    np.ndindex: _ndindex,
    tuple: lambda ctx, values=(), /: tuple(_items(ctx, values)),
    list: lambda ctx, values=(), /: tuple(_items(ctx, values)),
    min: partial(_extreme, "minimum"),
    max: partial(_extreme, "maximum"),
    sum: _sum,
    any: partial(_quantifier, "bit_or"),
    all: partial(_quantifier, "bit_and"),
    bool: _bool,
    print: _print,
    pow: _pow,
    divmod: lambda ctx, a, b, /: (operate(ctx, ast.FloorDiv(), a, b), operate(ctx, ast.Mod(), a, b)),
    math.prod: lambda ctx, values, /: reduce(partial(operate, ctx, ast.Mult()), _items(ctx, values), 1),
}


def python_function(callee: Any) -> Intrinsic | None:
    """What stands for a function of Python's in a kernel."""
    if not isinstance(callee, Hashable):
        return None
    if callee in _STRUCTURAL:
        return Intrinsic(_STRUCTURAL[callee], callee.__name__)  # type: ignore[attr-defined]
    if callee is complex or getattr(callee, "__module__", None) == "cmath":
        from lanewise.lang.complex_numbers.python import complex_function  # Few kernels need it.

        return complex_function(callee)
    return numeric_function(callee) or numpy_function(callee)
