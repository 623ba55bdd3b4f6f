"""`lw.vjp`: a function's result, and the map from that result's gradient to those of the arguments."""

from __future__ import annotations

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType, MethodType
from typing import Any, NamedTuple, NoReturn

from lanewise.errors import ArgumentError, Site
from lanewise.graph.functions.custom import CustomVjp
from lanewise.graph.functions.function import ArrayFunction
from lanewise.graph.grad import reverse
from lanewise.graph.model.nodes import Graph
from lanewise.graph.trace import primitives
from lanewise.graph.trace.operands import graph_of, lift
from lanewise.graph.trace.traced import Traced
from lanewise.lang.function import pins_of
from lanewise.locks import new_lock
from lanewise.runtime.call.signature import Signature, leaves, map_leaves
from lanewise.runtime.plan.explanation import Explanation

_MOST_FUNCTIONS = 128


class _Call(NamedTuple):
    """How a function is called: the first `positional` values by position, and the others by keyword."""

    names: tuple[str, ...]
    pins: dict[str, Any]
    positional: int

    @classmethod
    def of(cls, function: Callable[..., Any], count: int, keywords: Sequence[str]) -> _Call:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            parameters = []
        known = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        known = [] if {"out", "backend", "gradient", "wrt", *keywords} & {*known[:count]} else known
        names = (*known[:count], *(f"argument{k}" for k in range(len(known), count)), *keywords)
        plain = inspect.unwrap(function)
        return cls(names, pins_of(plain) if hasattr(plain, "__globals__") else {}, count)

    def invoke(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        keywords = dict(zip(self.names[self.positional :], values[self.positional :], strict=True))
        return function(*values[: self.positional], **keywords)


class _Tape:
    """One traced call, through which gradients can be pulled back any number of times."""

    def __init__(self, graph: Graph, function: Callable[..., Any], call: _Call, values: Sequence[Any]) -> None:
        self._graph, self._name = graph, _name_of(function)
        self._args = map_leaves(lambda x: reverse.variable(x) if _is_float(x) else x, tuple(values[: call.positional]))
        result = call.invoke(function, (*self._args, *values[call.positional :]))
        self.result = map_leaves(lambda x: x if x is None else lift(graph, x, f"a result of {self._name}"), result)

    def pull(self, gradient: Any, wrt: Sequence[int]) -> tuple[Any, ...]:
        args = tuple(arg if k in wrt else None for k, arg in enumerate(self._args))
        variables = [x for x in leaves(args) if _is_float(x)]
        found = iter(reverse.gradients_of(variables, self._seeds(self.result, gradient, "gradient")))

        def final(x: Any) -> Traced | None:
            if not _is_float(x):
                return None
            value, dtype = next(found), x.dtype.concrete
            return primitives.full(self._graph, x.shape, 0, dtype) if value is None else value.astype(dtype)

        return tuple(map_leaves(final, arg) if any(map(_is_float, leaves(arg))) else None for arg in args)

    def _seeds(self, result: Any, given: Any, name: str) -> list[tuple[Traced, Traced]]:
        if given is None or not any(map(_is_float, leaves(result))):
            return []
        if not isinstance(result, Traced):
            keys, given_keys = _keys(result), _keys(given)
            if given_keys is None or keys is None or {*keys} != {*given_keys}:
                raise ArgumentError(
                    f"`{name}` does not match the {type(result).__name__} of {len(result)} that `{self._name}` gives.",
                    f"pass a {type(result).__name__} with a gradient, or None, for each result.",
                )
            return [seed for key in keys for seed in self._seeds(result[key], given[key], f"{name}[{key!r}]")]
        seed, dtype = lift(self._graph, given, name), result.dtype.concrete
        seed = seed.astype(dtype) if seed.is_weak else seed
        if seed.shape != result.shape or seed.dtype is not dtype:
            raise ArgumentError(
                f"`{name}` is {seed.dtype}{list(seed.shape)}, "
                f"but that result of `{self._name}` is {dtype}{list(result.shape)}.",
                "pass a gradient with the result's shape and dtype.",
            )
        return [(result, seed)]


def _keys(value: Any) -> list[Any] | None:
    return list(value) if isinstance(value, dict) else [*range(len(value))] if isinstance(value, tuple | list) else None


def _is_float(value: Any) -> bool:
    return isinstance(value, Traced) and value.dtype.is_float


def _name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


class _Forward(ArrayFunction):
    """A function, fused. `find` gives it, so that this does not keep it alive."""

    _suffix = ""
    _extra: tuple[str, ...] = ()

    def __init__(self, find: Callable[[], Any], call: _Call) -> None:
        self.__name__, self._find, self._call = _name_of(find()) + self._suffix, find, call
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in call.names + self._extra]
        self._prepare(inspect.Signature(parameters), call.pins, Site())

    def _code(self) -> list[Any]:
        return [self._find()]

    def _trace(self, graph: Graph, values: Sequence[Any]) -> Any:
        return self._call.invoke(self._find(), values)


class _Backward(_Forward):
    """It traces the function again, so it needs only the arguments, and computes only what the gradients use."""

    _suffix, _extra = "_backward", ("gradient", "wrt")

    def _trace(self, graph: Graph, values: Sequence[Any]) -> Any:
        return _Tape(graph, self._find(), self._call, values[:-2]).pull(*values[-2:])


