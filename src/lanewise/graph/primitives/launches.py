"""The launch of a user's kernel. In the graph it gives the new values of the arrays that it writes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from lanewise.backends.interface import Grid
from lanewise.errors import ArgumentError
from lanewise.graph.model.nodes import Gradients, Graph, Kind, Node, Taker
from lanewise.graph.primitives import leaves, maps, tuples, updates
from lanewise.ir import Buffer, walk
from lanewise.ir.instructions import ATOMICS
from lanewise.ir.types import bool_, index
from lanewise.runtime.kernels.specialization import Specialization

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced

TOKEN = -1
"""The number of the result that orders a launch that prints among the other effects."""


@dataclass(frozen=True, eq=False)
class KernelCall:
    """A launch of a user's kernel. Its results are numbered as the operands that they replace."""

    specialization: Specialization
    grid: Grid
    slots: tuple[int, ...]
    """The operand for each of the launch's arguments. An array that is passed twice is one operand."""
    written: tuple[int, ...]
    is_effect: bool = False
    """Then its last operand is the token of the effect before it."""
    twins: WeakKeyDictionary[Graph, tuple[Sequence[Node], dict[int, Node]]] | None = None
    """Shared by the two nodes of a launch that prints: the effect's operands and results, in each graph that has it."""

    @property
    def name(self) -> str:
        return self.specialization.program.name

    def changes(self, k: int) -> bool:
        """Whether a result is made in its operand's memory."""
        return k != TOKEN


def launch(
    specialization: Specialization,
    grid: Grid,
    operands: Sequence[Traced],
    slots: Sequence[int] | None = None,
    token: Traced | None = None,
) -> dict[int, Traced]:
    """The new value of each operand that is written, and with a `token` the next one. No two operands share memory."""
    graph, slots = operands[0].graph, tuple(range(len(operands)) if slots is None else slots)
    written = tuple(sorted({slots[k] for k in specialization.written if operands[slots[k]].size}))
    read = {k for k, param in zip(slots, specialization.program.params, strict=False) if isinstance(param, Buffer)}
    operands = [_in_memory(x) if k in read and k not in written else x for k, x in enumerate(operands)]
    call, args = KernelCall(specialization, grid, slots, written), tuple(x.node for x in operands)
    results: dict[int, Node] = {}
    if token is not None:
        # The values come from a node of their own, so that a backward pass can compute them again without printing.
        call = replace(call, twins=WeakKeyDictionary())
        effect = replace(call, is_effect=True)
        results = _results(graph, graph.node("launch", (*args, token.node), (), None, effect), effect, args)
    results |= _results(graph, graph.node("launch", args, (), None, call), call, args)
    return dict(zip(results, tuples.wrapped(graph, list(results.values())), strict=True))


def _in_memory(x: Traced) -> Traced:
    """An array with no axes may be a number that only the host has."""
    return maps.selected(leaves.literal(x.graph, True, bool_), x, x) if x.node.is_scalar else x


def require_repeatable(specialization: Specialization) -> None:
    """For a launch in a loop or a branch, which a backward pass runs again."""
    instructions = list(walk(specialization.program.body))
    if any(arg.op in ATOMICS for instr in instructions for arg in instr.args):
        raise ArgumentError(
            f"The kernel `{specialization.program.name}` uses what an atomic returns, so a second run may differ. The "
            "gradient of a loop or a branch needs one.",
            "launch it outside branches, and in a loop with a known number of turns, which is then unrolled.",
        )


def _results(graph: Graph, node: Node, call: KernelCall, operands: Sequence[Node]) -> dict[int, Node]:
    found = {k: graph.node("result", (node,), operands[k].shape, operands[k].dtype, k) for k in call.written}
    if call.is_effect:
        found[TOKEN] = graph.node("result", (node,), (), index, TOKEN, is_scalar=True)
    return found


class _Launch(Kind, op="launch"):
    """A tuple. For fusion it is a call of the operands that it only reads, and updates of the others."""

    def gradient_onto(
        self, node: Node, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int], take: Taker
    ) -> Gradients:
        from lanewise.graph.grad.kernels import gradients  # Only a gradient needs the compiler's reverse mode.

        return gradients(node.attr, inputs, given, wanted, take)

    def legalized(self, graph: Graph, node: Node, operands: Sequence[Any]) -> Any:
        call = replace(node.attr, twins=None)  # A body may be planned twice, and its launches are then not one.
        if (twins := node.attr.twins) is not None and not call.is_effect:
            if graph in twins and list(twins[graph][0]) == list(operands):
                return twins[graph][1]
            call = replace(call, specialization=call.specialization.silent)
        kept = tuple(x for k, x in enumerate(operands) if k not in call.written)
        results = _results(graph, graph.node("call", kept, (), None, call), call, operands)
        found = {
            k: updates.wholly(*tuples.wrapped(graph, [operands[k], x])) if call.changes(k) else x
            for k, x in results.items()
        }
        if twins is not None and call.is_effect:
            twins[graph] = operands[:-1], found
        return found
