"""`compact`, `nonzero`, `bincount`, `gather` and `scatter_add`."""

import tracemalloc

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops


@pytest.mark.parametrize("share", [0, 0.5, 1])
@pytest.mark.sample(host=3)
def test_compaction_around_chunks(backend, share):
    rng = np.random.default_rng(1)
    for size in (0, 1, 31, 511, 512, 513, 2047, 2049, 8191, 8192, 8193, 20000):
        x, mask = rng.standard_normal(size, np.float32), rng.random(size) < share
        assert np.array_equal(ops.compact(x, mask, backend=backend), x[mask])
        assert np.array_equal(ops.nonzero(mask, backend=backend), np.nonzero(mask))


@pytest.mark.parametrize("top", [0, 255, 256, 8191, 8192, 32767, 32768])
def test_bincount_around_the_room_for_counters(backend, top):
    x = np.append(np.random.default_rng(2).integers(top + 1, size=66000), top).astype(np.int32)
    assert np.array_equal(ops.bincount(x, backend=backend), np.bincount(x))


def test_scatter_add_reads_its_arguments_before_it_writes(backend):
    x = np.int32([1, 2, 3, 0] * 50)
    expected = x.copy()
    np.add.at(expected, x.copy(), x.copy())
    assert ops.scatter_add(x, x, x, backend=backend) is x
    assert np.array_equal(x, expected)


def test_indices_out_of_range_touch_nothing(backend):
    memory, indices = np.full(12, 7, np.int32), np.int32([-1, -4, 4, 5, 2**31 - 1, -(2**31), 3])
    assert ops.gather(memory[4:8], indices, fill=0, backend=backend).tolist() == [0] * 6 + [7]
    ops.scatter_add(memory[4:8], indices, 1, skip_outside=True, backend=backend)
    assert memory.tolist() == [7] * 7 + [8] + [7] * 4


def test_gradient_of_gather():
    _, pullback = lw.vjp(lambda x: ops.gather(x, np.int32([2, 0, 2, 9]), 1, fill=5), np.zeros((1, 3)))
    assert pullback(np.array([[1.0, 2, 4, 8]]))[0].tolist() == [[2, 0, 5]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ops.compact(np.ones(3), np.ones(3)), "pass bools"),
        (lambda: ops.compact(np.ones(3), np.ones(2, bool)), r"bool\[2\]"),
        (lambda: lw.fuse(lambda x: ops.compact(x, x > 0))(np.ones(3)), "`compact`.*traced"),
        (lambda: ops.nonzero(np.array(1)), "at least one axis"),
        (lambda: ops.bincount(np.int8([1, -3])), "holds -3"),
        (lambda: ops.bincount(np.int64([1, -3])), "holds -3"),
        (lambda: ops.bincount(np.uint64([2**63])), "smaller integers"),
        (lambda: ops.bincount(np.ones(3)), "must hold integers"),
        (lambda: ops.bincount(np.int32([1]), -1), "`minlength`"),
        (lambda: ops.scatter_add(np.zeros(3, np.int32), np.int32([1]), 0.5), "cannot add"),
        (lambda: ops.scatter_add(np.zeros(3), np.int32([1]), np.ones(2)), "does not broadcast"),
        (lambda: ops.scatter_add(np.broadcast_to(0.0, 3), np.int32([1]), 1), "read-only"),
        (lambda: ops.scatter_add([0.0, 1.0], np.int32([1]), 1), "list"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(lw.ArgumentError, match=words):
        call()


@pytest.mark.parametrize("row", [(1,), (3,), (2, 3), (7,), (8,)])
def test_compact_keeps_short_rows(row, backend):
    rng = np.random.default_rng(0)
    x = rng.integers(256, size=(700, *row), dtype=np.uint8)
    for mask in rng.random(700) < 0.5, np.zeros(700, bool):
        np.testing.assert_array_equal(ops.compact(x, mask, backend=backend), x[mask], strict=True)


@pytest.mark.parametrize("length", [1, 2, 3, 41])
def test_scatter_add_into_bytes(length, backend):
    rng = np.random.default_rng(0)
    target, indices = rng.integers(256, size=(length, 2), dtype=np.uint8), rng.integers(length, size=99)
    values, expected = rng.integers(256, size=(99, 2), dtype=np.uint8), target.copy()
    np.add.at(expected, indices, values)
    np.testing.assert_array_equal(ops.scatter_add(target, indices, values, backend=backend), expected)


@pytest.mark.parametrize(
    ("op", "others"), [(ops.compact, [np.ones(1 << 20, bool)]), (ops.scatter_add, [np.arange(3), np.uint8(1)])]
)
def test_scratch_for_bytes_is_at_most_input_plus_output(op, others):
    x = np.zeros((1 << 20, 2), np.uint8)
    op(x, *others, backend="cpu")
    tracemalloc.start()
    result = op(x, *others, backend="cpu")
    peak = tracemalloc.get_traced_memory()[1] - (0 if result is x else result.nbytes)
    tracemalloc.stop()
    assert peak <= x.nbytes + others[0].nbytes + result.nbytes + (64 << 10)  # Python's own objects count too.
