"""Turning counts into offsets, which is the middle step of compacting, sorting and searching."""

from __future__ import annotations

from lanewise import lang as lw
from lanewise.ir import DType
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.kernel import library_kernel

_EACH = 8
"""How many neighbouring counts an invocation of a GPU takes at a time."""
_SERIAL_CHUNK = 1 << 14


def exclusive_scan(work: Workspace, counts: WorkArray, dtype: DType | None = None) -> WorkArray:
    """For n integers in row-major order, n + 1 offsets: 0, the first, the sum of two, and so on up to their total.

    They are `work.long`, unless another type of 32 or 64 bits is given.
    """
    counts, dtype = counts.reshape(-1), dtype or work.long
    offsets = work.empty(counts.size + 1, dtype)
    is_serial = work.traits.serial_workgroups
    size = 32 if is_serial else min(work.traits.largest_workgroup, 256)
    chunk = _SERIAL_CHUNK if is_serial else 4 * size * _EACH
    chunks, starts = -(-offsets.size // chunk), None
    if chunks > 1:
        totals = work.empty(chunks - 1, dtype)
        work.launch(_total_chunks, counts, totals, chunk, groups=chunks - 1, workgroup_size=size)
        starts = exclusive_scan(work, totals, dtype)
    if is_serial:
        work.launch(_walk_chunks, counts, starts, offsets, chunk, groups=chunks)
    else:
        work.launch(_scan_chunks, counts, starts, offsets, chunk, groups=chunks, workgroup_size=size)
    return offsets


@lw.func
def alone() -> None:
    """Have a CPU run workgroups of one invocation singly, as scalar code, and not side by side in a vector's lanes."""
    if lw.workgroup_size() == 1:
        lw.barrier()


@library_kernel
def _total_chunks(counts: lw.Value, totals: lw.Value, chunk: lw.comptime) -> None:
    total = totals.dtype(0)
    for k in range(0, chunk, lw.workgroup_size()):
        total += totals.dtype(counts[lw.group_id() * chunk + k + lw.local_id()])
    total = lw.group_sum(total)
    if lw.local_id() == 0:
        totals[lw.group_id()] = total


@library_kernel(workgroup_size=1)
def _walk_chunks(counts: lw.Value, starts: lw.Value, offsets: lw.Value, chunk: lw.comptime) -> None:
    alone()
    total = offsets.dtype(0) if starts is None else starts[lw.group_id()]
    for i in range(lw.group_id() * chunk, min((lw.group_id() + 1) * chunk, len(offsets))):
        offsets[i] = total
        total += offsets.dtype(lw.load(counts, i, fill=counts.dtype(0)))


@library_kernel
def _scan_chunks(counts: lw.Value, starts: lw.Value, offsets: lw.Value, chunk: lw.comptime) -> None:
    carry = offsets.dtype(0) if starts is None else starts[lw.group_id()]
    end = min((lw.group_id() + 1) * chunk, len(offsets))
    for base in range(lw.group_id() * chunk, end, lw.workgroup_size() * _EACH):
        first = base + lw.local_id() * _EACH
        own = offsets.dtype(lw.load(counts, first, _EACH, fill=counts.dtype(0)))
        total = sum(own)
        offset = carry + lw.group_scan(total) - total
        for k in lw.unroll(range(_EACH)):
            if first + k < len(offsets):
                offsets[first + k] = offset
            offset += own[k]
        carry += lw.group_sum(total)
