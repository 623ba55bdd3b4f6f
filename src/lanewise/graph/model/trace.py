"""What tracing a function leaves: a graph, and how it is joined to a call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lanewise.graph.model.index_maps import Shape
from lanewise.graph.model.nodes import Graph, Node, ancestors
from lanewise.lang.captures import Captures
from lanewise.lang.launch_limits import Limit
from lanewise.runtime.plan.builder import Assumption, Source

WriteBack = Callable[[Sequence[Any], Sequence[Any]], None]
"""Finishes a call's changes to Python's state, given the call's values and a real array for each that is stored."""


@dataclass(frozen=True, eq=False)
class Output:
    """An array that a function returns."""

    node: Node
    strides: Shape
    same_as: int | None = None
    """The number of the argument that it is, where the function changes that and returns it."""
    finish: Callable[[Any], Any] | None = None
    """What makes the returned value of the array, such as a Python number or a list of its rows."""


class Span(NamedTuple):
    """The memory under some arguments that overlap, as a flat array that starts `offset` elements after one of them."""

    node: Node
    offset: int


@dataclass(eq=False)
class Trace:
    graph: Graph
    parameters: dict[int, Node] = field(default_factory=dict)
    """What the call's run-time value of each number is. In a backward pass, that may be any node of the forward one."""
    spans: dict[int, Span] = field(default_factory=dict)
    """These take the place of the parameters of their numbers."""
    replacements: dict[Node, Node] = field(default_factory=dict)
    """Nodes to compute in place of others."""
    results: Any = None
    """A tree, with an `Output` for each array."""
    writes: dict[int, Node] = field(default_factory=dict)
    """The last value of each parameter or span that changes."""
    written: set[int] = field(default_factory=set)
    """The arguments through which those are changed."""
    recorded: set[int] = field(default_factory=set)
    """Those that are written other than under `torch.no_grad()`."""
    watched: set[int] = field(default_factory=set)
    """The arguments whose overlaps with others have shaped it."""
    tells_arrays_apart: bool = False
    """Whether it matters that two arguments are one object."""
    stored: list[Output] = field(default_factory=list)
    """The arrays that the function leaves in Python's state."""
    write_back: WriteBack | None = None
    sources: list[Source] = field(default_factory=list)
    captures: dict[int, Captures] = field(default_factory=dict)
    """What else the trace depends on, apart from its arguments."""
    limits: Sequence[Limit] = ()
    """What it takes for granted about the call's scalars."""
    assumptions: list[Assumption] = field(default_factory=list)
    effect: Node | None = None
    """The last of the calls that print or raise. Each depends on the one before it."""
    retraced: str | None = None
    """Why it serves one call only, if it does."""

    def needed_for(self, roots: Iterable[Node], given: Mapping[Node, Any] | None = None) -> list[Node]:
        """The nodes that it takes to compute these from the parameters, or else from what is `given`."""
        known = set(self.parameters.values()) if given is None else given

        def parents(node: Node) -> Sequence[Node]:
            if node in self.replacements:
                return [self.replacements[node]]
            return () if node in known else node.kind.operands(node)

        return ancestors(roots, parents)
