"""Complex arrays in fused functions, against the same functions under NumPy."""

import copy

import numpy as np
import pytest
from support.complex_numbers import COMPLEX, assert_close, random_complex

import lanewise as lw
from lanewise import ops
from lanewise.graph import primitives
from lanewise.graph.functions.fuse import Fused


def check(function, *args, backend="reference", ulps=16):
    """The results, and what becomes of the arguments."""
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    assert_close(lw.fuse(function)(*ours, backend=backend), function(*theirs), ulps)
    assert_close(ours, theirs, ulps)


def test_a_step_with_a_mask_is_one_kernel(backend):
    def step(z, c):
        return np.where(abs(z) < 2, z * z + c, z)

    z, fused = random_complex((5, 40)), lw.fuse(step)
    assert len(fused.explain(z, 1j, backend=backend).kernels) == len(fused.explain(z, z, backend=backend).kernels) == 1
    for c in (0.5j, -1 + 2j, 3 - 1j):
        assert_close(fused(z, c, backend=backend), step(z, c))


@pytest.mark.sample(4)
@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("other", [np.bool_, np.int8, np.int32, np.float16, np.float32, np.float64, *COMPLEX])
def test_promotion_is_numpys(dtype, other):
    def mixed(z, x, a, c):
        return z + x, x - z, x / z, x * 1j, x * c, z * a, z**x, z == x, np.where(x, z, a), x + np.complex64(1j), z * c

    check(mixed, random_complex(4, dtype), np.arange(4).astype(other), 0.5, 1 - 2j)


def test_python_numbers_stay_python_numbers():
    def numbers(x, dt, c):
        return x * (1j * dt), x * (c / (c.conjugate() + 2)) ** 2, x * abs(c) + c.real - c.imag + dt.imag, x * -c

    check(numbers, np.arange(3, dtype=np.float32), 0.25, 3 + 4j)
    with pytest.raises(ZeroDivisionError):
        lw.fuse(lambda x, c: x * (1 / c))(np.ones(2), 0j, backend="reference")


def views_and_joins(z):
    return (
        *(z.T, z[::-1, 1::2], z.T.reshape(-1), z[2, 3], np.roll(z, 2, 1), np.concatenate([z, z.real * 2, z.conj()])),
        *(np.stack([z[0], z[1]], -1), np.zeros_like(z), np.full_like(z, 2j), np.diff(z), z.T * z.T.imag),
    )


def parts(z):
    x = z.real
    return (
        *(x, z.imag[1:], np.real(z.T), np.imag(x), x.conj(), np.conj(x), np.angle(z, deg=True), np.angle(x)),
        *(np.iscomplex(z), np.isreal(z), np.isfinite(z), z.astype(bool), x.astype(z.dtype), z.sum().imag),
        z * np.iscomplexobj(z),
    )


def reductions(z):
    return (
        *(z.sum(), z.sum(0), z.mean(1), z[:, :5].prod(1), z.var(), z.std(0, ddof=1), z.any(), z.all(0)),
        z - z.mean(1, keepdims=True),
    )


def products(z):
    return z @ z.conj().T, z.real @ z.T, z @ z[0].imag, z[0] @ z[1], np.exp(z[:, :3] @ z[:3] / 9)


def writes(z):
    before = z.copy()
    z[1:-1] += 0.5j * (z[2:] - z[:-2])
    z[0] = 1 - 1j
    z[:, -1] = z[:, 0].real
    z *= z
    return before


def writes_to_parts(z):
    seen, made = z.imag, np.zeros_like(z)
    z.real = z.imag * 2
    z.imag[1:, ::2] = 7
    z[0].real += 1
    made.imag = seen
    made.real[2] -= 3
    return seen.copy(), made


@pytest.mark.sample(3, host=3)
@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("function", [views_and_joins, parts, reductions, products, writes, writes_to_parts])
def test_functions_agree_with_numpy(backend, function, dtype):
    check(function, random_complex((12, 70), dtype), backend=backend, ulps=64)


@pytest.mark.sample(1)
@pytest.mark.parametrize("function", [views_and_joins, reductions, writes, writes_to_parts])
def test_strided_arguments(function):
    ours, theirs = (random_complex((40, 36)) for _ in range(2))
    assert_close(lw.fuse(function)(ours.T[::-2, 1:], backend="cpu"), function(theirs.T[::-2, 1:]), ulps=64)
    assert_close(ours, theirs)


