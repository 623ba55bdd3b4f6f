"""`lw.exp` and the language's other scalar functions, called on arrays outside kernel code."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.graph.functions.elementwise import Elementwise
from lanewise.graph.trace import operators
from lanewise.graph.trace.operands import Tracer, graph_of, lift
from lanewise.ir import OPERATIONS, DType
from lanewise.lang.intrinsics.scalar import ScalarFunction
from lanewise.runtime.arrays import library_of


@functools.cache
def over_arrays(function: ScalarFunction) -> Elementwise:
    def mapped(*x: lw.Value) -> lw.Value:
        return function(*x)

    mapped.__name__ = function.__name__
    return Elementwise(mapped)


def positional(function: ScalarFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    try:
        return function.__signature__.bind(*args, **kwargs).args
    except TypeError as error:
        raise ArgumentError(
            f"This call of `lw.{function.__name__}` is wrong: {error}.",
            f"call it as `lw.{function.__name__}{function.__signature__}`.",
        ) from None


def _call_on_arrays(function: ScalarFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    call = {key: kwargs.pop(key) for key in ("out", "backend") if key in kwargs}
    args = positional(function, args, kwargs)
    graph = graph_of(args)
    if graph is None and not any(library_of(value) or type(value) is list for value in (*args, call.get("out"))):
        # A number stays a number, so that `x / lw.sqrt(x.shape[-1])` keeps the dtype of `x`.
        result = over_arrays(function)(*args, backend="reference")[()]
        return result if any(isinstance(each, np.generic | DType) for each in args) else result.item()
    are_numbers = all(x.is_weak if isinstance(x, Tracer) else type(x) in (int, float) for x in args)
    if graph and are_numbers and function.__name__ in OPERATIONS and function.__name__ != "select":
        return operators.of_numbers(function.__name__, [lift(graph, x) for x in args])
    return over_arrays(function)(*args, **call)


ScalarFunction.outside_kernels = _call_on_arrays
