"""Tiles through the builder, the text and the validator."""

from pathlib import Path

import numpy as np
import pytest

import lanewise as lw

TEXT = (Path(__file__).parents[1] / "ir" / "files" / "tiles.lwir").read_text()


def built():
    b = lw.Builder("tiles", workgroup_size=64, math="portable")
    x, out = b.buffer("x", lw.f16, "read", ndim=2), b.buffer("out", lw.f32, "write", ndim=2)
    zero, one = b.const(0, lw.index), b.const(1, lw.index)
    a = b.tile_load(x, (zero, zero), (16, 32))
    total = b.var(b.tile_map((16, 16), lambda: b.cast(b.tile_index(1), lw.f32)), "total")
    with b.for_(zero, b.const(2, lw.index)):
        b.set(total, b.tile_dot(a, b.op("tile_transpose", a), b.get(total)))
    t = b.get(total)
    b.tile_store(out, (zero, zero), b.tile_map((16, 16), lambda v, top: b.op("sub", v, top), t, b.op("tile_max", t)))
    ends = b.tile_map((16, 1), lambda u, v: b.op("add", u, v), b.op("tile_sum", t), b.op("tile_min", t))
    b.tile_store(out, (zero, b.op("sub", b.length(out, 1), one)), ends)
    return b.finish()


def test_the_builder_writes_the_stored_text():
    assert lw.dumps(built()) == TEXT == lw.dumps(lw.loads(TEXT))


@pytest.mark.sample(host=1)
def test_the_stored_text_runs(run):
    x, out = np.random.default_rng(0).integers(-3, 4, (16, 30)), np.empty((16, 17), np.float32)
    run(lw.kernel(lw.loads(TEXT)), x.astype(np.float16), out, groups=1)
    total = 2 * x @ x.T + np.arange(16)
    np.testing.assert_array_equal(out, np.c_[total - total.max(1, keepdims=True), total.sum(1) + total.min(1)])


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("f16[16, 32] = tile_load", "f16[16, 30] = tile_load", "tile-shape"),
        ("f16[16, 32] = tile_load", "f32[16, 32] = tile_load", "value-type"),
        ("f16[16, 32] = tile_load", "f16 = tile_load", "malformed"),
        ("f16[32, 16] = tile_transpose", "f16[16, 32] = tile_transpose", "result-type"),
        ("tile_dot[portable]", "tile_dot[quick]", "malformed"),
        ("tile_index[1]", "tile_index[2]", "axis"),
        ("= tile_transpose", "= neg", "tile-operand"),
        ("= tile_max", "= tile_get", "tile-map"),
        ("ndim 2 read\n", "ndim 2 write\n", "access-mode"),
        ("ndim 2 read\n", "ndim 3 read\n", "index-count"),
        ("= tile_index[1]", "= lane_id", "tile-map"),
        ("  tile_yield", "  barrier\n  tile_yield", "tile-map"),
    ],
)
def test_edited_text_is_refused(old, new, code):
    assert old in TEXT
    assert lw.validate(lw.loads(TEXT.replace(old, new, 1)))[0].code == code
