"""`lw.custom_vjp` and `lw.stop_gradient`: the two ways to overrule a derivative."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Concatenate, cast

from lanewise import hooks
from lanewise.autodiff import marks
from lanewise.errors import ArgumentError
from lanewise.graph.functions.fuse import Fused
from lanewise.graph.model.index_maps import Shape
from lanewise.graph.model.nodes import Graph
from lanewise.graph.trace import primitives
from lanewise.graph.trace.operands import graph_of, lift
from lanewise.graph.trace.scatter import zeros
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.lang.captures import fingerprint
from lanewise.lang.context import Context
from lanewise.lang.function import Intrinsic, P
from lanewise.lang.portable import Portable, Recipe
from lanewise.lang.values import Value
from lanewise.locks import cached_property
from lanewise.runtime.arrays import library_of
from lanewise.runtime.call.dispatch import MISSED
from lanewise.runtime.call.signature import leaves, map_leaves

_MOST_TRIALS = 256
_SIGNATURE = "`backward(gradient, *args)`"
_OPERAND = object()
"""Stands where an array or a run-time scalar goes."""


def _filled(template: Any, items: Sequence[Any]) -> Any:
    rest = iter(items)
    return map_leaves(lambda each: next(rest) if each is _OPERAND else each, template)


def _stand_in(x: Traced) -> Any:
    if x.node.is_scalar:
        return (0.0 if x.dtype.is_float else 0) if x.is_weak else x.dtype(0)
    library = x.graph.arguments.library
    return library.finish(zeros(library, x.graph.arguments.device, x.shape, x.dtype))


class _Opaque:
    """A function of real arrays, in a trace. A dry run on zeros tells the shapes of its results."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.name = function, getattr(function, "__name__", type(function).__name__)
        self._trials: dict[Hashable, tuple[Any, list[tuple[Shape, DType]]]] = {}

    def __call__(self, graph: Graph, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        operands = [x for x in leaves((args, kwargs)) if isinstance(x, Traced)]
        template = map_leaves(lambda x: _OPERAND if isinstance(x, Traced) else x, (args, kwargs))

        def invoke(values: Sequence[Any]) -> Any:
            real_args, real_kwargs = _filled(template, values)
            return self.function(*real_args, **real_kwargs)

        def run(*values: Any, backend: str) -> list[Any]:
            found = [x for x in leaves(invoke(values)) if x is not None]
            if len(found) != len(kinds):
                raise ArgumentError(
                    f"`{self.name}` gave {len(found)} arrays, where {len(kinds)} were due.",
                    "let the number of its results depend on the shapes and dtypes of its arguments alone.",
                )
            return found

        fixed = leaves(template)
        key = repr(_template(template)), fingerprint(fixed), *((x.shape, x.dtype) for x in operands)
        if (known := self._trials.get(key)) is None:
            trial = invoke([_stand_in(x) for x in operands])
            known = _template(trial), [_kind(self.name, x) for x in leaves(trial) if x is not None]
            if len(self._trials) >= _MOST_TRIALS:
                self._trials.clear()
            if all(isinstance(each, Hashable) for each in fixed):
                self._trials[key] = known
        structure, kinds = known
        return _filled(structure, primitives.call(self.name, run, operands, kinds))


def _template(result: Any) -> Any:
    return map_leaves(lambda x: x if x is None else _OPERAND, result)


def _kind(name: str, result: Any) -> tuple[Shape, DType]:
    if (library := library_of(result)) is None:
        raise ArgumentError(
            f"`{name}` gave a {type(result).__name__}, which is not an array.",
            "return arrays, with no axes for a single number, or None.",
        )
    view = library.view(result, f"a result of {name}")
    return view.shape, view.dtype


class CustomVjp(Portable):
    """What `lw.custom_vjp` returns. It has no public members."""

    def __init__(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        functools.update_wrapper(self, forward, updated=())
        self._forward, self._backward = _Opaque(forward), _Opaque(backward)
        self.__name__: str = self._forward.name

    def _recipe(self) -> Recipe:
        return (self._forward.function, self._backward.function), {}

    def __repr__(self) -> str:
        return f"<lanewise function {self.__name__}, with its own gradient>"

    @cached_property
    def fused(self) -> Fused:
        """The same function, of a tuple of arguments and a dict of keyword arguments."""

        def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            return self(*args, **kwargs)

        call.__name__ = self.__name__
        return Fused(call)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if hooks.is_compiling():
            return hooks.compile(self, args, kwargs)
        graph = graph_of((args, kwargs))
        if graph is None:
            recorded = hooks.record(self, (args, kwargs), None, None)
            return self._forward.function(*args, **kwargs) if recorded is MISSED else recorded
        if kwargs:
            with contextlib.suppress(TypeError, ValueError):  # The dry run reports a wrong call.
                bound = inspect.signature(self._forward.function).bind(*args, **kwargs)
                args, kwargs = bound.args, bound.kwargs
        args, kwargs = map_leaves(lambda x: lift(graph, x) if library_of(x) else x, (args, kwargs))
        result = self._forward(graph, args, kwargs)
        arrays = [x for x in leaves(result) if x is not None]
        if not arrays:
            raise ArgumentError(f"`{self.__name__}` gave no array.", "allocate its result, and return it.")
        template = _template(result)
        # A gradient that is wanted for a keyword argument is refused, where it would otherwise be a silent zero.
        refusing = [
            Traced(graph, x.node, graph.origin("call", (x,), f"{self.__name__}({key}=...)"))
            for key, value in kwargs.items()
            for x in leaves(value)
            if isinstance(x, Traced)
        ]

        def backward(*gradients: Traced | None) -> list[Traced | None]:
            self._check_backward(args, kwargs)
            given = [_in_full(*pair) for pair in zip(gradients, arrays, strict=True)]
            found = self._backward(graph, (_filled(template, given), *args), kwargs)
            is_bare = len(args) == 1 and not isinstance(found, tuple)
            return [*_matched(self._backward.name, args, (found,) if is_bare else found, "args"), *refusing]

        inputs = [x for x in leaves(args) if isinstance(x, Traced)]
        return _filled(template, primitives.with_derivative(arrays, [*inputs, *refusing], backward))

    def _check_backward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        try:
            signature = inspect.signature(self._backward.function)
        except (TypeError, ValueError):
            return
        try:
            signature.bind(None, *args, **kwargs)
        except TypeError as error:
            raise ArgumentError(
                f"`{self._backward.name}` cannot take a gradient and the arguments of `{self.__name__}`: {error}.",
                f"define it as {_SIGNATURE}: the result's gradient, and then all that `{self.__name__}` was given.",
            ) from None


def _in_full(gradient: Traced | None, result: Traced) -> Traced | None:
    if gradient is not None:
        return gradient.astype(result.dtype)
    return primitives.full(result.graph, result.shape, 0, result.dtype) if result.dtype.is_float else None


def _matched(name: str, arg: Any, gradient: Any, what: str) -> list[Traced | None]:
    """A gradient, or None, for each traced value in `arg`."""
    traced = [x for x in leaves(arg) if isinstance(x, Traced)]
    if gradient is None or not any(x.dtype.is_float for x in traced):
        return [None] * len(traced)
    if isinstance(arg, Traced):
        if isinstance(gradient, Traced) and gradient.shape == arg.shape and gradient.dtype.is_float:
            return [gradient]
        found = f"{gradient.dtype}{list(gradient.shape)}" if isinstance(gradient, Traced) else "several arrays"
        raise ArgumentError(
            f"`{name}` gave {found} as the gradient of {what}, which is {arg.dtype.concrete}{list(arg.shape)}.",
            f"return floats in the argument's shape, or None. It is called as {_SIGNATURE}.",
        )
    keys: list[Any] = list(arg if isinstance(arg, dict) else range(len(arg)))
    if not isinstance(gradient, dict if isinstance(arg, dict) else tuple | list) or len(gradient) != len(arg):
        raise ArgumentError(
            f"`{name}` did not give {len(arg)} gradients for {what}.",
            f"return a tuple with a gradient, or None, for each argument. It is called as {_SIGNATURE}.",
        )
    return [x for key in keys for x in _matched(name, arg[key], gradient[key], f"{what}[{key!r}]")]


def custom_vjp(forward: Callable[..., Any], backward: Callable[..., Any]) -> CustomVjp:
    """Give a gradient to a function that launches its own kernels, so that `lw.vjp` and `lw.fuse` can call it.

    Both get real arrays and return new ones. `backward(gradient, *args)` gives a tuple with a gradient, or None,
    for each argument. While tracing, each is run once on arrays of zeros, to learn the shapes of its results.

    >>> straight_through = lw.custom_vjp(lambda x: lw.round(x), lambda gradient, x: gradient)
    >>> lw.vjp(straight_through, np.array([0.3, 1.6]))[1](np.array([1.0, 2.0]))
    (array([1., 2.]),)
    """
    for name, function in (("forward", forward), ("backward", backward)):
        if not callable(function):
            raise ArgumentError(
                f"`{name}` is a {type(function).__name__}, which is not a function.",
                f"call it as `lw.custom_vjp(forward, backward)`, with `forward(*args)` and {_SIGNATURE}.",
            )
    return CustomVjp(forward, backward)


class _StopGradient(Intrinsic):
    def __call__(self, x: Any) -> Any:
        return map_leaves(_detached, x)


def _detached(x: Any) -> Any:
    return primitives.detached(x) if isinstance(x, Traced) else x.detach() if hasattr(x, "detach") else x


def _on_arrays_too(build: Callable[Concatenate[Context, P], Value]) -> Callable[P, Value]:
    return cast(Callable[P, Value], _StopGradient(build))


@_on_arrays_too
def stop_gradient(ctx: Context, x: Value) -> Value:
    """The same values, through which no gradient flows. It takes arrays, and scalars in an elementwise function.

    >>> lw.vjp(lambda x: x * lw.stop_gradient(x), np.array([3.0]))[1](np.ones(1))
    (array([3.]),)
    """
    return map_leaves(lambda each: marks.marked(ctx, each, ()), x) if marks.is_marking() else x
