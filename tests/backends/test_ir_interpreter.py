"""What only the reference interpreter does, or could get wrong."""

import _thread
import signal
import threading
import tracemalloc

import numpy as np
import pytest

import lanewise as lw
from lanewise.backends.interface import HOST, View
from lanewise.backends.reference import ReferenceExecutable
from lanewise.backends.reference.memory import Memory
from lanewise.ir import Instr


def test_print(capsys):
    b = lw.Builder("printing")
    i = b.global_id()
    with b.if_(b.cast(i, lw.bool)):
        values = (i, b.const(0.1, lw.f32), b.const(1.5, lw.bf16), b.const(True, lw.bool))
    program = b.finish()
    program.body[-1].blocks[0].append(Instr("print", values, attr=("i=", " {", "} ", " ", "!\n")))
    lw.kernel(program)(grid=3, backend="reference")
    assert capsys.readouterr().out == "i=1 {0.1} 1.5 True!\ni=2 {0.1} 1.5 True!\n"


def test_ctrl_c_stops_an_endless_loop():
    b = lw.Builder("endless")
    with b.loop():
        pass
    executable = ReferenceExecutable(b.finish())
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        executable.launch([], (1, 1, 1), 0)
    signal.signal(signal.SIGINT, handler)


def test_memory_grows_with_neither_the_grid_nor_the_program():
    b = lw.Builder("large")
    out, value = b.buffer("out", lw.i64, "write"), b.global_id()
    for _ in range(100):
        value = b.op("add", value, b.global_id())
    b.store(out, b.op("sub", b.global_id(), b.const(1_999_999, lw.index)), b.cast(value, lw.i64), skip_outside=True)
    kernel, result = lw.kernel(b.finish()), np.zeros(1, np.int64)
    kernel(result, grid=1, backend="reference")
    tracemalloc.start()
    try:
        kernel(result, grid=2_000_000, backend="reference")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert result[0] == 101 * 1_999_999
    assert peak < 8 << 20


def test_an_array_past_2_to_the_32_elements():
    b = lw.Builder("far")
    x, out, i = b.buffer("x", lw.u8, "read", ndim=2), b.buffer("out", lw.u8, "write"), b.global_id()
    b.store(out, i, b.load(x, b.op("add", i, b.const(5 * 2**31 - 2, lw.index)), flat=True))
    rows = np.broadcast_to(np.arange(1, 7, dtype=np.uint8)[:, None], (6, 2**31))
    result = np.zeros(4, np.uint8)
    lw.kernel(b.finish())(rows, result, grid=4, backend="reference")
    assert result.tolist() == [5, 5, 6, 6]


def test_a_subclass_of_memory_sees_each_access_and_barrier():
    events = []

    class Watched(Memory):
        def locate(self, instr, active, indices):
            reached, offsets = super().locate(instr, active, indices)
            events.append((instr.op, active.count, reached.lanes.tolist()))
            return reached, offsets

        def barrier(self, instr, active):
            events.append(("barrier", active.count))

    b = lw.Builder("watched", workgroup_size=4)
    x, i = b.buffer("x", lw.i32), b.global_id()
    value = b.load(x, i, fill=b.const(0, lw.i32))
    b.barrier()
    with b.if_(b.cast(i, lw.bool)):
        b.store(x, i, value, skip_outside=True)
    data = np.zeros(3, np.int32)
    view = View(data.ctypes.data, lw.i32, (3,), (1,), HOST, True, data)
    ReferenceExecutable(b.finish(), Watched).launch([view], (4, 1, 1), 0)
    assert events == [("load_or", 4, [0, 1, 2]), ("barrier", 4), ("store", 3, [1, 2])]
