"""From groups to the steps of a plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lanewise.analysis.facts import ALIGNMENT
from lanewise.errors import Site
from lanewise.graph.fusion import call_steps, control_steps
from lanewise.graph.fusion.double_buffering import double_buffer, with_exchanges
from lanewise.graph.fusion.grouping import PRODUCT, Group, Grouping, copying
from lanewise.graph.fusion.hazards import Memory, avoid_hazards
from lanewise.graph.fusion.in_place import InPlace
from lanewise.graph.fusion.legalization import ControlCall, Legalized
from lanewise.graph.fusion.lowering import Binding, Footprint, Lowering
from lanewise.graph.fusion.nests import Nest, nests_of, whole
from lanewise.graph.fusion.storage import Storage
from lanewise.graph.fusion.turning import with_turned_copies
from lanewise.graph.model.nodes import Node, ancestors
from lanewise.graph.model.trace import Trace
from lanewise.graph.primitives.calls import Fetching, RoutineCall
from lanewise.graph.primitives.launches import KernelCall
from lanewise.graph.primitives.scalars import as_step
from lanewise.runtime.call.recorder import Recorder
from lanewise.runtime.plan.builder import PlanBuilder
from lanewise.runtime.plan.steps import ArrayType, Compute, Fetch, Launch, Move, Note, Operand, Region, Scalar, Swap
from lanewise.templates.formula import Placement
from lanewise.templates.products.choice import multiply
from lanewise.templates.products.coded import Coded
from lanewise.templates.products.jobs import Epilogue, Product
from lanewise.templates.schedule import instantiate


class Emission:
    """Adds the steps of one graph, which is a call's or a body's, to the builder's present list."""

    def __init__(self, trace: Trace, builder: PlanBuilder, name: str, site: Site) -> None:
        self.graph, self._trace, self._builder, self._name, self._site = (
            Legalized(trace, builder),
            trace,
            builder,
            name,
            site,
        )
        self._computed: dict[Node, int] = {}
        self._early: list[Compute] = []

    def nested(self) -> Emission:
        return Emission(self._trace, self._builder, self._name, self._site)

    def emit(
        self,
        writes: Mapping[Storage, Storage],
        results: Mapping[Storage, bool],
        scalars: Sequence[Node],
        repeated: Sequence[Storage] = (),
    ) -> list[Operand]:
        """It gives an operand for each of the scalars. `repeated` may get twins, and the rest are for `InPlace.run`."""
        builder, graph, previous = self._builder, self.graph, None
        count = len(builder.arguments.values)
        grouping = self._grouping = Grouping(
            graph.graph, graph.inputs.values(), count, builder.new_number, builder.traits
        )
        InPlace(graph.graph, grouping).run(writes, results, scalars)
        grouping.prune()
        outputs = [*writes.values(), *(each for each in results if not grouping.is_new(each))]
        self.twins = double_buffer(grouping, repeated, Memory(grouping, (), builder.address_of), builder.traits)
        for twin in self.twins.values():
            builder.declare(twin.number, twin.region.type)
        avoid_hazards(grouping, [each for each in outputs if each in grouping.needed], builder.address_of)
        grouping.groups = with_exchanges(grouping.groups, [*writes.values()], graph.inputs.values(), builder)
        for group in grouping.groups:
            for storage in (*group.roots, *group.reads):
                while storage.whole is not None:
                    storage = storage.whole
                if not self._is_number(storage):
                    builder.declare(storage.number, storage.region.type)
            self._add(group, self._note(group, previous))
            previous = group
        operands = list(map(self.scalar, scalars))
        # First, so that a scalar that is refused leaves every array as it was.
        builder.steps[:0] = self._early
        return operands

    def _is_number(self, storage: Storage) -> bool:
        return (
            storage.node.is_late and storage.node.op == "result" and self._grouping.dense.get(storage.node) is storage
        )

    def _add(self, group: Group, note: Note) -> None:
        builder, callee = self._builder, group.call and group.call.attr
        if group.space.products:
            self._multiply(group, note)
        elif group.is_detour and control_steps.can_swap(builder, *group.roots, *group.reads):
            builder.steps.append(Swap([each.region for each in (*group.roots, *group.reads)]))
        elif group.call is None:
            self._launch_all(group, note)
        elif isinstance(callee, RoutineCall):
            call_steps.record_routine(builder, group, note)
        elif isinstance(callee, ControlCall):
            control_steps.add_control(self, builder, group)
        elif isinstance(callee, KernelCall):
            scalars = [self.scalar(arg) for arg in group.call.args if arg.is_scalar]
            builder.steps += call_steps.kernel_steps(group, scalars, note)
        elif isinstance(callee, Fetching):
            builder.steps.append(Fetch([group.reads[0].region], next(iter(group.roots)).number))
        else:
            scalars = [self.scalar(arg) for arg in group.call.args if arg.is_scalar]
            builder.steps.append(call_steps.host_call(group, scalars, note))
            builder.steps += [Move([0], [each.number]) for each in group.roots if each.node.is_scalar]

    def copy(self, source: Storage, target: Storage, reason: str) -> None:
        self._builder.declare(target.number, target.region.type)
        self._launch_all(copying(source, target), Note("", (), (str(source),), (str(target),), (reason,)))

    def temporary(self, node: Node) -> Storage:
        return self._grouping.temporary(node)

    def _launch_all(self, group: Group, note: Note) -> None:
        for nest in nests_of(group, self._builder.traits):
            copies, nest = with_turned_copies(nest, self._grouping.temporary)
            for source, copy in copies:
                reason = f"{copy.name} is a transposed copy, because {source.name} is read many times against its grain"
                self.copy(source, copy, reason)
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
        return self.scalar(binding) if isinstance(binding, Node) else binding

    def scalar(self, node: Node) -> Operand:
        """A late one is worked out at this point of the plan."""
        if node.op == "result":
            return Scalar(self._grouping.dense[node].number)
        if node.op != "host":
            return int(node.attr) if node.op == "literal" else Scalar(node.attr)
        for each in ancestors(
            [node], lambda each: each.args if each.op == "host" and each not in self._computed else ()
        ):
            if each.op == "host" and each not in self._computed:
                operands = [Scalar(self._computed[x]) if x.op == "host" else self.scalar(x) for x in each.args]
                self._computed[each] = number = self._builder.new_number()
                (self._builder.steps if each.is_late else self._early).append(as_step(each, operands, number))
        return Scalar(self._computed[node])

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
        return "a loop, a branch, a wait or a function that runs kernels of its own fuses with nothing"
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
