"""A Bloom filter of the patterns' first bytes, which marks the few words of a text where a match may start.

It probes every `stride` bytes. A match has one of those places among its first `stride` bytes, so the filter holds the
*gram*, of up to 8 bytes, at each of these offsets of each pattern. Short patterns have shorter grams and probes of
their own, so that they do not blunt the filter for the long ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise import lang as lw
from lanewise.ops.bytewise.source import bytes_from
from lanewise.runtime.kernel import kernel

MARK_BYTES = 128
"""The text that one u32 of marks stands for."""
UNROLL = 4

_LOW_FACTOR, _HIGH_FACTOR = 0x9E3779B1, 0x85EBCA6B
_LONGEST_GRAM = 8
_LOWER_CASE = 0x20
_WORDS_PER_GRAM = 4
_FEWEST_BITS, _MOST_BITS = 10, 19


class Probes(NamedTuple):
    stride: int
    grams: tuple[int, ...]
    """Their lengths."""
    ignore_case: bool
    bits: int
    """The filter has 2**bits words."""


def build(patterns: Sequence[bytes], ignore_case: bool) -> tuple[Probes, NDArray[np.int32]]:
    lengths = np.array([len(pattern) for pattern in patterns])
    stride = 4 if lengths.min() >= 10 else 2 if lengths.min() >= 7 else 1
    bits = min(max((len(patterns) * stride * _WORDS_PER_GRAM - 1).bit_length(), _FEWEST_BITS), _MOST_BITS)
    room = np.minimum(lengths - stride + 1, _LONGEST_GRAM)
    kinds = np.digitize(room, [2, 4, 6])
    width = _LONGEST_GRAM + stride - 1
    heads = np.frombuffer(b"".join(pattern[:width].ljust(width) for pattern in patterns), np.uint8).reshape(-1, width)
    heads = heads | np.uint8(_LOWER_CASE * ignore_case)
    words, grams = np.zeros(1 << bits, np.uint32), []
    for kind in np.unique(kinds):
        grams.append(length := int(room[kinds == kind].min()))
        for offset in range(stride):
            padded = np.pad(heads[kinds == kind, offset : offset + length], ((0, 0), (0, _LONGEST_GRAM - length)))
            low, high = padded.view("<u4").T
            code = low * np.uint32(_LOW_FACTOR) + high * np.uint32(_HIGH_FACTOR)
            first, second = (np.uint32(1) << (code >> shift & 31) for shift in _bit_fields(bits))
            np.bitwise_or.at(words, code >> (32 - bits), first | second)
    return Probes(stride, tuple(grams), ignore_case, bits), words.view(np.int32)


def _bit_fields(bits: int) -> tuple[int, int]:
    """A hash's highest bits are its best. They pick the word, and the two fields below them pick its bits."""
    return 27 - bits, 22 - bits


@lw.func
def _passes(filter: Any, low: Any, high: Any, length: Any, bits: Any) -> Any:
    code = (low & (256 ** min(length, 4) - 1)) * _LOW_FACTOR
    if length > 4:
        code += (high & (256 ** (length - 4) - 1)) * _HIGH_FACTOR
    word = lw.u32(filter[code >> (32 - bits)])
    return (word >> (code >> (27 - bits) & 31)) & (word >> (code >> (22 - bits) & 31))


@lw.func
def _may_start(words: Any, i: Any, filter: Any, stride: Any, grams: Any, ignore_case: Any, bits: Any) -> Any:
    near = [lw.load(words, i + k, fill=0) | _LOWER_CASE * 0x01010101 * ignore_case for k in range(3)]
    hits = lw.u32(0)
    for offset in lw.unroll(range(stride - 1, 4, stride)):
        low, high = bytes_from(near[0], near[1], offset), bytes_from(near[1], near[2], offset)
        for length in grams:
            hits |= _passes(filter, low, high, length, bits)
    return hits & 1 != 0


@kernel
def mark(
    words: Any,
    filter: Any,
    marks: Any,
    rounds: Any,
    stride: lw.comptime,
    grams: lw.comptime,
    ignore_case: lw.comptime,
    bits: lw.comptime,
    is_shared: lw.comptime,
) -> None:
    """Bit k of `marks[m]` is set if a match may start in word 32 * m + k."""
    me, size = lw.local_id(), lw.workgroup_size()
    if is_shared:
        near = lw.shared(lw.i32, 1 << bits, zeroed=False)
        for k in range(me, 1 << bits, size):
            near[k] = filter[k]
        lw.barrier()
    else:
        near = filter
    for round in range(rounds):
        first = (lw.group_id() * rounds + round) * UNROLL * size
        hits = [
            _may_start(words, first + step * size + me, near, stride, grams, ignore_case, bits)
            for step in range(UNROLL)
        ]
        ballots = [lw.subgroup_ballot(hit) for hit in hits]
        row = first // 32 + (me // 32 if size > 32 else 0)
        if lw.lane_id() == 0:
            for step in lw.unroll(range(UNROLL)):
                if row + step * (size // 32) < len(marks):
                    marks[row + step * (size // 32)] = ballots[step]
