"""Turning the graph's updates back into writes in place.

An update takes over the memory of the array that it changes. Updates run in the order in which they were made, and
just before each, whatever is still needed of the old array is stored. So time and memory go with what is written,
and with what the plain function would have kept anyway.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from lanewise.backends.layout import dense_strides
from lanewise.graph.fusion.grouping import Grouping
from lanewise.graph.fusion.storage import Storage, dense
from lanewise.graph.model.index_maps import Window
from lanewise.graph.model.nodes import Graph, Node
from lanewise.graph.primitives import puts, views
from lanewise.graph.primitives.calls import PythonCall, RoutineCall, callee_of

_KEPT = "a write replaces what it is computed from"


class InPlace:
    def __init__(self, graph: Graph, grouping: Grouping) -> None:
        self._grouping = grouping
        self._updates = [node for node in graph.nodes if node.op == "update"]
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

    def run(self, writes: Mapping[Storage, Storage], results: Mapping[Storage, bool]) -> None:
        """Add all the groups.

        `writes` has each argument that changes, and the same memory with its last value. `results` says of each
        whether its memory is free for any use until the end.
        """
        grouping = self._grouping
        outputs = [last for first, last in writes.items() if not self._changes_in_place(first, last.node)]
        outputs += [each for each, is_free in results.items() if not (is_free and self._is_made_there(each))]
        outputs = [each for each in outputs if each.node.size]
        for each in outputs:
            self._outputs[each.node].append(each)
            if each.is_dense and not each.offset and not callee_of(each.node):
                grouping.dense[each.node] = each
        for update in self._updates:
            self._write(update)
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
        if not all(argument.view(update.args[1], update.attr) for update in chain):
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

    def _write(self, update: Node) -> None:
        grouping, (base, value) = self._grouping, update.args
        is_heir = self._heirs.get(base, update if self._users[base][-1] is update else None) is update
        if not is_heir or update in self._destinations:
            home = None
        elif isinstance(callee_of(base), RoutineCall):
            home = grouping.in_memory(base, "it is written in place")
        else:
            home = self._homes.get(base)
        if home is None:
            home = replace(self._destinations.get(update) or grouping.temporary(base), node=base)
            grouping.store([home])
        else:
            grouping.store([] if home in grouping.now.of(base) else [home])
            if grouping.dense.get(base) is home:
                del grouping.dense[base]
            grouping.store(self._still_needed(update))
        part = home.view(value, update.attr)
        assert part is not None
        if puts.is_partial(value):
            grouping.dense[value] = part
        grouping.store([part])
        home.until = moment = len(grouping.groups)
        self._homes[update] = Storage(home.number, home.name, update, home.strides, home.offset, since=moment)
        grouping.stored[update] = [self._homes[update]]
        grouping.reasons[self._homes[update]] = "a part of it is written in place"
        grouping.needed |= {home, part}

    def _still_needed(self, update: Node) -> list[Storage]:
        """The targets for the values that come from the array before this update, and are used after it."""
        grouping, base = self._grouping, update.args[0]
        targets, pending, seen = list[Storage](), [base], {base}
        while pending:
            node = pending.pop()
            if node is not base and (node.op == "update" or any(map(self._lasts, grouping.now.of(node)))):
                continue
            users = self._users[node]
            targets += self._outputs.get(node, ())
            if node.dtype is not None and users and users[-1].serial > update.serial:
                while node.op == "view" and node.args[0] is not base and node.size > node.args[0].size:
                    node = node.args[0]
                targets += [grouping.in_memory(node, _KEPT)] if node.size else []
                continue
            earlier = [user for user in users if user.serial < update.serial and user not in seen]
            seen.update(earlier)
            pending += earlier
        return targets + [each for each in map(grouping.dense.get, seen) if each in grouping.needed]

    def _lasts(self, storage: Storage) -> bool:
        return storage is self._grouping.dense.get(storage.node)


def _are_laid_out_alike(a: Storage, b: Storage) -> bool:
    return all(n == 1 or x == y for n, x, y in zip(a.node.shape, a.strides, b.strides, strict=True))
