"""Dequantised weights, which a matrix product reads from their codes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise.backends.layout import dense_strides
from lanewise.graph.model.index_maps import Window
from lanewise.graph.model.nodes import Gradients, Graph, Kind, Node
from lanewise.graph.primitives import views
from lanewise.ir import DType
from lanewise.templates.products.coded import Coding

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced


def dequantized(values: Traced, codes: Traced, scales: Traced) -> Traced:
    """The same values, which are those of `ops.dequantize` for these codes and scales."""
    graph, args = values.graph, (values.node, codes.node, scales.node)
    return graph.wrap(graph, graph.node("dequantized", args, values.shape, values.dtype, None, values.node.layout))


class _Dequantized(Kind, op="dequantized"):
    """`args[0]`. Only a product looks at the codes and the scales that follow it."""

    def operands(self, node: Node) -> Sequence[Node]:
        return node.args[:1]

    inputs = operands

    def gradient(self, node: Node, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int]) -> Gradients:
        return given

    def legalized(self, graph: Graph, node: Node, operands: Sequence[Any]) -> Any:
        return operands[0]


class Weight(NamedTuple):
    """A product's right operand, as whole groups of one dequantised array."""

    codes: Node
    scales: Node
    coding: Coding
    shape: tuple[int, ...]
    window: Window
    """Of the dequantised array. In both, the axis of the groups is last."""

    def part_of(self, graph: Graph, source: Node, each: int) -> Node:
        """The view of the codes or the scales, of which one stands for `each` weights."""
        shape = (*self.shape[:-1], self.shape[-1] // each)
        window = Window(self.window.offset // each, (*(stride // each for stride in self.window.strides[:-1]), 1))
        return views.viewed(graph.wrap(graph, source), [views.Step("window", shape, window)]).node


def weight_in(matrix: Node) -> Weight | None:
    """The quantized weight behind a matrix, if only conversions and views that cut no group lie between them."""
    node, steps, roundings = matrix, list[views.Step](), list[DType]()
    while node.op != "dequantized":
        if node.op == "view":
            steps.insert(0, node.attr)
            node = node.args[0]
        elif node.op == "result" and node.args[0].op == "custom":
            (node,) = node.kind.operands(node)
        elif node.op == "result" and node.args[0].op == "apply" and _converts_floats(node.args[0]):
            roundings.insert(0, node.type)
            (node,) = node.args[0].args
        else:
            return None
    if (window := views.window_of(steps) if steps else Window(0, dense_strides(node.shape))) is None:
        return None
    _, codes, scales = node.args
    group, axes = node.size // scales.size, list(zip(matrix.shape, window.strides, strict=True))
    for along_k in (True, False):
        *others, (length, step) = [*axes[:-2], axes[-1], axes[-2]] if along_k else axes
        strides = [stride * (extent > 1) for extent, stride in others]
        if (step == 1 or length == 1) and not any(each % group for each in (window.offset, length, *strides)):
            coding = Coding(8 * codes.size // node.size, group, (node.type, *roundings), along_k)
            shape = (*(extent for extent, _ in others), length)
            return Weight(codes, scales, coding, shape, Window(window.offset, (*strides, 1)))
    return None


def _converts_floats(node: Node) -> bool:
    fragment = node.attr
    is_plain = all(instr.op in ("param", "cast") and instr.type.is_float for instr in fragment.program.body)
    if not (is_plain and len(node.args) == len(fragment.results) == 1):
        return False
    return {instr.type for instr in fragment.program.body} <= {node.args[0].type, *fragment.dtypes}
