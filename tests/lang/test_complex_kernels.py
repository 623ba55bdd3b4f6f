"""Complex numbers in kernels and elementwise functions."""

import cmath
import math

import numpy as np
import pytest
from support.complex_numbers import COMPLEX, assert_close, random_complex

import lanewise as lw

TWIDDLES = (1, 1j, -1, -1j)
GAIN = np.complex64(2 - 1j)


@lw.kernel
def julia(start, c, limit, counts, last):
    i, j = lw.global_id(1), lw.global_id()
    z, count = start[i, j], 0
    while count < limit and abs(z) <= 2:
        z = z * z + c
        count += 1
    counts[i, j], last[i, j] = count, z


@pytest.mark.sample(2)
@pytest.mark.parametrize("dtype", COMPLEX)
def test_a_loop_carries_a_complex_number_and_a_scalar_is_a_run_time_value(backend, dtype):
    start = random_complex((6, 10), dtype).T[::-2]
    for c in (-0.4 + 0.6j, 0.3 - 0.1j, dtype(0.25j), dtype(-1)):  # Every second call is a replay.
        counts, last = np.zeros(start.shape, np.int32), np.zeros(start.shape, dtype)
        julia(start, c, 4, counts, last, grid=start.shape[::-1], backend=backend)
        z, expected = start.copy(), np.zeros_like(counts)
        for _ in range(4):
            expected += abs(z) <= 2
            z = np.where(abs(z) <= 2, z * z + c, z)
        assert_close((counts, last), (expected, z), ulps=64)
    assert julia.program(start, 1j, 4, counts, last) is julia.program(start, 2j, 4, counts, last)


@lw.kernel(workgroup_size=8)
def transform(x, out, total):
    k, n = lw.local_id(), len(x)
    tile, halves = lw.shared(x.dtype, 8), lw.local(lw.c64, (2, 1))
    tile[k] = x[k]
    lw.barrier()
    for t in range(tile.size):
        halves[t % 2, 0] += tile[t] * cmath.exp(-2j * math.pi * lw.f32(k * t % n) / n)
    acc = 0
    for half in range(halves.shape[0]):
        acc += halves.flat[half]
    out.flat[k] = acc
    total[0] += x[k]
    total[1] -= x[k].real
    lw.atomic_add(total, 2, x[k].conjugate())
    whole = lw.group_sum(x[k])
    if k == 0:
        total[-1] = whole + lw.load(x, n, fill=1j)


def test_shared_and_local_arrays_and_updates(backend):
    x, out, total = random_complex(8), np.zeros((4, 2), np.complex64).T, np.zeros(4, np.complex64)
    transform(x, out, total, groups=1, backend=backend)
    assert_close(out.ravel(), np.fft.fft(x))
    assert_close(total, np.array([x.sum(), -x.real.sum(), x.sum().conj(), x.sum() + 1j], np.complex64))


@lw.kernel
def rotate(psi, scale: lw.c64, pair, cell):
    i = lw.global_id()
    psi[i] *= TWIDDLES[i % 4] * GAIN * scale + pair[0] * pair[1]
    psi[i] /= 2
    if i == 0:
        cell[()] = psi.shape[0] + psi.ndim * 1j + cell.size


def test_constants_pins_tuples_and_products_in_place(backend):
    psi, cell = random_complex(9), np.zeros((), np.complex64)
    expected = psi * (np.resize(TWIDDLES, 9).astype(np.complex64) * GAIN * 3 + 0.5j * 2) / 2
    rotate(psi, 3, (0.5j, 2), cell, grid=9, backend=backend)
    assert_close(psi, expected)
    assert cell == 10 + 1j


@lw.elementwise
def assorted(z, x):
    size, angle = cmath.polar(z)
    chosen = z if x > 0 else x
    return (
        complex(x, z.imag),
        complex(z, z),
        +chosen,
        lw.select(z, 1j, x),
        cmath.rect(size, angle),
        cmath.sqrt(x),
        cmath.log(z, 10),
        sum([z, x, 1]),
        x.real + x.imag + x.conjugate(),
        (z == z.real) | (not z) | cmath.isnan(z),
        cmath.isclose(z, z * 1.001, rel_tol=0.01),
    )


