import base64
import itertools
import mmap
import sys
import zlib

import numpy as np
import pytest
import torch

import lanewise as lw
from lanewise import ops

SIZES = [0, 1, 2, 3, *(edge + near for edge in (256, 1024, 8192, 16384) for near in (-4, -1, 0, 1)), 300_001]
"""Around a round of bytes and of words, for a workgroup of either size, and then several rounds to a tile."""


def views(make):
    """Each size, at changing alignments, between bytes that must not count."""
    for k, size in enumerate(SIZES):
        data = make(size)
        yield data, memoryview(b"\xf0" * (k % 5) + data + b"\x80\n\n")[k % 5 : -3]


def first_fault(data):
    try:
        data.decode()
    except UnicodeDecodeError as error:
        return error.start
    return -1


@pytest.mark.parametrize("name", ["crc32", "adler32"])
def test_checksums_equal_zlibs(backend, name):
    ours, theirs, rng = getattr(ops, name), getattr(zlib, name), np.random.default_rng(0)
    for data, view in views(rng.bytes):
        value = int(rng.integers(2**32)) if name == "crc32" else theirs(rng.bytes(99))
        assert ours(view, value, backend=backend) == theirs(data, value), len(data)
    for data in b"\xff" * 1_000_000, rng.bytes(20_000_001 if backend in ("cpu", "cuda") else 0):
        result = ours(data, backend=backend)
        assert (type(result), result) == (int, theirs(data))


def test_fnv1a_has_the_published_values(backend):
    hashes = ops.fnv1a(b"?afoobar?", [1, 1, 2, 8], backend=backend)
    assert (hashes.dtype, hashes.tolist()) == (np.uint32, [0x811C9DC5, 0xE40C292C, 0xBF9CF968])
    if backend != "webgpu":
        wide = ops.fnv1a(b"afoobar", [0, 0, 1, 7], bits=64, backend=backend)
        assert wide.tolist() == [0xCBF29CE484222325, 0xAF63DC4C8601EC8C, 0x85944171F73967E8]


@pytest.mark.parametrize(
    ("offsets", "message"),
    [([0, 2, 1], r"offsets\[2\].* is 1"), ([-1, 0, 1], r"offsets\[0\]"), ([0, 1, 4], "is 4"), ([0.0, 1, 2], "f64")],
)
def test_bad_offsets_are_refused_and_nothing_is_written(offsets, message):
    out = np.zeros(2, np.uint32)
    with pytest.raises(lw.ArgumentError, match=message):
        ops.fnv1a(b"abc", offsets, out=out)
    assert not out.any()


def test_utf8_agrees_with_python_at_the_ends_of_every_range():
    leads = [0x7F, 0x80, 0xBF, 0xC0, 0xC1, 0xC2, 0xDF, 0xE0, 0xE1, 0xEC, 0xED, 0xEE, 0xEF, 0xF0, 0xF1, 0xF3, 0xF4, 0xF5]
    seconds, others = [0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC2], [0x41, 0x80, 0xE1]
    for k, sequence in enumerate(itertools.product([*leads, 0xFF], seconds, others, others, [0x41, 0xBF])):
        data = b"a" * (k % 7) + bytes(sequence)
        assert ops.utf8_validate(data) == first_fault(data), data


@pytest.mark.sample(host=1)
def test_utf8_names_the_first_fault(backend):
    rng, text = np.random.default_rng(0), ("aé€😀" * 31_000).encode()
    for data, view in views(lambda size: text[:size]):
        assert ops.utf8_validate(view, backend=backend) == first_fault(data)
    for place in (*range(1021, 1027), *range(16381, 16387), 20_000):
        data = bytearray(text[:40_000])
        data[place], data[30_000] = rng.choice([0x41, 0x80, 0xE0, 0xFF]), 0xFF
        assert ops.utf8_validate(data, backend=backend) == first_fault(data)


@pytest.mark.parametrize("alphabet", [b"\n", b"\n\rab\x8a\0"])
@pytest.mark.sample(host=1)
def test_line_starts(backend, alphabet):
    rng = np.random.default_rng(0)
    for data, view in views(lambda size: rng.choice(np.frombuffer(alphabet, np.uint8), size).tobytes()):
        expected = [k for k in range(len(data)) if k == 0 or data[k - 1] == 10]
        assert ops.line_starts(view, backend=backend).tolist() == expected


SPELLINGS = [
    (ops.base64_decode, base64.b64encode),
    (ops.base64_decode, lambda data: base64.encodebytes(data).replace(b"\n", b"\r\n")),
    (ops.base64_decode, lambda data: base64.urlsafe_b64encode(data).rstrip(b"=").decode()),
    (ops.hex_decode, lambda data: data.hex()),
    (ops.hex_decode, lambda data: b"\t" + data.hex(" ").upper().encode() + b"\n"),
]


