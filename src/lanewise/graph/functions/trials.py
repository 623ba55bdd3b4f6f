"""Running a Python function during a trace, to learn the shapes of its results."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from lanewise.backends.layout import dense_strides
from lanewise.errors import Site
from lanewise.graph import primitives
from lanewise.graph.fusion.call_steps import remember
from lanewise.graph.fusion.planning import plan
from lanewise.graph.trace.traced import Traced
from lanewise.graph.trace.tracing import Tracing, current
from lanewise.ir.types import u8
from lanewise.runtime.kernels.copying import fill_kernel
from lanewise.runtime.plan.run import run


def trial(name: str, function: Callable[..., Sequence[Any]], operands: Sequence[Traced]) -> None:
    """Call it on the operands' values in this call, whose plan then takes what it gave and does not call it again.

    Only under torch.compile, where arrays have no memory, does it get zeros.
    """
    graph = operands[0].graph
    tracing = graph.tracing

    def probe(*values: Any) -> list[None]:
        """It stays in the graph, so it must not hold the tracing and its arrays."""
        remember(graph.tracing.known, function, values, function(*values))
        return [None]

    outer, current.tracing = current.tracing, None
    try:
        if tracing.is_real:
            _evaluate(tracing, name, *primitives.call_host(name, probe, operands, [((), u8)]))
        else:
            function(*(_zeros(tracing, x) for x in operands))
    finally:
        current.tracing = outer


def _evaluate(tracing: Tracing, name: str, x: Traced) -> None:
    """None of the function's writes are made."""
    trace = replace(tracing.trace, results=tracing.output(x), writes={}, written=set())
    backend, arguments = tracing.call.backend, copy.copy(tracing.arguments)
    arguments.outs = range(0)
    staged = arguments.staged_for(backend)
    run(plan(trace, staged, backend, name, Site(), broadcasts=False).plan, staged, backend, tracing.known)


def _zeros(tracing: Tracing, x: Traced) -> Any:
    if x.node.is_scalar:
        return x.dtype.concrete(0).item() if x.is_weak else x.dtype(0)
    library, device = tracing.arguments.library, tracing.arguments.device
    array = library.empty(x.shape, dense_strides(x.shape), x.dtype, device)
    fill_kernel(array, x.dtype(0), grid=x.size, backend=device.kind)
    return library.finish(array)
