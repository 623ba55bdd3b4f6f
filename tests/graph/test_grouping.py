"""How many kernels a function becomes, what `explain` says of them, and how much memory they take."""

import tracemalloc

import numpy as np
import pytest
from support.fusion import assert_as_numpy, assert_same, normal, whole

import lanewise as lw
from lanewise import ops
from lanewise.ir import limits, walk


def row_sum(x):
    return x.sum(axis=-1, keepdims=True)


def dependent(x, w):
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted * w - row_sum(shifted), (shifted + row_sum(shifted)).min(axis=-1)


ONE_KERNEL = {
    "a chain": lambda x, w: abs(x * w - 3) / 4 + x,
    "views in a chain": lambda x, w: (x[:, ::-1] * w).T[1:] + x.T[:-1],
    "a map into a reduction": lambda x, w: (x * w).sum(axis=1),
    "a map out of a reduction": lambda x, w: x.sum(axis=1) * 2 + x[:, 0],
    "back into the rows": lambda x, w: x * w - row_sum(x),
    "reductions side by side": lambda x, w: (x.sum(axis=1), x.max(axis=1), (x * w).argmin(axis=1)),
    "dependent reductions": dependent,
    "outputs of different shapes": lambda x, w: (x + w, row_sum(x + w), (x + w) * row_sum(x + w)),
    "one value twice": lambda x, w: (x + w, x + w),
    "down the columns": lambda x, w: x - x.max(axis=0) * w,
    "groups within rows": lambda x, w: (x.reshape(-1, 8) - row_sum(x.reshape(-1, 8))).reshape(x.shape) * w,
    "a whole array": lambda x, w: x - x.max(),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
@pytest.mark.sample(host=10)
def test_one_kernel(name, backend):
    assert_as_numpy(ONE_KERNEL[name], whole(20, 48), whole(48, seed=1), backend=backend, kernels=1)


@pytest.mark.sample(host=2)
def test_the_librarys_ops_fuse_with_a_users_code(backend):
    @lw.elementwise
    def mish(x):
        return x * lw.tanh(lw.log1p(lw.exp(x)))

    @lw.fuse
    def block(x, residual, weight):
        h = ops.residual_add(residual, mish(x))
        return h, ops.rms_norm(h, weight)

    args = *normal(2, 9, 200), normal(200, seed=1)
    h = ops.residual_add(args[1], mish(args[0], backend=backend), backend=backend)
    assert_same(block(*args, backend=backend), (h, ops.rms_norm(h, args[2], backend=backend)))
    (kernel,) = block.explain(*args, backend=backend).kernels
    assert kernel.reads == ("x f32[9, 200]", "residual f32[9, 200]", "weight f32[200]")
    assert kernel.writes == ("out[0] f32[9, 200]", "out[1] f32[9, 200]")
    assert all(name in str(kernel) for name in ("mish", "residual_add", "rms_norm"))
    assert lw.validate(kernel.program) == []


def test_column_sums_share_the_row_kernel(backend):
    def gradients(x, g):
        return g - row_sum(g * x), (g * x).sum(axis=0), g.sum(axis=0)

    first, *rest = assert_as_numpy(gradients, *whole(2, 700, 70), backend=backend, kernels=2).kernels
    assert "sums down the columns" in first.schedule
    assert all(name.startswith("temporary") for kernel in rest for name in kernel.reads)


BOUNDARIES = {
    "used outside the rows that they come from": (lambda x: x - row_sum(x) - x.sum(axis=0), (20, 80)),
    "partial results must be there first": (lambda x: x.sum(axis=0), (2000, 48)),
    "reshaped in a way that its strides cannot express": (lambda x: x.T.reshape(5, 7)[:, 1:] + 1, (5, 7)),
    "it ranges over 48 elements, and the kernel before it over 960": (lambda x: (x[0] + 1, x * 2), (20, 48)),
}


@pytest.mark.parametrize("reason", BOUNDARIES)
def test_each_boundary_has_its_reason(reason, backend):
    function, shape = BOUNDARIES[reason]
    plan = assert_as_numpy(function, whole(*shape), backend=backend, kernels=2)
    assert not plan.kernels[0].reasons
    assert reason in str(plan.kernels[1])
    assert str(plan).startswith(f"<lambda>: 2 kernels on {backend}\n")


def test_explain_runs_nothing():
    x = whole(5)
    lw.fuse(lambda x: x + 1).explain(x, out=x)
    assert_same(x, whole(5))


def test_unused_work_is_dropped():
    (kernel,) = lw.fuse(lambda x, y: [x + 1, y.sum()][0]).explain(whole(5), whole(9)).kernels
    assert kernel.reads == ("x f32[5]",)


def assert_within_limits(plan):
    assert all(sum(1 for _ in walk(kernel.program.body)) < limits.INSTRUCTIONS // 2 for kernel in plan.kernels)


@pytest.mark.sample(0)
def test_a_chain_of_5000_operations():
    def chain(x):
        for k in range(2500):
            x = (x ^ k) * 3
        return x

    plan = assert_as_numpy(chain, whole(100, dtype=np.int32), backend="cpu")
    assert len(plan.kernels) <= 3
    assert_within_limits(plan)


def test_a_long_chain_of_reductions():
    def chain(x):
        for _ in [0] * 60:
            x = x * 3 - x.max(axis=1, keepdims=True)
        return x

    plan = assert_as_numpy(chain, whole(3, 300, dtype=np.int32), backend="reference")
    assert "too long to compile quickly" in str(plan)
    assert len(plan.kernels) < 20
    assert_within_limits(plan)


def test_many_passes_over_a_long_row():
    @lw.fuse
    def chain(x):
        for _ in range(20):
            x = ops.softmax(x) * 3
        return x

    assert_within_limits(chain.explain(normal(2, 100_008), backend="reference"))


def test_math_functions_count_as_the_code_that_they_become():
    @lw.fuse
    def chain(x):
        for _ in [0] * 1000:
            x = np.sin(x)
        return x

    assert 4 <= len(chain.explain(normal(10)).kernels) <= 20


@pytest.mark.sample(0)
def test_a_chain_of_5000_views():
    def chain(x):
        for _ in range(2500):
            x = x.T[::-1]
        return x + 1

    assert_as_numpy(chain, whole(3, 4), backend="debug", kernels=1)


def test_an_iterated_stencil():
    def smooth(x):
        for _ in range(40):
            x = x[1:-1, 1:-1] + x[2:, 1:-1] - x[:-2, 1:-1] + x[1:-1, 2:] - x[1:-1, :-2]
        return x

    plan = assert_as_numpy(smooth, whole(90, 100, dtype=np.int32), backend="debug")
    assert "would be computed again for each" in str(plan)
    assert len(plan.kernels) <= 20
    assert_within_limits(plan)


def test_hundreds_of_inputs_and_outputs():
    arrays = list(whole(300, 20))
    assert_as_numpy(lambda xs: [sum(xs), *(x * 2 for x in xs)], arrays, backend="reference")


def peak_bytes(function, *args, **kwargs):
    function(*args, backend="cpu", **kwargs)
    tracemalloc.start()
    try:
        function(*args, backend="cpu", **kwargs)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_peak_memory_is_the_outputs_and_partial_sums():
    x, w = whole(2048, 512), whole(512)
    assert x.nbytes <= peak_bytes(lw.fuse(dependent), x, w) < 1.05 * x.nbytes
    assert peak_bytes(lw.fuse(lambda x: (x * x).sum(axis=0)), x) < 0.05 * x.nbytes
    assert peak_bytes(lw.fuse(lambda x: x - row_sum(x * x)), x, out=np.empty_like(x)) < 0.05 * x.nbytes
    assert peak_bytes(lw.fuse(lambda x: x - x.max(axis=1, keepdims=True)), x, out=x) < 0.05 * x.nbytes


def test_a_temporary_is_freed_after_its_last_reader():
    @lw.fuse
    def shuffled(x):
        for _ in range(8):
            x = x.T.reshape(x.shape) + 1
        return x

    x = whole(511, 513)
    assert len(shuffled.explain(x).kernels) >= 4
    assert peak_bytes(shuffled, x) < 3.1 * x.nbytes
