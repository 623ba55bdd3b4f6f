"""The host code of exports for CUDA, against a mock of the driver. It must launch what the runtime in Python would."""

import ctypes
import re
import struct
import subprocess
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from support import exports
from support.exports import build, needs_gcc, run

import lanewise as lw
from lanewise import ops
from lanewise.backends.cpu import jit
from lanewise.backends.cuda import nvrtc
from lanewise.backends.cuda.backend import traits_for
from lanewise.backends.cuda.launch import CudaExecutable
from lanewise.backends.cuda.machine_code import machine_code
from lanewise.backends.cuda.target import HOPPER
from lanewise.backends.interface import Device, View
from lanewise.backends.layout import dense_strides
from lanewise.export import arena, cuda_driver
from lanewise.export.xla import Handler
from lanewise.interop import c
from lanewise.interop.ahead import Ahead
from lanewise.runtime import backends
from lanewise.runtime.call.call import Call
from lanewise.runtime.plan.steps import Compute, Launch, Region

pytestmark = needs_gcc
STREAM, CAPTURING, TEMPORARIES, GPU = 0x5001, 0x5002, 1 << 42, Device("cuda")


class Mock:
    def __init__(self, folder):
        self.folder, library = folder, folder / "libcuda.so.1"
        subprocess.run(["gcc", "-shared", "-fPIC", Path(__file__).with_name("mock_cuda.c"), "-o", library], check=True)
        # Under another name, so that nothing in this process takes it for the driver.
        (folder / "mock.so").write_bytes(library.read_bytes())
        self.encode = ctypes.CDLL(str(folder / "mock.so")).cuTensorMapEncodeTiled

    def calls(self, made, *calls, **settings):
        """The lines that it prints, as lists of words, with a line for the status of each call."""
        body = "".join(f'printf("status %d\\n", {made.name}({each}));' for each in calls)
        program = build(made.object.parent, f"#define P (void *)\nint main(void) {{ {body} }}", made)
        settings = {f"MOCK_{name.upper()}": str(value) for name, value in settings.items()}
        lines = run(program, LD_LIBRARY_PATH=str(self.folder), **settings).decode().splitlines()
        return [line.split() for line in lines]

    def in_python(self, specialization, values, grid):
        """What `CudaExecutable` queues: the entry, the sizes, the words, and how many of those are tensor maps'."""
        values, facts = specialization.describe(values, grid)
        source, queued = machine_code(specialization.validated, facts, 90, HOPPER)[0], []
        driver = SimpleNamespace(raw=(None, None), encode_tensor_map=self.encode)
        gpu = type("Gpu", (), {"driver": driver, "units": 132, "current": lambda _: nullcontext()})()
        faults = SimpleNamespace(address=0, register=lambda _: 0, collect=lambda _: None)
        executable = CudaExecutable(gpu, 0, source, specialization.program, faults)
        executable._queue = lambda block, sizes, _: queued.append((sizes, block))
        executable.launch(values, grid, STREAM)
        return [(source, [*struct.unpack("7I", sizes)], [*memoryview(block).cast("Q")]) for sizes, block in queued]

    def assert_launches(self, made, calls, expected):
        words = " ".join(str(len(block)) for *_, block in expected)
        maps = " ".join(str(16 * len(source.tensor_maps)) for source, *_ in expected)
        lines = self.calls(made, *calls, words=words, maps=maps)
        assert statuses(lines) == [exports.OK] * len(calls)
        for line, (source, sizes, block) in zip(only("launch", lines), expected, strict=True):
            numbers = list(map(int, line[1:]))
            numbers[12:14] = [0, 0] if source.reports else numbers[12:14]
            assert (line[0], numbers) == (source.entry, [STREAM, *sizes, *block])
        return lines


def only(kind, lines):
    return [line[1:] for line in lines if line[0] == kind]


def statuses(lines):
    return [int(status) for (status,) in only("status", lines)]


@pytest.fixture(scope="module")
def mock(tmp_path_factory):
    try:
        nvrtc.version()
    except lw.BackendError:
        pytest.skip("needs NVRTC")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(c, "_gpu", lambda _: c.Gpu(90, HOPPER, 132))
        yield Mock(tmp_path_factory.mktemp("driver"))


def test_the_driver_has_these_names_and_numbers():
    api = pytest.importorskip("cuda.bindings.driver")
    assert all(hasattr(api, name.removesuffix("_v2")) for name in cuda_driver.FUNCTIONS)
    assert (api.CUresult.CUDA_ERROR_OUT_OF_MEMORY, api.CUresult.CUDA_ERROR_NO_BINARY_FOR_GPU) == (2, 209)
    assert api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES == 8
    assert api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD == 4
    assert api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED == api.CU_MEMHOSTALLOC_DEVICEMAP == 2
    properties = api.CUmemPoolProps()
    properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type, properties.location.id = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, 3
    assert ctypes.string_at(properties.getPtr(), 88) == struct.pack("4i72x", 1, 0, 1, 3)


