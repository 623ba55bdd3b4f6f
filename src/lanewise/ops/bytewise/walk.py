"""The kernels that run the automaton backwards over the words that the sieve marked.

A *chunk* is a run of marks. A walk begins as far past a marked word as its matches may reach, and carries on to the
next marked word if that is within the longest pattern. If it began too near for that word, it begins again, far enough
for any. So a chunk takes at most twice its length plus that pattern's in steps.
"""

from __future__ import annotations

from typing import Any

from lanewise import lang as lw
from lanewise.ops.bytewise.sieve import reach
from lanewise.ops.bytewise.source import serial_job
from lanewise.runtime.kernels.kernel import library_kernel


@lw.func
def _step(tables: Any, state: Any, byte: Any, is_dense: Any) -> Any:
    classes, dense, children, labels, fallback = tables[:5]
    label = classes[byte]
    if not is_dense:
        while state >= len(dense):
            low, high = children[state], children[state + 1]
            while low < high:
                middle = (low + high) >> 1
                found = labels[middle]
                if found == label:
                    return middle
                low, high = (middle + 1, high) if found < label else (low, middle)
            state = fallback[state]
    return dense[state, label]


@lw.func
def _write(tables: Any, row: Any, start: Any, first: Any, starts: Any, found: Any) -> None:
    """Write one start's matches from place `first`, merging each sorted run of ids in from the back."""
    lists, ids = tables[6:]
    end = first
    while row:
        begin, k, old = lists[row, 0], lists[row, 1], end
        end += k - begin
        while k > begin:
            place = old + (k - begin) - 1
            starts[place] = start
            if old > first and found[old - 1] > ids[k - 1]:
                old -= 1
                found[place] = found[old]
            else:
                k -= 1
                found[place] = ids[k]
        row = lists[row, 2]


@lw.func
def _walk(text: Any, tables: Any, probes: Any, is_dense: Any, chunk: Any, end: Any, results: Any) -> Any:
    """Count a chunk's matches, and unmark the words that have none. With `results`, write them to finish at `end`."""
    data, words, lead, reaches, marks, chunk_marks, longest = text
    report, lists = tables[5:7]
    count, state, began, at = lw.index(0), lw.i32(0), len(data), len(data)
    m, pending = min((chunk + 1) * chunk_marks, len(marks)), lw.u32(0)
    while True:
        while pending == 0 and m > chunk * chunk_marks:
            m -= 1
            pending = marks[m]
        if pending == 0:
            return count
        bit = 31 - lw.clz(pending)
        pending ^= lw.u32(1) << bit
        i = 32 * m + lw.index(bit)
        first, needed = 4 * i - lead, reach(words, i, reaches, probes, longest)
        if not needed:
            if not results:
                marks[m] ^= lw.u32(1) << bit
            continue
        is_apart = at > first + 3 + longest
        if is_apart or began < min(first + needed, len(data)):
            state = lw.i32(0)
            began = at = min(first + (needed if is_apart else 3 + longest), len(data))
        while at > first + 4:
            at -= 1
            state = _step(tables, state, data[at], is_dense)
        before = count
        while at > max(first, 0):
            at -= 1
            state = _step(tables, state, data[at], is_dense)
            row = report[state]
            count += lists[row, 3]
            if results and row:
                _write(tables, row, at, end - count, *results)
        if not results:
            marks[m] ^= lw.u32(count == before) << bit


@library_kernel
def count_matches(text: Any, tables: Any, probes: lw.comptime, is_dense: lw.comptime, counts: Any) -> None:
    chunk, has_job = serial_job(len(counts))
    if has_job:
        counts[chunk] = _walk(text, tables, probes, is_dense, chunk, 0, ())


@library_kernel
def write_matches(
    text: Any, tables: Any, probes: lw.comptime, is_dense: lw.comptime, offsets: Any, starts: Any, found: Any
) -> None:
    chunk, has_job = serial_job(len(offsets) - 1)
    if has_job and offsets[chunk + 1] > offsets[chunk]:
        _walk(text, tables, probes, is_dense, chunk, lw.index(offsets[chunk + 1]), (starts, found))
