"""Writing to a part of an array. In the graph that gives a new array, and fusion makes it a write in place again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lanewise.backends.layout import dense_strides
from lanewise.graph.model.index_maps import Space, Window
from lanewise.graph.model.nodes import MISFIT, Element, Gradient, Gradients, Graph, Kind, Node
from lanewise.graph.primitives import maps, tuples, views

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced


def update(base: Traced, steps: Sequence[views.Step], value: Traced) -> Traced:
    """`base` with `value` in the view that `steps` lead to. It has that view's shape, and the same dtype."""
    graph = base.graph
    if not value.size:
        return base
    if value.size == base.size and all(step.kind != "window" for step in steps):
        shapes = [base.shape, *(step.shape for step in steps)]
        for step, shape in zip(reversed(steps), reversed(shapes[:-1]), strict=True):
            value = views.undone(value, step, shape)
        return value
    node = graph.node("update", (base.node, value.node), base.shape, base.dtype, tuple(steps), base.node.layout)
    return graph.wrap(graph, node)


def overwritten(base: Traced, value: Traced) -> Traced:
    """`value`, in the memory of `base`. It is written in its turn among the updates, and not when first needed."""
    graph, whole = base.graph, views.Step("reshape", base.shape, Window(0, dense_strides(base.shape)))
    node = graph.node("update", (base.node, value.node), base.shape, base.dtype, (whole,), base.node.layout)
    return graph.wrap(graph, node) if base.size else base


def in_windows(base: Traced, steps: Sequence[views.Step], value: Traced) -> Traced:
    """An update as fusion reads it. Where one window cannot express the steps, it is several."""
    graph = base.graph
    if (window := views.window_of(steps)) is not None:
        node = graph.node("update", (base.node, value.node), base.shape, base.dtype, window, base.node.layout)
        return graph.wrap(graph, node)
    first = steps[0]
    inner = in_windows(views.viewed(base, [first]), steps[1:], value)
    is_whole = inner.size == base.size and first.kind != "window"
    return views.undone(inner, first, base.shape) if is_whole else in_windows(base, [first], inner)


class _Update(Kind, op="update"):
    """`args[0]` with `args[1]` in the view that `attr` describes: by its steps, and for fusion as one `Window`."""

    def gradient(self, node: Node, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int]) -> Gradients:
        gradient, is_gated = given[0]
        of_value = views.viewed(gradient, node.attr)
        zeros = maps.full(gradient.graph, of_value.shape, 0, gradient.dtype)
        found = Gradient(update(gradient, node.attr, zeros), True), Gradient(of_value, is_gated)
        return {k: found[k] for k in wanted}

    def legalized(self, graph: Graph, node: Node, operands: Sequence[Any]) -> Any:
        base, value = tuples.wrapped(graph, operands)
        return in_windows(base, node.attr, value).node

    def demand(self, element: Element, space: Space, is_root: bool) -> tuple[Element, ...] | str:
        return MISFIT
