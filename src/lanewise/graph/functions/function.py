"""The call of an array function: trace it once for these shapes, and plan its kernels once for these arrays."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from lanewise import hooks
from lanewise.analysis.facts import ALIGNMENT
from lanewise.errors import ArgumentError, Site
from lanewise.graph.fusion.planning import plan
from lanewise.graph.model.nodes import Graph
from lanewise.graph.trace import autocast
from lanewise.graph.trace.operands import Handle, lifted, read
from lanewise.graph.trace.tracing import Tracing
from lanewise.locks import new_lock
from lanewise.runtime.arrays import library_of
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.call.call import Call
from lanewise.runtime.call.function import Function, execute
from lanewise.runtime.call.signature import Convention, Symbolic
from lanewise.runtime.call.trees import flatten
from lanewise.runtime.plan.builder import Planned, type_of, types_of
from lanewise.runtime.plan.explanation import Explanation, explain
from lanewise.runtime.plan.run import Known

_MOST_KEYS, _MOST_TRACES_ALIKE, _MOST_PLANS = 256, 8, 32
_MOST_CONSTANT_BYTES = 128 << 20


class ArrayFunction(Function):
    """What `lw.elementwise`, `lw.fuse` and the library's ops have in common."""

    def _prepare(
        self,
        parameters: inspect.Signature,
        pins: Mapping[str, Any],
        convention: Convention,
        site: Site = Site(),  # noqa: B008
    ) -> None:
        super()._prepare(parameters, pins, convention)
        self._site, self._inserting = site, new_lock()
        self._entries: dict[Hashable, list[_Entry]] = {}
        self._derived: dict[Hashable, ArrayFunction] = {}
        """Functions that are made from this one, and live as long."""

    def _prepare_as(self, function: ArrayFunction) -> None:
        """Take the name and the parameters of the function that this one is made from."""
        self.__name__, signature = function.__name__, function._signature
        self._prepare(function._bind.signature, signature.pins, signature.convention, function._site)
        self._signature = signature

    def _trace(self, graph: Graph, values: Sequence[Any]) -> Any:
        """The result for a value of each parameter, in which every array and run-time scalar is traced."""
        raise NotImplementedError

    def _record(self, tracing: Tracing) -> Tracing:
        """Trace a whole call. The tracing that it returns is this one, unless it has had to start again."""
        with tracing.opened():
            tracing.finish(self._trace(tracing.graph, self._autocast(tracing.values())), self.__name__)
        return tracing

    def _autocast(self, values: Sequence[Any]) -> Sequence[Any]:
        """For a call that the user makes. Only the library's own functions have rules."""
        return autocast.operands(self.__name__, values) if str(self.__module__).startswith("lanewise.") else values

    def _graph(self) -> Graph | None:
        """The graph that its traces are added to, if they share one."""
        return None

    def _intercept(self, values: tuple[Any, ...], out: Any, backend: str | None) -> Any:
        if traced := flatten((values, out), Symbolic):
            return self._join(next(iter(traced.values())), values, out)
        return hooks.record(self, values, out, backend)

    def _join(self, traced: Symbolic, values: tuple[Any, ...], out: Any) -> Any:
        """Become part of the trace that `traced` is in."""
        graph = read(traced).graph
        given = self._autocast(values) if isinstance(traced, Handle) and out is None else values
        return delivered(traced, self._trace(graph, lifted(graph, self._signature, given)), values, out)

    def _execute(self, call: Call) -> Any:
        call, entry, known = self._traced(call, is_dry_run=False)
        staged = call.arguments.staged_for(call.backend)
        result = execute(call, staged, self._planned(entry, call, staged), self._dispatch, call.backend_name, known)
        if (write_back := entry.trace.write_back) is not None:
            result, stored = result
            write_back(call.values, stored)
        return result

    def explain(self, /, *args: Any, out: Any = None, backend: str | None = None, **kwargs: Any) -> Explanation:
        """The kernels that this call would launch, and why there is each boundary between them. It writes nothing."""
        call, entry, _ = self._traced(Call(self._signature, self._bind(args, kwargs), out, backend), is_dry_run=True)
        planned = self._planned(entry, call, call.arguments.staged_for(call.backend))
        return explain(self.__name__, call.backend.name, planned.plan, entry.trace.retraced)

    def _traced(self, call: Call, is_dry_run: bool, kind: type[Tracing] = Tracing) -> tuple[Call, _Entry, Known | None]:
        """The call, to which the arrays that the function captures have been added, and its trace."""
        key, count = (call.key(), call.backend.name), len(call.arguments.values)
        for entry in self._entries.get(key, ()):
            if entry.serves(call.arguments):
                return call, entry, None
            call = call if len(call.arguments.values) == count else call.again()
        tracing = self._record(kind(call, self._graph(), is_dry_run=is_dry_run))
        entry = _Entry(tracing)
        if tracing.trace.retraced is None:
            entry.alarms = [weakref.ref(owner, lambda _: self._forget(key)) for owner in tracing.owners]
            self._keep(key, entry)
        return tracing.call, entry, tracing.known

    def _keep(self, key: Hashable, entry: _Entry) -> None:
        with self._inserting:
            self._entries[key] = [entry, *self._entries.pop(key, ())][:_MOST_TRACES_ALIKE]
            older, nbytes = list(self._entries.items())[-2::-1], entry.nbytes
            for count, (other, entries) in enumerate(older, 2):
                nbytes += sum(each.nbytes for each in entries)
                if nbytes > _MOST_CONSTANT_BYTES:
                    self._forget(other)  # Its replays hold the constants too.
                elif count > _MOST_KEYS:
                    self._entries.pop(other, None)

    def _forget(self, key: Hashable) -> None:
        """The collector calls this, at any moment, so it takes no lock."""
        self._entries.pop(key, None)
        self._dispatch.clear()

    def _planned(self, entry: _Entry, call: Call, staged: Arguments) -> Planned:
        trace = entry.trace
        call.arguments.require(trace.limits)
        for number in trace.written:
            staged.require_writable(number)
        types = types_of(staged)
        alignments = tuple([staged.view(k).address % ALIGNMENT for k, kind in enumerate(types) if kind])
        key = types, alignments, staged.overlaps([*sorted(trace.written), *staged.outs])
        planned = entry.plans.get(key)
        if planned is None or not all(each.unchanged() for each in planned.captures):
            broadcasts = self._signature.convention is Convention.ELEMENTWISE
            planned = plan(trace, staged, call.backend, self.__name__, self._site, broadcasts)
            entry.plans = dict([*entry.plans.items(), (key, planned)][-_MOST_PLANS:])
        return planned


