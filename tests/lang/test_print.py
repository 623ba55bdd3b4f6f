"""`print` in kernels, against Python's own."""

import ctypes
import re
import threading
import types
from contextlib import nullcontext

import numpy as np
import pytest
from support.sources import define

import lanewise as lw
from lanewise.analysis.facts import Facts
from lanewise.backends import cuda, print_log
from lanewise.backends.cuda import nvrtc
from lanewise.backends.cuda.driver import RawCalls
from lanewise.backends.cuda.fault_record import FaultRecord
from lanewise.backends.cuda.generate import generate
from lanewise.backends.cuda.kernel_interface import LOG_WORD
from lanewise.backends.cuda.launch import PrintingExecutable
from lanewise.backends.script import Script
from lanewise.validate import check


@pytest.fixture
def printed(backend, capsys):
    if backend == "webgpu":
        pytest.skip("it prints nothing")
    return lambda: capsys.readouterr().out


@lw.kernel
def show(x):
    i = lw.global_id()
    print(i, x[i])


def lines_of(x):
    return "".join(f"{i} {value!s}\n" for i, value in enumerate(x))


def test_every_dtype(backend, printed):
    @lw.kernel
    def columns(arrays, scale):
        print(*[x[lw.global_id()] for x in arrays], scale, sep="|")

    numbers = np.array([0, -1, 2**63 - 1, -(2**63), 0x7FF8_7FC0_7FC0_7E7F, *range(3**30, 3**39, 3**37)])
    names = "i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8"
    arrays = [numbers.astype(f"u{name[1]}").view(name) for name in names.split()] + [numbers > 0]
    rare = [numbers.astype(f"u{dtype.bits // 8}").view(dtype.numpy) for dtype in (lw.bf16, lw.f8e4m3, lw.f8e5m2)]
    columns((*arrays, *rare), 0.1, grid=len(numbers), backend=backend)
    with np.errstate(invalid="ignore"):
        rows = zip(*arrays, *(x.astype(np.float32) for x in rare), strict=True)
    assert printed() == "".join("|".join(map(str, row)) + "|0.1\n" for row in rows)


def test_texts_and_formats(backend, printed):
    def body(i, x):
        print(
            f'%d %s {{}} \\ "é" */ {i:03d} {x[i]:+.2f} {x[i]:>{3 * 4}.3e} {i=} {i > 1}', (i, 2), end="!\n", flush=True
        )

    @lw.kernel
    def formatted(x):
        helper(lw.global_id(), x)

    helper, x = lw.func(body), np.float32([0.1, -2.5, 1e10])
    formatted(x, grid=3, backend=backend)
    found = printed()
    lw.kernel(lw.loads(lw.dumps(formatted.program(x))))(x, grid=3, backend=backend)
    assert printed() == found
    for i in range(3):
        body(i, x)
    assert printed() == found


@pytest.mark.parametrize("spec", ["3d", "q", "s"])
def test_a_format_of_another_type(spec):
    kernel = define(f"@lw.kernel\ndef k(x):\n    print(f'{{x[0]:{spec}}}')")["k"]
    with pytest.raises(lw.CompileError, match="is no format for"):
        kernel.program(np.zeros(1))


def test_an_invocations_lines_stay_together(backend, printed):
    if backend in ("reference", "debug"):
        pytest.skip("the interpreter prints in lockstep")

    @lw.kernel(workgroup_size=(32, 2))
    def rows(n):
        i, j = lw.global_id(), lw.global_id(1)
        print(j, i, end=":")
        lw.barrier()
        for k in range(i % n):
            print("", k, end="")
        print()

    rows(3, grid=(64, 2), backend=backend)
    places = [(j, first + i) for first in (0, 32) for j in range(2) for i in range(32)]
    assert printed().splitlines() == [f"{j} {i}:" + "".join(f" {k}" for k in range(i % 3)) for j, i in places]


@pytest.mark.sample(2)
@pytest.mark.parametrize(
    "body",
    [
        "if 0 < i < 90:\n        out[i] = x[i - 1] + x[i + 1]\n        print(i)",
        "if i == 0:\n        for k in range(1, 90):\n            print(k)",
        "for k in range(i + 1, 90, 256):\n        out[k] = x[k]\n        print(k)",
    ],
)
def test_each_print_runs_once(backend, printed, body):
    kernel = define(f"@lw.kernel\ndef k(x, out):\n    i = lw.global_id()\n    {body}")["k"]
    kernel(np.ones(100), np.ones(100), grid=100, backend=backend)
    assert printed().split() == list(map(str, range(1, 90)))


def test_beside_tiles(backend, printed):
    @lw.kernel(workgroup_size=128)
    def total(x):
        t = lw.tile_load(x, (0, 0), (64, 64))
        value = lw.tile_dot(t, t).sum()
        if lw.local_id() == 0:
            print(value)

    total(x := np.ones((64, 64), np.float16), groups=1, backend=backend)
    assert printed() == f"{64.0**3}\n"
    assert cuda.emit(check(program := total.program(x)), Facts.typical(program)).count("u64* printed") == 1


