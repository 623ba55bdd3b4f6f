"""`lw.custom_vjp`: a function whose gradient is written by hand."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, cast

import numpy as np

from lanewise import hooks
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.functions.function import delivered
from lanewise.graph.functions.fuse import Fused
from lanewise.graph.functions.stopping import detached
from lanewise.graph.functions.trials import trial
from lanewise.graph.model.nodes import Graph
from lanewise.graph.primitives.calls import ResultType
from lanewise.graph.primitives.overrides import refuse
from lanewise.graph.trace.operands import lift, read
from lanewise.graph.trace.traced import Traced
from lanewise.graph.trace.tracing import Tracing, copy_of, current
from lanewise.ir.types import as_dtype
from lanewise.lang.captures import fingerprint
from lanewise.lang.portable import Portable, Recipe
from lanewise.locks import cached_property
from lanewise.private_apis import is_profiling, profiled
from lanewise.runtime.arrays import library_of
from lanewise.runtime.arrays.jax import is_tracer
from lanewise.runtime.call.arguments import scalar_type
from lanewise.runtime.call.binding import name_of
from lanewise.runtime.call.dispatch import MISSED
from lanewise.runtime.call.signature import Symbolic
from lanewise.runtime.call.trees import Path, flatten, leaves, map_leaves, pairs, unflatten

_MOST_TRIALS = 256


class _Outline(NamedTuple):
    """What the forward half gives: a pair of its result and what it saves."""

    tree: Any
    """With None for each array."""
    types: dict[Path, ResultType]
    numbers: dict[Path, type]
    """The saved numbers, which travel as arrays with no axes."""


def _blank(tree: Any, paths: Any) -> Any:
    return unflatten(tree, paths, [None] * len(paths))


def _type_of(name: str, result: Any) -> ResultType:
    if is_tracer(result):
        return result.shape, as_dtype(result.dtype)
    if (library := library_of(result)) is None:
        raise ArgumentError(
            f"`{name}` gave a {type(result).__name__}, which is not an array.",
            "return arrays, with no axes for a single number, or None.",
        )
    if getattr(result, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
        raise ArgumentError(
            f"`{name}` captures a tensor that needs a gradient, which this call would lose.",
            "pass that tensor as an argument, or detach it.",
        )
    view = library.view(result, f"a result of {name}")
    return view.shape, view.dtype


def _described(kind: ResultType) -> str:
    return f"{kind[1]}{list(kind[0])}"


class CustomVjp(Portable):
    """What `lw.custom_vjp` returns. It has no public members."""

    def __init__(self, forward: Callable[..., Any], backward: Callable[..., Any], saves: bool = False) -> None:
        functools.update_wrapper(self, forward, updated=())
        self._forward, self._backward, self._saves = forward, backward, saves
        self.__name__: str = name_of(forward)
        self._outlines: dict[Hashable, _Outline] = {}
        self._usage = "`backward(gradient, saved, *args)`" if saves else "`backward(gradient, *args)`"
        if current.tracing is not None:  # Its halves may close over variables that the function goes on to change.
            current.tracing.trace.retraced = "it calls `lw.custom_vjp` itself"

    def _recipe(self) -> Recipe:
        return (self._forward, self._backward), {"saves": self._saves}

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
        for traced in flatten((args, kwargs), Symbolic).values():
            return delivered(traced, self._trace(read(traced).graph, args, kwargs), (args, kwargs), None)
        if current.tracing is not None:
            current.tracing.trace.retraced = f"it calls `{self.__name__}` on real arrays alone"
        if any(map(is_tracer, leaves((args, kwargs)))):
            return hooks.transform_custom(self, args, kwargs)
        with profiled(self.__name__) if is_profiling() else contextlib.nullcontext():
            recorded = hooks.record(self, (args, kwargs), None, None)
            return self._run_forward(args, kwargs)[0] if recorded is MISSED else recorded

    def _run_forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        return self._paired(self._forward(*args, **kwargs))

    def _paired(self, given: Any) -> tuple[Any, Any]:
        if not self._saves:
            return given, None
        if not isinstance(given, tuple | list) or len(given) != 2:
            raise ArgumentError(
                f"`{self.__name__}` did not give a pair, as it must with `saves=True`.", "return `(result, saved)`."
            )
        return given[0], given[1]

    def _weakly(self) -> CustomVjp:
        """For closures. A cached trace must not keep the halves alive, since they may be a model's methods."""
        return cast(CustomVjp, weakref.proxy(self))

    def _in_order(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if kwargs:
            with contextlib.suppress(TypeError, ValueError):  # The trial reports a wrong call.
                bound = inspect.signature(self._forward).bind(*args, **kwargs)
                args, kwargs = bound.args, bound.kwargs
        return args, kwargs

    def _trace(self, graph: Graph, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs = self._in_order(args, kwargs)
        call = map_leaves(lambda x: lift(graph, x) if isinstance(x, Symbolic) or library_of(x) else x, (args, kwargs))
        graph.tracing.known[self] = None
        graph.borrowed.append(weakref.ref(self))
        self = self._weakly()
        outline, items = self._trace_forward(graph.tracing, call)
        results = {path[1:]: x for path, x in items.items() if path[0] == 0}
        if not results:
            raise ArgumentError(f"`{self.__name__}` gave no array.", "allocate its result, and return it.")
        inputs = flatten(call, Traced)
        # A gradient that is wanted for a keyword argument is refused, where it would otherwise be a silent zero.
        sinks = [x if path[0] == 0 else _refusing(x, f"`{self.__name__}({path[1]}=...)`") for path, x in inputs.items()]

        def backward(*gradients: Traced | None) -> list[Traced | None]:
            seeds = [_in_full(*pair) for pair in zip(gradients, results.values(), strict=True)]
            gradient, saved = unflatten(outline.tree, items, [*seeds, *list(items.values())[len(seeds) :]])
            found = self._trace_backward(gradient, saved, outline.numbers, call)
            return [found.get(path[1:]) if path[0] == 0 else x for path, x in inputs.items()]

        return unflatten(outline.tree[0], results, primitives.with_derivative([*results.values()], sinks, backward))

    def _trace_forward(self, tracing: Tracing, call: Any) -> tuple[_Outline, dict[Path, Traced]]:
        self, copies_results = self._weakly(), tracing.copies_results
        operands = flatten(call, Traced)
        template, paths = _blank(call, operands), list(operands)
        key = (
            repr(map_leaves(lambda _: 0, call)),
            fingerprint(leaves(template)),
            *((x.shape, x.dtype) for x in operands.values()),
        )
        outline = self._outlines.get(key)

        def forward(*values: Any) -> list[Any]:
            nonlocal outline
            found, arrays = self._outline_of(self._run_forward(*unflatten(template, paths, values)))
            outline = outline or found
            if found != outline:
                self._outlines.pop(key, None)
                raise self._changed(outline, found)
            # It may write to the same buffer again at its next call.
            return [copy_of(x) if path[0] or copies_results else x for path, x in zip(found.types, arrays, strict=True)]

        if outline is None or tracing.calls_at_once:
            trial(self.__name__, forward, list(operands.values()))
            assert outline is not None
            if all(isinstance(each, Hashable) for each in leaves(template)):
                self._outlines = dict([*self._outlines.items(), (key, outline)][-_MOST_TRIALS:])
        items = primitives.call_host(self.__name__, forward, list(operands.values()), list(outline.types.values()))
        return outline, dict(zip(outline.types, items, strict=True))

    def _outline_of(self, given: tuple[Any, Any]) -> tuple[_Outline, list[Any]]:
        arrays, numbers = {}, dict[Path, type]()
        for path, item in flatten(given).items():
            if isinstance(item, np.generic) or (path[0] == 1 and scalar_type(item) is not None):
                arrays[path] = np.asarray(item)
                numbers |= {path: type(item)} if path[0] == 1 else {}
            elif item is not None and not (path[0] == 1 and isinstance(item, str)):
                arrays[path] = item
        types = {path: _type_of(self.__name__, array) for path, array in arrays.items()}
        # Autograd would attach its graph to the half's own object.
        return _Outline(_blank(given, arrays), types, numbers), list(map(detached, arrays.values()))

    def _changed(self, due: _Outline, found: _Outline) -> ArgumentError:
        now, then = (", ".join(map(_described, each.types.values())) or "no arrays" for each in (found, due))
        return ArgumentError(
            f"`{self.__name__}` gave {now}, where {then} {'was' if len(due.types) == 1 else 'were'} due.",
            "let the number, shapes and dtypes of its results depend on the shapes and dtypes of its arguments alone.",
        )

    def _trace_backward(self, gradient: Any, saved: Any, numbers: dict[Path, type], call: Any) -> dict[Path, Traced]:
        """The gradient of each traced float among the positional arguments. Their shapes are known without a trial."""
        self = self._weakly()
        (args, kwargs), name = call, name_of(self._backward)
        self._check_backward(args, kwargs)
        given = gradient, saved, args, kwargs
        operands = flatten(given, Traced)
        template, paths = _blank(given, operands), list(operands)
        types = {path: (x.shape, x.dtype.concrete) for path, x in flatten(args, Traced).items() if x.dtype.is_inexact}

        def backward(*values: Any) -> list[Any]:
            real = (numbers[path](x.item()) if path in numbers else x for path, x in zip(paths, values, strict=True))
            gradient, saved, args, kwargs = unflatten(template, paths, real)
            found = self._backward(gradient, *[saved] * self._saves, *args, **kwargs)
            found = (found,) if len(args) == 1 and not isinstance(found, tuple) else found
            return [self._matched(args, found, path, kind) for path, kind in types.items()]

        return dict(
            zip(types, primitives.call_host(name, backward, [*operands.values()], [*types.values()]), strict=True)
        )

    def _check_backward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        try:
            signature = inspect.signature(self._backward)
        except (TypeError, ValueError):
            return
        try:
            signature.bind(None, *[None] * self._saves, *args, **kwargs)
        except TypeError as error:
            raise ArgumentError(
                f"`{name_of(self._backward)}` cannot take a gradient and the arguments of `{self.__name__}`: {error}.",
                f"define it as {self._usage}: the gradient first, and all that `{self.__name__}` was given last.",
            ) from None

    def _matched(self, arg: Any, gradient: Any, path: Path, due: ResultType) -> Any:
        """The real gradient, or None, of the argument at `path`."""
        name, what = name_of(self._backward), "args"
        for key in path:
            if gradient is None:
                return None
            is_alike = isinstance(gradient, dict if isinstance(arg, dict) else tuple | list)
            if not is_alike or {k for k, _ in pairs(gradient)} != {k for k, _ in pairs(arg)}:
                raise ArgumentError(
                    f"`{name}` did not give {len(arg)} gradients for {what}.",
                    f"return a tuple with a gradient, or None, for each argument. It is called as {self._usage}.",
                )
            arg, gradient, what = arg[key], gradient[key], f"{what}[{key!r}]"
        if gradient is None:
            return None
        gradient = np.asarray(gradient) if isinstance(gradient, np.generic) else gradient
        found = None if isinstance(gradient, tuple | list | dict) else _type_of(name, gradient)
        if found is None or found[0] != due[0] or not (found[1].is_float or found[1].kind == due[1].kind == "c"):
            raise ArgumentError(
                f"`{name}` gave {_described(found) if found else 'several arrays'} as the gradient of {what}, "
                f"which is {_described(due)}.",
                f"return floats in the argument's shape, or None. It is called as {self._usage}.",
            )
        return gradient


def _refusing(x: Traced, what: str) -> Traced:
    return primitives.with_derivative([x], [x], lambda _: refuse(what))[0]


def _in_full(gradient: Traced | None, result: Traced) -> Traced | None:
    if gradient is not None:
        return gradient.astype(result.dtype)
    return primitives.full(result.graph, result.shape, 0, result.dtype) if result.dtype.is_inexact else None


def custom_vjp(forward: Callable[..., Any], backward: Callable[..., Any], saves: bool = False) -> CustomVjp:
    """Give a gradient to a function that launches its own kernels, so that `lw.vjp` and `lw.fuse` can call it.

    Both get real arrays and return new ones. `backward(gradient, *args)` gives a tuple with a gradient, or None,
    for each argument. With `saves=True`, `forward` returns `(result, saved)`, and `backward` gets
    `(gradient, saved, *args)`. What is saved may be arrays and numbers, in tuples, lists and dicts.

    >>> straight_through = lw.custom_vjp(lambda x: lw.round(x), lambda gradient, x: gradient)
    >>> lw.vjp(straight_through, np.array([0.3, 1.6]))[1](np.array([1.0, 2.0]))
    (array([1., 2.]),)
    """
    for name, function in (("forward", forward), ("backward", backward)):
        if not callable(function):
            raise ArgumentError(
                f"`{name}` is a {type(function).__name__}, which is not a function.",
                "call it as `lw.custom_vjp(forward, backward)`, with `forward(*args)` and `backward(gradient, *args)`.",
            )
    return CustomVjp(forward, backward, bool(saves))
