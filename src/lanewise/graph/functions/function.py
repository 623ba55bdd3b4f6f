"""The call of an array function: trace it once for these shapes, plan its kernels, and launch them."""

from __future__ import annotations

import contextlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lanewise import hooks
from lanewise.backends.interface import View
from lanewise.backends.layout import dense_strides
from lanewise.errors import ArgumentError, Site
from lanewise.graph.fusion.demand import Storage
from lanewise.graph.fusion.planning import Plan
from lanewise.graph.model.index_maps import memory_order
from lanewise.graph.model.nodes import Graph
from lanewise.graph.trace import operators, views
from lanewise.graph.trace.operands import graph_of_call, lift
from lanewise.graph.trace.traced import Traced, naming_misuse
from lanewise.hooks import is_compiling
from lanewise.lang.captures import Captures
from lanewise.locks import new_lock
from lanewise.numpy_api.watch import watch
from lanewise.runtime import backends
from lanewise.runtime.arrays import library_of
from lanewise.runtime.arrays.host import Converted
from lanewise.runtime.call.arguments import Arguments, Binder
from lanewise.runtime.call.dispatch import MISSED, DispatchCache
from lanewise.runtime.call.outputs import Outputs
from lanewise.runtime.call.signature import Signature, leaves, map_leaves
from lanewise.runtime.kernels.specialization import Launched
from lanewise.runtime.plan.explanation import Explanation, explain
from lanewise.runtime.plan.replay import replay_of

_MOST_PLANS = 256


class _Entry(NamedTuple):
    plan: Plan
    structure: Any
    """The function's result, with the number of its storage in place of each array."""
    captures: Sequence[Captures]
    is_kept: bool
    """Whether it may serve another call."""


