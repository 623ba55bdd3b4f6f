import pickle

import numpy as np
import pytest
import torch

import lanewise as lw
from lanewise import ops
from lanewise.ops.bytewise import automaton


def occurrences(patterns, data):
    pairs = []
    for id, pattern in enumerate(patterns):
        start = -1
        while (start := data.find(pattern, start + 1)) >= 0:
            pairs.append((start, id))
    return sorted(pairs)


def found(matcher, data, backend=None):
    starts, ids = matcher.find(data, backend=backend)
    return list(zip(starts.tolist(), ids.tolist(), strict=True))


def check(patterns, data, backend=None):
    matcher, expected = ops.Matcher(patterns), occurrences(patterns, bytes(data))
    assert found(matcher, data, backend) == expected
    assert matcher.count(data, backend=backend) == len(expected)


def random_text(rng, alphabet, size):
    return rng.choice(np.frombuffer(alphabet, np.uint8), size).tobytes()


def pieces(rng, text, count, shortest, longest):
    return [text[k:][: rng.integers(shortest, longest + 1)] for k in rng.integers(len(text) - longest, size=count)]


@pytest.mark.parametrize("copies", [130, 4100])
@pytest.mark.sample(host=2)
def test_nested_patterns_slide_across_every_chunk_boundary(backend, copies):
    """The period is odd, so the copies take every place in a chunk, of either size."""
    data = b"xabcde".ljust(131) * copies
    expected = [(131 * k + start, id) for k in range(copies) for start, id in [(1, 0), (2, 1), (3, 2), (4, 4)]]
    assert found(ops.Matcher(["abcd", "bcd", "cd", "abcdz", "d"]), data, backend) == expected


@pytest.mark.parametrize("shortest", [1, 3, 7, 10])
@pytest.mark.sample(host=1)
def test_pieces_of_random_text_are_found(backend, shortest):
    rng = np.random.default_rng(shortest)
    for lead, (alphabet, size) in enumerate([(b"\0\xff", 513), (bytes(range(256)), 4099)], shortest):
        text = random_text(rng, alphabet, lead + size + 3)
        patterns = [text[lead:][:shortest], text[-3 - shortest : -3], *pieces(rng, text, 20, shortest, 40)]
        check(patterns, memoryview(text)[lead:-3], backend)


@pytest.mark.sample(0)
def test_random_lists_of_short_and_long_patterns():
    rng = np.random.default_rng(0)
    for _ in range(12):
        text = random_text(rng, b"ab\0\x80"[: rng.integers(1, 5)], rng.integers(400, 3000))
        check(pieces(rng, text, rng.integers(1, 30), rng.choice([1, 12]), rng.choice([12, 300])), text)


@pytest.mark.parametrize("size", [30, 32_765, 32_768])
def test_a_long_match_around_a_short_one(size):
    long = b"<" * 12 + b"short" + b">" * size
    check([long, b"short", long[:-17]], b"..." + long + b"." * 2 * size + long[:-1] + b"." * 2 * size)


@pytest.mark.sample(host=1)
def test_the_bytes_around_a_view_are_not_matched(backend):
    matcher, whole = ops.Matcher(["aaa"]), memoryview(b"a" * 16)
    for begin in range(4):
        for size in range(6):
            assert matcher.count(whole[begin : begin + size], backend=backend) == max(size - 2, 0)


@pytest.mark.sample(host=0)
def test_deep_states_have_no_dense_row(backend, monkeypatch):
    monkeypatch.setattr(automaton, "_DENSE_STATES", 5)
    rng = np.random.default_rng(0)
    text = random_text(rng, b"aaabcde", 700)
    check(pieces(rng, text, 100, 1, 12), text, backend)


@pytest.mark.sample(host=2)
def test_many_duplicates_interleave_with_their_extensions(backend):
    patterns = [b"a" * size for size in np.random.default_rng(0).choice(4, 200, p=[0.88, 0.09, 0.02, 0.01]) + 1]
    assert ops.Matcher(patterns)._automaton.lists[:, 2].any(), "no list was left to merge"
    check(patterns, b"aaaaabaabaaa", backend)


def test_the_debugger_finds_nothing_in_deep_states_and_merges(monkeypatch):
    monkeypatch.setattr(automaton, "_DENSE_STATES", 2)
    check([b"a"] * 20 + [b"aab", b"a", b"aa", b"cab"], b"aaabcab" * 20, "debug")


@pytest.mark.sample(0)
def test_a_hundred_thousand_patterns():
    rng = np.random.default_rng(0)
    text = rng.bytes(60_000)
    patterns, ids = pieces(rng, text, 100_000, 1, 6), {}
    for id, pattern in enumerate(patterns):
        ids.setdefault(pattern, []).append(id)
    text = text[:3000]
    near = [{text[start : start + size] for size in range(1, 7)} for start in range(len(text))]
    expected = sorted((start, id) for start, keys in enumerate(near) for key in keys for id in ids.get(key, ()))
    assert found(ops.Matcher(patterns), text) == expected


def test_long_patterns_in_a_run_of_one_letter():
    """Comparing from each start would take 3e11 steps."""
    size, long = 4_000_000, 40_000
    starts, ids = ops.Matcher([b"a" * long + b"b", b"b" + b"a" * long, b"a" * long]).find(b"a" * size + b"b")
    assert np.array_equal(starts, np.insert(np.arange(size - long + 1), -1, size - long))
    assert np.array_equal(ids, [2] * (size - long) + [0, 2])


@pytest.mark.sample(host=2)
def test_only_ascii_letters_have_case(backend):
    matcher = ops.Matcher(["Zebra@[", "zEBRA@[", "é" * 4], ignore_case=True)
    assert found(matcher, "ZEBRA@[ zebra`{ ÉÉÉÉ éééé".encode(), backend) == [(0, 0), (0, 1), (25, 2)]


@pytest.mark.sample(host=1)
def test_a_used_matcher_pickles(backend):
    matcher = ops.Matcher(iter(["ab", bytearray(b"b")]))
    assert found(matcher, b"abb", backend) == [(0, 0), (1, 1), (2, 1)]
    copy = pickle.loads(pickle.dumps(matcher))
    assert (copy.patterns, found(copy, b"bab", backend)) == ((b"ab", b"b"), [(0, 1), (1, 0), (2, 1)])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_results_are_the_callers_kind(device):
    starts, ids = ops.Matcher(["b"]).find(torch.tensor(list(b"abb"), dtype=torch.uint8, device=device)[1:])
    assert (starts.device.type, starts.dtype, starts.tolist(), ids.tolist()) == (device, torch.int64, [0, 1], [0, 0])


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        ([], "no patterns"),
        (["a", ""], "Pattern 1 is empty"),
        ("word", "of type str"),
        (None, "of type NoneType"),
        ([b"a", 5], "Pattern 1 is of type int"),
        (["\ud800"], "Pattern 0 has no UTF-8"),
    ],
)
def test_bad_patterns_are_refused(patterns, message):
    with pytest.raises(lw.ArgumentError, match=message):
        ops.Matcher(patterns)
