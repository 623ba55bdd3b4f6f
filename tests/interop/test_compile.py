"""Calls under torch.compile stay in one graph, and give PyTorch's results and gradients."""

import os
import subprocess
import sys
from collections import namedtuple

import pytest
import torch
import torch.nn.functional as F
from support.tensors import CALLS, assert_same_gradients, block, double
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import lanewise as lw
from lanewise import ops

Extremes = namedtuple("Extremes", "low high")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, backend=backend, fullgraph=True, **options)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.sample(2)
def test_results_and_gradients_are_pytorchs(name):
    ours, theirs, shapes = CALLS[name]
    assert_same_gradients(compiled(ours), theirs, shapes)


@pytest.mark.parametrize("compiler", ["eager", "inductor"])
@pytest.mark.sample(1)
def test_other_compilers(compiler):
    ours, theirs, _ = CALLS["fused"]
    function = compiled(ours, compiler)
    for rows in 3, 5:
        assert_same_gradients(function, theirs, [(rows, 8), (rows, 8), (8,)])


def test_structures_objects_and_types_as_arguments():
    @lw.func
    def larger(a, b):
        return lw.maximum(a, b)

    @lw.fuse
    def f(named, fn, dtype):
        x = named["x"][0]
        return {"ends": Extremes(x.min(), ops.reduce(fn, x, -1e9)), "rest": [None, ops.argmax(x), x.astype(dtype)]}

    x = torch.tensor([2.0, 7.0, -1.0])
    result = compiled(lambda x: f({"x": [x + 1]}, larger, lw.f16))(x)
    assert result["ends"] == Extremes(0, 8) and result["ends"].high == 8 and result["rest"][:2] == [None, 1]
    assert_close(result["rest"][2], (x + 1).half())


@pytest.mark.sample(0)
def test_one_graph_serves_many_sizes():
    @lw.fuse
    def flat_norm(x, weight):
        return ops.rms_norm(x, weight).reshape(-1, x.shape[-1])

    counter = CompileCounterWithBackend("aot_eager")
    function = compiled(lambda x, w: flat_norm(x, w) + 1, counter, dynamic=True)
    for batch in (2, 3), (5, 4), (7, 7), (3, 100):
        assert_same_gradients(
            function, lambda x, w: F.rms_norm(x, (8,), w, 1e-6).flatten(0, 1) + 1, [(*batch, 8), (8,)]
        )
    assert counter.frame_count == 1


ROUTINES = {
    "matmul": (ops.matmul, torch.matmul, lambda n: [(n, 6), (6, 9)]),
    "batched matmul": (ops.matmul, torch.matmul, lambda n: [(n, 2, 6), (6,)]),
    "cumsum": (lambda x: ops.cumsum(x, axis=1), lambda x: x.cumsum(1), lambda n: [(n, 6)]),
    "flat cumsum": (lambda x: ops.cumsum(x.T), lambda x: x.T.flatten().cumsum(0), lambda n: [(n, 6)]),
    "sort": (lambda x: ops.sort(x, 0), lambda x: x.sort(0).values, lambda n: [(n, 6)]),
    "argsort": (lambda x: x * ops.argsort(x), lambda x: x * x.argsort(), lambda n: [(n, 6)]),
    "top_k": (lambda x: torch.mul(*ops.top_k(x, 3)), lambda x: torch.mul(*x.topk(3)), lambda n: [(2, n)]),
}


@pytest.mark.parametrize("name", ROUTINES)
@pytest.mark.sample(2)
def test_an_op_with_kernels_of_its_own_stays_in_one_graph(name):
    ours, theirs, shapes = ROUTINES[name]
    counter = CompileCounterWithBackend("aot_eager")
    function = compiled(lambda *args: ours(*args) + 1, counter, dynamic=True)
    for size in 4, 7:
        assert_same_gradients(function, lambda *args: theirs(*args) + 1, shapes(size))
    assert counter.frame_count == 1