class _Entry:
    """A trace, what a later call must share with the one that made it, and its plans."""

    def __init__(self, tracing: Tracing) -> None:
        self.trace = tracing.trace
        self.plans: dict[Hashable, Planned] = {}
        self.alarms: list[weakref.ref[Any]] = []
        self._facts = self._facts_of(tracing.arguments)
        self.nbytes = tracing.constant_bytes

    def serves(self, arguments: Arguments) -> bool:
        """This may add the captured arrays to `arguments`, whatever the answer."""
        if not all(each.unchanged() for each in self.trace.captures.values()):
            return False
        if not all(holds(*(arguments.values[k] for k in positions)) for positions, holds in self.trace.assumptions):
            return False
        try:
            for name, fetch in self.trace.sources:
                library = library_of(array := fetch())
                assert library is not None
                arguments.add_array(name, array, library)
        except ArgumentError:  # A new trace may do without this array, and otherwise says what is wrong.
            return False
        return self._facts_of(arguments) == self._facts

    def _facts_of(self, arguments: Arguments) -> tuple[Any, ...]:
        trace, count = self.trace, len(arguments.values)
        sources = [type_of(arguments.view(k)) for k in range(count - len(trace.sources), count)]
        overlaps = [each for each in arguments.overlaps(sorted(trace.watched)) if each.second not in arguments.outs]
        return sources, overlaps, trace.tells_arrays_apart and arguments.repeats()


def trace_in_advance(function: ArrayFunction, values: tuple[Any, ...]) -> Tracing:
    """For arrays that have no memory. It raises `NotInAdvance` if the trace would serve one call only."""
    return function._record(Tracing(Call(function._signature, values), function._graph(), False, is_dry_run=True))


def delivered(traced: Symbolic, results: Any, operands: Sequence[Any], out: Any) -> Any:
    """The results of an op inside a trace, as the kind of value that its caller has."""
    if isinstance(traced, Handle):
        return traced.__lanewise_results__(results, operands, out)
    assert out is None, "the library's values do not change"
    return results
