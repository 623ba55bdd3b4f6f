"""Turning the graph's updates back into writes in place.

An update takes over the memory of the array that it changes. Updates run in the order in which they were made, and
just before each, whatever is still needed of the old array is stored. So time and memory go with what is written,
and with what the plain function would have kept anyway.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lanewise.backends.layout import dense_strides
from lanewise.graph.fusion.grouping import Grouping
from lanewise.graph.fusion.legalization import ControlCall
from lanewise.graph.fusion.storage import Storage, dense
from lanewise.graph.model.index_maps import Window
from lanewise.graph.model.nodes import Graph, Node
from lanewise.graph.primitives import puts, views
from lanewise.graph.primitives.calls import PythonCall, RoutineCall, callee_of
from lanewise.graph.primitives.launches import KernelCall

_IN_PLACE = ControlCall | KernelCall
_KEPT = "a write replaces what it is computed from"
_WRITTEN, _CARRIED = "a part of it is written in place", "a loop, a branch or a kernel changes it"


class InPlace:
    def __init__(self, graph: Graph, grouping: Grouping) -> None:
        self._grouping = grouping
        self._events: dict[Node, list[Node]] = {}
        """In order, the updates, and the calls that make several at once or have effects, each with its updates."""
        for node in graph.nodes:
            if node.op == "update":
                maker, value = node.args[1].args[:1], node.args[1]
                is_its_own = isinstance(callee := callee_of(value), _IN_PLACE) and callee.changes(value.attr)
                self._events.setdefault(maker[0] if is_its_own else node, []).append(node)
            elif node.op == "call" and (isinstance(node.attr, _IN_PLACE) or getattr(node.attr, "is_effect", False)):
                self._events[node] = []
        self._users: dict[Node, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for arg in node.args:
                self._users[arg].append(node)
        self._heirs: dict[Node, Node | None] = {}
        """The update that takes over each node's memory. None where a result is to stay there."""
        self._destinations: dict[Node, Storage] = {}
        """The memory in which a chain of updates starts, where that is a result's."""
        self._homes: dict[Node, Storage] = {}
        self._outputs: dict[Node, list[Storage]] = defaultdict(list)

    def run(self, writes: Mapping[Storage, Storage], results: Mapping[Storage, bool], scalars: Sequence[Node]) -> None:
        """Add all the groups.

        `writes` has each argument that changes, and the same memory with its last value. `results` says of each
        whether its memory is free for any use until the end. The host needs `scalars` afterwards.
        """
        grouping = self._grouping
        outputs = [last for first, last in writes.items() if not self._changes_in_place(first, last.node)]
        outputs += [each for each, is_free in results.items() if not (is_free and self._is_made_there(each))]
        outputs = [each for each in outputs if each.node.size]
        for each in outputs:
            self._outputs[each.node].append(each)
            if each.is_dense and not each.offset and not callee_of(each.node):
                grouping.dense[each.node] = each
        grouping.needed.update(grouping.sources_of(scalars))
        for event, updates in self._events.items():
            if updates:
                self._write(event, updates)
            elif event.attr.is_effect:
                grouping.store(tokens := grouping.sources_of(self._users[event]))
                grouping.needed.update(tokens)
        made_there = [each for each in grouping.dense.values() if each in grouping.needed]
        grouping.needed.update(outputs)
        grouping.store([*outputs, *made_there])

    def _chain(self, node: Node) -> list[Node]:
        """The updates that lead to `node` and can share their memory with it, from the last."""
        chain = []
        while node.op == "update" and node.args[0] not in self._heirs:
            chain.append(node)
            node = node.args[0]
        return chain

    def _changes_in_place(self, argument: Storage, last: Node) -> bool:
        chain = self._chain(last)
        if last is not argument.node and (not chain or chain[-1].args[0] is not argument.node or last in self._heirs):
            return False
        if not all(argument.part(update) for update in chain):
            return False
        self._heirs |= {last: None} | {update.args[0]: update for update in chain}
        self._homes[argument.node] = argument
        return True

    def _is_made_there(self, result: Storage) -> bool:
        """Whether a call or some updates can make the array that `result` is a view of in the result's memory."""
        grouping, node = self._grouping, result.node
        source, steps = views.source_of(node)
        callee = callee_of(source)
        if not node.size or source.size != node.size or source in self._heirs or not (callee or source.op == "update"):
            return False
        if source.is_scalar:
            return False
        home = dense(result.number, result.name, source)
        placed = home.view(node, views.window_of(steps) if steps else Window(0, dense_strides(node.shape)))
        if placed is None or placed.offset or not _are_laid_out_alike(placed, result):
            return False
        # A Python function takes and gives whole arrays, and makes its own.
        if self._is_exposed(source) or (isinstance(callee, PythonCall) and (steps or not grouping.is_new(result))):
            return False
        chain = self._chain(source)
        self._heirs |= {source: None} | {update.args[0]: update for update in chain}
        first = chain[-1].args[0] if chain else source
        if callee or (isinstance(callee_of(first), RoutineCall) and not self._is_exposed(first)):
            home = grouping.dense[first] = replace(home, node=first)
            grouping.needed.add(home)
        else:
            self._destinations[chain[-1] if chain else source] = home
        return True

    def _is_exposed(self, node: Node) -> bool:
        return any(isinstance(user.attr, PythonCall) for user in self._users[node])

    def _write(self, event: Node, updates: Sequence[Node]) -> None:
        """`event` is the one update, or the loop, branch or launch that makes them all."""
        grouping, homes, targets = self._grouping, dict[Node, Storage](), list[Storage]()
        for update in updates:
            home, is_new = self._home_for(update)
            is_blank = is_new and event is not update and views.is_unset(update.args[0])
            targets += [] if is_blank or home in grouping.now.of(update.args[0]) else [home]
            if event is update or not is_new:
                grouping.store(targets)
                if grouping.dense.get(update.args[0]) is home:
                    del grouping.dense[update.args[0]]
                targets = [] if is_new else self._still_needed(update, event.serial + (event is update))
            homes[update] = home
        scalars = grouping.sources_of(event.args if event.op == "call" else event.args[2:])
        grouping.store([*targets, *scalars])
        parts = []
        for update, home in homes.items():
            part = home.part(update)
            assert part is not None
            parts.append(part)
            if event is not update or puts.is_partial(part.node):
                grouping.dense[part.node] = part
            if event is not update:
                home.until = len(grouping.groups)  # No other operand may look at it.
        grouping.store(parts)
        for update, home in homes.items():
            home.until = min(home.until, moment := len(grouping.groups))
            self._homes[update] = Storage(home.number, home.name, update, home.strides, home.offset, since=moment)
            grouping.stored[update] = [self._homes[update]]
            grouping.reasons[self._homes[update]] = _WRITTEN if event is update else _CARRIED
        grouping.needed |= {*homes.values(), *parts, *scalars}

    def _home_for(self, update: Node) -> tuple[Storage, bool]:
        """The memory that an update changes, and whether that is made for it, so that nothing else can need it."""
        grouping, base = self._grouping, update.args[0]
        is_heir = self._heirs.get(base, update if self._users[base][-1] is update else None) is update
        if is_heir and update not in self._destinations and not base.is_scalar:
            if base in self._homes:
                return self._homes[base], False
            stored = grouping.dense.get(base)
            is_spare = stored in grouping.now.of(base) and base not in self._outputs and not self._is_exposed(base)
            if isinstance(callee_of(base), RoutineCall) or (is_spare and not isinstance(callee_of(base), PythonCall)):
                return grouping.in_memory(base, "it is written in place"), False
        return replace(self._destinations.get(update) or grouping.temporary(base), node=base), True

    def _still_needed(self, update: Node, horizon: int) -> list[Storage]:
        """The targets for the values that come from the array before this update, and are used from `horizon` on."""
        grouping, base = self._grouping, update.args[0]
        targets, pending, seen = list[Storage](), [base], {base}
        while pending:
            node = pending.pop()
            if node is not base and (node.op == "update" or any(map(self._lasts, grouping.now.of(node)))):
                continue
            users = [user for user in self._users[node] if user is not update]
            targets += self._outputs.get(node, ())
            if node.is_scalar:
                targets += grouping.sources_of([node])
            elif node.dtype is not None and users and users[-1].serial >= horizon:
                while node.op == "view" and node.args[0] is not base and node.size > node.args[0].size:
                    node = node.args[0]
                targets += [grouping.in_memory(node, _KEPT)] if node.size else []
            else:
                earlier = [user for user in users if user.serial < horizon and user not in seen]
                seen.update(earlier)
                pending += earlier
        return targets + [each for each in map(grouping.dense.get, seen) if each in grouping.needed]

    def _lasts(self, storage: Storage) -> bool:
        return storage is self._grouping.dense.get(storage.node)


def _are_laid_out_alike(a: Storage, b: Storage) -> bool:
    return all(n == 1 or x == y for n, x, y in zip(a.node.shape, a.strides, b.strides, strict=True))
