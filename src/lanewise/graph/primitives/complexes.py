"""Complex arrays. One is a single node, which views, updates and takes treat like any other.

All arithmetic is on the two real parts, so it fuses and is differentiated as real arithmetic is. The gradient of a
complex array is PyTorch's: that by the real part, plus i times that by the imaginary part.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from lanewise.backends.layout import dense_strides
from lanewise.graph.model.axes import broadcast_shape
from lanewise.graph.model.index_maps import Space, memory_order
from lanewise.graph.model.nodes import Element, Gradient, Gradients, Graph, Kind, Node
from lanewise.graph.primitives import leaves, maps, scalars, views
from lanewise.ir import DType
from lanewise.ir.fragment import Fragment
from lanewise.ir.types import not_for_complex
from lanewise.lang.promotion import compute_type

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced


def joined(real: Traced, imag: Traced) -> Traced:
    """The complex array with these parts, which are floats, and broadcast."""
    graph, dtype = real.graph, compute_type([real.dtype, imag.dtype])
    shape = broadcast_shape([real.shape, imag.shape], ["real", "imag"])
    args = tuple(views.broadcast_to(x if x.dtype is dtype else x.astype(dtype), shape).node for x in (real, imag))
    if [(x.op, x.attr) for x in args] == [("part", 0), ("part", 1)] and args[0].args == args[1].args:
        return graph.wrap(graph, args[0].args[0])
    layout = dense_strides(shape, memory_order(shape, [x.layout for x in args]))
    is_scalar = all(x.is_scalar for x in args)
    return graph.wrap(graph, graph.node("complex", args, shape, dtype.paired, None, layout, is_scalar))


def part(z: Traced, k: int) -> Traced:
    """The real part for 0, and the imaginary one for 1."""
    graph, node, dtype = z.graph, z.node, z.dtype.part
    if node.op == "complex":
        return graph.wrap(graph, node.args[k])
    if node.op == "literal":
        return graph.wrap(graph, graph.node("literal", (), (), dtype, _bits_of_part(node, k), is_scalar=True))
    return graph.wrap(graph, graph.node("part", (node,), node.shape, dtype, k, node.layout, node.is_scalar))


def parts(z: Traced) -> tuple[Traced, Traced]:
    return part(z, 0), part(z, 1)


def by_parts(function: Callable[..., Traced], *arrays: Traced) -> Traced:
    """A function of real arrays, applied to each part of complex ones."""
    return joined(*(function(*each) for each in zip(*map(parts, arrays), strict=True)))


def by_products(bilinear: Callable[[Traced, Traced], Traced], a: Traced, b: Traced, dtype: DType) -> Traced:
    """A product of real arrays of type `dtype`, for complex ones.

    It is made four times, or twice beside a real operand. With three, a small part would be lost beside a large one.
    """
    p, q = ([each.astype(dtype) for each in (parts(x) if x.dtype.is_complex else [x])] for x in (a, b))
    found = [bilinear(x, y) for x in p for y in q]
    if len(found) == 4:
        found = [found[0] - found[3], found[1] + found[2]]
    return joined(*found) if len(found) == 2 else found[0]


def as_reals(fragment: Fragment, operands: Sequence[Traced]) -> list[Traced]:
    """As a fragment takes them: each real part in its operand's place, and then the imaginary parts."""
    imaginary = [part(x, 1) for x in operands if x.dtype.is_complex]
    if imaginary and len(fragment.program.params) != len(operands) + len(imaginary):
        raise not_for_complex(f"`{fragment.name}`")
    return [*(part(x, 0) if x.dtype.is_complex else x for x in operands), *imaginary]


def packed(fragment: Fragment, results: tuple[Traced, ...]) -> tuple[Traced, ...]:
    """A fragment's results, with each pair as one array."""
    found = list(results)
    for k in reversed(fragment.pairs):
        found[k : k + 2] = [joined(*results[k : k + 2])]
    return tuple(found)


def _bits_of_part(literal: Node, k: int) -> int:
    return int(divmod(literal.attr, 1 << literal.type.part.bits)[1 - k])


def part_on_host(scalar: Node, k: int) -> Node:
    """For a kernel, which takes each part of a scalar as an argument. The node belongs to no graph."""
    dtype, serial = scalar.type.part, scalar.serial + 1
    if scalar.op == "literal":
        return Node("literal", (), (), dtype, _bits_of_part(scalar, k), (), (), serial, True)
    return Node("host", (scalar,), (), dtype, scalars.PARTS[k], (), (), serial, True, scalar.is_late)


class _Complex(Kind, op="complex"):
    """`args` are the real and the imaginary part."""

    def gradient(self, node: Node, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int]) -> Gradients:
        gradient, is_gated = given[0]
        gradient = gradient if gradient.dtype.is_complex else gradient.astype(gradient.dtype.paired)
        return {k: Gradient(part(gradient, k), is_gated) for k in wanted}

    def legalized(self, graph: Graph, node: Node, operands: Sequence[Any]) -> Any:
        if node.is_scalar:
            return graph.node("host", tuple(operands), (), node.dtype, scalars.rule_of(node), is_scalar=True)
        return super().legalized(graph, node, operands)

    def demand(self, element: Element, space: Space, is_root: bool) -> tuple[Element, ...] | str:
        return tuple(Element(arg, element.form) for arg in element.node.args)


class _Part(_Complex, op="part"):
    """A part of `args[0]`: the real one if `attr` is 0, and otherwise the imaginary one."""

    def gradient(self, node: Node, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int]) -> Gradients:
        own = maps.widened(given[0].value)
        both = own, leaves.literal(own.graph, 0, own.dtype)
        return {0: Gradient(joined(*both[:: -1 if node.attr else 1]), True)}

    def legalized(self, graph: Graph, node: Node, operands: Sequence[Any]) -> Any:
        (whole,) = operands
        if whole.is_scalar:
            return graph.node("host", (whole,), (), node.dtype, scalars.rule_of(node), is_scalar=True)
        return part(graph.wrap(graph, whole), node.attr).node
