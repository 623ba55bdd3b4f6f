"""UTF-8 validation, and the starts of lines."""

from __future__ import annotations

import re
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from lanewise import lang as lw
from lanewise.ops.bytewise.samples import byte_inputs, known
from lanewise.ops.bytewise.selection import Selection
from lanewise.ops.bytewise.source import (
    UNROLL,
    Tiling,
    Words,
    bytes_from,
    dense_bytes,
    edge_word,
    is_interior,
    position_type,
)
from lanewise.ops.catalog.definition import routine_op
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.kernel import library_kernel

_EACH_BYTE, _TOP_BITS = 0x01010101, 0x80808080


@lw.func
def _at_least(word: Any, least: Any) -> Any:
    """The top bit of each byte says whether it is at least `least`, which is 128 or more."""
    return word & (word & 0x7F * _EACH_BYTE) + (256 - least) * _EACH_BYTE


@lw.func
def _equals(word: Any, byte: Any) -> Any:
    return _at_least(word, byte) & ~_at_least(word, byte + 1)


@lw.func
def _faults(before: Any, word: Any) -> Any:
    """The top bit of each byte of `word` that cannot follow the three before it. A bad lead shows in the next byte."""
    first, second, third = [bytes_from(before, word, 4 - back) for back in (1, 2, 3)]
    follows_lead = _at_least(first, 0xC0)
    must_continue = follows_lead | _at_least(second, 0xE0) | _at_least(third, 0xF0)
    from_a0, from_90 = word << 2, word << 2 | word << 3
    overlong = (
        follows_lead & ~_at_least(first, 0xC2) | _equals(first, 0xE0) & ~from_a0 | _equals(first, 0xF0) & ~from_90
    )
    surrogate = _equals(first, 0xED) & from_a0
    too_large = _equals(first, 0xF4) & from_90 | _at_least(first, 0xF5)
    return (must_continue ^ word & ~(word << 1) | overlong | surrogate | too_large) & _TOP_BITS


@lw.func
def _start_of_sequence(text: Any, i: Any, before: Any, word: Any) -> Any:
    """The offset of the lead that claims the first faulty byte of word i, or else of that byte."""
    place, back = lw.ctz(_faults(before, word)) >> 3, 0
    for distance, least in (1, 0xC0), (2, 0xE0), (3, 0xF0):
        if bytes_from(before, word, 4 - distance) >> 8 * place & 255 >= least:
            back = distance
    return 4 * i + lw.index(place) - back - text[1]


@library_kernel
def _find_bad_sequence(text: Any, rounds: Any, first_bad: Any) -> None:
    me, size, words = lw.local_id(), lw.workgroup_size(), text[0]
    offset = text[2]
    for round in range(rounds):
        first = (lw.group_id() * rounds + round) * UNROLL * size
        faults = lw.u32(1)
        if is_interior(text, first - 1, UNROLL * size + 1):
            faults = lw.u32(0)
            for step in lw.unroll(range(UNROLL)):
                i = first + step * size + me
                faults |= _faults(words[i - 1], words[i])
        if faults and offset == text[2]:
            for step in range(UNROLL):
                i = first + step * size + me
                before, word = edge_word(text, i - 1), edge_word(text, i)
                if _faults(before, word):
                    offset = min(offset, _start_of_sequence(text, i, before, word))
    offset = lw.group_min(offset)
    if me == 0 and offset < text[2]:
        lw.atomic_min(first_bad, 0, first_bad.dtype(offset))


def _true_utf8_validate(data: NDArray[np.uint8]) -> int:
    try:
        data.tobytes().decode()
    except UnicodeDecodeError as error:
        return error.start
    return -1


def _nearly_utf8(rng: np.random.Generator, size: int) -> bytes:
    codes = rng.integers(0, rng.choice([0x80, 0x800, 0xD800, 0x110000], size))
    return "".join(map(chr, codes.tolist())).encode(errors="ignore")[:size]


@routine_op(
    "bytes",
    oracle=_true_utf8_validate,
    inputs=byte_inputs(_nearly_utf8),
    cases=[known("aé€😀".encode(), -1), known(b"ab\xed\xa0\x80", 2), known(b"a\xc0\x80", 1), known(b"abc\xe2\x82", 3)],
)
def utf8_validate(work: Workspace, data: Any) -> int:
    r"""The offset of the first sequence that is not UTF-8, or -1. It is the `start` of Python's `UnicodeDecodeError`.

    >>> ops.utf8_validate("naïve".encode()), ops.utf8_validate(b"ab\xff")
    (-1, 2)
    """
    data = dense_bytes(work, data)
    text, first_bad = Words.of(data), work.fill(work.empty(1, position_type(work)), data.size)
    tiling = Tiling.of(work, text.array.size + 1)  # A sequence that the end cuts short shows in the zero after it.
    work.launch(_find_bad_sequence, tuple(text), tiling.rounds, first_bad, **tiling.options)
    offset: int = first_bad.item()
    return offset if offset < data.size else -1


@lw.func
def _is_line_feed(byte: Any) -> Any:
    return byte == ord("\n")


@lw.func
def _next_offset(offset: Any, byte: Any) -> Any:
    return offset + 1


@routine_op(
    "bytes",
    oracle=lambda data: np.array([line.start() for line in re.finditer(b"[^\n]*\n|[^\n]+", data.tobytes())], np.int64),
    inputs=byte_inputs(lambda rng, size: rng.choice([10, 13, 97, 138], size).astype(np.uint8).tobytes()),
    cases=[
        known(b"ab\r\n\nc\n", np.array([0, 4, 5], np.int64)),
        known(b"\nx", np.array([0, 1], np.int64)),
        known(b"", np.array([], np.int64)),
    ],
)
def line_starts(work: Workspace, data: Any) -> WorkArray:
    r"""The offset at which each line starts, as i64. A line feed ends a line, and a final one starts no new line.

    >>> ops.line_starts(b"ab\nc\n")
    array([0, 3])
    """
    data = dense_bytes(work, data)
    feeds = Selection.of(work, data[:-1], _is_line_feed)
    starts: Any = work.result(feeds.total + bool(data.size), work.long)
    work.fill(starts[:1], 0)
    feeds.write(work, _next_offset, starts[1:])
    return cast(WorkArray, starts)
