"""A function written for NumPy gives the same when it is traced."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops

X = (np.arange(24).reshape(2, 3, 4) * 7 % 11 - 4).astype(np.float32)

FUNCTIONS = [
    lambda x: (x.sum(), x.sum(1, keepdims=True), np.sum(x, axis=(0, 2)), x.sum(dtype=np.float64), x.prod(-1)),
    lambda x: (x.mean(0), x.var(1, ddof=1), np.std(x, axis=2), (x > 0).sum(), (x > 0).mean(dtype=np.float32)),
    lambda x: (np.amax(x, 1), np.amin(x), x.max(), x.min(axis=0, keepdims=True), x.argmax(), np.argmin(x, 2)),
    lambda x: (x.any(0), np.all(x, -1)),
    lambda x: (
        np.where(x > 0, x, 0),
        np.where(x, 1, 2.5),
        np.where(x > 0, x.astype(np.int8), abs(x).astype(np.uint8)),
    ),
    lambda x: (
        np.where(x > 0, x.astype(np.int8), 3),
        np.where(x > 0, x.astype(np.float16), 0.1),
        np.where(x > 0, x < 3, True),
    ),
    lambda x: (np.clip(x, -1, 2.5), x.clip(0), x.clip(max=1), np.clip(x, x[0], None), x.astype(np.int8).clip(0, 999)),
    lambda x: (np.square(x), np.square(x > 0), np.reciprocal(x + 0.5), np.positive(x)),
    lambda x: (np.logical_and(x, x > -2), np.logical_or(x, 0), np.logical_xor(x, True), np.logical_not(x)),
    lambda x: (np.reshape(x, (4, -1)), np.reshape(x, -1), np.ravel(x.T), np.transpose(x), np.transpose(x, (1, 0, 2))),
    lambda x: (np.swapaxes(x, 0, 1), np.moveaxis(x, 0, -1), np.moveaxis(x, (0, 1), (2, 0))),
    lambda x: (np.expand_dims(x, -1), np.expand_dims(x, (0, 2)), np.squeeze(x[:1]), np.broadcast_to(x[0, 0], (2, 4))),
    lambda x: (np.flip(x), np.flip(x, 1), *np.split(x, 2, -1), *np.split(x, [1, 5], axis=1)),
    lambda x: (np.zeros_like(x), np.ones_like(x, np.int8), np.full_like(x, 2.5, shape=3), x * np.size(x, 1)),
    lambda x: (np.concatenate([x, -x[:1]]), np.concatenate([-x[..., 2:], x[..., :0], x[..., :2]], axis=-1)),
    lambda x: (np.concatenate([x[0], x > 0], axis=None), np.concatenate([x[:0], x.astype(np.float64)])),
    lambda x: (np.stack([x, x + 1, x > 0], 1), np.stack([x], -1), np.stack([x.sum(), x.max()])),
    lambda x: (np.hstack([x, x[:, :1]]), np.hstack([x[0, 0], 1.5 * x.max()]), np.vstack([x[0, 0], x[1]])),
    lambda x: (np.roll(x, 5), np.roll(x, -1, 2), np.roll(x, (1, 7), (1, 2)), np.roll(x, 1, (0, 1)), np.roll(x[:0], 1)),
    lambda x: (np.diff(x), np.diff(x, 2, 1), np.diff(x > 0, axis=0), np.count_nonzero(x, 1), np.matrix_transpose(x)),
    lambda x: (np.round(x / 2), x.astype(np.int8).round(), np.astype(x, "i2"), x.astype("f8", casting="safe")),
    lambda x: (x.reshape(4, 6, order="F"), x.ravel("F"), np.reshape(x, -1, "F"), x.copy("C")),
    lambda x: (x * np.finfo(x.dtype).eps, x + np.arange(4, dtype=x.dtype), x * x.dtype.type(0.1)),
    lambda x: (x * (x.dtype == np.float32), x * (x.dtype != "float32"), x * np.issubdtype(x.dtype, np.floating)),
    lambda x: (x.astype(np.result_type(x, np.int32)), x.astype(np.result_type(x > 0, x.astype(np.int8), 1))),
]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: f"line {function.__code__.co_firstlineno}")
def test_a_traced_function_gives_what_numpy_does(function, backend):
    for got, expected in zip(lw.fuse(function)(X, backend=backend), function(X), strict=True):
        np.testing.assert_allclose(got, np.asarray(expected), rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.split(x, 3, 2), "3 equal sections"),
        (lambda x: np.concatenate([x, x[0]]), "cannot be joined"),
        (lambda x: np.stack([x, x[:1]]), "cannot be stacked"),
        (lambda x: np.moveaxis(x, (0, 1), 2), "cannot move"),
        (lambda x: np.broadcast_to(x, (-2, 3, 4)), "negative"),
        (lambda x: x.astype("i8"), "8 bytes in NumPy"),
        (lambda x: x.astype(np.int32, casting="safe"), "not 'safe'"),
        (lambda x: x.flatten(1), "order 1"),
        (lambda x: ops.sum(x, 1, np.float64), "`keepdims`.*not a bool"),
        (lambda x: ops.argmax(x, 1, x), "`keepdims`.*not a bool"),
        (lambda x: ops.sum(x, [0, 1]), "as a tuple"),
    ],
)
def test_what_cannot_be_traced_is_refused(function, message):
    with pytest.raises(lw.ArgumentError, match=message):
        lw.fuse(function)(X)
