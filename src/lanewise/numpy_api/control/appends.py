"""The lists that a loop appends to. With a known number of turns, their new items are the rows of an array."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from lanewise.backends.layout import dense_strides
from lanewise.graph import primitives
from lanewise.graph.primitives import control, joins, scalars, views
from lanewise.graph.trace.operands import lift, read
from lanewise.graph.trace.traced import Traced
from lanewise.lang.captures import MISSING
from lanewise.numpy_api.array import Number, Scalar, TracedArray, array
from lanewise.numpy_api.cells import Listing
from lanewise.numpy_api.control import numbers
from lanewise.numpy_api.control.growing import Growing
from lanewise.numpy_api.control.scopes import context
from lanewise.numpy_api.control.snapshots import Mismatch, Snapshot, arrays_in, containers_in
from lanewise.numpy_api.state import places
from lanewise.runtime.call.trees import flatten, item_at, unflatten


class Uncounted(Mismatch):
    """The number of a list's new items is not known after all."""


class Appends:
    """While the body is traced, such a list holds only the last few items, which it reads and so are carried."""

    def __init__(self, snapshot: Snapshot, before: list[Any], is_counted: bool) -> None:
        self._depths: dict[int, int] = {}
        self._new: dict[int, tuple[Any, ...]] = {}
        now = snapshot.read()
        for k, place in enumerate(snapshot.places):
            if place.access.read is places.contents and id(place.holder) in snapshot.lists:
                variable, depth, is_only_appended = snapshot.lists[id(place.holder)]
                if now[variable] is place.holder and not is_counted:
                    now[variable] = Growing(place.holder)
                    now[k] = now[variable].begin(now[k], depth)
                elif now[variable] is place.holder and is_only_appended:
                    self._depths[k] = min(depth, len(now[k]))
                if type(now[variable]) is Growing:
                    before[variable], before[k] = now[variable], (MISSING,) * len(now[k])
        snapshot.write(now)
        self._old, self._known, self.listing = now, snapshot.known, Listing()
        context().listings.append(self.listing)

    def hidden(self, values: Sequence[Any]) -> list[Any]:
        """The places' values as the loop carries them."""
        return [x[max(len(x) - self._depths[k], 0) :] if k in self._depths else x for k, x in enumerate(values)]

    def taken(self, values: Sequence[Any], may_stop: bool) -> list[Any]:
        """`hidden`, at the end of a turn."""
        self._new = {k: values[k][depth:] for k, depth in self._depths.items() if values[k][depth:]}
        if may_stop and self._new:
            raise Uncounted("it appends to a list, and may end early")
        self._blocks = {k: _blocks(items) for k, items in self._new.items()}
        new = [item for items in self._new.values() for item in items]
        containers = [id(each) for item in new for each in containers_in([item])]
        if len(set(containers) - self._known) < len(containers):
            raise Mismatch("it appends the same list, dict or object again and again")
        # The list gets copies. An array that has another name must then never be written, and nor must its copy.
        named = [x for value in self.hidden(values) for x in arrays_in([value])] + arrays_in(new)
        owners = Counter(x._cell.owner for x in named)
        shared = [x._cell for x in arrays_in(new) if owners[x._cell.owner] > 1 or x._cell.owner.rivals]
        self._shared = {id(x) for x in arrays_in(new) if x._cell in shared}
        for cell in shared:
            self.listing.add(cell)
        return self.hidden(values)

    def slots(self, counter: Traced, count: int) -> list[tuple[Traced, Traced, Traced]]:
        """The first value, the parameter and the next value of each array."""
        self._counter, self._count, slots = counter, count, []
        for block in (block for blocks in self._blocks.values() for _, block in blocks):
            init = primitives.full(block.graph, (count, *block.shape), 0, block.dtype)
            param = control.parameter(block.graph, init.node, False)
            _, steps = views.source_of(param[views.Moving(counter)].node, param.node)
            slots.append((init, param, primitives.update(param, steps, block)))
        return slots

    def extended(self, values: Sequence[Any], histories: Sequence[Traced]) -> list[Any]:
        found, rest = list(values), iter(histories)
        for k in self._depths:
            items = self._new.get(k, ())
            columns: dict[Any, list[Any]] = {}
            for paths, _ in self._blocks.get(k, ()):
                history = next(rest)
                rows = history.reshape(-1, *history.shape[2:])
                for j, path in enumerate(paths):
                    model = item_at(items, path)
                    columns[path] = [self._item(model, rows[turn * len(paths) + j]) for turn in range(self._count)]
            for path, item in flatten(items).items():
                if path not in columns and numbers.is_traced(item):
                    evaluate, dtype = scalars.evaluator(read(item).node), read(item).dtype
                    bits = (evaluate({self._counter.node: turn}) for turn in range(self._count))
                    columns[path] = [item.__class__(scalars.decode(each, dtype)) for each in bits]
            turns = (
                unflatten(items, columns, [each[turn] for each in columns.values()]) for turn in range(self._count)
            )
            found[k] = (*self._old[k], *(item for turn in turns for item in turn))
        return found

    def _item(self, model: Any, value: Traced) -> Any:
        if not isinstance(model, TracedArray):
            number = Scalar(value, model._plain)
            number._python_dtype = read(model).dtype if type(model) is Number else model._python_dtype
            return number
        made = array(value, dense_strides(value.shape), model._plain)
        if id(model) in self._shared:
            self.listing.add(made._cell)
        return made


def _blocks(items: tuple[Any, ...]) -> list[tuple[list[Any], Traced]]:
    """A turn's computed items, stacked by their shapes and types, each stack with their paths."""
    control, alike = context(), dict[Any, dict[Any, Traced]]()
    for path, item in flatten(items).items():
        if isinstance(item, TracedArray):
            if item._cell.owner.born < control.scopes[-1].born:
                raise Mismatch("it appends the same array again and again, and not a `.copy()`")
        elif not numbers.is_traced(item):
            if numbers.kind_of(item) is None and not isinstance(item, str | None):
                raise Mismatch(f"it appends a {type(item).__name__}")
            continue
        elif (node := read(item).node).is_scalar and set(scalars.sources_of(node)) <= {control.scopes[-1].counter}:
            continue
        value = lift(control.graph, item)
        value = value.astype(value.dtype)
        alike.setdefault((value.shape, value.dtype, type(item), path[1:]), {})[path] = value
    return [(list(each), joins.stack(list(each.values()))) for each in alike.values()]