TABLE = np.arange(512, dtype=np.float32)


def test_a_plan_with_tensor_maps_constants_and_temporaries(tmp_path, mock):
    @lw.fuse
    def f(x, w, gain):
        return ops.softmax((x @ w.T).astype(np.float32) * gain + TABLE) * np.arange(512, dtype=np.int8)[::-1].copy()

    args = np.zeros((1024, 256), ml_dtypes.bfloat16), np.zeros((512, 256), ml_dtypes.bfloat16), 0.3
    made, ahead = lw.export(f, *args, path=tmp_path, backend="cuda"), Ahead(f, args)
    plan, expected = ahead.plan(traits_for(132, HOPPER)), []
    offsets, size = arena.lay_out(plan, plan.returned, ())
    values = {k: TEMPORARIES + offset for k, offset in offsets.items()}
    values |= {k: n << 36 for n, k in enumerate([3, *plan.constants], 1)}
    values |= {0: 1 << 30, 1: 2 << 30, 2: ahead.arguments.values[2], plan.results[0].number: 3 << 30}
    for step in plan.steps:
        given = [
            x.at(values[x.number], GPU) if isinstance(x, Region) else x if isinstance(x, int) else values[x.number]
            for x in step.operands
        ]
        if isinstance(step, Compute):
            values[step.result] = step.function(*given)
        expected += mock.in_python(step.specialization, given, step.grid) if isinstance(step, Launch) else []
    assert size and any(source.tensor_maps for source, *_ in expected)
    call = f"P {1 << 30}, P {2 << 30}, 0.3, P {3 << 30}, P {STREAM}"
    lines = mock.assert_launches(made, [call, call], expected * 2)
    assert len(only("load", lines)) == len(expected)
    assert only("upload", lines)[0] == [str(1 << 36), str(0x5009), TABLE.tobytes().hex()]
    assert only("allocate", lines) == [[str(size), str(STREAM)]] * 2 and len(only("free", lines)) == 2
    assert [str(STREAM)] not in only("wait", lines)
    dynamic = [[x.entry, "8", str(x.dynamic_bytes)] for x, *_ in expected if x.dynamic_bytes]
    assert only("attribute", lines) == dynamic
    failed = mock.calls(made, call, fail="cuMemAllocFromPoolAsync", error=2)
    assert statuses(failed) == [exports.OUT_OF_MEMORY] and not only("launch", failed)


@lw.kernel
def scale(x, out):
    k = lw.global_id(2), lw.global_id(1), lw.global_id(0)
    out[k] = x[k] * 2


@lw.kernel(workgroup_size=128)
def multiply(x, out):
    corner = lw.group_id(0) * 64, 0
    tile = lw.tile_load(x, corner, (64, 64))
    lw.tile_store(out, corner, lw.tile_dot(tile, tile.T))


@pytest.mark.sample(1)
@pytest.mark.parametrize("kernel", [scale, multiply])
def test_a_kernels_launches_follow_its_grid(tmp_path, mock, kernel):
    shapes = [(64, 64), (6400, 72)]
    if kernel is scale:
        sides = [1, 8, 16, 24, 40, 136, 1000, 4096]
        shapes = [(z, y, x) for x in sides[1:] for y in (1, 3, 7, 700) for z in (1, 2, 100)] + [(1, 70_000 * 32, 8)]
    example = np.zeros([64] * len(shapes[0]), np.float16)
    made = lw.export(kernel, example, example, path=tmp_path, backend="cuda")
    specialization, calls, expected = kernel._specialize(Call(kernel._signature, (example, example)), None), [], []
    for shape in shapes:
        grid = shape[::-1] if kernel is scale else (shape[0] * 2, 1, 1)
        views = [View(k << 40, lw.f16, shape, dense_strides(shape), GPU, True, None) for k in (1, 2)]
        expected += mock.in_python(specialization, views, grid)
        sizes = ", ".join(map(str, shape))
        calls.append(f"P {1 << 40}, {sizes}, P {2 << 40}, {sizes}, {', '.join(map(str, grid))}, P {STREAM}")
    mock.assert_launches(made, calls, expected)


@pytest.fixture(scope="module")
def gather(tmp_path_factory, mock):
    args = np.zeros(4), np.zeros(4, np.int64)
    made = lw.export(lambda x, k: x[k], *args, path=tmp_path_factory.mktemp("gather") / "take", backend="cuda")
    return lambda *streams, x=256, **settings: mock.calls(
        made, *(f"P {x}, P 512, P 1024, P {stream}" for stream in streams), **settings
    )