_FUSED: dict[Hashable, tuple[_Forward, _Backward]] = {}
_INSERTING = new_lock()


def _fused(function: Callable[..., Any], count: int, keywords: tuple[str, ...]) -> tuple[_Forward, _Backward]:
    """They are kept until the function dies, or many others have come. The caller must keep `function` alive."""
    # A lambda that captures nothing is the same function each time that its line runs.
    is_bare = type(function) is FunctionType and not (
        function.__closure__ or function.__defaults__ or function.__kwdefaults__
    )
    if is_bare:
        identity = id(function.__code__), id(function.__globals__)
    elif isinstance(function, MethodType):
        identity = id(function.__func__), id(function.__self__)
    else:
        identity = id(function), 0
    key, cache = (identity, count, keywords), _FUSED
    if (pair := cache.get(key)) is None:
        find: Callable[[], Any] = functools.partial(_same, function)
        if not is_bare:
            with contextlib.suppress(TypeError):
                reference: Any = weakref.WeakMethod if isinstance(function, MethodType) else weakref.ref
                find = reference(function, lambda _: cache.pop(key, None))
        call = _Call.of(function, count, keywords)
        pair = _Forward(find, call), _Backward(find, call)
        with _INSERTING:
            cache[key] = pair
            for oldest in list(cache)[:-_MOST_FUNCTIONS]:
                cache.pop(oldest, None)
    return pair


def _same(value: Any) -> Any:
    return value


class Pullback:
    """Maps the gradient of a result to a tuple with the gradient of each argument."""

    def __init__(
        self, function: Any, backward: _Backward | _Tape, values: Sequence[Any], count: int, backend: str | None
    ) -> None:
        self._function, self._backward = function, backward
        self._values, self._count, self._backend = values, count, backend

    def __call__(self, gradient: Any, *, wrt: Any = None, out: Any = None, backend: str | None = None) -> Any:
        """`wrt` lists the positions of the arguments whose gradients are wanted. The others get None."""
        if not isinstance(self._backward, _Tape):
            outs = None if out is None else tuple(each for each in leaves(out) if each is not None)
            return self._backward(*self._arguments(gradient, wrt), out=outs, backend=backend or self._backend)
        if out is not None:
            raise ArgumentError(
                "A pullback was given `out=` inside a fused function, where arrays do not change.",
                "return the gradients, and pass `out=` to the fused function itself.",
            )
        return self._backward.pull(gradient, self._positions(wrt))

    def explain(self, gradient: Any, *, wrt: Any = None, backend: str | None = None) -> Explanation:
        """The kernels that this call would launch, and why there is each boundary between them."""
        if isinstance(self._backward, _Tape):
            raise ArgumentError(
                "A pullback inside a fused function has no kernels of its own.", "explain the fused function."
            )
        return self._backward.explain(*self._arguments(gradient, wrt), backend=backend or self._backend)

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(
            "A pullback cannot be pickled or deeply copied.",
            "send the function and its arguments, and call `lw.vjp` where the gradients are wanted.",
        )

    def __copy__(self) -> Pullback:
        return self

    def _arguments(self, gradient: Any, wrt: Any) -> tuple[Any, ...]:
        return *self._values, gradient, self._positions(wrt)

    def _positions(self, wrt: Any) -> tuple[int, ...]:
        positions = tuple(range(self._count) if wrt is None else wrt if isinstance(wrt, tuple | list) else (wrt,))
        if not all(type(k) is int and 0 <= k < self._count for k in positions):
            raise ArgumentError(
                f"`wrt` is {wrt!r}, but the function was given {self._count} arguments by position.",
                "pass the positions of some of them, counted from 0.",
            )
        return positions


def vjp(function: Callable[..., Any], /, *args: Any, backend: str | None = None, **kwargs: Any) -> tuple[Any, Pullback]:
    """Call a function that `lw.fuse` could trace, and give its result and its pullback.

    The pullback maps the result's gradient to a tuple with the gradient of each of `args`, or None where that
    holds no floats. It keeps `args` and nothing else. Keyword arguments are passed on, and get no gradient.

    >>> result, pullback = lw.vjp(lambda x, y: x * x * y, np.array([1.0, 2.0]), 3.0)
    >>> pullback(np.ones(2))
    (array([ 6., 12.]), array(5.))
    """
    if not callable(function):
        raise ArgumentError(
            f"`lw.vjp` was given a {type(function).__name__}, which is not a function.",
            "call it as `lw.vjp(f, *args)`.",
        )
    if reserved := {"out", "gradient", "wrt"} & {*kwargs}:
        raise ArgumentError(f"`lw.vjp` takes no `{min(reserved)}=`.", "pass it to the pullback.")
    values = map_leaves(_same, (*args, *kwargs.values()))
    if graph := graph_of(values):
        call = _Call.of(function, len(args), tuple(kwargs))
        tape = _Tape(graph, function, call, Signature(call.names, call.pins, True).as_operands(values, graph))
        return tape.result, Pullback(function, tape, (), len(args), backend)
    forward, backward = _fused(function, len(args), tuple(kwargs))
    if isinstance(function, ArrayFunction):
        result = function(*args, backend=backend, **kwargs)
    elif isinstance(function, CustomVjp):
        result = function(*args, **kwargs)
    else:
        result = forward(*values, backend=backend)
    return result, Pullback(function, backward, values, len(args), backend)
