"""Copies of the large operands that tensor cores cannot take as they are.

Such an operand is not aligned, or has another type than the instruction, or lies the wrong way for it. The product's
own kernel can read any of these, element by element, but for a large one a copy is several times as quick.
"""

from __future__ import annotations

import functools
import math
from typing import Any

from lanewise import lang as lw
from lanewise.backends import layout
from lanewise.backends.interface import Traits
from lanewise.ir import DType
from lanewise.ir.tiles import LEAST_EXPONENTS
from lanewise.ir.types import FLOAT8S, bool_, f16, f32, f64, i8, u8
from lanewise.runtime.call.recorder import Recorder
from lanewise.runtime.call.workspace import WorkArray
from lanewise.runtime.kernels.kernel import library_kernel
from lanewise.templates.batches import leading
from lanewise.templates.products.coded import Coded
from lanewise.templates.products.jobs import Job, Product, is_turned, turned

_FEWEST_COPIED = 1 << 18
_PITCH_BYTES, _SECTOR = 128, 32
_SIDE, _WIDE = 64, 1024


def factor_type(job: Job, traits: Traits) -> DType:
    """What both operands are multiplied as. It holds all their values."""
    (a, b), sums = (x.dtype for x in job.products[0]), job.order.dtype
    if a in FLOAT8S and b in FLOAT8S and sums is f32:
        return a if job.order.math == "fast" and traits.has_warpgroups else f16
    narrower, wider = sorted((a, b), key=lambda dtype: dtype.bits)
    if (a is b or (wider in LEAST_EXPONENTS and narrower.bits == 8)) and wider.widened is sums:
        return u8 if wider is bool_ else wider
    return sums


def uses_tensor_cores(job: Job, traits: Traits) -> bool:
    dtype = factor_type(job, traits)
    has_instruction = dtype in (*LEAST_EXPONENTS, *FLOAT8S, i8, u8, f64) or (dtype is f32 and job.order.math == "fast")
    return traits.has_tensor_cores and has_instruction


def repacked(work: Recorder, job: Job) -> Job:
    if not work.traits.has_tensor_cores:
        return job
    dtype = factor_type(job, work.traits)
    _, rows, columns, _ = job.epilogue.domain
    # Plain f32 is a fifth quicker that way, and so slow that a copy hardly counts.
    needs_k_last = dtype.bits == 8 or (dtype is f32 and (job.order.math == "fast" or min(rows, columns) >= _WIDE))
    copies: dict[object, WorkArray] = {}

    def usable(x: WorkArray) -> WorkArray:
        """For an operand whose last axis is k."""
        own = x[tuple(slice(None if stride else 1) for stride in x.strides[:-2])]
        has_type = x.dtype is dtype or dtype in FLOAT8S
        axes = (-1,) if needs_k_last else (-1, -2)
        is_ready = has_type and layout.copy_axis(own._view) in axes and not _is_slow_to_reread(own, job, work.traits)
        if own.size < _FEWEST_COPIED or is_ready:
            return x
        if (key := work.region(x._view)) not in copies:
            padded = functools.partial(_padded, work, x.dtype if has_type else dtype)
            copies[key] = turned(padded(turned(own))) if is_turned(own) and not needs_k_last else padded(own)
        return copies[key].broadcast_to(x.shape)

    products = [Product(usable(a), b if isinstance(b, Coded) else turned(usable(turned(b)))) for a, b in job.products]
    return job._replace(products=products)


def _is_slow_to_reread(x: WorkArray, job: Job, traits: Traits) -> bool:
    """The copy engine halves its speed where lines start inside a sector. That is worth mending in a thin operand."""
    _, rows, columns, _ = job.epilogue.domain
    is_odd = max(x.strides[-2:]) * x.dtype.itemsize % _SECTOR > 0
    return traits.has_warpgroups and is_odd and x.shape[-2] <= _WIDE <= job.depth and max(rows, columns) >= 4 * _WIDE


def _padded(work: Recorder, dtype: DType, x: WorkArray) -> WorkArray:
    (*batch, rows, columns), each = x.shape, _PITCH_BYTES // dtype.itemsize
    each = min(each, 1 << (columns - 1).bit_length())
    pitch = max(columns + -columns % each, 16 // dtype.itemsize)
    copy = work.empty((*batch, rows, pitch), dtype)[..., :columns]
    work.launch(repack, x, copy, groups=(-(-columns // _SIDE), -(-rows // _SIDE), math.prod(batch)))
    return copy


@library_kernel(workgroup_size=128)
def repack(x: Any, out: Any) -> None:
    corner = *leading(x, lw.group_id(2), 2), lw.group_id(1) * _SIDE, lw.group_id() * _SIDE
    lw.tile_store(out, corner, out.dtype(lw.tile_load(x, corner, (_SIDE, _SIDE))))
