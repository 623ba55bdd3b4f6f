"""Assignment at run-time indices. NumPy, run on copies, says what it does, and PyTorch what its gradient is."""

import textwrap
import tracemalloc

import numpy as np
import pytest
from support.fusion import assert_same, whole

import lanewise as lw
from lanewise import ops


def program(body):
    names = {"np": np, "lw": lw, "ops": ops}
    exec(f"def plain(x, y, i, n: lw.i32):\n{textwrap.indent(body, '    ')}", names)
    return names["plain"]


def arguments(indices=(3, 0, -1), n=1):
    return *whole(2, 4, 6), np.array(indices, np.int32), n


BODIES = [
    "x[i] = y[:3]",
    "x[:, i] = y[:, 3:] * 2\nreturn x + 1",
    "x[n] = y[0]\ny[..., n - 2] = 7",
    "x[2, i] = (1, 2, 3)\ny[i, 1:3] = 2.5",
    "x[i[0], ::-2] = 1\nreturn x",
    "x[None, ..., i[:, None] + np.arange(2, dtype=np.int32)] = y[0].reshape(3, 2)",
    "x[i] = x[:3]",
    "x[i, i] = 1\ny[y > 0] = n\nx.reshape(2, 2, 6)[0, :, i] = 5",
    "x.T[i] = x.T[::-2]",
    "old = x * 1\nx[i] = 0\ny[i] = 0\nreturn old + x",
    "t = x * 2\nt[i] = y[1:]\nt[n] = t[0]\nreturn t",
    "t = x @ y.T\nt[:, i] = 0\nreturn t, t.sum()",
    "x.reshape(2, 2, 6)[1][:, i] = y[:2, :3]\nx[0] += 1",
    "t = x.T * 1\nt.T.reshape(-1)[i * 5] = y[0, :3]\nreturn t",
    "x[np.array([1, 1, 2], np.uint8)] = y[:3]\nx[i[:0]] = 9",
    "j = i * 0 + np.arange(3, dtype=np.int32)[::-1]\nj[j] = i\nreturn j",
]


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.sample(host=12)
def test_it_changes_what_numpy_changes(body, backend):
    plain = program(body)
    fused = lw.fuse(plain)
    for case in ((3, 0, -1), 1), ((2, 2, 2), 3), ((0, 1, 2), -2):
        got, expected = arguments(*case), arguments(*case)
        result, expected_result = fused(*got, backend=backend), plain(*expected)
        assert_same(got[:3], expected[:3])
        if expected_result is not None:
            assert_same(result, expected_result)


@pytest.mark.parametrize("on", ["cpu", "debug", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64, np.uint64])
def test_the_last_of_equal_indices_wins(on, dtype):
    indices, expected, got = np.random.default_rng(0).integers(100, size=3000).astype(dtype), *np.zeros((2, 300))
    plain = program("x[i] = y")
    plain(expected, np.arange(3000.0), indices, 0)
    lw.fuse(plain)(got, np.arange(3000.0), indices, 0, backend=on)
    assert_same(got, expected)


def test_arguments_may_overlap(backend):
    plain, got, expected = program("x[i] = y[:3]\nreturn y * 1"), whole(5, 6), whole(5, 6)
    indices = np.array([2, 0, 1], np.int32)
    result = lw.fuse(plain)(got[1:], got[:4], indices, 0, backend=backend)
    assert_same((result, got), (plain(expected[1:], expected[:4], indices, 0), expected))


@pytest.mark.parametrize("body", ["x[i] = 1", "x[n] = 1"])
@pytest.mark.parametrize("bad", [4, -5])
def test_an_index_outside_raises(body, bad, backend):
    x, *others = arguments((0, bad, 1), bad)
    with pytest.raises(lw.BoundsError, match=str(bad)):
        lw.fuse(program(body))(x, *others, backend=backend)
    if backend in ("cpu", "reference"):
        assert_same(x, arguments()[0])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x[y[0]] = 1", "values of f32"),
        ("x[i] = y", "does not broadcast"),
        ("x[:0][i] = 1", "length 0"),
        ("np.broadcast_to(x, (2, 4, 6))[:, i] = 1", "broadcast view"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(lw.Error, match=message):
        lw.fuse(program(body))(*arguments())


def test_what_pytorch_orders_differently_is_refused_on_tensors():
    torch = pytest.importorskip("torch")
    with pytest.raises(lw.Error, match="two steps"):
        lw.fuse(program("x.reshape(2, 2, 6)[0, :, i] = 1"))(*map(torch.tensor, arguments()[:3]), 1)


def test_a_cache_is_not_copied():
    fused, cache = lw.fuse(program("x[:, n] = y\nreturn x.sum()")), np.zeros((2, 1 << 20), np.float32)
    fused(cache, np.ones(2, np.float32), 0, 0)
    tracemalloc.start()
    try:
        assert fused(cache, np.ones(2, np.float32), 0, 5) == 4
        assert tracemalloc.get_traced_memory()[1] < cache.nbytes // 8
    finally:
        tracemalloc.stop()


def test_the_gradient_is_that_of_the_writes_in_turn():
    torch = pytest.importorskip("torch")

    def squares(x, y, indices):
        t = x * 2
        t[1:, indices] = y
        return t * t

    x, y = (torch.tensor(each, requires_grad=True) for each in (whole(4, 6), whole(3, 3, seed=1)))
    t = x * 2
    for k, index in enumerate([5, 0, 5]):
        t[1:, index] = y[:, k]
    got = torch.autograd.grad(lw.fuse(squares)(x, y, torch.tensor([5, 0, -1])).sum(), (x, y))
    torch.testing.assert_close(got, torch.autograd.grad((t * t).sum(), (x, y)))


def random_key(rng, shape):
    """Its items, and the positions of those that are to be traced."""
    items, axis, count = [], 0, int(rng.integers(1, 4))
    while axis < len(shape):
        n, kind = shape[axis], rng.choice(["slice", "int", "array", "column", "number", "mask", "new", "dots"])
        if kind == "dots" and not any(item is ... for item in items):
            items.append(...)
            axis += int(rng.integers(len(shape) - axis + 1))
            continue
        options = {
            "int": int(rng.integers(-n, n)),
            "array": rng.integers(-n, n, count),
            "column": rng.integers(-n, n, (2, 1)),
            "number": np.array(rng.integers(-n, n)),
            "mask": rng.permutation(n) < count,
            "new": None,
        }
        items.append(options.get(kind, slice(int(rng.integers(2)), None, int(rng.choice([1, 2, -1])))))
        axis += kind != "new"
    return items, [k for k, x in enumerate(items) if type(x) is np.ndarray and x.dtype != bool and rng.random() < 0.7]


@pytest.mark.parametrize("seed", range(150))
def test_random_subscripts(seed):
    rng = np.random.default_rng(seed)
    x = whole(3, 4, 5, 3).transpose(rng.permutation(4))[:: rng.choice([1, -1])]
    items, traced = random_key(rng, x.shape)

    def plain(x, value, *indices):
        key = tuple(indices[traced.index(k)] if k in traced else item for k, item in enumerate(items))
        old, total = x[key] * 1, x * 2
        x[key] = value
        np.add.at(total, key, value)
        return old, total

    args, got = (whole(*x[tuple(items)].shape, seed=1), *(items[k] for k in traced)), x.copy("K")
    assert_same((lw.fuse(plain)(got, *args, backend="reference"), got), (plain(x, *args), x))
