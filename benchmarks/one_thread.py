"""Work that is awkward for vectors, on one thread against a serial peer: deposits, sorts, spmv, stencils and medians.

Times are the process's CPU time. Our kernels test bounds, and Numba's do not.
"""

import os
import time
from functools import partial

import numba
import numpy as np
import scipy.sparse
from harness import OURS, Contender, Race, Target, main
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw
from lanewise import ops
from lanewise.runtime import backends

F32, F64 = np.float32, np.float64
serial = partial(numba.njit, error_model="numpy")


def cpu_time(run, calls):
    run()
    start = time.process_time()
    for _ in range(calls):
        run()
    return (time.process_time() - start) / calls


def race(ours, name, peer, floor, calls, compare=assert_array_equal):
    check = partial(compare, desired=peer().copy())
    contenders = {OURS: Contender(ours, check), name: Contender(peer, check)}
    return Race(contenders, [Target([name], floor)], cpu_time, calls)


def against_numba(ours, peer, inputs, blank, floor, calls, compare=assert_array_equal, is_accumulated=False):
    def filling(kernel, out):
        if is_accumulated:
            out.fill(0)
        kernel(*inputs, out)
        return out

    ours, peer = (partial(filling, kernel, blank.copy()) for kernel in (ours, peer))
    return race(ours, "Numba", peer, floor, calls, compare)


@lw.kernel
def deposit_1d(at, mass, cells):
    p = lw.global_id()
    i = int(at[p])
    f = at[p] - at.dtype(i)
    cells[i] += mass[p] * (1 - f)
    cells[i + 1] += mass[p] * f


@lw.kernel
def deposit_2d(at, mass, cells):
    p = lw.global_id()
    i, j = int(at[p, 0]), int(at[p, 1])
    f, g, m = at[p, 0] - at.dtype(i), at[p, 1] - at.dtype(j), mass[p]
    cells[i, j] += m * (1 - f) * (1 - g)
    cells[i, j + 1] += m * (1 - f) * g
    cells[i + 1, j] += m * f * (1 - g)
    cells[i + 1, j + 1] += m * f * g


@lw.kernel
def deposit_3d(at, mass, cells):
    p = lw.global_id()
    i, j, k = int(at[p, 0]), int(at[p, 1]), int(at[p, 2])
    f, g, h = at[p, 0] - at.dtype(i), at[p, 1] - at.dtype(j), at[p, 2] - at.dtype(k)
    for a in range(2):
        for b in range(2):
            for c in range(2):
                weight = mass[p] * (f if a else 1 - f) * (g if b else 1 - g) * (h if c else 1 - h)
                lw.atomic_add(cells, (i + a, j + b, k + c), weight)


def numba_deposit(axes, real):
    """Its indices are unsigned, so that Numba does not wrap negative ones."""
    one, step, whole = real(1), np.uint64(1), np.uint64

    @serial
    def split(x):
        i = np.int64(x)
        return whole(i), x - real(i)

    def in_1d(at, mass, cells):
        for p in range(len(mass)):
            (i, f), m = split(at[p]), mass[p]
            cells[i] += m * (one - f)
            cells[i + step] += m * f

    def in_2d(at, mass, cells):
        for p in range(len(mass)):
            (i, f), (j, g), m = split(at[p, 0]), split(at[p, 1]), mass[p]
            cells[i, j] += m * (one - f) * (one - g)
            cells[i, j + step] += m * (one - f) * g
            cells[i + step, j] += m * f * (one - g)
            cells[i + step, j + step] += m * f * g

    def in_3d(at, mass, cells):
        for p in range(len(mass)):
            (i, f), (j, g), (k, h), m = split(at[p, 0]), split(at[p, 1]), split(at[p, 2]), mass[p]
            for a in range(2):
                for b in range(2):
                    for c in range(2):
                        weight = m * (f if a else one - f) * (g if b else one - g) * (h if c else one - h)
                        cells[i + whole(a), j + whole(b), k + whole(c)] += weight

    return serial((in_1d, in_2d, in_3d)[axes - 1])


