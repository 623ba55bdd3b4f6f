"""CRC-32, Adler-32 and FNV-1a."""

from __future__ import annotations

import functools
import itertools
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.graph.model.axes import as_integer
from lanewise.ops.bytewise.samples import byte_inputs, known, u8
from lanewise.ops.bytewise.source import (
    MOST_ROUNDS,
    UNROLL,
    Tiling,
    Words,
    dense_bytes,
    position_type,
    round_of_words,
    serial_job,
    serial_options,
)
from lanewise.ops.catalog.definition import routine_op
from lanewise.ops.catalog.entries import Case
from lanewise.prelude.collectives import group_reduce
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.kernel import library_kernel

# A CRC is a polynomial over GF(2), modulo this one. Bit 31 is the coefficient of 1, and bit 0 that of x**31.
_POLYNOMIAL, _ONE, _ALL = 0xEDB88320, 1 << 31, 0xFFFFFFFF
_ORDER = 2**32 - 1
"""x to this power is 1, so dividing by a power of x is multiplying by another."""

_GAPS = (145, 183, 211, 300)
"""x**300 + x**155 + x**117 + x**89 + 1 is a multiple of the polynomial (Russell, "Chorba", 2024), and so is its square.
So XORing a row into the rows at these distances, in place of itself, keeps the remainder."""
_RING = 512
_FOLDED_ROUNDS = 1024

_MODULUS = 65521
_TILES_PER_SUM = 1 << 16
"""So many residues fit a u32."""

_FNV_32, _FNV_64 = (0x811C9DC5, 0x01000193), (0xCBF29CE484222325, 0x100000001B3)


def _product(a: Any, b: Any) -> Any:
    """The product of two polynomials: Python integers, NumPy arrays or, as `_multiply`, a kernel's values."""
    result = a & 0
    for bit in range(32):
        result ^= a * (b >> (31 - bit) & 1)
        a = a >> 1 ^ (a & 1) * _POLYNOMIAL
    return result


_multiply = lw.func(_product)


@functools.lru_cache(maxsize=1024)
def _power(exponent: int) -> int:
    """x**exponent."""
    exponent %= _ORDER
    if exponent < 32:
        return _ONE >> exponent
    lowest = exponent & -exponent
    part = exponent // 2 if lowest == exponent else lowest
    return int(_product(_power(part), _power(exponent - part)))


@functools.cache
def _crc_table(size: int) -> NDArray[np.uint32]:
    """For rows of `size` words: each byte of a word moved on by a row, each column's distance from the row's end,
    and the distances of 1, 2, 4 ... rows."""
    places = np.arange(256, dtype=np.uint32) << np.arange(0, 32, 8, dtype=np.uint32)[:, None]
    columns = [_power(32 * (size - column)) for column in range(size)]
    rows = [_power(32 * size << k) for k in range(64)]
    return np.concatenate([_product(places, _power(32 * size)).ravel(), columns, rows]).astype(np.uint32)


@lw.func
def _xor(a: Any, b: Any) -> Any:
    return a ^ b


@library_kernel
def _crc_tiles(text: Any, table: Any, rounds: Any, folds: lw.comptime, total: Any) -> None:
    """The remainder is linear in the data, so each column of each tile finds its own, and moves it to the end.

    With `folds`, all but a tile's last rows are folded forwards, which spares a CPU its slow table lookups.
    """
    me, size = lw.local_id(), lw.workgroup_size()
    moved = lw.shared(lw.u32, 1024, zeroed=False)
    for k in range(me, 1024, size):
        moved[k] = table[k]
    lw.barrier()
    crc = lw.u32(0)
    if folds:
        ring = lw.local(lw.u32, _RING)
    for round in range(rounds):
        for step, word in enumerate(round_of_words(text, (lw.group_id() * rounds + round) * UNROLL * size)):
            row = round * UNROLL + step
            is_folded = folds and row + _GAPS[-1] < rounds * UNROLL
            if folds:
                for gap in _GAPS:
                    word ^= ring[(row - gap) % _RING]
                ring[row % _RING] = word if is_folded else 0
            if not is_folded:
                parts = [moved[256 * k + (crc >> 8 * k & 255)] for k in range(4)]
                crc = word ^ parts[0] ^ parts[1] ^ parts[2] ^ parts[3]
    crc = group_reduce(_xor, _multiply(crc, table[1024 + me]))
    if me == 0:
        rows, k = (lw.group_count() - 1 - lw.group_id()) * rounds * UNROLL, 1024 + size
        while rows:
            if rows & 1:
                crc = _multiply(crc, table[k])
            rows, k = rows >> 1, k + 1
        lw.atomic_xor(total, 0, crc)


