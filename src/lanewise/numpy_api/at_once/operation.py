"""One operation on real arrays, as a fused call. No code of the user's runs, so Python's state is not watched."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lanewise.backends import layout
from lanewise.backends.interface import View
from lanewise.errors import argument_error_and
from lanewise.graph.functions.function import ArrayFunction
from lanewise.graph.model.index_maps import Shape, Window, composed
from lanewise.graph.model.trace import Output
from lanewise.graph.trace.tracing import Tracing
from lanewise.ir import DType
from lanewise.numpy_api.array import TracedArray, handle, number
from lanewise.numpy_api.cells import Cell, InputCell, Inputs
from lanewise.numpy_api.spellings import naming_misuse
from lanewise.numpy_api.stand_ins import Plain
from lanewise.numpy_api.state.purity import is_plain
from lanewise.runtime.arrays import library_of
from lanewise.runtime.arrays.adoption import asarray
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.arrays.own import OWN, read_only
from lanewise.runtime.call.arguments import scalar_type
from lanewise.runtime.call.binding import positional_signature
from lanewise.runtime.call.dispatch import DispatchCache
from lanewise.runtime.call.function import apply
from lanewise.runtime.call.signature import Convention, Signature, Symbolic
from lanewise.runtime.call.trees import leaves, map_leaves

Lacking = argument_error_and(NotImplementedError)
"""For what NumPy can do, and traced arrays cannot."""


class _AllAtRunTime(Signature):
    def _role(self, name: str, value: Any, pin: Any) -> Library | DType | None:
        return library_of(value) or scalar_type(value)


class Operation(ArrayFunction):
    """`body` gets a stand-in for each of `count` arrays and numbers."""

    needs_numbers = False
    """Whether it has turned out that `body` must see the values of its numbers."""

    def __init__(self, name: str, body: Callable[..., Any], count: int, replays: DispatchCache | None) -> None:
        self.__name__, self._body = name, body
        names = [f"x{k + 1}" for k in range(count)]
        self._prepare(positional_signature(names), {}, Convention.FUSED)
        self._signature, self._dispatch = _AllAtRunTime(names, {}, Convention.FUSED), replays or self._dispatch
        self._shares_replays = replays is not None

    def run(self, values: tuple[Any, ...]) -> Any:
        result = apply(self, values)
        return result.assemble(values, iter(result)) if type(result) is _Parts else result

    def _record(self, tracing: Tracing) -> Tracing:
        inputs = Inputs(tracing)
        with tracing.opened():
            try:
                with naming_misuse():
                    result = self._body(*(_stand_in(inputs, k, x) for k, x in enumerate(tracing.values())))
                inputs.finish()
                view = self._picked_view(tracing, result)
                tracing.trace.results = _results(tracing, result if view is None else view)
            except (TypeError, ValueError):
                if tracing.refusal is None:
                    raise
            finally:
                inputs.close()
                refusal, tracing.refusal = tracing.refusal, None
        if refusal is not None:
            raise Lacking(*refusal.args)
        if type(tracing.trace.results) is _Parts and self._shares_replays:  # Operators would not assemble them.
            self._dispatch, self._shares_replays = DispatchCache(), False
        return tracing

    def _picked_view(self, tracing: Tracing, result: Any) -> _Shared | None:
        """A trace makes a view such as a diagonal from indices. NumPy is asked for its strides, on unused memory."""
        if len(tracing.call.values) > 1 or type(result) is not TracedArray or type(result._cell) in (Cell, InputCell):
            return None
        whole = tracing.arguments.view(0)
        if 0 in whole.shape or 0 in result.shape:
            return None
        low, high = ((end - whole.address) // whole.dtype.itemsize for end in layout.span(whole))
        memory = np.empty(high - low, np.uint8)
        model = np.ndarray(whole.shape, np.uint8, memory, -low, whole.strides)
        view = self._body(model)
        if not (isinstance(view, np.ndarray) and np.may_share_memory(view, memory)):
            return None
        return _Shared(0, view.shape, Window(view.ctypes.data - model.ctypes.data, view.strides), view.flags.writeable)


def _stand_in(inputs: Inputs, k: int, value: Any) -> Any:
    tracing = inputs.tracing
    if k not in tracing.arguments.arrays:
        return number(value, tracing.arguments.scalar_classes[k])
    library, array = tracing.arguments.arrays[k]
    cell = InputCell(inputs, lambda _: (k, value))
    cell.read()
    return handle(cell, Plain(library.class_of(array), library))


class _Parts(list[Output]):
    """The new arrays of a result that has more to it: views of the operands, or Python's values."""

    assemble: Callable[[Sequence[Any], Iterator[Any]], Any]


@dataclass(frozen=True)
class _Shared:
    """A view of the operand with this number. Without a window, it is that operand itself."""

    number: int
    shape: Shape
    window: Window | None
    is_writable: bool

    def of(self, operand: Any) -> Any:
        if self.window is None:
            return operand
        whole = operand if type(operand) is OWN.wrap else asarray(operand)
        old, (offset, strides) = whole._view, self.window
        address, writable = old.address + offset * old.dtype.itemsize, old.writable and self.is_writable
        return OWN.wrap(View(address, old.dtype, self.shape, strides, old.device, writable, old.owner), whole._loan)


@dataclass(frozen=True)
class _New:
    is_writable: bool


def _results(tracing: Tracing, result: Any) -> Any:
    parts = _Parts()

    def recipe(value: Any) -> Any:
        if not isinstance(value, Symbolic):
            if not (is_plain(value) or isinstance(value, type | _Shared)):
                raise Lacking(f"It gives a {type(value).__name__}, which is not an array.", "use another function.")
            return value
        if not isinstance(value, TracedArray):
            parts.append(replace(tracing.output(value), finish=read_only))
            return _New(True)
        if (shared := _shared(tracing, value)) is not None:
            return shared
        strides = value._layout.strides
        parts.append(tracing.output(value, layouts=[strides] if strides else ()))
        # Any other kind of cell is a view that is no window, such as a diagonal, so this is only a copy of it.
        return _New(value._refusal is None and type(value._cell) is Cell)

    recipes = map_leaves(recipe, result)
    if all(each is None or (type(each) is _New and each.is_writable) for each in leaves(recipes)):
        outputs = iter(parts)
        return map_leaves(lambda each: each and next(outputs), recipes)
    parts.assemble = functools.partial(_assembled, recipes)
    return parts


def _shared(tracing: Tracing, value: TracedArray) -> _Shared | None:
    if not isinstance(cell := value._cell, InputCell) or cell.number >= len(tracing.call.values):
        return None
    if not value._steps and value._refusal is None:
        return _Shared(cell.number, value.shape, None, True)
    whole = tracing.arguments.view(cell.number)
    shape, window = whole.shape, Window(0, whole.strides)
    for step in value._steps:
        is_empty = 0 in shape or 0 in step.shape
        moved = Window(0, step.window.strides) if is_empty else composed(step.shape, step.window, shape, window)
        if moved is None:
            return None
        shape, window = step.shape, moved
    return _Shared(cell.number, shape, window, value._refusal is None)


def _assembled(recipes: Any, operands: Sequence[Any], arrays: Iterator[Any]) -> Any:
    def made(recipe: Any) -> Any:
        if type(recipe) is _Shared:
            return recipe.of(operands[recipe.number])
        if type(recipe) is not _New:
            return recipe
        array = next(arrays)
        return array if recipe.is_writable else read_only(array)

    return map_leaves(made, recipes)
