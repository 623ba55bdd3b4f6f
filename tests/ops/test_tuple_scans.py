"""`scan` over tuples, and its gradient, against a loop in PyTorch's f64."""

from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import lanewise as lw
from lanewise import ops
from lanewise.ops.prefix import look_back


def affine(left, right):
    return left[0] * right[0], right[0] * left[1] + right[1]


def spread_affine(a1, b1, a2, b2):
    return a1 * a2, a2 * b1 + b2


def matrices(left, right):
    (a, b, c, d), (e, f, g, h) = left, right
    return a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h


def shifts(left, right):
    """Unit triangular 3 x 3 matrices, whose Jacobians are sparse."""
    return left[0] + right[0], left[1] + right[1], left[2] + right[2] + left[0] * right[1]


def segmented(left, right):
    return left[0] | right[0], right[1] if right[0] else left[1] + right[1]


def in_turn(fn, arrays, axis):
    elements = list(zip(*(x.unbind(axis) for x in torch.broadcast_tensors(*arrays)), strict=True))
    for k in range(1, len(elements)):
        elements[k] = fn(elements[k - 1], elements[k])
    return [torch.stack(each, axis) for each in zip(*elements, strict=True)]


def assert_same_passes(ours, theirs, arrays, tolerance):
    """The error is relative to each array's largest element."""
    leaves, exact = [x.requires_grad_() for x in arrays], [x.detach().double().requires_grad_() for x in arrays]
    found, expected = ours(*leaves), theirs(*exact)
    seeds = [torch.linspace(-1, 2, y.numel()).reshape(y.shape).to(y.dtype) for y in found]
    found = *found, *torch.autograd.grad(found, leaves, seeds)
    expected = *expected, *torch.autograd.grad(expected, exact, [x.double() for x in seeds], materialize_grads=True)
    for x, y in zip(found, expected, strict=True):
        assert_close(x.double(), y, rtol=0, atol=tolerance * y.abs().max().item())


def uniform(*shape, dtype=torch.float32, low=0.0, high=1.0, seed=0):
    return (torch.rand(shape, generator=torch.Generator().manual_seed(seed)) * (high - low) + low).to(dtype)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((2, 300, 17), 1, torch.float32),
        ((3, 70), -1, torch.bfloat16),
        ((2, 2500), 1, torch.float32),
        ((9, 2), 0, torch.float16),
        ((4, 1), 1, torch.float32),
    ],
    ids=str,
)
@pytest.mark.sample(3)
def test_a_selective_scan_with_zeros_and_long_decays(backend, shape, axis, dtype):
    a = torch.where(uniform(*shape) < 0.02, 0, 1 - uniform(*shape, seed=1) ** 4).to(dtype)
    assert_same_passes(
        lambda a, b: ops.scan(spread_affine, (a, b), (1, 0), axis, backend=backend)[1:],
        lambda a, b: in_turn(affine, (a, b), axis)[1:],
        [a, uniform(*shape, dtype=dtype, low=-1, seed=2)],
        max(2 * torch.finfo(dtype).eps, 1e-5),
    )


@pytest.mark.parametrize(
    ("fn", "identity", "used"),
    [(affine, (1, 0), slice(None)), (matrices, (1, 0, 0, 1), slice(1, 2)), (shifts, (0, 0, 0), slice(2, 3))],
)
@pytest.mark.sample(2)
def test_the_gradient_of_any_function_of_arrays_that_broadcast(fn, identity, used):
    arrays = [uniform(11, 3 if k else 1, dtype=torch.float64, seed=k) for k in range(len(identity))]
    assert_same_passes(
        lambda *x: ops.scan(fn, x, identity, 0, backend="reference")[used],
        lambda *x: in_turn(fn, x, 0)[used],
        arrays,
        1e-13,
    )


def log_add_exp(left, right):
    return max(left, right) + lw.log1p(lw.exp(-abs(left - right)))


