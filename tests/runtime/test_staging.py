"""Host arrays sent to a device and back, with the interpreter on separate memory as the device."""

import ctypes

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops
from lanewise.backends import layout
from lanewise.backends.interface import HOST, Device, View
from lanewise.runtime import backends


class Memory:
    def __init__(self, size):
        self.bytes = np.full(size + 256, 0xAB, np.uint8)
        self.address, self.size = -(-self.bytes.ctypes.data // 256) * 256, size


class MockDevice:
    name = memory = "cuda"

    def __init__(self):
        self.allocations = []

    def current_device(self):
        return Device("cuda")

    def traits(self, device):
        return backends.get("reference").traits(HOST)

    def allocate(self, size, device, stream):
        self.allocations.append(Memory(size))
        return self.allocations[-1]

    def holds(self, low, high):
        return any(each.address <= low and high <= each.address + each.size for each in self.allocations)

    def upload(self, target, source, size, device, stream):
        assert self.holds(target, target + size)
        ctypes.memmove(target, source, size)

    def download(self, target, source, size, device, stream):
        assert self.holds(source, source + size)
        ctypes.memmove(target, source, size)

    def finish(self, stream, device):
        pass

    def compile(self, program, facts, device):
        return Launcher(self, backends.get("reference").compile(program, facts, HOST))


class Launcher:
    def __init__(self, device, executable):
        self.device, self.executable = device, executable

    def launch(self, arguments, grid, stream):
        for view in arguments:
            if isinstance(view, View):
                assert self.device.holds(*layout.span(view))
                assert view.address % view.dtype.itemsize == 0
        self.executable.launch(arguments, grid, stream)


@pytest.fixture(autouse=True)
def device(monkeypatch):
    monkeypatch.setitem(backends._opened, "cuda", MockDevice())


VIEWS = [
    lambda a: a[:4, :6],
    lambda a: a[1:5, 1:7],
    lambda a: a[::3, ::2],
    lambda a: a[::3, 1::2],
    lambda a: a[:7:-1, :5:-1],
    lambda a: a[6:, 8:].T,
    lambda a: a.ravel()[120:].reshape(4, 6),
    lambda a: a.ravel()[:24][::-1].reshape(4, 6),
]


@pytest.mark.parametrize("target", VIEWS)
def test_views_of_one_array_give_what_numpy_gives(target):
    for source in [*VIEWS, lambda a: a[:4, 11:], lambda a: a[7, 3, ...]]:
        got = np.random.default_rng(0).standard_normal((12, 12)).astype(np.float32)
        want = got.copy()
        ops.residual_add(source(got), got[11, :6], out=target(got), backend="cuda")
        np.add(source(want), want[11, :6], out=target(want))
        np.testing.assert_array_equal(got, want)


def test_several_written_views_keep_their_aliasing_and_alignment():
    @lw.kernel
    def write(raw, even, odd, empty):
        i = lw.global_id()
        even[i] = 1
        odd[i] = raw[15 + 16 * i] + len(empty) + 2

    words = np.full(8, 9, "<i8")
    write(words.view(np.uint8)[1:], words[2::2], words[3::2], words[3:3], grid=2, backend="cuda")
    assert words.tolist() == [9, 9, 1, 3, 1, 3, 9, 9]


def test_a_device_array_stays_there_until_asked():
    host = np.arange(-3.0, 3.0).reshape(2, 3).T
    result = ops.relu(lw.asarray(host, backend="cuda"))
    np.testing.assert_array_equal(result.numpy(), np.maximum(host, 0))
    with pytest.raises(lw.ArgumentError, match=r"\.numpy\(\)"):
        np.asarray(result)