def test_pythons_spellings(backend):
    z, x = random_complex(12), np.linspace(-2, 2, 12, dtype=np.float32)
    z[:2] = 3, 1e-3j
    expected = (
        *(x + 1j * z.imag, z + 1j * z, np.where(x > 0, z, x), np.full_like(z, 1j), z, np.sqrt(x + 0j), np.log10(z)),
        *(z + x + 1, 2 * x, z.imag == 0, np.ones(12, bool)),
    )
    assert_close(assorted(z, x, backend=backend), expected)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        (np.float32, 1j, np.complex64),
        (np.float16, 1j, np.complex64),
        (np.float64, np.complex64(1j), np.complex128),
        (np.complex64, 2.0, np.complex64),
        (np.complex64, np.int64(2), np.complex64),
        (np.complex64, np.float64(2), np.complex128),
        (np.int32, 1j, np.complex128),
    ],
)
def test_the_parts_promote_as_floats_do(a, b, result):
    found = lw.elementwise(lambda x, y: x * y)(np.ones(2, a), b, backend="reference")
    assert found.dtype == result
    assert found.tolist() == [b, b]


def test_numbers_and_literals():
    assert lw.sqrt(-4 + 0j) == 2j
    assert lw.c64(1 + 2j) == np.complex64(1 + 2j)
    assert lw.c128 == np.complex128 and lw.c64 == "complex64" and lw.c128 == complex  # noqa: E721
    assert_close(lw.elementwise(lambda x: 1j)(np.ones(1, np.float32), backend="reference"), np.complex64([1j]))


def test_a_captured_zero_keeps_its_sign():
    state = {"z": complex(-4, 0.0)}
    root = lw.elementwise(lambda x: lw.sqrt(lw.c64(state["z"])) * x)
    assert root(np.ones(1, np.float32), backend="reference") == 2j
    state["z"] = complex(-4, -0.0)
    assert root(np.ones(1, np.float32), backend="reference") == -2j


def stores_in_floats(z, x):
    x[0] = z[0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda z, x: print(z[0] < 1), "`<` is not defined for complex"),
        (lambda z, x: print(z[0] // 2), "`//` is not defined for complex"),
        (lambda z, x: print(max(z[0], 1)), "`maximum` is not defined for complex"),
        (lambda z, x: print(lw.erf(z[0])), "`erf` is not defined for complex"),
        (lambda z, x: print(float(z[0])), "A real number is needed"),
        (lambda z, x: print(x[z[0]]), "An index must be an integer"),
        (lambda z, x: print(lw.bitcast(z[0], lw.u64)), "A real number is needed"),
        (lambda z, x: print(lw.vector(z[0], 1)), "A real number is needed"),
        (lambda z, x: print(lw.load(z, 0, width=2)), "A vector cannot hold complex"),
        (lambda z, x: print(lw.tile_load(z, 0, (16,)).sum()), "A tile cannot hold complex"),
        (lambda z, x: print(lw.atomic_max(z, 0, 1)), "not defined for complex"),
        (lambda z, x: print(z.real[0]), r"z\[i\].real"),
        (stores_in_floats, "A real number is needed"),
    ],
)
def test_what_has_no_meaning_is_refused(body, message):
    with pytest.raises(lw.CompileError, match=message):
        lw.kernel(body).program(np.ones(16, np.complex64), np.ones(16, np.float32))


def test_an_index_outside_is_reported(backend):
    @lw.kernel
    def shifted(z):
        z[lw.global_id() + 1] = 1j

    with pytest.raises(lw.BoundsError, match="`z`"):
        shifted(np.zeros(3, np.complex64), grid=3, backend=backend)
