"""Which values of a streamed row are worth keeping in shared memory for its later passes."""

from __future__ import annotations

from collections.abc import Set

from lanewise.templates.dependencies import Dependencies

_DEARER_THAN_A_LOAD = 12
_MOST_TRIALS = 64


def width(depends: Dependencies, stash: Set[int], least: int = 1) -> int:
    """The bytes for one column, if an element takes at least `least`."""
    return sum(max(dtype.itemsize, least) for k in stash if (dtype := depends.steps[k].dtype))


def _used_again(depends: Dependencies, candidates: Set[int]) -> set[int]:
    """The candidates that one pass computes and a later one asks for, if all of them are kept."""
    known, used = {k for k, varies in enumerate(depends.varies) if not varies}, set()
    for roots in depends.roots:
        needed = depends.needed(roots, known)
        used |= {*roots, *(arg for k in needed for arg in depends.steps[k].args)} & known & candidates
        known |= candidates & set(needed)
    return used


def to_save_traffic(depends: Dependencies) -> set[int]:
    """The fewest bytes that spare later passes from reading the row again. What all rows share stays in cache."""
    own = [k for k, varies in enumerate(depends.varies) if varies and depends.by_row[k]]
    reads = set(depends.row_reads)
    stash = _used_again(depends, reads)
    for k in [k for k in own if depends.steps[k].op == "result"][:_MOST_TRIALS]:
        trial = _used_again(depends, reads | stash | {k})
        if width(depends, trial) < width(depends, stash):
            stash = trial
    return stash


def to_save_arithmetic(depends: Dependencies) -> set[int]:
    """The results of dear functions. A CPU's cache holds the row itself."""
    steps = depends.steps
    dear = {
        k
        for k, step in enumerate(steps)
        if step.op == "result" and depends.varies[k] and steps[step.args[0]].attr.cost >= _DEARER_THAN_A_LOAD
    }
    return _used_again(depends, dear)
