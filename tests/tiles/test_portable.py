"""With math="portable", a product of f16 or bf16 has the bits of Hopper's tensor cores on every backend.

On Hopper these tests hold the hardware itself to the model, which is written out here in exact fractions.
"""

import math
from fractions import Fraction

import numpy as np
import pytest

import lanewise as lw

KINDS = ["normal", "positive", "wide", "tiny", "subnormal by large", "huge", "special"]


def operands(kind, dtype, rows, depth, columns):
    rng, is_half = np.random.default_rng(KINDS.index(kind)), dtype is lw.f16
    subnormal = (-26, -13) if is_half else (-135, -124)
    exponents = {
        "wide": [(-20, 12)] * 2,
        "tiny": [subnormal if is_half else (-80, -66)] * 2,
        "subnormal by large": [subnormal, (0, 12)],
        "huge": [(10, 13) if is_half else (58, 65)] * 2,
    }.get(kind, [(0, 1)] * 2)
    for shape, (low, high) in zip([(rows, depth), (depth, columns)], exponents, strict=True):
        x = rng.standard_normal(shape) * np.exp2(rng.integers(low, high, shape))
        if kind == "special":
            rare = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan], shape, p=[0.49, 0.49, 0.008, 0.008, 0.004])
            x = np.where(rng.random(shape) < 0.8, rare, x)
        yield (abs(x) if kind == "positive" else x).astype(dtype.numpy)


def exponent(x, least):
    return max(math.frexp(x)[1] - 1, least)


def cut(x, place):
    return int(Fraction(x) / Fraction(2) ** place) * Fraction(2) ** place


def modelled(row, column, least):
    total = 0.0
    for k in range(0, len(row), 16):
        pairs = list(zip(row[k : k + 16], column[k : k + 16], strict=True))
        if not math.isfinite(plain := total + sum(a * b for a, b in pairs)):
            total = plain
            continue
        leading = [exponent(a, least) + exponent(b, least) for a, b in pairs if a and b]
        top = max([-133, *leading, *[exponent(total, -126)] * bool(total)])
        exact = sum(cut(term, top - 25) for term in (total, *(a * b for a, b in pairs)))
        total = float(cut(exact, exponent(exact, -126) - 23))
        total = total if abs(total) < 2.0**128 else math.copysign(math.inf, total)
    return total


def portable_product():
    @lw.kernel(workgroup_size=128, math="portable")
    def product(a, b, out):
        top, left, acc = lw.group_id(1) * 64, lw.group_id() * 32, lw.tile_zeros((64, 32), lw.f32)
        for k in range(0, a.shape[1], 32):
            acc = lw.tile_dot(lw.tile_load(a, (top, k), (64, 32)), lw.tile_load(b, (k, left), (32, 32)), acc)
        lw.tile_store(out, (top, left), acc)

    return product


def assert_same_bits(found, expected):
    np.testing.assert_array_equal(np.isnan(found), np.isnan(expected))
    np.testing.assert_array_equal(*(np.where(np.isnan(x), 0, x.view(np.uint32)) for x in (found, expected)))


@pytest.mark.parametrize("dtype", [lw.f16, lw.bf16], ids=str)
@pytest.mark.sample(host=1)
def test_the_bits_are_those_of_the_model(run, dtype):
    kernel, out = portable_product(), np.empty((6, 8), np.float32)
    for kind in KINDS:
        a, b = operands(kind, dtype, 6, 56, 8)
        run(kernel, a, b, out, groups=1)
        rows, columns, least = a.astype(float).tolist(), b.T.astype(float).tolist(), -14 if dtype is lw.f16 else -126
        assert_same_bits(out, np.float32([[modelled(row, column, least) for column in columns] for row in rows]))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [lw.f16, lw.bf16], ids=str)
def test_the_host_agrees_with_the_gpu_on_many_results(dtype):
    kernel = portable_product()
    for kind in KINDS:
        a, b = operands(kind, dtype, 256, 48 if kind == "special" else 400, 256)
        found = {backend: np.empty((256, 256), np.float32) for backend in ("cuda", "cpu", "reference")}
        for backend, out in found.items():
            kernel(a, b, out, groups=(8, 4), backend=backend)
            assert_same_bits(out, found["cuda"])
