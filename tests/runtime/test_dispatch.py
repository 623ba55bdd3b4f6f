"""A call like an earlier one is replayed. Whatever differs must send it the full way."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops
from lanewise.runtime.call.arguments import Arguments

GAIN = 2


@pytest.fixture(params=["numpy", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def arange(request):
    if request.param == "numpy":
        return lambda count: np.arange(count, dtype=np.float32)
    torch = pytest.importorskip("torch")
    return lambda count: torch.arange(count, dtype=torch.float32, device=request.param)


@pytest.fixture
def axpy():
    @lw.kernel
    def axpy(a, x, y, out):
        i = lw.global_id()
        out[i] = a * x[i] + GAIN * y[i]

    return axpy


def test_new_arrays_and_scalars_need_no_full_call(arange, axpy, monkeypatch):
    fused = lw.fuse(lambda x, a: (x[1:] * (a + 1), x.sum()))

    def call(a):
        x, out = arange(4) + a, arange(4)
        axpy(a, x, arange(4), out=out, grid=4)
        assert out.tolist() == [a * (k + a) + 2 * k for k in range(4)]
        tail, total = fused(x, a)
        assert (tail.tolist(), float(total)) == ([(k + a) * (a + 1) for k in (1, 2, 3)], 6 + 4 * a)
        assert ops.residual_add(x, x, out=out) is out and out.tolist() == [2 * (k + a) for k in range(4)]

    call(1.0)
    monkeypatch.delattr(Arguments, "add_array")
    call(-3.0)


def test_temporaries_after_a_write_do_not_prevent_a_replay(monkeypatch):
    def steps(count, x, w):
        count += 1
        kept = x @ w
        for _ in range(12):
            x = x @ w + kept
            count += x[0, 0]
        return x, kept

    fused, w = lw.fuse(steps), np.eye(8, dtype=np.float32)[::-1]
    inputs = [np.random.default_rng(k).integers(9, size=(1 << 14, 8)).astype(np.float32) for k in range(3)]
    counts, expected_counts = np.zeros((2, 1), np.float32)
    results = [fused(counts, inputs[0], w)]
    monkeypatch.delattr(Arguments, "add_array")
    results += [fused(counts, x, w) for x in inputs[1:]]
    np.testing.assert_array_equal(results, [steps(expected_counts, x, w) for x in inputs])
    assert counts == expected_counts


def test_an_overlap_among_many_arrays_is_noticed():
    def add_all(targets, sources):
        for target, source in zip(targets, sources, strict=True):
            target += source

    fused = lw.fuse(add_all)
    for last_target, last_source in (88, 184), (88, 184), (88, 4), (4, 184), (88, 184), (100, 184), (88, 88):
        memory = np.tile(np.arange(200, dtype=np.float32), (2, 1))
        for function, x in zip((fused, add_all), memory, strict=True):
            starts = (*range(0, 88, 8), last_target), (*range(96, 184, 8), last_source)
            function(*(tuple(x[k : k + 8] for k in each) for each in starts))
        np.testing.assert_array_equal(*memory)


def test_other_alignments_strides_and_sizes(arange, axpy):
    whole = arange(400)
    for _ in range(2):
        for start, step, count in (0, 1, 64), (1, 1, 64), (4, 1, 64), (0, 2, 64), (0, 1, 63), (3, 3, 64):
            x, out = whole[start : start + step * count : step], arange(count)
            axpy(1.0, x, x, out, grid=count)
            assert out.tolist() == [3 * (start + step * k) for k in range(count)]
            assert ops.residual_add(x, x).tolist() == [2 * (start + step * k) for k in range(count)]


def test_an_overlap_that_comes_and_goes(arange):
    for shift in 0, 64, 4, 0, 4, 8, 64, 60:
        x = arange(128)
        ops.residual_add(x[:64], x[:64], out=x[shift : shift + 64])
        assert x[shift : shift + 64].tolist() == list(range(0, 128, 2))


def test_a_changed_global(arange, axpy, monkeypatch):
    fused, x, out = lw.fuse(lambda x: x * GAIN), arange(2), arange(2)
    for gain in 2, 2, 3, 3:
        monkeypatch.setitem(globals(), "GAIN", gain)
        axpy(0.0, x, x, out, grid=2)
        assert out.tolist() == fused(x).tolist() == [0, gain]


def test_scalars_of_other_types_and_compile_time_values():
    @lw.kernel
    def fill(value, fixed: lw.comptime, out):
        out[0], out[1] = value, 1 / lw.f64(fixed)

    out = np.zeros(2)
    for value, fixed in (1.5, 0.0), (1.5, -0.0), (-2, 2), (2**62, 4), (True, True), (np.float32(3), 0.0):
        fill(value, fixed, out, grid=1)
        assert out.tolist() == [value, 1 / fixed if fixed else np.copysign(np.inf, fixed)]
    with pytest.raises(lw.ArgumentError, match="out of the range"):
        fill(2**63, 4, out, grid=1)


def test_what_a_full_call_refuses_is_still_refused(axpy, monkeypatch):
    x, out = np.ones(4, np.float32), np.zeros(4, np.float32)
    axpy(1.0, x, x, out, grid=4)
    with pytest.raises(lw.ArgumentError, match="`grid`"):
        axpy(1.0, x, x, out, grid=4.0)
    monkeypatch.setenv("LANEWISE_BACKEND", "abacus")
    with pytest.raises(lw.ArgumentError, match="abacus"):
        axpy(1.0, x, x, out, grid=4)
    monkeypatch.delenv("LANEWISE_BACKEND")
    out.flags.writeable = False
    with pytest.raises(lw.ArgumentError, match="read-only"):
        axpy(1.0, x, x, out, grid=4)


def test_tensors_keep_their_versions_and_gradients(axpy):
    torch = pytest.importorskip("torch")
    x, out = torch.ones(4), torch.zeros(4)
    for count in 1, 2, 3:
        axpy(1.0, x, x, out, grid=4)
        assert out._version == count
    with torch.no_grad():
        axpy(1.0, x.requires_grad_(), x, out, grid=4)
    with pytest.raises(lw.ArgumentError, match="gradient"):
        axpy(1.0, x, x, out, grid=4)
    out.untyped_storage().resize_(0)
    with pytest.raises(lw.ArgumentError, match="memory"):
        axpy(1.0, x.detach(), x.detach(), out, grid=4)