class ArrayFunction(ABC):
    """What `lw.elementwise`, `lw.fuse` and the library's ops have in common."""

    __name__: str
    _is_elementwise = False
    """Whether integers are run-time values, results broadcast to `out`, and only kernel code reads globals."""

    def _prepare(self, signature: inspect.Signature, pins: Mapping[str, Any], site: Site) -> None:
        self._bind = Binder(self.__name__, signature, ("out", "backend"))
        self._signature = Signature(self._bind.names, pins, fixes_integers=not self._is_elementwise)
        self._site, self._dispatch = site, DispatchCache()
        self._entries: dict[object, _Entry] = {}
        self._backwards: dict[object, ArrayFunction] = {}
        self._inserting = new_lock()

    @abstractmethod
    def _trace(self, graph: Graph, values: Sequence[Any]) -> Any:
        """The result for a value of each parameter, in which every array and run-time scalar is traced."""

    def _code(self) -> list[Any]:
        """The Python functions that `_trace` runs on the user's behalf."""
        return []

    def __call__(self, /, *args: Any, out: Any = None, backend: str | None = None, **kwargs: Any) -> Any:
        if is_compiling():
            return hooks.compile(self, args, {**kwargs, "out": out, "backend": backend})
        values = self._bind(args, kwargs) if kwargs or len(args) != self._bind.plain_count else args
        result = self._dispatch.call(values if out is None else (*values, out), backend)
        return self._full_call(values, out, backend) if result is MISSED else result

    def _apply(self, values: tuple[Any, ...], out: Any, backend: str | None) -> Any:
        """A call with a value for each parameter."""
        result = self._dispatch.call(values if out is None else (*values, out), backend)
        return self._full_call(values, out, backend) if result is MISSED else result

    def _full_call(self, values: tuple[Any, ...], out: Any, backend: str | None) -> Any:
        if graph := graph_of_call(self.__name__, values, out):
            with graph.inside(self._region()):
                return self._trace(graph, self._signature.as_operands(values, graph))
        if (recorded := hooks.record(self, values, out, backend)) is not MISSED:
            return recorded
        arguments, outputs, entry = self._planned(values, out, backend)
        plan = entry.plan
        if not outputs.views or self._fits_in_place(plan, arguments, outputs):
            launched: list[Launched | None] = []
            arrays = plan.run(arguments, lambda source, target: _COPY(source, out=target, backend=backend), launched)
            if entry.is_kept and (replay := replay_of(plan, launched, arguments, entry.structure)):
                roles = self._signature.roles(values)
                if out is not None:
                    values = (*values, out)
                    roles.append(tuple(map(library_of, out)) if isinstance(out, tuple) else library_of(out))
                written = [output.number for output in plan.outputs if outputs.views]
                self._dispatch.learn(values, tuple(roles), backend, arguments, written, entry.captures, replay)
        else:
            fresh, _, stand_in = self._planned(values, None, backend, like=arguments)
            arrays = stand_in.plan.run(fresh, lambda source, target: _COPY(source, out=target, backend=backend))
            for k, storage in enumerate(stand_in.plan.outputs):
                outputs.fill(k, arrays[storage.number], lambda a, b: _COPY(a, out=b, backend=backend))
        if outputs.views:
            arrays = {storage.number: array for storage, array in zip(plan.outputs, outputs.finish(), strict=True)}
        else:
            arrays = {number: arguments.library.finish(array) for number, array in arrays.items()}
        return map_leaves(arrays.get, entry.structure)

    def explain(self, /, *args: Any, out: Any = None, backend: str | None = None, **kwargs: Any) -> Explanation:
        """The kernels that this call would launch, and why there is each boundary between them. It runs nothing."""
        return explain(self.__name__, self._planned(self._bind(args, kwargs), out, backend)[2].plan)

    def _region(self) -> str | None:
        """The name that its steps go by inside another function."""
        return None

    def _fits_in_place(self, plan: Plan, arguments: Arguments, outputs: Outputs) -> bool:
        is_addressable = not any(isinstance(view.owner, Converted) for view in outputs.views)
        return is_addressable and all(plan.can_write_in_place(output, arguments) for output in plan.outputs)

    def _planned(
        self, values: Sequence[Any], out: Any, backend: str | None, like: Arguments | None = None
    ) -> tuple[Arguments, Outputs, _Entry]:
        arguments = Arguments()
        kinds = self._signature.key(values, arguments)
        first_output, outputs = len(arguments.values), Outputs(arguments, out)
        if like is not None:
            arguments.library, arguments.device = like.library, like.device
        given = out is None, *((view.dtype, view.shape, view.strides) for view in outputs.views)
        chosen = backends.choose(arguments.device, backend)
        key = kinds, given, arguments.device, chosen
        entry = self._entries.get(key)
        if entry is not None and all(captures.unchanged() for captures in entry.captures):
            return arguments, outputs, entry
        traits = backends.traits_of(chosen, arguments.device)
        graph, fixed = Graph(arguments, Traced, traits), self._code()
        try:
            traced = self._signature.as_arguments(values, graph, fixed)
            storages, structure = self._results(graph, traced, None if out is None else outputs.views, first_output)
        finally:
            graph.is_open = False
        plan = Plan(graph, storages, chosen, self.__name__, self._site)
        watched = Captures() if self._is_elementwise else watch(fixed)
        captures = [*graph.captures.values(), *([watched] if watched else [])]
        entry = _Entry(plan, structure, captures, is_kept=watched is not None and not graph.captured)
        with self._inserting:
            self._entries.pop(key, None)
            if entry.is_kept:
                self._entries[key] = entry
            if len(self._entries) > _MOST_PLANS:
                del self._entries[next(iter(self._entries))]
        return arguments, outputs, entry

    def _results(
        self, graph: Graph, values: Sequence[Any], given: Sequence[View] | None, first: int
    ) -> tuple[list[Storage], Any]:
        with naming_misuse():
            result = self._trace(graph, values)
        arrays = [lift(graph, each, f"a result of {self.__name__}") for each in leaves(result) if each is not None]
        if given is None:
            first = len(graph.arguments.values)
        elif len(given) != len(arrays):
            raise ArgumentError(
                f"`out` has {len(given)} array{'s' * (len(given) != 1)}, but `{self.__name__}` gives {len(arrays)}.",
                "pass an array for each result, in a tuple if there are several.",
            )
        storages = []
        for k, array in enumerate(arrays):
            array = operators.astype(array, array.dtype.concrete)
            if given is None:
                strides = dense_strides(array.shape, memory_order(array.shape, self._layouts(k, array, values)))
            else:
                array, strides = self._fitted(array, given[k]), given[k].strides
            storages.append(Storage(first + k, "out" if len(arrays) == 1 else f"out[{k}]", array.node, strides))
        numbers = iter(storages)
        return storages, map_leaves(lambda each: None if each is None else next(numbers).number, result)

    def _layouts(self, k: int, result: Traced, values: Sequence[Any]) -> list[tuple[int, ...]]:
        """Strides whose order of axes result `k` should take, the most wanted first."""
        return [result.node.layout]

    def _fitted(self, array: Traced, out: View) -> Traced:
        if out.dtype is not array.dtype:
            raise ArgumentError(
                f"`out` has dtype {out.dtype}, but `{self.__name__}` gives {array.dtype} for these arguments.",
                f"pass an `out` of dtype {array.dtype}.",
            )
        if self._is_elementwise:
            with contextlib.suppress(ArgumentError):
                array = views.broadcast_to(array, out.shape)
        if out.shape != array.shape:
            raise ArgumentError(
                f"`out` has shape {out.shape}, but the result has shape {array.shape}.", "pass an `out` of that shape."
            )
        return array


class _Copy(ArrayFunction):
    __name__, _is_elementwise = "copy", True

    def __init__(self) -> None:
        self._prepare(inspect.signature(lambda x: x), {}, Site())

    def _trace(self, graph: Graph, values: Sequence[Any]) -> Any:
        return values[0]


_COPY = _Copy()
