"""A matrix times one column on a GPU, whose speed is that of reading the matrix.

Term k joins sum k % 32, and those sums are added by halves. Both kernels keep to that, whichever way the matrix lies.
"""

from __future__ import annotations

from typing import Any

from lanewise import lang as lw
from lanewise.ir import SUBGROUP_SIZE
from lanewise.runtime.call.recorder import Recorder
from lanewise.templates.products.jobs import Job, Template, is_turned, launch
from lanewise.templates.products.pieces import add_product, element, finish, padded, share_of

HALVES = (16, 8, 4, 2, 1)
_SUBGROUPS = 4


def is_by_column(columns: int, depth: int) -> bool:
    return columns == 1 and depth >= SUBGROUP_SIZE


def multiply_by_column(work: Recorder, job: Job) -> None:
    batch, rows, _, _ = job.epilogue.domain
    if is_turned(job.products[0].a) and rows >= SUBGROUP_SIZE:
        template = Template(_across_rows, (SUBGROUP_SIZE, 1, 1), "a matrix times a column, a row to each invocation")
        launch(work, job, template, (-(-rows // SUBGROUP_SIZE), batch, 1))
    else:
        template = Template(_along_rows, (SUBGROUP_SIZE, _SUBGROUPS, 1), "a matrix times a column, a row to a subgroup")
        launch(work, job, template, (-(-batch * rows // _SUBGROUPS), 1, 1))


@lw.func
def _along_rows(products: Any, outs: Any, order: Any, shape: Any) -> None:
    count, rows, _ = outs[0].shape
    own = lw.group_id() * lw.workgroup_size(1) + lw.local_id(1)
    # A spare subgroup repeats the last row, so that all of them reach the shuffles.
    number, row = divmod(min(own, count * rows - 1), rows)
    share = share_of(products, number, order)
    totals = [_along_row(a, b, share, row, order.dtype) for a, b in products]
    if own < count * rows and lw.local_id() == 0:
        finish(outs, number, row, lw.index(0), totals)


@lw.func
def _along_row(a: Any, b: Any, share: Any, row: Any, dtype: Any) -> Any:
    (batch, first, stop), lane, total = share, lw.local_id(), dtype(0)
    whole = stop - (stop - first) % SUBGROUP_SIZE
    for start in range(first, whole, SUBGROUP_SIZE):
        k = start + lane
        total = add_product(element(a, batch, row, k, dtype), element(b, batch, 0, k, dtype), total, dtype)
    k = whole + lane
    if k < stop:
        total = add_product(element(a, batch, row, k, dtype), element(b, batch, 0, k, dtype), total, dtype)
    for half in lw.unroll(HALVES):
        total += lw.subgroup_shuffle(total, lane ^ half)
    return total


@lw.func
def _across_rows(products: Any, outs: Any, order: Any, shape: Any) -> None:
    number, row = lw.group_id(1), lw.global_id()
    if row < outs[0].shape[1]:
        share = share_of(products, number, order)
        finish(outs, number, row, lw.index(0), [_whole_row(a, b, share, row, order.dtype) for a, b in products])


@lw.func
def _whole_row(a: Any, b: Any, share: Any, row: Any, dtype: Any) -> Any:
    batch, first, stop = share
    sums = [dtype(0) for _ in range(SUBGROUP_SIZE)]
    for k in range(first, stop, SUBGROUP_SIZE):
        sums = [
            add_product(padded(a, batch, row, k + n, dtype, True), padded(b, batch, 0, k + n, dtype), total, dtype)
            for n, total in enumerate(sums)
        ]
    for half in lw.unroll(HALVES):
        sums = [sums[n] + sums[n + half] for n in range(half)]
    return sums[0]
