"""What a mask hides, in outline, so that a pass can skip hidden blocks and need not read the mask in the others.

A *line* is a query's row of the mask, or a key's column. Its *run* goes from the first place that it lets through to
the last, and is *solid* if the mask changes no score in it. Causal, padding and document masks have only solid runs.
"""

from __future__ import annotations

import math
from typing import Any

from lanewise import lang as lw
from lanewise.graph import primitives
from lanewise.graph.primitives import leaves
from lanewise.graph.trace.traced import Traced
from lanewise.ir import SUBGROUP_SIZE
from lanewise.ops.attending.scores import LONGEST, Form, Inputs, only_between
from lanewise.runtime.call.workspace import Workspace
from lanewise.runtime.kernels.kernel import library_kernel

KEYS, QUERIES = 3, 2
"""The axes along which a line can lie."""
_OUTLINE_LENGTH = 5


def with_runs(x: Inputs, form: Form, axis: int) -> Inputs:
    """Floats for each head are a bias, which hides too little to be worth reading twice."""
    if x.mask is None or (form.score is not None and form.score.can_fail):
        return x
    mask: Traced = x.mask
    if mask.dtype is lw.bool:
        is_seen = is_plain = mask
    elif mask.shape[1] == 1:
        is_seen, is_plain = mask != -math.inf, mask == 0
    else:
        return x
    at, repeats = leaves.positions(mask, axis), (x.k if axis == KEYS else x.q).shape[2] // mask.shape[axis]
    first = primitives.combined("minimum", lw.select(is_seen, at, LONGEST), [axis])
    stop = primitives.combined("maximum", lw.select(is_seen, at + 1, 0), [axis])
    solid = primitives.combined("add", is_plain.astype(lw.i32), [axis]) >= stop - first
    first, stop, solid = (
        each.astype(lw.i32).reshape(*mask.shape[:2], -1, 1) for each in (first, stop * repeats, solid)
    )
    return x._replace(firsts=first, stops=stop, solids=solid)


def with_outlines(work: Workspace, x: Inputs, lines: int, size: int) -> Inputs:
    """For blocks of `size` lines."""
    if x.firsts is None:
        return x
    own, count = x.firsts.shape[:2], -(-lines // size)
    runs = [each.broadcast_to((*own, lines, 1)) for each in (x.firsts, x.stops, x.solids)]
    outlines = work.empty((*own, count, _OUTLINE_LENGTH), lw.i32)
    work.launch(outline_mask, *runs, size, outlines, groups=math.prod(own) * count)
    firsts, stops, outlines = (each.broadcast_to((*x.q.shape[:2], *each.shape[2:])) for each in (*runs[:2], outlines))
    return x._replace(firsts=firsts, stops=stops, solids=None, outlines=outlines)


@library_kernel(workgroup_size=SUBGROUP_SIZE)
def outline_mask(firsts: Any, stops: Any, solids: Any, size: Any, outlines: Any) -> None:
    number, block = divmod(lw.group_id(), outlines.shape[2])
    batch, head = divmod(number, outlines.shape[1])
    first, stop, plain_first, plain_stop, solid = lw.i32(LONGEST), lw.i32(0), lw.i32(0), lw.i32(LONGEST), lw.i32(1)
    for line in range(block * size + lw.local_id(), min((block + 1) * size, firsts.shape[2]), SUBGROUP_SIZE):
        own_first, own_stop = firsts[batch, head, line, 0], stops[batch, head, line, 0]
        first, plain_first = min(first, own_first), max(plain_first, own_first)
        stop, plain_stop = max(stop, own_stop), min(plain_stop, own_stop)
        solid &= solids[batch, head, line, 0]
    solid = lw.group_min(solid)
    plain = lw.group_max(plain_first), lw.group_min(plain_stop) * solid
    found = lw.group_min(first), lw.group_max(stop), *plain, solid
    if lw.local_id() == 0:
        for k, each in enumerate(found):
            outlines[batch, head, block, k] = each


@lw.func
def outline_of(x: Any, batch: Any, head: Any, block: Any) -> Any:
    """The range that holds all of a block's runs, the one in which no score changes, and whether all runs are solid."""
    if x.outlines is None:
        return None
    found = [x.outlines[batch, head, block, k] for k in range(_OUTLINE_LENGTH)]
    return found[:2], found[2:4], found[4] != 0


@lw.func
def backward_range(outline: Any, first: Any, stop: Any, step: Any) -> Any:
    """For blocks that go back from `stop`. Only whole blocks are dropped, so no sum changes its order."""
    if outline is None:
        return first, stop
    seen_first, seen_stop = outline[0]
    return max(first, lw.index(seen_first)), stop - _whole_steps(stop - seen_stop, step)


@lw.func
def forward_range(outline: Any, first: Any, stop: Any, step: Any) -> Any:
    if outline is None:
        return first, stop
    seen_first, seen_stop = outline[0]
    return first + _whole_steps(seen_first - first, step), min(stop, lw.index(seen_stop))


@lw.func
def _whole_steps(distance: Any, step: Any) -> Any:
    return lw.index(lw.u32(max(distance, 0)) // step * step)


@lw.func
def is_plain(outline: Any, start: Any, count: Any) -> Any:
    first, stop = outline[1]
    return first <= start and start + count <= stop


@lw.func
def is_solid(outline: Any) -> Any:
    return outline[2]


@lw.func
def only_in_runs(x: Any, scores: Any, batch: Any, head: Any, top: Any, left: Any) -> Any:
    """For a tile of scores that has a row for each line."""
    first, stop = (lw.tile_load(each, (batch, head, top, 0), (scores.shape[0], 1)) for each in (x.firsts, x.stops))
    return only_between(scores, first - lw.i32(left), stop - lw.i32(left))
