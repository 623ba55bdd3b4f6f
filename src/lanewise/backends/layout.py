"""Where a view's elements lie in memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.analysis.facts import ALIGNMENT, HUGE_BYTES, SHORT_ROW, SMALL_LIMIT, Layout
from lanewise.backends.interface import View

_OVERLAP_EFFORT = 1000
_LARGEST_ENUMERATED = 1 << 22
_LONGEST_PITCH = 1 << 40


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """The strides of a dense array whose axes nest in `order`, outermost first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis] or 1
    return tuple(strides)


def reach(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """The lowest and the highest offset from the first element, of an array that has one."""
    low = high = 0
    for extent, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += (extent - 1) * stride
        else:
            high += (extent - 1) * stride
    return low, high


def element_offsets(shape: Sequence[int], strides: Sequence[int]) -> Any:
    """The offset of every element from the first, as an array of this shape. With no axes it is the number 0."""
    steps = (np.arange(extent, dtype=np.int64) * stride for extent, stride in zip(shape, strides, strict=True))
    return sum(np.ix_(*steps))


def span(view: View) -> tuple[int, int]:
    """The first byte of a view, and the one past its last."""
    if 0 in view.shape:
        return view.address, view.address
    low, high = reach(view.shape, view.strides)
    itemsize = view.dtype.itemsize
    return view.address + low * itemsize, view.address + (high + 1) * itemsize


def may_overlap(a: View, b: View) -> bool:
    (a_low, a_high), (b_low, b_high) = span(a), span(b)
    if max(a_low, b_low) >= min(a_high, b_high):
        return False
    # NumPy reads only the addresses, so this serves device memory too.
    return arrays_may_overlap(a.to_numpy(), b.to_numpy())


def arrays_may_overlap(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return bool(np.may_share_memory(a, b, max_work=_OVERLAP_EFFORT))  # type: ignore[arg-type]


def overlaps_itself(view: View) -> bool:
    axes = sorted((abs(stride), extent) for extent, stride in zip(view.shape, view.strides, strict=True) if extent > 1)
    farthest = 0
    for stride, extent in axes:
        if stride <= farthest:
            break
        farthest += stride * (extent - 1)
    else:
        return False
    size = math.prod(view.shape)
    if size == 0 or size > _LARGEST_ENUMERATED:
        return size > 0
    return len(np.unique(element_offsets(view.shape, view.strides))) < size


def describe(view: View) -> tuple[View, Layout, bool]:
    """A view with regular strides on axes that have no second element, its layout, and whether it is small."""
    shape, strides = view.shape, view.strides
    if 0 in shape:
        strides = dense_strides(shape)
    elif 1 in shape:
        regular, step = [], 1
        for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
            regular.append(step if extent == 1 else stride)
            step *= extent
        strides = tuple(reversed(regular))
    if strides != view.strides:
        view = View(view.address, view.dtype, shape, strides, view.device, view.writable, view.owner)
    itemsize, size, farthest, misalignment, contiguous = view.dtype.itemsize, 1, 0, view.address, True
    for axis in range(len(shape) - 1, -1, -1):
        extent, stride = shape[axis] or 1, strides[axis]
        contiguous = contiguous and stride == size
        if axis < len(shape) - 1:
            misalignment |= stride * itemsize
        size *= extent
        farthest += (extent - 1) * abs(stride)
    inner = strides[-1] if strides else 1
    huge = contiguous and size * itemsize >= HUGE_BYTES and view.device.kind == "cpu"
    short_row = shape[-1] if contiguous and len(shape) > 1 and 1 < shape[-1] <= SHORT_ROW else None
    layout = Layout(inner if inner in (0, 1) else None, contiguous, misalignment % ALIGNMENT == 0, huge, short_row)
    if short_row and len(shape) > 2 and 1 < shape[-2] <= SHORT_ROW:
        layout = layout._replace(short_column=shape[-2])
    return view, layout, max(size, farthest) < SMALL_LIMIT


def for_tiles(described: Layout, view: View) -> Layout:
    """Add to a layout the facts that only a program with tiles is compiled for."""
    axis = copy_axis(view)
    return described._replace(
        copy_axis=axis, whole_chunks=axis == -1 and _is_pitch(view.shape[-1] * view.dtype.itemsize)
    )


def copy_axis(view: View) -> int | None:
    """`Layout.copy_axis`."""
    shape, size = view.shape, view.dtype.itemsize
    if not 0 < min(shape, default=0) <= max(shape) < SMALL_LIMIT or view.address % ALIGNMENT:
        return None
    pitches = [stride * size if extent > 1 else 0 for extent, stride in zip(shape, view.strides, strict=True)]
    for axis in (-1, -2)[: len(shape)]:
        others = (pitch for k, pitch in enumerate(pitches, -len(shape)) if k != axis)
        if (shape[axis] == 1 or pitches[axis] == size) and all(map(_is_pitch, others)):
            return axis
    return None


def _is_pitch(nbytes: int) -> bool:
    return 0 <= nbytes < _LONGEST_PITCH and nbytes % ALIGNMENT == 0
