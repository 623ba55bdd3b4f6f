"""An invocation for each element, for matrices that would leave most of a tile empty."""

from __future__ import annotations

import math
from typing import Any

from lanewise import lang as lw
from lanewise.runtime.call.recorder import Recorder
from lanewise.templates.products.jobs import Job, Template, launch
from lanewise.templates.products.pieces import add_product, element, finish, share_of

_INVOCATIONS = 64


def multiply_directly(work: Recorder, job: Job) -> None:
    template = Template(_multiply, (_INVOCATIONS, 1, 1), "a matrix product, an element to each invocation")
    launch(work, job, template, (-(-math.prod(job.tiles(1, 1)) // _INVOCATIONS), 1, 1))


@lw.func
def _multiply(products: Any, outs: Any, order: Any, shape: Any) -> None:
    count, rows, columns = outs[0].shape
    rest, column = divmod(lw.global_id(), columns)
    number, row = divmod(rest, rows)
    if number < count:
        share = share_of(products, number, order)
        finish(outs, number, row, column, [_total(a, b, share, row, column, order) for a, b in products])


@lw.func
def _total(a: Any, b: Any, share: Any, row: Any, column: Any, order: Any) -> Any:
    (batch, first, stop), dtype = share, order.dtype
    total = dtype(0)
    for start in range(0, stop - first, order.span):
        for way in range(order.ways):
            partial = dtype(0)
            for k in range(start + way, min(start + order.span, stop - first), order.ways):
                left, right = element(a, batch, row, first + k, dtype), element(b, batch, column, first + k, dtype)
                partial = add_product(left, right, partial, dtype)
            total += partial
    return total
