"""An Aho-Corasick automaton of the reversed patterns.

Run backwards over text, its state at a position names every pattern that *starts* there. So matches come out ordered
by start, and time is linear whatever the text and the patterns are.

States are numbered by depth. The shallow ones, where nearly all steps are taken, have a row of every transition.
The rest have only their children, which are neighbours in order of byte, and a state to fall back to.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Table = NDArray[np.int32]

_DENSE_ENTRIES = 1 << 22
_DENSE_STATES = 1 << 16


class Automaton(NamedTuple):
    classes: Table
    """The column of each byte. The bytes that are in no pattern share one."""
    dense: Table
    """The next state, by shallow state and class."""
    children: Table
    """The children of state s are the states from `children[s]` up to `children[s + 1]`."""
    labels: Table
    """The class that leads to each state from its parent."""
    fallback: Table
    report: Table
    """Each state's row of `lists`. Row 0 is empty."""
    lists: Table
    """Rows of: where a sorted run of `ids` begins and ends, the row of more matches, and the number of all of them."""
    ids: Table


def build(patterns: Sequence[bytes], ignore_case: bool) -> Automaton:
    """With `ignore_case`, the patterns are in lower case already."""
    classes = _classes(patterns, ignore_case)
    as_classes, width = classes.astype(np.uint8).tobytes(), int(classes.max()) + 1
    parents, labels, last_states = _trie([pattern[::-1].translate(as_classes) for pattern in patterns])
    fallback = _fallbacks(parents, labels)
    children = np.searchsorted(parents[1:], np.arange(len(parents) + 1)) + 1
    dense = np.zeros((min(len(parents), _DENSE_STATES, _DENSE_ENTRIES // width), width), np.int32)
    bounds = children[: len(dense) + 1].tolist()
    for state, row in enumerate(dense):
        row[:] = dense[fallback[state]]
        for child in range(bounds[state], bounds[state + 1]):
            row[labels[child]] = child
    tables = (classes, dense, children, labels, fallback, *_reports(patterns, last_states, fallback))
    return Automaton(*(np.asarray(table, np.int32) for table in tables))


def _classes(patterns: Sequence[bytes], ignore_case: bool) -> Table:
    is_used = np.bincount(np.frombuffer(b"".join(patterns), np.uint8), minlength=256) > 0
    classes = np.where(is_used, np.cumsum(is_used) - 1, is_used.sum()).astype(np.int32)
    if ignore_case:
        classes[ord("A") : ord("Z") + 1] = classes[ord("a") : ord("z") + 1]
    return classes


def _trie(keys: Sequence[bytes]) -> tuple[list[int], list[int], list[int]]:
    """The parent and the label of each state, and the state of each key."""
    parents, labels, states = [0], [0], [0] * len(keys)
    unfinished, depth = sorted(range(len(keys)), key=keys.__getitem__), 0
    while unfinished:
        edge = None
        for k in unfinished:
            if edge != (edge := (states[k], keys[k][depth])):
                parents.append(edge[0])
                labels.append(edge[1])
            states[k] = len(parents) - 1
        depth += 1
        unfinished = [k for k in unfinished if len(keys[k]) > depth]
    return parents, labels, states


def _fallbacks(parents: list[int], labels: list[int]) -> list[int]:
    """For each state, that of the longest proper suffix of its text that has one."""
    edges = {parents[state] << 8 | labels[state]: state for state in range(1, len(parents))}
    fallback = [0] * len(parents)
    for state, (parent, label) in enumerate(zip(parents, labels, strict=True)):
        while parent and not fallback[state]:
            parent = fallback[parent]
            fallback[state] = edges.get(parent << 8 | label, 0)
    return fallback


def _reports(
    patterns: Sequence[bytes], last_states: list[int], fallback: list[int]
) -> tuple[list[int], list[tuple[int, int, int, int]], list[int]]:
    own: dict[int, list[int]] = {}
    for id, state in enumerate(last_states):
        own.setdefault(state, []).append(id)
    report, lists = [0] * len(fallback), [(0, 0, 0, 0)]
    ids: list[int] = []
    for state, shorter in enumerate(fallback):
        report[state] = more = report[shorter]
        if run := own.get(state):
            begin, end, further, total = lists[more]
            total += len(run)
            # Copying the prefixes' ids saves merging at each match. Only duplicates make them too many to copy.
            if end - begin <= 2 * (len(patterns[run[0]]) + len(run)):
                run, more = sorted(run + ids[begin:end]), further
            report[state] = len(lists)
            lists.append((len(ids), len(ids) + len(run), more, total))
            ids += run
    return report, lists, ids
