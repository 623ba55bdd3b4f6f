"""Choosing a product's kernel where a workgroup runs on one core."""

from __future__ import annotations

from lanewise.ir import SUBGROUP_SIZE, DType
from lanewise.runtime.call.recorder import Recorder
from lanewise.templates.products import cpu_sweeps
from lanewise.templates.products.by_column import is_by_column, multiply_by_column
from lanewise.templates.products.cpu_blocks import multiply_in_blocks
from lanewise.templates.products.direct import multiply_directly
from lanewise.templates.products.jobs import Job

_SPAN_BYTES = 512
_FEWEST_IN_BLOCKS = 256
"""The elements of one product below which most of a block would be padding."""


def span_on_cpu(dtype: DType) -> int:
    return _SPAN_BYTES // dtype.itemsize


def multiply_on_cpu(work: Recorder, job: Job) -> None:
    """The kernels for several columns all add in one order, so the choice among them may depend on the rows."""
    _, rows, columns, _ = job.epilogue.domain
    if is_by_column(columns, job.depth):
        multiply_by_column(work, job)
    elif (rows * columns < _FEWEST_IN_BLOCKS and columns < SUBGROUP_SIZE // 4) or columns == 1:
        multiply_directly(work, job)
    elif rows <= cpu_sweeps.MOST_ROWS:
        cpu_sweeps.multiply_in_sweeps(work, job)
    else:
        multiply_in_blocks(work, job)