def _running(work: Workspace, value: Any) -> int:
    return as_integer(value, f"The value of {work.name}") & _ALL


@routine_op(
    "bytes",
    oracle=lambda data, value=0: zlib.crc32(data.tobytes(), value),
    inputs=byte_inputs(),
    cases=[known(b"123456789", 0xCBF43926), known(b"", 0), known(b"", 7, value=7)],
)
def crc32(work: Workspace, data: Any, value: int = 0) -> int:
    """The CRC-32 of zlib, gzip and PNG, as an int. To continue an earlier checksum, pass it as `value`.

    >>> ops.crc32(b"123456789") == ops.crc32(b"6789", ops.crc32(b"12345")) == 0xCBF43926
    True
    """
    data, value = dense_bytes(work, data), _running(work, value)
    text, total = Words.of(data), work.zeros(1, lw.u32)
    folds = work.traits.serial_workgroups
    tiling = Tiling.of(work, text.array.size, most_rounds=_FOLDED_ROUNDS if folds else MOST_ROUNDS)
    table = work.upload(_crc_table(tiling.size))
    work.launch(_crc_tiles, tuple(text), table, tiling.rounds, folds, total, **tiling.options)
    padding = 4 * tiling.groups * tiling.rounds * UNROLL * tiling.size - text.end
    start, undo = _product(value ^ _ALL, _power(8 * data.size)), _power(-8 * padding)
    return int(start ^ _product(total.item(), undo) ^ _ALL)


