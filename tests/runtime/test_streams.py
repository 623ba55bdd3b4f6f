"""The order of work and of freeing among streams, on a driver that runs everything as late as it may."""

import pickle
import sys
import types

import numpy as np
import pytest
from support.lazy_gpu import CAPACITY, FakeCuPy, LazyBackend, LazyDriver

import lanewise as lw
from lanewise.backends.cuda import nvrtc
from lanewise.graph.fusion import call_steps
from lanewise.runtime import backends
from lanewise.runtime.arrays import dlpack
from lanewise.runtime.kernels import copying

SIDE = 1000


@pytest.fixture
def driver(monkeypatch):
    lazy = LazyDriver(pytest.importorskip("cuda.bindings.driver"))
    nvrtc.version()  # Its module must load beside the real driver's.
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "cuda.bindings.driver", lazy)
        backend = LazyBackend()
    monkeypatch.setitem(backends._opened, "cuda", backend)
    monkeypatch.setattr(lw.Array, "_copy_kernel", lw.kernel(copying.copy_elements))
    return lazy


@pytest.fixture
def cupy(monkeypatch, driver):
    monkeypatch.setitem(sys.modules, "cupy", fake := FakeCuPy())
    fake.stream = SIDE
    return fake


@pytest.fixture
def add():
    """A new function, because one that is shared would remember the mock's launches."""
    return lw.elementwise(lambda a, b: a + b)


@pytest.fixture
def add_into():
    @lw.kernel
    def add_into(x, total):
        i = lw.global_id()
        total[i] += x[i]

    return add_into


def ones():
    return lw.asarray(np.ones(8, np.float32), backend="cuda")


def filled_later(driver, value):
    host = np.zeros(8, np.float32)
    driver.queue(SIDE, lambda: host.fill(value))
    return host


def test_our_array_on_a_side_stream_is_read_and_freed_after_the_kernel(driver, cupy, add, add_into):
    for k in range(3):
        total = lw.zeros(8, lw.f32, backend="cuda")
        x = cupy.asarray(filled_later(driver, k))
        add_into(x, total, grid=8)
        assert total.numpy().tolist() == [k] * 8
        result = add(x, ones())
        driver.cuCtxSynchronize()
        assert type(result) is cupy.ndarray and result.host.tolist() == [k + 1] * 8
    assert backends.get("cuda").full_launches == 2  # The others were replays.


def test_one_library_stays_on_its_stream(driver, cupy, add):
    x = np.arange(24.0).reshape(2, 3, 4).transpose(1, 2, 0)
    results = [add(cupy.asarray(x), 1.0) for _ in range(2)]
    assert [stream for stream, queue in driver.queues.items() if queue] == [SIDE]
    driver.cuStreamSynchronize(SIDE)
    for result in results:
        np.testing.assert_array_equal(result.host, x + 1)


def test_a_captured_stream_waits_for_nothing_outside(driver, cupy, add_into):
    x, total = ones(), cupy.asarray(np.zeros(8, np.float32))
    driver.capturing.add(SIDE)
    add_into(x, total, grid=8)
    assert len(driver.queues[SIDE]) == 1


def test_adopted_memory_is_waited_for_and_given_back_after_the_kernels(driver, cupy, add):
    host = filled_later(driver, 5)
    adopted = lw.asarray(cupy.asarray(host))
    result = add(adopted, 1.0)
    del adopted
    host.fill(-1)
    assert result.numpy().tolist() == [6] * 8


def test_a_hand_written_step_may_give_an_array_of_another_stream(driver, cupy, monkeypatch):
    monkeypatch.setattr(call_steps, "copy_kernel", lw.kernel(call_steps.copy_kernel.__wrapped__))
    step = lw.custom_vjp(lambda x: ones(), lambda gradient, x: gradient)
    result = lw.fuse(lambda x: step(x) + x)(cupy.asarray(filled_later(driver, 5)))
    driver.cuCtxSynchronize()
    assert result.host.tolist() == [6] * 8


def interface(host, **changes):
    return types.SimpleNamespace(__cuda_array_interface__=host.__array_interface__ | changes)


