"""One run of a function on traced values."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from lanewise.backends import layout
from lanewise.backends.interface import HOST, View
from lanewise.errors import ArgumentError
from lanewise.graph.model.index_maps import Shape, Window, memory_order
from lanewise.graph.model.nodes import Graph, Node
from lanewise.graph.model.trace import Output, Span, Trace
from lanewise.graph.primitives import leaves, views
from lanewise.graph.trace.autocast import Setting
from lanewise.graph.trace.operands import lift
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.runtime import backends
from lanewise.runtime.arrays import NUMPY, library_of
from lanewise.runtime.arrays.jax import is_tracer
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.call.arguments import share_memory
from lanewise.runtime.call.call import Call
from lanewise.runtime.call.signature import Leaf
from lanewise.runtime.call.trees import Path, map_leaves, rebuilt
from lanewise.runtime.kernels.copying import copy_kernel
from lanewise.runtime.plan.builder import Source
from lanewise.runtime.plan.run import Known

E = TypeVar("E", bound=Exception)


class _Current(threading.local):
    tracing: Tracing | None = None


current = _Current()
"""`current.tracing` is the one whose function this thread is running."""


class NotInAdvance(Exception):
    """The function is traced at every call, or captures the tensor that this names. It needs a real call."""

    def __init__(self, *name: str, reason: str | None = None) -> None:
        super().__init__(*name)
        self.reason = reason


class Tracing:
    """It has the live arguments, which the graph and the trace do not. Without `is_real`, those have no memory.

    With `is_dry_run`, the call will not be made, so the function must leave Python's state as it was.
    """

    def __init__(self, call: Call, graph: Graph | None, is_real: bool = True, is_dry_run: bool = False) -> None:
        self.call, self.arguments, self.is_real, self.is_dry_run = call, call.arguments, is_real, is_dry_run
        self.graph = graph or Graph(
            Traced, backends.traits_of(call.backend, call.arguments.device) if is_real else None
        )
        self.trace = Trace(self.graph)
        self.captures = self.trace.captures
        self.paths: dict[int, Path] = {}
        """Where each run-time value is among the call's."""
        self.known: Known = {}
        self.constant_bytes = 0
        self.has_gradients = True
        """Whether PyTorch's were enabled when the function was called."""
        self.is_taped = False
        """Whether a backward pass may follow."""
        self.autocast = Setting.of(call.arguments) if graph is None else None
        """None where it has no say, as in a backward pass."""
        self.refusal: Exception | None = None
        """One that was raised to the function. If that goes on regardless, it has taken another branch."""
        self.calls_at_once = self.copies_results = False
        """For the forward halves of `lw.custom_vjp`: those that share state with the function, or that keep arrays."""
        self.takes_captured_tensors = False
        """Whether its caller will read the tensors that the function captures, though the arguments have no memory."""
        self.owners: list[Any] = []
        """The trace is of no more use once one of these is gone."""
        self.control: Any = None
        """What `numpy_api/control/` knows of the function's loops and branches."""

    def again(self) -> Tracing:
        made = type(self)(self.call.again(), None, self.is_real, self.is_dry_run)
        made.is_taped = self.is_taped
        return made

    @contextmanager
    def opened(self) -> Iterator[None]:
        graph, outer = self.graph, current.tracing
        with graph.lock:
            graph.tracings, graph.is_open, current.tracing = [self], True, self
            try:
                yield
            finally:
                graph.tracings, graph.is_open, current.tracing, self.control = [], False, outer, None

    def output(self, value: Any, name: str = "a result", layouts: Sequence[Shape] = ()) -> Output:
        """Make a value a result. Its axes nest as in the first of `layouts` that can tell, or else as NumPy's would."""
        x = lift(self.graph, value, name)
        node = x.astype(x.dtype).node
        return Output(node, layout.dense_strides(node.shape, memory_order(node.shape, [*layouts, node.layout])))

    def finish(self, result: Any, name: str) -> None:
        self.trace.results = map_leaves(lambda x: x if x is None else self.output(x, f"a result of {name}"), result)

    def source(self, number: int) -> Source | None:
        """None for one of the call's own values."""
        place = number - (len(self.arguments.values) - len(self.trace.sources))
        return self.trace.sources[place] if place >= 0 else None

    def values(self, first: Sequence[Node] = ()) -> list[Any]:
        """The call's values, with a parameter for each run-time one. The `first` of those are nodes already."""

        def traced(leaf: Leaf) -> Any:
            if leaf.role is None:
                return leaf.value
            self.paths[number := len(self.paths)] = leaf.path
            if number < len(first):
                self.trace.parameters[number] = first[number]
                return Traced(self.graph, first[number])
            return self._parameter(number, leaf.role if isinstance(leaf.role, DType) else None)

        return self.call.signature.walk(self.call.values, traced, rebuilt)

    def _parameter(self, number: int, scalar_type: DType | None = None) -> Traced:
        x = leaves.parameter(self.graph, scalar_type or self.arguments.view(number))
        self.trace.parameters[number] = x.node
        return x

    def capture(self, name: str, fetch: Callable[[], Any]) -> tuple[int, Traced]:
        """An array that the function reaches by itself, and its number. Each call reads what `fetch` gives then."""
        library = library_of(array := fetch())
        assert library is not None
        if library.has_versions and not (self.is_real or self.takes_captured_tensors or type(fetch) is _Snapshot):
            raise NotInAdvance(name)
        self.refuse_overlap(self.arguments.add_array(name, array, library), f"the array that it captures as `{name}`")
        self.trace.sources.append(Source(name, fetch))
        return (number := len(self.arguments.values) - 1), self._parameter(number)

    def constant(self, array: Any, library: Library) -> Traced:
        """A real array's elements as they are now."""
        name = f"captured array {len(self.trace.sources) + 1}"
        if is_tracer(array) and not self.is_real:
            raise ArgumentError(
                "A fused function computes with JAX on an array that it captures, and that JAX is tracing.",
                "use NumPy's function there, as in `np.exp(w)`, or compute that array outside.",
            )
        view = library.view(array, name)
        self.refuse_overlap(view, "an array that it captures")
        is_plain = view.device == HOST and library.precedence <= NUMPY.precedence
        view = leaves.without_repeats(view) if is_plain else view
        self.constant_bytes += view.dtype.itemsize * math.prod(
            n for n, step in zip(view.shape, view.strides, strict=True) if step
        )
        if is_plain:
            return leaves.constant(self.graph, view)
        snapshot = _Snapshot(array if library.is_immutable else copy_of(array))
        return self.capture(name, snapshot)[1]

    def is_constant(self, number: int) -> bool:
        """Whether an array is one that nothing can change."""
        source = self.source(number)
        return self.arguments.arrays[number][0].is_immutable or (source is not None and type(source.fetch) is _Snapshot)

    def overlapping(self, number: int) -> list[int]:
        """The arrays that may share elements with this one, or with one that does, and itself."""
        found = [number]
        for each in found if self.is_real else ():
            others = (overlap.second for overlap in self.arguments.overlaps([each]))
            found += [other for other in others if other not in found and other not in self.arguments.outs]
        return sorted(found)

    def join(self, numbers: Sequence[int]) -> tuple[Traced, list[views.Step]]:
        """The memory under arrays that overlap, and the view of it that each is. None has been written so far."""
        members = list(map(self.arguments.view, numbers))
        first, names = members[0], " and ".join(f"`{self.arguments.names[k]}`" for k in numbers)
        if any(view.dtype is not first.dtype for view in members):
            raise ArgumentError(
                f"{names} share memory as different types, and one of them is written.", "pass a copy of one."
            )
        size, (starts, ends) = first.dtype.itemsize, zip(*map(layout.span, members), strict=True)
        start = min(starts)
        whole = View(start, first.dtype, ((max(ends) - start) // size,), (1,), first.device, True, None)
        memory = leaves.parameter(self.graph, whole)
        self.trace.spans[numbers[0]] = Span(memory.node, (start - first.address) // size)
        steps = [views.Step("window", x.shape, Window((x.address - start) // size, x.strides)) for x in members]
        for number, step in zip(numbers, steps, strict=True):
            self.trace.replacements[self.trace.parameters[number]] = views.viewed(memory, [step]).node
        return memory, steps

    def refuse_overlap(self, view: View, name: str) -> None:
        """For an array whose reads would not see the writes so far."""
        for number in self.trace.written if self.is_real else ():
            if view.device == self.arguments.device and share_memory(view, self.arguments.view(number)):
                role = "its argument" if self.source(number) is None else "the captured"
                written = f"{role} `{self.arguments.names[number]}`"
                raise ArgumentError(
                    f"The function writes {written}, which shares memory with {name}.",
                    "pass both as arguments, or copy one of them.",
                )


class _Snapshot:
    def __init__(self, array: Any) -> None:
        self._array = array

    def __call__(self) -> Any:
        return self._array


def noted(error: E) -> E:
    """For a refusal that the user's code might catch."""
    if current.tracing is not None:
        current.tracing.refusal = error
    return error


def copy_of(array: Any) -> Any:
    library = library_of(array)
    assert library is not None
    view = library.view(array, "An array")
    copy = library.empty(view.shape, layout.dense_strides(view.shape), view.dtype, view.device)
    if view.device == HOST:
        library.view(copy, "copy").to_numpy()[...] = view.to_numpy()
    else:
        copy_kernel(array, copy, grid=math.prod(view.shape))
    return library.finish(copy)
