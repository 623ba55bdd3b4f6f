"""Running a user's function on stand-ins, and deciding whether its trace may serve another call.

The function is first run on a shadow of Python's state. If it trips a wire there, or does with a captured array what
cannot be traced, that run is undone, and it is run on the real state.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import MethodType
from typing import Any

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.graph.model.nodes import Graph
from lanewise.graph.model.trace import Output
from lanewise.graph.trace.tracing import NotInAdvance, Tracing
from lanewise.ir import DType
from lanewise.numpy_api.array import TracedArray, handle, number, whole_input
from lanewise.numpy_api.cells import InputCell, Inputs
from lanewise.numpy_api.spellings import naming_misuse
from lanewise.numpy_api.stand_ins import Plain
from lanewise.numpy_api.state.changes import Changes
from lanewise.numpy_api.state.guard import Elements, Guard, fetcher, is_held_weakly
from lanewise.numpy_api.state.places import Place, Role
from lanewise.numpy_api.state.reach import Reach
from lanewise.numpy_api.state.shadow import Shadow, Tripped, Tripwire, Type, leading_to
from lanewise.runtime.arrays import library_of
from lanewise.runtime.call.signature import Leaf
from lanewise.runtime.call.trees import Path, item_at, map_leaves, pairs, rebuilt

Run = Callable[[Graph, Callable[..., Any], Sequence[Any]], Any]
"""Calls a function with a value for each of its parameters."""
_MOST_COMPARED_BYTES = 16 << 20


def record(tracing: Tracing, function: Callable[..., Any], name: str, run: Run) -> Tracing:
    constants, classes = [(name, function)], []

    def note_class(container: Any, items: Any) -> None:
        if hasattr(container, "_make"):  # A named tuple may have methods.
            classes.append((type(container).__name__, type(container)))

    call = tracing.call
    call.signature.walk(call.values, lambda x: constants.append((x.name, x.value)) if x.role is None else 0, note_class)
    reach = Reach(constants, classes)
    arrays, impure = reach.having(Role.ARRAY), reach.having(Role.IMPURE)
    reason = reach.unknown or (f"it can reach `{impure[0].name}`, which is not known to be pure" if impure else None)
    obstacle = f"it can reach `{arrays[0].name}` in a way that cannot be traced" if arrays else None
    if (arrays or impure) and not reach.unknown and not leading_to(reach, [*arrays, *impure])[1]:
        attempt = _Attempt(tracing, reach, [*arrays, *impure])
        try:
            return attempt.run(name, run, is_last=False)
        except Tripped as tripped:
            reason = f"it uses `{tripped}`, which is not known to be pure"
        except NotInAdvance:
            raise
        except Exception as error:
            said = str(error).partition("\n")[0].rstrip(".")
            obstacle = f"it uses what it captures in a way that cannot be traced ({said})"
        tracing = tracing.again()
    elements = _elements(arrays)
    tracing.trace.retraced = reason or (obstacle if elements is None else None)
    if tracing.trace.retraced and not tracing.is_real:
        raise NotInAdvance
    return _Attempt(tracing, reach, [], elements or {}).run(name, run, is_last=True)


def _elements(arrays: Sequence[Place]) -> dict[int, Elements] | None:
    """What the arrays hold, if it is cheap to tell at each call that they still do."""
    changing = {id(x.value): x.value for x in arrays if not getattr(library_of(x.value), "is_immutable", False)}
    are_plain = all(type(x) is np.ndarray and not x.dtype.hasobject for x in changing.values())
    if not are_plain or sum(x.nbytes for x in changing.values()) > _MOST_COMPARED_BYTES:
        return None
    return {key: Elements(x) for key, x in changing.items()}


class _Attempt:
    """One run of the function, with something else in each of the `replaced` places."""

    def __init__(
        self, tracing: Tracing, reach: Reach, replaced: Sequence[Place], elements: dict[int, Elements] | None = None
    ) -> None:
        self._tracing, self._reach, self._elements = tracing, reach, elements
        self._inputs, self._handles = Inputs(tracing), dict[int, TracedArray]()
        self._given: list[tuple[str, Path, Any]] = []
        replaced = [*replaced, *(place for place in reach.having(Role.TYPE) if not leading_to(reach, [place])[1])]
        substitutes = {place: self._substitute(place) for place in replaced}
        self._shadow = Shadow(reach, substitutes, leading_to(reach, replaced)[0])

    def _substitute(self, place: Place) -> Any:
        if place.role is not Role.ARRAY:
            return Type if place.role is Role.TYPE else Tripwire(place.name)
        if id(place.value) not in self._handles:
            library, reach = library_of(place.value), self._reach
            assert library is not None
            cell = InputCell(self._inputs, lambda tracing: tracing.capture(place.name, fetcher(reach, place)))
            self._handles[id(place.value)] = handle(cell, Plain(type(place.value), library))
        return self._handles[id(place.value)]

    def run(self, name: str, run: Run, is_last: bool) -> Tracing:
        tracing, trace = self._tracing, self._tracing.trace
        with tracing.opened():
            function, *values = self._stand_ins()
            changes = Changes(self._reach, self._shadow, self._given)
            try:
                with naming_misuse():
                    result = run(tracing.graph, function, values)
                self._finish(name, result, changes)
            except BaseException:
                if is_last and not tracing.is_dry_run:
                    with contextlib.suppress(ArgumentError):
                        changes.collect()  # That takes the stand-ins out, and leaves what the plain function would.
                else:
                    changes.undo()
                raise
            finally:
                self._inputs.close()
        if tracing.is_dry_run:
            changes.undo()
        if trace.retraced is None:
            guard = Guard(self._reach, self._elements)
            trace.captures[id(guard)] = guard
            roots = (place.value for place in self._reach.roots)
            parts = (part for x in roots for part in ((x.__func__, x.__self__) if type(x) is MethodType else (x,)))
            tracing.owners = list(filter(is_held_weakly, parts))
        elif not tracing.is_real:
            raise NotInAdvance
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
                made[k] = (
                    made[repeats[k]] if k in repeats else handle(cell, Plain(leaf.role.class_of(leaf.value), leaf.role))
                )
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
        outputs: dict[int, Output] = {}

        def output(value: Any) -> Output | None:
            if value is None:
                return None
            made, cell = tracing.output(value, f"a result of {name}"), whole_input(value)
            outputs[id(value)] = replace(made, same_as=cell.number) if cell and cell.number in trace.written else made
            return outputs[id(value)]

        trace.results = map_leaves(output, result)
        if self._elements is not None:
            self._check_real_arrays()
        if changed := changes.collect():
            trace.retraced = trace.retraced or f"it changes `{changed}`"
        if changes.are_deferred:
            stored = list(changes.stand_ins.values())
            trace.stored = [outputs.get(id(x)) or tracing.output(x) for x in stored]
            kinds = [None if isinstance(x, TracedArray) else x.__class__ for x in stored]
            trace.write_back = lambda values, arrays: changes.write_back(values, list(map(_as_stored, arrays, kinds)))

    def _check_real_arrays(self) -> None:
        """The function has read and written these unseen."""
        tracing, trace = self._tracing, self._tracing.trace
        for place in self._reach.having(Role.ARRAY):
            if (
                self._elements
                and id(place.value) in self._elements
                and not self._elements[id(place.value)].are_in(place.value)
            ):
                trace.retraced = trace.retraced or f"it changes `{place.name}`"
            if trace.written and (library := library_of(place.value)):
                trace.retraced = trace.retraced or f"it writes an argument, which might overlap `{place.name}`"
                try:
                    view = library.view(place.value, place.name)
                except ArgumentError:  # Then it is not the memory of an argument either.
                    continue
                tracing.refuse_overlap(view, f"`{place.name}`")


def _as_stored(array: Any, kind: type | None) -> Any:
    """A number comes back from the plan as an array with no axes."""
    return array if kind is None else kind(array.item())
