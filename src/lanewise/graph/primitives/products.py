"""Matrix products."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanewise.backends.layout import dense_strides
from lanewise.graph.model.index_maps import Shape, Space, Window, composed
from lanewise.graph.model.nodes import Element, Gradient, Gradients, Graph, Kind, Node
from lanewise.graph.primitives import complexes, maps, overrides, quantized, reductions, tuples, views
from lanewise.ir import DType, Emitter, Instr
from lanewise.ir.fragment import Fragment
from lanewise.ir.nodes import MathMode
from lanewise.ir.types import as_dtype, bf16, f16, f32, i32
from lanewise.templates.products.coded import Coding

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced

_SMALL = 8


class Method(NamedTuple):
    """How a product of the legalized graph is made."""

    math: MathMode
    sums: DType
    coding: Coding | None
    """If there is one, the right operand's codes and scales stand in its place."""


def result_type(a: DType, b: DType) -> DType:
    """NumPy's, where bf16 promotes as f16 does, and an 8-bit float as f32 does."""
    a, b = (f32 if x.is_float and x.bits == 8 else x for x in (a, b))
    stand_in = {bf16: f32 if f16 in (a, b) else f16}
    result = as_dtype(np.promote_types(stand_in.get(a, a).numpy, stand_in.get(b, b).numpy))
    return bf16 if result is f16 and bf16 in (a, b) else result


def _sum_type(node: Node) -> DType:
    """What a product is added up in: the operands' wide type, or the result's if that is a wider one of its kind."""
    a, b = (arg.type for arg in node.args)
    wide = result_type(a, b).widened
    if node.type.is_float and not wide.is_float:
        # Integer sums are exact and have tensor cores, but must not wrap.
        greatest = node.args[0].shape[-1] * max(-a.min, a.max) * max(-b.min, b.max)
        return i32 if greatest <= i32.max else node.type.widened
    return node.type if node.type.bits > wide.bits and node.type.is_float == wide.is_float else wide


def product(a: Traced, b: Traced, dtype: DType | None = None) -> Traced:
    """The matrix product of shapes (..., M, K) and (..., K, N), whose batch axes broadcast."""
    graph, batch = a.graph, np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape, dtype = (*batch, a.shape[-2], b.shape[-1]), dtype or result_type(a.dtype, b.dtype)
    if dtype.is_complex or a.dtype.is_complex or b.dtype.is_complex:
        return _by_real_products(a, b, dtype)
    if not (a.size and b.size):
        return overrides.tied(maps.full(graph, shape, 0, dtype), [a, b])
    if math.prod(b.shape[:-2]) == 1 and _has_even_rows(a.node):
        a, b, batch = a.reshape(-1, a.shape[-1]), b.reshape(b.shape[-2:]), ()
    args = tuple(views.broadcast_to(x, (*batch, *x.shape[-2:])).node for x in (a, b))
    node = graph.node("product", args, (*batch, a.shape[-2], b.shape[-1]), dtype, graph.math)
    return graph.wrap(graph, node).reshape(shape)


def _by_real_products(a: Traced, b: Traced, dtype: DType) -> Traced:
    part = result_type(result_type(a.dtype, b.dtype), dtype).part
    if 1 in (a.shape[-2], b.shape[-1]):  # With a vector, memory is the limit, and a plain sum reads the matrix once.
        left, right = (x.astype(part.paired if x.dtype.is_complex else part) for x in (a, b))
        total = reductions.combined("add", left[..., None] * right[..., None, :, :], [-2 % (max(a.ndim, b.ndim) + 1)])
        return total[..., 0, :].astype(dtype)
    return complexes.by_products(product, a, b, part).astype(dtype)


def _has_even_rows(node: Node) -> bool:
    """Whether the rows of all its matrices are one matrix, without a copy."""
    shape = node.size // node.shape[-1], node.shape[-1]
    return composed(shape, Window(0, dense_strides(shape)), node.shape, Window(0, node.layout)) is not None


def can_share_a_kernel(first: Node, second: Node) -> bool:
    """Whether two products have an operand in common, and would each get the same kernel alone."""
    if first.attr.coding:  # Its time goes on decoding, which two products cannot share.
        return False
    kinds = [(x.attr, *((each.shape, each.dtype) for each in (x, *x.args))) for x in (first, second)]
    return kinds[0] == kinds[1] and any(x is y for x, y in zip(first.args, second.args, strict=True))


