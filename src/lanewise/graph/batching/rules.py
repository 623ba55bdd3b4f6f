"""Each kind of node with a leading axis for the batch.

A rule takes the node of one item, of which some operand differs between items. It gives the array with the shape
`(batch.size, *node.shape)`, or for a tuple its items by number. An item that it leaves out is the same for all.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from lanewise.backends.layout import dense_strides
from lanewise.graph import primitives
from lanewise.graph.model.index_maps import Shape, Window, memory_order
from lanewise.graph.model.nodes import Node
from lanewise.graph.primitives import calls, control, tuples, views
from lanewise.graph.primitives.control import Body
from lanewise.graph.trace.traced import Traced

if TYPE_CHECKING:
    from lanewise.graph.batching.batcher import Batcher


class OneAtATime(Exception):
    """The host needs a number of each item, so this node and all that follows from it go in a loop over the batch."""


def _same_kind(batch: Batcher, node: Node, args: Sequence[Node], attr: Any) -> Node:
    shape = (batch.size, *node.shape)
    layout = dense_strides(shape, memory_order(shape, [each.layout for each in args if each.shape == shape]))
    return batch.graph.node(node.op, tuple(args), shape, node.dtype, attr, layout)


def _spread(batch: Batcher, nodes: Sequence[Node]) -> list[Node]:
    return [batch.spread(each).node for each in nodes]


def _apply(batch: Batcher, node: Node) -> Any:
    made = _same_kind(batch, node, _spread(batch, node.args), node.attr)
    return dict(enumerate(tuples.wrapped(batch.graph, tuples.items(batch.graph, made, node.attr.dtypes))))


def _complex(batch: Batcher, node: Node) -> Any:
    make = primitives.complexes.joined if node.op == "complex" else lambda z: primitives.complexes.part(z, node.attr)
    return make(*map(batch.spread, node.args))


def _padded(x: Traced, rank: int) -> Traced:
    """Add axes of size 1 after the batch's, so that `x` broadcasts against items of this rank."""
    return x.reshape(len(x), *[1] * (rank + 1 - x.ndim), *x.shape[1:])


def _steps(size: int, source: Shape, steps: Sequence[views.Step]) -> list[views.Step]:
    made = []
    for kind, shape, window, detail in steps:
        if kind == "transpose":
            detail = (0, *(axis + 1 for axis in detail))
        elif kind == "slice":
            detail = (range(size), *detail)
        strides = (dense_strides((size, *source))[0], *window.strides)
        made.append(views.Step(kind, (size, *shape), Window(window.offset, strides), detail))
        source = shape
    return made


def _view(batch: Batcher, node: Node) -> Any:
    x = batch.spread(node.args[0])
    if node.attr.kind == "broadcast":
        return views.broadcast_to(_padded(x, len(node.shape)), (batch.size, *node.shape))
    return views.viewed(x, _steps(batch.size, node.args[0].shape, [node.attr]))


def _reduce(batch: Batcher, node: Node) -> Any:
    operands, axes = list(map(batch.spread, node.args)), [axis + 1 for axis in node.attr.axes]
    return dict(enumerate(primitives.reduce(node.attr.reducer, operands, axes, keepdims=True)))


def _product(batch: Batcher, node: Node) -> Any:
    """A matrix that the items share is read once, by one product over all their rows."""
    graph, rank, inputs = batch.graph, len(node.shape), node.kind.inputs(node)
    left, right = map(batch.own, inputs)
    a, b = (
        Traced(graph, x) if own is None else _padded(own, rank) for x, own in zip(inputs, (left, right), strict=True)
    )
    with graph.inside(None, node.attr):
        if left is None and rank == 2 and node.shape[1] == 1:
            return primitives.product(b[..., 0], a.T, node.type)[..., None]
        return views.broadcast_to(primitives.product(a, b, node.type), (batch.size, *node.shape))


def _take(batch: Batcher, node: Node) -> Any:
    """Each operand is one broadcast of what it was, so that a shared table's gradient is added up in one array."""
    args = []
    for arg, source in zip(node.args, node.kind.inputs(node), strict=True):
        own = batch.own(source)
        x = Traced(batch.graph, source)[None] if own is None else own
        args.append(views.broadcast_to(x, (batch.size, *arg.shape)).node)
    return Traced(batch.graph, batch.graph.node("take", tuple(args), args[1].shape, node.dtype, node.attr + 1))


def _join(batch: Batcher, node: Node) -> Any:
    return Traced(batch.graph, _same_kind(batch, node, _spread(batch, node.args), node.attr + 1))


def _update(batch: Batcher, node: Node) -> Any:
    if not batch.size:
        return primitives.overrides.tied(batch.spread(node.args[0]), list(map(batch.spread, node.args[:2])))
    args, steps = (*_spread(batch, node.args[:2]), *node.args[2:]), tuple(_steps(batch.size, node.shape, node.attr))
    return Traced(batch.graph, batch.graph.node("update", args, args[0].shape, node.dtype, steps, args[0].layout))


