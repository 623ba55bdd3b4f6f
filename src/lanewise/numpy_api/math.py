"""`lw.exp` and the language's other scalar functions as users get them: outside kernel code, they take arrays."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from lanewise import hooks, lang
from lanewise.errors import ArgumentError
from lanewise.ir import DType
from lanewise.lang.intrinsics.scalar import ScalarFunction
from lanewise.runtime.arrays import library_of
from lanewise.runtime.arrays.own import is_scalar, read_only
from lanewise.runtime.call.signature import Symbolic


class ArrayMath(ScalarFunction):
    """A scalar function that takes arrays too. It has no public members."""

    def __init__(self, function: ScalarFunction) -> None:
        super().__init__(function.build, function.__name__)
        self.__doc__, self._function = function.__doc__, function
        self._declaration = getattr(function, "_declaration", function)

    @property
    def __signature__(self) -> inspect.Signature:
        return self._function.__signature__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if hooks.is_compiling():
            return hooks.compile(self, args, kwargs)
        # A program that has only kernels does not pay for loading the graph.
        from lanewise.graph.functions.array_math import call_on_numbers, over_arrays

        call = {key: kwargs.pop(key) for key in ("out", "backend") if key in kwargs}
        args = positional(self, args, kwargs)
        if any(hasattr(type(each), "__lanewise_map__") for each in args):
            pass  # A selection by a mask, which has no value to read.
        elif any(isinstance(each, Symbolic) for each in args):
            if call.get("out") is None and (result := call_on_numbers(self, args)) is not None:
                return result
        elif not any(library_of(x) or type(x) is list or isinstance(x, Symbolic) for x in (*args, call.get("out"))):
            # A number stays a number, so that `x / lw.sqrt(x.shape[-1])` keeps the dtype of `x`.
            result = over_arrays(self)(*args, backend="reference")[()]
            return result if any(isinstance(each, np.generic | DType) for each in args) else result.item()
        elif call.get("out") is None and all(is_scalar(x) or not (library_of(x) or type(x) is list) for x in args):
            return read_only(over_arrays(self)(*args, **call))
        return over_arrays(self)(*args, **call)


def positional(function: ScalarFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    try:
        return function.__signature__.bind(*args, **kwargs).args
    except TypeError as error:
        raise ArgumentError(
            f"This call of `lw.{function.__name__}` is wrong: {error}.",
            f"call it as `lw.{function.__name__}{function.__signature__}`.",
        ) from None


FUNCTIONS = {name: ArrayMath(each) for name in lang.__all__ if isinstance(each := getattr(lang, name), ScalarFunction)}