def is_turned(matrix: Traced) -> bool:
    """Whether it is laid out as the transpose of a plain matrix is."""
    row_step, column_step = matrix.node.layout[-2:]
    return min(matrix.shape[-2:]) > 1 and 0 < abs(row_step) < abs(column_step)


def _laid_out_as(matrix: Traced, p: Traced, q: Traced) -> Traced:
    """`_inner_product`. For `w.T` it is made as the transpose of another, which is then laid out as `w` is."""
    *batch, rows, columns = matrix.shape
    if is_turned(matrix) and not quantized.weight_in(q.node):  # Only a right operand is read from its codes.
        return _inner_product(q, p, (*batch, columns, rows)).mT
    return _inner_product(p, q, matrix.shape)


def _inner_product(p: Traced, q: Traced, shape: Shape) -> Traced:
    """The transpose of `p` times `q`, added up over the batch axes along which an array of `shape` was broadcast."""
    if math.prod(shape[:-2]) == 1 and p.shape[:-2] == q.shape[:-2]:
        # The batch joins the sum, so a weight's gradient is never stored once for each item.
        p, q = (x.reshape(-1, x.shape[-1]) for x in (p, q))
    found = product(p.mT, q)
    if found.size > math.prod(shape):
        padded = (1,) * (found.ndim - len(shape)) + shape
        axes = [axis for axis, extent in enumerate(padded) if extent != found.shape[axis]]
        found = reductions.combined("add", maps.widened(found), axes)
    return found.reshape(shape)


def _before_broadcast(node: Node) -> Node:
    is_repeated = node.op == "view" and node.attr.kind == "broadcast" and node.args[0].shape[-2:] == node.shape[-2:]
    return node.args[0] if is_repeated else node


@functools.cache
def _add_product(dtype: DType, is_first: bool) -> Fragment:
    def body(out: Emitter, x: Instr, y: Instr, *total: Instr) -> Instr:
        start = total[0] if total else out.const(0, dtype)
        return out.op("fma", x, y, start) if dtype.is_float else out.op("add", out.op("mul", x, y), start)

    return Fragment.build("matmul", (dtype,) * (3 - is_first), body)


def _unrolled(a: Traced, b: Traced, sums: DType) -> Traced:
    """A product by a tiny matrix, as elementwise steps, which fuse with all around them."""
    total: tuple[Traced, ...] = ()
    for k in range(a.shape[-1]):
        total = maps.apply(_add_product(sums, not total), (a[..., k : k + 1], b[..., k : k + 1, :], *total))
    return total[0]


class _Product(Kind, op="product"):
    """`args` of shapes (*batch, M, K) and (*batch, K, N), multiplied in the math mode `attr`. No size is 0."""

    def operands(self, node: Node) -> Sequence[Node]:
        weight = quantized.weight_in(node.args[1])
        return node.args if weight is None else (node.args[0], weight.codes, weight.scales)

    def legalized(self, graph: Graph, node: Node, operands: Sequence[Any]) -> Any:
        if weight := quantized.weight_in(node.args[1]):
            (a, codes, scales), coding = operands, weight.coding
            operands = a, weight.part_of(graph, codes, 8 // coding.bits), weight.part_of(graph, scales, coding.group)
        elif max(node.args[1].shape[-2:]) <= _SMALL and node.attr != "portable":
            left, right = tuples.wrapped(graph, operands)
            return _unrolled(left, right, _sum_type(node)).astype(node.type).node
        method = Method(node.attr, _sum_type(node), weight.coding if weight else None)
        return graph.node(node.op, tuple(operands), node.shape, node.dtype, method, node.layout)

    def inputs(self, node: Node) -> Sequence[Node]:
        return [_before_broadcast(arg) for arg in node.args]

    def gradient(self, node: Node, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int]) -> Gradients:
        (gradient, is_gated), (a, b) = given[0], inputs
        if a.dtype is b.dtype is node.type:  # A fused step may have left it wider, and too wide for tensor cores.
            gradient = gradient.astype(node.type)
        factors = (a, gradient.mT, b.mT), (b, a, gradient)
        with a.graph.inside(None, node.attr):
            return {k: Gradient(_laid_out_as(*factors[k]), is_gated) for k in wanted}

    def demand(self, element: Element, space: Space, is_root: bool) -> tuple[Element, ...] | str:
        is_made_here = element.node in space.products and element.form == space.elements
        return () if is_made_here else "it is a matrix product, and is used by more than plain elementwise steps"
