"""The graph of a traced function. It is pure: a node is a value, and equal computations are one node."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from lanewise.analysis.reachability import reached
from lanewise.backends.interface import Traits
from lanewise.backends.layout import dense_strides
from lanewise.errors import ArgumentError
from lanewise.graph.model.index_maps import IndexMap, Shape, Space
from lanewise.ir import DType
from lanewise.ir.nodes import MathMode
from lanewise.ir.types import f32, f64, i32, i64
from lanewise.lang.captures import Captures
from lanewise.locks import new_lock

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced
    from lanewise.graph.trace.tracing import Tracing

MOST_NODES = 80_000


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """An array, or a tuple of them if it has no dtype. Its `Kind`, in `graph/primitives/`, says what `attr` is."""

    op: str
    args: tuple[Node, ...]
    shape: Shape
    dtype: DType | None
    attr: Any
    layout: Shape
    """The strides that NumPy would give it. They decide the order of results, and of the work."""
    regions: tuple[str, ...]
    serial: int
    """It is greater than those of `args`."""
    is_scalar: bool
    """Whether the host knows its value."""
    is_late: bool = False
    """Whether the host learns that value only from a call's result, and not before any kernel runs."""

    @property
    def kind(self) -> Kind:
        return Kind.by_op[self.op]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def type(self) -> DType:
        assert self.dtype is not None, f"{self.op} gives a tuple"
        return self.dtype

    def __repr__(self) -> str:
        return f"<{self.op} {self.serial}: {self.dtype}{list(self.shape)}>"


class Element(NamedTuple):
    """Which of a node's elements each point of a kernel needs."""

    node: Node
    form: IndexMap


class Gradient(NamedTuple):
    value: Traced
    """It has its array's shape, and any float type: it is rounded to the array's only at the very end."""
    is_gated: bool = False
    """Whether a 0 in it may be a branch not taken, which must give 0 whatever it is multiplied by."""


Gradients = dict[int, Gradient]
"""By the number of a result, or of an input."""
Taker = Callable[[int], Gradient | None]


class Kind:
    """The rules of one kind of node. The function that makes such a node, and finds its shape, stands beside them."""

    by_op: ClassVar[dict[str, Kind]] = {}

    def __init_subclass__(cls, op: str) -> None:
        Kind.by_op[op] = cls()

    def operands(self, node: Node) -> Sequence[Node]:
        """What it is computed from."""
        return node.args

    def inputs(self, node: Node) -> Sequence[Node]:
        """What its gradient flows to."""
        return node.args

    def gradient(self, node: Node, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int]) -> Gradients:
        """The gradients of the wanted inputs, from those of the node's results."""
        raise NotImplementedError

    def gradient_onto(
        self, node: Node, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int], take: Taker
    ) -> Gradients:
        """For a kind that adds in place. It may `take` the gradient that an input has so far, and gives the sum."""
        return self.gradient(node, inputs, given, wanted)

    def legalized(self, graph: Graph, node: Node, operands: Sequence[Any]) -> Any:
        """The same value in the graph that fusion reads: a node, or a tuple of them. `operands` are there already."""
        return graph.node(node.op, tuple(operands), node.shape, node.dtype, node.attr, node.layout, node.is_scalar)

    def demand(self, element: Element, space: Space, is_root: bool) -> tuple[Element, ...] | str:
        """What a kernel over `space` computes this element from, or why it cannot."""
        return ()


MISFIT = "it is reshaped in a way that its strides cannot express"


class Graph:
    """A trace's nodes. Of `traits` it keeps only what changes a function's meaning, such as the number types."""

    def __init__(self, wrap: type[Traced], traits: Traits | None = None) -> None:
        self.wrap = wrap
        self.long = i64 if traits is None or traits.has_int64 else i32
        """The type of positions and of integer totals."""
        self.double = f64 if traits is None or traits.has_float64 else f32
        """The type of the means of integers."""
        self.has_accurate_approx_exp2 = traits is not None and traits.has_accurate_approx_exp2
        self.is_serial = traits is not None and traits.serial_workgroups
        """Whether the target is a CPU. That decides the order in which a long row is added up."""
        self.math: MathMode = "accurate"
        self.regions: tuple[str, ...] = ()
        self.nodes: list[Node] = []
        self.checks: dict[Node, Node] = {}
        """The nodes that only test some indices, each with those indices."""
        self.taken: dict[Node, str] = {}
        """The floats whose values Python has taken out of the graph, each with what took it. No gradient comes back."""
        self.borrowed: list[Callable[[], Any]] = []
        """Weak references to the users' functions that its steps call."""
        self.is_open = True
        self.tracings: list[Tracing] = []
        """The one that is adding to it, if any is. A backward pass is added to the graph of its forward pass."""
        self.lock = new_lock()
        self._known: dict[Hashable, Node] = {}

    @property
    def tracing(self) -> Tracing:
        self.require_open()
        return self.tracings[-1]

    def node(
        self,
        op: str,
        args: tuple[Node, ...],
        shape: Shape,
        dtype: DType | None,
        attr: Any = None,
        layout: Shape | None = None,
        is_scalar: bool = False,
    ) -> Node:
        self.require_open()
        key = op, args, shape, dtype, attr
        if (found := self._known.get(key)) is None:
            if (serial := len(self.nodes)) >= MOST_NODES and self.tracings:
                raise too_long_error()
            strides = dense_strides(shape) if layout is None else layout
            is_late = is_scalar and (op == "result" or any(arg.is_late for arg in args))
            found = Node(op, args, shape, dtype, attr, strides, self.regions, serial, is_scalar, is_late)
            self._known[key] = found
            self.nodes.append(found)
        return found

    def forget_since(self, serial: int) -> None:
        """Later steps make these nodes anew, so that what only a branch computes is never taken for granted."""
        while self._known and next(reversed(self._known.values())).serial >= serial:
            self._known.popitem()

    def require_open(self) -> None:
        if not self.is_open:
            raise escaped_error()

    def depend_on(self, captures: Captures) -> None:
        self.tracing.captures[id(captures)] = captures

    @contextmanager
    def inside(self, region: str | None, math: MathMode | None = None) -> Iterator[None]:
        outer = self.regions, self.math
        self.regions, self.math = (*self.regions, region) if region else self.regions, math or self.math
        try:
            yield
        finally:
            self.regions, self.math = outer


def too_long_error(why: str = "") -> ArgumentError:
    return ArgumentError(
        f"The function's trace would pass the limit of {MOST_NODES:,} steps, with its loops unrolled.{why}",
        "give each turn of the loop the same shapes, as with a mask in place of a slice that grows. Or write the loop "
        "in a kernel, where it may do anything:\n"
        "    @lw.kernel\n"
        "    def substitute(lower, b, x):\n"
        "        for i in range(len(x)):\n"
        "            total = b[i]\n"
        "            for j in range(i):\n"
        "                total -= lower[i, j] * x[j]\n"
        "            x[i] = total / lower[i, i]\n"
        "    substitute(lower, b, x, grid=1)",
    )


def escaped_error() -> ArgumentError:
    return ArgumentError(
        "A traced array was used after its function had returned.",
        "return it from the fused function, and use the result.",
    )


def ancestors(roots: Iterable[Node], parents: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The roots and all that they lead back to, oldest first."""
    return sorted(reached(roots, parents), key=lambda node: node.serial)
