"""A routine as a step of a trace, and of PyTorch's autograd."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from lanewise import hooks
from lanewise.backends.interface import HOST, Traits
from lanewise.errors import ArgumentError
from lanewise.graph.functions.fuse import Fused
from lanewise.graph.model.nodes import Graph
from lanewise.graph.trace import primitives
from lanewise.graph.trace.operands import graph_of_call, lift
from lanewise.graph.trace.traced import Traced
from lanewise.ir import limits
from lanewise.ir.types import f64, i64
from lanewise.locks import cached_property
from lanewise.runtime import backends
from lanewise.runtime.arrays import NUMPY, library_of
from lanewise.runtime.call.dispatch import MISSED
from lanewise.runtime.call.routines import Routine, inside
from lanewise.runtime.call.workspace import ShapeInference, WorkArray


class TraceableRoutine(Routine):
    """In a trace, it is rehearsed to learn its results' shapes. So one that reads its data back refuses there.

    `derivative(*gradients, *arguments)` gets a traced gradient, or None, for each result, and then a value for each
    parameter. It gives a gradient, or None, for each argument that is an array.
    """

    def __init__(
        self, body: Callable[..., Any], derivative: Callable[..., Any] | None = None, waits: bool = False
    ) -> None:
        super().__init__(body)
        self._derivative = derivative
        self._is_operator = derivative is not None and not waits
        """Whether torch.compile keeps it in the graph. One with a derivative can be traced, but a compiled graph may
        become a CUDA graph, which cannot wait for the device."""

    @cached_property
    def _fused(self) -> Fused:
        @functools.wraps(self.body)
        def call(*args: Any, **kwargs: Any) -> Any:
            return self(*args, **kwargs)

        call.__signature__ = self.__signature__  # type: ignore[attr-defined]
        return Fused(call, region=self.__name__)

    def _full_call(self, values: tuple[Any, ...], out: Any, backend: str | None) -> Any:
        if graph := graph_of_call(self.__name__, values, out):
            return self._trace(graph, values)
        recorded = MISSED if self._derivative is None else hooks.record(self._fused, values, out, backend)
        return super()._full_call(values, out, backend) if recorded is MISSED else recorded

    def _trace(self, graph: Graph, given: Sequence[Any]) -> Any:
        values = [
            lift(graph, value, name) if library_of(value) or type(value) is list else value
            for name, value in zip(self._bind.names, given, strict=True)
        ]
        places = [k for k, value in enumerate(values) if isinstance(value, Traced)]
        operands = [values[k] for k in places]
        fixed = [None if k in places else value for k, value in enumerate(values)]

        def filled(items: Sequence[Any]) -> tuple[Any, ...]:
            by_place = dict(zip(places, items, strict=True))
            return tuple([by_place.get(k, value) for k, value in enumerate(fixed)])

        def run(*arrays: Any, backend: str) -> tuple[Any, ...]:
            arguments = filled(arrays)
            result = self._dispatch.call(arguments, backend)
            result = Routine._full_call(self, arguments, None, backend) if result is MISSED else result
            return result if isinstance(result, tuple) else (result,)

        returned = self._rehearsed(graph, operands, filled)
        parts = returned if isinstance(returned, tuple) else (returned,)
        results = primitives.call(self.__name__, run, operands, [(part.shape, part.dtype) for part in parts])
        if (derivative := self._derivative) is not None:
            arrays = [x for x in operands if not x.node.is_scalar]
            results = primitives.with_derivative(results, arrays, lambda *gradients: derivative(*gradients, *values))
        return results if isinstance(returned, tuple) else results[0]

    def _rehearsed(self, graph: Graph, operands: Sequence[Traced], filled: Callable[..., tuple[Any, ...]]) -> Any:
        traits = Traits(False, 16, 1, limits.SHARED_BYTES, has_int64=graph.long is i64, has_float64=graph.double is f64)
        work = ShapeInference(self.__name__, backends.get("reference"), NUMPY, HOST, traits)
        stand_ins = [x.dtype.concrete(0) if x.node.is_scalar else work.empty(x.shape, x.dtype) for x in operands]
        returned = inside(work, self._run_body, work, filled(stand_ins))
        items = returned if isinstance(returned, tuple) else (returned,)
        if work.updated or not all(isinstance(each, WorkArray) for each in items):
            raise ArgumentError(
                f"`{self.__name__}` {'writes in place' if work.updated else 'gives a Python number'}, "
                "so it cannot take a traced array.",
                "call it outside the fused function.",
            )
        return returned
