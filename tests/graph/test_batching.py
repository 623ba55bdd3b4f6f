"""A function over a batch gives what the plain function gives for each item."""

import itertools

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops
from lanewise.graph.batching import Batched
from lanewise.graph.grad.tape import Taped
from lanewise.runtime.call.function import apply

PLACES = np.array([2, 0])
doubled = lw.custom_vjp(lambda x: x * 2, lambda gradient, x: gradient * 2)


@lw.kernel
def squares(x, out):
    i = lw.global_id()
    out.flat[i] = x.flat[i] * x.flat[i]


def updated(x, y):
    z = x.copy()
    z[1:, ::2] += y[:2, 1::2]
    return z


def assigned(x, y):
    z = x.copy()
    z[PLACES] = y[:2]
    return z


def assigned_by_item(x, y):
    z = x.copy()
    z[np.argsort(y[:, 0])[:2]] = y[:2]
    return z


def stepped(x, y):
    z = np.ones_like(x)
    for k in range(20):
        z = np.tanh(z * x) + y[k % 3]
    return z


def halved(x, y):
    z = x * y
    while abs(z).max() > 0.1:
        z = z / 2
    return z + y


def branched(x, y):
    return x * y if y.sum() > 0 else x - 2 * y


def launched(x, y):
    out = np.empty_like(x)
    squares(x + y, out, grid=x.size)
    return out


FUSING = {
    "maps": lambda x, y: np.exp(x) * y[0] + 2,
    "views": lambda x, y: x.T[::-1, 1:].reshape(2, 4) + y[1:],
    "reductions": lambda x, y: (x - x.max(axis=1, keepdims=True)) * y.sum(axis=1, keepdims=True),
    "gathers": lambda x, y: np.take_along_axis(x, y.argmax(axis=1)[:, None], 1),
    "joins": lambda x, y: np.concatenate([x, y[:, :2] * 2], axis=1),
    "unused": lambda x, y: y + 1,
    "complex": lambda x, y: abs((x + 1j * y) * (y + 2j)),
}
OTHERS = {
    "product": lambda x, y: np.tile(x, 3).T @ np.tile(y, 3),
    "matrix and vector": lambda x, y: x @ y[0],
    "stacked products": lambda x, y: np.stack([x, 2 * x]) @ y.T,
    "scan": lambda x, y: np.cumsum(x * y, axis=1),
    "sort": lambda x, y: np.sort(x + y, axis=1) * y,
    **{each.__name__: each for each in (updated, assigned, assigned_by_item, stepped, halved, branched, launched)},
    "custom": lambda x, y: doubled(x * y) * x,
}
FUNCTIONS = FUSING | OTHERS
AXES = [(0, 0), (2, None), (None, 1)]


def batch(function, axes):
    return Batched.of(function, {(k,): axis for k, axis in enumerate(axes) if axis is not None})


def arrays(axes, size=5):
    rng = np.random.default_rng(0)
    return tuple(rng.normal(size=(3, 4) if axis is None else np.insert([3, 4], axis, size)) for axis in axes)


def items(values, axes, size=5):
    return [[x if axis is None else x.take(k, axis) for x, axis in zip(values, axes, strict=True)] for k in range(size)]


def plainly(function, values, axes):
    return np.stack([function(*item) for item in items(values, axes)])


def slope(function, values, direction):
    """By central differences."""
    above, below = (function([x + h * d for x, d in zip(values, direction, strict=True)]) for h in (1e-6, -1e-6))
    return (above - below) / 2e-6


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.sample(1)
def test_results(name):
    function = lw.fuse(FUNCTIONS[name])
    for axes in AXES:
        found = apply(batch(function, axes), values := arrays(axes))
        np.testing.assert_allclose(found, plainly(FUNCTIONS[name], values, axes), atol=1e-12)