def test_an_op_that_waits_for_its_device_runs_between_two_graphs():
    def f(x, offsets):
        return ops.segment_sum(x + 1, offsets) - ops.compact(x, x > 1)

    assert torch.compile(f, backend="aot_eager")(torch.arange(4.0), torch.tensor([0, 1, 4])).tolist() == [-1, 6]


def test_numbers_that_change():
    x, weight = torch.randn(4, 4), torch.ones(4)
    function = compiled(lambda x, gain, axis: ops.sum(ops.powi(block(x, x, weight, gain)[0], axis + 1), axis))
    for gain, axis in (0.5, 0), (2.0, 1), (3.0, 0):
        assert_close(function(x, gain, axis), ((x + x * gain) ** (axis + 1)).sum(axis))


def test_another_function_in_the_same_place_compiles_again():
    function, x = compiled(lambda f, x: f(x)), torch.randn(5)
    assert_close([function(ops.silu, x), function(ops.relu, x)], [F.silu(x), F.relu(x)])


def test_a_fused_method_and_stop_gradient():
    class Layer(torch.nn.Module):
        gain = 3.0

        @lw.fuse
        def scaled(self, x):
            return x * self.gain

        def forward(self, x):
            return self.scaled(x) * lw.stop_gradient(x)

    assert_same_gradients(compiled(Layer()), lambda x: x * 3 * x.detach(), [(4,)])


def test_an_optimizer_step_in_place():
    ours, theirs = ([torch.full((4,), value) for value in (1.0, 0.5, 0.0, 0.0)] for _ in range(2))
    torch.compile(lambda *state: ops.adamw_step(*state, step=1), backend="aot_eager")(*ours)
    theirs[0].grad = theirs[1]
    torch.optim.AdamW(theirs[:1]).step()
    assert_close(ours[0], theirs[0])


def test_a_list_of_tensors_is_not_an_array():
    with pytest.raises(Exception, match=r"torch\.stack"):
        compiled(lambda x: ops.relu([x, x]))(torch.ones(3))


def test_out():
    x, out = torch.randn(5), torch.zeros(5)
    assert_close(compiled(lambda x, out: ops.silu(x, out=out) + 1)(x, out), F.silu(x) + 1)
    assert_close(out, F.silu(x))
    with pytest.raises(lw.ArgumentError, match="needs a gradient"):
        torch.compile(lambda x: ops.silu(x, out=out), backend="aot_eager")(x.requires_grad_())


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_captured_tensor_is_refused(needs_gradient):
    weight = torch.ones(3, requires_grad=needs_gradient)
    scaled = lw.fuse(lambda x: x * weight)
    with pytest.raises(Exception, match=r"as an argument"):
        compiled(lambda x: scaled(x))(torch.ones(3, requires_grad=True))


def test_a_bare_kernel_runs_between_two_graphs():
    def f(x):
        out = torch.empty_like(x)
        double(x + 1, out, grid=len(x))
        return out - 1

    function = torch.compile(f, backend="aot_eager")
    for size in 3, 4:
        assert function(torch.ones(size)).tolist() == [3] * size


_FIRST_CALL = """
import {0}, {1}, sys
assert "lanewise.interop.capture" not in sys.modules
f = lanewise.fuse(lambda x: x.sum(axis={2}))
x = torch.arange(6.0).reshape(2, 3).requires_grad_()
y = torch.compile(lambda x: f(x), fullgraph=True)(x)
assert y.tolist() == x.sum({2}).tolist(), y
y.backward(y)
assert torch.equal(x.grad, y.unsqueeze({2}).expand(2, 3)), x.grad
"""


@pytest.mark.sample(0)
def test_a_first_call_under_compile_and_a_disk_cache_that_has_seen_another_function(tmp_path):
    environment = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    for details in ("lanewise", "torch", 0), ("torch", "lanewise", 1):
        subprocess.run([sys.executable, "-c", _FIRST_CALL.format(*details)], check=True, env=environment)
