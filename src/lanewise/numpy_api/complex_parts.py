"""The parts of a traced complex array, which are views of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.primitives import complexes, views
from lanewise.graph.trace.operands import read
from lanewise.graph.trace.traced import Traced
from lanewise.numpy_api import array as handles
from lanewise.numpy_api import layouts, operations
from lanewise.numpy_api.cells import Cell, Change, Lens
from lanewise.numpy_api.layouts import Layout


class PartCell(Lens):
    """The real or the imaginary parts in the memory of another cell."""

    def __init__(self, whole: Cell, k: int) -> None:
        super().__init__(whole, _doubled(whole.strides))
        self._k = k

    def read(self) -> Traced:
        return complexes.part(self._whole.read(), self._k)

    def write(self, steps: Sequence[views.Step], change: Change, is_recorded: bool) -> None:
        def changed(old: Traced, outer: Sequence[views.Step]) -> Traced:
            parts = list(complexes.parts(views.viewed(old, outer)))
            parts[self._k] = change(parts[self._k], steps)
            return primitives.update(old, outer, complexes.joined(*parts))

        self._whole.write((), changed, is_recorded)


def _doubled(strides: tuple[int, ...] | None) -> tuple[int, ...] | None:
    return strides and tuple(2 * stride for stride in strides)


def part_of(x: Any, k: int) -> Any:
    """`x.real` for 0, and `x.imag` for 1."""
    value = read(x)
    if not value.dtype.is_complex and not k:
        return x
    if isinstance(x, handles.Number):
        return handles.Number(value.imag if k else value.real)
    if not isinstance(x, handles.TracedArray):
        return handles.Scalar(value.imag if k else value.real)
    if not value.dtype.is_complex:
        refusal = "it is the imaginary part of a real array", "convert the array first, with `.astype(complex)`."
        return handles.array(value.imag, None, x._plain.derived, refusal)
    view = handles.handle(PartCell(x._cell, k), x._plain.derived, x._refusal)
    view._steps, view._is_detached = x._steps, x._is_detached
    view._layout = Layout(value.shape, _doubled(x._layout.strides))
    return view


def set_part(x: Any, k: int, value: Any) -> None:
    if not isinstance(x, handles.TracedArray):
        raise ArgumentError("The parts of a number cannot be set.", "make a new one, as in `a + 1j * b`.")
    part_of(x, k)[...] = value


def conjugate(x: Any) -> Any:
    """The method, which gives a real array itself."""
    value = read(x)
    if not value.dtype.is_complex:
        return x
    if isinstance(x, handles.Number):
        return handles.Number(value.conj())
    return operations.new(value.conj(), [x], layouts.of_ufunc, is_numpy=True)
