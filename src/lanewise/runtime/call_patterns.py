"""A call on NumPy arrays, described as a pattern for a native replay.

The pattern may refuse a call that the guard in Python accepts, but never the other way round.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

from lanewise import options
from lanewise.analysis.facts import ALIGNMENT
from lanewise.backends import layout
from lanewise.backends.interface import Argument, View
from lanewise.backends.patterns import CallPattern, Converted, Distance, Equal, Items, Number, NumPyArray, Pattern, Same
from lanewise.ir import DType
from lanewise.ir.types import index, weak_float
from lanewise.lang.captures import MISSING, Captures, fingerprint
from lanewise.lang.launch_limits import Limit
from lanewise.runtime.arrays import NUMPY
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.call.arguments import Arguments, encode_scalar

Role: TypeAlias = "Library | DType | tuple[Role, ...] | None"
"""What a value is: an array of a library, a run-time scalar of a type, a tuple, or a compile-time value."""


def distances(values: Sequence[Argument], written: Iterable[int]) -> Iterator[Distance]:
    """An array that is written must overlap each other one exactly as it does now, or else not at all."""
    spans = {k: (value.address, *layout.span(value)) for k, value in enumerate(values) if isinstance(value, View)}
    for a, b in sorted({(min(k, other), max(k, other)) for k in written for other in spans if other != k}):
        (first, low, high), (second, other_low, other_high) = spans[a], spans[b]
        now = first - second
        if low < other_high and other_low < high:
            yield Distance(a, b, True, now, now)
        else:
            yield Distance(a, b, False, now + other_low - high, now + other_high - low)


def has_pattern(arguments: Arguments) -> bool:
    """A pattern looks at one value at a time."""
    are_numpy = all(library is NUMPY for library, _ in arguments.arrays)
    return are_numpy and all(len(limit.positions) == 1 for limit in arguments.limits)


def pattern_of_call(
    values: tuple[Any, ...],
    roles: tuple[Role, ...],
    settings: Hashable,
    arguments: Arguments,
    apart: Sequence[Distance],
    captures: Sequence[Captures],
) -> CallPattern:
    words = itertools.count()

    def pattern(value: Any, role: Role) -> Pattern:
        if role is None:
            return _constant(value)
        if isinstance(role, tuple):
            items = Items(list(map(pattern, value, role)))
            return items if type(value) is tuple else Converted(type(value), tuple, items)
        argument = arguments.values[word := next(words)]
        if isinstance(argument, View):
            flags, misalignment = value.flags.num, argument.address % ALIGNMENT
            return NumPyArray(value.dtype, value.shape, value.strides, flags, misalignment, word)
        if limits := [limit for limit in arguments.limits if limit.positions == [word]]:
            return Converted(type(value), _if_within(limits), Number(int, word))
        if (type(value), role) in ((int, index), (float, weak_float)):
            return Number(type(value), word)
        return Converted(type(value), partial(_signed_bits, role), Number(int, word))

    surroundings = [(options.backend_token, _constant(options.backend_token()))]
    surroundings += (each for watched in captures for each in _unchanged(watched))
    return CallPattern(pattern(values, roles), _constant(settings), apart, surroundings)


def _constant(value: Any) -> Pattern:
    kind = type(value)
    if kind is tuple:
        return Items(list(map(_constant, value)))
    if kind in (int, str, bytes):
        return Equal(value)
    if kind in (bool, type, DType, type(None)):
        return Same(value)
    return Converted(kind, partial(_has_fingerprint, fingerprint(value)), Same(True))


def _has_fingerprint(expected: Any, value: Any) -> Any:
    return fingerprint(value) == expected


def _signed_bits(dtype: Any, value: Any) -> int:
    return (encode_scalar("", value, dtype) + 2**63) % 2**64 - 2**63


def _if_within(limits: Sequence[Limit]) -> Callable[[int], int | None]:
    if any(limit.value.op != "param" for limit in limits):
        return lambda n: n if all(limit.holds(n % 2**64) for limit in limits) else None
    low, high = max(limit.allowed.low for limit in limits), min(limit.allowed.high for limit in limits)
    return lambda n: n if low <= n <= high else None


def _unchanged(captures: Captures) -> list[tuple[Callable[[], Any], Pattern]]:
    if names := captures.only_names():
        return [(partial(space.get, name, MISSING), Same(value)) for space, name, value in names]
    return [] if captures.is_empty else [(captures.unchanged, Same(True))]
