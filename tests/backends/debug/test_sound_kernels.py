"""Correct kernels run with no alarm, in little memory, and can be watched and stopped."""

import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import lanewise as lw


@pytest.mark.parametrize("op", sorted(lw.registry))
@pytest.mark.sample(1)
def test_every_op_conforms(op):
    report = lw.conform(op, "debug")
    assert report.passed, str(report)


@lw.func
def add(a, b):
    return a + b


@pytest.mark.parametrize("size", [1, 2, 7, 31, 32, 33, 64, 96, 100, 1024])
def test_collectives_in_a_loop(size):
    @lw.kernel(workgroup_size=size)
    def collect(x, out):
        i = lw.global_id()
        for turn in range(len(x)):
            v = x[turn, i]
            out[0, turn, i], out[1, turn, i] = lw.group_sum(v), lw.group_reduce(add, v)
            out[2, turn, i], out[3, turn, i] = lw.group_min(v), lw.group_max(v)
            out[4, turn, i], out[5, turn, i] = lw.group_scan(v), lw.group_broadcast(v)

    x = np.random.default_rng(size).integers(-99, 99, (2, 3, size), np.int32)
    out = np.zeros((6, 2, 3 * size), np.int32)
    collect(x.reshape(2, -1), out, grid=3 * size, backend="debug")
    total, least, most = (reduce(x, axis=2, keepdims=True) for reduce in (np.sum, np.min, np.max))
    expected = np.broadcast_arrays(total, total, least, most, x.cumsum(2), x[..., :1])
    np.testing.assert_array_equal(out, np.reshape(expected, out.shape))


@lw.kernel
def double(x, out):
    out[lw.global_id()] = 2 * x[lw.global_id()]


def test_shadow_memory_follows_what_is_written():
    matrix = np.ones((1000, 4000), np.float32)
    cases = [(matrix.reshape(-1), np.zeros(1000, np.float32)), (matrix[:, 1], matrix[:, 0]), (matrix[:, 2],) * 2]
    for x, out in [*cases, (matrix[3:].reshape(-1), matrix[3, :1000])]:
        double(x, out, grid=1000, backend="debug")
        tracemalloc.start()
        double(x, out, grid=1000, backend="debug")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 500_000


def test_print(capsys):
    @lw.kernel(workgroup_size=2)
    def show(x):
        i = lw.global_id()
        if i != 1:
            print(f"x[{i}] = {x[i]}", lw.vector(i, i + 1), i > 2)
        print(i, end=",")

    show(np.arange(4, dtype=np.float32) / 2, grid=4, backend="debug")
    lines = ["x[0] = 0.0 (0, 1) False", "x[2] = 1.0 (2, 3) False", "x[3] = 1.5 (3, 4) True", "0,1,2,3,"]
    assert capsys.readouterr().out == "\n".join(lines)


ENDLESS = """
import signal
import numpy as np
import lanewise as lw

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.

@lw.kernel
def spin(x):
    print("running")
    while x[0] == 0:
        x[1] += 1

spin(np.zeros(2, np.int32), grid=1, backend="debug")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_stops_an_endless_loop(tmp_path):
    (script := tmp_path / "endless.py").write_text(ENDLESS)
    command = [sys.executable, "-u", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "running\n"
            child.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in child.communicate(timeout=20)[1]
        finally:
            child.kill()