@pytest.mark.parametrize(("name", "axes"), list(zip(FUNCTIONS, itertools.cycle(AXES))), ids=str)
@pytest.mark.sample(1)
def test_gradients(name, axes):
    plain, values = FUNCTIONS[name], arrays(axes)
    function, expected = lw.fuse(plain), plainly(plain, values, axes)
    rng = np.random.default_rng(1)
    seed, direction = rng.normal(size=expected.shape), [rng.normal(size=x.shape) for x in values]
    due = slope(lambda moved: (plainly(plain, moved, axes) * seed).sum(), values, direction)

    made, record = apply(Taped.of(batch(function, axes), 2), values)
    gradients = apply(record.backward, (*record.needs(values, made), seed, (0, 1)))
    assert sum(np.vdot(*pair) for pair in zip(gradients, direction, strict=True)) == pytest.approx(due, abs=1e-6)

    made, record = apply(batch(Taped.of(function, 2), axes), values)
    backward = batch(record.backward, [0] * (record.saved + 1))
    each_items = apply(backward, (*record.needs(values, made), seed, (0, 1)))
    for each, axis, gradient in zip(each_items, axes, gradients, strict=True):
        np.testing.assert_allclose(each.sum(0) if axis is None else np.moveaxis(each, 0, axis), gradient, atol=1e-12)


@pytest.mark.parametrize("name", FUSING)
@pytest.mark.sample(2)
def test_a_batch_takes_no_more_kernels(name):
    function, values = lw.fuse(FUSING[name]), arrays((0, 0))
    kernels = batch(function, (0, 0)).explain(*values).kernels
    assert len(kernels) == len(function.explain(values[0][0], values[1][0]).kernels)


@pytest.mark.parametrize("name", ["reductions", "product", "sort", "stepped", "branched", "custom"])
@pytest.mark.sample(2)
def test_batches_nest(name):
    plain, (x, y) = FUNCTIONS[name], arrays((0, 0))
    table = batch(batch(lw.fuse(plain), (None, 0)), (0, None))
    np.testing.assert_allclose(apply(table, (x[:2], y)), [[plain(a, b) for b in y] for a in x[:2]], atol=1e-12)


@pytest.mark.parametrize("size", [0, 1])
@pytest.mark.parametrize("name", ["maps", "reductions", "product", "updated", "sort", "branched", "custom"])
@pytest.mark.sample(1)
def test_small_batches(name, size):
    plain, (x, y) = FUNCTIONS[name], arrays((0, None))
    found = apply(batch(lw.fuse(plain), (0, None)), (x[:size], y))
    np.testing.assert_allclose(found, plainly(plain, (x, y), (0, None))[:size], atol=1e-12, strict=True)


def test_writes():
    @lw.fuse
    def add(x, y):
        x[1:] += y[1:]

    x, y = arrays((1, None))
    expected = x + np.array([0, 1, 1])[:, None, None] * y[:, None]
    apply(batch(add, (1, None)), (x, y))
    np.testing.assert_array_equal(x, expected)
    with pytest.raises(lw.ArgumentError, match="all the items of the batch share"):
        apply(batch(add, (None, 1)), (y, x))
    with pytest.raises(lw.ArgumentError, match="overlap"):
        apply(batch(add, (1, 1)), (x[:, 1:], x[:, :-1]))


def test_each_item_prints_and_has_its_indices_tested(capsys):
    @lw.fuse
    def told(x):
        if x.sum() > 0:
            print("sum", int(x.sum()))
        return x + 1

    assert apply(batch(told, (0,)), (np.array([[1], [-1], [3]]),)).tolist() == [[2], [0], [4]]
    assert capsys.readouterr().out == "sum 1\nsum 3\n"
    with pytest.raises(lw.BoundsError):
        apply(batch(lw.fuse(lambda x, k: ops.embedding(x, k)), (None, 0)), (np.ones((3, 2)), np.array([[0], [3]])))


def test_sizes_must_agree():
    with pytest.raises(lw.ArgumentError, match=r"sizes \[2, 3\]"):
        apply(batch(ops.residual_add, (0, 0)), (np.ones(2), np.ones(3)))
