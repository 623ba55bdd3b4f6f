"""The strides that the plain function's arrays would have. They decide whether a reshape is a view or a copy.

None stands for strides that are not known.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.backends.layout import dense_strides
from lanewise.graph.model.index_maps import Shape, Window, composed
from lanewise.graph.primitives.views import Step


class Layout(NamedTuple):
    shape: Shape
    strides: Shape | None

    @property
    def is_row_major(self) -> bool:
        """Whether the axes nest in their own order, with or without gaps."""
        if self.strides is None:
            return False
        steps = [abs(stride) for extent, stride in zip(self.shape, self.strides, strict=True) if extent > 1]
        return len(steps) < 2 or (steps == sorted(steps, reverse=True) and steps[-1] > 0)

    @property
    def is_contiguous(self) -> bool:
        pairs = zip(self.shape, self.strides or (), dense_strides(self.shape), strict=False)
        return self.strides is not None and all(extent == 1 or own == dense for extent, own, dense in pairs)

    def after(self, step: Step) -> Layout | None:
        """The layout of a view, or None if strides cannot express it. Unknown ones stay so if any strides could."""
        if 0 in self.shape or 0 in step.shape:
            return Layout(step.shape, dense_strides(step.shape))
        with_gaps = dense_strides([extent + 1 for extent in self.shape])
        window = composed(step.shape, step.window, self.shape, Window(0, self.strides or with_gaps))
        return window and Layout(step.shape, None if self.strides is None else window.strides)


def of_result(shape: Shape, operands: Sequence[Layout]) -> Shape | None:
    """The strides of any function of these arrays, in any library."""
    is_plain = sum(extent > 1 for extent in shape) < 2 or all(each.is_row_major for each in operands)
    return dense_strides(shape) if is_plain else None


def of_unknown(shape: Shape, operands: Sequence[Layout]) -> Shape | None:
    """The strides of a function's result whose axes may nest in any order."""
    return dense_strides(shape) if sum(extent > 1 for extent in shape) < 2 else None


def in_order(order: str) -> Callable[[Shape, Sequence[Layout]], Shape]:
    return lambda shape, _: dense_strides(shape[::-1])[::-1] if order == "F" else dense_strides(shape)


def of_product(shape: Shape, operands: Sequence[Layout]) -> Shape | None:
    return dense_strides(shape) if len(shape) <= 2 else of_result(shape, operands)


def of_ufunc(shape: Shape, operands: Sequence[Layout]) -> Shape | None:
    """NumPy is asked, on small arrays whose axes nest alike."""
    if (strides := of_result(shape, operands)) is not None or any(each.strides is None for each in operands):
        return strides
    flags: Any = [*[["readonly"]] * len(operands), ["writeonly", "allocate"]]
    made = np.nditer([*map(_model, operands), None], ["zerosize_ok"], flags).operands[-1]
    return _nested_as(shape, made) if made.ndim == len(shape) else None


def of_copy(layout: Layout, order: str) -> Shape | None:
    if order == "C":
        return dense_strides(layout.shape)
    if layout.strides is None and order != "F":
        return of_result(layout.shape, [layout])
    made = np.empty_like(_model(layout._replace(strides=layout.strides or dense_strides(layout.shape))), order=order)  # type: ignore[call-overload]
    return None if order == "A" else _nested_as(layout.shape, made)


def _model(layout: Layout) -> Any:
    """No element of it is ever read."""
    small = [min(extent, 2) for extent in layout.shape]
    return np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), small, layout.strides, writeable=False)


def _nested_as(shape: Shape, model: Any) -> Shape:
    return dense_strides(shape, sorted(range(len(shape)), key=lambda axis: -model.strides[axis]))
