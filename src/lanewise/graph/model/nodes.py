"""The graph of one traced call. Shapes are known, and equal computations are one node."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise.backends.interface import Traits
from lanewise.backends.layout import dense_strides
from lanewise.errors import ArgumentError
from lanewise.graph.model.index_maps import Shape
from lanewise.ir import DType
from lanewise.ir.nodes import MathMode
from lanewise.ir.types import f32, f64, i32, i64
from lanewise.lang.captures import Captures
from lanewise.runtime.call.arguments import Arguments

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """An array, or a tuple of them if it has no dtype.

    op        attr       value
    input     a number   that array of the call's `Arguments`
    argument  a number   that scalar of them
    literal   bits       a scalar. It is passed at run time too, so that other numbers share the code
    host      function   a scalar that Python works out from the scalars `args` before each launch
    view      Window     elements of `args[0]`, counted in row-major order
    iota                 each element's position in row-major order
    take      an axis    `args[0]` along that axis at the indices `args[1]`, which are in range
    apply     Fragment   a tuple: its results for each element of `args`
    reduce    Reducer    a tuple: `args` of shape (outer, columns, inner) combined to (outer, inner)
    partial   Chunks     a tuple: the same for each chunk of the columns, of shape (outer, chunks, inner)
    call      Opaque     a tuple: what a function gives for real arrays
    result    k          item k of a tuple
    """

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

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def type(self) -> DType:
        assert self.dtype is not None, f"{self.op} gives a tuple"
        return self.dtype

    @property
    def is_scalar(self) -> bool:
        return self.op in ("argument", "literal", "host")

    def __repr__(self) -> str:
        return f"<{self.op} {self.serial}: {self.dtype}{list(self.shape)}>"


class Chunks(NamedTuple):
    reducer: Any
    length: int


class Opaque(NamedTuple):
    name: str
    function: Callable[..., Any]
    """It takes real arrays and `backend=`, and gives a tuple of new arrays."""


class Origin(NamedTuple):
    """How a traced value was made, for differentiation. The results of one operation share the object."""

    op: str
    inputs: tuple[Traced, ...]
    attr: Any
    regions: tuple[str, ...]
    serial: int
    """It is greater than those of the inputs' origins."""


class Graph:
    def __init__(self, arguments: Arguments, wrap: type[Traced], traits: Traits | None = None) -> None:
        self.arguments, self.wrap = arguments, wrap
        self.long = i64 if traits is None or traits.has_int64 else i32
        """The type of positions and of integer totals."""
        self.double = f64 if traits is None or traits.has_float64 else f32
        """The type of the means of integers."""
        self.has_accurate_approx_exp2 = traits is not None and traits.has_accurate_approx_exp2
        self.math: MathMode = "accurate"
        self.regions: tuple[str, ...] = ()
        self.nodes: list[Node] = []
        self.names: dict[int, str] = {}
        """Of the arguments, by number."""
        self.captures: dict[int, Captures] = {}
        """What the trace depends on, apart from its arguments."""
        self.captured: dict[int, Traced] = {}
        """The real arrays that the function brought in itself, by id. Such a trace serves one call only."""
        self.is_open = True
        self._origins = 0
        self._known: dict[Hashable, Node] = {}

    def node(
        self,
        op: str,
        args: tuple[Node, ...],
        shape: Shape,
        dtype: DType | None,
        attr: Any = None,
        layout: Shape | None = None,
    ) -> Node:
        self.require_open()
        key = op, args, shape, dtype, attr
        if key not in self._known:
            strides = dense_strides(shape) if layout is None else layout
            self._known[key] = Node(op, args, shape, dtype, attr, strides, self.regions, len(self.nodes))
            self.nodes.append(self._known[key])
        return self._known[key]

    def require_open(self) -> None:
        if not self.is_open:
            raise ArgumentError(
                "A traced array was used after its function had returned.",
                "return it from the fused function, and use the result.",
            )

    def origin(self, op: str, inputs: tuple[Traced, ...], attr: Any = None) -> Origin:
        self._origins += 1
        return Origin(op, inputs, attr, self.regions, self._origins)

    def depend_on(self, captures: Captures) -> None:
        self.captures[id(captures)] = captures

    @contextmanager
    def inside(self, region: str | None, math: MathMode | None = None) -> Iterator[None]:
        outer = self.regions, self.math
        self.regions, self.math = (*self.regions, region) if region else self.regions, math or self.math
        try:
            yield
        finally:
            self.regions, self.math = outer
