"""Random numbers: Philox's published answers, the promised mapping, and the distributions."""

import math

import numpy as np
import pytest
from scipy import stats
from support.differences import WEAK_TYPES, differs
from support.sources import formula

import lanewise as lw
from lanewise.prelude.random import box_muller, philox

# Counter, key and result, from the file kat_vectors of Random123.
KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]
KNOWN = np.array([[int(word, 16) for word in line.split()] for line in KNOWN_ANSWERS], np.uint32)
WORD = 2**32


def philox_in_python(counter, key):
    for step in range(10):
        high0, low0 = divmod(0xD2511F53 * counter[0], WORD)
        high1, low1 = divmod(0xCD9E8D57 * counter[2], WORD)
        key0, key1 = (key[0] + step * 0x9E3779B9) % WORD, (key[1] + step * 0xBB67AE85) % WORD
        counter = [high1 ^ counter[1] ^ key0, low1, high0 ^ counter[3] ^ key1, low0]
    return counter


def promised(seed, counter):
    """The bits, the uniform and the normal value that docs/language.md states."""
    w = philox_in_python([counter % WORD, counter // WORD % WORD, 0, 0], [seed % WORD, seed // WORD % WORD])
    radius = math.sqrt(-2 * math.log((w[2] + 0.5) / WORD))
    return w[0], (w[1] >> 8) / 2**24, radius * math.cos(2 * math.pi * w[3] / WORD)


@lw.kernel
def draw(seeds, counters, bits, uniform, normal):
    i = lw.global_id()
    bits[i] = lw.random_bits(seeds[i], counters[i])
    uniform[i] = lw.random_uniform(seeds[i], counters[i])
    normal[i] = lw.random_normal(seeds[i], counters[i])


def drawn(seeds, counters, backend):
    seeds, counters = map(np.array, np.broadcast_arrays(seeds, counters))
    results = [np.empty(len(seeds), dtype) for dtype in (np.uint32, np.float32, np.float32)]
    draw(seeds, counters, *results, grid=len(seeds), backend=backend)
    return results


def test_published_answers(backend):
    @lw.elementwise
    def block(c0, c1, c2, c3, k0, k1):
        return philox((c0, c1, c2, c3), (k0, k1))

    np.testing.assert_array_equal(block(*KNOWN.T[:6], backend=backend), KNOWN.T[6:])
    assert [philox_in_python(row[:4], row[4:6]) for row in KNOWN.tolist()] == KNOWN[:, 6:].tolist()


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.sample(host=2)
def test_the_mapping_of_seed_and_counter(dtype, backend):
    info = np.iinfo(dtype)
    seeds, counters = np.random.default_rng(0).integers(info.min, info.max, (2, 100), dtype, endpoint=True)
    seeds[:3], counters[:3] = (0, info.min, info.max), (0, info.max, info.min)
    expected = np.array([promised(*pair) for pair in zip(seeds.tolist(), counters.tolist(), strict=True)])
    bits, uniform, normal = drawn(seeds, counters, backend)
    np.testing.assert_array_equal(bits, expected[:, 0])
    np.testing.assert_array_equal(uniform, expected[:, 1])
    np.testing.assert_allclose(normal, expected[:, 2], rtol=0, atol=1e-5)


def test_constants_and_vectors(backend):
    @lw.kernel
    def mixed(seed, out):
        out[0], out[1] = lw.random_bits(2**64 - 3, 2**40), lw.random_bits(-3, -1)
        lw.store(out, 2, lw.random_bits(seed, lw.vector(5, 6)))
        lw.store(out, 4, lw.random_bits(lw.vector(seed, seed + 1), 5))

    out = np.zeros(6, np.uint32)
    mixed(lw.i64(2**50) if differs(backend, WEAK_TYPES) else 2**50, out, grid=1, backend=backend)
    pairs = (-3, 2**40), (-3, -1), (2**50, 5), (2**50, 6), (2**50, 5), (2**50 + 1, 5)
    assert out.tolist() == [promised(*pair)[0] for pair in pairs]


@pytest.mark.parametrize("mode", ["accurate", "fast"])
def test_normal_values_are_finite_and_have_one_meaning(mode, backend):
    words = np.array([0, 1, 2**30, 2**31 - 1, 2**31, WORD - 200, WORD - 1], np.uint32)
    extremes = lw.elementwise(lambda a, b: box_muller(a, b), math=mode)(words[:, None], words, backend=backend)
    assert abs(extremes).max() == pytest.approx(math.sqrt(66 * math.log(2)))

    normal = lw.elementwise(lambda counter: lw.random_normal(7, counter), math=mode)
    assert normal(np.arange(999), backend=backend).tobytes() == drawn(7, np.arange(999), "reference")[2].tobytes()


@pytest.mark.parametrize("varying", ["counter", "seed"])
def test_distributions(varying):
    count = 1 << 18
    bits, uniform, normal = drawn(*(1, np.arange(count))[:: 1 if varying == "counter" else -1], "cpu")
    assert 0 <= uniform.min() < uniform.max() < 1
    assert stats.chisquare(np.bincount(bits.view(np.uint8))).pvalue > 1e-3
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3
    assert stats.kstest(normal, "norm").pvalue > 1e-3
    streams = [bits, uniform, normal, abs(normal), np.roll(uniform, 1), np.roll(normal, 1)]
    assert abs(np.corrcoef(streams) - np.eye(len(streams))).max() < 5 / math.sqrt(count)


@pytest.mark.parametrize(("call", "words"), [("(x, 1)", "the seed must be"), ("(1, x)", "the counter must be")])
def test_a_float_is_refused_at_the_callers_line(call, words):
    with pytest.raises(lw.CompileError, match=words) as caught:
        formula(f"lw.random_uniform{call}", "x")(np.ones(2, np.float32))
    assert caught.value.diagnostics[0].site.source.strip() == f"return lw.random_uniform{call}"
