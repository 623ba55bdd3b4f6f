"""What a `for` loop can count through: a range, an array's rows, and `enumerate`, `zip` and `reversed` of those."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from lanewise.graph.trace.operands import read
from lanewise.numpy_api.array import Number, TracedArray
from lanewise.numpy_api.control import numbers
from lanewise.numpy_api.control.calling import callee
from lanewise.numpy_api.control.scopes import context


class Counted(NamedTuple):
    length: Any
    """An int, or a `Number`, which may be negative. None if there is no end."""
    item: Callable[[Any], Any]

    def items(self) -> Iterator[Any]:
        return map(self.item, itertools.count() if self.length is None else range(self.length))


def counted(items: Any) -> Counted | None:
    if type(items) is range:
        return Counted(len(items), lambda k: items.start + k * items.step if items.step != 1 else k + items.start)
    if issubclass(type(items), TracedArray):
        return Counted(len(items), items.__getitem__)
    return items if type(items) is Counted else None


def maker(function: Any) -> Any:
    """What to call in place of the function in a loop's heading."""
    if function is range:
        return _range
    if function is itertools.count:
        return _count
    return (
        functools.partial(_wrapped, function)
        if function is enumerate or function is zip or function is reversed
        else callee(function)
    )


def _count(start: Any = 0, step: Any = 1) -> Any:
    is_whole = type(start) is int and type(step) is int
    return Counted(None, lambda k: start + k * step) if is_whole else itertools.count(start, step)


def _range(*args: Any) -> Any:
    args = tuple(map(_bound, args))
    if not any(map(numbers.is_traced, args)) or len(args) > 3:
        return range(*args)
    start, stop = args[:2] if args[1:] else (0, args[0])
    step = range(0, 1, *args[2:]).step
    return Counted((stop - start + (step - (1 if step > 0 else -1))) // step, lambda k: start + k * step)


def _bound(x: Any) -> Any:
    """A number that comes from the call's floats, as `int(T / dt)` does, gets a trace of its own, as an int would."""
    if not numbers.is_traced(x) or read(x).dtype.is_float or read(x).ndim:
        return x.__index__() if numbers.is_traced(x) else x
    node = read(x).node
    is_decided = type(x) is Number and node.op != "argument" and context().kinds_of_sources(node) <= {"argument"}
    return x.__index__() if is_decided else numbers.on_host(int, x)


def _wrapped(function: Any, *args: Any, **kwargs: Any) -> Any:
    parts = [x for x in map(counted, args[:1] if function is enumerate else args) if x is not None]
    if function is enumerate and parts:
        start = args[1] if args[1:] else kwargs.get("start", 0)
        return Counted(parts[0].length, lambda k: (k + start, parts[0].item(k)))
    if function is reversed and parts and parts[0].length is not None:
        return Counted(parts[0].length, lambda k: parts[0].item(parts[0].length - 1 - k))
    lengths = [part.length for part in parts]
    if function is zip and parts and len(parts) == len(args) and all(type(n) is int for n in lengths):
        if len(set(lengths)) == 1 or not kwargs.get("strict"):
            return Counted(min(lengths), lambda k: tuple(part.item(k) for part in parts))
    return function(*(x.items() if type(x) is Counted else x for x in args), **kwargs)
