"""What a kernel can call: helpers written in the kernel language, and intrinsics written in the compiler."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeAlias, TypeVar, cast

from lanewise.errors import ArgumentError
from lanewise.ir.nodes import MathMode
from lanewise.ir.types import ALL_BY_NAME, DType
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.lost_updates import lost_updates_in
from lanewise.lang.portable import Portable, Recipe, methods_for, twin_of
from lanewise.lang.source import CARRIED, Source
from lanewise.lang.sums import totals_in
from lanewise.lang.values import Value
from lanewise.locks import cached_property

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])

comptime: TypeAlias = Any
"""Annotates a parameter that takes any hashable value at compile time.

>>> @lw.elementwise
... def scaled(x, mode: lw.comptime):
...     return x * 2 if mode == "double" else x / 2
>>> scaled(np.array([1.0, 3.0]), "double")
array([2., 6.])
"""

if not TYPE_CHECKING:

    class comptime:
        """Annotates a parameter that takes any hashable value at compile time.

        >>> @lw.elementwise
        ... def scaled(x, mode: lw.comptime):
        ...     return x * 2 if mode == "double" else x / 2
        >>> scaled(np.array([1.0, 3.0]), "double")
        array([2., 6.])
        """


class Func(Portable):
    """What `lw.func` returns: a function in the kernel language. It has no public members."""

    __name__: str

    def __init__(
        self, function: Callable[..., Any], *, math: MathMode | None = None, region: str | None = None
    ) -> None:
        if not isinstance(function, FunctionType):
            raise ArgumentError(
                f"{function!r} is not a plain Python function.",
                "put the decorator directly above a `def`, and give its options by keyword.",
            )
        functools.update_wrapper(self, function)
        self.function = function
        self.source = Source(function)
        self.math = math
        """Its own math mode, where it does not take its caller's."""
        self.is_library = (function.__module__ or "").startswith("lanewise.")
        """Library code never changes, and a mistake in calling it is shown at the user's line."""
        self.region = function.__name__ if region is None and not self.is_library else region

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function, follow_wrapped=False)

    @cached_property
    def pins(self) -> dict[str, DType | type[comptime]]:
        return pins_of(self.function)

    @cached_property
    def _totals(self) -> set[ast.AST]:
        return totals_in(self.source.tree)

    @cached_property
    def _lost_updates(self) -> set[ast.Name]:
        return set() if self.is_library else lost_updates_in(self.source.tree)

    @cached_property
    def _twin(self) -> FunctionType:
        twin = twin_of(self.function)
        twin.__annotations__ = dict(self.pins)
        setattr(twin, CARRIED, self.source.to_carry(self.function.__globals__))
        return twin

    def _recipe(self) -> Recipe:
        return (self._twin,), {"math": self.math, "region": self.region}

    def _plain_functions(self) -> list[FunctionType]:
        return methods_for([self.function])

    def invoke(self, ctx: Context, arguments: dict[str, Value]) -> Value:
        """Compile one call. A subclass may convert the arguments and the result."""
        return ctx.run(self, arguments)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise ArgumentError(
            f"`{self.__name__}` is a @lw.func, which only a kernel can call.",
            "call it from a @lw.kernel, or decorate it with @lw.elementwise to apply it to arrays.",
        )

    def __repr__(self) -> str:
        return f"<lanewise function {self.__name__}>"


def pins_of(function: Any) -> dict[str, DType | type[comptime]]:
    """The parameters whose annotation is a type or `comptime`. Other annotations mean nothing here."""
    annotations = {name: resolved(value, function.__globals__) for name, value in function.__annotations__.items()}
    return {name: value for name, value in annotations.items() if value is comptime or isinstance(value, DType)}


def resolved(annotation: Any, namespace: dict[str, Any]) -> Any:
    if not isinstance(annotation, str):
        return annotation
    first, *rest = annotation.split(".")
    if first in namespace:
        return functools.reduce(lambda owner, name: getattr(owner, name, None), rest, namespace[first])
    # Lanewise was imported inside a function, where a postponed annotation cannot see it.
    return {**ALL_BY_NAME, "comptime": comptime}.get(rest[-1]) if rest else None


def require_binding(
    name: str, signature: inspect.Signature, args: Sequence[Value], kwargs: dict[str, Value], summary: str = ""
) -> inspect.BoundArguments:
    try:
        return signature.bind(*args, **kwargs)
    except TypeError as error:
        parameters = ", ".join(str(each.replace(annotation=each.empty)) for each in signature.parameters.values())
        fix = f"call it as `{name}({parameters})`. {summary}".rstrip()
        raise Fault("bad-call", f"This call of `{name}` is wrong: {error}.", fix) from None


def func(function: Callable[..., Any]) -> Func:
    """Define a helper for kernels. It is inlined at each call, and may take arrays and return tuples.

    >>> @lw.func
    ... def lerp(a, b, t):
    ...     return a + (b - a) * t
    >>> @lw.elementwise
    ... def halfway(a, b):
    ...     return lerp(a, b, 0.5)
    >>> halfway(np.array([0.0, 4.0]), 10.0)
    array([5., 7.])
    """
    return Func(function)


class Intrinsic:
    """A function of the kernel language. It has no public members.

    `build` runs at compile time, with the context before the arguments.
    """

    def __init__(self, build: Callable[..., Value], name: str | None = None) -> None:
        self.build = build
        self.__name__ = name or build.__name__.rstrip("_")
        self.__doc__ = build.__doc__

    @property
    def __signature__(self) -> inspect.Signature:
        parameters = list(inspect.signature(self.build).parameters.values())[1:]
        return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        fix = "call it from a function decorated with @lw.kernel, or from a @lw.func that a kernel calls."
        if self.__name__ in ("vector", "matrix", "eye", "splat"):
            fix += " Outside, make a small NumPy array: a kernel can capture it, and it acts as a vector or a matrix."
        raise ArgumentError(f"lw.{self.__name__} works only inside a kernel.", fix)

    def __reduce__(self) -> tuple[Any, ...]:
        return _exported, (self.__name__,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Intrinsic:
        return self

    def __repr__(self) -> str:
        return f"<lanewise intrinsic {self.__name__}>"


def intrinsic(build: Callable[Concatenate[Context, P], object]) -> Callable[P, Value]:
    """An `Intrinsic` that type checkers and editors take for the function that kernels call."""
    return Intrinsic(build)


def as_written(*, region: str | None = None) -> Callable[[F], F]:
    """Makes a `Func` that type checkers and editors take for the function itself."""

    def decorate(function: F) -> F:
        return cast(F, Func(function, region=region))

    return decorate


def _exported(name: str) -> Any:
    return getattr(sys.modules["lanewise"], name, None) or getattr(sys.modules["lanewise.lang"], name)
