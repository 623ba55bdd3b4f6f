"""The memory behind traced arrays. A cell holds a value of the graph, and a write gives it another."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.model.index_maps import Shape
from lanewise.graph.primitives.views import Step, viewed
from lanewise.graph.trace.traced import Traced
from lanewise.graph.trace.tracing import Tracing
from lanewise.locks import cached_property
from lanewise.numpy_api.control.scopes import clock, context
from lanewise.numpy_api.spellings import refusal

Change = Callable[[Traced, Sequence[Step]], Traced]
"""Gives an array's new value, from its old one and the steps to the view that is written."""


SPOILED = object()
"""The state of a cell after a write to another, which may or may not have been the same memory."""


class Cell:
    """`strides` are those that the plain function's array would have, where that is known."""

    needs_gradient = False
    """Whether it is a captured tensor that does."""
    is_unset = False
    """Whether it comes from `np.empty`, and has never been written."""

    def __init__(self, state: Any, strides: Shape | None) -> None:
        self.state, self.strides, self.born = state, strides, clock()
        self.rivals: weakref.WeakSet[Cell] = weakref.WeakSet()
        """The cells whose memory the plain function's array may or may not share."""

    def read(self) -> Traced:
        return self.value_of(self.state)

    def value_of(self, state: Any) -> Traced:
        if state is SPOILED:
            self.require_unlisted()
            raise _doubt_error()
        return state  # type: ignore[no-any-return]

    @property
    def owner(self) -> Cell:
        """The cell whose memory it has."""
        return self

    @property
    def is_spoiled(self) -> bool:
        return self.owner.state is SPOILED

    @property
    def is_apart(self) -> bool:
        """Whether it surely shares its memory with no other cell."""
        return not self.rivals

    def prepare_write(self) -> None:
        """After this, `place_of` tells which other cells have the same memory."""

    def place_of(self, steps: tuple[Step, ...]) -> tuple[Cell, tuple[Step, ...]]:
        """The cell that holds a view of this one, and the steps from there."""
        return self, steps

    def change(self, state: Any) -> None:
        context().note_change(self)
        self.state, self.is_unset = state, False

    def write(self, steps: Sequence[Step], change: Change, is_recorded: bool) -> None:
        """Unless it `is_recorded`, gradients pass as if the write had not been made, as under `torch.no_grad()`."""
        new = change(old := self.read(), steps)
        self.spoil_rivals()
        self.change(new if is_recorded else primitives.with_derivative([new], [old], lambda g: (g,))[0])

    def may_be(self, *others: Cell) -> None:
        """Say that the plain function's array may or may not share its memory with these, and so with their rivals."""
        link(self, [each for other in others for each in other.sharers()])

    def sharers(self) -> set[Cell]:
        """The cells that may have this one's memory."""
        return {self.owner, *self.owner.rivals}

    def spoil_rivals(self) -> None:
        if any(isinstance(each, InputCell) for each in self.rivals):
            raise _doubt_error()
        self.require_unlisted()
        for each in self.rivals:
            each.change(SPOILED)

    def require_unlisted(self) -> None:
        if any(type(each) is Listing for each in self.rivals):
            raise refusal(
                "An array is written that a loop or a branch has appended to a list, where the change would show too.",
                "append its `.copy()`.",
            )


class Listing(Cell):
    """It stands for a list whose items the plan copies. As their rival, it keeps them from being written."""

    def __init__(self) -> None:
        super().__init__(None, None)
        self.born = -1

    def add(self, cell: Cell) -> None:
        link(self, cell.sharers())

    def withdraw(self) -> None:
        for each in self.rivals:
            each.rivals.discard(self)


class Lens(Cell):
    """It has no memory of its own: it reads and writes that of another cell."""

    def __init__(self, whole: Cell, strides: Shape | None) -> None:
        super().__init__(None, strides)
        self._whole, self.needs_gradient = whole, whole.needs_gradient

    @property
    def owner(self) -> Cell:
        return self._whole.owner

    def prepare_write(self) -> None:
        self._whole.prepare_write()


