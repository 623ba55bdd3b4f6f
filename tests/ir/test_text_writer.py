import json

import numpy as np
import pytest

from lanewise.errors import ArgumentError
from lanewise.ir import Builder
from lanewise.ir.text import dumps
from lanewise.ir.types import bf16, f16, f32, f64, i32, u64


def test_a_program_reads_as_it_was_built():
    b = Builder("scale", 64)
    x, a = b.buffer("x", f32), b.scalar("a", f32)
    tile = b.shared("x", f32, (8, 8))
    i = b.global_id()
    with b.region("example.scale"), b.if_(b.op("lt", i, b.length(x))):
        b.store(x, i, b.load(tile, i, flat=True))
    with b.else_(), b.loop():
        b.store(x, i, a)
        b.break_()
    assert dumps(b.finish()).splitlines() == [
        "lanewise-ir 2",
        "kernel scale workgroup_size (64, 1, 1)",
        "buffer @x: f32 ndim 1 read_write",
        "scalar @a: f32",
        "shared @x.2: f32 shape (8, 8) zeroed",
        "",
        "%0: f32 = param @a",
        "%1: index = global_id[0]",
        'region "example.scale"',
        "%2: index = extent[0] @x",
        "%3: bool = lt %1, %2",
        "if %3 {",
        "  %4: f32 = load[flat] @x.2 %1",
        "  store @x %1, %4",
        "} else {",
        "  region",
        "  loop {",
        "    store @x %1, %0",
        "    break",
        "  }",
        "}",
        "end",
    ]


def literals(values, dtype):
    b = Builder("k")
    for value in values:
        b.const(value, dtype)
    return [line.split("const ")[1] for line in dumps(b.finish()).splitlines() if "const" in line]


def test_constants_are_short():
    assert literals([0.1, -0.0, 1e30, -np.inf, np.nan], f32) == [
        "0.1",
        "-0.0",
        "1e+30",
        "-inf",
        "nan(0x7fc00000)",
    ]
    assert literals([0.1], bf16) + literals([-1], i32) + literals([2**64 - 1], u64) == [
        "0.1",
        "-1",
        str(2**64 - 1),
    ]


@pytest.mark.parametrize("dtype", [f16, f32, f64])
def test_floats_read_back_to_the_bit(dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(200 * dtype.itemsize), dtype.carrier)
    values = values[~np.isnan(values)]
    assert np.array([*map(float, literals(values, dtype))], dtype.carrier).tobytes() == values.tobytes()


@pytest.mark.parametrize("name", ['a"b', "two\nlines", "\u2028\x85\x7f", "加", "\ud800", "", "} else {"])
def test_any_name_stays_on_its_line(name):
    (_, line, _, _) = dumps(Builder(name).finish()).encode().decode().splitlines()
    assert json.loads(line.removeprefix("kernel ").removesuffix(" workgroup_size (256, 1, 1)")) == name


def test_an_ill_typed_program_prints():
    b = Builder("k")
    b.op("frobnicate", b.op("add", b.const(1, i32), b.const(1, f32)))
    assert dumps(b.finish()).splitlines()[-3:-1] == ["%2 = add %0, %1", "unknown[frobnicate] %2"]


def test_only_programs_print():
    with pytest.raises(ArgumentError, match="not a Program"):
        dumps(Builder("k"))
