"""From the nodes of one item to those of the batch, in the same graph. What all items share keeps its node."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from lanewise.graph import primitives
from lanewise.graph.batching.rules import RULES, OneAtATime
from lanewise.graph.model.index_maps import Shape
from lanewise.graph.model.nodes import Graph, Node, ancestors
from lanewise.graph.primitives import control, views
from lanewise.graph.primitives.control import Body, Control
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.ir.types import index

_IN_A_LOOP = object()
"""In place of a node that no rule can batch."""
Turn = Callable[[Sequence[Traced]], Sequence[Traced]]


class Batcher:
    """`given` has the nodes to start from: each with its batch, along the first axis, or None if all items share it."""

    def __init__(
        self, graph: Graph, size: int, given: Mapping[Node, Traced | None], replacements: Mapping[Node, Node]
    ) -> None:
        self.graph, self.size, self._replacements = graph, size, replacements
        self._given, self._found = set(given), dict[Node, Any](given)
        self._outside: tuple[Batcher, Body] | None = None

    def inside(self, body: Body, batched: Collection[int]) -> Batcher:
        """For a body, of whose params these differ between items."""
        given = {
            x: self._parameter((self.size, *x.shape), x.type) if k in batched else None
            for k, x in enumerate(body.params)
        }
        inner = Batcher(self.graph, self.size, given, self._replacements)
        inner._outside = self, body
        return inner

    def item_of(self, batch: Traced) -> Traced:
        """A new value that stands for each of the items."""
        item = self._parameter(batch.shape[1:], batch.dtype)
        self._given.add(item.node)
        self._found[item.node] = batch.astype(batch.dtype)
        return item

    def _parameter(self, shape: Shape, dtype: DType) -> Traced:
        return Traced(self.graph, self.graph.node("input", (), shape, dtype.concrete, object()))

    def own(self, node: Node) -> Traced | None:
        """The batch of a node, or None if all items share it."""
        if node not in self._found:
            self._reach([node])
        if (found := self._found[node]) is _IN_A_LOOP:
            raise OneAtATime
        return found  # type: ignore[no-any-return]

    def spread(self, node: Node) -> Traced:
        return self._repeated(node) if (own := self.own(node)) is None else own

    def array(self, node: Node) -> Traced:
        """The same, with a type that memory can hold."""
        x = self.spread(node)
        return x.astype(x.dtype)

    def _repeated(self, node: Node) -> Traced:
        return views.broadcast_to(Traced(self.graph, node), (self.size, *node.shape))

    def arrays(self, nodes: Sequence[Node]) -> list[Traced]:
        found, _ = self.results(nodes)
        return [self.array(node) if x is None else x for node, x in zip(nodes, found, strict=True)]

    def results(self, nodes: Sequence[Node], effect: Node | None = None) -> tuple[list[Traced | None], Node | None]:
        """As `own`, with one loop over the batch for all that need it. Then the last effect of the batch."""
        roots = [*nodes, *filter(None, [effect])]
        self._reach(roots)
        late = [node for node in dict.fromkeys(roots) if self._found[node] is _IN_A_LOOP]
        made = dict(zip(late, self._one_at_a_time(late, effect), strict=True)) if late else {}
        found = [made.get(node, self._found[node]) for node in nodes]
        return found, made[effect].node if effect in made else effect

    def _reach(self, roots: Sequence[Node]) -> None:
        def parents(node: Node) -> Sequence[Node]:
            if node in self._found or self._is_outside(node):
                return ()
            return [self._replacements[node]] if node in self._replacements else node.args

        outer = self.graph.regions
        try:
            for node in ancestors(roots, parents):
                if node not in self._found:
                    self.graph.regions = node.regions
                    self._found[node] = self._batched(node)
        finally:
            self.graph.regions = outer

    def _is_outside(self, node: Node) -> bool:
        return self._outside is not None and node.dtype is not None and self._outside[1].ends_at(node)

    def _batched(self, node: Node) -> Any:
        if self._outside is not None and self._is_outside(node):
            self._given.add(node)
            return self._outside[0].results([node])[0][0]
        if node in self._replacements:
            self._reach([self._replacements[node]])
            return self._found[self._replacements[node]]
        args = [self._found[each] for each in node.args]
        if all(each is None for each in args):
            return None
        if any(each is _IN_A_LOOP for each in args):
            return _IN_A_LOOP
        if node.op == "result":
            made = args[0].get(node.attr)
        else:
            try:
                made = RULES[node.op](self, node)
            except OneAtATime:
                return _IN_A_LOOP
        if made is not None and node in self.graph.checks:
            self.graph.checks[made.node] = self.spread(self.graph.checks[node]).node
        return made

    def _one_at_a_time(self, roots: Sequence[Node], effect: Node | None) -> list[Traced]:
        """The loop starts from what would be costly or wrong to compute again."""

        def is_ready(node: Node) -> bool:
            is_costly = node.op == "product" or (node.op == "result" and node.args[0].op not in ("apply", "custom"))
            return node in self._given or (is_costly and self._found.get(node, _IN_A_LOOP) is not _IN_A_LOOP)

        ready = list(filter(is_ready, ancestors(roots, lambda node: () if is_ready(node) else node.args)))
        params = [node for node in ready if self._found[node] is not None]
        body = Body(0, params, roots, set(ready) - set(params))
        token = roots.index(effect) if effect in roots else None
        return self.looped(params, roots, lambda rows: control.inline(self.graph, body, rows), effect=token)

    def looped(
        self,
        operands: Sequence[Node],
        like: Sequence[Node],
        turn: Turn,
        is_call: bool = False,
        effect: int | None = None,
    ) -> list[Traced]:
        """The batches of what `turn` gives for each item's operands. The result numbered `effect` is a token."""
        graph, batches = self.graph, list(map(self.own, operands))
        count = primitives.literal(graph, self.size, index)
        inits = [
            count if k == effect else primitives.full(graph, (self.size, *x.shape), 0, x.type.concrete)
            for k, x in enumerate(like)
        ]
        if not self.size:
            return [primitives.overrides.tied(x, [each for each in batches if each is not None]) for x in inits]
        start, counter = len(graph.nodes), control.parameter(graph, count.node, True)
        slots = [control.parameter(graph, x.node, k == effect) for k, x in enumerate(inits)]
        rows = [
            Traced(graph, node) if each is None else each[views.Moving(counter)]
            for node, each in zip(operands, batches, strict=True)
        ]
        results = [x if k == effect else control.with_row(slots[k], counter, x) for k, x in enumerate(turn(rows))]
        body = Body(start, [x.node for x in (*slots, counter)], [x.node for x in results])
        graph.forget_since(start)
        rule = Control("loop", count.node, [x.node for x in inits], [body], effect=effect, is_call=is_call)
        return control.results_of(graph, rule)
