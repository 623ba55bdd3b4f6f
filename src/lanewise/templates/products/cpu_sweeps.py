"""A few rows times a matrix, on a CPU. A core sweeps some columns along a few rows of `b` at a time, as they lie."""

from __future__ import annotations

import math
from typing import Any

from lanewise import lang as lw
from lanewise.ir import SUBGROUP_SIZE
from lanewise.runtime.call.recorder import Recorder
from lanewise.templates.products.jobs import Job, Template, is_turned, launch
from lanewise.templates.products.pieces import add_product, finish, padded, share_of, turned_square
from lanewise.templates.splicing import size

MOST_ROWS = 4
_PANELS, _DEPTH = 32, 8


def multiply_in_sweeps(work: Recorder, job: Job) -> None:
    rows = job.epilogue.domain.columns
    # Each column of a turned operand is a stream of its own, and more than a panel's would crowd the cache.
    most = 1 if any(is_turned(b) for _, b in job.products) else _PANELS
    width = min(-(-math.prod(job.tiles(rows, SUBGROUP_SIZE)) // work.traits.units), most) * SUBGROUP_SIZE
    template = Template(_multiply, (SUBGROUP_SIZE, 1, 1), "a few rows times a matrix", rows)
    launch(work, job, template, job.tiles(rows, width), width=width)


@lw.func
def _multiply(products: Any, outs: Any, order: Any, rows: Any) -> None:
    number, left, columns = lw.group_id(2), lw.group_id() * size("width"), outs[0].shape[2]
    panels = (min(size("width"), columns - left) + SUBGROUP_SIZE - 1) // SUBGROUP_SIZE
    share = share_of(products, number, order)
    totals = [_totals(a, b, share, left, panels, rows, order) for a, b in products]
    for row in range(rows):
        for panel in range(panels):
            column = left + panel * SUBGROUP_SIZE + lw.local_id()
            if column < columns:
                finish(outs, number, row, column, [each[panel, row] for each in totals])


@lw.func
def _totals(a: Any, b: Any, share: Any, left: Any, panels: Any, rows: Any, order: Any) -> Any:
    (batch, first, stop), dtype = share, order.dtype
    sums, totals = lw.local(dtype, (_PANELS, rows)), lw.local(dtype, (_PANELS, rows))
    depth = SUBGROUP_SIZE if b.along_k else _DEPTH
    for start in range(first, stop, depth):
        factors = [[padded(a, batch, row, start + k, dtype, True) for k in range(depth)] for row in range(rows)]
        for panel in range(panels):
            column = left + panel * SUBGROUP_SIZE
            if b.along_k:
                values = turned_square(b, batch, column, start, dtype)
            else:
                values = [padded(b, batch, column + lw.local_id(), start + k, dtype) for k in range(depth)]
            for row in lw.unroll(range(rows)):
                partial = sums[panel, row]
                for k in lw.unroll(range(depth)):
                    partial = add_product(factors[row][k], values[k], partial, dtype)
                sums[panel, row] = partial
        if (start + depth) % order.span == 0 or start + depth >= stop:
            for panel in range(panels):
                for row in lw.unroll(range(rows)):
                    totals[panel, row], sums[panel, row] = totals[panel, row] + sums[panel, row], dtype(0)
    return totals
