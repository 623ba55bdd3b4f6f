"""A replay hands the driver the same launch as a full call does."""

import ctypes
import types

import numpy as np
import pytest

import lanewise as lw
from lanewise.analysis.facts import Facts
from lanewise.backends.cuda.driver import RawCalls
from lanewise.backends.cuda.generate import generate
from lanewise.backends.cuda.launch import CudaExecutable
from lanewise.backends.interface import Device, View
from lanewise.backends.script import Script
from lanewise.validate import check

CONTEXT, FUNCTION, RECORD, NUMBER = 77, 0x7F12_3456_7890, 0x7F00_0000_1000, 5


@lw.kernel
def scale(x, by, out):
    out[lw.global_id(1), lw.global_id()] = by * x[lw.global_id()]


@pytest.mark.parametrize("grid", [(100, 3, 1), (1, 2**25, 1)], ids=["one launch", "several"])
def test_a_replay_with_new_words(grid):
    launches = []

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
    def current_context(address):
        ctypes.c_uint64.from_address(address).value = CONTEXT
        return 0

    @ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)
    def launch(configuration, function, pointers, extra):
        addresses = (ctypes.c_uint64 * 18).from_address(pointers)
        words = [ctypes.c_uint64.from_address(at).value for at in addresses]
        launches.append((ctypes.string_at(configuration, 56), function, words, extra))
        return 0

    def arguments(x, by, out):
        device = Device("cuda")
        return (
            View(x, lw.f32, (100,), (1,), device, True, None),
            by,
            View(out, lw.f32, (3, 9), (9, 1), device, True, None),
        )

    program = scale.program(np.ones(4, np.float32), 2, np.ones((2, 8), np.float32))
    raw = RawCalls.at(*(ctypes.cast(each, ctypes.c_void_p).value for each in (current_context, launch)))
    driver = types.SimpleNamespace(raw=raw, forked=False)
    gpu = types.SimpleNamespace(driver=driver, context=CONTEXT, units=100)
    faults = types.SimpleNamespace(address=RECORD, words=[0], register=lambda _: NUMBER, collect=lambda stream: None)
    executable = CudaExecutable(gpu, FUNCTION, generate(check(program), Facts.typical(program)), program, faults)
    script = Script()
    executable.write_launch(script, arguments(1024, 2, 2048), grid, ["x", "by", "out"], "stream")
    script.function("x, by, out, stream")(4096, 3, 8192, 11)
    replayed, launches[:] = launches[:], []
    executable.launch(arguments(4096, 3, 8192), grid, 11)
    assert replayed == launches and launches[0][1::2] == (FUNCTION, None)
    assert launches[0][2][4:6] == [RECORD, NUMBER]
    assert launches[0][2][9:] == [4096, 100, 1, 3, 8192, 3, 9, 9, 1] and (len(launches) > 1) == (grid[1] > 3)