def test_the_cuda_array_interface(driver, add, add_into):
    result = add(interface(filled_later(driver, 5), stream=SIDE), 1.0)
    assert result.device == "cuda:0" and result.numpy().tolist() == [6] * 8
    total = np.zeros(16, np.float32)
    add_into(result, interface(total[::-2], version=2), grid=8)
    assert total.tolist() == [0, 6] * 8
    refused = {"read-only": {"data": (total.ctypes.data, True)}, "mask": {"mask": total}, "stream": {"stream": 0}}
    refused |= {"whole elements": {"strides": (6,)}, "swapped": {"typestr": ">f4"}, "dtype": {"typestr": "<U1"}}
    for message, change in refused.items():
        with pytest.raises(lw.ArgumentError, match=message):
            add_into(result, interface(total, **change), grid=8)


def test_a_device_exporter_is_told_the_stream_and_outlives_the_kernel(driver, add):
    class Producer:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream):
            assert stream == 1
            return ones().__dlpack__(stream=stream)

    result = add(Producer(), 1.0)
    assert driver.done[0] == len(driver.queues[0])
    assert result.numpy().tolist() == [2] * 8
    lw.synchronize()
    assert len(driver.live) == 1


def test_exported_memory_is_ready_on_the_consumers_stream_and_outlives_its_work(driver, add):
    capsule, seen = add(ones(), 1.0)[2:].__dlpack__(stream=SIDE, max_version=(1, 0)), []
    tensor, _ = dlpack._contents(capsule)
    assert (tensor.device_type, tensor.shape[0]) == (2, 6)
    memory = np.ctypeslib.as_array((np.ctypeslib.as_ctypes_type(np.float32) * 6).from_address(tensor.data))
    driver.queue(SIDE, lambda: seen.extend(memory))
    del capsule
    lw.synchronize()
    assert seen == [2] * 6 and not driver.live


def test_running_out_of_memory_trims_the_pool_and_is_survived(driver, cupy, add):
    x = cupy.asarray(np.ones(8, np.float32))
    add(x, ones())
    driver.cuCtxSynchronize()
    cupy.room = 0
    with pytest.raises(lw.BackendError, match="cuda:0 is out of memory"):
        add(x, ones())
    assert driver.trims == 1
    with pytest.raises(lw.BackendError, match="free some GPU memory"):
        lw.empty(2**70, lw.u8, backend="cuda")
    assert lw.empty(CAPACITY // 8, lw.u8, backend="cuda").__cuda_array_interface__["stream"] == 1
    assert len(lw.empty(CAPACITY - 1000, lw.u8, backend="cuda")) == CAPACITY - 1000  # It needs the exported one's.


def test_two_gpus_are_both_named(cupy, add):
    far = cupy.asarray(np.ones(8, np.float32))
    far.data.device_id = 1
    with pytest.raises(lw.ArgumentError, match="`a` is on cuda:0, but `b` is on cuda:1"):
        add(ones(), far)


def test_an_old_cupy_has_no_bf16(cupy):
    cupy.__version__ = "13.6.0"
    with pytest.raises(lw.ArgumentError, match="CuPy 14"):
        lw.elementwise(lambda x: lw.bf16(x))(cupy.asarray(np.ones(8, np.float32)))


def test_device_arrays_are_copied_and_pickled(driver):
    host = np.arange(24, dtype=np.int16).reshape(4, 6)
    x = lw.asarray(host, backend="cuda")[::-1, 1::2].T
    for same in (x.contiguous(), pickle.loads(pickle.dumps(x)), x.reshape(-1).reshape(3, 4)):
        assert same.device == "cuda:0"
        np.testing.assert_array_equal(same.numpy(), host[::-1, 1::2].T)
    np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), host[::-1, 1::2].T)


def test_a_small_block_is_used_again_in_stream_order_unless_it_was_exported(driver, add):
    x = ones()
    for _ in range(20):
        x = add(x, 1.0)
    assert len(driver.blocks) == 2 and x.tolist() == [21] * 8
    address = x.__cuda_array_interface__["data"][0]
    del x
    assert address not in [each._view.address for each in (ones(), ones())]
    many = [lw.empty(CAPACITY >> 11, lw.u8, backend="cuda") for _ in range(100)]
    del many
    assert sum(driver.live.values()) <= CAPACITY // 64 + 256
    lw.synchronize()
    assert not driver.live
