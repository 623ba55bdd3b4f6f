"""`cumsum` and `scan`, around the sizes at which their kernels change."""

import itertools

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops
from lanewise.ops.prefix import look_back
from lanewise.ops.reducing import folding


def around(*sizes):
    return [size + step for size in sizes for step in (-1, 0, 1)]


def maps(shape):
    return folding.invertible_maps(np.random.default_rng(1), lw.u32, shape)


def composed(x):
    return list(itertools.accumulate(x.tolist(), folding.IN_PYTHON[folding.then]))


@pytest.mark.sample(host=1)
def test_lengths(backend):
    for length in [*around(1, 4, 32, 128, 2048, 4096, 8192, 16384), 33 * 8192 + 5]:
        x = maps(length)
        assert ops.scan(folding.then, x, 0, backend=backend).tolist() == composed(x), length


@pytest.mark.parametrize("shape", [(300, 5), (67, 33), (3, 129, 17), (2, 257, 3), (3, 8193)])
@pytest.mark.sample(host=1)
def test_every_axis(backend, shape):
    x = np.random.default_rng(2).integers(-99, 99, shape, np.int32)
    for axis in (None, *range(len(shape))):
        assert np.array_equal(ops.cumsum(x, axis, backend=backend), np.cumsum(x, axis))


@pytest.mark.sample(host=1)
def test_a_row_has_the_same_bits_among_others(backend):
    x = np.random.default_rng(3).standard_normal((3, 20001), np.float32)
    assert np.array_equal(ops.cumsum(x, 1, backend=backend)[1], ops.cumsum(x[1], backend=backend))


@pytest.mark.parametrize("name", ["reference", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.sample(host=1)
def test_tiles_that_give_up_waiting_change_no_bit(name, dtype, monkeypatch):
    """Small tiles make three levels. With no patience, any post that is not there at the first look is given up."""
    monkeypatch.setattr(look_back, "WORKGROUP", 64)
    monkeypatch.setattr(look_back, "STEPS", 1)
    x = np.random.default_rng(4).standard_normal((2, 1100 * 256 + 3)).astype(dtype)
    patient = ops.cumsum(x, 1, backend=name)
    assert np.allclose(patient, np.cumsum(x, 1, np.longdouble), rtol=0, atol=1e4 * np.finfo(dtype).eps)
    monkeypatch.setattr(look_back, "PATIENCE", 0)
    assert np.array_equal(ops.cumsum(x, 1, backend=name), patient)


def test_in_place(backend):
    x = np.arange(9000, dtype=np.float64)
    assert ops.cumsum(x, out=x, backend=backend) is x
    assert np.array_equal(x, np.cumsum(np.arange(9000)))


def test_a_changed_capture_is_seen():
    def capped(left, right):
        return min(left + right, cap)

    for cap in (2, 2, 3):
        assert ops.scan(capped, np.int32([1, 1, 1, 1]), 0).tolist() == [1, 2, cap, cap]


def test_gradient(backend):
    x, weights = np.zeros((2, 3), np.float32), np.float32([[1, 2, 4], [8, 16, 32]])
    for axis, expected in ((1, [[7, 6, 4], [56, 48, 32]]), (None, [[63, 62, 60], [56, 48, 32]])):
        result, pullback = lw.vjp(lambda x, axis=axis: ops.cumsum(x, axis), x)
        assert pullback(weights.reshape(result.shape))[0].tolist() == expected


def test_in_a_fused_function(backend):
    fused = lw.fuse(lambda x: ops.scan(lw.maximum, ops.cumsum(x * 2), -np.inf) + 1)
    assert fused(np.float32([1, -3, 4]), backend=backend).tolist() == [3, 3, 5]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ops.cumsum(np.ones(3), 1), "no axis 1"),
        (lambda: ops.cumsum(np.array(1.0), 1), "no axis 1"),
        (lambda: ops.cumsum("text"), "not an array"),
        (lambda: ops.scan(3, np.ones(3), 0), "`fn` of scan"),
        (lambda: ops.scan(max, np.ones(3, np.uint8), -1), "identity of scan"),
        (lambda: ops.scan(lw.atan2, np.ones(3, np.int32), 0), "scan cannot pass"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(lw.ArgumentError, match=words):
        call()
