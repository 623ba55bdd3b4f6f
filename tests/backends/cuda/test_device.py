"""The driver's side: streams, threads, graphs, limits and errors."""

import ctypes
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lanewise.analysis.facts import Facts
from lanewise.backends import cuda
from lanewise.backends.interface import Device, View
from lanewise.errors import ArgumentError, BackendError
from lanewise.ir import Builder
from lanewise.ir.types import f32, i32, index, u8
from lanewise.validate import check

pytestmark = pytest.mark.gpu
GPU = Device("cuda")


@pytest.fixture(scope="module")
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    return module


def compiled(b, facts=Facts.typical):
    program = b.finish()
    return cuda.open().compile(check(program), facts(program), GPU)


def view(tensor, dtype):
    return View(tensor.data_ptr(), dtype, tuple(tensor.shape), tensor.stride(), GPU, True, tensor)


def counter(dtype=i32, ndim=1, workgroup_size=1, barrier=False, facts=Facts.typical):
    """A kernel that adds one to each invocation's element."""
    b = Builder("count", workgroup_size)
    x, place = b.buffer("x", dtype, ndim=ndim), [b.global_id(axis) for axis in reversed(range(ndim))]
    if barrier:
        b.barrier()
    b.store(x, place, b.cast(b.op("add", b.cast(b.load(x, place), i32), b.const(1, i32)), dtype))
    return compiled(b, facts)


@pytest.mark.parametrize("barrier", [False, True])
@pytest.mark.parametrize("grid", [(4, 5_000_000, 1), (4, 1, 128 * 66_000), (64, 3, 128)])
def test_long_outer_axes(torch, grid, barrier):
    x = torch.zeros(grid[::-1], dtype=torch.int32, device="cuda")
    counter(ndim=3, workgroup_size=(2, 1, min(grid[2], 128)), barrier=barrier).launch([view(x, i32)], grid, 0)
    assert bool((x == 1).all())


@pytest.mark.parametrize(("size", "barrier"), [(2**32 + 21, False), (2**31 + 5, True)])
def test_past_32_bits(torch, size, barrier):
    if torch.cuda.mem_get_info()[0] < 3 * size:
        pytest.skip("needs more GPU memory")
    x = torch.zeros(size + 1, dtype=torch.uint8, device="cuda")
    kernel = counter(u8, barrier=barrier, facts=lambda program: Facts.typical(program)._replace(small=False))
    kernel.launch([view(x, u8)], (size, 1, 1), 0)
    assert (int(x[:-1].min()), int(x[:-1].max()), int(x[-1])) == (1, 1, 0)


def test_any_thread_may_launch_and_keeps_its_context(torch):
    from cuda.bindings import driver

    kernel, rows = counter(), torch.zeros(8, 1000, dtype=torch.int32, device="cuda")

    def work(argument):
        for _ in range(50):
            kernel.launch([argument], (1000, 1, 1), 0)
        return int(driver.cuCtxGetCurrent()[1])

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(work, [view(row, i32) for row in rows])) == {0}
    assert bool((rows == 50).all())


def test_a_graph_captures_a_first_call(torch):
    x, graph = torch.zeros(100, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counter().launch([view(x, i32)], (100, 1, 1), torch.cuda.current_stream().cuda_stream)
    for _ in range(3):
        graph.replay()
    assert x.tolist() == [3] * 100


def test_one_stream_waits_for_another(torch):
    kernel, backend = counter(), cuda.open()
    x, slow, ours = torch.zeros(4, dtype=torch.int32, device="cuda"), torch.cuda.Stream(), torch.cuda.Stream()
    x.fill_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(slow):
        torch.cuda._sleep(200_000_000)
        x.fill_(5)
    backend.wait_for(ours.cuda_stream, slow.cuda_stream, GPU)
    kernel.launch([view(x, i32)], (4, 1, 1), ours.cuda_stream)
    torch.cuda.synchronize()
    assert x.tolist() == [6] * 4


def test_shared_memory_past_48_kib(torch):
    b = Builder("far", 64)
    out, tile = b.buffer("out", i32), b.shared("tile", i32, 15_000)
    b.store(tile, b.op("sub", b.const(14_999, index), b.local_id()), b.cast(b.local_id(), i32))
    b.barrier()
    b.store(out, b.local_id(), b.load(tile, b.op("add", b.local_id(), b.const(15_000 - 64, index))))
    x = torch.zeros(64, dtype=torch.int32, device="cuda")
    compiled(b).launch([view(x, i32)], (64, 1, 1), 0)
    assert x.tolist() == list(range(63, -1, -1))


def test_atomic_add_keeps_subnormals(torch):
    b = Builder("accumulate")
    total, x = b.buffer("total", f32), b.buffer("x", f32)
    b.atomic("add", total, b.global_id(), b.load(x, b.global_id()))
    values = np.float32([0, 1e-45, -3e-39, 1.2e-38, -1.3e-38, 2.0**-101, 2.0**-100, -(2.0**-100), 1])
    left, right = (np.ravel(side) for side in np.meshgrid(values, values))
    sums, addends = torch.from_numpy(left).cuda(), torch.from_numpy(right).cuda()
    compiled(b).launch([view(sums, f32), view(addends, f32)], (len(left), 1, 1), 0)
    assert sums.cpu().numpy().tobytes() == (left + right).tobytes()


def test_addresses_and_devices():
    backend, host = cuda.open(), ctypes.c_int()
    memory = backend.allocate(100, GPU, 0)
    assert memory.address % 256 == 0 and backend.device_of(memory.address + 8) == GPU
    assert backend.describe()[0].startswith("cuda:0") and backend.traits(GPU).units > 0
    with pytest.raises(ArgumentError, match="does not know"):
        backend.device_of(ctypes.addressof(host))
    with pytest.raises(BackendError, match="no GPU cuda:99"):
        backend.traits(Device("cuda", 99))
    with pytest.raises(BackendError, match="free some GPU memory"):
        backend.allocate(2**42, GPU, 0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_told_to_spawn():
    backend = cuda.open()
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if child == 0:
        status = 1
        try:
            backend.allocate(8, GPU, 0)
        except BackendError as error:
            status = 0 if "spawn" in error.fix else 2
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_too_much_shared_memory_is_refused(monkeypatch):
    backend, b = cuda.open(), Builder("greedy")
    monkeypatch.setattr(backend._driver.gpu(0), "shared_bytes", 64 * 1024)
    b.store(b.buffer("out", i32), b.global_id(), b.load(b.shared("tile", i32, 20_000), b.local_id()))
    program = b.finish()
    with pytest.raises(BackendError, match=r"greedy needs 80,000 bytes.*65,536"):
        backend.compile(check(program), Facts.typical(program), GPU)
