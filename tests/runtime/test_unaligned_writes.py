"""Writes to arrays that kernels cannot address: Dask's workers get unaligned ones, and FITS files give swapped ones."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops


@pytest.fixture(params=["unaligned", "byte-swapped"])
def awkward(request):
    values = np.arange(1.0, 7.0)
    if request.param == "byte-swapped":
        return values.astype(values.dtype.newbyteorder())
    return np.frombuffer(bytearray(b"." + values.tobytes()), offset=1)


@lw.kernel
def double(x, out):
    i = lw.global_id()
    out[i] = 2 * x[i]


@pytest.mark.sample(host=2)
def test_a_kernel_writes_only_its_own_elements(awkward, backend):
    for _ in range(2):
        double(awkward[::2], awkward[::2], grid=2, backend=backend)
    assert awkward.tolist() == [4, 2, 12, 4, 5, 6]


def test_a_function_on_the_host_sees_the_writes_of_a_loop(awkward):
    def plain(x, same):
        for _ in range(12):
            x += 0.1 * np.fft.fft(same).real[::-1]
        return x

    fused, expected = lw.fuse(plain), np.array(awkward, float)
    for _ in range(2):
        assert fused(awkward, awkward) is awkward
        np.testing.assert_allclose(awkward, plain(expected, expected), 1e-12)


def test_an_op_in_place(awkward):
    ops.scatter_add(awkward, np.array([0, 0, 5]), np.ones(3))
    assert awkward.tolist() == [3, 2, 3, 4, 5, 7]
    ops.cumsum(awkward, out=awkward)
    assert awkward.tolist() == [3, 5, 8, 12, 17, 24]


def test_an_overlap_that_a_copy_would_hide_is_refused(awkward):
    @lw.fuse
    def shifted(x, y):
        x += 1
        return x + y

    @lw.fuse
    def captured(x):
        x += 1
        return x + awkward[1:]

    for call in (lambda: shifted(awkward[1:], awkward[:-1]), lambda: captured(awkward[:-1])):
        with pytest.raises(lw.ArgumentError, match="shares memory with"):
            call()
    awkward.flags.writeable = False
    with pytest.raises(lw.ArgumentError, match="read-only"):
        shifted(awkward, np.ones(6))
    assert awkward.tolist() == [1, 2, 3, 4, 5, 6]
