"""A fused function changes what the plain function changes. NumPy, run on copies, says what that is."""

import textwrap
import tracemalloc

import numpy as np
import pytest
from support.fusion import assert_same, whole

import lanewise as lw
from lanewise import ops


def program(parameters, body):
    names = {"np": np, "lw": lw, "ops": ops}
    exec(f"def plain({parameters}):\n{textwrap.indent(body, '    ')}", names)
    return names["plain"]


def assert_changes_alike(plain, make, backend):
    """`make` gives the memory and the arguments. The later calls are replays."""
    fused = lw.fuse(plain)
    for _ in range(3):
        (memory, args), (expected_memory, expected_args) = make(), make()
        result, expected = fused(*args, backend=backend), plain(*expected_args)
        assert_same(memory, expected_memory)
        assert (result is None) == (expected is None)
        if expected is not None:
            assert_same(result, expected)
            assert [result is x for x in args] <= [expected is x for x in expected_args]


BODIES = [
    "x -= 0.5 * y",
    "x += 1\nreturn x",
    "t = x * 2\nhead = t[:2]\nhead *= 0\nreturn t",
    "x[1:] += x[:-1]",
    "x[:-1] = x[1:]\nreturn x * 1",
    "x[...] = x[::-1, ::-1]",
    "old = x * 1\nx[1, 1::2] = 7\nreturn old + x",
    "x[1:-1, 1:-1] += y[2:, 1:-1] - y[:-2, 1:-1]",
    "x[0], x[1] = x[1], x[0]",
    "x[0, 0], x[1, 1] = x[1, 1], x[0, 0]",
    "v = x.T[1::3]\nv *= 10\nreturn v + x[0, 1]",
    "flat = x.reshape(-1)\nflat[7:11] = (1, 2, 3, 4)",
    "x.T.reshape(-1)[:3] = 5",
    "x[:, ::2].ravel()[0] = 5\nx.flatten()[1] = 5\nx.ravel()[2] = 5",
    "t = x.T * 2\nt.T.reshape(-1)[1] = 99\nt.reshape(-1)[2] = 98\nreturn t",
    "t = x.copy()\nt[0] = 0\nreturn t, x.astype(np.float32, copy=False) is x and x + 0",
    "np.multiply(x, y, out=y)\nnp.add(y[0], 1, x[2])",
    "for row in x:\n    row -= row.max()",
    "a, b = np.split(x, 2)\na += b\nb.fill(3)",
    "t = np.zeros_like(x, np.int32)\nt[1] = y[0] / 2\nt[2, 0] = 2.9\nreturn t",
    "np.copyto(x[1], y[0])\nx[2, :2] = (x[0, 0], 4)",
    "s = x.sum()\nt = s\ns += 1\nreturn s - t",
    "t = x @ y.T\nt.reshape(-1)[1] = 0\nreturn t",
    "x[:, :4] @= y[:, :4]",
    "x[::2, 3] = 3\nt = x.copy()\nt[1, :1] = y[0, :1]\nreturn t, t.copy()",
    "ops.relu(y, out=x)\nx += y",
]


@pytest.mark.parametrize("body", BODIES)
def test_separate_arguments(body, backend):
    assert_changes_alike(program("x, y", body), lambda: (m := whole(2, 4, 6), tuple(m)), backend)


@pytest.mark.parametrize("body", ["a *= 3\nreturn a + b", "a += b\nb -= a\nreturn a * b", "a[0] = b[2]\nreturn b * 1"])
def test_arguments_that_come_to_overlap(body, backend):
    plain = program("a, b", body)
    fused = lw.fuse(plain)
    for first, second in [(0, 4), (0, 4), (0, 1), (0, 1), (2, 0), (3, 3), (0, 4)]:
        z, expected = np.arange(1, 9, dtype=np.float32), np.arange(1, 9, dtype=np.float32)
        result = fused(z[first : first + 3], z[second : second + 3], backend=backend)
        assert_same((result, z), (plain(expected[first : first + 3], expected[second : second + 3]), expected))


@pytest.mark.sample(host=2)
def test_a_long_write_reads_its_right_side_first(backend):
    plain = program("x", "x[1:] += x[:-1]")
    assert_changes_alike(plain, lambda: (m := whole(40_000 if backend == "reference" else 2_000_000), (m,)), backend)


