"""How the ops on bytes read their data: one byte at a time, or as the aligned words that hold it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.runtime.call.workspace import WorkArray, Workspace

UNROLL = 8
"""How many loads an invocation has in flight."""
MOST_ROUNDS = 32

_WORKGROUP, _SERIAL_WORKGROUP = 256, 64
_GROUPS_PER_UNIT = 8


def dense_bytes(work: Workspace, data: Any) -> WorkArray:
    """An argument's bytes in row-major order, copied only if they are not neighbours in memory."""
    if isinstance(data, str):
        raise ArgumentError(f"`{work.name}` takes bytes, and `data` is a str.", "pass `data.encode()`.")
    if not isinstance(data, WorkArray) or data.dtype not in (lw.u8, lw.i8):
        found = f"has dtype {data.dtype}" if isinstance(data, WorkArray) else f"is of type {type(data).__name__}"
        raise ArgumentError(
            f"`{work.name}` takes bytes, and `data` {found}.",
            "pass bytes, a memoryview, an mmap or a u8 array, such as `data.view(np.uint8)`.",
        )
    dense: Any = data.contiguous().reshape(-1)
    return WorkArray(replace(dense._view, dtype=lw.u8))


class Words(NamedTuple):
    """The data is bytes `lead` to `end` of `array`.

    The first and last words may hold up to three bytes of its neighbours, which is safe to read since no page or
    allocation splits an aligned word. No result depends on those.
    """

    array: WorkArray
    lead: int
    end: int

    @classmethod
    def of(cls, data: WorkArray) -> Words:
        view = data._view
        lead = view.address % 4
        end = lead + data.size
        whole = replace(view, address=view.address - lead, dtype=lw.u32, shape=(-(-end // 4),), strides=(1,))
        return cls(WorkArray(whole), lead, end)


class Tiling(NamedTuple):
    """Each workgroup takes a tile of `rounds` times `unroll` rows, and a row has an item for each invocation."""

    size: int
    rounds: int
    groups: int

    @classmethod
    def of(cls, work: Workspace, items: int, unroll: int = UNROLL, most_rounds: int = MOST_ROUNDS) -> Tiling:
        traits = work.traits
        size = lw.SUBGROUP_SIZE if traits.serial_workgroups else min(_WORKGROUP, traits.largest_workgroup)
        needed = -(-items // (size * unroll))
        rounds = min(-(-needed // (traits.units * _GROUPS_PER_UNIT)), most_rounds) or 1
        return cls(size, rounds, -(-needed // rounds))

    @property
    def options(self) -> dict[str, int]:
        return {"groups": self.groups, "workgroup_size": self.size}


def position_type(work: Workspace) -> Any:
    """A type that holds any offset, and has atomics."""
    return lw.i64 if work.traits.index_bits == 64 else lw.i32


@lw.func
def bytes_from(low: Any, high: Any, offset: Any) -> Any:
    """The four bytes at a constant offset into two neighbouring words."""
    return low >> 8 * offset | high << 32 - 8 * offset if offset else low


@lw.func
def is_interior(text: Any, first: Any, count: Any) -> Any:
    """Whether `count` words from `first` hold nothing but data."""
    return first > 0 and 4 * (first + count) <= text[2]


@lw.func
def edge_word(text: Any, i: Any) -> Any:
    """Word i, with zeros for the bytes outside the data."""
    words, lead, end = text
    before, after = lw.clamp(lead - 4 * i, 0, 4), lw.clamp(4 * i + 4 - end, 0, 4)
    ones = lw.u32(0xFFFFFFFF)
    return lw.load(words, i, fill=0) & ones << 8 * before & ones >> 8 * after


@lw.func
def round_of_words(text: Any, first: Any) -> Any:
    """This invocation's word of each of `UNROLL` rows, which begin at word `first`."""
    me, size = lw.local_id(), lw.workgroup_size()
    if is_interior(text, first, UNROLL * size):
        return [text[0][first + step * size + me] for step in range(UNROLL)]
    return [edge_word(text, first + step * size + me) for step in range(UNROLL)]


def serial_options(work: Workspace, jobs: int) -> dict[str, int]:
    """The launch of a kernel whose jobs each go their own way. See `serial_job`."""
    if work.traits.serial_workgroups:
        return {"groups": jobs, "workgroup_size": lw.SUBGROUP_SIZE}
    return {"groups": -(-jobs // _SERIAL_WORKGROUP), "workgroup_size": _SERIAL_WORKGROUP}


@lw.func
def serial_job(jobs: Any) -> Any:
    """This invocation's job, and whether it has one.

    On the CPU one invocation of each workgroup works. Its values are then uniform, and so its code is scalar, which
    beats gathering for lanes that mostly idle.
    """
    if lw.workgroup_size() == lw.SUBGROUP_SIZE:
        return lw.group_id(), lw.local_id() == 0
    return lw.global_id(), lw.global_id() < jobs
