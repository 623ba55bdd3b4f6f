"""A Bloom filter of the patterns' first bytes, which marks the few words of a text where a match may start.

It probes every `stride` bytes. A match has one of those places among its first `stride` bytes, so the filter holds the
*gram*, of up to 8 bytes, at each of these offsets of each pattern. Short patterns have shorter grams and probes of
their own, so that they do not blunt the filter for the long ones.

A second look at a marked word hashes each of its four starts. It clears most false alarms, and bounds how far a match
can reach, so that the automaton walks less.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise import lang as lw
from lanewise.ops.bytewise.source import bytes_from
from lanewise.runtime.kernels.kernel import library_kernel

MARK_BYTES = 128
"""The text that one u32 of marks stands for."""
UNROLL = 4

_LOW_FACTOR, _HIGH_FACTOR = 0x9E3779B1, 0x85EBCA6B
_LONGEST_GRAM = 8
_LOWER_CASE = 0x20
_WORDS_PER_GRAM = 4
_FEWEST_BITS, _MOST_BITS = 10, 19
_UNBOUNDED = 0x7FFF


class Probes(NamedTuple):
    stride: int
    grams: tuple[int, ...]
    """Their lengths."""
    ignore_case: bool
    bits: int
    """Each table has 2**bits words. A hash's highest bits pick the word, and the fields below them pick its bits."""


def build(patterns: Sequence[bytes], ignore_case: bool) -> tuple[Probes, NDArray[np.int32], NDArray[np.int32]]:
    """The filter, and the table for `reach`: a length in each word's high half, and a small filter in its low half."""
    lengths = np.array([len(pattern) for pattern in patterns])
    stride = 4 if lengths.min() >= 10 else 2 if lengths.min() >= 7 else 1
    bits = min(max((len(patterns) * stride * _WORDS_PER_GRAM - 1).bit_length(), _FEWEST_BITS), _MOST_BITS)
    room = np.minimum(lengths - stride + 1, _LONGEST_GRAM)
    kinds = np.digitize(room, [2, 4, 6])
    width = _LONGEST_GRAM + stride - 1
    heads = np.frombuffer(b"".join(pattern[:width].ljust(width) for pattern in patterns), np.uint8).reshape(-1, width)
    heads = heads | np.uint8(_LOWER_CASE * ignore_case)
    (filter, longest, seen), grams = np.zeros((3, 1 << bits), np.int64), []
    for is_kind in (kinds == kind for kind in np.unique(kinds)):
        grams.append(gram := int(room[is_kind].min()))
        for offset in range(stride):
            code = _hashes(heads[is_kind, offset : offset + gram])
            np.bitwise_or.at(filter, code >> 32 - bits, 1 << (code >> 27 - bits & 31) | 1 << (code >> 22 - bits & 31))
        code = _hashes(heads[is_kind, : min(gram + stride - 1, _LONGEST_GRAM)])
        np.maximum.at(longest, code >> 32 - bits, np.minimum(lengths[is_kind], _UNBOUNDED))
        np.bitwise_or.at(seen, code >> 32 - bits, 1 << (code >> 28 - bits & 15))
    probes = Probes(stride, tuple(grams), ignore_case, bits)
    return probes, filter.astype(np.int32), (longest << 16 | seen).astype(np.int32)


def _hashes(grams: NDArray[np.uint8]) -> NDArray[np.int64]:
    low, high = np.pad(grams, ((0, 0), (0, _LONGEST_GRAM - grams.shape[1]))).view("<u4").T
    return np.asarray(low * np.uint32(_LOW_FACTOR) + high * np.uint32(_HIGH_FACTOR), np.int64)


@lw.func
def _hash(near: Any, offset: Any, length: Any) -> Any:
    code = (bytes_from(near[0], near[1], offset) & 256 ** min(length, 4) - 1) * _LOW_FACTOR
    if length > 4:
        code += (bytes_from(near[1], near[2], offset) & 256 ** (length - 4) - 1) * _HIGH_FACTOR
    return code


@lw.func
def _words_from(words: Any, i: Any, probes: Any) -> Any:
    return [lw.load(words, i + k, fill=0) | _LOWER_CASE * 0x01010101 * probes.ignore_case for k in range(3)]


@lw.func
def _may_start(words: Any, i: Any, filter: Any, probes: Any) -> Any:
    near, hits, bits = _words_from(words, i, probes), lw.u32(0), probes.bits
    for offset in lw.unroll(range(probes.stride - 1, 4, probes.stride)):
        for gram in probes.grams:
            code = _hash(near, offset, gram)
            word = lw.u32(filter[code >> 32 - bits])
            hits |= word >> (code >> 27 - bits & 31) & word >> (code >> 22 - bits & 31)
    return hits & 1 != 0


@lw.func
def reach(words: Any, i: Any, reaches: Any, probes: Any, longest: Any) -> Any:
    """How many bytes from the start of word i hold every match that starts in it. 0 if none does."""
    near, most, bits = _words_from(words, i, probes), lw.i32(0), probes.bits
    for offset in lw.unroll(range(4)):
        for gram in probes.grams:
            code = _hash(near, offset, min(gram + probes.stride - 1, _LONGEST_GRAM))
            entry = reaches[code >> 32 - bits]
            most = max(most, (entry >> (code >> 28 - bits & 15) & 1) * (offset + (entry >> 16)))
    return lw.select(most < _UNBOUNDED, lw.index(most), 3 + longest)


@library_kernel
def mark(words: Any, filter: Any, marks: Any, rounds: Any, probes: lw.comptime, is_shared: lw.comptime) -> None:
    """Bit k of `marks[m]` is set if a match may start in word 32 * m + k."""
    me, size = lw.local_id(), lw.workgroup_size()
    if is_shared:
        near = lw.shared(lw.i32, 1 << probes.bits, zeroed=False)
        for k in range(me, 1 << probes.bits, size):
            near[k] = filter[k]
        lw.barrier()
    else:
        near = filter
    for round in range(rounds):
        first = (lw.group_id() * rounds + round) * UNROLL * size
        hits = [_may_start(words, first + step * size + me, near, probes) for step in range(UNROLL)]
        ballots = [lw.subgroup_ballot(hit) for hit in hits]
        row = first // 32 + (me // 32 if size > 32 else 0)
        if lw.lane_id() == 0:
            for step in lw.unroll(range(UNROLL)):
                if row + step * (size // 32) < len(marks):
                    marks[row + step * (size // 32)] = ballots[step]