def test_the_target_keeps_its_dtype():
    x = np.ones(2, np.float32)
    assert lw.fuse(program("x, y", "x += y\nreturn x"))(x, np.full(2, 0.1)) is x
    assert_same(x, np.full(2, 1.1, np.float32))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("n += x", "has dtype i64, but `add` gives f64"),
        ("x[0] += x", "does not broadcast"),
        ("np.broadcast_to(x[0], x.shape)[0] = 1", "broadcast view"),
        ("t = np.random.default_rng(0).random(2)\nt += x[0]", "real array"),
        ("n[0] = 2**70", "cannot be given this value"),
        ("t = ops.relu(x.T)\nt.reshape(-1)[0] = 1\nreturn t", "a trace cannot tell"),
    ],
)
def test_a_refused_function_writes_nothing(body, message):
    x, n = np.ones((2, 2)), np.ones((2, 2), np.int64)
    with pytest.raises(lw.ArgumentError, match=message):
        lw.fuse(program("x, n", f"x *= 2\n{body}"))(x, n)
    assert (x == 1).all() and (n == 1).all()


def test_an_array_that_is_read_only_is_never_written():
    double, x = lw.fuse(program("x", "x *= 2")), np.ones(3)
    double(x), double(x)
    x.flags.writeable = False
    with pytest.raises(lw.ArgumentError, match="read-only"):
        double(x)
    with pytest.raises(lw.ArgumentError, match="it is a list"):
        double([1.0, 2.0])
    assert (x == 4).all()


def test_a_jax_array_is_never_written():
    x = pytest.importorskip("jax.numpy").ones(2, device=pytest.importorskip("jax").devices("cpu")[0])
    assert (lw.fuse(program("x", "y = x\nx += 1\nreturn x + y"))(x).tolist(), x.tolist()) == ([3, 3], [1, 1])
    with pytest.raises(lw.ArgumentError, match="JAX array"):
        lw.fuse(program("x", "x[0] = 2"))(x)


def test_a_nested_function_writes_through():
    inner, x = lw.fuse(program("x", "x[0] = 5")), np.zeros((2, 2))
    assert lw.fuse(lambda x: inner(x[1]) or x.sum())(x) == 5
    assert x.tolist() == [[0, 0], [5, 0]]


def test_an_optimizer_step_joins_the_function():
    param, m, v = np.ones(2), np.zeros(2), np.zeros(2)

    @lw.fuse
    def step(p, m, v, count: lw.index, rate):
        ops.adamw_step(p, p * 5, m, v, step=count, lr=rate, weight_decay=0.0)

    step(param, m, v, 1, 0.1)
    np.testing.assert_allclose(param, 0.9)


@pytest.mark.parametrize("body", ["u[1:-1, 1:-1] += np.tanh(v[1:-1, 1:-1])", "u[7] = v[3] * 2", "u[7] += u[6]"])
def test_a_write_takes_no_copy_of_the_array(body):
    fused, u, v = lw.fuse(program("u, v", body)), np.zeros((1000, 1000)), np.ones((1000, 1000))
    fused(u, v, backend="cpu")
    tracemalloc.start()
    fused(u, v, backend="cpu")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < u.nbytes / 100
    assert len(fused.explain(u, v, backend="cpu").kernels) == 1


def test_a_product_takes_and_gives_transposes_without_a_copy():
    x, w, q = whole(8, 16), whole(24, 16), whole(2, 3, 8, 16)
    for plain, args in (
        (lambda x, w: x @ w.T, (x, w)),
        (lambda q, k: q @ k.mT, (q, q)),
        (lambda x, w: (w @ x.T).T, (x, w)),
    ):
        assert_same(lw.fuse(plain)(*args), plain(*args))
        assert len(lw.fuse(plain).explain(*args).kernels) == 1


def test_an_empty_product():
    assert_same(lw.fuse(lambda a: a.T @ a)(np.ones((0, 3))), np.zeros((3, 3)))


@pytest.mark.sample(0)
def test_a_trace_past_the_limit_is_refused():
    with pytest.raises(lw.ArgumentError, match="the limit of 80,000"):
        lw.fuse(program("x", "for _ in [0] * 300_000:\n    x = x * 0.5 + 1\nreturn x"))(np.ones(2))


def test_out_is_written_after_the_function_has_written_the_same_memory(backend):
    x, y = whole(2, 5)
    lw.fuse(program("x, y", "t = x * 2\nnp.add(y[::-1], y[::-1], out=y)\nreturn t"))(x, y, out=y[::-1], backend=backend)
    assert_same(y[::-1], whole(2, 5)[0] * 2)
