"""An access outside an array raises, on every backend, and one that never happens does not."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import lanewise as lw


def outside(kernel, *args, **options):
    with pytest.raises(lw.BoundsError) as caught:
        kernel(*args, **options)
    return caught.value


@lw.kernel
def differences(x, out):
    i = lw.global_id()
    out[i] = x[i] - x[i - 1]


@lw.kernel
def copy_2d(x, out):
    column, row = lw.global_id(0), lw.global_id(1)
    out[row, column] = x[row, column]


@lw.kernel
def take(x, where, out):
    i = lw.global_id()
    out[i] = x[where[i]]


def test_the_error_has_the_line_the_array_the_index_and_the_shape(backend):
    error = outside(differences, np.array([1, 2, 4], np.int32), np.zeros(3, np.int32), grid=3, backend=backend)
    assert error.message == "The kernel reads `x[-1]`, outside `x`: its shape is (3,)."
    assert "out[i] = x[i] - x[i - 1]" in str(error) and error.diagnostic.file == __file__
    assert "% len(x)" in error.fix and "fill=0" in error.fix
    assert isinstance(error, IndexError) and isinstance(error, lw.Error)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_the_debug_backend_raises_it_as_a_finding():
    error = outside(differences, np.ones(3), np.zeros(3), grid=3, backend="debug")
    assert isinstance(error, lw.SanitizerError) and "Invocation 0" in error.message
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_a_grid_with_its_axes_swapped(backend):
    x = np.ones((2, 4), np.float32)
    error = outside(copy_2d, x, np.zeros_like(x), grid=x.shape, backend=backend)
    assert "(2, 4)" in error.message and "axis 0" in error.message and "grid=(4, 2)" in error.fix


@pytest.mark.parametrize("size", [1, 33, 300_001])
@pytest.mark.parametrize("bad", [-1, 7, 2**32 + 1, -(2**63)])
def test_one_bad_index_among_many(backend, size, bad):
    x, where, out = np.arange(7, dtype=np.float32), np.arange(size) % 7, np.zeros(size, np.float32)
    take(x, where, out, grid=size, backend=backend)
    where[size * 2 // 3] = bad
    assert f"`x[{bad}]`" in outside(take, x, where, out, grid=size, backend=backend).message
    where[size * 2 // 3] = 0
    take(x, where, out, grid=size, backend=backend)
    np.testing.assert_array_equal(out, where)


@pytest.mark.parametrize("kind", ["store", "atomic", "update", "vector", "flat", "unused"])
def test_each_kind_of_access_raises_and_leaves_other_memory_alone(backend, kind):
    @lw.kernel
    def poke(x):
        i = lw.global_id()
        if kind == "store":
            x[i] = 1
        elif kind == "atomic":
            lw.atomic_add(x, i, 1)
        elif kind == "update":
            x[i] += 1
        elif kind == "vector":
            lw.store(x, 2 * i, lw.vector(1, 1))
        elif kind == "flat":
            x.flat[i] = 1
        else:
            x[i]

    memory = np.zeros(300, np.int32)
    assert "(100,)" in outside(poke, memory[100:200], grid=101, backend=backend).message
    assert not memory[:100].any() and not memory[200:].any()


@pytest.mark.parametrize("space", ["shared", "local"])
def test_shared_and_local_arrays(backend, space):
    @lw.kernel(workgroup_size=64)
    def poke(where, out):
        table = lw.shared(lw.i32, (2, 5)) if space == "shared" else lw.local(lw.i32, (2, 5))
        out[lw.global_id()] = table[1, where[lw.global_id()]]

    where = np.zeros(128, np.int32)
    where[99] = 5
    message = outside(poke, where, where.copy(), groups=2, backend=backend).message
    assert "[1, 5]`" in message and "(2, 5)" in message


def test_the_first_error_of_an_invocation_is_the_one_reported(backend):
    @lw.kernel
    def chase(links, x, out):
        out[0] = x[links[3] - 1]

    ones = np.ones(3, np.int32)
    assert "`links[3]`" in outside(chase, ones, ones, ones.copy(), grid=1, backend=backend).message


def test_what_is_never_reached_does_not_raise(backend):
    @lw.kernel
    def careful(x, none, out):
        i = lw.global_id()
        if i >= len(out):
            return
        total = x[i - 1] if i > 0 else 0
        if i + 1 < len(x) and x[i + 1] > 0:
            total += x[i + 1]
        for k in range(len(none)):
            total += x[-1000] + none[k]
        for k in range(i, i + 9):
            if k == len(x):
                break
            total += x[k]
        out[i] = total + lw.load(x, i + 1000, fill=0)
        lw.store(out, i + 1000, 5, skip_outside=True)
        lw.store(out, -1, 5, skip_outside=True)

    x, out = np.arange(1, 71, dtype=np.int32), np.zeros(70, np.int32)
    careful(x, x[:0], out, grid=200, backend=backend)
    assert out.tolist() == [x[max(i - 1, 0) : i].sum() + x[i + 1 : i + 2].sum() + x[i : i + 9].sum() for i in range(70)]


def test_a_negative_constant_counts_from_the_end(backend):
    @lw.kernel
    def ends(x, out):
        table = lw.local(lw.i32, 3)
        table[-1] = x[-1, -2]
        out[-1] = table[2]
        out[-2] += x.flat[-1]
        lw.store(out, -4, lw.load(x, (0, -2), width=2))

    out = np.ones(4, np.int32)
    ends(np.arange(6, dtype=np.int32).reshape(2, 3), out, grid=1, backend=backend)
    assert out.tolist() == [1, 2, 6, 4]
    assert "`out[-4]`" in outside(ends, np.ones((2, 3), np.int32), out[:3], grid=1, backend=backend).message


def test_a_loop_that_runs_off_the_end_stops(backend):
    @lw.kernel
    def search(x, out):
        i = lw.global_id()
        while x[i] != 7:
            i += 1
        out[0] = i

    @lw.kernel
    def collatz(x, out):
        n = x[lw.global_id()]
        while n != 1:
            n = 3 * n + 1 if n % 2 else n // 2
        out[0] = n

    @lw.kernel(workgroup_size=64)
    def together(x, out):
        i = lw.local_id()
        while lw.group_max(x[i]) != 7:
            i += 64
        out[0] = 1

    x, out = np.ones(100, np.int32), np.zeros(1, np.int64)
    outside(search, x, out, grid=1, backend=backend)
    outside(collatz, x, out, grid=101, backend=backend)
    outside(together, x, out, groups=1, backend=backend)


def test_a_replayed_call_raises_too():
    x, where, out = np.arange(7.0), np.zeros(5, np.int64), np.zeros(5)
    for calls in (3, 1100):  # The replay in Python, and then the native one.
        where[2] = 1
        for _ in range(calls):
            take(x, where, out, grid=5, backend="cpu")
        where[2] = 9
        assert "`x[9]`" in outside(take, x, where, out, grid=5, backend="cpu").message


def test_checks_from_the_builder(backend):
    b = lw.Builder("checked")
    x = b.buffer("x", lw.i32, access="read")
    value = b.cast(b.load(x, b.global_id()), lw.index)
    b.check(b.op("ne", value, b.const(5, lw.index)), "Five is not allowed.", "pass another.")
    b.check_index(value, b.const(9, lw.index), "the table")
    checked = lw.kernel(lw.loads(lw.dumps(b.finish())))
    checked(np.array([0, 8], np.int32), grid=2, backend=backend)
    with pytest.raises(lw.ArgumentError, match="Five is not allowed"):
        checked(np.array([0, 5], np.int32), grid=2, backend=backend)
    error = outside(checked, np.array([0, 9], np.int32), grid=2, backend=backend)
    assert error.message == "The index 9 is outside the table, whose length is 9."


def test_proven_accesses_have_no_test():
    @lw.kernel
    def guarded(x):
        if lw.global_id() < len(x):
            x[lw.global_id()] *= 2

    x = np.ones(3, np.float32)
    assert "fault" not in lw.emit(guarded.program(x), "cuda") and "fail" not in lw.emit(guarded.program(x), "llvm")
    assert "fault" in lw.emit(differences.program(x, x), "cuda") and "fail" in lw.emit(
        differences.program(x, x), "llvm"
    )


DEVICES = [pytest.param("cuda", marks=pytest.mark.gpu), pytest.param("webgpu", marks=pytest.mark.webgpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("wait", [lambda x: lw.synchronize(), lambda x: x.numpy()], ids=["synchronize", "numpy"])
def test_on_a_device_a_wait_raises_once(device, wait):
    x, out = lw.asarray(np.ones(5, np.float32), backend=device), lw.zeros(5, lw.f32, backend=device)
    differences(x, out, grid=5)
    assert "`x[-1]`" in outside(wait, out).message
    wait(out)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.sample(host=0)
def test_an_error_that_nobody_collected_is_printed_at_exit(device, tmp_path):
    script = tmp_path / "forgetful.py"
    script.write_text(
        "import lanewise as lw\n@lw.kernel\ndef fill(x):\n    x[lw.global_id()] = 1\n"
        f"fill(lw.zeros(3, lw.i32, backend={device!r}), grid=4)\n"
    )
    printed = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stderr
    assert "`x[3]`" in printed and "forgetful.py:4" in printed


@pytest.mark.gpu
def test_on_cuda_the_next_call_raises_and_a_graph_reports():
    torch = pytest.importorskip("torch")
    x, out = torch.ones(7, device="cuda"), torch.zeros(1 << 20, device="cuda")
    where = torch.zeros(1 << 20, dtype=torch.int64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        take(x, where, out, grid=len(out))
    graph.replay()
    lw.synchronize()
    for launch in (graph.replay, lambda: take(x, where, out, grid=len(out))):
        where.fill_(7)
        launch()
        where.fill_(0)
        torch.cuda.synchronize()
        assert "`x[7]`" in outside(take, x, where, out, grid=len(out)).message
        take(x, where, out, grid=len(out))
        lw.synchronize()