def link(cell: Cell, rivals: Iterable[Cell]) -> None:
    for other in rivals:
        if other is not cell:
            cell.rivals.add(other)
            other.rivals.add(cell)


def _doubt_error() -> ArgumentError:
    return refusal(
        "An array that is written may share its memory with another, and a trace cannot tell. That can come of a "
        "reshape, of `lw.stop_gradient`, or of a branch or a loop that assigns one of several arrays to a variable.",
        "write to a `.copy()`, or take one beforehand.",
    )


class Inputs:
    """The cells of the arrays that one call is given or captures."""

    def __init__(self, tracing: Tracing) -> None:
        self.tracing, self.graph = tracing, tracing.graph
        self.cells: dict[int, InputCell] = {}
        self._spans: dict[int, Cell] = {}

    def prepare_write(self, number: int) -> None:
        """Before an array is first written, it and all that overlap it become views of one cell."""
        tracing, trace = self.tracing, self.tracing.trace
        if number in trace.written:
            return
        if tracing.is_real:
            tracing.arguments.require_writable(number)
        members = tracing.overlapping(number)
        trace.written.add(number)
        trace.watched.update(members)
        if len(members) > 1 and self.cells[number].span is None:
            if not self.cells.keys() >= {*members} or any(self.cells[k].span for k in members):
                raise ArgumentError(
                    f"The function writes `{tracing.arguments.names[number]}`, which shares memory with an array that "
                    "it captures.",
                    "pass both as arguments, or copy one of them.",
                )
            memory, steps = tracing.join(members)
            span = self._spans[members[0]] = Cell(memory, None)
            span.born = -1
            for k, step in zip(members, steps, strict=True):
                self.cells[k].span = span, step

    def close(self) -> None:
        """Let go of the call's arrays, which would otherwise wait for the collector, or for a stand-in that leaked."""
        del self.tracing
        self.cells.clear()

    def finish(self) -> None:
        trace = self.tracing.trace
        changed = {k: self.cells[k] for k in trace.written if self.cells[k].span is None} | self._spans
        trace.writes = {k: cell.read().node for k, cell in changed.items()}


class InputCell(Cell):
    """`open` gives the array's number and its value. A captured array joins the call only if it is used."""

    def __init__(self, inputs: Inputs, open: Callable[[Tracing], tuple[int, Traced]]) -> None:
        super().__init__(None, None)
        self._inputs, self._open, self.born = inputs, open, -1
        self.span: tuple[Cell, Step] | None = None

    @cached_property
    def number(self) -> int:
        self._inputs.graph.require_open()
        number, self.state = self._open(self._inputs.tracing)
        self._inputs.cells[number], self.strides = self, self._inputs.tracing.arguments.view(number).strides
        return number

    @property
    def is_apart(self) -> bool:
        return super().is_apart and len(self._inputs.tracing.overlapping(self.number)) == 1

    def read(self) -> Traced:
        self.number  # noqa: B018 (It opens the cell.)
        return super().read() if self.span is None else viewed(self.span[0].read(), [self.span[1]])

    def prepare_write(self) -> None:
        self._inputs.prepare_write(self.number)

    def place_of(self, steps: tuple[Step, ...]) -> tuple[Cell, tuple[Step, ...]]:
        return (self, steps) if self.span is None else (self.span[0], (self.span[1], *steps))

    def write(self, steps: Sequence[Step], change: Change, is_recorded: bool) -> None:
        self.prepare_write()
        self._inputs.tracing.trace.recorded.update([self.number] if is_recorded else ())
        if self.span is None:
            super().write(steps, change, is_recorded)
        else:
            self.spoil_rivals()
            self.span[0].write([self.span[1], *steps], change, is_recorded)
