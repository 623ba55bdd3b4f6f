"""Inclusive scans along the middle axis of outer x length x inner elements, by any associative function.

Several arrays of one shape may be scanned together, so `x`, `result` and `identity` are tuples.
The order of combination depends on the length, the dtype and the target, and on whether inner is 1. What lies past
the end of a row is combined only into results that are not stored, so it may be anything.
"""

from __future__ import annotations

from typing import Any

from lanewise import lang as lw
from lanewise.ir.sizes import ceil_power
from lanewise.ir.types import as_dtype
from lanewise.ops.prefix import look_back
from lanewise.ops.prefix.scan_steps import LANES, add, load, load_run, scan_run, store, store_run
from lanewise.runtime.call.workspace import Workspace
from lanewise.runtime.kernels.kernel import library_kernel

WALKED_CHUNK, TEAM_STEPS = 128, 128
"""How many times a running value is carried on, at most, before a row is cut into chunks."""
_LONGEST_FOR_TEAM = 2048
_WORKGROUP = 128


def scan(work: Workspace, fn: Any, identity: Any, x: Any, result: Any) -> None:
    """`identity` has NumPy scalars of the types to combine in. Each result is dense and apart from `x`, or None."""
    outer, length, inner = x[0].shape
    traits = work.traits
    if not x[0].size:
        return
    if inner > 1 or (traits.serial_workgroups and length < LANES):
        _by_walking(work, fn, identity, x, result)
        return
    # A lone row goes without its axis, whose stride could spoil the alignment.
    key = 0 if outer == 1 else slice(None), slice(None), 0
    rows, results = (tuple(None if each is None else each[key] for each in arrays) for arrays in (x, result))
    width = 1 if traits.serial_workgroups else min(4, traits.vector_bytes // max(each.itemsize for each in identity))
    if length > _LONGEST_FOR_TEAM and look_back.suits(traits):
        look_back.scan(work, fn, identity, rows, results, width)
        return
    team = min(LANES, ceil_power(-(-length // width)))
    chunk, size = team * width * TEAM_STEPS, LANES if traits.serial_workgroups else _WORKGROUP
    chunks, starts = -(-length // chunk), None
    shape = chunk, team, width
    if chunks > 1:
        totals = _empty(work, (outer, chunks - 1, 1), identity)
        groups = -(-totals[0].size * team // size)
        work.launch(_total_rows, fn, identity, rows, totals, *shape, groups=groups, workgroup_size=size)
        starts = _scanned(work, fn, identity, totals)
    groups = -(-outer * chunks * team // size)
    work.launch(_scan_rows, fn, identity, rows, starts, results, *shape, groups=groups, workgroup_size=size)


def _empty(work: Workspace, shape: tuple[int, ...], identity: Any) -> Any:
    return tuple(work.empty(shape, as_dtype(each.dtype)) for each in identity)


def _scanned(work: Workspace, fn: Any, identity: Any, totals: Any) -> Any:
    result = _empty(work, totals[0].shape, identity)
    scan(work, fn, identity, totals, result)
    return result


def _by_walking(work: Workspace, fn: Any, identity: Any, x: Any, result: Any) -> None:
    outer, length, inner = x[0].shape
    chunks, starts, is_flat = -(-length // WALKED_CHUNK), None, inner < LANES // 2

    def grid(count: int) -> Any:
        return inner * count * outer if is_flat else (inner, count * outer)

    if chunks > 1:
        totals = _empty(work, (outer, chunks - 1, inner), identity)
        work.launch(_total_columns, fn, identity, x, totals, is_flat, grid=grid(chunks - 1))
        starts = _scanned(work, fn, identity, totals)
    work.launch(_scan_columns, fn, identity, x, starts, result, is_flat, grid=grid(chunks))


@lw.func
def _column(x: lw.Value, chunks: lw.Value, is_flat: lw.Value) -> lw.Value:
    rest, inner = divmod(lw.global_id(), x.shape[2]) if is_flat else (lw.global_id(1), lw.global_id(0))
    return *divmod(rest, chunks), inner


@lw.func
def _start(starts: lw.Value, place: lw.Value, identity: lw.Value) -> lw.Value:
    if starts is None:
        return identity
    return [lw.load(x, place, fill=each) for x, each in zip(starts, identity, strict=True)]


@library_kernel
def _total_columns(fn: lw.comptime, identity: lw.Value, x: lw.Value, totals: lw.Value, is_flat: lw.comptime) -> None:
    outer, chunk, inner = _column(x[0], totals[0].shape[1], is_flat)
    total = identity
    for k in range(WALKED_CHUNK):
        total = fn(total, load(x, (outer, chunk * WALKED_CHUNK + k, inner), identity))
    store(totals, (outer, chunk, inner), total)


@library_kernel
def _scan_columns(
    fn: lw.comptime, identity: lw.Value, x: lw.Value, starts: lw.Value, result: lw.Value, is_flat: lw.comptime
) -> None:
    outer, chunk, inner = _column(x[0], 1 if starts is None else starts[0].shape[1] + 1, is_flat)
    total = _start(starts, (outer, chunk - 1, inner), identity)
    for k in range(chunk * WALKED_CHUNK, min((chunk + 1) * WALKED_CHUNK, x[0].shape[1])):
        total = fn(total, load(x, (outer, k, inner), identity))
        store(result, (outer, k, inner), total)


@lw.func
def _team_number(team: lw.Value) -> lw.Value:
    return lw.group_id() if team == lw.workgroup_size() else lw.global_id() // team


@library_kernel
def _total_rows(
    fn: lw.comptime,
    identity: lw.Value,
    x: lw.Value,
    totals: lw.Value,
    chunk: lw.comptime,
    team: lw.comptime,
    width: lw.comptime,
) -> None:
    row, number = divmod(_team_number(team), totals[0].shape[1])
    total = identity
    for k in range(0, chunk, team * width):
        run = load_run(x, row, number * chunk + k + lw.lane_id() * width, width, identity)
        total = add(total, (sum([each[0] for each in run]),)) if fn is add else scan_run(fn, total, run, team)[1]
    if fn is add:
        total = (lw.subgroup_sum(total[0]),)
    if lw.lane_id() == 0 and row < len(totals[0]):
        store(totals, (row, number, 0), total)


@library_kernel
def _scan_rows(
    fn: lw.comptime,
    identity: lw.Value,
    x: lw.Value,
    starts: lw.Value,
    result: lw.Value,
    chunk: lw.comptime,
    team: lw.comptime,
    width: lw.comptime,
) -> None:
    """A team of neighbouring lanes goes along each chunk."""
    row, number = divmod(_team_number(team), 1 if starts is None else starts[0].shape[1] + 1)
    carry = _start(starts, (row, number - 1, 0), identity)
    member = lw.lane_id() if team == LANES else lw.lane_id() % team
    for k in range(0, min(chunk, x[0].shape[x[0].ndim - 1]), team * width):
        first = number * chunk + k + member * width
        values, carry = scan_run(fn, carry, load_run(x, row, first, width, identity), team)
        store_run(result, row, first, values)
