"""Arrays of different shapes and strides, as views of one iteration space with as few axes as possible."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.backends.interface import View
from lanewise.errors import ArgumentError

Shape = tuple[int, ...]


def broadcast_shape(shapes: Sequence[Shape], names: Sequence[str]) -> Shape:
    result: Shape = ()
    for position, shape in enumerate(shapes):
        if shape == result:
            continue
        if not _compatible(shape, result):
            other = next(k for k in range(position) if not _compatible(shape, shapes[k]))
            raise ArgumentError(
                f"`{names[other]}` has shape {shapes[other]} and `{names[position]}` has shape {shape}, "
                "which do not broadcast.",
                "counting from the last axis, make each pair of sizes equal, or one of them 1.",
            )
        rank = max(len(shape), len(result))
        result = tuple(b if a == 1 else a for a, b in zip(_padded(shape, rank), _padded(result, rank), strict=True))
    return result


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _compatible(first: Shape, second: Shape) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(reversed(first), reversed(second), strict=False))


def strides_in(shape: Shape, view: View) -> Shape:
    """A view's strides when it is broadcast to `shape`."""
    if view.shape == shape:
        return view.strides
    own = tuple(0 if extent == 1 else stride for extent, stride in zip(view.shape, view.strides, strict=True))
    return (0,) * (len(shape) - len(own)) + own


def memory_order(shape: Shape, views: Sequence[View]) -> list[int]:
    """The axes, outermost first, as the first view that spans all of `shape` has them in memory."""
    axes = list(range(len(shape)))
    long = [axis for axis in axes if shape[axis] > 1]
    for view in views if len(long) > 1 else ():
        strides = strides_in(shape, view)
        if all(strides[axis] for axis in long):
            for place, axis in zip(long, sorted(long, key=lambda axis: -abs(strides[axis])), strict=True):
                axes[place] = axis
            break
    return axes


def collapse(shape: Shape, views: Sequence[View], order: Sequence[int]) -> list[View]:
    """The views broadcast to `shape`, with their axes in `order`, and neighbours joined wherever all allow."""
    all_strides = [strides_in(shape, view) for view in views]
    extents: list[int] = []
    columns: list[list[int]] = []
    for axis in order:
        if shape[axis] == 1:
            continue
        column = [strides[axis] for strides in all_strides]
        if columns and columns[-1] == [stride * shape[axis] for stride in column]:
            extents[-1] *= shape[axis]
            columns[-1] = column
        else:
            extents.append(shape[axis])
            columns.append(column)
    joined = tuple(extents) or (1,)
    return [
        View(view.address, view.dtype, joined, strides, view.device, view.writable, view.owner)
        for view, strides in zip(views, zip(*(columns or [[1] * len(views)]), strict=True), strict=True)
    ]
