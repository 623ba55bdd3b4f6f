"""Algebraic laws that an op declares, and conformance tests."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.ops.catalog.oracles import Array, identical, widen

Op = Callable[..., Any]


@dataclass(frozen=True)
class Law:
    """A property that holds exactly, for every input.

    `holds(op, *args)` gets the op on one backend and a sample of its arguments. It gives a bool, or an array
    of them. The static methods make the common laws.

    >>> even = lw.Law("even", lambda op, x: op(-x) == op(x))
    >>> even.holds(ops.relu, np.array([0.0, 1.0]))
    array([ True, False])
    """

    name: str
    holds: Callable[..., Any]

    def __str__(self) -> str:
        return self.name

    @staticmethod
    def commutative() -> Law:
        """op(a, b) is op(b, a)."""
        return Law("commutative", lambda op, a, b, *rest: identical(op(a, b, *rest), op(b, a, *rest)))

    @staticmethod
    def identity(element: float) -> Law:
        """op(a, element) is a."""

        def holds(op: Op, a: Any, b: Any = None) -> Array:
            return identical(op(a, np.full_like(b, element) if isinstance(b, np.ndarray) else element), a)

        return Law(f"identity({element!r})", holds)

    @staticmethod
    def idempotent() -> Law:
        """op(op(x)) is op(x)."""

        def holds(op: Op, x: Any, *rest: Any) -> Array:
            once = op(x, *rest)
            return identical(op(once, *rest), once)

        return Law("idempotent", holds)

    @staticmethod
    def odd(argument: int = 0) -> Law:
        """Negating the argument at this position negates the result, a zero too."""

        def holds(op: Op, *args: Any) -> Array:
            negated = [-value if k == argument else value for k, value in enumerate(args)]
            return identical(op(*negated), -widen(op(*args)))

        return Law(f"odd({argument})" if argument else "odd", holds)

    @staticmethod
    def monotonic() -> Law:
        """For an op of one array: op(a) <= op(b) wherever a < b."""

        def holds(op: Op, x: Array) -> Array:
            order = np.argsort(widen(x), axis=None)
            inputs, results = np.ravel(widen(x))[order], np.ravel(widen(op(x)))[order]
            kept = np.ones(x.size, bool)
            kept[order[1:]] = (results[:-1] <= results[1:]) | np.isnan(inputs[1:])
            return kept.reshape(x.shape)

        return Law("monotonic", holds)

    @staticmethod
    def bounded(low: float = -math.inf, high: float = math.inf) -> Law:
        """No result is below `low` or above `high`."""

        def holds(op: Op, *args: Any) -> Array:
            result = widen(op(*args))
            return np.asarray(~((result < low) | (result > high)))

        return Law(f"bounded({low:g}, {high:g})", holds)