@pytest.mark.parametrize("function", [views_and_joins, parts, reductions, products, writes, writes_to_parts])
def test_small_arrays(function):
    check(function, random_complex((4, 5)).T)


def test_empty_arrays_and_arrays_without_axes():
    check(lambda z: (z * 1j, z.sum(), z.prod(0), z.T @ z, z.real), np.zeros((0, 3), np.complex64))
    check(lambda z, s: (z * s, z.imag, s.conjugate(), abs(s)), np.array(1 + 2j), np.complex128(3 - 4j))


def test_a_stride_of_one_and_a_half_elements():
    z = np.arange(15.0).reshape(5, 3)[:, 1:].view(np.complex128)
    assert_close(lw.fuse(lambda z: z * 2)(z, backend="cpu"), z * 2)


def test_index_arrays_captured_arrays_and_overlaps():
    table = random_complex(6, seed=3)

    def function(z, places):
        z[places] = table[:3]
        return z * table + [1j, 2, 3, 4, 5, 6]

    check(function, random_complex(6), np.array([4, 0, 2]))

    def shift(a, b):
        a += 1j * b

    ours, theirs = random_complex(9), random_complex(9)
    lw.fuse(shift)(ours[1:], ours[:-1], backend="reference")
    shift(theirs[1:], theirs[:-1])
    assert_close(ours, theirs)


@pytest.mark.sample(1, host=1)
def test_ops(backend):
    z, places, target = random_complex((5, 4)), np.array([4, 0, 4], np.int32), np.zeros((5, 4), np.complex64)
    assert_close(ops.cumsum(z, 0, backend=backend), z.cumsum(0))
    assert_close(ops.gather(z, places, backend=backend), z[places])
    assert_close(ops.gather(z[:, 0], places + 1, fill=2j, backend=backend), np.complex64([2j, z[1, 0], 2j]))
    assert_close(ops.compact(z, z.real > 0, backend=backend), z[z.real > 0])
    assert_close(ops.segment_sum(z, np.array([0, 2, 5]), backend=backend), np.add.reduceat(z, [0, 2]))
    expected = target.copy()
    np.add.at(expected, places, z[:3])
    assert_close(ops.scatter_add(target, places, z[:3], backend=backend), expected)


def test_a_host_call_takes_and_gives_complex_arrays(backend):
    @Fused
    def filtered(z, gain):
        (spectrum,) = primitives.call_host("fft", lambda x, g: [np.fft.fft(x) * g], [z * 2, gain], [(z.shape, z.dtype)])
        return spectrum.conj()

    z = random_complex(8)
    for gain in (1j, 2 - 1j):
        assert_close(filtered(z, gain, backend=backend), (np.fft.fft(z * 2) * gain).conj())


def test_a_cast_to_real_warns_as_numpys_does():
    z = random_complex(3)
    with pytest.warns(np.exceptions.ComplexWarning) as caught:
        assert_close(lw.fuse(lambda z: z.astype(np.float32))(z, backend="reference"), z.real)
    assert caught[0].filename == __file__


def adds_to_floats(z):
    x = abs(z)
    x += z


def sets_a_missing_part(z):
    abs(z).imag = 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda z: z > 0, "`greater` is not defined for complex"),
        (lambda z: z % 2, "`remainder` is not defined for complex"),
        (lambda z: np.floor(z), "`floor` is not defined for complex"),
        (lambda z: np.logaddexp(z, z), "`logaddexp` is not defined for complex"),
        (lambda z: z.max(), "`max` is not defined for complex"),
        (lambda z: z.clip(0, 1), "not defined for complex"),
        (lambda z: ops.sort(z), "`sort` is not defined for complex"),
        (lambda z: ops.softmax(z), "`softmax` is not defined for complex"),
        (lambda z: ops.relu(z), "c64"),
        (lambda z: ops.matmul(z, z, dtype=lw.f32), "cannot give f32"),
        (adds_to_floats, "has dtype f32"),
        (sets_a_missing_part, "imaginary part of a real array"),
    ],
)
def test_what_has_no_meaning_is_refused(function, message):
    with pytest.raises(lw.ArgumentError, match=message):
        lw.fuse(function)(random_complex(4), backend="reference")


def test_a_routine_refuses_outside_a_trace_too():
    with pytest.raises(lw.ArgumentError, match="`argsort` is not defined for complex"):
        ops.argsort([1j, 2])