@pytest.mark.parametrize(("decode", "encode"), SPELLINGS)
@pytest.mark.sample(host=5)
def test_decoders_take_each_spelling(backend, decode, encode):
    rng = np.random.default_rng(0)
    for size in (0, 1, 2, 3, 127, 128, 129, 191, 192, 193, 1024, 1536, 1537, 50_000):
        data = rng.bytes(size)
        assert decode(encode(data), backend=backend).tobytes() == data


@pytest.mark.parametrize(
    ("decode", "digits"),
    [(ops.hex_decode, b"0123456789abcdefABCDEF"), (ops.base64_decode, base64.b64encode(bytes(range(256)) * 3) + b"-_")],
)
def test_every_other_byte_is_refused(decode, digits):
    for byte in set(range(256)) - set(digits) - set(b" \t\n\v\f\r"):
        with pytest.raises(lw.ArgumentError, match="at offset 2,"):
            decode(b"00%c000" % byte)


@pytest.mark.parametrize(
    ("decode", "text", "message"),
    [
        (ops.base64_decode, b"QUJD\n" * 2000 + b"*" + b"QUJD" * 2000 + b"*", r"b'\*' at offset 10000,"),
        (ops.base64_decode, b"QQ==QQ==", "b'=' at offset 2, before more digits"),
        (ops.base64_decode, b"QUJD\nQ=\n", "b'Q' at offset 5, a last digit"),
        (ops.base64_decode, "QUé", "at offset 2, which is not a base64 digit"),
        (ops.hex_decode, b"ab c\n", "b'c' at offset 3, a last digit"),
        (ops.hex_decode, b"ab==", "b'=' at offset 2, which is not a hex digit"),
    ],
    ids=range(6),
)
def test_a_bad_byte_is_named_and_nothing_is_written(backend, decode, text, message):
    out = np.zeros(3, np.uint8)
    with pytest.raises(lw.ArgumentError, match=message):
        decode(text, out=out, backend=backend)
    assert not out.any()


def test_a_decoder_may_write_over_its_text(backend):
    data = np.random.default_rng(0).bytes(3000)
    text = np.frombuffer(bytearray(base64.b64encode(data)), np.uint8)
    assert ops.base64_decode(text, out=text[1000:], backend=backend).tobytes() == data


def test_every_holder_of_bytes_works(backend, tmp_path):
    data = bytes(range(256)) * 3
    array = np.frombuffer(bytearray(data), np.uint8)
    (tmp_path / "data").write_bytes(data)
    with (tmp_path / "data").open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        holders = [mapped, bytearray(data), memoryview(data), array.view(np.int8), torch.from_numpy(array)]
        holders += [array.repeat(2)[::2], np.asfortranarray(array.reshape(3, -1)), lw.asarray(array, backend)]
        assert [ops.crc32(each, backend=backend) for each in holders] == [zlib.crc32(data)] * len(holders)
    assert ops.crc32(lw.asarray(array, backend)[3:-2], backend=backend) == zlib.crc32(data[3:-2])


@pytest.mark.parametrize("op", [ops.crc32, ops.utf8_validate, ops.line_starts, ops.Matcher(["a"]).find])
def test_what_is_not_bytes_is_refused(op):
    for data, message in ("text", "encode"), (np.zeros(3, np.float32), "dtype f32"), (None, "NoneType"):
        with pytest.raises(lw.ArgumentError, match=message):
            op(data)
    with pytest.raises(lw.ArgumentError, match="cannot take a traced array"):
        lw.fuse(lambda data: op(data))(np.zeros(3, np.uint8))


@pytest.mark.skipif(sys.platform != "linux", reason="needs untouched pages to cost no memory")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.sample(0)
def test_offsets_past_4_gib(device):
    size, tail = 2**32 + 5, b"a needle\n\xff"
    host = np.zeros(size + len(tail), np.uint8)
    host[size:] = list(tail)
    data = host if device == "cpu" else torch.from_numpy(host).cuda()
    assert [each.tolist() for each in ops.Matcher(["a needle"]).find(data)] == [[size], [0]]
    assert ops.utf8_validate(data) == size + 9
    assert ops.line_starts(data).tolist() == [0, size + 9]
    assert ops.fnv1a(data, torch.tensor([size, size + 1], device=device)).tolist() == [0xE40C292C]
    assert (ops.crc32(data), ops.adler32(data)) == (zlib.crc32(host), zlib.adler32(host))
