"""`lw.vjp`: a function's result, and the map from that result's gradient to those of the arguments."""

from __future__ import annotations

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType, MethodType
from typing import Any, NamedTuple, NoReturn

from lanewise import hooks
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.functions.function import ArrayFunction
from lanewise.graph.grad.reverse import Derivative, is_float
from lanewise.graph.grad.tape import Backward, Taped
from lanewise.graph.trace.operands import lift, lifted, read
from lanewise.graph.trace.traced import Traced
from lanewise.lang.function import pins_of
from lanewise.locks import new_lock
from lanewise.numpy_api.array import TracedArray, array, number
from lanewise.numpy_api.control.calling import callee
from lanewise.numpy_api.fuse import FusedFunction, Method
from lanewise.numpy_api.stand_ins import NDARRAY, StandIn
from lanewise.runtime.call.binding import name_of, positional_signature
from lanewise.runtime.call.function import apply
from lanewise.runtime.call.signature import Convention, Signature
from lanewise.runtime.call.trees import flatten, item_at, leaves, map_leaves, unflatten
from lanewise.runtime.plan.explanation import Explanation

_MOST_FUNCTIONS = 128
_READ_ONLY = "it is an argument of `lw.vjp` inside a fused function", "write to a `.copy()` of it."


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
        return callee(function)(*values[: self.positional], **keywords)


def _name_of(function: Any) -> str:
    return name_of(function).strip("<>")


class _Forward(FusedFunction):
    """A function, fused. `find` gives it, so that this does not keep it alive."""

    _math = _region = None

    def __init__(self, find: Callable[[], Any], call: _Call) -> None:
        self.__name__, self._plain_function, self._invoke = _name_of(find()), find, call.invoke  # type: ignore[method-assign]
        self._prepare(positional_signature(call.names), call.pins, Convention.FUSED)


_TAPED: dict[Hashable, ArrayFunction] = {}
_INSERTING = new_lock()


def _taped(function: Callable[..., Any], count: int, keywords: tuple[str, ...]) -> ArrayFunction:
    """It is kept until the function dies, or many others have come. The caller must keep `function` alive."""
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
    key, cache = (identity, count, keywords), _TAPED
    if (taped := cache.get(key)) is None:
        find: Callable[[], Any] = functools.partial(_same, function)
        if not is_bare:
            with contextlib.suppress(TypeError):
                reference: Any = weakref.WeakMethod if isinstance(function, MethodType) else weakref.ref
                find = reference(function, lambda _: cache.pop(key, None))
        taped = Taped(_Forward(find, _Call.of(function, count, keywords)), count)
        with _INSERTING:
            cache[key] = taped
            for oldest in list(cache)[:-_MOST_FUNCTIONS]:
                cache.pop(oldest, None)
    return taped


def _same(value: Any) -> Any:
    return value


class Pullback:
    """Maps the gradient of a result to a tuple with the gradient of each argument."""

    def __init__(self, backward: Backward | Derivative, saved: Sequence[Any], count: int, backend: str | None) -> None:
        """Inside a trace it has that trace's `Derivative`, and `saved` has one of its stand-ins."""
        self._backward, self._saved, self._count, self._backend = backward, saved, count, backend
        self._functions: Sequence[Any] = ()

    def __call__(self, gradient: Any, *, wrt: Any = None, out: Any = None, backend: str | None = None) -> Any:
        """`wrt` lists the positions of the arguments whose gradients are wanted. The others get None."""
        if hooks.is_compiling():
            return hooks.compile(self, (gradient,), {"wrt": wrt, "out": out, "backend": backend})
        outs = None if out is None else tuple(each for each in leaves(out) if each is not None)
        if isinstance(self._backward, Backward):
            return apply(self._backward, self._arguments(gradient, wrt), backend or self._backend, outs)
        self._backward.graph.require_open()
        found = self._backward.pull(map_leaves(read, gradient), self._positions(wrt))
        return self._saved[0].__lanewise_results__(found, (self._saved, gradient), outs)

    def explain(self, gradient: Any, *, wrt: Any = None, backend: str | None = None) -> Explanation:
        """The kernels that this call would launch, and why there is each boundary between them."""
        if not isinstance(self._backward, Backward):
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
        return *self._saved, gradient, self._positions(wrt)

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
    holds no floats. It keeps what it needs, so the arguments may change before it is called.
    Keyword arguments are passed on, and get no gradient.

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
    if hooks.is_compiling():
        return hooks.compile(vjp, (function, *args), {**kwargs, "backend": backend})  # type: ignore[no-any-return]
    values = (*args, *kwargs.values())
    if isinstance(function, Method):  # Each look-up makes a new one.
        function = MethodType(function.func, *function.args)
    if traced := flatten(values, StandIn):
        return _in_trace(function, _Call.of(function, len(args), tuple(kwargs)), values, list(traced.values()))
    arrays, record = apply(_taped(function, len(args), tuple(kwargs)), values, backend)
    pullback = Pullback(record.backward, record.needs(values, arrays), len(args), backend)
    pullback._functions = record.functions()
    return record.deliver(values, arrays), pullback


def _in_trace(
    function: Callable[..., Any], call: _Call, values: tuple[Any, ...], traced: Sequence[StandIn]
) -> tuple[Any, Pullback]:
    graph, name = read(traced[0]).graph, _name_of(function)
    given = lifted(graph, Signature(call.names, call.pins, Convention.FUSED), values)
    given[: call.positional] = map_leaves(
        lambda x: primitives.variable(x) if is_float(x) else x, given[: call.positional]
    )
    operands = flatten(given, Traced)

    def own(value: Traced, outer: Any) -> StandIn:
        if value.node.is_scalar:
            return number(value)
        is_traced = isinstance(outer, TracedArray)
        return array(
            value, outer._layout.strides if is_traced else None, outer._plain if is_traced else NDARRAY, _READ_ONLY
        )

    inner = unflatten(given, operands, [own(x, item_at(values, path)) for path, x in operands.items()])
    before = leaves(inner)
    result = map_leaves(
        lambda x: x if x is None else lift(graph, x, f"a result of {name}"), call.invoke(function, inner)
    )
    if list(map(id, leaves(inner))) != list(map(id, before)):
        raise ArgumentError(
            f"`{name}` changes a list or a dict that `lw.vjp` gives it, inside a fused function.", "return a new one."
        )
    derivative = Derivative(graph, name, given[: call.positional], result)
    return traced[0].__lanewise_results__(result, traced, None), Pullback(derivative, traced, call.positional, None)
