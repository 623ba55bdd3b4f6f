"""Threads, forks, affinity and long runs, through the public API."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")

PREAMBLE = """
import os, sys, threading
import numpy as np
import lanewise as lw

@lw.kernel
def add(a, b, out):
    i = lw.global_id()
    out[i] = a[i] + b[i]

def check(size=1_000_000, dtype=np.float32):
    a, out = np.arange(size, dtype=dtype), np.empty(size, dtype)
    add(a, a, out, grid=size)
    assert np.array_equal(out, 2 * a)
"""


def run_script(folder, body, **variables):
    script = folder / "script.py"
    script.write_text(PREAMBLE + textwrap.dedent(body))
    environment = {key: value for key, value in os.environ.items() if key != "LANEWISE_THREADS"} | variables
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=240, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.sample(host=1)
def test_eight_threads_make_the_first_call_together(backend):
    @lw.kernel
    def shift(x, by, out):
        out[lw.global_id()] = x[lw.global_id()] + by

    @lw.fuse
    def centred(x, by):
        return x - x.max() + by

    start = threading.Barrier(8)

    def work(number):
        start.wait()
        for size in range(1, 12):
            x, out = np.arange(size, dtype=np.float32), np.empty(size, np.float32)
            shift(x, float(number), out, grid=size, backend=backend)
            assert out.tolist() == [k + number for k in range(size)]
            assert centred(x, float(number), backend=backend).tolist() == [k - size + 1 + number for k in range(size)]

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


def test_python_runs_while_a_cpu_kernel_does():
    @lw.kernel
    def wait_for_python(flags):
        lw.atomic_exchange(flags, 0, 1)
        for _ in range(2**31):  # Ends by itself if Python never answers.
            if lw.atomic_add(flags, 1, 0):
                flags[2] = 1
                return

    for _ in range(2):  # The second launch is replayed.
        flags = np.zeros(3, np.int32)
        thread = threading.Thread(target=wait_for_python, args=(flags,), kwargs={"grid": 1, "backend": "cpu"})
        thread.start()
        while not flags[0] and thread.is_alive():
            pass
        flags[1] = 1
        thread.join()
        assert flags[2] == 1


@needs_linux
@pytest.mark.parametrize(
    "step",
    [
        "lang.source.Source._parse_def",
        "runtime.kernels.launch_rules.LaunchRules.__init__",
        "backends.cpu.backend.CpuBackend.compile",
    ],
)
@pytest.mark.sample(1)
def test_a_fork_while_another_thread_compiles(tmp_path, step):
    body = f"""
        import pkgutil
        check()
        owner, name = "lanewise.{step}".rsplit(".", 1)
        owner, inside, leave = pkgutil.resolve_name(owner), threading.Event(), threading.Event()
        step = getattr(owner, name)

        def paused(*args):
            setattr(owner, name, step)
            inside.set(), leave.wait()
            return step(*args)

        setattr(owner, name, paused)

        @lw.kernel
        def add(a, b, out):
            out[lw.global_id()] = a[lw.global_id()] + b[lw.global_id()]

        thread = threading.Thread(target=check, args=(100, np.float64))
        thread.start(), inside.wait()
        if os.fork() == 0:
            import gc, signal
            signal.alarm(60)
            check(), check(100, np.float64)
            os._exit(7 if gc.isenabled() else 1)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        leave.set(), thread.join()
    """
    assert run_script(tmp_path, body) == "7"


@needs_linux
def test_a_fork_while_another_thread_is_in_a_finalizer_of_llvmlites(tmp_path):
    body = """
        import signal, time
        import llvmlite.binding as llvm
        check()
        inside = threading.Event()

        def finalize():
            with llvm.ffi.lib._lock:
                inside.set(), time.sleep(0.3)

        threading.Thread(target=finalize).start(), inside.wait()
        if os.fork() == 0:
            signal.alarm(20)
            check(100, np.float64)
            os._exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_script(tmp_path, body) == "7"


@pytest.mark.sample(0)
def test_other_code_that_parses_python_in_the_middle_of_our_parse(tmp_path, cache_folder):
    """A collection is where another thread gets in. The second process also parses the cache's entry."""
    body = """
        import ast, gc
        interrupted = set()

        def interrupt(phase, info):
            caller = sys._getframe(1)
            if caller.f_code is ast.parse.__code__ and caller.f_locals["source"] not in interrupted:
                interrupted.add(caller.f_locals["source"])
                ast.parse("0")

        gc.callbacks.append(interrupt), gc.set_threshold(1)
        gc.disable = lambda: None
        check()
        print("right")
    """
    assert [run_script(tmp_path, body) for _ in range(2)] == ["right"] * 2


@needs_linux
def test_no_more_threads_than_the_affinity_allows(tmp_path):
    body = """
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        before = len(os.listdir("/proc/self/task"))
        check()
        print(len(os.listdir("/proc/self/task")) - before)
    """
    assert run_script(tmp_path, body) == "0"
    assert run_script(tmp_path, body, LANEWISE_THREADS="3") == "2"


def test_exit_while_a_daemon_thread_launches(tmp_path):
    body = """
        started = threading.Event()

        def forever():
            while True:
                check(), started.set()

        threading.Thread(target=forever, daemon=True).start()
        started.wait()
        print("done")
    """
    assert run_script(tmp_path, body) == "done"


@needs_linux
@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.sample(0)
def test_100_000_calls_over_1_000_sizes_leak_nothing(tmp_path, name):
    body = f"""
        import gc
        arrays = [lw.asarray(np.ones(size, np.float32), backend={name!r}) for size in range(1, 1001)]

        def usage(rounds):
            for _ in range(rounds):
                for a in arrays:
                    add(a, a, lw.ops.relu(a), grid=len(a))
            lw.synchronize(), gc.collect()
            pages = int(open("/proc/self/statm").read().split()[1])
            return pages * os.sysconf("SC_PAGE_SIZE") >> 20, len(os.listdir("/proc/self/fd")), sys.getallocatedblocks()

        print(*(after - before for before, after in zip(usage(3), usage(50))))
    """
    mebibytes, handles, objects = map(int, run_script(tmp_path, body).split())
    assert mebibytes <= 2 and handles == 0 and objects < 1000