def test_before_an_error(backend, printed):
    @lw.kernel
    def past_the_end(x):
        print("before", x[0])
        print("after", x[len(x)])

    with pytest.raises(lw.BoundsError):
        past_the_end(np.ones(2), grid=1, backend=backend)
    assert printed() == "before 1.0\n"


def test_replays_and_loops(backend, printed):
    @lw.fuse
    def steps(x, count):
        for _ in range(count):
            x = x + 1
            show(x, grid=len(x))
        return x

    for first in range(3):
        show(x := np.arange(first, first + 2.0), grid=2, backend=backend)
        steps(x, 20, backend=backend)
        assert printed() == "".join(lines_of(x + k) for k in range(21))


def test_threads(capsys, monkeypatch):
    monkeypatch.setenv("LANEWISE_THREADS", "4")
    arrays = [np.arange(20_000.0) * k for k in (1, 2)]
    threads = [threading.Thread(target=show, args=(x,), kwargs={"grid": len(x), "backend": "cpu"}) for x in arrays]
    for each in (threading.Thread.start, threading.Thread.join):
        list(map(each, threads))
    first, second = map(lines_of, arrays)
    assert capsys.readouterr().out in (first + second, second + first)


def test_past_the_limit(backend, printed):
    if backend in ("reference", "debug"):
        pytest.skip("the interpreter has no limit")

    @lw.kernel
    def many():
        print(lw.global_id())

    many(grid=300_000, backend=backend)
    *lines, last = printed().splitlines()
    assert 209_000 < len(lines) == len(set(lines)) and sorted(lines, key=int) == lines
    assert len(lines) + int(re.search(r"(\d+) more lines were dropped", last)[1]) == 300_000


def test_tuning_prints_nothing(capsys):
    @lw.autotune({"workgroup_size": [32, 64]})
    @lw.kernel
    def tuned(x):
        print(lw.global_id(), x[lw.global_id()])

    tuned(x := np.ones(2), grid=2, backend="cpu")
    assert capsys.readouterr().out == lines_of(x)


def test_webgpu_is_silent(backend, capsys):
    show(np.ones(2, np.float32), grid=2, backend=backend)
    assert capsys.readouterr().out == ("" if backend == "webgpu" else "0 1.0\n1 1.0\n")


def test_cuda_source():
    pytest.importorskip("cuda.bindings.nvrtc")

    @lw.kernel
    def mixed(x, h, wide):
        print("secret %s", x[lw.global_id()], h[0], wide[0], x[0] > 0)
        x[1] = lw.atomic_max(x, 0, 1.0) + lw.atomic_min(wide, 0, 1.0)

    program = mixed.program(np.ones(4, np.float32), np.ones(4, np.float16), np.ones(4))
    text = cuda.emit(check(program), Facts.typical(program))
    assert "secret" not in re.sub("//.*", "", text)
    assert nvrtc.compile_cubin(text, 90)


def test_the_hosts_side_of_cuda(capsys):
    """The pretend kernel runs at a wait, and writes its records as the device's code does."""
    memory, queued, capturing = [], [], []

    def allocate(size, flags):
        memory.append(np.full(size, 0xAB, np.uint8))
        return 0, memory[-1].ctypes.data

    def wait(*stream):
        log = np.ctypeslib.as_array((ctypes.c_uint64 * 20).from_address(faults.words[LOG_WORD]))
        while queued:
            tag = queued.pop() << print_log.KERNEL_SHIFT | 1
            log[print_log.FIRST :][:10] = tag, 1, 0, 0, 11, tag, 0, 0, 0, 10
            log[print_log.CLAIMED] = 10
        return (0,)

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
    def current_context(address):
        ctypes.c_uint64.from_address(address).value = 1
        return 0

    @ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)
    def launch(configuration, function, pointers, extra):
        queued.append(ctypes.c_uint64.from_address((ctypes.c_uint64 * 6).from_address(pointers)[5]).value)
        return 0

    @lw.kernel
    def count():
        print("n", lw.global_id() + 10)

    api = types.SimpleNamespace(cuMemHostAlloc=allocate, cuMemHostGetDevicePointer=lambda host, _: (0, host))
    vars(api).update(CU_MEMHOSTALLOC_DEVICEMAP=2, cuStreamSynchronize=wait, cuCtxSynchronize=wait)
    raw = RawCalls.at(*(ctypes.cast(each, ctypes.c_void_p).value for each in (current_context, launch)))
    gpu = types.SimpleNamespace(api=api, driver=types.SimpleNamespace(raw=raw, forked=False), context=1, units=1)
    vars(gpu).update(current=nullcontext, beside_capture=nullcontext, is_capturing=lambda stream: bool(capturing))
    faults, program = FaultRecord(gpu), count.program()
    faults.open_log()
    executable = PrintingExecutable(gpu, 1, generate(check(program), Facts.typical(program)), program, faults)
    executable.launch((), (2, 1, 1), 0)
    assert capsys.readouterr().out == "n 10\nn 11\n"
    executable.write_launch(script := Script(), (), (2, 1, 1), [], "0")
    (replay := script.function(""))()
    assert capsys.readouterr().out == "n 10\nn 11\n"
    capturing.append(True)
    replay()
    assert queued and not capsys.readouterr().out
    capturing.clear()
    wait()
    faults.collect()
    assert capsys.readouterr().out == "n 10\nn 11\n"
