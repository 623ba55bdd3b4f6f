"""From a trace to a plan: legalize it, group it into kernels, and make each group some steps."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from lanewise.backends.interface import Backend
from lanewise.errors import ArgumentError, Site
from lanewise.graph.fusion.emission import Emission
from lanewise.graph.fusion.legalization import Legalized
from lanewise.graph.fusion.storage import Storage
from lanewise.graph.model.trace import Output, Trace
from lanewise.graph.primitives import views
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.call.function import check_outs
from lanewise.runtime.call.trees import flatten, unflatten
from lanewise.runtime.plan.builder import PlanBuilder, Planned
from lanewise.runtime.plan.steps import Result


def plan(trace: Trace, arguments: Arguments, backend: Backend, name: str, site: Site, broadcasts: bool) -> Planned:
    """With `broadcasts`, a result is stretched to the shape of its `out`.

    If the trace has something to write back, the plan gives a pair: the function's result, and the stored arrays.
    """
    builder, outputs = PlanBuilder(arguments, backend), flatten(trace.results, Output)
    emission, effects = Emission(trace, builder, name, site), [trace.effect] if trace.effect else []
    graph, leaving = emission.graph, [*outputs.values(), *trace.stored]
    graph.add([*(each.node for each in leaving), *trace.writes.values(), *effects])
    made: dict[Output, int] = {}
    if arguments.outs:
        results = _in_outs(graph, list(outputs.values()), arguments, name, broadcasts)
    else:
        results = _in_new_arrays(graph, list(outputs.values()), builder, "out", made)
    results += _in_new_arrays(graph, trace.stored, builder, "stored", made)
    firsts = {k: graph[trace.spans[k].node if k in trace.spans else trace.parameters[k]] for k in trace.writes}
    writes = {graph.inputs[k]: replace(graph.inputs[k], node=graph[trace.writes[k]]) for k in firsts}

    taken = {overlap.first for overlap in arguments.overlaps(arguments.outs)}
    numbers = [each.number if isinstance(each, Storage) else each for each in results]
    returned = [Result(number, each.finish) for number, each in zip(numbers, leaving, strict=True)]
    stored = {each: each.number not in taken for each in results if isinstance(each, Storage)}
    emission.emit(writes, stored, [graph[each] for each in effects])

    tree = unflatten(trace.results, outputs, returned[: len(outputs)])
    tree = tree if trace.write_back is None else (tree, returned[len(outputs) :])
    finished = builder.finish(tree, [*trace.written, *arguments.outs])
    captures, is_reusable = [*trace.captures.values(), *builder.captures.values()], trace.retraced is None
    watched, tells_apart = sorted(trace.watched), trace.tells_arrays_apart
    return Planned(finished, captures, trace.sources, is_reusable, watched, tells_apart, trace.assumptions)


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
            storage = Storage(builder.new_number(), label, graph[output.node], output.strides, is_new_result=True)
            results.append(storage)
            builder.declare(storage.number, storage.region.type)
            made[output] = storage.number
        else:
            results.append(number)
    return results
