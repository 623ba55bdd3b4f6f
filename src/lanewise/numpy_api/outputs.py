"""The arrays that leave a traced function: its results, and what it stores in Python's state."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from lanewise.errors import ArgumentError
from lanewise.graph.model.trace import Output
from lanewise.graph.primitives import joins
from lanewise.graph.primitives.views import Step
from lanewise.graph.trace.operands import read
from lanewise.graph.trace.tracing import Tracing
from lanewise.numpy_api.array import Number, Scalar, TracedArray
from lanewise.numpy_api.cells import Cell, InputCell
from lanewise.numpy_api.control.late import Late
from lanewise.numpy_api.control.text import Text, defer
from lanewise.numpy_api.selections import Selection
from lanewise.runtime.call.trees import CONTAINERS, pairs, rebuilt

_LONGEST_APART = 10
_PYTHON_NUMBERS = bool, int, float, complex


class Outputs:
    """An array that leaves by several ways is one object."""

    def __init__(self, tracing: Tracing, name: str) -> None:
        self._tracing, self._name = tracing, name
        self._wholes: dict[Cell, Output] = {}

    def results(self, tree: Any) -> Any:
        """A long list of alike values, as a loop leaves, is made as one array."""
        if isinstance(tree, Late):
            tree.store.readers += 1
            return replace(self._tracing.output(0), finish=tree.deliver)
        if isinstance(tree, Text):
            (late := Late()).set([tree])
            return replace(made := self.results(late), finish=functools.partial(made.finish))  # It needs no gradient.
        if isinstance(tree, str):
            return replace(self._tracing.output(0), finish=lambda _: tree)
        if not isinstance(tree, CONTAINERS):
            return self.result(tree)
        kinds = set(map(_kind_of, tree)) if type(tree) is list and len(tree) > _LONGEST_APART else set()
        if len(kinds) == 1 and all(kinds):
            stacked = joins.stack([x.astype(x.dtype) for x in map(read, tree)])
            classes = [x.__class__ if x.__class__ in _PYTHON_NUMBERS else None for x in tree]
            return replace(self._tracing.output(stacked), finish=functools.partial(as_items, classes))
        return rebuilt(tree, [self.results(item) for _, item in pairs(tree)])

    def result(self, value: Any) -> Output | None:
        """It is a new array, unless it is an input that the function has written."""
        if value is None:
            return None
        if type(value) is Selection:
            return self._selected(value)
        is_computed = type(value) is Scalar or (type(value) is Number and read(value).node.is_late)
        if is_computed and value.__class__ in _PYTHON_NUMBERS:
            return replace(self._tracing.output(value), finish=functools.partial(as_number, value.__class__))
        if not isinstance(value, TracedArray) or value._steps:
            return self._tracing.output(value, f"a result of {self._name}")
        cell, made = value._cell, self._tracing.output(value)
        if not isinstance(cell, InputCell):
            return self._wholes.setdefault(cell, made)
        return replace(made, same_as=cell.number) if cell.number in self._tracing.trace.written else made

    def _selected(self, value: Selection) -> Output:
        """It leaves at its greatest length, and the host cuts it to the one that the call has found."""
        if self._tracing.arguments.outs or not self._tracing.is_real:
            raise ArgumentError(
                f"`{self._name}` returns `x[mask]`, whose length depends on the mask's values, where the shape must be "
                "known before the call.",
                "call it without `out=`, and outside any other compiler. Or return `np.where(mask, x, 0)`.",
            )
        found = threading.local()
        defer("length", functools.partial(setattr, found, "length"), value.length)
        return replace(self._tracing.output(value.packed()), finish=functools.partial(_cut, found, value._axis))

    def stored(self, values: Sequence[Any]) -> list[tuple[Output, Callable[[Any], Any]]]:
        """For each, an array of the plan, and what makes the stored value of that."""
        for each in values:
            if isinstance(each, TracedArray) and not each._steps:
                self.result(each)
        return list(map(self._stored, values))

    def _stored(self, value: Any) -> tuple[Output, Callable[[Any], Any]]:
        if not isinstance(value, TracedArray):
            return self._tracing.output(value), functools.partial(as_number, value.__class__)
        cell = value._cell
        if isinstance(cell, InputCell):
            whole = replace(self._tracing.output(cell.read()), same_as=cell.number)
        elif cell in self._wholes:
            whole = self._wholes[cell]
        else:
            return self._tracing.output(value), functools.partial(_view, ())
        if any(step.kind in ("broadcast", "window", "shift") for step in value._steps):
            raise ArgumentError(
                f"`{self._name}` stores a view of another array that cannot be made again.", "store its `.copy()`."
            )
        return whole, functools.partial(_view, value._steps)


def _cut(found: threading.local, axis: int, array: Any) -> Any:
    part = array[(*[slice(None)] * axis, slice(found.length))]
    return part.clone() if hasattr(part, "clone") else part.copy()  # A view would hold all of the memory.


def _kind_of(value: Any) -> Any:
    is_new = type(value) in (Scalar, Number) or (
        isinstance(value, TracedArray) and not isinstance(value._cell, InputCell)
    )
    return is_new and (read(value).shape, read(value).dtype.concrete)


def as_items(classes: Sequence[type | None], stacked: Any) -> list[Any]:
    return [x if kind is None else kind(x.item()) for kind, x in zip(classes, stacked, strict=True)]


def as_number(kind: type, array: Any) -> Any:
    return kind(array.item())


def _view(steps: Sequence[Step], array: Any) -> Any:
    for kind, shape, _, detail in steps:
        if kind == "slice":
            array = array[
                tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in detail)
            ]
        elif kind == "transpose":
            array = getattr(array, "permute", array.transpose)(detail)
        else:
            array = array.reshape(shape)
    return array
