"""Exported functions, called from C, against the same call in Python and against NumPy."""

import math

import ml_dtypes
import numpy as np
import pytest
from support import exports
from support.exports import assert_same_bits, call, copied, flat, needs_gcc

import lanewise as lw
from lanewise import ops

pytestmark = needs_gcc
RNG = np.random.default_rng(0)
WEIGHT = RNG.standard_normal((24, 40)).astype(np.float32).T


def floats(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


def softmax(x, gain):
    e = np.exp(x * gain - (x * gain).max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def layer(x, bias):
    return np.maximum(x @ WEIGHT + bias, 0) * np.linspace(0, 1, 24, dtype=np.float32)


def diffuse(u, rate, steps):
    for t in range(steps):
        u[1:-1] = u[1:-1] + rate * (u[2:] - 2 * u[1:-1] + u[:-2]) + math.sin(t * rate) / 100
    return u.sum()


def leapfrog(a, b):
    a, b = a + 1, b + 2
    for _ in range(41):
        a, b = b, a * 0.5 + np.roll(b, 1) * 0.25
    return a, b


def until_small(x):
    count = 0
    while np.abs(x).max() > 0.01:
        x, count = x * 0.5, count + 1
        if count % 3 == 0:
            x = -x
    return x, count


def rows(x):
    out = np.zeros_like(x)
    for t in range(1, len(x)):
        out[t] = out[t - 1] * 0.5 + x[t]
    return out


def last_positive(x, floor=0.25):
    for t in range(len(x)):
        if x[t] > floor:
            found = x[t] * 2
    return found


def many(x, y):
    x += 1
    doubled = y * 2
    return {"x": x, "twice": (doubled, doubled), "turned": y.T + 1, "same": y, "none": None}


def listed(x):
    return [x * k for k in range(12)]


def rotate(z, angle, turn):
    return z * (1j * angle / 2) * turn


@lw.kernel
def count_into(x, bins):
    bins[x[lw.global_id()]] += 1


def counted(x):
    bins = np.zeros(7, np.int32)
    count_into(x, bins, grid=len(x))
    return bins


def plain_counted(x):
    return np.bincount(x, minlength=7)


CASES = {
    "softmax": (softmax, [floats(300, 1000), 0.7]),
    "captured weights": (layer, [floats(33, 40), floats(24)]),
    "stencil": (diffuse, [floats(500), 0.1, 51]),
    "swaps": (leapfrog, [floats(100), floats(100)]),
    "while and if": (until_small, [floats(50)]),
    "rows": (rows, [floats(40, 9)]),
    "a default": (last_positive, [floats(40)]),
    "writes and trees": (many, [floats(5), floats(3, 4)]),
    "a long list": (listed, [floats(3)]),
    "complex": (rotate, [floats(9, 2).view(np.complex64), 0.3, 2 - 1j]),
    "routines": (lambda x: np.cumsum(np.sort(x)), [floats(5000, dtype=np.float64)]),
    "empty": (lambda x: (x + 1, x.sum()), [floats(0, 3)]),
    "a kernel": (counted, [RNG.integers(0, 7, 300_000)]),
}


@pytest.mark.sample(3, host=1)
@pytest.mark.parametrize("name", CASES)
def test_a_fused_function(tmp_path, device, name):
    function, args = CASES[name]
    found = assert_same_bits(tmp_path, lw.fuse(function), *args, backend=device)
    expected = flat((plain_counted if function is counted else function)(*copied(args)))
    for x, y in zip(found, expected, strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-4, atol=1e-4)


@lw.elementwise
def blend(a, b, t):
    return a + (b - a) * t


OPS = {
    "elementwise": (blend, [floats(4, 1), floats(5), 0.25]),
    "gelu": (ops.gelu, [floats(99, dtype=ml_dtypes.bfloat16)]),
    "cumsum": (ops.cumsum, [floats(70_000)]),
    "matmul": (ops.matmul, [floats(130, 200, dtype=np.float16), floats(200, 72, dtype=np.float16)]),
    "attention": (ops.attention, [floats(1, 2, 40, 16) for _ in range(3)]),
    "dropout": (ops.dropout, [floats(100), 0.3, 2**63 + 5]),
}


@pytest.mark.sample(1)
@pytest.mark.parametrize("name", OPS)
def test_an_op(tmp_path, device, name):
    assert_same_bits(tmp_path, OPS[name][0], *OPS[name][1], backend=device)


def test_pointers_need_no_alignment(tmp_path, device):
    assert_same_bits(tmp_path, lw.fuse(many), floats(50), floats(8, 4), backend=device, shift=4)


def test_a_result_may_lie_on_an_input_but_a_written_argument_may_not(tmp_path, device):
    x, gpu = np.arange(1000.0), device == "cuda"
    made = lw.export(lambda x: x[::-1] + 1, x, path=tmp_path / "flip", backend=device)
    status, (found, _) = call(made, x, x, gpu=gpu)
    assert status == exports.OK and np.array_equal(found, x[::-1] + 1)

    def add_reversed(x, y):
        x += y[::-1]

    status, (found, _) = call(lw.export(add_reversed, x, x, path=tmp_path, backend=device), x, x, gpu=gpu)
    assert status == exports.OVERLAP and np.array_equal(found, x)


def guarded(x):
    if x.min() < 0:
        raise ValueError("negative")
    return np.sqrt(x)


def at(x, k: lw.index):
    return x[k] * 2


X, Y = np.arange(4.0), np.zeros(4)
FAILURES = {
    "index": (lambda x, k: x[k], [X, np.array([0, 1, 4, 2])], [Y], exports.OUT_OF_BOUNDS),
    "position": (at, [X, 4], [np.zeros(())], exports.OUT_OF_BOUNDS),
    "raise": (guarded, [X - 1], [Y], exports.RAISED),
    "unassigned": (last_positive, [np.zeros(40)], [np.zeros(())], exports.RAISED),
    "division": (lambda x, a: x * (1 / a), [X, 0.0], [Y], exports.ARITHMETIC),
    "domain": (lambda x, a: x * math.log(a), [X, -1.0], [Y], exports.ARITHMETIC),
    "probability": (lambda x, p: ops.dropout(x, p, 1), [X, 1.5], [Y], exports.INVALID),
    "offsets": (ops.segment_sum, [X, np.array([0, 3, 2, 4, 4])], [Y], exports.INVALID),
}


@pytest.mark.sample(2)
@pytest.mark.parametrize("name", FAILURES)
def test_what_python_raises_is_a_status(tmp_path, device, name):
    function, args, results, status = FAILURES[name]
    with pytest.raises((lw.Error, ValueError, NameError)):
        lw.fuse(function)(*args)
    made = lw.export(function, *args, path=tmp_path / "f", backend=device)
    assert call(made, *args, *results, gpu=device == "cuda")[0] == status


@pytest.mark.sample(0)
def test_a_models_parameters_are_constants(tmp_path):
    torch = pytest.importorskip("torch")

    class Model(torch.nn.Linear):
        @lw.fuse
        def forward(self, x):
            return x @ self.weight.T + self.bias

    torch.manual_seed(0)
    model, x = Model(8, 3), floats(2, 8)
    made = lw.export(model.forward, torch.from_numpy(x), path=tmp_path)
    status, (_, found) = call(made, x, np.zeros((2, 3), np.float32))
    assert status == exports.OK
    np.testing.assert_allclose(found, torch.nn.Linear.forward(model, torch.from_numpy(x)).detach(), atol=1e-6)


STATE = np.zeros(4)


def prints(x):
    print(x.sum())
    return x


def accumulates(x):
    STATE[...] += x


@lw.kernel
def shouts(x):
    print(x[0])


@pytest.mark.sample(3)
@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (prints, "print"),
        (shouts, "prints"),
        (lambda x: x + np.random.default_rng().random(), "pure"),
        (lambda x: x[x > 0], "length depends"),
        (lambda x: x * math.gamma(x[0]), "gamma"),
        (accumulates, "STATE"),
        (lambda x: (x, "text"), "text"),
        (ops.nonzero, "contents"),
        (3, "int cannot"),
    ],
)
def test_what_needs_python_is_refused_before_a_file_is_written(tmp_path, function, reason):
    with pytest.raises(lw.ArgumentError, match=reason):
        lw.export(function, X + 1, path=tmp_path / "new" / "f")
    assert not list(tmp_path.iterdir()) and not STATE.any()


