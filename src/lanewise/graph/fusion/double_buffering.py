"""Sparing a loop its copies, by letting two buffers change places.

A stencil that is written over its own input, as in `u[1:-1] = u[2:] + u[:-2]`, goes to a *twin* of the whole array.
The twin starts as a copy, so it lacks only what the body's other writes have changed since.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace

from lanewise.backends.interface import Traits
from lanewise.graph.fusion.grouping import Group, Grouping, copying
from lanewise.graph.fusion.hazards import Memory
from lanewise.graph.fusion.storage import Storage
from lanewise.graph.primitives.calls import PythonCall
from lanewise.runtime.plan.builder import PlanBuilder

_LAUNCH_BYTES = {True: 16 << 10, False: 4 << 20}
"""A launch costs as much as a copy of so many bytes, on a CPU and on a GPU."""


def double_buffer(
    grouping: Grouping, homes: Collection[Storage], memory: Memory, traits: Traits
) -> dict[Storage, Storage]:
    """`homes` are whole buffers that a loop's body changes in place. It gives the twin of each that gets one."""
    twins: dict[Storage, Storage] = {}
    for home in homes:
        writes = [(group, x) for group in grouping.groups for x in group.roots if x.number == home.number]
        if any(x.whole is None or x.shifts or not x.node.size for _, x in writes):
            continue
        parts = {_place_of(x): x for _, x in writes}
        for group, target in writes:
            is_alone = sum(other is group for other, _ in writes) == 1
            if group.call is not None or not is_alone or memory.is_safe_within(group, target):
                continue
            at = next(k for k, each in enumerate(grouping.groups) if each is group)
            others = [x for place, x in parts.items() if place != _place_of(target)]
            stale = [x for x in others if _is_needed(x, grouping.groups[at + 1 :], memory)]
            launch = _LAUNCH_BYTES[traits.serial_workgroups]
            if sum(launch + 2 * x.region.type.nbytes for x in stale) >= launch + target.region.type.nbytes:
                continue
            twin = twins.setdefault(home, replace(grouping.temporary(home.node), strides=home.strides))
            group.roots = {_in(twin, x) if x is target else x: form for x, form in group.roots.items()}
            copies = [copying(replace(x, since=0, until=1), _in(twin, x)) for x in stale]
            grouping.groups[at : at + 1] = [*copies, group, replace(copying(twin, home), is_detour=True)]
    return twins


def with_exchanges(
    groups: Sequence[Group], outputs: Collection[Storage], inputs: Iterable[Storage], builder: PlanBuilder
) -> list[Group]:
    """Where a body ends by copying a temporary array to a slot's buffer, the two change places instead."""
    lasting, found = {each.number for each in inputs}, list[Group]()
    seen = {
        x.number
        for group in groups
        if group.call and isinstance(group.call.attr, PythonCall)
        for x in (*group.reads, *group.roots)
    }
    last_reads = {x.number: k for k, group in enumerate(groups) for x in group.reads}
    for k, group in enumerate(groups):
        sources = [next((x for x in group.reads if x.node is target.node), None) for target in group.roots]
        pairs = [(x, target) for x, target in zip(sources, group.roots, strict=True) if x and target in outputs]
        numbers = {x.number for x, _ in pairs}
        are_spare = numbers.isdisjoint(lasting | seen) and all(last_reads[each] == k for each in numbers)
        are_alike = all(x.whole is None and x.region.type == builder.buffers.get(y.number) for x, y in pairs)
        if group.call is None and len(numbers) == len(group.roots) and are_spare and are_alike:
            found += [replace(copying(*pair), is_detour=True) for pair in pairs]
        else:
            found.append(group)
    return found


def _place_of(part: Storage) -> Hashable:
    return part.offset, part.node.shape, part.strides


def _in(twin: Storage, part: Storage) -> Storage:
    return replace(part, number=twin.number, name=twin.name, whole=twin)


def _is_needed(part: Storage, later: Sequence[Group], memory: Memory) -> bool:
    """Whether the twin must have a part, which it need not if that is written again before anything reads it."""
    for group in later:
        # A second exchange would bring back the array in which it has not been written.
        if group.is_detour or memory.reads(group, part):
            return True
        for target in (x for x in group.roots if x.number == part.number):
            if not memory.is_safe_within(group, target):
                return True
            if group.call is None and _place_of(target) == _place_of(part):
                return False
    return True
