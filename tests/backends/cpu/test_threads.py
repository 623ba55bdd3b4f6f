"""The thread pool, the life of compiled code, and the choice of processor."""

import gc
import os
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from lanewise.analysis.facts import Facts
from lanewise.backends import cpu
from lanewise.backends.interface import HOST, View
from lanewise.errors import ArgumentError, BackendError
from lanewise.ir import Builder
from lanewise.ir.types import f32, i64, index
from lanewise.validate import check


def compiled(b):
    program = b.finish()
    return cpu.open().compile(check(program), Facts.typical(program), HOST)


def view(array, dtype):
    return View(array.ctypes.data, dtype, array.shape, (1,), HOST, True, array)


def reverser():
    """Adds to each element its mirror image's position within the workgroup, through shared memory."""
    b = Builder("reverser", 64)
    out, tile, local = b.buffer("out", i64), b.shared("tile", i64, 64), b.local_id()
    with b.for_(b.const(0, index), b.scalar("rounds", index)):
        b.store(tile, local, b.cast(b.global_id(), i64))
        b.barrier()
        mirrored = b.load(tile, b.op("sub", b.const(63, index), local))
        b.store(out, b.global_id(), b.op("add", b.load(out, b.global_id()), mirrored))
        b.barrier()
    return compiled(b)


def verify(executable, groups, rounds=3):
    out = np.zeros(groups * 64, np.int64)
    executable.launch([view(out, i64), rounds], (len(out), 1, 1), 0)
    np.testing.assert_array_equal(out, rounds * np.arange(len(out)).reshape(-1, 64)[:, ::-1].ravel())


def run_script(code):
    """Run code in a new process that has this module's names."""
    preamble = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); from test_threads import *\n"
    environment = os.environ | {"LANEWISE_THREADS": "3"}
    command = [sys.executable, "-W", "ignore", "-c", preamble + textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_each_workgroup_runs_once_on_any_number_of_threads(monkeypatch, threads):
    monkeypatch.setenv("LANEWISE_THREADS", str(threads))
    executable = reverser()
    for groups in (1, 2, 3, 65, 5001):
        verify(executable, groups)
    verify(executable, 9, rounds=20_000)  # Long enough that the caller sleeps while it waits.


def test_many_threads_compile_and_launch_at_once(monkeypatch):
    monkeypatch.setenv("LANEWISE_THREADS", "3")
    common = reverser()

    def work(number):
        own = reverser()
        for groups in range(1, 150):
            verify(own if groups % 2 else common, groups + number)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(6)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_compiles_and_launches_and_both_exit_cleanly():
    output = run_script("""
        executable = reverser()
        verify(executable, 500)
        if os.fork() == 0:
            verify(executable, 500)
            verify(reverser(), 500)
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        verify(executable, 500)
    """)
    assert output == "7\n"


def test_emitting_text_loads_no_llvm():
    output = run_script("""
        program = Builder("empty").finish()
        print("@lanewise_empty(" in cpu.emit(check(program), Facts.typical(program)))
        print("llvmlite" in sys.modules)
    """)
    assert output == "True\nFalse\n"


def test_subnormals_survive_on_a_thread_that_flushes_them():
    torch = pytest.importorskip("torch")
    b = Builder("halve")
    x = b.buffer("x", f32)
    b.store(x, b.global_id(), b.op("mul", b.load(x, b.global_id()), b.const(0.5, f32)))
    executable, bits = compiled(b), np.full(40, 6, np.uint32)
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush subnormals")
    try:
        executable.launch([view(bits, f32)], (40, 1, 1), 0)
        flushed = (bits.view(np.float32) * np.float32(1)).view(np.uint32)
    finally:
        torch.set_flush_denormal(False)
    assert bits.tolist() == [3] * 40
    assert not flushed.any(), "the caller's mode must come back"


def test_code_is_freed_with_its_executable():
    executable = reverser()
    engine = weakref.ref(executable._library._engine)
    del executable
    gc.collect()
    assert engine() is None


def test_a_processor_that_is_unknown_or_foreign_is_refused(monkeypatch):
    monkeypatch.setenv("LANEWISE_CPU", "pentium9")
    with pytest.raises(ArgumentError, match="pentium9"):
        cpu.open()
    monkeypatch.setenv("LANEWISE_CPU", "generic" if cpu.target.host_architecture() == "x86_64" else "x86-64")
    with pytest.raises(BackendError, match="cannot run"):
        cpu.open()
