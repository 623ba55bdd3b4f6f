"""The launches that one call of an array function makes, for arguments of known shapes and strides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lanewise.analysis.facts import ALIGNMENT
from lanewise.backends import layout
from lanewise.backends.interface import Argument, Backend, View
from lanewise.errors import ArgumentError, Site
from lanewise.graph.fusion.demand import Storage
from lanewise.graph.fusion.grouping import Group, Grouping
from lanewise.graph.fusion.lowering import Binding, Lowering, Region
from lanewise.graph.model.nodes import Graph, Node
from lanewise.graph.trace.operands import host_value
from lanewise.ir import numerics
from lanewise.ir.types import index, weak_float
from lanewise.runtime import backends
from lanewise.runtime.arrays import library_of
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.kernels.specialization import Launched
from lanewise.runtime.plan.streams import in_order, is_in_step
from lanewise.templates.formula import COLUMN, Placement
from lanewise.templates.schedule import Kernel, instantiate
from lanewise.templates.tiles import Tiles

Copy = Callable[[Any, Any], Any]
"""Copies its first array into its second."""


class Stage(NamedTuple):
    group: Group
    kernel: Kernel | None
    """None for an opaque call."""
    bindings: Sequence[Binding]
    fresh: list[Storage]
    """The temporaries that it is the first to use."""
    spent: list[Storage]
    """Those that it is the last to use."""


class Plan:
    """Storages are numbered as the call's `Arguments` are, and then come the new results and the temporaries."""

    def __init__(self, graph: Graph, outputs: Sequence[Storage], backend: Backend, name: str, site: Site) -> None:
        arguments = graph.arguments
        self.outputs, self.backend = outputs, backend
        traits = backends.traits_of(backend, arguments.device)
        grouping = Grouping(graph, outputs, len(arguments.values) + len(outputs), traits)
        self.reasons, temporaries = grouping.reasons, set(grouping.temporaries)
        last_reader = {storage: k for k, group in enumerate(grouping.groups) for storage in group.reads}
        self.stages: list[Stage] = []
        for k, group in enumerate(grouping.groups):
            fresh = [each for each in group.roots if each in temporaries]
            spent = [each for each in group.reads if each in temporaries and last_reader[each] == k]
            if group.call is not None:
                self.stages.append(Stage(group, None, [arg for arg in group.call.args if arg.is_scalar], fresh, spent))
                continue
            lowered = Lowering(group, name, site, graph.names)
            placements = [_placement(binding, arguments) for binding in lowered.bindings]
            kernel = instantiate(lowered.formula, group.space.domain, traits, lowered.turned, placements)
            self.stages.append(Stage(group, kernel, [*lowered.bindings, *kernel.sizes], fresh, spent))
        self.scalars = _scalars_behind([b for stage in self.stages for b in stage.bindings if isinstance(b, Node)])

    def can_write_in_place(self, output: Storage, arguments: Arguments) -> bool:
        """Whether writing a given `out` as the kernels go leaves alone whatever they have yet to read."""
        target = _view(arguments.values[output.number])
        writer = next((k for k, stage in enumerate(self.stages) if output in stage.group.roots), len(self.stages))
        for stage in self.stages[writer:]:
            for storage in stage.group.reads:
                if storage.node.op != "input" or storage.number != storage.node.attr:
                    continue
                source = _view(arguments.values[storage.number])
                if layout.may_overlap(target, source) and not (
                    stage is self.stages[writer]
                    and _reads_only_what_it_replaces(stage, storage, source, output, target)
                ):
                    return False
        return True

    def run(self, arguments: Arguments, copy: Copy, launched: list[Launched | None] | None = None) -> dict[int, Any]:
        """Launch, and return the caller's kind of array for each result, by its number. `launched` gets a record."""
        with in_order(arguments):
            return self._run(arguments, copy, launched)

    def _run(self, arguments: Arguments, copy: Copy, launched: list[Launched | None] | None) -> dict[int, Any]:
        library, device, stream = arguments.library, arguments.device, arguments.stream
        memory: dict[int, Argument] = dict(enumerate(arguments.values))
        arrays: dict[int, Any] = {}
        scalars: dict[Node, int] = {}
        for node in self.scalars:
            if node.op == "host":
                scalars[node] = host_value(node, [scalars[arg] for arg in node.args])
            else:
                scalars[node] = node.attr if node.op == "literal" else memory[node.attr]  # type: ignore[assignment]

        def allocate(storage: Storage) -> None:
            arrays[storage.number] = library.empty(storage.node.shape, storage.strides, storage.node.type, device)
            memory[storage.number] = library.view(arrays[storage.number], storage.name)

        for output in self.outputs:
            if output.number not in memory:
                allocate(output)
        for stage in self.stages:
            if stage.kernel is None:
                for storage, array in self._call(stage, arguments, arrays, scalars):
                    view = _checked(array, storage, stage, arguments)
                    arrays[storage.number], memory[storage.number] = array, view
                    is_dense = Storage(0, "", storage.node, view.strides).is_dense
                    if storage.node.size and not (is_dense and is_in_step(array, stream, device)):
                        allocate(storage)
                        copy(array, arrays[storage.number])
            else:
                for storage in stage.fresh:
                    allocate(storage)
                values = [
                    _part(memory[each.storage.number], each) if type(each) is Region else scalars.get(each, each)  # type: ignore[arg-type]
                    for each in stage.bindings
                ]
                record = stage.kernel.specialization.run(values, stage.kernel.grid, self.backend, device, stream)
                if launched is not None:
                    launched.append(record)
                del values  # They would keep spent temporaries alive.
            for storage in stage.spent:
                del arrays[storage.number], memory[storage.number]
        return arrays

    def _call(
        self, stage: Stage, arguments: Arguments, arrays: dict[int, Any], scalars: dict[Node, int]
    ) -> list[tuple[Storage, Any]]:
        call = stage.group.call
        assert call is not None
        numbers = [k for k, value in enumerate(arguments.values) if isinstance(value, View)]
        known = {number: array for number, (_, array) in zip(numbers, arguments.arrays, strict=True)}
        known |= {k: arguments.library.finish(arrays[k]) for each in stage.group.reads if (k := each.number) in arrays}
        reads = iter(stage.group.reads)
        operands = [_number(arg, scalars[arg]) if arg.is_scalar else known[next(reads).number] for arg in call.args]
        results = call.attr.function(*operands, backend=self.backend.name)
        return [(storage, results[storage.node.attr]) for storage in stage.group.roots]


