"""Base64 and hex. Each checks the text, drops its white space if it has any, and packs the digits into bytes."""

from __future__ import annotations

import base64
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.ops.bytewise.samples import byte_inputs, known, u8
from lanewise.ops.bytewise.selection import Selection
from lanewise.ops.bytewise.source import UNROLL, Tiling, dense_bytes, position_type
from lanewise.ops.catalog.definition import routine_op
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.kernel import library_kernel


@lw.func
def _is_within(byte: Any, first: Any, last: Any) -> Any:
    return lw.u32(byte - ord(first)) <= ord(last) - ord(first)


@lw.func
def _is_base64_digit(byte: Any) -> Any:
    is_sign = (byte == ord("+")) | (byte == ord("-")) | (byte == ord("_"))
    return _is_within(byte | 0x20, "a", "z") | _is_within(byte, "/", "9") | is_sign


@lw.func
def _base64_value(digit: Any) -> Any:
    value = lw.select(digit >= ord("a"), digit - ord("a") + 26, digit - ord("A"))
    value = lw.select(digit <= ord("9"), digit - ord("0") + 52, value)
    value = lw.select(digit <= ord("-"), 62, value)
    return lw.select((digit == ord("/")) | (digit == ord("_")), 63, value)


@lw.func
def _is_hex_digit(byte: Any) -> Any:
    return _is_within(byte, "0", "9") | _is_within(byte | 0x20, "a", "f")


@lw.func
def _hex_value(digit: Any) -> Any:
    return (digit & 15) + 9 * (digit >> 6)


class _Code(NamedTuple):
    name: str
    is_digit: lw.Func
    value: lw.Func
    bits: int
    digits: int
    """How many make a whole number of bytes."""
    has_padding: bool


_BASE64 = _Code("base64", _is_base64_digit, _base64_value, 6, 4, True)
_HEX = _Code("hex", _is_hex_digit, _hex_value, 4, 2, False)


@library_kernel
def _survey(data: Any, is_digit: Any, rounds: Any, least: Any) -> None:
    """Lower `least` to the offsets of the first stray byte and the first `=`, and the number of bytes after the last
    digit."""
    size, span = lw.workgroup_size(), lw.i32(rounds * UNROLL * lw.workgroup_size())
    first, stray, padding, last = lw.group_id() * span, span, span, lw.i32(-1)
    for round in range(rounds):
        for step in lw.unroll(range(UNROLL)):
            k = (round * UNROLL + step) * size + lw.local_id()
            byte = lw.load(data, first + k, fill=ord(" "))
            is_space = _is_within(byte, "\t", "\r") | (byte == ord(" "))
            stray = min(stray, lw.select(is_digit(byte) | is_space | (byte == ord("=")), span, lw.i32(k)))
            padding = min(padding, lw.select(byte == ord("="), lw.i32(k), span))
            last = lw.select(is_digit(byte), lw.i32(k), last)
    stray, padding, last = lw.group_min(stray), lw.group_min(padding), lw.group_max(last)
    if lw.local_id() == 0:
        if stray < span:
            lw.atomic_min(least, 0, least.dtype(first + stray))
        if padding < span:
            lw.atomic_min(least, 1, least.dtype(first + padding))
        if last >= 0:
            lw.atomic_min(least, 2, least.dtype(len(data) - 1 - (first + last)))


@lw.func
def _itself(offset: Any, byte: Any) -> Any:
    return byte


@library_kernel
def _pack(digits: Any, value: Any, bits: lw.comptime, count: lw.comptime, out: Any) -> None:
    i, number = lw.global_id(), lw.i32(0)
    for digit in lw.load(digits, count * i, count, fill=ord("A")):
        number = number << bits | value(lw.i32(digit))
    width = count * bits // 8
    for k in lw.unroll(range(width)):
        if width * i + k < len(out):
            out[width * i + k] = number >> 8 * (width - 1 - k)


def _refuse(work: Workspace, data: Any, offset: int, problem: str, fix: str) -> NoReturn:
    raise ArgumentError(f"`{work.name}` found {bytes([data[offset].item()])!r} at offset {offset}, {problem}.", fix)


def _decode(work: Workspace, data: Any, code: _Code) -> WorkArray:
    if isinstance(data, str):
        data = work.upload(np.frombuffer(data.encode(errors="surrogatepass"), np.uint8))
    data = dense_bytes(work, data)
    tiling, least = Tiling.of(work, data.size), work.fill(work.empty(3, position_type(work)), data.size)
    work.launch(_survey, data, code.is_digit, tiling.rounds, least, **tiling.options)
    stray, padding, trailing = least.tolist()
    end = data.size - trailing
    if code.has_padding and padding < min(end, stray):
        _refuse(work, data, padding, "before more digits", "decode each padded piece on its own.")
    if (stray := stray if code.has_padding else min(stray, padding)) < data.size:
        _refuse(work, data, stray, f"which is not a {code.name} digit", "pass digits and white space alone.")
    digits = data[:end]
    selection = Selection.of(work, digits, code.is_digit)
    if selection.total % code.digits == 1:
        _refuse(work, data, end - 1, "a last digit that makes no whole byte", "check that the text is not cut short.")
    if selection.total < end:
        digits = work.empty(selection.total, lw.u8)
        selection.write(work, _itself, digits)
    out = work.result(selection.total * code.bits // 8, lw.u8)
    work.launch(_pack, digits, code.value, code.bits, code.digits, out, grid=-(-selection.total // code.digits))
    return out


def _true_base64_decode(data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return u8(base64.urlsafe_b64decode(b"".join(data.tobytes().split()) + b"=="))


def _some_base64(rng: np.random.Generator, size: int) -> bytes:
    data = rng.bytes(size)
    return base64.encodebytes(data) if rng.random() < 0.5 else base64.urlsafe_b64encode(data).rstrip(b"=")


@routine_op(
    "bytes",
    oracle=_true_base64_decode,
    inputs=byte_inputs(_some_base64),
    cases=[known(b"Zm9v\r\nYg==\n", b"foob"), known(b"Zm9vYmE", b"fooba"), known(b"+/-_", b"\xfb\xff\xbf")],
)
def base64_decode(work: Workspace, data: Any) -> WorkArray:
    """The bytes that base64 text stands for, as u8.

    The text may be a str. It may use either alphabet, have white space anywhere, and lack its padding. Anything else
    is an `ArgumentError` that names the offset of the bad byte.

    >>> bytes(ops.base64_decode("TWFu"))
    b'Man'
    """
    return _decode(work, data, _BASE64)


def _some_hex(rng: np.random.Generator, size: int) -> bytes:
    data = rng.bytes(size)
    return (data.hex("\n", 30) if rng.random() < 0.5 else data.hex().upper()).encode()


@routine_op(
    "bytes",
    oracle=lambda data: u8(bytes.fromhex("".join(data.tobytes().decode().split()))),
    inputs=byte_inputs(_some_hex),
    cases=[known(b"00 fF\r\nA9\n", b"\x00\xff\xa9")],
)
def hex_decode(work: Workspace, data: Any) -> WorkArray:
    """The bytes that pairs of hex digits stand for, as u8.

    The text may be a str. It may use either letter case, and have white space anywhere. Anything else is an
    `ArgumentError` that names the offset of the bad byte.

    >>> ops.hex_decode("01 ff")
    array([  1, 255], dtype=uint8)
    """
    return _decode(work, data, _HEX)
