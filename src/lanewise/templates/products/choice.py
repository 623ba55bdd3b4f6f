"""Choosing the kernels of a product, and recording their launches.

A row's bits must not depend on the number of rows. So nothing that changes the order of a sum may look at that number.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.ir import DType
from lanewise.ir.nodes import MathMode
from lanewise.runtime.call.recorder import Recorder
from lanewise.templates.products import planes, strips
from lanewise.templates.products.by_column import is_by_column, multiply_by_column
from lanewise.templates.products.chunks import add_chunks
from lanewise.templates.products.cpu_choice import multiply_on_cpu, span_on_cpu
from lanewise.templates.products.direct import multiply_directly
from lanewise.templates.products.jobs import Epilogue, Job, Order, Product, stored_in
from lanewise.templates.products.repacking import uses_tensor_cores
from lanewise.templates.products.tiled import multiply_in_tiles

_CHUNK = 8192
"""The most terms of an element that one workgroup adds up."""
_NARROW_CHUNK = 16384
"""For narrow floats, whose own rounding is far above what a sum of this length loses."""
_SPAN, _LONGEST_SINGLE_SPAN = 256, 4096
_FEWEST_TILED_COLUMNS, _SHORTEST_TILED = 8, 64
_SMALL_SCRATCH = 1 << 22
"""Partial sums may always have this many elements."""


def multiply(work: Recorder, products: Sequence[Product], epilogue: Epilogue, sums: DType, math: MathMode) -> None:
    """Record one or two products, which are added up as `sums`. No operand overlaps what the epilogue writes."""
    depth, columns = products[0].b.shape[-2:]
    job = Job(products, epilogue, order_of(products[0], depth, sums, math))
    if math == "portable" and sums.is_float:  # One kernel on every backend, so one order.
        kernel = multiply_in_tiles
    elif work.traits.serial_workgroups:
        kernel, job = multiply_on_cpu, job._replace(order=job.order._replace(span=span_on_cpu(sums)))
    elif planes.suits_planes(job, work.traits):
        kernel, job = planes.multiply_in_planes, job._replace(order=planes.order_of_planes(job))
    elif is_by_column(columns, depth):
        kernel = multiply_by_column
    elif columns < _FEWEST_TILED_COLUMNS and depth < _SHORTEST_TILED:
        kernel = multiply_directly
    else:
        is_few = epilogue.domain.columns <= strips.MOST_ROWS and depth >= strips.DEPTH
        kernel = strips.multiply_in_strips if is_few and not uses_tensor_cores(job, work.traits) else multiply_in_tiles
    _in_chunks(work, kernel, job)


def order_of(product: Product, depth: int, sums: DType, math: MathMode) -> Order:
    # A second set of sums takes so many registers that only half as many large tiles run at a time.
    has_spans = sums.is_float and depth > _LONGEST_SINGLE_SPAN and not all(x.dtype.is_narrow for x in product)
    chunk = _CHUNK if has_spans or not sums.is_float else _NARROW_CHUNK
    return Order(sums, _SPAN if has_spans else chunk, chunk if depth > chunk else 0, math)


def _in_chunks(work: Recorder, kernel: Callable[[Recorder, Job], None], job: Job) -> None:
    """The chunks run side by side, for as many rows at a time as keep the partial sums to half the size of `b`."""
    if not job.order.chunk:
        kernel(work, job)
        return
    batch, rows, columns, _ = job.epilogue.domain
    count = batch * -(-job.depth // job.order.chunk)
    height = max(job.order.chunk // 2, _SMALL_SCRATCH // (count * columns))
    for top in range(0, rows, height):
        products = [Product(a[..., top : top + height, :], b) for a, b in job.products]
        partials = [work.empty((count, min(height, rows - top), columns), job.order.dtype) for _ in products]
        kernel(work, Job(products, stored_in(work, partials), job.order))
        add_chunks(work, partials, top, job.epilogue)
