"""The function over a batch, and the call of one item on which it is traced."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lanewise.backends.layout import dense_strides
from lanewise.errors import ArgumentError
from lanewise.graph.batching.batcher import Batcher
from lanewise.graph.functions.function import ArrayFunction
from lanewise.graph.model.axes import axis_of
from lanewise.graph.model.nodes import Graph
from lanewise.graph.model.trace import Output
from lanewise.graph.primitives import leaves, views
from lanewise.graph.trace.traced import Traced
from lanewise.graph.trace.tracing import Tracing
from lanewise.runtime.call.call import Call
from lanewise.runtime.call.signature import Leaf
from lanewise.runtime.call.trees import Path, flatten, unflatten


class Batched(ArrayFunction):
    """It takes the function's own values, in which the array at each path of `axes` has the batch along that axis.

    All items share the other arrays. Each array of the result has the batch along its first axis, and whatever else
    the result holds, such as the `Record` of a `Taped` function, is that of one item. So the batch's backward pass is
    `Batched.of(record.backward, ...)`, which gives each item's gradients, while `Taped.of(Batched.of(...), ...)`
    adds up those of a shared array.
    """

    def __init__(self, function: ArrayFunction, axes: Mapping[Path, int]) -> None:
        self._function, self._axes = function, dict(axes)
        self._prepare_as(function)

    @classmethod
    def of(cls, function: ArrayFunction, axes: Mapping[Path, int]) -> ArrayFunction:
        """A path leads into the tuple that has a value for each parameter."""
        key = cls, *axes.items()
        return function._derived.get(key) or function._derived.setdefault(key, cls(function, axes))

    def _graph(self) -> Graph | None:
        return self._function._graph()

    def _record(self, tracing: Tracing) -> Tracing:
        item = Tracing(
            _Item(tracing.call, self._axes, tracing.is_real), self._graph(), tracing.is_real, tracing.is_dry_run
        )
        item.is_taped = tracing.is_taped
        tracing = self._function._record(item)
        call = tracing.call
        assert isinstance(call, _Item)
        tracing.call = call.whole()
        if tracing.trace.spans or any(tracing.overlapping(k) != [k] for k in tracing.trace.written):
            raise views.overlap_error()
        # What a trial has computed is of the first item alone.
        tracing.known = {key: value for key, value in tracing.known.items() if value is None}
        with tracing.opened():
            self._batch(tracing, call.axes, call.size)
        return tracing

    def _batch(self, tracing: Tracing, axes: Mapping[int, int], size: int) -> None:
        graph, trace = tracing.graph, tracing.trace
        outputs = flatten(trace.results, Output)
        if trace.write_back is not None or any(each.finish is not None for each in outputs.values()):
            raise ArgumentError(
                f"`{self.__name__}` gives or stores a Python value that it computes, which a batch cannot have.",
                "return arrays of fixed shapes, and change no Python state.",
            )
        given = dict.fromkeys(trace.parameters.values())
        for number, axis in axes.items():
            whole = leaves.parameter(graph, tracing.arguments.view(number))
            given[trace.parameters[number]], trace.parameters[number] = _moved(whole, axis, 0), whole.node
        batch = Batcher(graph, size, given, dict(trace.replacements))
        nodes = [*(each.node for each in outputs.values()), *trace.writes.values()]
        batches, trace.effect = batch.results(nodes, trace.effect)
        found = dict(zip(nodes, batches, strict=True))
        for number, node in trace.writes.items():
            if number in axes:
                value = batch.array(node) if (own := found[node]) is None else own
                trace.writes[number] = _moved(value, 0, axes[number]).node
            elif found[node] is not None:
                raise ArgumentError(
                    f"`{self.__name__}` writes each item's values to `{tracing.arguments.names[number]}`, which all "
                    "the items of the batch share.",
                    "give that array a batch axis too, or write `x = x + v` for `x += v`.",
                )
        made: dict[Output, Output] = {}
        for each in outputs.values():
            x = batch.array(each.node) if (own := found[each.node]) is None else own
            same_as = each.same_as if each.same_as is not None and axes.get(each.same_as) == 0 else None
            made.setdefault(each, Output(x.node, (each.node.size, *each.strides), same_as))
        trace.results = unflatten(trace.results, outputs, [made[each] for each in outputs.values()])


def _moved(x: Traced, source: int, target: int) -> Traced:
    order = [axis for axis in range(x.ndim) if axis != source]
    return views.transpose(x, [*order[:target], source, *order[target:]])


class _Item(Call):
    """A call like another, whose arrays are the first items of that one's."""

    def __init__(self, call: Call, paths: Mapping[Path, int], is_real: bool) -> None:
        self._whole, self._paths, self._is_real = call.again(), paths, is_real
        self.signature = call.signature
        self.values = call.values
        self.out = call.out
        self.backend_name = call.backend_name
        self.arguments = self._whole.arguments
        numbers: dict[Path, int] = {}

        def number(leaf: Leaf) -> None:
            if leaf.role is not None:
                numbers[leaf.path] = len(numbers)

        self.signature.walk(self.values, number, lambda *_: None)
        self._views = {numbers[path]: self.arguments.view(numbers[path]) for path in paths}
        self.axes = {
            numbers[path]: axis_of(axis, len(self._views[numbers[path]].shape)) for path, axis in paths.items()
        }
        sizes = {self._views[k].shape[axis] for k, axis in self.axes.items()}
        if len(sizes) != 1:
            raise ArgumentError(f"The batch axes have the sizes {sorted(sizes)}.", "give them all one size.")
        (self.size,) = sizes
        self._arrays = {k: self.arguments.arrays[k] for k in self.axes}
        items: dict[tuple[int, int], Any] = {}
        for k, axis in self.axes.items():
            (library, array), view = self._arrays[k], self._views[k]
            shape, strides = ((*each[:axis], *each[axis + 1 :]) for each in (view.shape, view.strides))
            self.arguments.values[k] = replace(view, shape=shape, strides=strides)
            if not is_real:
                continue
            # A trial hands the caller's own objects to Python, and needs some memory to read.
            if self.size:
                item = array[(slice(None),) * axis + (0, ...)]
            else:
                item = library.finish(library.empty(shape, dense_strides(shape), view.dtype, view.device))
                self.arguments.values[k] = library.view(item, "an item")
            self.arguments.arrays[k] = library, items.setdefault((id(array), axis), item) if self.size else item

    def again(self) -> Call:
        return _Item(self._whole, self._paths, self._is_real)

    def whole(self) -> Call:
        """The call of the batch, with the arrays that have been added to this one."""
        for k, view in self._views.items():
            self.arguments.values[k], self.arguments.arrays[k] = view, self._arrays[k]
        return self._whole
