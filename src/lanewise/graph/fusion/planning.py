"""From a trace to a plan: legalize it, group it into kernels, and make each group some steps."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from lanewise.analysis.facts import ALIGNMENT
from lanewise.backends.interface import Backend
from lanewise.errors import ArgumentError, Site
from lanewise.graph.fusion import call_steps
from lanewise.graph.fusion.grouping import PRODUCT, Group, Grouping, copying
from lanewise.graph.fusion.hazards import avoid_hazards
from lanewise.graph.fusion.in_place import InPlace
from lanewise.graph.fusion.legalization import Legalized
from lanewise.graph.fusion.lowering import Binding, Footprint, Lowering
from lanewise.graph.fusion.nests import Nest, nests_of, whole
from lanewise.graph.fusion.storage import Storage
from lanewise.graph.fusion.turning import with_turned_copies
from lanewise.graph.model.nodes import Node, ancestors
from lanewise.graph.model.trace import Output, Trace
from lanewise.graph.primitives import views
from lanewise.graph.primitives.calls import RoutineCall
from lanewise.graph.primitives.maps import on_bits
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.call.function import check_outs
from lanewise.runtime.call.recorder import Recorder
from lanewise.runtime.call.trees import flatten, unflatten
from lanewise.runtime.plan.builder import PlanBuilder, Planned
from lanewise.runtime.plan.steps import ArrayType, Compute, Launch, Note, Operand, Region, Result, Scalar
from lanewise.templates.formula import Placement
from lanewise.templates.products.choice import multiply
from lanewise.templates.products.coded import Coded
from lanewise.templates.products.jobs import Epilogue, Product
from lanewise.templates.schedule import instantiate


def plan(trace: Trace, arguments: Arguments, backend: Backend, name: str, site: Site, broadcasts: bool) -> Planned:
    """With `broadcasts`, a result is stretched to the shape of its `out`.

    If the trace has something to write back, the plan gives a pair: the function's result, and the stored arrays.
    """
    builder, outputs = PlanBuilder(arguments, backend), flatten(trace.results, Output)
    roots = [*(each.node for each in (*outputs.values(), *trace.stored)), *trace.writes.values()]
    graph = Legalized(trace, roots, builder)
    made: dict[Output, int] = {}
    if arguments.outs:
        results = _in_outs(graph, list(outputs.values()), arguments, name, broadcasts)
    else:
        results = _in_new_arrays(graph, list(outputs.values()), builder, "out", made)
    results += _in_new_arrays(graph, trace.stored, builder, "stored", made)
    firsts = {k: graph[trace.spans[k].node if k in trace.spans else trace.parameters[k]] for k in trace.writes}
    writes = {graph.inputs[k]: replace(graph.inputs[k], node=graph[trace.writes[k]]) for k in firsts}

    grouping = Grouping(graph.graph, graph.inputs.values(), len(arguments.values), builder.new_number, builder.traits)
    taken = {overlap.first for overlap in arguments.overlaps(arguments.outs)}
    stored = {each: each.number not in taken for each in results if isinstance(each, Storage)}
    InPlace(graph.graph, grouping).run(writes, stored)
    grouping.prune()
    in_callers = [each for each in (*writes.values(), *stored) if each in grouping.needed and not grouping.is_new(each)]
    returned = [Result(each.number if isinstance(each, Storage) else each) for each in results]
    avoid_hazards(grouping, in_callers, builder.address_of)

    _Steps(builder, grouping, name, site).add_all()
    tree = unflatten(trace.results, outputs, returned[: len(outputs)])
    tree = tree if trace.write_back is None else (tree, returned[len(outputs) :])
    finished = builder.finish(tree, [*trace.written, *arguments.outs])
    captures = [*trace.captures.values(), *builder.captures.values()]
    return Planned(
        finished, captures, trace.sources, trace.retraced is None, sorted(trace.watched), trace.tells_arrays_apart
    )


def _labels(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}[{k}]" for k in range(count)]


def _in_outs(
    graph: Legalized, outputs: Sequence[Output], arguments: Arguments, name: str, broadcasts: bool
) -> list[Storage | int]:
    nodes, wrap = [graph[each.node] for each in outputs], graph.graph.wrap
    for k, number in zip(range(len(nodes) if broadcasts else 0), arguments.outs, strict=False):
        with contextlib.suppress(ArgumentError):
            nodes[k] = views.broadcast_to(wrap(graph.graph, nodes[k]), arguments.view(number).shape).node
    check_outs(name, arguments, [(node.type, node.shape) for node in nodes])
    places = zip(arguments.outs, _labels("out", len(nodes)), nodes, strict=True)
    return [Storage(number, label, node, arguments.view(number).strides) for number, label, node in places]


def _in_new_arrays(
    graph: Legalized, outputs: Sequence[Output], builder: PlanBuilder, stem: str, made: dict[Output, int]
) -> list[Storage | int]:
    """Where each goes, or the number of the array that it is."""
    results: list[Storage | int] = []
    for output, label in zip(outputs, _labels(stem, len(outputs)), strict=True):
        if (number := made.get(output, output.same_as)) is None:
            results.append(storage := Storage(builder.new_number(), label, graph[output.node], output.strides))
            builder.declare(storage.number, storage.region.type)
            made[output] = storage.number
        else:
            results.append(number)
    return results


class _Steps:
    def __init__(self, builder: PlanBuilder, grouping: Grouping, name: str, site: Site) -> None:
        self._builder, self._grouping, self._name, self._site = builder, grouping, name, site
        self._computed: dict[Node, Compute] = {}

    def add_all(self) -> None:
        builder, previous = self._builder, None
        for group in self._grouping.groups:
            for storage in (*group.roots, *group.reads):
                if storage.whole is None:
                    builder.declare(storage.number, storage.region.type)
            note = self._note(group, previous)
            if group.space.products:
                self._multiply(group, note)
            elif group.call is None:
                self._launch_all(group, note)
            elif isinstance(group.call.attr, RoutineCall):
                call_steps.record_routine(builder, group, note)
            else:
                scalars = [self._scalar(arg) for arg in group.call.args if arg.is_scalar]
                builder.steps.append(call_steps.host_call(group, scalars, note))
            previous = group
        # First, so that a scalar that is refused leaves every array as it was.
        builder.steps[:0] = self._computed.values()

    def _launch_all(self, group: Group, note: Note) -> None:
        for nest in nests_of(group, self._builder.traits):
            copies, nest = with_turned_copies(nest, self._grouping.temporary)
            for source, copy in copies:
                self._builder.declare(copy.number, copy.region.type)
                reason = f"{copy.name} is a transposed copy, because {source.name} is read many times against its grain"
                self._launch_all(copying(source, copy), Note("", (), (str(source),), (str(copy),), (reason,)))
            self._builder.steps.append(self._launch(nest, note))
            note = note._replace(reasons=("it takes another part of the same arrays",))

    def _lowered(self, nest: Nest) -> Lowering:
        return Lowering(nest, self._name, self._site, self._builder.arguments.names, self._builder.traits)

    def _launch(self, nest: Nest, note: Note) -> Launch:
        lowered = self._lowered(nest)
        placements = list(map(self._placement, lowered.bindings))
        widths = [
            each.row_width(nest.space.domain.inner) if isinstance(each, Footprint) else 0 for each in lowered.bindings
        ]
        kernel = instantiate(
            lowered.formula,
            nest.space.domain,
            self._builder.traits,
            lowered.turned,
            placements,
            widths,
            nest.space.width,
        )
        schedule = kernel.schedule.describe() + (", with sums down the columns" if nest.space.across else "")
        note = note._replace(schedule=schedule, operations=_operations(lowered.nodes))
        return Launch(kernel.specialization, [*map(self._operand, lowered.bindings), *kernel.sizes], kernel.grid, note)

    def _multiply(self, group: Group, note: Note) -> None:
        lowered, first = self._lowered(whole(group)), group.space.products[0]
        work = Recorder(PRODUCT, self._builder, (), None, note._replace(operations=_operations(lowered.nodes)))
        arrays = [work.array(each.region) for each in group.factors]
        arrays = [x[None] if x.ndim == 2 else x for x in arrays]
        if first.attr.coding:
            arrays[1:] = [Coded(arrays[1], arrays[2], first.attr.coding)]
        products = list(map(Product, arrays[::2], arrays[1::2]))
        epilogue = Epilogue(lowered.formula, list(map(self._operand, lowered.bindings)), group.space.domain)
        work.run(multiply, products, epilogue, first.attr.sums, first.attr.math)

    def _operand(self, binding: Binding) -> Operand:
        if isinstance(binding, Footprint):
            dtype = binding.storage.node.type
            kind = ArrayType(dtype, binding.shape, binding.strides)
            return Region(binding.storage.number, binding.form.offset * dtype.itemsize, kind)
        return self._scalar(binding) if isinstance(binding, Node) else binding

    def _scalar(self, node: Node) -> Operand:
        if node.op != "host":
            return int(node.attr) if node.op == "literal" else Scalar(node.attr)
        for each in ancestors([node], lambda each: () if each in self._computed else each.args):
            if each.op == "host" and each not in self._computed:
                operands = [Scalar(self._computed[x].result) if x.op == "host" else self._scalar(x) for x in each.args]
                self._computed[each] = Compute(on_bits(each), operands, self._builder.new_number())
        return Scalar(self._computed[node].result)

    def _placement(self, binding: Binding) -> Placement | None:
        """As in this call. A later one at another alignment is slower for it, and no less right."""
        if not (isinstance(binding, Footprint) and binding.columns_are_neighbours):
            return None
        storage = binding.storage
        lead = self._builder.address_of(storage.number) % ALIGNMENT // storage.node.type.itemsize
        return Placement(lead + binding.form.offset, binding.strides[:-1])

    def _note(self, group: Group, previous: Group | None) -> Note:
        why, wholes = self._grouping.reasons, dict.fromkeys(each.whole or each for each in group.reads)
        reasons = [f"{each.name} is stored first, because {why[each]}" for each in wholes if each in why]
        if previous is not None and not reasons:
            reasons = [_apart(group, previous)]
        reads, writes = (tuple(map(str, sorted(each, key=lambda x: x.number))) for each in (wholes, group.roots))
        return Note("a call", (group.call.attr.name,) if group.call else (), reads, writes, tuple(reasons))


def _operations(nodes: Sequence[Node]) -> tuple[str, ...]:
    def name(node: Node) -> str:
        if node.op == "product":
            return PRODUCT
        return node.regions[-1] if node.regions else (node.attr.reducer if node.op == "partial" else node.attr).name

    return tuple(dict.fromkeys(name(node) for node in nodes if node.op in ("apply", "reduce", "partial", "product")))


def _apart(group: Group, previous: Group) -> str:
    if group.call is not None or previous.call is not None:
        return "a function that runs kernels of its own fuses with nothing"
    if group.space.products or previous.space.products:
        return "a matrix product shares its kernel only with the elementwise steps after it"
    if any(each.whole for each in (*group.roots, *previous.roots)):
        return "a write to a part of an array is a kernel of its own"
    own, other = map(_extent, (group, previous))
    if own == other:
        return "the kernel before it is full, or has its elements in another order"
    return f"it ranges over {own}, and the kernel before it over {other}"


def _extent(group: Group) -> str:
    outer, columns, inner, _ = group.space.domain
    if columns == 1:
        return f"{outer * inner} elements"
    return f"{outer * inner} rows of {columns}" + (f" that lie {inner} apart" if inner > 1 else "")
