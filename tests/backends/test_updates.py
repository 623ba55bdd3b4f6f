"""`x[k] += v` loses no update, and costs no atomic where the element is the invocation's own."""

import operator

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.analysis.facts import Facts
from lanewise.backends import cpu
from lanewise.validate import check

DTYPES = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
DTYPES += [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


@lw.kernel
def count(x, counts):
    counts[x[lw.global_id()]] += 1


@lw.kernel(workgroup_size=100)
def count_in_shared_memory(x, counts):
    bins = lw.shared(counts.dtype, 4)
    bins[x[lw.global_id()]] += 1
    lw.barrier()
    if lw.local_id() < 4:
        counts[lw.local_id()] += bins[lw.local_id()]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", [count, count_in_shared_memory])
def test_colliding_additions(backend, dtype, kernel):
    memory = np.zeros(7, dtype)
    kernel(np.arange(1000, dtype=np.int32) % 4, memory[1:5], grid=1000, backend=backend)
    assert memory.tolist() == [0, *[np.array(250).astype(dtype).item()] * 4, 0, 0]


def test_threads_lose_nothing(backend):
    x = np.random.default_rng(0).integers(0, 5, 1 << (13 if backend == "webgpu" else 18), dtype=np.int32)
    for dtype in (np.uint8, np.int32, np.float32):
        counts = np.zeros(5, dtype)
        count(x, counts, grid=len(x), backend=backend)
        np.testing.assert_array_equal(counts, np.bincount(x).astype(dtype))


@pytest.mark.parametrize(
    "name, dtype, start, value, times",
    [
        ("sub", np.float32, 0, 0.5, 100),
        ("sub", np.uint16, 0, 3, 100),
        ("mul", np.float32, 1, 2, 100),
        ("mul", np.int32, 1, 3, 19),
        ("truediv", np.float64, 1, 2, 100),
        ("floordiv", np.int32, 3**19, 3, 17),
        ("mod", np.int16, 1000, 7, 50),
        ("pow", np.int32, 2, 2, 4),
        ("pow", np.float32, 2, 2, 6),
        ("lshift", np.uint32, 1, 1, 31),
        ("rshift", np.int8, -128, 1, 5),
        ("xor", np.uint8, 1, 6, 101),
        ("xor", np.bool_, False, True, 101),
        ("or_", np.bool_, False, True, 100),
        ("and_", np.int16, -1, 12, 100),
    ],
)
@pytest.mark.parametrize("collides", [True, False])
def test_every_operator(backend, name, dtype, start, value, times, collides):
    @lw.kernel
    def repeat(x, v, times):
        k = 0 if collides else lw.global_id()
        for _ in range(times):
            if name == "sub":
                x[k] -= v
            elif name == "mul":
                x[k] *= v
            elif name == "truediv":
                x[k] /= v
            elif name == "floordiv":
                x[k] //= v
            elif name == "mod":
                x[k] %= v
            elif name == "pow":
                x[k] **= v
            elif name == "lshift":
                x[k] <<= v
            elif name == "rshift":
                x[k] >>= v
            elif name == "xor":
                x[k] ^= v
            elif name == "or_":
                x[k] |= v
            else:
                x[k] &= v

    x, expected = np.full(1 if collides else 40, start, dtype), dtype(start)
    repeat(x, dtype(value), 1 if collides else times, grid=times if collides else 40, backend=backend)
    with np.errstate(all="ignore"):
        for _ in range(times):
            expected = getattr(operator, name)(expected, dtype(value))
    np.testing.assert_array_equal(x, expected)


def test_a_wider_operand_is_not_rounded_first(backend):
    @lw.kernel
    def add(total, v):
        total[0] += v

    total = np.ones(1, np.float32)
    add(total, np.float64(2.0**-24 + 2.0**-50), grid=2, backend=backend)
    assert total[0] == 1 + 2.0**-22


def test_a_bool_may_be_any_byte_and_nan_ends_the_retries(backend):
    @lw.kernel
    def toggle(flags, x):
        flags[0] ^= True
        x[0] *= 2

    flags, x = np.array([255, 7], np.uint8), np.array([np.nan], np.float32)
    toggle(flags.view(bool), x, grid=3, backend=backend)
    assert flags.tolist() == [0, 7] and np.isnan(x[0])


@lw.func
def plain(x, n):
    x[lw.global_id()] += 1


@lw.func
def by_hand(x, n):
    x[lw.group_id() * lw.workgroup_size() + lw.local_id()] += 1


@lw.func
def grid_stride(x, n):
    for i in range(lw.global_id(), len(x), lw.group_count() * lw.workgroup_size()):
        x[i] += 1


@lw.func
def grid_stride_while(x, n):
    i = lw.global_id()
    while i < len(x):
        x[i] += 1
        i += lw.group_count() * lw.workgroup_size()


@lw.func
def triples(x, n):
    x[3 * lw.global_id()] += 1
    for k in range(1, 3):
        x[3 * lw.global_id() + k - 1] += 1


@lw.func
def neighbours(x, n):
    x[lw.global_id()] += 1
    x[lw.global_id() + 1] += 1


@lw.func
def halves(x, n):
    x[lw.global_id() // 2] += 1


@lw.func
def given_stride(x, n):
    for i in range(lw.global_id(), len(x), n):
        x[i] += 1


@lw.func
def rows(x, n):
    for k in range(5):
        x[lw.global_id() * n + k] += 1


@lw.func
def flattened(x, n):
    x[lw.global_id(1) * n + lw.global_id(0)] += 1


@lw.func
def chunks(x, n):
    for i in range(lw.global_id() * n, min(lw.global_id() * n + 7, len(x))):
        x[i] += 1


@lw.func
def by_lane(x, n):
    x[lw.local_id()] += 1


@lw.kernel(workgroup_size=32)
def run(x, n, body):
    body(x, n)


def atomics_and_plain_stores(body):
    program = run.program(np.zeros(1, np.int32), 1, body)
    text = cpu.emit(check(program), Facts.typical(program))
    return "atomicrmw" in text, "store <" in text or "masked.store" in text


@pytest.mark.parametrize("body", [plain, by_hand, grid_stride, grid_stride_while])
def test_an_own_element_needs_no_atomic(body):
    assert atomics_and_plain_stores(body) == (False, True)


@pytest.mark.parametrize(
    "body",
    [
        plain,
        by_hand,
        grid_stride,
        grid_stride_while,
        triples,
        neighbours,
        halves,
        given_stride,
        rows,
        flattened,
        chunks,
        by_lane,
    ],
)
@pytest.mark.parametrize("grid", [70, (70, 3)])
@pytest.mark.sample(host=1)
def test_elements_that_may_or_may_not_collide(backend, body, grid):
    """The reference backend's updates are always atomic, and the test above of those is against Python."""
    for n in (0, 1, 4, 5, 7, 69, 70) if body is not given_stride else (1, 32, 69, 70, 96):
        found, expected = np.zeros(5000, np.int32), np.zeros(5000, np.int32)
        run(found, n, body, grid=grid, backend=backend)
        run(expected, n, body, grid=grid, backend="reference")
        np.testing.assert_array_equal(found, expected)


def test_an_axis_that_the_index_ignores_collides(backend):
    x = np.zeros(70, np.int32)
    run(x, 0, plain, grid=(70, 50), backend=backend)
    assert (x == 50).all()


def test_overlapping_arguments_collide(backend):
    @lw.kernel
    def both(a, b):
        a[lw.global_id()] += 1
        b[lw.global_id()] += 1

    x = np.zeros(5001, np.int32)
    both(x[:-1], x[1:], grid=5000, backend=backend)
    assert x.tolist() == [1, *[2] * 4999, 1]


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_last_workgroup_sees_what_the_others_wrote(backend):
    @lw.kernel(workgroup_size=32)
    def total(x, partial, finished, out):
        part = lw.group_sum(x[lw.global_id()] + partial[lw.group_id()])
        if lw.local_id() == 0:
            partial[lw.group_id()] = part
            if lw.atomic_add(finished, 0, 1) == lw.group_count() - 1:
                for k in range(len(partial)):
                    out[0] += partial[k]

    x = np.random.default_rng(0).integers(0, 9, 32 * 4096, dtype=np.int32)
    for _ in range(5):
        partial, finished, out = (np.zeros(size, np.int32) for size in (4096, 1, 1))
        total(x, partial, finished, out, groups=4096, backend=backend)
        assert out[0] == x.sum()
    assert "__threadfence()" in lw.emit(total.program(x, partial, finished, out), "cuda")
    assert "__threadfence" not in lw.emit(count.program(x, x), "cuda")
