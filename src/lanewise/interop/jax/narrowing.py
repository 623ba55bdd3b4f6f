"""A function whose results have the types that JAX has."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

from lanewise.graph import primitives
from lanewise.graph.functions.function import ArrayFunction
from lanewise.graph.model.nodes import Graph
from lanewise.graph.model.trace import Output, Trace
from lanewise.graph.trace.traced import Traced
from lanewise.graph.trace.tracing import Tracing
from lanewise.interop.jax.values import NARROWED, is_wide
from lanewise.ir import DType, Instr
from lanewise.ir.emitter import Emitter
from lanewise.ir.fragment import Fragment
from lanewise.ir.types import f64
from lanewise.runtime.call.trees import Path, map_leaves

CAPTURED = "captured"


def captured_paths(trace: Trace) -> list[Path]:
    """A path for each array that the function captures, by which its gradient can be asked for. Names may repeat."""
    names = [each.name for each in trace.sources]
    return [(CAPTURED, name, names[:k].count(name)) for k, name in enumerate(names)]


class Narrowed(ArrayFunction):
    def __init__(self, function: ArrayFunction) -> None:
        self._function = function
        self._prepare_as(function)

    @classmethod
    def of(cls, function: ArrayFunction) -> ArrayFunction:
        key = cls, is_wide(f64)
        return function._derived.get(key) or function._derived.setdefault(key, cls(function))

    def _graph(self) -> Graph | None:
        return self._function._graph()

    def _record(self, tracing: Tracing) -> Tracing:
        tracing = self._function._record(tracing)
        tracing.paths.update(enumerate(captured_paths(tracing.trace), len(tracing.paths)))

        def narrowed(each: Any) -> Any:
            if not isinstance(each, Output) or not is_wide(wide := each.node.type.concrete):
                return each
            x = Traced(tracing.graph, each.node)
            x = primitives.apply(_checked(wide), [x])[0] if wide.is_integer else x.astype(NARROWED[wide])
            return replace(each, node=x.node)

        with tracing.opened():
            tracing.trace.results = map_leaves(narrowed, tracing.trace.results)
        return tracing


@functools.cache
def _checked(wide: DType) -> Fragment:
    def body(out: Emitter, x: Instr) -> Instr:
        narrow = out.cast(x, NARROWED[wide])
        message = f"A result does not fit {NARROWED[wide]}, to which JAX narrows it."
        out.require(
            out.op("eq", out.cast(narrow, wide), x), message, 'call `jax.config.update("jax_enable_x64", True)`.'
        )
        return narrow

    return Fragment.build(f"astype({NARROWED[wide]})", (wide,), body)
