"""The items of a node that has several results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lanewise.graph.model.index_maps import Space
from lanewise.graph.model.nodes import Element, Graph, Kind, Node
from lanewise.graph.primitives import reductions
from lanewise.ir import DType

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced

OTHER_ROWS = "it is a reduction whose results are used outside the rows that they come from"


def items(graph: Graph, node: Node, dtypes: Sequence[DType]) -> tuple[Node, ...]:
    """For results that all have the node's own shape."""
    return tuple(graph.node("result", (node,), node.shape, dtype, k, node.layout) for k, dtype in enumerate(dtypes))


def wrapped(graph: Graph, nodes: Sequence[Node]) -> tuple[Traced, ...]:
    return tuple(graph.wrap(graph, node) for node in nodes)


class _Result(Kind, op="result"):
    """Item `attr` of a tuple."""

    def operands(self, node: Node) -> Sequence[Node]:
        maker = node.args[0]
        if maker.op == "control":
            return list(maker.attr.needs(node.attr).outer)
        return [maker.args[node.attr]] if maker.op == "custom" else node.args

    def legalized(self, graph: Graph, node: Node, operands: Sequence[Any]) -> Any:
        return operands[0] if node.args[0].op == "custom" else operands[0][node.attr]

    def demand(self, element: Element, space: Space, is_root: bool) -> tuple[Element, ...] | str:
        maker = element.node.args[0]
        if maker.op == "call":
            return f"`{maker.attr.name}` runs kernels of its own"
        if maker.op in ("reduce", "partial") and space.products:
            return "a matrix product's kernel makes no reductions"
        if maker.op == "partial" and not is_root:
            return "a long reduction is shared among workgroups, and all their partial results must be there first"
        if maker.op == "reduce" and not space.reduces(maker.args[0].shape, element.form):
            if not reductions.is_short(maker) or reductions.first_column(maker, element.form) is None:
                return OTHER_ROWS
        return (Element(maker, element.form),)
