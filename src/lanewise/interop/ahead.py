"""A function's trace and plan, for arrays that have no memory yet and for a processor that need not be this one."""

from __future__ import annotations

import copy
import functools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from lanewise.backends.interface import HOST, Backend, Device, Traits, View
from lanewise.backends.layout import dense_strides
from lanewise.errors import ArgumentError
from lanewise.export.statuses import NeedsPython
from lanewise.graph import primitives
from lanewise.graph.batching.batcher import Batcher
from lanewise.graph.functions.function import ArrayFunction
from lanewise.graph.functions.fuse import Fused
from lanewise.graph.functions.routines import TraceableRoutine
from lanewise.graph.fusion.planning import plan
from lanewise.graph.model.nodes import Graph, Node
from lanewise.graph.model.trace import Output, Trace
from lanewise.graph.trace.tracing import NotInAdvance, Tracing
from lanewise.ir import DType
from lanewise.ir.types import index
from lanewise.runtime import backends, staging
from lanewise.runtime.arrays import NUMPY
from lanewise.runtime.arrays.jax import Jax
from lanewise.runtime.arrays.library import DTypeTable, Library
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.call.call import Call
from lanewise.runtime.call.signature import Convention, Signature
from lanewise.runtime.call.trees import Path, flatten
from lanewise.runtime.plan.builder import type_of
from lanewise.runtime.plan.steps import Compute, Meaning, Plan, Region, Scalar

_APART = 1 << 46
_DTYPES = DTypeTable()


class _Target(NamedTuple):
    """All that tracing and planning ask of a backend."""

    wanted: Traits | None = None
    name: str = "ahead"
    memory: str = "cpu"

    def traits(self, device: Device) -> Traits | None:
        return self.wanted


class _Outlines(Arguments):
    """Each array is taken to be dense, aligned, apart from the others and on the host."""

    def add_array(self, name: str, array: Any, library: Library) -> View:
        own = array if isinstance(library, Jax) else library.view(array, name)  # A tracer has no view.
        dtype, shape, number = _DTYPES.find(own.dtype, name), tuple(own.shape), len(self.values)
        if not all(type(extent) is int for extent in shape):
            raise ArgumentError(f"`{name}` has the symbolic shape {shape}.", "give it a fixed one.")
        view = View(_APART * (number + 1), dtype, shape, dense_strides(shape), HOST, not library.is_immutable, None)
        self.library = max(self.library, library, key=lambda each: each.precedence)
        self.arrays[number] = library, array
        self.values.append(view)
        self.names.append(name)
        return view

    def repeats(self) -> dict[int, int]:
        return {}


class CallAhead(Call):
    arguments_type = _Outlines

    @property
    def backend(self) -> Backend:
        return cast(Backend, _Target())


class _Tracing(Tracing):
    def __init__(self, call: Call, graph: Graph | None, is_real: bool = False, is_dry_run: bool = True) -> None:
        super().__init__(call, graph, False, True)
        self.takes_captured_tensors = True