def _put(batch: Batcher, node: Node) -> Any:
    (base, values, places), (steps, axis), graph = node.args, node.attr, batch.graph
    if batch.own(places) is not None:
        return batch.looped(node.args, [node], lambda x: [primitives.put(x[0], steps, x[1], x[2], axis)])[0]
    steps = _steps(batch.size, node.shape, steps)
    return primitives.put(batch.spread(base), steps, batch.spread(values), Traced(graph, places), axis + 1)


def _dequantized(batch: Batcher, node: Node) -> Any:
    return primitives.dequantized(*map(batch.spread, node.args))


def _custom(batch: Batcher, node: Node) -> Any:
    """Batch a node that has its own derivative. That is traced for one item, and batched in its turn."""
    graph, rule = batch.graph, node.attr
    results, inputs = node.args[: rule.results], node.args[rule.results :]
    if any(each.is_scalar for each in results):
        raise OneAtATime
    owns = list(map(batch.own, inputs))

    def backward(*gradients: Traced | None) -> list[Traced | None]:
        found = rule.backward(*(None if each is None else batch.item_of(each) for each in gradients))
        given = [k for k in range(len(inputs)) if found[k] is not None]
        made = dict(zip(given, batch.arrays([found[k].node for k in given]), strict=True))
        for k in given:
            if owns[k] is None:
                made[k] = primitives.combined("add", primitives.widened(made[k]), [0]).reshape(made[k].shape[1:])
        return list(map(made.get, range(len(inputs))))

    sinks = [Traced(graph, x) if own is None else own for x, own in zip(inputs, owns, strict=True)]
    return dict(enumerate(primitives.with_derivative(list(map(batch.spread, results)), sinks, backward, rule.is_gated)))


def _call(batch: Batcher, node: Node) -> Any:
    """A routine, a Python function or a kernel knows nothing of the batch, so it runs once for each item."""
    graph, callee = batch.graph, node.attr
    prints = callee.twins is not None if node.op == "launch" else getattr(callee, "is_effect", False)
    if prints or isinstance(callee, calls.Fetching):
        raise OneAtATime
    if node.op == "call":
        kinds = dict(enumerate(callee.results))
    else:
        kinds = {k: (node.args[k].shape, node.args[k].type) for k in callee.written}

    def results(operands: Sequence[Node]) -> list[Node]:
        maker = graph.node(node.op, tuple(operands), (), None, callee)
        return [graph.node("result", (maker,), shape, dtype, k) for k, (shape, dtype) in kinds.items()]

    def turn(rows: Sequence[Traced]) -> Sequence[Traced]:
        return tuples.wrapped(graph, results([x.node for x in rows]))

    return dict(zip(kinds, batch.looped(node.args, results(node.args), turn, node.op == "call"), strict=True))


def _control(batch: Batcher, node: Node) -> Any:
    """All the items take each turn, or the same arm, together."""
    graph, rule = batch.graph, node.attr
    first, start = rule.bodies[0], len(graph.nodes)
    models = [
        [first.params[k]] if rule.kind == "loop" else [x.results[k] for x in rule.bodies]
        for k in range(len(first.results))
    ]
    arrays = [k for k, each in enumerate(models) if not all(x.is_scalar for x in each)]
    given = {k for k, init in enumerate(rule.inits) if rule.kind != "branch" and batch.own(init) is not None}
    # A gradient reaches every float's slot, and so makes it differ between items too.
    slots = {k for k in arrays if models[k][0].type.is_inexact} | (given if rule.kind == "loop" else set())
    while True:
        params = slots if rule.kind == "loop" else given
        inner = [batch.inside(body, params) for body in rule.bodies]
        found = {
            k
            for each, body in zip(inner, rule.bodies, strict=True)
            for k, x in enumerate(body.results)
            if each.own(x) is not None
        }
        if found <= slots:
            break
        slots |= found
    if rule.flag in slots or not slots <= set(arrays):
        raise OneAtATime
    bodies = [_body(batch, each, body, slots) for each, body in zip(inner, rule.bodies, strict=True)]
    graph.forget_since(start)
    if rule.kind == "branch":
        results = control.branch(Traced(graph, rule.head), bodies, rule.effect)
    else:
        inits = [batch.array(x).node if k in params else x for k, x in enumerate(rule.inits)]
        results = control.results_of(graph, replace(rule, inits=inits, bodies=bodies, _needs={}))
    return {k: results[k] for k in slots}


def _body(outer: Batcher, inner: Batcher, body: Body, slots: set[int]) -> Body:
    params = [x if (own := inner.own(x)) is None else own.node for x in body.params]
    results = [inner.array(x).node if k in slots else x for k, x in enumerate(body.results)]
    free = (views.source_of(own.node)[0] for own in map(outer.own, body.free) if own is not None)
    return Body(body.start, params, results, {*body.outer, *free})


RULES: Mapping[str, Callable[[Batcher, Node], Any]] = {
    "apply": _apply,
    "call": _call,
    "complex": _complex,
    "control": _control,
    "custom": _custom,
    "dequantized": _dequantized,
    "join": _join,
    "launch": _call,
    "part": _complex,
    "product": _product,
    "put": _put,
    "reduce_axes": _reduce,
    "shift": _view,
    "take": _take,
    "update": _update,
    "view": _view,
}
