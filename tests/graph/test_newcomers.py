"""A first loss function: PyTorch's spellings, `np.logaddexp`, and a gradient of one's own."""

import copy
import itertools
import pickle
import re
import traceback
import warnings

import numpy as np
import pytest

import lanewise as lw

X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x.view(-1), "x.reshape("),
        (lambda x: x.unsqueeze(0), "np.expand_dims("),
        (lambda x: x.float(), "x.astype(lw.f32)"),
        (lambda x: x.exp(), "lw.exp"),
        (lambda x: x.softmax(-1), "ops.softmax"),
        (lambda x: x.sum(dim=1, keepdim=True), "`axis=` for `dim=` and `keepdims=` for `keepdim=`"),
        (lambda x: x.squeeze(dim=0), "`axis=` for `dim=`"),
        (lambda x: x.flatten(start_dim=1), "NumPy's method"),
    ],
)
def test_a_tensors_spelling(function, words):
    with pytest.raises(lw.ArgumentError) as caught:
        lw.fuse(function)(X)
    assert words in caught.value.fix
    assert traceback.format_exception_only(caught.value)[0].startswith("lanewise.errors.ArgumentError: ")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_logaddexp_is_numpys(backend):
    values = [-np.inf, -1e30, -200, -1.5, 0, 1e-3, 2, 200, 3e38, np.inf, np.nan]
    a, b = np.array(list(itertools.product(values, values)), np.float32).T
    if backend == "webgpu":  # WGSL need not keep NaN or infinity.
        a, b = (x[(abs(a) < 1e3) & (abs(b) < 1e3)] for x in (a, b))
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp(a.astype(np.float64), b).astype(np.float32)
    np.testing.assert_allclose(lw.fuse(lambda a, b: np.logaddexp(a, b))(a, b, backend=backend), expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8, np.int32])
@pytest.mark.parametrize("other", [0, 0.5, np.ones(3, np.float32)])
def test_logaddexp_has_numpys_types(dtype, other):
    x = np.array([-2, 0, 3], dtype)
    found, expected = lw.fuse(lambda x, other: np.logaddexp(other, x))(x, other), np.logaddexp(other, x)
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(found.dtype).eps)


def test_the_first_and_second_derivatives_of_logaddexp():
    a, b = np.array([0.0, 1.0, -3.0, 800.0, -np.inf]), np.array([0.0, 1.0, 2.0, -800.0, 1.0])
    share = np.exp(a - np.logaddexp(a, b))

    def slopes(a, b):
        return lw.vjp(lambda a, b: np.logaddexp(a, b), a, b)[1](np.ones_like(a))

    np.testing.assert_allclose(slopes(a, b), [share, 1 - share], rtol=1e-12)
    second, _ = lw.vjp(lambda a, b: slopes(a, b)[0], a, b)[1](np.ones(5))
    np.testing.assert_allclose(second, share * (1 - share), rtol=1e-12)


@pytest.mark.parametrize(
    "backward",
    [
        lambda gradient: gradient,
        lambda context, gradient, x, y: gradient,
        lambda x, y, gradient: (x, y),
        lambda *a: a[1],
    ],
    ids=["too few", "too many", "gradient last", "one result"],
)
def test_a_wrong_backward_is_shown_the_signature(backward):
    total = lw.custom_vjp(lambda x, y: np.asarray((x * y).sum()), backward)
    with pytest.raises(lw.ArgumentError, match=re.escape("`backward(gradient, *args)`")):
        lw.vjp(total, X, X)[1](np.array(1, np.float32))


def test_a_pullback_is_not_pickled():
    _, pullback = lw.vjp(lambda x: 2 * x, X)
    with pytest.raises(lw.ArgumentError, match=r"(?s)cannot be pickled.*Fix: .*lw\.vjp"):
        pickle.dumps(pullback)
    assert (copy.copy(pullback)(X)[0] == 2).all()


@pytest.mark.parametrize(
    "use",
    [float, int, complex, list, lambda text: "." in text, lambda text: text < "1", lambda text: f"{text:>9}" * 2],
)
@pytest.mark.sample(1)
def test_the_text_of_a_traced_number_is_refused_by_name(use):
    for number in (lambda x, s: s, lambda x, s: x.sum()):
        with pytest.raises(lw.ArgumentError, match="A string has a computed number in it"):
            lw.fuse(lambda x, s: use(str(number(x, s))))(X, 0.5)  # noqa: B023


def test_a_parameter_may_be_called_out():
    @lw.fuse
    def step(x, out):
        np.add(x, out, out=out)
        return out.sum()

    out, total = X.copy(), np.zeros((), np.float32)
    assert step(X, out) == 12 and step(X, out, out=total) is total
    assert total == 18 and (out == 3).all()
    assert (lw.vjp(step, X, out)[1](1.0)[0] == 1).all()


def test_a_long_loop_that_is_traced_at_every_call_warns():
    def walk(x, rng, steps):
        for _ in range(steps):
            x = 0.5 * x + rng.random()
        return x

    fused, x = lw.fuse(walk), np.ones(2)
    with warnings.catch_warnings(action="error"):
        fused(x, np.random.default_rng(0), 12)
        fused.explain(x, np.random.default_rng(0), 12)
        with pytest.raises(lw.PerformanceWarning, match=r"(?s)`walk` is traced again .* `rng`.*pass them in"):
            fused(x, np.random.default_rng(0), 200)


def test_other_libraries_objects_are_shown_their_way_in():
    with pytest.raises(lw.ArgumentError, match="`backend=`"):
        lw.fuse(lambda x: x)(X, device="cpu")
    with pytest.raises(lw.ArgumentError, match=r"`x.map_blocks\(function\)`"):
        lw.fuse(lambda x: x)(pytest.importorskip("dask.array").ones(3))
    with pytest.raises(lw.ArgumentError, match=r"torch\.compile"):
        lw.fuse(pytest.importorskip("torch").nn.Linear(2, 2))
