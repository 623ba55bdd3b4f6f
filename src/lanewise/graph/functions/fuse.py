"""A Python function of traced values, as few kernels. The library's ops are these, and `lw.fuse` builds on it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from lanewise.errors import ArgumentError, Site
from lanewise.graph.functions.function import ArrayFunction
from lanewise.graph.model.nodes import Graph
from lanewise.graph.trace.operators import any_complex
from lanewise.ir.nodes import MathMode
from lanewise.ir.types import not_for_complex
from lanewise.lang.function import pins_of
from lanewise.lang.portable import Portable, Recipe, twin_of
from lanewise.locks import cached_property
from lanewise.runtime.call.binding import name_of
from lanewise.runtime.call.signature import Convention
from lanewise.runtime.call.trees import leaves


class Fused(ArrayFunction, Portable):
    """Its public member is `explain`. A `region` names its steps in every kernel, and marks it as library code."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        math: MathMode | None = None,
        region: str | None = None,
        convention: Convention = Convention.FUSED,
        takes_complex: bool = True,
    ) -> None:
        try:
            parameters = parameters_of(function)
        except (TypeError, ValueError):
            raise ArgumentError(
                f"{function!r} is not a Python function.",
                "put the decorator directly above a `def`, and give its options by keyword.",
            ) from None
        functools.update_wrapper(self, function, updated=())
        self.__name__, self.__signature__ = name_of(function), parameters
        self._function, self._math, self._region = function, math, region
        self._takes_complex = takes_complex
        plain = inspect.unwrap(function)
        code = getattr(plain, "__code__", None)
        site = Site(code.co_filename, code.co_firstlineno, function=self.__name__) if code else Site()
        self._prepare(parameters, pins_of(plain) if code else {}, convention, site)

    @cached_property
    def _twin(self) -> Callable[..., Any]:
        if not isinstance(self._function, FunctionType):
            return self._function
        twin = twin_of(self._function)
        twin.__annotations__ = dict(pins_of(self._function))
        return twin

    def _recipe(self) -> Recipe:
        return (self._twin,), {"math": self._math, "region": self._region, "convention": self._signature.convention}

    def __repr__(self) -> str:
        return f"<lanewise fused function {self.__name__}>"

    def _trace(self, graph: Graph, values: Sequence[Any]) -> Any:
        if not self._takes_complex:
            refuse_complex(self.__name__, values)
        with graph.inside(self._region, self._math):
            return self._invoke(self._function, values)

    def _invoke(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        bound = inspect.BoundArguments(self._bind.signature, dict(zip(self._bind.names, values, strict=True)))
        return function(*bound.args, **bound.kwargs)


def refuse_complex(name: str, values: Sequence[Any]) -> None:
    if any_complex(leaves(tuple(values))):
        raise not_for_complex(f"`{name}`")


def parameters_of(function: Callable[..., Any]) -> inspect.Signature:
    """A decorator's wrapper has its own parameters, unless it only hands on what it gets."""

    def has_its_own(wrapper: Any) -> bool:
        if not isinstance(wrapper, FunctionType) or "__signature__" in vars(wrapper):
            return hasattr(wrapper, "__signature__")
        own = inspect.signature(wrapper, follow_wrapped=False).parameters.values()
        return not own or any(each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in own)

    found = inspect.unwrap(function, stop=has_its_own) if isinstance(function, FunctionType) else function
    if isinstance(found, FunctionType):
        own = inspect.signature(found, follow_wrapped=False)
        if not any(each.kind is each.VAR_KEYWORD for each in own.parameters.values()):
            return own
    return inspect.signature(found)