@pytest.mark.parametrize(
    ("fn", "identity", "theirs"),
    [
        (np.multiply, 1, torch.cumprod),
        (lw.maximum, -np.inf, lambda x, axis: torch.cummax(x, axis).values),
        (log_add_exp, -np.inf, torch.logcumsumexp),
    ],
)
@pytest.mark.sample(1)
def test_the_gradient_for_one_array(fn, identity, theirs):
    x = uniform(3, 5, low=-1.5, high=1.5)
    x[1, 2] = 0
    assert_same_passes(lambda x: [ops.scan(fn, x.T, identity, None)], lambda x: [theirs(x.T.reshape(-1), 0)], [x], 1e-6)


def test_a_second_derivative():
    leaves = [uniform(4, dtype=torch.float64, seed=k).requires_grad_() for k in range(2)]
    assert torch.autograd.gradgradcheck(lambda *x: ops.scan(affine, x, (1, 0), backend="reference")[1], leaves)


def test_flags_beside_floats_under_vjp():
    starts, x = np.array([0, 0, 1, 0, 0, 1], bool), np.float32([1, 2, 3, 4, 5, 6])
    result, pullback = lw.vjp(lambda x: ops.scan(segmented, (starts, x), (False, 0))[1], x)
    assert (result.tolist(), pullback(x)[0].tolist()) == ([1, 3, 3, 7, 12, 6], [3, 2, 12, 9, 5, 6])


def test_a_result_that_overflows_and_is_not_used_spoils_no_gradient():
    a, b = np.full(4, 2.0**10, np.float16), np.float16([0, 0, 0, 1])
    result, pullback = lw.vjp(lambda a, b: ops.scan(affine, (a, b), (1, 0))[1], a, b)
    gradients = pullback(np.float16([0, 1, 0, 0]))
    assert [x.tolist() for x in (result, *gradients)] == [[0, 0, 0, 1], [0] * 4, [1024, 1, 0, 0]]


def test_a_python_float_takes_the_type_of_the_arrays():
    decays, averages = ops.scan(affine, (0.5, np.float32([4, 1, 1])), (1, 0))
    assert decays.dtype == averages.dtype == np.float32 and averages.tolist() == [4, 3, 2.5]


class Best(NamedTuple):
    value: object
    place: object


def test_a_named_tuple_in_a_fused_function(backend):
    def better(left, right):
        return right if right.value > left.value else left

    fused = lw.fuse(lambda x, places: ops.scan(better, Best(x * 2, places), (-np.inf, 0)).place + 1)
    assert fused(np.float32([1, 3, 2, 5]), np.arange(4, dtype=np.int32), backend=backend).tolist() == [1, 2, 2, 4]


@pytest.mark.parametrize("name", ["reference", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("patience", [look_back.PATIENCE, 0])
@pytest.mark.sample(1)
def test_tiles_post_numbers_of_several_sizes(name, patience, monkeypatch):
    for setting, value in ("WORKGROUP", 64), ("STEPS", 1), ("PATIENCE", patience):
        monkeypatch.setattr(look_back, setting, value)
    rng = np.random.default_rng(0)
    starts, x = rng.random(5000) < 0.001, rng.integers(2**40, size=5000)
    sums = np.concatenate([np.cumsum(part) for part in np.split(x, np.flatnonzero(starts))])
    found = ops.scan(segmented, (starts, x), (False, 0), backend=name)
    assert np.array_equal(found[0], np.logical_or.accumulate(starts)) and np.array_equal(found[1], sums)


ONES = np.ones(3)


@pytest.mark.parametrize(
    ("fn", "x", "identity", "words"),
    [
        (affine, (ONES, ONES), 0, "an identity for each"),
        (affine, (ONES, ONES), (1, 0, 0), "an identity for each"),
        (affine, (), (), "at least one array"),
        (affine, [ONES, ONES], (1, 0), "pass a tuple"),
        (affine, (ONES, np.ones(4)), (1, 0), "do not broadcast"),
        (affine, (ONES, "text"), (1, 0), "not an array"),
        (affine, (ONES, np.arange(3)), (1, 0), "scan cannot pass"),
        (lambda left, right: left[0], (ONES, ONES), (1, 0), "a number for each array"),
        (max, (ONES, ONES), (1, 0), "a number for each array"),
        (lambda a, b, c: (a, b), (ONES, ONES), (1, 0), "takes 3 arguments"),
    ],
)
def test_refusals(fn, x, identity, words):
    with pytest.raises(lw.ArgumentError, match=words):
        ops.scan(fn, x, identity)
