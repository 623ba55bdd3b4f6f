"""Running a user's function on stand-ins, and deciding whether its trace may serve another call.

The function is first run on a shadow of Python's state. If it trips a wire there, or does with a captured array what
cannot be traced, that run is undone, and it is run on the real state.
"""

from __future__ import annotations

import contextlib
import itertools
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

import numpy as np

from lanewise.errors import ArgumentError, Error, PerformanceWarning
from lanewise.graph.model.nodes import Graph
from lanewise.graph.trace.tracing import NotInAdvance, Tracing
from lanewise.ir import DType
from lanewise.numpy_api import sparse
from lanewise.numpy_api.array import TracedArray, handle, number
from lanewise.numpy_api.cells import InputCell, Inputs
from lanewise.numpy_api.control.scopes import context
from lanewise.numpy_api.control.snapshots import refuse_changed_copies
from lanewise.numpy_api.outputs import Outputs
from lanewise.numpy_api.spellings import REAL_TARGET, naming_misuse
from lanewise.numpy_api.stand_ins import Plain
from lanewise.numpy_api.state.changes import Changes
from lanewise.numpy_api.state.guard import Elements, Guard, fetcher, is_held_weakly
from lanewise.numpy_api.state.places import Place, Role, Tripped, Tripwire
from lanewise.numpy_api.state.reach import Reach
from lanewise.numpy_api.state.shadow import Shadow, Type, leading_to
from lanewise.runtime.arrays import library_of
from lanewise.runtime.arrays.jax import IsTracer
from lanewise.runtime.arrays.own import is_scalar
from lanewise.runtime.call.call import Call
from lanewise.runtime.call.signature import Leaf
from lanewise.runtime.call.trees import CONTAINERS, Path, item_at, pairs, rebuilt

Run = Callable[[Graph, Callable[..., Any], Sequence[Any]], Any]
"""Calls a function with a value for each of its parameters."""
_MOST_COMPARED_BYTES = 16 << 20
_SLOW_NODES = 300
_WARNED: dict[Any, Any] = {}


class _MayNeedUnrolling(BaseException):
    """A run that has been undone was refused after some turns of a loop had shared a trace."""


