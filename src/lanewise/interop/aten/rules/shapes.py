"""Views, and the operators that only move elements to known places."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from lanewise.graph import primitives
from lanewise.graph.model.axes import axes_of as checked_axes
from lanewise.graph.primitives import joins, leaves, views
from lanewise.graph.primitives.maps import selected
from lanewise.graph.trace.traced import Traced
from lanewise.interop.aten.numbers import converted
from lanewise.interop.aten.rules.making import full
from lanewise.interop.aten.table import Wanted, Work, rule
from lanewise.numpy_api.functions.joining import tile
from lanewise.numpy_api.functions.values import along

_HALVES = range(16, 129)


def axes_of(x: Traced, dims: int | Sequence[int] | None) -> tuple[int, ...]:
    """PyTorch lets a tensor without axes be given 0 or -1."""
    return checked_axes(dims, x.ndim) if x.ndim else ()


def _with_size(x: Traced, axis: int, size: int) -> tuple[int, ...]:
    return (*x.shape[:axis], size, *x.shape[axis + 1 :])


def _joined(parts: Sequence[Traced], axis: int) -> Traced:
    """Two halves of a short row, as in a rotary embedding, get an axis of their own. Each is then a plain vector."""
    first, *others = [x for x in parts if x.size] or parts
    is_halves = [x.shape for x in others] == [first.shape] and axis == first.ndim - 1
    if not (is_halves and first.shape[axis] in _HALVES):
        return joins.concatenate(parts, axis)
    is_first = leaves.positions_in(first.graph, (2, 1), 0) == 0
    return selected(is_first, first[..., None, :], others[0][..., None, :]).reshape(*first.shape[:-1], -1)


rule("alias prims.view_of", Work.NONE)(lambda _, x: x)
rule("view _unsafe_view", Work.NONE)(lambda _, x, shape: x.reshape(shape))
rule("permute", Work.NONE)(lambda _, x, dims: views.transpose(x, dims))
rule("t", Work.NONE)(lambda _, x: x.T)
rule("transpose.int", Work.NONE)(lambda _, x, a, b: x.swapaxes(a, b) if x.ndim else x)
rule("unsqueeze", Work.NONE)(lambda _, x, dim: x[(*[slice(None)] * (dim % (x.ndim + 1)), None)])
rule("slice.Tensor", Work.NONE)(lambda _, x, dim, start, end, step: along(x, dim % x.ndim, start, end, step))
rule("select.int", Work.NONE)(lambda _, x, dim, index: x[(*[slice(None)] * (dim % x.ndim), index)])
rule("repeat")(lambda _, x, repeats: tile(x, tuple(repeats)))


@rule("expand", Work.NONE)
def _expand(wanted: Wanted, x: Traced, sizes: Sequence[int], *_: Any) -> Traced:
    return views.broadcast_to(x, tuple(x.shape[k] if n == -1 else n for k, n in enumerate(sizes, -len(sizes))))


@rule("prims.broadcast_in_dim", Work.NONE)
def _broadcast_in_dim(wanted: Wanted, x: Traced, shape: Sequence[int], kept: Sequence[int]) -> Traced:
    sizes = dict(zip(kept, x.shape, strict=True))
    return views.broadcast_to(x.reshape([sizes.get(k, 1) for k in range(len(shape))]), tuple(shape))


@rule("squeeze squeeze.dim squeeze.dims", Work.NONE)
def _squeeze(wanted: Wanted, x: Traced, dims: Any = None) -> Traced:
    return x.squeeze(tuple(axis for axis in axes_of(x, dims) if x.shape[axis] == 1))


@rule("split_with_sizes", Work.NONE)
def _split(wanted: Wanted, x: Traced, sizes: Sequence[int], dim: int) -> list[Traced]:
    return [along(x, dim % x.ndim, *ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


@rule("flip prims.rev")
def _flip(wanted: Wanted, x: Traced, dims: Sequence[int]) -> Traced:
    return x[tuple(slice(None, None, -1 if k in axes_of(x, dims) else 1) for k in range(x.ndim))]


@rule("cat")
def _cat(wanted: Wanted, parts: Sequence[Traced], dim: int) -> Traced:
    return _joined([converted(wanted.graph, x, wanted.dtype) for x in parts], dim % parts[0].ndim)


@rule("constant_pad_nd")
def padded(wanted: Wanted, x: Traced, widths: Sequence[int], value: Any) -> Traced:
    """`widths` has two for each axis, from the last one back. A negative one cuts."""
    for axis, before, after in zip(range(x.ndim - 1, -1, -1), widths[::2], widths[1::2], strict=False):
        first, last = (full(wanted, _with_size(x, axis, max(n, 0)), value) for n in (before, after))
        x = _joined([first, x, last], axis) if max(before, after) > 0 else x
        x = along(x, axis, max(-before, 0), x.shape[axis] + min(after, 0))
    return x


@rule("slice_scatter")
def _slice_scatter(wanted: Wanted, base: Traced, part: Traced, dim: int, start: Any, end: Any, step: int) -> Traced:
    axis = dim % base.ndim
    if not (places := range(base.shape[axis])[start:end:step]):
        return base
    part = views.broadcast_to(converted(wanted.graph, part, base.dtype), _with_size(base, axis, len(places)))
    if step == 1:
        return _joined([along(base, axis, 0, places.start), part, along(base, axis, places.stop, None)], axis)
    offsets = leaves.positions(base, axis) - places.start
    is_met = (offsets >= 0) & (offsets <= places[-1] - places.start) & (offsets % step == 0)
    return selected(is_met, primitives.take(part, offsets // step, axis), base)
