"""Comparing `lw.vjp` with PyTorch's autograd in f64."""

import numpy as np
import pytest

import lanewise as lw

torch = pytest.importorskip("torch")


def normal(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape))


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def is_float(x):
    return isinstance(x, float) or (isinstance(x, np.ndarray) and x.dtype.kind not in "biu")


def tensor(x):
    if is_float(x):
        return torch.tensor(np.array(x, np.float64), requires_grad=True)
    return torch.tensor(x) if isinstance(x, np.ndarray) else x


def both_gradients(ours, theirs, *args, backend="reference"):
    """Pairs of our gradient and PyTorch's, for each float argument."""
    result, pullback = lw.vjp(ours, *args, backend=backend)
    seeds = tuple(normal(*x.shape, seed=k + 100).astype(x.dtype) for k, x in enumerate(as_tuple(result)))
    found = pullback(seeds if isinstance(result, tuple | list) else seeds[0])
    tensors = [tensor(x) for x in args]
    pairs = zip(as_tuple((theirs or ours)(*tensors)), seeds, strict=True)
    sum((x * torch.tensor(seed.astype(np.float64))).sum() for x, seed in pairs).backward()
    assert [x is not None for x in found] == [is_float(x) for x in args]
    for x, reference, gradient in zip(args, tensors, found, strict=True):
        if gradient is not None:
            assert (gradient.shape, gradient.dtype) == (np.shape(x), np.asarray(x).dtype)
            yield (
                gradient.astype(np.float64),
                np.zeros(np.shape(x)) if reference.grad is None else reference.grad.numpy(),
            )


def check(ours, theirs, *args, backend="reference", rtol=1e-11, atol=1e-13):
    """Without `theirs`, the same function runs on tensors."""
    for found, expected in both_gradients(ours, theirs, *args, backend=backend):
        np.testing.assert_allclose(found, expected, rtol=rtol, atol=atol)


def gradient(function, *args, backend="reference"):
    """Of the result's sum."""
    result, pullback = lw.vjp(function, *args, backend=backend)
    return pullback(np.ones_like(result))
