"""Choosing a template and its shape.

The order in which a row is combined depends on its length and on the target, and on nothing else: not on the
number of rows, nor on what else the kernel computes. That is what makes results repeat.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.analysis.facts import ALIGNMENT
from lanewise.backends.interface import Grid, Traits
from lanewise.ir import SUBGROUP_SIZE, DType
from lanewise.ir.sizes import ceil_power, floor_power
from lanewise.runtime.collector import collector_paused
from lanewise.runtime.kernels.lints import warn_of_implicit_f64
from lanewise.runtime.kernels.specialization import Specialization
from lanewise.templates import shifted_rows, stash, tiles
from lanewise.templates.dependencies import Dependencies
from lanewise.templates.formula import NARROW_SIZES, Domain, Formula, Placement, Reducer
from lanewise.templates.map import Map
from lanewise.templates.rows import BLOCK_ROUNDS, Rows
from lanewise.templates.shifted_rows import ShiftedRows
from lanewise.templates.staged import Stage, Staged
from lanewise.templates.tiles import Tiles

Schedule = Map | Staged | Tiles | Rows | ShiftedRows

SHORTEST_RUN = 16
"""Fewer neighbouring elements than this would leave most lanes idle."""
TINY_AXIS = 4
"""One of a GPU's invocations may reduce this many rows that lie side by side."""
LONGEST_SHORT = 64
"""A row of up to this length is unrolled, so its kernel is a map."""
LONGEST_HELD = 16384
"""A GPU keeps a row of up to this length in registers, where another pass costs little."""

_SERIAL_CHUNKS, _PARALLEL_CHUNKS = (1 << 19, 1 << 15), (160 << 10, 1 << 14)
"""The longest whole row, and a chunk of a longer one. A whole row is read again from the cache."""
_LONGEST_WHOLE_SOLO, _SHORTEST_CHUNK, _MOST_PARTIALS = 512, 32, 1 << 22
_LONGEST_ACROSS, _ACROSS_BYTES = 8192, 16
_VECTOR = 8
_COLUMNS_EACH, _STREAMED_COLUMNS, _MOST_LOADS = 24, 32, 8
_HELD_TEAM = 512
_SMALLEST_WORKGROUP = 128
_SOLO_STEPS = 8
_TILE_BYTES = 96 << 10
_CACHED_STASH_BYTES = 128 << 10
_PARTIALS_BYTES = 4 << 10
_STAGED_BYTES = 32 << 10
_CHUNK_TEAM, _WIDEST_ACCESS, _DENSE_RUN = 256, 32, 16
_MAP = Map()


class Kernel(NamedTuple):
    """A formula, ready to launch on one domain."""

    specialization: Specialization
    schedule: Schedule
    grid: Grid
    sizes: tuple[int, ...]
    """The arguments that follow the formula's slots."""