def deposit(shape, real, count=1 << 20):
    rng = np.random.default_rng(0)
    inputs = (
        (rng.random((count, len(shape))) * (np.array(shape) - 1.01)).astype(real).squeeze(),
        rng.random(count, real),
    )
    ours = partial((deposit_1d, deposit_2d, deposit_3d)[len(shape) - 1], grid=count)
    close = partial(assert_allclose, rtol=300 * np.finfo(real).eps)
    return against_numba(ours, numba_deposit(len(shape), real), inputs, np.zeros(shape, real), 0.7, 2, close, True)


def sort(dtype, shape, kind="random", floor=0.5):
    rng = np.random.default_rng(0)
    if np.issubdtype(dtype, np.integer):
        x = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    else:
        x = rng.standard_normal(shape, dtype)
    x = np.sort(x) if kind == "sorted" else rng.choice(x.ravel()[:10], shape) if kind == "few" else x
    return race(lambda: ops.sort(x), "NumPy", lambda: np.sort(x), floor, 1)


def spmv(mean, real, whole, is_even=True, rows=200_000):
    """Columns are random. Rows all have `mean` entries, or else a Poisson number of them."""
    rng = np.random.default_rng(0)
    lengths = np.full(rows, mean) if is_even else rng.poisson(mean, rows)
    indptr = np.concatenate([[0], lengths.cumsum()])
    matrix = scipy.sparse.csr_array((rng.random(indptr[-1], real), rng.integers(rows, size=indptr[-1]), indptr))
    matrix.indptr, matrix.indices = matrix.indptr.astype(whole), matrix.indices.astype(whole)
    x, close = rng.random(matrix.shape[1], real), partial(assert_allclose, rtol=30 * np.finfo(real).eps)
    return race(lambda: ops.spmv(matrix, x), "SciPy", lambda: matrix @ x, 0.9, max(20 // mean, 2), close)


@lw.kernel
def five_tested(u, out):
    x, y = lw.global_id(0), lw.global_id(1)
    if 0 < x < u.shape[1] - 1 and 0 < y < u.shape[0] - 1:
        out[y, x] = 0.25 * (u[y, x - 1] + u[y, x + 1] + u[y - 1, x] + u[y + 1, x]) - u[y, x]


@lw.kernel
def five_shifted(u, out):
    x, y = lw.global_id(0) + 1, lw.global_id(1) + 1
    out[y, x] = 0.25 * (u[y, x - 1] + u[y, x + 1] + u[y - 1, x] + u[y + 1, x]) - u[y, x]


@lw.func
def nine_points(u, y, x):
    sides = u[y, x - 1] + u[y, x + 1] + u[y - 1, x] + u[y + 1, x]
    corners = u[y - 1, x - 1] + u[y - 1, x + 1] + u[y + 1, x - 1] + u[y + 1, x + 1]
    return 0.5 * sides + 0.25 * corners - u[y, x]


@lw.kernel
def nine_tested(u, out):
    x, y = lw.global_id(0), lw.global_id(1)
    if x == 0 or y == 0 or x == u.shape[1] - 1 or y == u.shape[0] - 1:
        return
    out[y, x] = nine_points(u, y, x)


@lw.kernel
def nine_shifted(u, out):
    x, y = lw.global_id(0) + 1, lw.global_id(1) + 1
    out[y, x] = nine_points(u, y, x)


def numba_stencil(points, real):
    """Columns count from 0, so that LLVM sees that no index is negative, and vectorises."""
    half, quarter = real(0.5), real(0.25)

    @serial
    def stencil(u, out):
        for y in range(1, u.shape[0] - 1):
            above, row, below, result = u[y - 1], u[y], u[y + 1], out[y]
            for x in range(u.shape[1] - 2):
                sides = row[x] + row[x + 2] + above[x + 1] + below[x + 1]
                if points == 5:
                    result[x + 1] = quarter * sides - row[x + 1]
                else:
                    corners = above[x] + above[x + 2] + below[x] + below[x + 2]
                    result[x + 1] = half * sides + quarter * corners - row[x + 1]

    return stencil


def stencil(kernel, points, margin, side, real):
    u = np.random.default_rng(0).random((side, side), real)
    ours = partial(kernel, grid=(side - margin, side - margin))
    return against_numba(ours, numba_stencil(points, real), (u,), np.zeros_like(u), 0.9, 2**24 // u.size)


def median_by_insertion(window, size):
    for i in range(1, size):
        value, j = window[i], i - 1
        while j >= 0 and window[j] > value:
            window[j + 1] = window[j]
            j -= 1
        window[j + 1] = value
    return window[size // 2]


def median_by_selection(window, size):
    for i in range(size // 2 + 1):
        least = i
        for j in range(i + 1, size):
            if window[j] < window[least]:
                least = j
        window[i], window[least] = window[least], window[i]
    return window[size // 2]


def median(method, side, dtype=F32, shape=(200, 300)):
    ours, theirs, size = lw.func(method), serial(method, inline="always"), side * side

    @lw.kernel
    def kernel(image, out):
        x, y = lw.global_id(0), lw.global_id(1)
        window = lw.local(image.dtype, size)
        for dy in range(side):
            for dx in range(side):
                window[dy * side + dx] = image[y + dy, x + dx]
        out[y, x] = ours(window, size)

    @serial
    def peer(image, out):
        window = np.empty(size, image.dtype)
        for y in range(out.shape[0]):
            for x in range(out.shape[1]):
                for dy in range(side):
                    for dx in range(side):
                        window[dy * side + dx] = image[y + dy, x + dx]
                out[y, x] = theirs(window, size)

    image = (256 * np.random.default_rng(0).random(np.add(shape, side - 1))).astype(dtype)
    return against_numba(partial(kernel, grid=shape[::-1]), peer, (image,), np.zeros(shape, dtype), 0.9, 1)


def name(dtype):
    return f"{np.dtype(dtype).kind}{8 * np.dtype(dtype).itemsize}"


STENCILS = (five_tested, 5, 0), (five_shifted, 5, 2), (nine_tested, 9, 0), (nine_shifted, 9, 2)
RACES = {
    **{
        f"deposit/{len(shape)}d/{name(real)}": partial(deposit, shape, real)
        for shape in ((4096,), (256, 256), (64, 64, 64))
        for real in (F32, F64)
    },
    **{f"sort/{name(dtype)}/1M": partial(sort, dtype, 1 << 20) for dtype in (F64, F32, np.int64, np.int32)},
    "sort/f64/10M": partial(sort, F64, 10**7),
    **{f"sort/f64/{kind}": partial(sort, F64, 1 << 20, kind, None) for kind in ("sorted", "few")},
    **{f"sort/f64/rows of {n}": partial(sort, F64, (2**20 // n, n), floor=None) for n in (30, 300, 1000, 30_000)},
    **{
        f"spmv/{mean}/{name(real)}/{name(whole)}": partial(spmv, mean, real, whole)
        for mean in (1, 5, 30)
        for real, whole in ((F32, np.int32), (F64, np.int32), (F64, np.int64))
    },
    **{f"spmv/about {mean}/f64/i32": partial(spmv, mean, F64, np.int32, False) for mean in (2, 5, 12)},
    **{
        f"stencil/{kernel.__name__}/{side}/{name(real)}": partial(stencil, kernel, points, margin, side, real)
        for kernel, points, margin in STENCILS
        for side, real in ((128, F32), (250, F32), (512, F32), (200, F64))
    },
    **{
        f"median/{method.__name__.split('_')[-1]}/{side}x{side}/{name(dtype)}": partial(median, method, side, dtype)
        for method in (median_by_insertion, median_by_selection)
        for side, dtype in ((3, F32), (5, F32), (5, F64), (3, np.uint8))
    },
}

if __name__ == "__main__":
    os.environ["LANEWISE_THREADS"] = "1"
    main(RACES, lambda: backends.get("cpu").describe()[0])
