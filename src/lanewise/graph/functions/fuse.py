"""`@lw.fuse`: a Python function of arrays as few kernels."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, cast, overload

from lanewise import hooks
from lanewise.errors import ArgumentError, Site
from lanewise.graph.functions.function import ArrayFunction
from lanewise.graph.model.nodes import Graph
from lanewise.ir.builder import as_math_mode
from lanewise.ir.nodes import MathMode
from lanewise.lang.function import pins_of
from lanewise.lang.portable import Portable, Recipe, twin_of
from lanewise.locks import cached_property
from lanewise.runtime.plan.explanation import Explanation


class _Method(functools.partial[Any]):
    """A fused function that is bound to an instance, for `explain` too."""

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        return cast(Fused, self.func).explain(*self.args, *args, **kwargs)


class Fused(ArrayFunction, Portable):
    """What `lw.fuse` returns. Its public member is `explain`.

    For the library: a `region` names its steps in every kernel, and marks it as library code.
    """

    def __init__(
        self, function: Callable[..., Any], *, math: MathMode | None = None, region: str | None = None
    ) -> None:
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError):
            raise ArgumentError(
                f"{function!r} is not a Python function.",
                "put the decorator directly above a `def`, and give its options by keyword.",
            ) from None
        functools.update_wrapper(self, function, updated=())
        self.__name__ = getattr(function, "__name__", type(function).__name__)
        self._function, self._math, self._own_region = function, math, region
        plain = inspect.unwrap(function)
        code = getattr(plain, "__code__", None)
        site = Site(code.co_filename, code.co_firstlineno, function=self.__name__) if code else Site()
        self._prepare(signature, pins_of(plain) if code else {}, site)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        return functools.partial(self, instance) if hooks.is_compiling() else _Method(self, instance)

    @cached_property
    def _twin(self) -> Callable[..., Any]:
        if not isinstance(self._function, FunctionType):
            return self._function
        twin = twin_of(self._function)
        twin.__annotations__ = dict(pins_of(self._function))
        return twin

    def _recipe(self) -> Recipe:
        return (self._twin,), {"math": self._math, "region": self._own_region}

    def __repr__(self) -> str:
        return f"<lanewise fused function {self.__name__}>"

    def _code(self) -> list[Any]:
        return [self._function]

    def _region(self) -> str | None:
        return None if self._own_region else self.__name__

    def _trace(self, graph: Graph, values: Sequence[Any]) -> Any:
        bound = inspect.BoundArguments(self._bind.signature, dict(zip(self._bind.names, values, strict=True)))
        with graph.inside(self._own_region, self._math):
            return self._function(*bound.args, **bound.kwargs)


@overload
def fuse(function: Callable[..., Any], /, *, math: MathMode | None = None) -> Fused: ...
@overload
def fuse(*, math: MathMode | None = None) -> Callable[[Callable[..., Any]], Fused]: ...
def fuse(function: Callable[..., Any] | None = None, /, *, math: MathMode | None = None) -> Any:
    """Trace a function of arrays, and run it as few kernels as it can be. It takes `out=` and `backend=`.

    The function may use operators, `lw` math, elementwise functions, the library's ops, `.astype`, reshapes,
    transposes and slices. Floats are run-time values, and other arguments are compile-time ones.

    >>> @lw.fuse
    ... def centred(x, gain):
    ...     return (x - x.mean(axis=-1, keepdims=True)) * gain
    >>> centred(np.array([[1.0, 2.0, 6.0]]), 2.0)
    array([[-4., -2.,  6.]])
    >>> len(centred.explain(np.ones((4, 100)), 2.0).kernels)
    1
    """
    mode = None if math is None else as_math_mode(math)
    return functools.partial(fuse, math=mode) if function is None else Fused(function, math=mode)
