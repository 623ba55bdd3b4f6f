"""A signal's handler runs during a kernel, and one that raises ends it."""

import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import lanewise as lw

pytestmark = pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")


@contextmanager
def signals(handler):
    """SIGINT, again and again. xdist may run tests off the main thread, where no handler can run."""
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("needs the main thread")
    done, main = threading.Event(), threading.get_ident()

    def send():
        while not done.wait(0.05):
            signal.pthread_kill(main, signal.SIGINT)

    def in_kernel_only(number, frame):
        if frame.f_code.co_name in ("_run", "share", "script"):
            handler(number, frame)

    previous, sender = signal.signal(signal.SIGINT, in_kernel_only), threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        done.set()
        sender.join()
        signal.signal(signal.SIGINT, previous)


@lw.kernel
def last_spins(stop, out):
    while lw.global_id() == len(out) - 1 and lw.atomic_or(stop, 0, 0) == 0:
        pass
    out[lw.global_id()] = 1


@lw.kernel
def long_loop(stop, out):
    total = lw.f32(0)
    for k in range(2**62):
        total += lw.f32(k)
    out[0] = total


@lw.kernel(workgroup_size=64)
def spins_together(stop, out):
    while lw.group_max(stop[0]) == 0:
        lw.barrier()


@lw.kernel
def trivial(stop, out):
    if lw.global_id() % 1000003 == 0:
        lw.atomic_add(out, 0, 1)


@lw.kernel
def strides_far(stop, out):
    for i in range(lw.global_id(), 2**61, lw.group_count() * lw.workgroup_size()):
        if i % 1000003 == 0:
            lw.atomic_add(out, 0, 1)


@lw.elementwise
def never_zero(x):
    while x != 0:
        x = x * 3
    return x


@pytest.mark.parametrize("threads", ["1", "2"])
@pytest.mark.parametrize(
    "kernel, size, grid",
    [
        (last_spins, 1, 1),
        (last_spins, 9999, 9999),
        (long_loop, 1, 1),
        (spins_together, 1, 640),
        (trivial, 1, 2**61),
        (strides_far, 1, 1),
        (strides_far, 1, 2**20),
    ],
)
@pytest.mark.sample(4)
def test_ctrl_c_ends_a_kernel_that_would_not(monkeypatch, threads, kernel, size, grid):
    monkeypatch.setenv("LANEWISE_THREADS", threads)
    stop, out = np.zeros(1, np.int32), np.zeros(size, np.float32)
    with signals(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        kernel(stop, out, grid=grid, backend="cpu")
    out = np.zeros(9999, np.float32)
    last_spins(stop + 1, out, grid=9999, backend="cpu")
    assert out.all()


def test_ctrl_c_ends_an_elementwise_function():
    with signals(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        never_zero(np.ones(100, np.int32), backend="cpu")


def test_a_handler_that_returns_lets_the_kernel_finish():
    stop, out = np.zeros(1, np.int32), np.zeros(9999, np.float32)
    with signals(lambda number, frame: stop.fill(1)):
        last_spins(stop, out, grid=9999, backend="cpu")
    assert out.all()
