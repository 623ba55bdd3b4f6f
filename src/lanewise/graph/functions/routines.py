"""A routine as a step of a trace, and of PyTorch's autograd."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

from lanewise import hooks
from lanewise.backends.interface import Traits
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.functions.function import delivered
from lanewise.graph.functions.fuse import Fused, refuse_complex
from lanewise.graph.model.nodes import Graph
from lanewise.graph.trace import autocast
from lanewise.graph.trace.operands import Handle, lifted, read
from lanewise.graph.trace.operators import any_complex
from lanewise.graph.trace.traced import Traced
from lanewise.ir import limits
from lanewise.ir.types import f64, i64
from lanewise.locks import cached_property
from lanewise.runtime.call.call import Call
from lanewise.runtime.call.dispatch import MISSED
from lanewise.runtime.call.function import apply
from lanewise.runtime.call.routines import Routine
from lanewise.runtime.call.signature import Symbolic
from lanewise.runtime.call.trees import flatten, leaves, unflatten
from lanewise.runtime.call.workspace import ShapeInference, WorkArray

OnComplex = Literal["refuse", "take", "by parts"]


class TraceableRoutine(Routine):
    """In a trace, shape inference runs it without memory. So one that reads its data back refuses there.

    `derivative(*gradients, *arguments)` gets a traced gradient, or None, for each result, and then a value for each
    parameter. It gives a gradient, or None, for each argument that is an array.

    `on_complex` says whether it refuses complex arrays, takes them, or runs once for each part of its first argument.
    """

    def __init__(
        self,
        body: Callable[..., Any],
        derivative: Callable[..., Any] | None = None,
        waits: bool = False,
        on_complex: OnComplex = "refuse",
    ) -> None:
        super().__init__(body)
        self._derivative, self._on_complex = derivative, on_complex
        self._is_operator = derivative is not None and not waits

    @cached_property
    def _fused(self) -> Fused:
        @functools.wraps(self.body)
        def call(*args: Any, **kwargs: Any) -> Any:
            return self(*args, **kwargs)

        call.__signature__ = self.__signature__  # type: ignore[attr-defined]
        return Fused(call, region=self.__name__)

    def _intercept(self, values: tuple[Any, ...], out: Any, backend: str | None) -> Any:
        for traced in flatten((values, out), Symbolic).values():
            graph = read(traced).graph
            given = autocast.operands(self.__name__, values) if isinstance(traced, Handle) and out is None else values
            return delivered(traced, self._trace(graph, lifted(graph, self._signature, given)), values, out)
        return MISSED if self._derivative is None else hooks.record(self._fused, values, out, backend)

    def _execute(self, call: Call) -> Any:
        is_by_parts = self._on_complex == "by parts" and any_complex(call.values[:1])
        if is_by_parts or autocast.is_converted(self.__name__, call.arguments):
            return apply(self._fused, call.values, call.backend_name, call.out)
        if self._on_complex != "take":
            refuse_complex(self.__name__, [*call.values, *map(call.arguments.view, call.arguments.arrays)])
        return super()._execute(call)

    def _trace(self, graph: Graph, values: Sequence[Any]) -> Any:
        if self._on_complex == "by parts" and isinstance(values[0], Traced) and values[0].dtype.is_complex:
            return primitives.complexes.by_parts(lambda part: self._trace(graph, [part, *values[1:]]), values[0])
        if self._on_complex != "take":
            refuse_complex(self.__name__, values)
        places = [(k,) for k, value in enumerate(values) if isinstance(value, Traced)]
        operands = [values[k] for (k,) in places]
        returned = self._inferred(graph, values)
        kinds = [(part.shape, part.dtype) for part in leaves(returned)]
        if any(x.node.is_scalar for x in operands):  # What it launches may depend on that number, so it is run later.
            fixed = unflatten(tuple(values), places, [None] * len(places))
            backend = graph.tracing.call.backend_name

            def run(*given: Any) -> list[Any]:
                return leaves(apply(self, unflatten(fixed, places, given), backend))

            results = primitives.call_host(self.__name__, run, operands, kinds)
        else:
            body = self._bound(values, [isinstance(value, Traced) for value in values])
            results = primitives.call_routine(self.__name__, body, operands, kinds)
        if (derivative := self._derivative) is not None:
            arrays = [x for x in operands if not x.node.is_scalar]
            results = primitives.with_derivative(results, arrays, lambda *gradients: derivative(*gradients, *values))
        return results if isinstance(returned, tuple) else results[0]

    def _inferred(self, graph: Graph, values: Sequence[Any]) -> Any:
        traits = Traits(False, 16, 1, limits.SHARED_BYTES, has_int64=graph.long is i64, has_float64=graph.double is f64)
        work, operands = ShapeInference(self.__name__, traits), [x for x in values if isinstance(x, Traced)]
        stand_ins = [x.dtype.concrete(0) if x.node.is_scalar else work.empty(x.shape, x.dtype) for x in operands]
        returned = work.run(self._bound(values, [isinstance(value, Traced) for value in values]), *stand_ins)
        items = returned if isinstance(returned, tuple) else (returned,)
        if work.updated or not all(isinstance(each, WorkArray) for each in items):
            raise ArgumentError(
                f"`{self.__name__}` {'writes in place' if work.updated else 'gives a Python number'}, "
                "so it cannot take a traced array.",
                "call it outside the fused function.",
            )
        return returned


def as_operator(routine: TraceableRoutine) -> Fused | None:
    """What torch.compile keeps in its graph for a routine, if anything.

    One with a derivative can be traced, but a compiled graph may become a CUDA graph, which cannot wait for the device.
    """
    return routine._fused if routine._is_operator else None
