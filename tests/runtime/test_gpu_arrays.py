"""CuPy, PyTorch and `lw.Array` together on a GPU: streams, exports and running out of memory."""

import types

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops

pytestmark = pytest.mark.gpu
HOST = np.arange(-12, 12, dtype=np.float32).reshape(2, 3, 4)
SIZE, CYCLES = 1024, 40_000_000


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch for CUDA")
    return torch


@pytest.fixture(params=["torch", "cupy"])
def side(request):
    """Enters a side stream, and gives what makes an array there that gets its value only after a delay."""
    library = request.getfixturevalue(request.param)
    if request.param == "torch":
        stream, delay = library.cuda.stream(library.cuda.Stream()), library.cuda._sleep
        options = {"device": "cuda"}
    else:
        body = "for (long long start = clock64(); clock64() - start < cycles;) {}"
        spin = library.RawKernel(f'extern "C" __global__ void spin(long long cycles) {{ {body} }}', "spin")
        stream, delay = library.cuda.Stream(non_blocking=True), lambda cycles: spin((1,), (1,), (np.int64(cycles),))
        options = {}

    def late(value):
        x = library.zeros(SIZE, dtype=library.float32, **options)
        delay(CYCLES)
        x += value
        return x

    with stream:
        yield late


@lw.kernel
def add_into(x, total):
    i = lw.global_id()
    total[i] += x[i]


def ours(value):
    return lw.asarray(np.full(SIZE, value, np.float32), backend="cuda")


@pytest.mark.parametrize(
    "view", [lambda a: a, lambda a: a.transpose(1, 2, 0), lambda a: a[::-1, 1:, ::2], lambda a: a[:0]]
)
def test_cupy_arrays_come_back(cupy, view):
    for _ in range(2):
        result = ops.relu(view(cupy.asarray(HOST)))
        assert type(result) is cupy.ndarray
        np.testing.assert_array_equal(result.get(), np.maximum(view(HOST), 0), strict=True)
    assert ops.sum(cupy.asarray(HOST)).get() == -12


def test_cupy_results_are_from_its_pool_and_may_be_bf16(cupy):
    x, pool = cupy.ones(1 << 18, cupy.float32), cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        result = lw.elementwise(lambda x: lw.bf16(x + 0.5))(x)
    assert pool.used_bytes() == 1 << 19
    assert np.all(lw.asarray(ops.relu(result)).numpy().astype(np.float32) == 1.5)


def test_a_call_follows_the_current_stream(side):
    add_one = lw.elementwise(lambda x: x + 1)
    for value in (3, 4, 5):  # The first call compiles for longer than the delay, and the others are replays.
        assert add_one(side(value)).tolist() == [value + 1] * SIZE


def test_our_array_is_read_and_freed_after_a_side_stream(side):
    for value in (3, 4, 5):
        total = lw.zeros(SIZE, lw.f32, backend="cuda")
        add_into(side(value), total, grid=SIZE)
        assert total.numpy().tolist() == [value] * SIZE
        addend = ours(1)
        result = ops.residual_add(side(value), addend)
        del addend
        reuser = ours(-100)
        assert result.tolist() == [value + 1] * SIZE and reuser.numpy()[0] == -100


def test_other_protocols_are_waited_for(side):
    for value in (3, 4, 5):
        assert ops.relu(lw.asarray(side(value))).numpy().tolist() == [value] * SIZE
        x = side(value)
        protocol = {"__dlpack__": lambda _, x=x, **options: x.__dlpack__(**options)}
        bare = type("Bare", (), protocol | {"__dlpack_device__": lambda _: (2, 0)})()
        assert ops.relu(bare).numpy().tolist() == [value] * SIZE


def test_cupy_and_torch_on_streams_of_their_own(cupy, torch):
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        for value in (3, 4, 5):
            x, total = torch.zeros(SIZE, device="cuda"), cupy.ones(SIZE, cupy.float32)
            torch.cuda._sleep(CYCLES)
            add_into(x.fill_(value), total, grid=SIZE)
            assert total.tolist() == [value + 1] * SIZE
            described = types.SimpleNamespace(__cuda_array_interface__=total.__cuda_array_interface__)
            assert ops.relu(described).numpy().tolist() == [value + 1] * SIZE


def test_exports_share_memory(cupy, torch):
    x = lw.asarray(HOST, backend="cuda").T[1:]
    with torch.cuda.stream(torch.cuda.Stream()):
        shared = [torch.from_dlpack(x), cupy.from_dlpack(x), cupy.asarray(x), torch.as_tensor(x, device="cuda")]
        del x
        lw.synchronize()
        shared[0] += 1
        torch.cuda.synchronize()
    for each in shared:
        assert each.tolist() == (HOST.T[1:] + 1).tolist()
    assert torch.from_dlpack(lw.zeros((0, 3), lw.bf16, backend="cuda")).dtype == torch.bfloat16


def test_our_array_may_be_used_or_freed_during_a_capture(torch):
    x, spare, total = ours(2), ours(0), torch.zeros(SIZE, device="cuda")
    add_into(x, total, grid=SIZE)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        add_into(x, total, grid=SIZE)
        del spare
    graph.replay()
    assert total.tolist() == [4] * SIZE


@pytest.mark.parametrize("kind", ["lanewise", "torch", "cupy"])
def test_running_out_of_memory_is_survived(request, kind):
    column = lw.zeros((1 << 21, 1), lw.f32, backend="cuda")
    if kind != "lanewise":
        column = request.getfixturevalue(kind).from_dlpack(column)
    with pytest.raises(lw.BackendError, match="free some GPU memory"):
        ops.residual_add(column, column.T)
    assert lw.asarray(ops.sigmoid(column[:2])).numpy().tolist() == [[0.5], [0.5]]
