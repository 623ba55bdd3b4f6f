"""The one way from a call to its launches: bind, try the dispatch cache, flatten, find the plan, and run it."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from lanewise import hooks
from lanewise.errors import ArgumentError
from lanewise.hooks import is_compiling
from lanewise.ir import DType
from lanewise.private_apis import is_profiling, profiled
from lanewise.runtime.arrays.jax import IsTracer
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.call.binding import Binder
from lanewise.runtime.call.call import Call
from lanewise.runtime.call.captured import apart_from_captured
from lanewise.runtime.call.dispatch import MISSED, DispatchCache
from lanewise.runtime.call.signature import Convention, Signature
from lanewise.runtime.plan.builder import Planned
from lanewise.runtime.plan.replay import replay_of
from lanewise.runtime.plan.run import Known, run


def execute(
    call: Call,
    staged: Arguments,
    planned: Planned,
    cache: DispatchCache,
    settings: Hashable,
    known: Known | None = None,
) -> Any:
    """Run a plan, and leave a replay for the next call like this one."""
    plan, planned = planned.plan, apart_from_captured(planned, staged.caller)
    result, launched = run(plan, staged, call.backend, known)
    if planned.is_reusable and (replay := replay_of(plan, launched, staged)):
        cache.learn(call, settings, replay, planned)
    return result


class Function(ABC):
    """A function from arrays to arrays. It takes `out=` and `backend=`."""

    __name__: str

    def _prepare(self, parameters: inspect.Signature, pins: Mapping[str, Any], convention: Convention) -> None:
        self._bind = Binder(self.__name__, parameters, ("backend",), ("out",))
        self._signature, self._dispatch = Signature(self._bind.names, pins, convention), DispatchCache()

    def __call__(self, /, *args: Any, out: Any = None, backend: str | None = None, **kwargs: Any) -> Any:
        if is_compiling():
            return hooks.compile(self, args, {**kwargs, "out": out, "backend": backend})
        values = self._bind(args, kwargs) if kwargs or len(args) != self._bind.plain_count else args
        if is_profiling():
            return apply_by_name(self, values, backend, out)
        # This is `apply`, without the cost of calling it.
        result = self._dispatch.call(values if out is None else (*values, out), backend)
        return self._full_call(values, out, backend) if result is MISSED else result

    def _full_call(self, values: tuple[Any, ...], out: Any, backend: str | None) -> Any:
        if (result := self._intercept(values, out, backend)) is not MISSED:
            return result
        try:
            return self._execute(Call(self._signature, values, out, backend))
        except IsTracer:  # It may be one that the function captures, so looking at the arguments would not do.
            pass
        return hooks.transform(self, values, out, backend)

    def _intercept(self, values: tuple[Any, ...], out: Any, backend: str | None) -> Any:
        """The result of a call that joins a trace or a framework's graph. Otherwise `MISSED`."""
        return MISSED

    @abstractmethod
    def _execute(self, call: Call) -> Any: ...


def bind(function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
    """A value for each parameter."""
    return function._bind(args, kwargs)


def apply(function: Function, values: tuple[Any, ...], backend: str | None = None, out: Any = None) -> Any:
    """Call a function with a value for each parameter."""
    result = function._dispatch.call(values if out is None else (*values, out), backend)
    return function._full_call(values, out, backend) if result is MISSED else result


def apply_by_name(function: Function, values: tuple[Any, ...], backend: str | None = None, out: Any = None) -> Any:
    """The same, as a call that PyTorch's profiler shows."""
    if not is_profiling():
        return apply(function, values, backend, out)
    with profiled(function.__name__):
        return apply(function, values, backend, out)


def signature_of(function: Function) -> Signature:
    return function._signature


class WrongOut(ArgumentError):
    """`due` has the dtype and the shape of each result."""

    due: Sequence[tuple[DType, tuple[int, ...]]] = ()

    def expecting(self, due: Sequence[tuple[DType, tuple[int, ...]]]) -> WrongOut:
        self.due = due
        return self


def check_outs(name: str, arguments: Arguments, results: Sequence[tuple[DType, tuple[int, ...]]]) -> None:
    """`results` has the dtype and the shape of each array that the function gives."""
    if len(arguments.outs) != len(results):
        count = len(arguments.outs)
        raise WrongOut(
            f"`out` has {count} array{'s' * (count != 1)}, but `{name}` gives {len(results)}.",
            "pass an array for each result, in a tuple if there are several.",
        ).expecting(results)
    for out, (dtype, shape) in zip(map(arguments.view, arguments.outs), results, strict=True):
        if out.dtype is not dtype:
            raise WrongOut(
                f"`out` has dtype {out.dtype}, but `{name}` gives {dtype} for these arguments.",
                f"pass an `out` of dtype {dtype}.",
            ).expecting(results)
        if out.shape != shape:
            raise WrongOut(
                f"`out` has shape {out.shape}, but the result has shape {shape}.", "pass an `out` of that shape."
            ).expecting(results)
