"""The library's time on the CPU for ten times the data. A ratio of 1 is linear; caches favour the smaller size."""

import zlib
from functools import partial

import numpy as np
import scipy.sparse
from harness import OURS, Contender, Race, Target, main
from numpy.testing import assert_array_equal

from lanewise import ops
from lanewise.runtime import backends

SMALL = 2 << 20


def integers(size, high=100, dtype=np.int32):
    return np.random.default_rng(size).integers(high, size=size).astype(dtype)


def cumsum(size):
    x = integers(size)
    return partial(ops.cumsum, x), np.cumsum(x)


def sort(size):
    x = integers(size, 2**31)
    return partial(ops.sort, x), np.sort(x)


def top_k(size):
    x = integers(size, 2**31)
    return lambda: ops.top_k(x, 100)[0], np.sort(x)[:-101:-1]


def bincount(size):
    x = integers(size)
    return partial(ops.bincount, x), np.bincount(x)


def compact(size):
    x = integers(size)
    return partial(ops.compact, x, x < 50), x[x < 50]


def spmv(size):
    rows = size // 8
    matrix = scipy.sparse.csr_array((integers(size), integers(size, 4096), np.arange(rows + 1) * 8), (rows, 4096))
    x = integers(4096)
    return partial(ops.spmv, matrix, x), matrix @ x


def bfs_on_a_path(size):
    """As many levels as nodes."""
    nodes = size // 100
    return partial(ops.bfs, scipy.sparse.eye_array(nodes, k=1, format="csr"), 0), np.arange(nodes)


def crc32(size):
    data = integers(size, 256, np.uint8).tobytes() * 8
    return partial(ops.crc32, data), zlib.crc32(data)


def near_misses(size):
    """Every position starts a long pattern that then fails."""
    matcher = ops.Matcher([b"a" * 200 + b"b", b"a" * 50 + b"c"])
    return partial(matcher.count, b"a" * size + b"b"), 1


def tenfold(build):
    def contender(size):
        run, expected = build(size)
        return Contender(run, partial(assert_array_equal, expected), size)

    return Race({OURS: contender(10 * SMALL), "a tenth": contender(SMALL)}, [Target(["a tenth"])], calls=2, rounds=3)


WORK = [cumsum, sort, top_k, bincount, compact, spmv, bfs_on_a_path, crc32, near_misses]

if __name__ == "__main__":
    main({each.__name__: partial(tenfold, each) for each in WORK}, lambda: backends.get("cpu").describe()[0])
