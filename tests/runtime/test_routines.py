"""Ops made of several hand-written kernels."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.graph.functions.routines import TraceableRoutine
from lanewise.ops.prefix.counts import exclusive_scan
from lanewise.runtime.call.routines import Routine


@lw.kernel
def add(x, amount, out):
    i = lw.global_id()
    out.flat[i] = x.flat[i] + amount


def _reversed_plus(work, x, amount=1):
    result, scratch = work.result(x.shape, x.dtype), work.empty(x.shape, x.dtype)
    work.launch(add, x, amount, scratch, grid=x.size)
    work.copy(scratch[::-1], result)
    return result


reversed_plus = TraceableRoutine(_reversed_plus, lambda gradient, x, amount: (gradient[::-1],))


@TraceableRoutine
def prefix(work, x):
    count = int(x[0])
    return x[:count], count


@TraceableRoutine
def bump(work, x):
    work.update(x)
    work.launch(add, x, 1, x, grid=x.size)
    return x


@Routine
def offsets_of(work, counts):
    return exclusive_scan(work, counts, lw.i32)


def test_each_call_has_its_own_result(backend):
    results = [reversed_plus(np.int32([k, 5, 7]), k // 3, backend=backend).tolist() for k in range(6)]
    assert results == [[7 + k // 3, 5 + k // 3, k + k // 3] for k in range(6)]


def test_a_call_like_an_earlier_one_is_replayed():
    runs = []
    counted = Routine(lambda work, x: runs.append(1) or _reversed_plus(work, x))
    assert [counted(np.int32([k, 0]), backend="cpu").tolist() for k in range(3)] == [[1, 1], [1, 2], [1, 3]]
    assert len(runs) == 1


@pytest.mark.parametrize("place", [slice(0, 3), slice(1, 4), slice(4, 7), slice(7, 1, -2)])
def test_out_may_overlap_or_be_strided(backend, place):
    for _ in range(2):
        memory, expected = np.arange(8, dtype=np.int32), np.arange(8)
        expected[place] = [3, 2, 1]
        out = memory[place]
        assert reversed_plus(memory[:3], out=out, backend=backend) is out
        assert memory.tolist() == expected.tolist()


@pytest.mark.parametrize("out", [np.zeros(4, np.int32), np.zeros(3, np.float32), (np.zeros(3, np.int32), np.zeros(3))])
def test_a_wrong_out_is_refused_unwritten(backend, out):
    with pytest.raises(lw.ArgumentError, match="`out` has"):
        reversed_plus(np.int32([1, 2, 3]), out=out, backend=backend)
    assert not np.any(out)


def test_results_may_depend_on_data_and_buffers_are_arrays(backend):
    for data in (b"\2ab", b"\1ab", memoryview(b"\3ab")):
        array, count = prefix(data, backend=backend)
        assert (array.tobytes(), count) == (bytes(data[: data[0]]), data[0])


def test_an_update_reaches_the_caller(backend):
    x = np.zeros(6, np.int32)
    for _ in range(3):
        view = x[::2]
        assert bump(view, backend=backend) is view
    assert x.tolist() == [3, 0] * 3
    with pytest.raises(lw.ArgumentError, match="`x` is written, but it is read-only"):
        bump(b"abc", backend=backend)


def test_in_a_trace(backend):
    x = np.float32([1, 2, 4])
    assert lw.fuse(lambda x: reversed_plus(x * 2, 3) * x)(x, backend=backend).tolist() == [11, 14, 20]
    assert lw.vjp(reversed_plus, x)[1](x)[0].tolist() == [4, 2, 1]
    for refusing in prefix, bump:
        with pytest.raises(lw.ArgumentError, match=f"`{refusing.__name__}`.*traced array"):
            lw.fuse(refusing)(x, backend=backend)


def test_autograd():
    torch = pytest.importorskip("torch")
    x = torch.zeros(3, requires_grad=True)
    reversed_plus(x).backward(torch.tensor([1.0, 2.0, 4.0]))
    assert x.grad.tolist() == [4, 2, 1]
    with pytest.raises(lw.ArgumentError, match="needs a gradient"):
        prefix(x)


@pytest.mark.parametrize("size", [0, 1, 2047, 2048, 8191, 8192, 16383, 16384, 40000])
def test_counts_become_offsets(backend, size):
    counts = np.random.default_rng(size).integers(256, size=size, dtype=np.uint8)
    assert np.array_equal(offsets_of(counts, backend=backend), [0, *np.cumsum(counts)])


def test_an_atomic_load_sees_earlier_updates_and_changes_nothing(backend):
    @lw.kernel(workgroup_size=32)
    def look(x, seen):
        i = lw.global_id()
        lw.atomic_add(x, i, 5)
        lw.barrier()
        seen[i] = lw.atomic_or(x, 31 - i, 0) + 100 * lw.atomic_or(x, 2, 0)

    x, seen = np.arange(32, dtype=np.int32), np.zeros(32, np.int32)
    look(x, seen, groups=1, backend=backend)
    assert (x.tolist(), seen.tolist()) == ([*range(5, 37)], [*range(736, 704, -1)])


def test_an_atomic_load_of_one_element_steers_lanes_that_have_parted(backend):
    @lw.kernel(workgroup_size=32)
    def walk(table, out):
        i, total = lw.global_id(), lw.subgroup_sum(lw.atomic_or(table, 1, 0))
        for k in range(i % 11):
            step = lw.atomic_or(table, k, 0)
            if step == 2:
                continue
            if step == 0 and i % 2 == 0:
                break
            for _ in range(step):
                total += lw.atomic_or(table, step, 0) + 1
        out[i] = total

    def expected(i):
        padded = table.tolist()
        steps = padded[: i % 11 if i % 2 else min(i % 11, padded.index(0))]
        return 32 * padded[1] + sum(step * (padded[step] + 1) for step in steps if step != 2)

    table, out = np.array([3, 1, 2, 8, 0, 5, 4, 0, 0, 0, 0], np.int32), np.zeros(64, np.int32)
    walk(table, out, groups=2, backend=backend)
    assert out.tolist() == [expected(i) for i in range(64)]