class Ahead:
    """It keeps no array, and equals any other that has the same trace. Read `given` and then call `forget`."""

    def __init__(self, function: ArrayFunction, values: tuple[Any, ...], signature: Signature | None = None) -> None:
        self.name, self._site = function.__name__, function._site
        signature = signature or function._signature
        try:
            call, entry, _ = function._traced(CallAhead(signature, values), True, _Tracing)
        except NotInAdvance as error:
            fix = "pass what it reads as an argument, return what it stores, and do the rest outside it."
            raise NeedsPython(error.reason or "it uses Python's state", fix) from None
        self.trace: Trace = entry.trace
        if self.trace.write_back is not None:
            raise NeedsPython("it stores an array in Python's state", "return that array, and store it outside.")
        self.arguments, self.outputs = call.arguments, dict[Path, Output](flatten(self.trace.results, Output))
        leaves: list[Any] = []
        signature.walk(values, leaves.append, lambda *_: None)
        self.paths: list[Path] = [leaf.path for leaf in leaves if leaf.role is not None]
        """Of the call's own run-time values. The arrays that the function captures are numbered after those."""
        self.fixed = {leaf.name: leaf.value for leaf in leaves if leaf.role is None}
        roles = enumerate(leaf.role for leaf in leaves if leaf.role is not None)
        self.scalars = {k: role for k, role in roles if isinstance(role, DType)}
        self.given = dict(self.arguments.arrays)
        self.arguments.arrays = {k: (library, None) for k, (library, _) in self.given.items()}
        for number in self.trace.written:
            self.arguments.require_writable(number)
        for limit in (each for each in self.trace.limits if not each.is_of_scalars):
            limit.require_of_arguments(self.arguments.values)

    def forget(self) -> None:
        self.given, self.fixed = {}, {}

    def batched(self, size: int, numbers: Collection[int]) -> Ahead:
        """The call with a new first axis on these arrays and on every result. The function does not run again."""
        made, call = copy.copy(self), CallAhead(Signature((), {}, Convention.FUSED), ())
        made.arguments = call.arguments = arguments = copy.copy(self.arguments)
        arguments.values = list(arguments.values)
        tracing, own = _Tracing(call, self.trace.graph), self.trace
        made.trace = tracing.trace = replace(own, parameters=dict(own.parameters), results=None)
        given: dict[Node, Any] = dict.fromkeys(own.parameters.values())
        with tracing.opened():
            for k in numbers:
                shape = size, *arguments.view(k).shape
                arguments.values[k] = replace(arguments.view(k), shape=shape, strides=dense_strides(shape))
                given[own.parameters[k]] = whole = primitives.leaves.parameter(own.graph, arguments.view(k))
                made.trace.parameters[k] = whole.node
            batch = Batcher(own.graph, size, given, dict(own.replacements))
            nodes = [x.node for x in self.outputs.values()]
            found, made.trace.effect = batch.results(nodes, own.effect)
            arrays = [batch.array(node) if x is None else x for node, x in zip(nodes, found, strict=True)]
            made.outputs = dict(zip(self.outputs, map(tracing.output, arrays), strict=True))
        return made

    def __hash__(self) -> int:
        return hash(self.trace)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ahead) and other.trace is self.trace

    def __repr__(self) -> str:
        return self.name

    def plan(self, traits: Traits) -> Plan:
        """The call's plan. Its results are a tuple, with a dense array for each of `outputs`."""
        dense = {x: replace(x, strides=dense_strides(x.node.shape), finish=None) for x in self.outputs.values()}
        trace = replace(self.trace, results=tuple(dense[x] for x in self.outputs.values()))
        made = plan(trace, self.arguments, cast(Backend, _Target(traits, "cpu")), self.name, self._site, False).plan
        tests = [
            Compute(x, list(map(Scalar, x.positions)), -1, Meaning(x, None, None, [index] * len(x.positions), index))
            for x in self.trace.limits
            if x.is_of_scalars
        ]
        return replace(made, steps=[*tests, *made.steps])

    def regions(self, made: Plan) -> list[Region]:
        """The results of one of its plans."""
        numbers = (each.number for each in made.results)
        return [Region(k, 0, made.buffers.get(k) or type_of(self.arguments.view(k))) for k in numbers]

    def sizes(self, numbers: Sequence[int]) -> dict[int, int]:
        return {k: type_of(self.arguments.view(k)).nbytes for k in numbers}


def as_array_function(function: Any) -> Any:
    """A routine as a fused function. What it launches may depend on its numbers, so those are compile-time values."""
    return _fused_routine(function) if isinstance(function, TraceableRoutine) else function


@functools.cache  # They are the library's, and so last anyway.
def _fused_routine(routine: TraceableRoutine) -> Fused:
    return Fused(routine._fused._function, region=routine.__name__, convention=Convention.ROUTINE)


def on_host(view: View) -> NDArray[Any]:
    """A dense copy of an array's elements, as `dtype.carrier`."""
    if view.device == HOST:
        return np.array(view.to_numpy(), order="C")
    host = np.empty(view.shape, view.dtype.carrier)
    target = replace(NUMPY.view(host, "copy"), dtype=view.dtype)
    owner = backends.owner_of(view.device)
    owner.synchronize(view.device)
    staging.download(view, target, owner)
    return host
