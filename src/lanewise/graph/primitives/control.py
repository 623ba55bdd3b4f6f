"""Loops and branches. Their bodies are nodes of the same graph, which only the control node leads to."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from lanewise.graph.model.nodes import Gradients, Graph, Kind, Node, ancestors
from lanewise.graph.primitives import updates, views
from lanewise.locks import cached_property

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced

_DEEPEST_POSITIONAL = 12


@dataclass(eq=False)
class Body:
    """It computes `results` from `params`, and from the nodes that are older than the serial `start` or in `outer`."""

    start: int
    params: Sequence[Node]
    results: Sequence[Node]
    outer: Collection[Node] = ()

    def ends_at(self, node: Node) -> bool:
        if node in self._params or node.op in ("input", "argument") or node in self.outer:
            return True
        # A view or a position costs nothing where it is used, and an array of its own anywhere else.
        return node.serial < self.start and node.op not in ("view", "shift") and not _is_positional(node)

    @cached_property
    def _params(self) -> frozenset[Node]:
        return frozenset(self.params)

    @cached_property
    def free(self) -> list[Node]:
        """The values from outside that it uses, or that its gradients flow to."""
        found = ancestors(self.results, lambda node: () if self.ends_at(node) else node.args)
        return [node for node in found if self.ends_at(node) and node not in self._params]

    def nodes_for(self, roots: Iterable[Node]) -> list[Node]:
        """What it takes to compute these, from params and free values on."""
        return ancestors(roots, lambda node: () if self.ends_at(node) else node.kind.operands(node))

    def reads(self, k: int) -> list[Node]:
        return [node for node in self.nodes_for([self.results[k]]) if self.ends_at(node)]


def _is_positional(node: Node, depth: int = _DEEPEST_POSITIONAL) -> bool:
    if node.op in ("iota", "literal"):
        return True
    is_plain = node.op in ("apply", "view") or (node.op == "result" and node.args[0].op == "apply")
    return is_plain and depth > 0 and all(_is_positional(arg, depth - 1) for arg in node.args)


class Needs(NamedTuple):
    slots: frozenset[int]
    outer: frozenset[Node]


@dataclass(eq=False)
class Control:
    """Each of its results has a *slot*.

    A loop runs its body `head` times, or until the slot `flag` is false. The body's params are the values of the slots,
    which start as `inits`, and then the counter. A branch runs its first body if `head` is true, and otherwise the
    second. There a slot's init is an array whose memory it may take over. An inline body runs once, on `inits`.
    """

    kind: Literal["loop", "branch", "inline"]
    head: Node | None
    inits: Sequence[Node | None]
    bodies: Sequence[Body]
    flag: int | None = None
    trips: int | None = None
    """The slot that counts the turns of a loop with a flag."""
    effect: int | None = None
    """The slot that the calls which print or raise are chained to."""
    is_call: bool = False
    """Whether it only makes a call for each item of a batch. A backward pass then saves its results, as a call's."""
    _needs: dict[int, Needs] = field(default_factory=dict)

    def needs(self, k: int) -> Needs:
        """What a result depends on. Whatever no result depends on is never computed."""
        if k not in self._needs:
            slots, outer = list(dict.fromkeys([k, k if self.flag is None else self.flag])), {self.head}
            numbers = {param: n for n, param in enumerate(self.bodies[0].params)}
            for slot in slots:
                outer.update([] if self.kind == "inline" else [self.inits[slot]])
                for node in (each for body in self.bodies for each in body.reads(slot)):
                    if node not in numbers or self.kind == "inline":
                        outer.add(self.inits[numbers[node]] if node in numbers else node)
                    elif numbers[node] < len(self.inits) and numbers[node] not in slots:
                        slots.append(numbers[node])
            self._needs[k] = Needs(frozenset(slots), frozenset(filter(None, outer)))
        return self._needs[k]

    def moves(self, k: int) -> bool:
        """Whether a slot's next value may lie in other memory than its last."""
        own = self.bodies[0].params[k] if self.kind == "loop" else self.inits[k]
        for chain in (_chain(body.results[k], body) for body in self.bodies):
            if chain[-1] is not own or any(
                x.args[0].op == "control" and x.op == "result" and x.args[0].attr.moves(x.attr) for x in chain[:-1]
            ):
                return True
        return False


