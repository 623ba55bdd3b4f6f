"""Choosing a product's kernel where a workgroup runs on one core."""

from __future__ import annotations

from lanewise.ir import SUBGROUP_SIZE, DType
from lanewise.runtime.call.recorder import Recorder
from lanewise.templates.products import cpu_coded
from lanewise.templates.products.coded import Coded
from lanewise.templates.products.cpu_blocks import multiply_in_blocks
from lanewise.templates.products.cpu_thin import THICKEST, multiply_thin
from lanewise.templates.products.direct import multiply_directly
from lanewise.templates.products.jobs import Job, Order

_SPAN_BYTES = 1024
_SHORTEST_IN_WAYS = 512
"""From this depth on, ways cost blocks next to nothing."""
_WAYS, _TERMS_BY_SIZE = 4, {4: 96, 8: 64}
_WAYS_OF_FEW_COLUMNS, _TERMS_OF_FEW_COLUMNS = 8, 256
_FEWEST_IN_BLOCKS = 256
"""The elements of one product below which most of a block would be padding."""


def span_on_cpu(dtype: DType) -> int:
    return _SPAN_BYTES // dtype.itemsize


def multiply_on_cpu(work: Recorder, job: Job) -> None:
    """All these kernels keep to one order, so the choice among them may depend on the rows and the strides."""
    _, rows, columns, _ = job.epilogue.domain
    if isinstance(b := job.products[0].b, Coded) and b.coding.has_words:
        (cpu_coded.multiply_by_words if rows <= cpu_coded.MOST_ROWS else multiply_in_blocks)(work, job)
        return
    job = job._replace(order=_with_ways(job.order, job.depth, columns))
    is_small = rows * columns < _FEWEST_IN_BLOCKS and columns < SUBGROUP_SIZE // 4
    if is_small and (job.depth < SUBGROUP_SIZE or min(rows, columns) > THICKEST):
        multiply_directly(work, job)
    elif min(rows, columns) <= THICKEST:
        multiply_thin(work, job)
    else:
        multiply_in_blocks(work, job)


def _with_ways(order: Order, depth: int, columns: int) -> Order:
    """With several ways, neighbours along k go to different lanes, so a thin product need not transpose its matrix.

    Blocks pay for them in more additions to the totals, which only a long inner axis hides.
    """
    if columns <= THICKEST and depth >= SUBGROUP_SIZE:
        return order._replace(ways=_WAYS_OF_FEW_COLUMNS, span=_WAYS_OF_FEW_COLUMNS * _TERMS_OF_FEW_COLUMNS)
    if depth >= _SHORTEST_IN_WAYS:
        return order._replace(ways=_WAYS, span=_WAYS * _TERMS_BY_SIZE[order.dtype.itemsize])
    return order
