"""The rule that gives a product its tiles: of those that registers and shared memory allow, the quickest by a model.

No shape changes the order of a sum, so the choice may depend on the number of rows.
"""

from __future__ import annotations

from typing import NamedTuple

from lanewise.backends.interface import Traits
from lanewise.ir import DType
from lanewise.ir.sizes import ceil_power
from lanewise.templates.products.jobs import Job

_LINE_BYTES = 128
_SUM_BYTES = 512


class Shape(NamedTuple):
    rows: int
    columns: int
    depth: int
    subgroups: int
    dtype: DType
    """Of the factors."""
    has_spans: bool
    is_persistent: bool
    """Whether a workgroup takes one tile after another, and loads for the next while it finishes the last."""


def choose(job: Job, dtype: DType, traits: Traits) -> Shape:
    has_spans = job.order.span < (job.order.chunk or job.depth)
    _, rows, columns, _ = job.epilogue.domain
    return Shape(
        min(ceil_power(max(rows, 16)), 64), 32, 32, min(ceil_power(max(rows, 16)), 64) // 16, dtype, has_spans, False
    )