def instantiate(
    formula: Formula,
    domain: Domain,
    traits: Traits,
    turned: Sequence[int],
    placements: Sequence[Placement | None],
    widths: Sequence[int],
    unrolled: int = 1,
) -> Kernel:
    """`turned` are the reads of a map whose neighbours in memory lie along the outer axis.

    `widths` has, for each slot that is dense with a row for each point of a map, the length of that row.
    The formula reduces `unrolled` rows that lie side by side, which the domain counts as one.
    """
    sizes: dict[str, int] = {}
    schedule: Schedule
    if domain.columns <= 1:
        schedule = _in_tiles(formula, domain, traits, turned) or _staged(formula, domain, traits, widths) or _MAP
    elif unrolled == 1 and _is_worth_shifting(formula, domain, traits):
        schedule, sizes = shifted_rows.shifted(_rows_to_shift(formula, domain, traits), formula, placements)
    else:
        schedule = _rows(formula, domain, traits, unrolled)
    chunks = -(-domain.columns // (domain.chunk or 1))
    sizes |= {
        **domain._asdict(),
        "tasks": domain.outer * domain.inner * (chunks if domain.chunk else 1),
        "chunks": chunks,
        "row_chunks": -(-domain.outer // (domain.chunk or 1)),
    }
    specialization, names = _specialize(formula, type(schedule).__name__, schedule, max(sizes.values()) > NARROW_SIZES)
    return Kernel(specialization, schedule, schedule.grid(domain), tuple(sizes[name] for name in names))


def chunk_length(columns: int, inner: int, is_serial: bool) -> int:
    """How many columns make a chunk, for a reduction that must be made in two stages to be parallel. Else 0."""
    if inner < SHORTEST_RUN:
        longest, chunk = _SERIAL_CHUNKS if is_serial else _PARALLEL_CHUNKS
        return chunk // floor_power(inner) if columns * inner > longest else 0
    chunks = min(columns // _SHORTEST_CHUNK, _MOST_PARTIALS // inner)
    if columns <= _LONGEST_WHOLE_SOLO or chunks < 2:
        return 0
    return -(-columns // (chunks * _SOLO_STEPS)) * _SOLO_STEPS


def can_sum_across(columns: int, reducers: Sequence[Reducer], sums: Sequence[DType], traits: Traits) -> bool:
    """Whether a kernel with these reductions has room for `Across` results of these types. Their reducer is first."""
    is_simple = all(reducer.commutative for reducer in reducers) and len(reducers[0].identities) == 1
    if not (is_simple and LONGEST_SHORT < columns <= _LONGEST_ACROSS):
        return False
    width = sum(dtype.itemsize for dtype in sums)
    if traits.serial_workgroups or width > _ACROSS_BYTES:
        return width <= _ACROSS_BYTES
    plan = _parallel(columns, math.gcd(columns, _VECTOR), False, False, traits)
    each = sum(max(dtype.itemsize, traits.shared_item_bytes) for dtype in sums)
    return each * plan.span * plan.teams <= traits.shared_bytes - _PARTIALS_BYTES


@functools.lru_cache(maxsize=4096)
def _specialize(formula: Formula, _kind: str, schedule: Schedule, wide: bool) -> tuple[Specialization, list[str]]:
    with collector_paused():
        built = schedule.build(formula, wide)
        specialization = Specialization(built.program, bounds="proven", most_registers=built.most_registers)
    warn_of_implicit_f64(specialization.program)
    return specialization, list(built.sizes)


def _in_tiles(formula: Formula, domain: Domain, traits: Traits, turned: Sequence[int]) -> Tiles | None:
    width = stash.width(Dependencies(formula), set(turned), traits.shared_item_bytes) if turned else 0
    plan = tiles.for_width(tuple(turned), domain.inner)
    return plan if 0 < width * plan.elements <= min(_TILE_BYTES, traits.shared_bytes) else None


def _staged(formula: Formula, domain: Domain, traits: Traits, widths: Sequence[int]) -> Staged | None:
    stages = []
    for k, (slot, width) in enumerate(zip(formula.slots, widths, strict=True)):
        nbytes = width * slot.dtype.itemsize
        is_whole = sum(write.slot == k for write in formula.writes) == width
        # The cache serves short reads well enough. A write that is no single access leaves sectors half filled.
        if (is_whole and width and ALIGNMENT % nbytes) if slot.written else nbytes > ALIGNMENT:
            stages.append(Stage(k, width, slot.dtype.itemsize))
    each = sum(stage.pitch * max(stage.itemsize, traits.shared_item_bytes) for stage in stages)
    if not stages or traits.serial_workgroups or domain.outer > 1 or each * SUBGROUP_SIZE > traits.shared_bytes:
        return None
    most = floor_power(max(min(_STAGED_BYTES, traits.shared_bytes) // each, SUBGROUP_SIZE))
    return Staged(tuple(stages), min(most, _SMALLEST_WORKGROUP))


def _rows(formula: Formula, domain: Domain, traits: Traits, unrolled: int) -> Rows:
    chunked = bool(domain.chunk) and not formula.across
    length = domain.chunk if chunked else domain.columns
    in_order = _is_in_order(formula)
    side_by_side = domain.inner * (1 if traits.serial_workgroups else unrolled)
    if side_by_side > 1 and not (traits.serial_workgroups or in_order):
        plan = _abreast(length, side_by_side, chunked, traits)
        if unrolled > 1 and plan.team > 1:
            plan = plan._replace(abreast=1, teams=max(_SMALLEST_WORKGROUP // plan.team, 1))
    elif side_by_side > 1 or length < SHORTEST_RUN:
        plan = _solo(length)
    elif traits.serial_workgroups:
        plan = _serial(length, in_order)
    else:
        plan = _parallel(length, math.gcd(length, domain.columns, _VECTOR), chunked, in_order, traits)
    ragged = bool(length % plan.span or domain.columns % plan.span) or (plan.masked and not plan.held)
    plan = plan._replace(ragged=ragged, along_inner=domain.inner > 1, chunked=chunked)
    rounds = -(-length // plan.span)
    if formula.across:
        return plan._replace(capacity=_bucket(rounds))
    return (
        plan
        if plan.held or plan.team == 1 or plan.meets_in_shared
        else _with_stash(plan, Dependencies(formula), length, traits)
    )


def _is_in_order(formula: Formula) -> bool:
    return any(step.op == "reduce" and not step.attr.commutative for step in formula.steps)


def _is_worth_shifting(formula: Formula, domain: Domain, traits: Traits) -> bool:
    is_plain = domain.inner == 1 and not (domain.chunk or _is_in_order(formula))
    return traits.finds_alignment and is_plain and domain.columns > LONGEST_HELD and domain.columns % 4 != 0


def _rows_to_shift(formula: Formula, domain: Domain, traits: Traits) -> Rows:
    plan = _streamed(domain.columns, shifted_rows.VECTOR, False, traits)
    depends = Dependencies(formula)
    if sum(step.op == "read" and depends.varies[k] for k, step in enumerate(formula.steps)) > 2:
        plan = plan._replace(steps=plan.steps - 1)  # It saves registers, and in this template changes no result.
    less_room = dataclasses.replace(traits, shared_bytes=traits.shared_bytes - shifted_rows.EXCHANGE_BYTES)
    return _with_stash(plan, depends, domain.columns, less_room)


def _solo(length: int) -> Rows:
    return Rows(1, 1, _SOLO_STEPS, False, True, blocked=length > 16 * BLOCK_ROUNDS * _SOLO_STEPS)


def _abreast(length: int, inner: int, chunked: bool, traits: Traits) -> Rows:
    """For rows that lie side by side in memory."""
    rows, largest = inner if inner < SHORTEST_RUN else SUBGROUP_SIZE, min(traits.largest_workgroup, _HELD_TEAM)
    dense = min(ceil_power(-(-_DENSE_RUN // rows)), floor_power(length))
    team = min(max(ceil_power(-(-length // _STREAMED_COLUMNS)), dense, 2), floor_power(largest // rows))
    is_held, teams = length <= team * _STREAMED_COLUMNS and not chunked, -(-_SMALLEST_WORKGROUP // (team * rows))
    # Such a row is often a batch, so nearby lengths share their code.
    steps = -(-length // team) if is_held else _SOLO_STEPS
    spare = _SOLO_STEPS if steps > _SOLO_STEPS else 1
    return Rows(team, 1, steps + -steps % spare, is_held, True, teams, abreast=rows, spare=spare, meets_in_shared=True)


def _serial(length: int, in_order: bool) -> Rows:
    steps, rest = divmod(length, SUBGROUP_SIZE)
    if steps <= _SOLO_STEPS and not rest:
        return Rows(SUBGROUP_SIZE, 1, steps, True, False)
    return Rows(SUBGROUP_SIZE, 1, 1, False, True, masked=not in_order, blocked=steps > BLOCK_ROUNDS)


def _parallel(length: int, vector: int, chunked: bool, in_order: bool, traits: Traits) -> Rows:
    if in_order:
        is_long = length // vector >= SUBGROUP_SIZE
        return Rows(SUBGROUP_SIZE, vector, 1, False, True) if is_long else _solo(length)
    largest = floor_power(traits.largest_workgroup)
    if chunked or length > LONGEST_HELD * min(largest, _HELD_TEAM) // _HELD_TEAM:
        return _streamed(length, vector, chunked, traits)
    # A team that takes little at a time uses only a part of each sector that it touches.
    team = max(ceil_power(-(-length // _COLUMNS_EACH)), min(floor_power(length // vector), _WIDEST_ACCESS // vector))
    team = min(team, _HELD_TEAM, largest)
    teams = _SMALLEST_WORKGROUP // team if team <= SUBGROUP_SIZE else 1
    return Rows(team, vector, -(-length // (team * vector)), True, True, teams)


def _streamed(length: int, vector: int, chunked: bool, traits: Traits) -> Rows:
    # Narrow loads need more invocations to keep as many bytes in flight, and so does a row that fills a unit.
    is_large = vector == 1 or length > 4 * LONGEST_HELD
    team = min(_CHUNK_TEAM if chunked else _HELD_TEAM * (1 + is_large), floor_power(traits.largest_workgroup))
    return Rows(team, vector, min(_STREAMED_COLUMNS // vector, _MOST_LOADS), False, True)


def _with_stash(plan: Rows, depends: Dependencies, length: int, traits: Traits) -> Rows:
    kept = stash.to_save_arithmetic(depends) if traits.serial_workgroups else stash.to_save_traffic(depends)
    rounds = length // plan.span
    if not kept or not rounds:
        return plan
    room = _CACHED_STASH_BYTES if traits.serial_workgroups else traits.shared_bytes - _PARTIALS_BYTES
    most = room // (stash.width(depends, kept, traits.shared_item_bytes) * plan.span)
    capacity = most if traits.serial_workgroups else min(_bucket(rounds), most)
    return plan._replace(stash=tuple(sorted(kept)), capacity=capacity, overflows=rounds > capacity) if most else plan


def _bucket(count: int) -> int:
    """Round up to three significant bits, so that neighbouring lengths share their code."""
    step = max(floor_power(count) // 4, 1)
    return -(-count // step) * step
