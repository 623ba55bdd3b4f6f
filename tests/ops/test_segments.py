"""`segment_sum`, `spmv` and `bfs`."""

from dataclasses import replace

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops
from lanewise.ops.graphs.sparse import Csr


@pytest.mark.parametrize(("tile", "columns"), [(2048, ()), (4096, ()), (256, (3,))])
def test_segments_that_end_around_tiles(backend, tile, columns):
    rng = np.random.default_rng(1)
    for first in range(tile - 2, tile + 2):
        offsets = np.cumsum([0, first, 0, tile - 2, *[0] * (tile + 1), 31, 32, 33, 2 * tile, 1]).astype(np.int32)
        x = rng.integers(-9, 9, (offsets[-1] + 5, *columns)).astype(np.float32)
        running = np.concatenate([x[:1] * 0, x.cumsum(0)])
        assert np.array_equal(ops.segment_sum(x, offsets, backend=backend), np.diff(running[offsets], axis=0))


def test_gradient_of_segment_sum():
    _, pullback = lw.vjp(ops.segment_sum, np.zeros(6), np.int32([1, 3, 3, 5]))
    assert pullback(np.array([1.0, 2, 4]))[0].tolist() == [0, 1, 1, 4, 4, 0]


@pytest.mark.parametrize(
    ("offsets", "words"), [([0, 2, 1], r"\[2\]` is 1, which is less than 2"), ([-1, 0, 1], "-1"), ([0, 1, 4], "only 3")]
)
def test_bad_offsets_are_refused_even_after_good_ones(backend, offsets, words):
    x, out = np.ones(3, np.float32), np.zeros(2, np.float32)
    for _ in range(2):
        assert ops.segment_sum(x, np.int32([0, 1, 3]), out=out, backend=backend).tolist() == [1, 2]
    with pytest.raises(lw.ArgumentError, match=words):
        ops.segment_sum(x * 2, np.int32(offsets), out=out, backend=backend)
    assert out.tolist() == [1, 2]


GOOD = Csr(np.int32([0, 2, 3]), np.int32([0, 1, 0]), np.float32([1, 2, 4]), (2, 2))


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"indptr": np.int32([1, 2, 3])}, r"`indptr\[0\]` is 1"),
        ({"indptr": np.int32([0, 3, 2])}, "less than 3"),
        ({"indptr": np.int32([0, 2, 2**31 - 1])}, "only 3 indices"),
        ({"indptr": np.int32([0, 3])}, "2 rows, but 2 entries"),
        ({"indices": np.int32([0, 2, 0])}, r"`indices\[1\]` is 2"),
        ({"indices": np.int32([0, 1, -1])}, r"`indices\[2\]` is -1"),
        ({"indices": np.float32([0, 1, 0])}, "must hold integers"),
        ({"shape": (2, -2)}, "has shape"),
    ],
)
def test_a_malformed_matrix_is_refused(backend, fault, words):
    x = np.float32([1, 10])
    assert ops.spmv(GOOD, x, backend=backend).tolist() == [21, 4]
    for op, operand, out in ((ops.spmv, x, np.full(2, 7, np.float32)), (ops.bfs, 0, np.full(2, 7, np.int32))):
        with pytest.raises(lw.ArgumentError, match=words):
            op(replace(GOOD, **fault), operand, out=out, backend=backend)
        assert out.tolist() == [7, 7]


def test_the_cpus_tiles_sum_and_check_every_row():
    rng = np.random.default_rng(0)
    lengths = rng.permutation([*rng.poisson(3, 9000), 128, 129, 1000, 40_000])
    indptr = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    indices, data = rng.integers(50, size=indptr[-1], dtype=np.int32), np.float32(rng.integers(-9, 9, indptr[-1]))
    matrix, x = Csr(indptr, indices, data, (len(lengths), 50)), np.arange(50, dtype=np.float32)
    expected = np.bincount(np.repeat(np.arange(len(lengths)), lengths), data * x[indices], len(lengths))
    assert np.array_equal(ops.spmv(matrix, x, backend="cpu"), expected)
    for row in (1, len(lengths), *rng.integers(1, len(lengths), 20)):
        for wrong in (indptr[row - 1] - 1, -(2**31), indptr[-1] + 1, 2**31 - 1):
            broken = np.where(np.arange(len(indptr)) == row, np.int32(wrong), indptr)
            with pytest.raises(lw.ArgumentError, match="indptr"):
                ops.spmv(replace(matrix, indptr=broken), x, backend="cpu")


def test_entries_past_the_last_row_are_not_read(backend):
    spare = replace(GOOD, indices=np.int32([0, 1, 0, 99]), data=np.float32([1, 2, 4, np.nan]))
    assert ops.spmv(spare, np.float32([1, 10]), backend=backend).tolist() == [21, 4]
    assert ops.bfs(spare, 1, backend=backend).tolist() == [1, 0]


def test_against_scipy(backend):
    sparse, graphs = pytest.importorskip("scipy.sparse"), pytest.importorskip("scipy.sparse.csgraph")
    rng, size = np.random.default_rng(2), 6000
    rows, columns = (rng.random(5 * size) ** 6 * size).astype(int), rng.integers(size, size=5 * size)
    matrix, x = (
        sparse.csr_array((np.ones(5 * size, np.float32), (rows, columns)), (size, size)),
        rng.integers(9, size=size),
    )
    assert np.array_equal(ops.spmv(matrix, x.astype(np.float32), backend=backend), matrix @ x)
    hops = graphs.shortest_path(matrix, unweighted=True, indices=1)
    assert np.array_equal(ops.bfs(matrix, 1, backend=backend), np.nan_to_num(hops, posinf=-1))
    with pytest.raises(lw.ArgumentError, match="tocsr"):
        ops.spmv(matrix.tocsc(), x)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ops.spmv(np.eye(2), np.ones(2)), "no `indptr`"),
        (lambda: ops.spmv(GOOD, np.ones(3)), "2 columns"),
        (lambda: ops.spmv(replace(GOOD, data=np.ones(2)), np.ones(2)), "3 indices, but 2 values"),
        (lambda: ops.bfs(GOOD, 2), "2 vertices"),
        (lambda: ops.bfs(replace(GOOD, shape=(2, 3)), 0), "square"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(lw.ArgumentError, match=words):
        call()


def test_in_a_fused_function(backend):
    fused = lw.fuse(lambda x, offsets: ops.segment_sum(ops.spmv(GOOD, x + 1), offsets) * 2)
    assert fused(np.float32([0, 9]), np.int32([0, 2]), backend=backend).tolist() == [50]
    with pytest.raises(lw.ArgumentError, match="only 2 rows"):
        fused(np.float32([0, 9]), np.int32([0, 3]), backend=backend)
