"""Random stencils on every layout, against the interpreter. Their rows are long enough to have an interior.

Half of them fill and skip, and never raise. The others guard their loads, and update an output that may be too narrow.
"""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.sources import define

import lanewise as lw

INDICES = [
    "{i} + {c}",
    "{u} - {i}",
    "{i} * {c}",
    "lw.clamp({i} + {c}, 0, {u})",
    "({i} + {c}) % {u}",
    "lw.i32({i}) + far - far",
    "lw.index(lw.i32({i}) + far) - far",
    "lw.u32({i} + {c})",
    "lw.u8({i} + {c})",
]
GUARDS = ["{i} < {u}", "{i} + {c} >= {u}", "{i} != {u}", "lw.u32({i} + {c}) < {u}", "y > 0 and lw.i32({i}) + far > 0"]
COLUMNS = ["x", "x - 3", "2 * x", "3 * x + 1", "out.shape[2] - 1 - x"]
"""Each gives an element of the output one owner."""
LAYOUTS = [
    lambda a: a,
    lambda a: a,
    np.asfortranarray,
    lambda a: a[..., ::-1],
    lambda a: np.repeat(a, 2, axis=-1)[::-1, ..., ::2],
]
SIZES = [(200, 190, 150, 70), (97, 130, 64, 161), (130, 96, 200, 161), (1, 1, 0, 33), (0, 0, -5, 33)]
"""The image's width, the number of points, the argument `n`, and the grid's width."""


def random_source(rng, is_plain):
    def fill(templates, i):
        if templates is INDICES and rng.random() < 0.7:  # One wild index is enough to leave no interior.
            return f"{i} + {rng.randint(-1, 1)}"
        uniform = rng.choice(["n", "image.shape[1]", "len(points)"])
        return rng.choice(templates).format(i=i, u=uniform, c=rng.choice([1, 2, 3, -1, -2, 33]))

    def load(array, row, column):
        if rng.random() < 0.5 or not is_plain:
            return f"lw.load({array}, ({row}, {column}), fill=0)"
        return f"({array}[{row}, {column}] if 0 <= {row} < len({array}) and 0 <= {column} < {array}.shape[1] else 0)"

    def term(i):
        pixel = load("image", fill(INDICES, "y"), fill(INDICES, i))
        return f"total = total * 3 + {pixel} - {load('points', fill(INDICES, i), rng.choice(['0', '0', '1', 'y']))}"

    lines = ["x, y, z, total = lw.global_id(0), lw.global_id(1), lw.global_id(2), 0", term("x"), term("x")]
    lines += [f"if {fill(GUARDS, 'x')}:", f"    {term('x')}"]
    if rng.random() < 0.3:
        lines += [f"for k in range(x - 2, x + {rng.choice(['3', 'x % 5'])}):", f"    {term('k')}"]
        lines += [f"    if {fill(GUARDS, 'k')}: {rng.choice(['break', 'continue', 'pass'])}", f"    {term('k')}"]
    column = rng.choice(COLUMNS)
    if is_plain:
        lines += [f"if y < 4 and x >= 3: out[z, y, {column}] += total"]
    else:
        place = f"(z, y, {column})"
        lines += [f"lw.store(out, {place}, lw.load(out, {place}, fill=0) + total, skip_outside=True)"]
    return "@lw.kernel\ndef k(image, points, n, far: lw.i32, out):\n" + "".join(f"    {line}\n" for line in lines)


def raises(kernel, *arguments, **options):
    try:
        kernel(*arguments, **options)
    except lw.BoundsError:
        return True
    return False


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.sample(host=1)
def test_a_random_stencil(backend, seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    source, layouts, row = random_source(rng, seed % 2), rng.choices(LAYOUTS, k=3), rng.randint(1, 5)
    kernel = define(source)["k"]
    for width, count, n, columns in SIZES:
        shapes = (5, width), (count, row), (2, 4, rng.choice([170, 500]))
        image, points, start = (numbers.integers(1, 100, shape, np.int32) for shape in shapes)
        arguments = layouts[0](image), layouts[1](points), n, rng.choice([0, 2**31 - 70, -(2**31)])
        expected, out = layouts[2](start.copy()), layouts[2](start.copy())
        must_raise = raises(kernel, *arguments, expected, grid=(columns, 5, 2), backend="reference")
        assert seed % 2 or not must_raise, source
        assert raises(kernel, *arguments, out, grid=(columns, 5, 2), backend=backend) == must_raise, source
        if not must_raise:
            assert_array_equal(out, expected, source)


@lw.kernel
def wrapped_counters(start, count, far: lw.i32, out):
    total = lw.i64(0)
    for k in range(lw.i32(start[0]), lw.i32(count[0])):
        total = total * 3 + lw.i64(k + far)
    out[0] = total


@pytest.mark.parametrize("count", range(8))
def test_a_sum_with_a_loops_counter_wraps_before_it_is_widened(backend, count):
    out, far = np.zeros(1, np.int64), 2**31 - 1
    wrapped_counters(np.int8([-1]), np.int8([count]), far, out, grid=1, backend=backend)
    terms = [(k + far + 2**31) % 2**32 - 2**31 for k in range(-1, count)]
    assert out[0] == sum(term * 3**k for k, term in enumerate(reversed(terms)))


@lw.kernel
def down_to_a_negated_bound(start, n: lw.u32, out):
    checksum, product, stop = start[0], start[1], -lw.i32(n & 7)
    for k in range(0, stop, -1):
        product *= lw.u32(k - 1)
        checksum = (checksum * 33 + lw.u32(k + (k >> 31) * 5)) * 33 + product
    out[0] = checksum
    checksum, product, j = start[0], start[1], lw.i32(0)
    while j > stop:
        product *= lw.u32(j - 1)
        checksum = (checksum * 33 + lw.u32(j + (j >> 31) * 5)) * 33 + product
        j -= 1
    out[1] = checksum


@pytest.mark.parametrize("n", [1, 3, 4, 7])
def test_a_loop_down_to_a_negated_bound(backend, n):
    out, checksum, product = np.zeros(2, np.uint32), 5, 7
    down_to_a_negated_bound(np.uint32([checksum, product]), n, out, grid=1, backend=backend)
    for k in range(0, -n, -1):
        product *= k - 1
        checksum = (checksum * 33 + k + (k >> 31) * 5) * 33 + product
    assert out.tolist() == [checksum % 2**32] * 2
