"""The 8-bit floats in fused functions and gradients, and in each library's arrays."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from support.float8 import NUMPY, assert_same, each_float8, every_value, rounded, wide

import lanewise as lw
from lanewise import ops


def torch_type(dtype):
    return getattr(torch, NUMPY[dtype].name)


def from_torch(tensor, dtype):
    assert tensor.dtype == torch_type(dtype)
    return tensor.detach().view(torch.uint8).cpu().numpy().view(NUMPY[dtype])


@each_float8
def test_promotion_is_that_of_ml_dtypes(dtype):
    others = [np.ones(2, each) for each in (*"? i1 u1 i2 i4 f2 f4 f8".split(), lw.bf16.numpy, *NUMPY.values())]

    def sums(x, others):
        return [x + other for other in (*others, 1, 0.5)]

    x = rounded([1.5, -3], dtype)
    for got, expected in zip(lw.fuse(sums)(x, others, backend="reference"), sums(x, others), strict=True):
        assert_same(got, expected)


@each_float8
def test_each_operator_rounds(backend, dtype):
    @lw.fuse
    def chain(x):
        return x.astype(dtype) * 3 + 0.75

    x = np.linspace(-500, 500, 333, dtype=np.float32)
    expected = rounded(wide(rounded(wide(rounded(x, dtype)) * 3, dtype)) + 0.75, dtype)
    assert_same(chain(x, backend=backend), expected)


@each_float8
def test_an_assignment_rounds_as_a_cast_does(dtype):
    @lw.fuse
    def assign(y, given):
        y[0], y[1], y[2], y[3:] = 1e6, given, np.float32(-1000), [-math.inf, 17.000001]

    y = rounded(np.zeros(5), dtype)
    assign(y, 500.0, backend="reference")
    assert_same(y, rounded([1e6, 500, -1000, -math.inf, 17.000001], dtype))


@pytest.mark.parametrize("number", [0.1, 450.0, 1000.0, -math.inf])
def test_a_comparison_rounds_a_number_but_does_not_saturate_it(backend, number):
    x = every_value(lw.f8e4m3)
    meant = number if abs(number) > 464 else wide(rounded(number, lw.f8e4m3))
    results = lw.fuse(lambda x, given: (x == given, x == number, x > given, x > number))(x, number, backend=backend)
    assert [each.tolist() for each in results] == [(wide(x) == meant).tolist()] * 2 + [(wide(x) > meant).tolist()] * 2


@each_float8
def test_a_gradient_is_summed_in_f32(backend, dtype):
    w, x = rounded([2, -3], dtype), rounded(np.full((100, 2), [1, 1.5]), dtype)
    _, pull_back = lw.vjp(lambda w: (x * w).astype(lw.f32), w, backend=backend)
    (gradient,) = pull_back(np.ones((100, 2), np.float32))
    assert_same(gradient, rounded([100, 150], dtype))


@each_float8
def test_tensors_and_autograd(dtype):
    @lw.fuse
    def quantized(x):
        return (x * 4).astype(torch_type(dtype))

    x = torch.linspace(-200, 200, 77, requires_grad=True)
    y = quantized(x)
    assert_same(from_torch(y, dtype), rounded(x.detach().numpy() * 4, dtype))
    y.float().sum().backward()
    assert x.grad.tolist() == [4] * 77
    assert_same(from_torch(ops.relu(y.detach()), dtype), rounded(np.maximum(wide(from_torch(y, dtype)), 0), dtype))


@pytest.mark.gpu
@each_float8
def test_tensors_on_the_gpu(dtype):
    x = torch.arange(256, dtype=torch.uint8, device="cuda").view(torch_type(dtype))
    assert_same(from_torch(lw.fuse(lambda x: x * 3)(x), dtype), rounded(wide(every_value(dtype)) * 3, dtype))


@each_float8
def test_jax(dtype):
    x = rounded([-1, 0.5, 300], dtype)
    assert_same(np.asarray(lw.fuse(lambda x: x * 2)(jnp.asarray(x))), rounded(wide(x) * 2, dtype))


@each_float8
def test_own_arrays_cross_dlpack_both_ways(dtype):
    x = every_value(dtype)
    tensor = torch.from_dlpack(lw.asarray(x))
    assert_same(from_torch(tensor, dtype), x)

    class Exporter:
        __dlpack__, __dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    assert_same(lw.asarray(Exporter()).numpy(), x)