@pytest.mark.parametrize(
    "options", [{"backend": "webgpu"}, {"processor": "pentium"}, {"backend": "cuda", "processor": "x"}, {"path": 3}]
)
def test_bad_options(tmp_path, options):
    with pytest.raises(lw.ArgumentError):
        lw.export(ops.relu, X, **{"path": tmp_path} | options)
    assert not list(tmp_path.iterdir())


def test_a_path_that_cannot_be_written_leaves_nothing(tmp_path):
    (tmp_path / "f.h").mkdir()
    with pytest.raises(lw.ArgumentError, match="cannot be written"):
        lw.export(ops.relu, X, path=tmp_path / "f")
    assert [each.name for each in tmp_path.iterdir()] == ["f.h"]


def test_a_function_of_numpy(tmp_path):
    x, y = floats(5), floats(5)
    status, (*_, found) = call(lw.export(np.maximum, x, y, path=tmp_path), x, y, np.zeros_like(x))
    assert (status, found.tolist()) == (0, np.maximum(x, y).tolist())


def test_the_header_names_what_is_fixed(tmp_path):
    made = lw.export(lambda x, n, act: act(x) * n, floats(3), np.int8(3), np.tanh, path=tmp_path)
    assert "n=np.int8(3), act=<tanh>" in made.header.read_text()
