"""Where a plan's temporary arrays lie in one block of memory."""

from __future__ import annotations

from collections.abc import Collection, Container

from lanewise.ir.sizes import round_up
from lanewise.runtime.plan.steps import Plan

ALIGNMENT = 256


def lay_out(plan: Plan, elsewhere: Container[int], lasting: Collection[int]) -> tuple[dict[int, int], int]:
    """The offset of each buffer that is not `elsewhere`, and the block's size. The `lasting` ones share no memory."""
    offsets, live, total = dict[int, int](), dict[int, tuple[int, int]](), 0
    for fresh, spent in [(list(lasting), []), *plan.lifetimes, (sorted(plan.returned & plan.buffers.keys()), [])]:
        for number in (each for each in fresh if each not in offsets and each not in elsewhere):
            start, size = 0, round_up(plan.buffers[number].nbytes, ALIGNMENT)
            for low, high in sorted(live.values()):
                if start + size <= low:
                    break
                start = max(start, high)
            offsets[number], live[number], total = start, (start, start + size), max(total, start + size)
        for number in (each for each in spent if each not in lasting):
            live.pop(number, None)
    return offsets, total
