"""A few rows times a matrix, on a GPU with no tensor core for them. A tile's 16 rows would be mostly wasted work.

A whole workgroup fetches deep slabs of a subgroup's width of columns, and each row has a subgroup. The terms are added
in the order that `tiled.py` has, so a row's bits do not depend on which of the two it gets.
"""

from __future__ import annotations

from typing import Any

from lanewise import lang as lw
from lanewise.ir import SUBGROUP_SIZE
from lanewise.runtime.call.recorder import Recorder
from lanewise.templates.products.jobs import Job, Template, launch
from lanewise.templates.products.pieces import add_product, finish, padding, place, share_of

MOST_ROWS, DEPTH = 8, 256
_INVOCATIONS, _RUN = MOST_ROWS * SUBGROUP_SIZE, 4
_MOST_BYTES = 48 << 10


def multiply_in_strips(work: Recorder, job: Job) -> None:
    depth, each = DEPTH, (SUBGROUP_SIZE + 1 + MOST_ROWS) * job.order.dtype.itemsize
    while depth * each > min(work.traits.shared_bytes, _MOST_BYTES):
        depth //= 2
    template = Template(_multiply, (_INVOCATIONS, 1, 1), "a few rows times a matrix, in strips", depth)
    launch(work, job, template, job.tiles(MOST_ROWS, SUBGROUP_SIZE))


@lw.func
def _multiply(products: Any, outs: Any, order: Any, depth: Any) -> None:
    number, left = lw.group_id(2), lw.group_id() * SUBGROUP_SIZE
    row, lane = divmod(lw.local_id(), SUBGROUP_SIZE)
    a_slab = lw.shared(order.dtype, (MOST_ROWS, depth), zeroed=False)
    b_slab = lw.shared(order.dtype, (depth, SUBGROUP_SIZE + 1), zeroed=False)
    share, is_row = share_of(products, number, order), row < outs[0].shape[1]
    totals = [_total(a, b, share, left, (a_slab, b_slab), is_row, order) for a, b in products]
    if is_row and left + lane < outs[0].shape[2]:
        finish(outs, number, row, left + lane, totals)


@lw.func
def _total(a: Any, b: Any, share: Any, left: Any, slabs: Any, is_row: Any, order: Any) -> Any:
    """While one pair of slabs is multiplied, the next is on its way to registers."""
    (batch, first, stop), (a_slab, b_slab), dtype = share, slabs, order.dtype
    (row, lane), depth = divmod(lw.local_id(), SUBGROUP_SIZE), a_slab.shape[1]
    total = partial = dtype(0)
    a_next, b_next = _fetch(a, b, batch, left, first, depth)
    for start in range(0, stop - first, depth):
        for number, value in enumerate(a_next):
            a_slab[row, number * SUBGROUP_SIZE + lane] = dtype(value)
        for (k, at), run in zip(_runs(b.along_k, depth), b_next, strict=True):
            for j in lw.unroll(range(_RUN)):
                b_slab[(k + j, at) if b.along_k else (k, at + j)] = dtype(run[j])
        lw.barrier()
        a_next, b_next = _fetch(a, b, batch, left, first + start + depth, depth)
        if is_row:
            # The products form one chain, so only its reads can overlap. A loop would wait for them at each turn.
            for k in lw.unroll(range(depth)):
                partial = add_product(a_slab[row, k], b_slab[k, lane], partial, dtype)
            if order.span == depth or (start + depth) % order.span == 0:
                total, partial = total + partial, dtype(0)
        lw.barrier()
    return total + partial


@lw.func
def _runs(along_k: Any, depth: Any) -> Any:
    """Where this invocation's share of a slab of `b` starts: a k and a column for each run."""
    across = (depth if along_k else SUBGROUP_SIZE) // _RUN
    numbers = [lw.local_id() + first for first in range(0, SUBGROUP_SIZE * depth // _RUN, _INVOCATIONS)]
    return [(n % across * _RUN, n // across) if along_k else (n // across, n % across * _RUN) for n in numbers]


@lw.func
def _fetch(a: Any, b: Any, batch: Any, left: Any, start: Any, depth: Any) -> Any:
    row, lane = divmod(lw.local_id(), SUBGROUP_SIZE)
    in_a = [place(a, batch, row, start + k + lane) for k in range(0, depth, SUBGROUP_SIZE)]
    in_b = [place(b, batch, left + at, start + k) for k, at in _runs(b.along_k, depth)]
    a_values = [lw.load(a.array, each, fill=padding(a, True)) for each in in_a]
    return a_values, [lw.load(b.array, each, _RUN, fill=padding(b, False)) for each in in_b]