@library_kernel
def _adler_tiles(text: Any, rounds: Any, sums: Any) -> None:
    """Add up the bytes, and the bytes times their distances from the end."""
    size = lw.workgroup_size()
    plain = by_row = by_place = lw.u32(0)
    for round in range(rounds):
        for word in round_of_words(text, (lw.group_id() * rounds + round) * UNROLL * size):
            odd = word >> 8 & 0x00FF00FF
            pairs = (word & 0x00FF00FF) + odd
            plain += pairs * 0x10001 >> 16
            by_row += plain
            by_place += (odd * 0x10001 >> 16) + 2 * (pairs >> 16)
    # Taken from the word after this column's last, which may lie past the end.
    distance = lw.u32((text[2] - 4 * ((lw.group_id() + 1) * rounds * UNROLL * size + lw.local_id())) % _MODULUS)
    plain %= _MODULUS
    weighted = distance * plain % _MODULUS + 4 * size * (by_row % _MODULUS) + _MODULUS - by_place % _MODULUS
    plain, weighted = lw.group_sum(plain), lw.group_sum(weighted % _MODULUS)
    if lw.local_id() == 0:
        lw.atomic_add(sums, (lw.group_id() // _TILES_PER_SUM, 0), plain % _MODULUS)
        lw.atomic_add(sums, (lw.group_id() // _TILES_PER_SUM, 1), weighted % _MODULUS)


@routine_op(
    "bytes",
    oracle=lambda data, value=1: zlib.adler32(data.tobytes(), value),
    inputs=byte_inputs(),
    cases=[known(b"Wikipedia", 0x11E60398), known(b"", 1)],
)
def adler32(work: Workspace, data: Any, value: int = 1) -> int:
    """zlib's Adler-32, as an int. To continue an earlier checksum, pass it as `value`.

    >>> ops.adler32(b"Wikipedia") == 0x11E60398
    True
    """
    data, (high, low) = dense_bytes(work, data), divmod(_running(work, value), 1 << 16)
    text = Words.of(data)
    tiling = Tiling.of(work, text.array.size)
    sums = work.zeros((tiling.groups // _TILES_PER_SUM + 1, 2), lw.u32)
    work.launch(_adler_tiles, tuple(text), tiling.rounds, sums, **tiling.options)
    plain, weighted = map(sum, zip(*sums.tolist(), strict=True))
    return int((high + low * data.size + weighted) % _MODULUS << 16 | (low + plain) % _MODULUS)


@library_kernel
def _find_bad_offset(offsets: Any, length: Any, first_bad: Any) -> None:
    i = lw.global_id()
    if offsets[i] < lw.load(offsets, i - 1, fill=0) or offsets[i] > length:
        lw.atomic_min(first_bad, 0, first_bad.dtype(i))


@library_kernel
def _fnv_strings(data: Any, offsets: Any, hashes: Any) -> None:
    i, has_job = serial_job(len(hashes))
    if has_job:
        basis, prime = _FNV_32 if hashes.dtype.bits == 32 else _FNV_64
        code = hashes.dtype(basis)
        for k in range(lw.index(offsets[i]), lw.index(offsets[i + 1])):
            code = (code ^ hashes.dtype(data[k])) * prime
        hashes[i] = code


def _true_fnv1a(data: NDArray[np.uint8], offsets: NDArray[Any], bits: int = 32) -> NDArray[Any]:
    basis, prime = (2166136261, 2**24 + 403) if bits == 32 else (14695981039346656037, 2**40 + 435)
    strings = [data[begin:end].tolist() for begin, end in itertools.pairwise(offsets.tolist())]
    hashes = [functools.reduce(lambda code, byte: (code ^ byte) * prime % 2**bits, each, basis) for each in strings]
    return np.array(hashes, f"u{bits // 8}")


def _strings(rng: np.random.Generator) -> Iterator[Case]:
    for count, dtype in itertools.product((0, 1, 33, 300), (np.uint8, np.int32, np.int64)):
        offsets = np.sort(rng.integers(201, size=count + 1)).astype(dtype)
        yield Case((rng.integers(256, size=200, dtype=np.uint8), offsets))


@routine_op(
    "bytes",
    oracle=_true_fnv1a,
    inputs=_strings,
    cases=[
        Case(
            (u8(b"afoobar"), np.array([0, 0, 1, 7], np.int32)),
            np.array([0x811C9DC5, 0xE40C292C, 0xBF9CF968], np.uint32),
        )
    ],
)
def fnv1a(work: Workspace, data: Any, offsets: Any, bits: int = 32) -> WorkArray:
    """The FNV-1a hash of each string `data[offsets[k]:offsets[k + 1]]`, as u32, or as u64 with `bits=64`.

    >>> [hex(each) for each in ops.fnv1a(b"afoobar", [0, 1, 7])]  # "a" and "foobar"
    ['0xe40c292c', '0xbf9cf968']
    """
    data, bits = dense_bytes(work, data), as_integer(bits, "The bits of fnv1a")
    if bits not in (32, 64):
        raise ArgumentError(f"`fnv1a` has no hash of {bits} bits.", "pass bits=32 or bits=64.")
    if not isinstance(offsets, WorkArray) or offsets.ndim != 1 or not offsets.size or not offsets.dtype.is_integer:
        found = (
            f"{offsets.dtype} of shape {offsets.shape}" if isinstance(offsets, WorkArray) else type(offsets).__name__
        )
        raise ArgumentError(
            f"`offsets` of fnv1a is {found}.", "pass a 1-D array of integers, with one more than there are strings."
        )
    first_bad = work.fill(work.empty(1, position_type(work)), offsets.size)
    work.launch(_find_bad_offset, offsets, data.size, first_bad, grid=offsets.size)
    if (k := first_bad.item()) < offsets.size:
        raise ArgumentError(
            f"`offsets[{k}]` of fnv1a is {work.read(offsets)[k]}.",
            f"pass offsets from 0 to {data.size}, the length of `data`, that never decrease.",
        )
    hashes = work.result(offsets.size - 1, lw.u32 if bits == 32 else lw.u64)
    work.launch(_fnv_strings, data, offsets, hashes, **serial_options(work, hashes.size))
    return hashes