def test_a_fault_is_the_calls_own_status(gather):
    assert statuses(lines := gather(0, STREAM)) == [exports.OK] * 2 and only("wait", lines) == [["0"], [str(STREAM)]]
    assert statuses(gather(STREAM, STREAM, fault=1)) == [exports.OUT_OF_BOUNDS] * 2
    lines = gather(CAPTURING, STREAM, fault=1)
    assert statuses(lines) == [exports.OK, exports.OUT_OF_BOUNDS] and len(only("launch", lines)) == 1


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("call", "error", "status"),
    [
        ("cuInit", 100, exports.DRIVER),
        ("cuModuleLoadData", 209, exports.UNSUPPORTED),
        ("cuMemHostAlloc", 2, exports.OUT_OF_MEMORY),
        ("cuLaunchKernelEx", 701, exports.DRIVER),
        ("cuStreamSynchronize", 700, exports.DRIVER),
    ],
)
def test_the_drivers_errors(gather, call, error, status):
    assert statuses(gather(STREAM, STREAM, fail=call, error=error)) == [status] * 2


def test_an_array_that_is_not_aligned_is_copied(gather):
    lines = gather(STREAM, x=264)
    assert only("copy", lines) == [list(map(str, (TEMPORARIES, 264, 32, STREAM)))] and only("free", lines)


@pytest.mark.sample(0)
def test_a_loop_that_reads_the_device(tmp_path, mock):
    def halve(x):
        while x[0] > 1:
            x *= 0.5

    made = lw.export(halve, np.ones(4), path=tmp_path, backend="cuda")
    lines = mock.calls(made, f"P 256, P {STREAM}", f"P 256, P {CAPTURING}", reads=3)
    assert statuses(lines) == [exports.OK, exports.CAPTURING] and len(only("download", lines)) == 4
    assert len(only("allocate", lines)) == len(only("free", lines))


XLA_CALL = """
#include "xla/ffi/api/c_api.h"
XLA_FFI_Handler handle;
int64_t no_words(void) { return 0; }
extern int64_t (*explain)(void);
XLA_FFI_Error *get_stream(XLA_FFI_Stream_Get_Args *args) {
    REQUIRE(args->struct_size == XLA_FFI_Stream_Get_Args_STRUCT_SIZE && args->ctx == (void *)77);
    args->stream = (void *)0x5001;
    return NULL;
}
XLA_FFI_Error *create_error(XLA_FFI_Error_Create_Args *args) {
    REQUIRE(args->struct_size == XLA_FFI_Error_Create_Args_STRUCT_SIZE);
    REQUIRE(args->errc == XLA_FFI_Error_Code_OUT_OF_RANGE);
    return (XLA_FFI_Error *)args->message;
}
int main(void) {
    XLA_FFI_Api api = {.XLA_FFI_Stream_Get = get_stream, .XLA_FFI_Error_Create = create_error};
    XLA_FFI_Buffer buffers[4];
    void *all[4];
    for (uint64_t k = 0; k < 4; k++) buffers[k].data = (void *)((k + 1) << 30), all[k] = buffers + k;
    XLA_FFI_Array scalars = {XLA_FFI_DataType_U64, 1, (uint64_t[]){0}};
    XLA_FFI_CallFrame frame = {.api = &api, .ctx = (void *)77, .args.args = all, .rets.rets = all + 2};
    frame.attrs.attrs = (void *[]){&scalars};
    explain = no_words;
    char *message = (char *)handle(&frame);
    printf("error %s\\n", message ? message : "");
}
"""


@pytest.mark.sample(0)
def test_xlas_call_on_a_gpu(tmp_path, mock, monkeypatch):
    """The call frame is built from XLA's own header."""
    jax, texts = pytest.importorskip("jax"), []
    gpu = SimpleNamespace(current_device=lambda: GPU, traits=lambda _: traits_for(132, HOPPER), memory="cpu")
    gpu.compiles_for = lambda _: (90, HOPPER, 132)
    monkeypatch.setitem(backends._opened, "cuda", gpu)
    monkeypatch.setattr(Handler, "load", lambda self: texts.append(self._text) or 1)
    monkeypatch.setattr(jax.ffi, "register_ffi_target", lambda *_: None)
    traced = jax.jit(lw.fuse(lambda x, k: np.cumsum(x)[k])).trace(np.zeros(99, np.float32), np.zeros(5, np.int32))
    assert re.search(
        r"custom_call @lanewise_.*-> \(tensor<5xf32>, tensor<\d+xui8>\)",
        traced.lower(lowering_platforms=("cuda",)).as_text(),
    )
    (tmp_path / "handler.o").write_bytes(jit.linkable_object(texts[0], {}, jit.current_target()))
    program = build(tmp_path, XLA_CALL, flags=[tmp_path / "handler.o", f"-I{jax.ffi.include_dir()}"])
    lines = run(program, LD_LIBRARY_PATH=str(mock.folder), MOCK_WORDS="14 14 14 14").decode().splitlines()
    launches = only("launch", lines := [line.split() for line in lines])
    assert {each[1] for each in launches} == {str(STREAM)} and only("error", lines) == [[]]
    assert str(1 << 30) in launches[0] and not only("allocate", lines)
    assert b"outside" in run(program, LD_LIBRARY_PATH=str(mock.folder), MOCK_FAULT="1")