def record(tracing: Tracing, function: Callable[..., Any], name: str, run: Run) -> Tracing:
    """A loop that is compiled once hides some things, such as which array a variable ends up with."""

    def unrolling(graph: Graph, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        context().unrolls_all = True
        return run(graph, function, values)

    try:
        return _recorded(tracing, function, name, run)
    except _MayNeedUnrolling as first:
        try:
            return _recorded(tracing.again(), function, name, unrolling)
        except Error:
            raise first.args[0] from None


def _recorded(tracing: Tracing, function: Callable[..., Any], name: str, run: Run) -> Tracing:
    reach = _reach_of(tracing.call, name, function)
    halves = Reach((getattr(each, "__name__", "a half"), each) for each in reach.halves)
    arrays, impure = reach.having(Role.ARRAY), reach.having(Role.IMPURE)
    shared = reach.assigned_with(halves)
    unknown = reach.unknown or (shared and f"it shares `{shared}` with a function of `lw.custom_vjp`")
    reason = unknown or (f"it can reach `{impure[0].name}`, which is not known to be pure" if impure else None)
    obstacle = f"it can reach `{arrays[0].name}` in a way that cannot be traced" if arrays else None
    if (arrays or impure) and not unknown and not leading_to(reach, [*arrays, *impure])[1]:
        try:
            return _Attempt(tracing, reach, halves, [*arrays, *impure]).run(name, run, is_last=False)
        except Tripped as tripped:
            reason = f"it uses `{tripped}`, which is not known to be pure"
        except (NotInAdvance, IsTracer):
            raise
        except Exception as error:
            said = str(error).partition("\n")[0].rstrip(".")
            obstacle = f"it uses what it captures in a way that cannot be traced ({said})"
            reason = reason and obstacle
        tracing = tracing.again()
    elements = _elements(arrays)
    tracing.trace.retraced, tracing.calls_at_once = reason or (obstacle if elements is None else None), bool(shared)
    if tracing.trace.retraced and not tracing.is_real:
        raise NotInAdvance(reason=tracing.trace.retraced)
    try:
        return _Attempt(tracing, reach, halves, [], elements or {}).run(name, run, is_last=True)
    except Error as error:
        if error.message != REAL_TARGET or not arrays or "(" + REAL_TARGET[:-1] in str(obstacle):
            raise
        raise ArgumentError(
            f"{REAL_TARGET} The arrays that `{name}` captures are real, because {reason or obstacle}.", error.fix
        ) from error


def _reach_of(call: Call, name: str, function: Callable[..., Any]) -> Reach:
    constants, classes = [(name, function)], list[tuple[str, Any]]()

    def note_class(container: Any, items: Any) -> None:
        if type(container) not in CONTAINERS:  # It may have methods.
            classes.append((type(container).__name__, type(container)))
        if isinstance(container, defaultdict):
            classes.append(("default_factory", container.default_factory))

    call.signature.walk(call.values, lambda x: constants.append((x.name, x.value)) if x.role is None else 0, note_class)
    return Reach(constants, classes)


def _elements(arrays: Sequence[Place]) -> dict[int, Elements] | None:
    """What the arrays hold, if it is cheap to tell at each call that they still do."""
    changing = {id(x.value): x.value for x in arrays if not getattr(library_of(x.value), "is_immutable", False)}
    are_plain = all(type(x) is np.ndarray and not x.dtype.hasobject for x in changing.values())
    if not are_plain or sum(x.nbytes for x in changing.values()) > _MOST_COMPARED_BYTES:
        return None
    return {key: Elements(x) for key, x in changing.items()}


def _warn_of_slow_trace(tracing: Tracing, name: str) -> None:
    """Tracing a turn takes far longer than NumPy does to run it, which only a trace that is reused makes up for."""
    loops, reason = context().unrolled, tracing.trace.retraced
    if loops and reason and len(tracing.graph.nodes) >= _SLOW_NODES and tracing.is_real and not tracing.is_dry_run:
        file, line, _ = min(loops)
        text = (
            f"`{name}` is traced again at every call, because {reason}. Each turn of this loop is traced for itself, "
            "so the call may be much slower than plain NumPy.\n"
            "Fix: draw the random numbers before the call and pass them in, and read clocks and files outside. "
            "Or put `@lw.fuse` on a function for one turn, and keep the loop outside it."
        )
        warnings.warn_explicit(text, PerformanceWarning, file, line, registry=_WARNED)


class _Attempt:
    """One run of the function, with something else in each of the `replaced` places."""

    def __init__(
        self,
        tracing: Tracing,
        reach: Reach,
        halves: Reach,
        replaced: Sequence[Place],
        elements: dict[int, Elements] | None = None,
    ) -> None:
        self._tracing, self._reach, self._elements = tracing, reach, elements
        self._kept_by_halves = halves.having(Role.ARRAY)
        tracing.copies_results = bool(self._kept_by_halves)
        tracing.has_gradients = sys.modules.get("torch") is None or sys.modules["torch"].is_grad_enabled()
        self._inputs, self._handles = Inputs(tracing), dict[int, TracedArray]()
        self._given: list[tuple[str, Path, Any]] = []
        replaced = [*replaced, *(place for place in reach.having(Role.TYPE) if not leading_to(reach, [place])[1])]
        substitutes = {place: self._substitute(place) for place in replaced}
        self._shadow = Shadow(reach, substitutes, leading_to(reach, replaced)[0])

    def _substitute(self, place: Place) -> Any:
        if place.role is Role.IMPURE and sparse.is_scipys(place.value):
            entries = sparse.Entries(place.value)
            self._tracing.trace.captures[id(entries)] = entries
            return entries.converted
        if place.role is not Role.ARRAY:
            return Type if place.role is Role.TYPE else Tripwire(place.name)
        if id(place.value) not in self._handles:
            library, reach = library_of(place.value), self._reach
            assert library is not None
            cell = InputCell(self._inputs, lambda tracing: tracing.capture(place.name, fetcher(reach, place)))
            cell.needs_gradient = library.has_versions and place.value.requires_grad
            self._handles[id(place.value)] = handle(cell, Plain(type(place.value), library))
        return self._handles[id(place.value)]

    def run(self, name: str, run: Run, is_last: bool) -> Tracing:
        tracing, trace = self._tracing, self._tracing.trace
        with tracing.opened():
            function, *values = self._stand_ins()
            context().is_users = True
            changes = Changes(self._reach, self._shadow, self._given)
            try:
                with naming_misuse():
                    result = run(tracing.graph, function, values)
                if tracing.refusal is not None:
                    raise tracing.refusal
                self._finish(name, result, changes)
                _warn_of_slow_trace(tracing, name)
            except BaseException as error:
                is_undone = not (is_last and (self._elements or trace.retraced))
                if isinstance(error, ArgumentError) and context().has_rolled and is_undone:
                    changes.undo()
                    raise _MayNeedUnrolling(error) from None
                if is_last and not tracing.is_dry_run:
                    with contextlib.suppress(ArgumentError):
                        changes.collect()  # That takes the stand-ins out, and leaves what the plain function would.
                else:
                    changes.undo()
                raise
            finally:
                self._inputs.close()
                tracing.refusal = None
        if tracing.is_dry_run:
            changes.undo()
        if trace.retraced is None:
            guard = Guard(self._reach, self._elements)
            trace.captures[id(guard)] = guard
            roots = (place.value for place in self._reach.roots)
            parts = (part for x in roots for part in ((x.__func__, x.__self__) if type(x) is MethodType else (x,)))
            tracing.owners = list(filter(is_held_weakly, parts))
        elif not tracing.is_real:
            raise NotInAdvance(reason=trace.retraced)
        return tracing

    def _stand_ins(self) -> list[Any]:
        """The function, and then a value for each of its parameters."""
        tracing, arguments = self._tracing, self._tracing.arguments
        traced, roots, numbers = tracing.values(), map(self._shadow.value, self._reach.roots), itertools.count()
        function, made = next(roots), dict[int, Any]()
        tracing.trace.tells_arrays_apart = self._reach.compares_identities
        repeats = arguments.repeats() if self._reach.compares_identities else {}

        def stand_in(leaf: Leaf) -> Any:
            if leaf.role is None:
                return next(roots)
            k, value = next(numbers), item_at(traced, leaf.path)
            if isinstance(leaf.role, DType):
                made[k] = number(value, type(leaf.value))
            else:
                cell = InputCell(self._inputs, lambda _: (k, value))
                cell.read()
                whole = handle(cell, Plain(leaf.role.class_of(leaf.value), leaf.role))
                made[k] = made[repeats[k]] if k in repeats else whole[()] if is_scalar(leaf.value) else whole
            self._given.append((leaf.name, leaf.path, made[k]))
            return made[k]

        values = tracing.call.signature.walk(tracing.call.values, stand_in, rebuilt)
        for k, (name, value) in enumerate(zip(tracing.call.signature.names, values, strict=True)):
            self._note_containers(name, (k,), value)
        return [function, *values]

    def _note_containers(self, name: str, path: Path, value: Any) -> None:
        if issubclass(type(value), tuple | list | dict):
            self._given += [(name, path, value)] if value or not isinstance(value, tuple) else []
            for key, item in pairs(value):
                self._note_containers(f"{name}[{key!r}]", (*path, key), item)

    def _finish(self, name: str, result: Any, changes: Changes) -> None:
        tracing, trace = self._tracing, self._tracing.trace
        self._inputs.finish()
        outputs = Outputs(tracing, name)
        trace.results, control = outputs.results(result), context()
        trace.effect = None if control.effect is None else control.effect.node
        refuse_changed_copies(control)
        self._refuse_unseen_reads(self._kept_by_halves, "a function of `lw.custom_vjp`")
        if self._elements is not None:
            self._check_real_arrays(self._elements)
        changes.refuse_aliases(tracing.call.values)
        if changed := changes.collect():
            trace.retraced = trace.retraced or f"it changes `{changed}`"
        if changes.are_deferred:
            stored = outputs.stored(list(changes.stand_ins.values()))
            trace.stored = [output for output, _ in stored]

            def write_back(values: Sequence[Any], arrays: Sequence[Any]) -> None:
                changes.write_back(values, [make(x) for (_, make), x in zip(stored, arrays, strict=True)])

            trace.write_back = write_back

    def _check_real_arrays(self, elements: dict[int, Elements]) -> None:
        """The function has read and written these unseen."""
        trace, arrays = self._tracing.trace, self._reach.having(Role.ARRAY)
        for place in arrays:
            if id(place.value) in elements and not elements[id(place.value)].are_in(place.value):
                trace.retraced = trace.retraced or f"it changes `{place.name}`"
        self._refuse_unseen_reads(arrays, "it")

    def _refuse_unseen_reads(self, arrays: Sequence[Place], reader: str) -> None:
        """Of arrays that the function's writes might reach."""
        tracing, trace = self._tracing, self._tracing.trace
        for place in arrays if trace.written else ():
            trace.retraced = trace.retraced or f"it writes an array, which might overlap `{place.name}`"
            library = library_of(place.value)
            assert library is not None
            try:
                view = library.view(place.value.detach() if library.has_versions else place.value, place.name)
            except ArgumentError:  # Then it is not the memory of an argument either.
                continue
            tracing.refuse_overlap(view, f"the array that {reader} captures as `{place.name}`")
