"""`lw.exp` and the language's other scalar functions, as functions of arrays."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from lanewise import lang as lw
from lanewise.graph.functions.elementwise import Elementwise
from lanewise.graph.functions.function import delivered
from lanewise.graph.trace import operators
from lanewise.graph.trace.operands import Tracer, lift, read
from lanewise.ir import OPERATIONS
from lanewise.lang.intrinsics.scalar import ScalarFunction
from lanewise.runtime.call.signature import Symbolic


@functools.cache
def over_arrays(function: ScalarFunction) -> Elementwise:
    def mapped(*x: lw.Value) -> lw.Value:
        return function(*x)

    mapped.__name__ = function.__name__
    return Elementwise(mapped)


def call_on_numbers(function: ScalarFunction, args: Sequence[Any]) -> Any:
    """The result if all of `args` are Python numbers, of which some are traced. It stays one. Otherwise None."""
    traced, values = next(each for each in args if isinstance(each, Symbolic)), list(map(read, args))
    are_numbers = all(x.is_weak if isinstance(x, Tracer) else type(x) in (int, float, complex) for x in values)
    if not (are_numbers and function.__name__ in OPERATIONS and function.__name__ != "select"):
        return None
    result = operators.of_numbers(function.__name__, [lift(read(traced).graph, x) for x in values])
    return delivered(traced, result, args, None)