def _chain(node: Node, body: Body) -> list[Node]:
    """An array, and then each earlier value of it, back through the writes that led to it."""
    chain = [node]
    while node.serial >= body.start and node not in body.outer:
        maker = node.args[0] if node.op == "result" else node
        if node.op in ("update", "put"):
            chain.append(node := node.args[0])
        elif maker.op == "launch" and not node.is_scalar:
            chain.append(node := maker.args[node.attr])
        elif maker.op == "control" and maker.attr.kind != "inline" and (init := maker.attr.inits[node.attr]):
            chain.append(node := init)
        else:
            break
    return chain


def parameter(graph: Graph, like: Node, is_scalar: bool) -> Traced:
    op = "argument" if is_scalar else "input"
    return graph.wrap(graph, graph.node(op, (), like.shape, like.dtype, object(), is_scalar=is_scalar))


def results_of(graph: Graph, control: Control) -> list[Traced]:
    given = (control.head, *control.inits, *(node for body in control.bodies for node in body.free))
    node = graph.node("control", tuple(dict.fromkeys(filter(None, given))), (), None, control)
    results = []
    for k, like in enumerate(control.bodies[0].results):
        models = [control.bodies[0].params[k]] if control.kind == "loop" else [x.results[k] for x in control.bodies]
        is_scalar = all(each.is_scalar for each in models)
        results.append(graph.wrap(graph, graph.node("result", (node,), like.shape, like.dtype, k, is_scalar=is_scalar)))
    return results


def branch(condition: Traced, arms: Sequence[Body], effect: int | None = None) -> list[Traced]:
    """`condition` is a scalar, and the arms' results agree in shape and dtype."""
    inits: list[Node | None] = []
    for k in range(len(arms[0].results)):
        roots = (root for arm in arms if (root := _chain(arm.results[k], arm)[-1]) in arm.free and not root.is_scalar)
        inits.append(next((root for root in roots if root not in inits), None))
    return results_of(condition.graph, Control("branch", condition.node, inits, arms, effect=effect))


def inline(graph: Graph, body: Body, values: Sequence[Traced]) -> list[Traced]:
    return results_of(graph, Control("inline", None, [x.node for x in values], [body]))


def loop(
    count: Traced,
    inits: Sequence[Traced],
    turn: Callable[[Traced, list[Traced]], Sequence[Traced]],
    scalars: Collection[int] = (),
) -> list[Traced]:
    """`turn` goes from the counter and the slots' values to their next ones. The host keeps the slots in `scalars`."""
    graph = count.graph
    start, counter = len(graph.nodes), parameter(graph, count.node, True)
    params = [parameter(graph, x.node, k in scalars) for k, x in enumerate(inits)]
    body = Body(start, [x.node for x in (*params, counter)], [x.node for x in turn(counter, params)])
    graph.forget_since(start)
    return results_of(graph, Control("loop", count.node, [x.node for x in inits], [body]))


def with_row(rows: Traced, k: Traced, value: Traced) -> Traced:
    _, steps = views.source_of(rows[views.Moving(k)].node, rows.node)
    return updates.update(rows, steps, value.astype(rows.dtype))


class _Control(Kind, op="control"):
    """A tuple: the slots of the `Control` in `attr`. For fusion it is a call, and updates of what it changes."""

    def gradient(self, node: Node, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int]) -> Gradients:
        from lanewise.graph.grad.control import gradients  # It differentiates the bodies, with all the other kinds.

        found = gradients(inputs[0].graph, node, given, [node.args[k] for k in wanted])
        return {k: found[node.args[k]] for k in wanted if node.args[k] in found}