def _view(value: Argument) -> View:
    assert isinstance(value, View)
    return value


def _part(whole: View, region: Region) -> View:
    address = whole.address + region.form.offset * whole.dtype.itemsize
    return View(address, whole.dtype, region.shape, region.strides, whole.device, whole.writable, whole.owner)


def _placement(binding: Binding, arguments: Arguments) -> Placement | None:
    """As in this call. A later one at another alignment is slower for it, and no less right."""
    if not (isinstance(binding, Region) and binding.columns_are_neighbours):
        return None
    start, number = binding.form.offset, binding.storage.number
    if number < len(arguments.values) and isinstance(view := arguments.values[number], View):
        start += view.address % ALIGNMENT // view.dtype.itemsize
    return Placement(start, binding.strides[:-1])


def _number(node: Node, bits: int) -> Any:
    value = numerics.decode(bits, node.type)
    return value if node.dtype in (index, weak_float) else node.type(value)


def _checked(array: Any, storage: Storage, stage: Stage, arguments: Arguments) -> View:
    """Kernels test no bounds on it, so it must be what the trace was told."""
    library, node = library_of(array), storage.node
    view = library.view(array, "result") if library else None
    if view is None or (view.shape, view.dtype, view.device) != (node.shape, node.dtype, arguments.device):
        found = f"{view.dtype}{list(view.shape)} on {view.device}" if view else f"a {type(array).__name__}"
        raise ArgumentError(
            f"`{node.args[0].attr.name}` gave {found}, "
            f"where {node.dtype}{list(node.shape)} on {arguments.device} was due.",
            "let the shapes and dtypes of its results depend on those of its arguments alone.",
        )
    return view


def _scalars_behind(nodes: list[Node]) -> list[Node]:
    found: set[Node] = set()
    while nodes:
        if (node := nodes.pop()) not in found:
            found.add(node)
            nodes += node.args
    return sorted(found, key=lambda node: node.serial)


def _reads_only_what_it_replaces(stage: Stage, read: Storage, source: View, output: Storage, target: View) -> bool:
    space, kernel = stage.group.space, stage.kernel
    # These templates read a neighbour's element again in place of one that is past an edge.
    if kernel is None or space.domain.chunk or isinstance(kernel.schedule, Tiles):
        return False
    regions = [each for each in stage.bindings if isinstance(each, Region)]
    written = next(each for each in regions if each.storage is output and each.written)
    if space.domain.columns > 1 and not any(term.source == COLUMN for term in written.form.terms):
        return False
    place = _part(target, written).address, target.dtype.itemsize, written.form.terms
    return all(
        (_part(source, each).address, source.dtype.itemsize, each.form.terms) == place
        for each in regions
        if each.storage is read
    )
