"""An adapter with WebGPU's default limits and no optional feature."""

import numpy as np
import pytest
from support.fusion import normal

import lanewise as lw
from lanewise import ops
from lanewise.backends.webgpu import WebGpuBackend
from lanewise.runtime import backends
from lanewise.testing import fuzz
from lanewise.testing.fuzz import arrays

pytestmark = pytest.mark.webgpu


@pytest.fixture(scope="module", autouse=True)
def baseline():
    try:
        backend = WebGpuBackend(baseline=True)
    except lw.BackendError as error:
        pytest.skip(str(error))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(backends._opened, "webgpu", backend)
        yield backend


@pytest.mark.parametrize("fuzzer", [fuzz, arrays], ids=["kernels", "arrays"])
@pytest.mark.sample(1)
def test_fuzzed_programs_agree_with_their_oracle(fuzzer):
    outcome = fuzzer.search(10, 0, ["webgpu"])
    assert outcome.finding is None, str(outcome.finding)
    assert len(outcome.programs) == 10


def test_positions_and_totals_are_32_bits():
    x = np.array([[3, 9, 4], [8, 1, 8]], np.int8)
    results = [op(x, axis=1, backend="webgpu") for op in (ops.argmax, ops.sum, ops.mean)]
    assert [result.dtype for result in results] == [np.int32, np.int32, np.float32]
    np.testing.assert_allclose(results, [[1, 0], [16, 17], [16 / 3, 17 / 3]], rtol=1e-6)


@pytest.mark.parametrize("op", ["reduce.argmax", "reduce.sum", "nn.cross_entropy", "nn.embedding"])
@pytest.mark.sample(1)
def test_conformance_of_ops_that_use_64_bit_integers_elsewhere(op):
    report = lw.conform(f"lanewise.{op}", "webgpu")
    assert report.passed and report.checks["oracle"] > 3, str(report)


def test_64_bit_labels_are_refused_by_name():
    logits, labels = np.zeros((2, 4), np.float32), np.array([1, 3], np.int64)
    with pytest.raises(lw.BackendError, match=r"needs i64 for `labels`.*shader-int64"):
        ops.cross_entropy(logits, labels, backend="webgpu")
    np.testing.assert_allclose(ops.cross_entropy(logits, labels.astype(np.int32), backend="webgpu"), np.log(4), 1e-6)


@pytest.mark.parametrize("columns", [4096, 16384, 70_001])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_long_rows_fit_small_workgroups(columns, dtype):
    x = normal(2, columns).astype(dtype)
    wide = x.astype(np.float64)
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(ops.layer_norm(x, backend="webgpu"), expected, atol=8 * np.finfo(dtype).eps)


def test_transposes_and_column_sums_fit_little_shared_memory():
    @lw.fuse
    def both(x, y):
        return x + y.T, ops.rms_norm(x), ops.sum(x, axis=0)

    x, y = normal(600, 8192), normal(8192, 600)
    total, _, columns = both(x, y, backend="webgpu")
    assert np.array_equal(total, x + y.T)
    np.testing.assert_allclose(columns, x.sum(0, dtype=np.float64), atol=1e-4)


def test_a_slice_of_a_buffer_too_large_to_bind():
    @lw.kernel
    def number(x):
        x[lw.global_id()] = lw.i32(lw.global_id())

    x = lw.zeros(40 << 20, lw.i32, backend="webgpu")
    number(x[-3:-8:-1], grid=5)
    assert x[-8:].numpy().tolist() == [0, 4, 3, 2, 1, 0, 0, 0]
    with pytest.raises(lw.BackendError, match=r"`x` spans 167,772,160 bytes.*maxStorageBufferBindingSize"):
        number(x, grid=5)
    with pytest.raises(lw.BackendError, match="maxBufferSize"):
        lw.empty(300 << 20, lw.u8, backend="webgpu")
