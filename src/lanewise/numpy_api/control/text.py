"""Printing and raising at run time, and the strings of computed numbers that those take."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from lanewise.graph.primitives import calls
from lanewise.graph.trace.operands import read
from lanewise.numpy_api.array import Number, Scalar
from lanewise.numpy_api.control.numbers import is_traced
from lanewise.numpy_api.control.scopes import Unknown, context
from lanewise.numpy_api.host_arrays import unwrapped
from lanewise.numpy_api.spellings import refusal
from lanewise.numpy_api.state.places import Tripwire
from lanewise.runtime.call.signature import Symbolic
from lanewise.runtime.call.trees import flatten, leaves, map_leaves, unflatten
from lanewise.runtime.plan.steps import RAISE

_CONVERSIONS: dict[int, Callable[[Any], Any]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


class Text(Symbolic):
    """What a function of these values gives at run time. It can be printed, returned, and be an exception's message."""

    _classes = frozenset([str])

    def __init__(self, function: Callable[..., str], *args: Any) -> None:
        self.function, self.args = function, _frozen(args)

    def __add__(self, other: Any) -> Text:
        return Text(operator.add, self, other)

    def __radd__(self, other: Any) -> Text:
        return Text(operator.add, other, self)

    def _refuse(self, *args: Any) -> NoReturn:
        raise refusal(
            "A string has a computed number in it, and so can only be printed, raised or returned.",
            "keep the number. To shorten it, use `round(x, digits)`.",
        )

    __getattr__ = __hash__ = __eq__ = __bool__ = __len__ = __getitem__ = __str__ = __lanewise_read__ = _refuse
    __float__ = __int__ = __complex__ = __iter__ = __contains__ = __format__ = __fspath__ = __mul__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse


def _frozen(tree: Any) -> Any:
    """A copy of a tree, with the values that its arrays have now."""

    def frozen(x: Any) -> Any:
        if type(x) is Tripwire:
            repr(x)
        if type(x) in (Number, Scalar) or not is_traced(x):
            return np.array(real) if type(real := unwrapped(x)) is np.ndarray else real
        return x.copy("K")

    return map_leaves(frozen, tree)


def _is_computed(tree: Any) -> bool:
    return any(issubclass(type(x), Text) or is_traced(x) for x in leaves(tree))


def text(function: Callable[..., str], *args: Any) -> Any:
    """Outside loops and branches, Python's numbers are looked up, as the string may well be a key or a name."""
    if not context().scopes:
        try:
            args = map_leaves(_looked_up, args)
        except Unknown:
            pass
    return Text(function, *args) if _is_computed(args) else function(*map_leaves(unwrapped, args))


def _looked_up(x: Any) -> Any:
    return context().value_of(read(x)) if type(x) is Number and not read(x).dtype.is_float else x


def formatted(value: Any, conversion: int, spec: Any) -> Any:
    return text(lambda x, spec: format(_CONVERSIONS[conversion](x) if conversion > 0 else x, spec), value, spec)


def joined(parts: Sequence[Any]) -> Any:
    return text("".join, parts)


def interpolated(template: str, values: Any) -> Any:
    return text(template.__mod__, values)


def method(function: Callable[..., str], /, *args: Any, **kwargs: Any) -> Any:
    return text(lambda args, kwargs: function(*args, **kwargs), args, kwargs)


def defer(name: str, function: Callable[..., Any], *args: Any) -> None:
    """Have each call run `function` at this point, on what the plain function would have."""
    operands: list[Any] = []

    def maker(x: Any) -> Callable[[Sequence[Any]], Any]:
        if issubclass(type(x), Text):
            inner, make = x.function, maker(x.args)
            return lambda values: inner(*make(values))
        if is_traced(x):
            operands.append(read(x))
            return functools.partial(_plain, len(operands) - 1, x.__class__ if type(x) in (Number, Scalar) else None)
        makers = {path: maker(each) for path, each in flatten(x, Symbolic).items()}
        template = unflatten(x, makers, [None] * len(makers))
        return lambda values: unflatten(template, makers, [each(values) for each in makers.values()])

    make, control = maker(_frozen(args)), context()
    control.effect = calls.call_for_effect(name, lambda *values: function(*make(values)), control.token, operands)


def _plain(k: int, kind: type | None, values: Sequence[Any]) -> Any:
    return values[k] if kind is None else kind(values[k].item() if hasattr(values[k], "item") else values[k])


def printing(real: Any, /, *args: Any, **kwargs: Any) -> None:
    """A `print` that needs nothing from the kernels is made at once."""
    control = context()
    if control.scopes or control.effect is not None or _is_computed((args, kwargs)):
        defer("print", lambda args, kwargs: print(*args, **kwargs), args, kwargs)
    else:
        real(*map_leaves(unwrapped, args), **kwargs)


def raising(error: Exception) -> None:
    """It keeps no traceback, which would keep the trace's frames."""
    kind, attributes = type(error), dict(vars(error))

    def fail(args: tuple[Any, ...]) -> NoReturn:
        made = kind.__new__(kind)
        made.args = args
        vars(made).update(attributes)
        raise made

    defer(RAISE, fail, error.args)
