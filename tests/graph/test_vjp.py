"""Gradients of functions of arrays, and the calls that give them."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
from support.gradients import check, gradient, normal, torch

import lanewise as lw
from lanewise import ops
from lanewise.graph import primitives
from lanewise.graph.functions import function
from lanewise.graph.functions.fuse import Fused
from lanewise.runtime.kernels import specialization as launch

F = torch.nn.functional
bfloat16 = ml_dtypes.bfloat16


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x.reshape(6, -1).T * 2,
        lambda x: x.swapaxes(0, 1).swapaxes(1, 2).reshape(-1),
        lambda x: x[1],
        lambda x: x[1:, ::2, 1::3],
        lambda x: x[None, -1, 2:3, ..., 4],
        lambda x: x[..., 1:] * x[..., :-1],
        lambda x: (x[:0], x[0]),
        lambda x: x[:, :1] * x[0],
    ],
)
@pytest.mark.sample(host=4)
def test_views(backend, view):
    check(view, None, normal(3, 4, 6), backend=backend)


@pytest.mark.parametrize("key", [np.s_[::-1], np.s_[5:0:-2, ::-1], np.s_[::-3, 3:1:-1], np.s_[2:1:-1]])
def test_reversed_slices(backend, key):
    result, pullback = lw.vjp(lambda x: x[key], normal(7, 5), backend=backend)
    expected = np.zeros((7, 5))
    expected[key] = seed = normal(*result.shape)
    np.testing.assert_array_equal(pullback(seed)[0], expected)


@pytest.mark.parametrize("shapes", [((5, 1), (7,)), ((), (3, 2)), ((2, 1, 3), (4, 1)), ((0, 3), (3,)), ((1,), (1, 1))])
def test_broadcasting(backend, shapes):
    check(lambda x, y, a: x * y * a + x, None, normal(*shapes[0]), normal(*shapes[1]), 0.3, backend=backend)


@pytest.mark.parametrize("axis", [0, -1, (0, 2), (0, 1, 2)])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ops.sum, torch.sum),
        (ops.mean, torch.mean),
        (ops.var, lambda x, axis: torch.var(x, axis, correction=0)),
        (ops.max, torch.amax),
        (ops.min, torch.amin),
        (ops.logsumexp, torch.logsumexp),
    ],
)
def test_reductions_with_ties(ours, theirs, axis):
    check(lambda x: ours(x, axis), lambda x: theirs(x, axis), np.round(normal(3, 4, 5)))


def test_a_product_with_zeros(backend):
    x = np.array([[2.0, 3, 4], [2, 0, 4], [0, 3, 0], [0, 0, 0]])
    check(lambda x: x.prod(1), None, x, backend=backend)
    check(
        lambda x, g: lw.vjp(lambda x: x.prod(1), x)[1](g)[0],
        lambda x, g: g[:, None] * x.roll(1, 1) * x.roll(2, 1),
        x,
        normal(4),
    )


@pytest.mark.parametrize("shape", [(5, 1), (5, 9), (1, 1), (1, 3)])
@pytest.mark.parametrize("rows", [5, 1])
@pytest.mark.sample(host=1)
def test_take(backend, shape, rows):
    indices = np.random.default_rng(0).integers(0, 4, shape)
    check(
        Fused(lambda x, i: primitives.take(x, i, 1) ** 2),
        lambda x, i: torch.take_along_dim(x, i, 1) ** 2,
        normal(rows, 4),
        indices,
        backend=backend,
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "others"),
    [
        (ops.softmax, lambda x: F.softmax(x, -1), []),
        (ops.log_softmax, lambda x: F.log_softmax(x, -1), []),
        (ops.l2_norm, lambda x: F.normalize(x, dim=-1), []),
        (ops.rms_norm, lambda x, w: F.rms_norm(x, (37,), w, 1e-6), [normal(37)]),
        (ops.layer_norm, lambda x, w, b: F.layer_norm(x, (37,), w, b), [normal(37), normal(37, seed=1)]),
        (ops.cross_entropy, lambda x, y: F.cross_entropy(x, y, reduction="none"), [np.array([0, 36, -100, 5, 5, 1])]),
    ],
)
@pytest.mark.sample(host=1)
def test_neural_ops(backend, ours, theirs, others):
    check(ours, theirs, normal(6, 37), *others, backend=backend)


@pytest.mark.sample(host=1)
def test_rope_and_concatenate(backend):
    def rope(x, cos, sin):
        return x * cos + torch.cat([-x[..., 4:], x[..., :4]], -1) * sin

    check(ops.rope, rope, normal(2, 3, 8), normal(3, 8), normal(3, 8, seed=1), backend=backend)
    check(lambda *x: np.concatenate(x, 1), lambda *x: torch.cat(x, 1), normal(2, 3), normal(2, 1), backend=backend)


@pytest.mark.sample(host=1)
def test_embedding_sums_a_repeated_row_in_the_wide_type(backend):
    check(ops.embedding, lambda table, ids: table[ids], normal(5, 3), np.array([[1, 4, 1], [0, 1, 4]]), backend=backend)
    found, _ = gradient(ops.embedding, np.ones((2, 1), bfloat16), np.ones(1000, np.int32), backend=backend)
    assert found.tolist() == [[0], [1000]]


def test_a_second_derivative_through_rows():
    x, g = normal(3, 7), normal(3, 7, seed=1)
    check(
        lambda x, g: lw.vjp(lambda x: ops.softmax(ops.layer_norm(x))[:, 1:], x)[1](g[:, 1:])[0],
        lambda x, g: torch.autograd.grad(F.softmax(F.layer_norm(x, (7,)), -1)[:, 1:], x, g[:, 1:], create_graph=True),
        x,
        g,
    )


@pytest.mark.parametrize(("norm", "weights"), [(ops.rms_norm, 1), (ops.layer_norm, 2)])
def test_a_norms_backward_reads_its_rows_once(norm, weights):
    x, weight = np.ones((4096, 256), bfloat16), np.ones(256, bfloat16)
    pullback = lw.vjp(norm, x, *[weight] * weights)[1]
    _, rows, columns = str(pullback.explain(x)).split("\nkernel ")
    assert "gradient bf16[4096, 256]" in rows
    assert "[4096, 256]" not in columns
    assert len(pullback.explain(x, wrt=0).kernels) == 1


def test_the_backward_computes_only_what_it_uses():
    x = normal(4, 4)
    text = str(lw.vjp(lambda x, bias: x + bias + x.sum(), x, x)[1].explain(x, wrt=1))
    assert "1 kernel" in text
    assert "reads gradient f64[4, 4]\n" in text


def test_narrow_gradients_are_summed_wide_and_rounded_once(backend):
    x, one = np.ones(1000, bfloat16), np.ones(1, bfloat16)
    assert gradient(lambda x, y: x * y, x, one, backend=backend)[1].tolist() == [1000]
    assert gradient(lambda x: x * 256 + x + x + x + x, one, backend=backend)[0].tolist() == [260]
    assert gradient(lambda x: x / 256 / 256 * 256 * 256, np.float16([1]))[0].tolist() == [1]


def test_a_gradient_for_each_argument():
    def f(pair, unused, count, mask, scale, kind, *, shift):
        return pair[0].astype(kind) * pair[1][0] * count * mask * scale * shift, pair[0] > 0

    x = np.float32([1, 2])
    args = (x, [x, np.int32([1])]), np.ones((2, 1), np.float16), 3, np.array([True, False]), 0.5, lw.f64
    pair, unused, count, mask, scale, kind = lw.vjp(f, *args, shift=2.0)[1]((np.ones(2), None))
    for found, expected in [
        (pair[0], np.float32([3, 0])),
        (pair[1][0], np.float32([3, 0])),
        (unused, np.zeros((2, 1), np.float16)),
        (scale, np.array(6.0)),
    ]:
        np.testing.assert_array_equal(found, expected, strict=True)
    assert [pair[1][1], count, mask, kind] == [None] * 4


def test_numbers_alone_and_compile_time_floats():
    def power(x, y, exponent: lw.comptime):
        return lw.sin(x * y) if exponent > 1 else x

    assert lw.vjp(power, 0.0, 3.0, 2.0)[1](2) == (6, 0, None)


def test_out_wrt_and_tensors():
    x, y, out = torch.full((3,), 2.0), torch.full((3,), 5.0), torch.empty(3)
    dx, dy = lw.vjp(lambda x, y: x * y, x, y)[1](torch.ones(3), wrt=[1], out=(None, out))
    assert dx is None
    assert dy is out
    assert out.tolist() == [2, 2, 2]


def test_inside_a_fused_function(backend):
    @lw.fuse
    def step(w, x, rate):
        loss, pullback = lw.vjp(lambda v: ((v * x - w) ** 2).sum(), w)  # The captured w is a constant.
        return loss, w - rate * pullback(1.0)[0]

    w, x = normal(9), normal(9, seed=1)
    np.testing.assert_allclose(step(w, x, 0.1, backend=backend)[1], w - 0.2 * (w * x - w) * x, rtol=1e-13)


def test_a_long_chain():
    def chain(x):
        for _ in range(1500):
            x = x * 1.001
        return x

    np.testing.assert_allclose(gradient(chain, np.ones(2))[0], 1.001**1500, rtol=1e-12)


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(1) or original(*args, **kwargs))
    return calls


def test_a_training_loop_traces_once(monkeypatch):
    plans, x = counted(monkeypatch, function, "plan"), normal(4)
    for rate in (0.1, 0.2, 0.3):
        assert gradient(lambda x, a: x * a, x, rate)[0][0] == rate
    assert len(plans) == 2


def test_a_fresh_closure_compiles_nothing_and_is_not_kept(monkeypatch):
    def step(rate):
        scale = np.full(4, rate)
        assert gradient(lambda x: lw.exp(x) * scale * rate, np.zeros(4), backend="cpu")[0][0] == rate * rate
        return weakref.ref(scale)

    programs = counted(monkeypatch, launch.Specialization, "__init__")
    step(2.0)
    assert programs
    programs.clear()
    scale = step(3.0)
    gc.collect()
    assert not programs
    assert scale() is None


def test_a_changed_attribute_is_seen():
    class Model:
        gain = 2.0

        def forward(self, x):
            return x * self.gain

    model = Model()
    assert gradient(model.forward, np.ones(1))[0] == 2
    model.gain = 3.0
    assert gradient(model.forward, np.ones(1))[0] == 3


@pytest.mark.parametrize(
    ("seed", "keywords", "message"),
    [
        ((np.ones(2), None), {}, r"`gradient\[0\]` is f64\[2\], but that result of `lambda` is f64\[3\]"),
        ((None, np.ones(3, np.float32)), {}, r"`gradient\[1\]` is f32\[3\]"),
        (np.ones(3), {}, "does not match the tuple of 2"),
        ((None, None), {"wrt": 1}, "`wrt` is 1"),
    ],
)
def test_a_wrong_gradient_is_refused(seed, keywords, message):
    with pytest.raises(lw.ArgumentError, match=message):
        lw.vjp(lambda x: (x, x * x), np.ones(3))[1](seed, **keywords)


def test_a_users_reduction_is_refused_by_name():
    @lw.func
    def hypotenuse(a, b):
        return lw.sqrt(a * a + b * b)

    with pytest.raises(lw.ArgumentError, match=r"`ops\.reduce` has no derivative"):
        gradient(lambda x: ops.reduce(hypotenuse, x, 0.0), np.ones(3))
    x = np.array([3.0, 4])
    assert gradient(lambda x: x * ops.reduce(hypotenuse, lw.stop_gradient(x), 0.0), x)[0].tolist() == [5, 5]


@lw.kernel
def running_sum(x, scale, out):
    total = 0.0
    for k in range(len(x)):
        total += x[k]
        out[k] = total * scale


def cumulate(x, scale):
    out = np.empty_like(x)
    running_sum(x, scale, out, grid=1)
    return out


def cumulate_backward(g, x, scale):
    return cumulate(g[::-1], scale)[::-1], ops.sum(g * cumulate(x, 1.0))


cumulative = lw.custom_vjp(cumulate, cumulate_backward)


def test_a_hand_written_kernel(backend):
    assert cumulative(np.ones(3), 2.0).tolist() == [2, 4, 6]
    check(cumulative, lambda x, a: x.cumsum(0) * a, normal(9), 0.5, backend=backend)
    check(
        lambda x, a: cumulative(x[1:] * x[:-1], a * 2) ** 2,
        lambda x, a: ((x[1:] * x[:-1]).cumsum(0) * a * 2) ** 2,
        normal(9),
        0.5,
        backend=backend,
    )


def test_a_custom_function_with_several_results_on_tensors():
    def backward(gradients, x, n):
        assert gradients[2] is None
        return gradients[0] * n + gradients[1], None

    spread = lw.custom_vjp(lambda x, n: (x * n, x + 1, x.long()), backward)
    (found,) = lw.vjp(lambda x: spread(x, 3)[0] * x, torch.ones(2))[1](torch.ones(2))
    assert found.tolist() == [6, 6]


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda g, x, a: g, "did not give 2 gradients"),
        (lambda g, x, a: (g[1:], None), r"gave f64\[2\] as the gradient of args\[0\], which is f64\[3\]"),
        (lambda g, x, a: (g, "none"), "gave a str"),
    ],
)
def test_a_wrong_custom_backward_is_refused(backward, message):
    with pytest.raises(lw.ArgumentError, match=message):
        gradient(lw.custom_vjp(cumulate, backward), np.ones(3), 1.0)


def test_keyword_arguments_of_a_custom_function():
    assert gradient(lambda x, a: cumulative(x, scale=a), np.ones(3), 2.0)[1] == 6
    scaled = lw.custom_vjp(lambda x, *, by: x * by, lambda g, x, *, by: g * by)
    assert gradient(lambda x: scaled(x, by=2.0), np.ones(1))[0] == 2
    with pytest.raises(lw.ArgumentError, match=r"\(by=...\)` has no derivative"):
        gradient(lambda x, a: scaled(x, by=a), np.ones(1), 2.0)


def test_the_forward_half_runs_once_for_each_call_on_the_real_values():
    calls = []
    doubled = lw.custom_vjp(lambda x: calls.append(x.copy()) or np.asarray(x * 2), lambda g, x: g * 2)
    for value in (1.0, 2.0):
        assert lw.fuse(lambda x: doubled(x) + 1)(np.array(value)) == 2 * value + 1
    assert calls == [1, 2]


def test_a_custom_backward_has_no_derivative_itself():
    with pytest.raises(lw.ArgumentError, match="`cumulate_backward` has no derivative"):
        gradient(lambda x: lw.vjp(cumulative, x, 1.0)[1](x)[0], np.ones(3))


@pytest.mark.sample(host=1)
def test_the_gradient_of_joined_arrays_is_slices(backend):
    a, b = normal(3, 5), normal(3, 5, seed=1)
    check(lambda a, b: np.stack([a * b, b, a], 1), lambda a, b: torch.stack([a * b, b, a], 1), a, b, backend=backend)
    check(lambda a: np.roll(a, 2, 1) * a, lambda a: torch.roll(a, 2, 1) * a, a, backend=backend)
    result, pullback = lw.vjp(lambda a, b: np.concatenate([a, b[:, :0], b], 1), a, b, backend=backend)
    assert len(pullback.explain(result).kernels) == 1
    # An element that is sliced away again is a branch not taken.
    (found,) = gradient(lambda x: np.concatenate([x, lw.sqrt(x)])[:2], np.array([-1.0, 0.0]), backend=backend)
    assert found.tolist() == [1, 1]
