"""What `ops.attention` refuses, what its plans hold, and how it behaves under PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import lanewise as lw
from lanewise import ops
from lanewise.graph.trace.tracing import Tracing

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
X = np.zeros((2, 4, 3, 8), np.float32)


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ((X[0], X[0], X[0]), {}, "four axes"),
        ((X, X[:, :3], X[:, :3]), {}, "3 heads of keys cannot be shared evenly among 4"),
        ((X, X[:1], X[:1]), {}, "do not match"),
        ((X, X, X[:, :, :2]), {}, "do not match"),
        ((X, X[..., :4], X), {}, "do not match"),
        ((X.repeat(33, axis=3),) * 3, {}, "from 1 to 256"),
        ((X, X.astype(np.float16), X), {}, "convert all three"),
        ((X, X, X), {"window": 2}, "causal=True"),
        ((X, X, X), {"window": 0, "causal": True}, "at least 1"),
        ((X, X, X), {"scale": np.inf}, "finite"),
        ((X, X, X), {"mask": np.ones((2, 3), bool)}, "None, None"),
        ((X, X, X), {"mask": np.ones((3, 3), int)}, "mask != 0"),
        ((X, X, X), {"kv_lengths": np.array([1])}, r"shape \(2,\)"),
        ((X, X, X), {"kv_lengths": np.array([1.0, 2])}, "integers"),
        ((X, X, X), {"kv_lengths": np.array([1, 4])}, "more than the length"),
        ((X, X, X), {"kv_lengths": np.array([-1, 3])}, "negative"),
        ((X, X, X), {"score": 2}, "not a function"),
        ((X, X, X), {"score": lambda s, b, h, i, j: i >= j}, "score if condition else -math.inf"),
    ],
)
def test_mistakes(arrays, options, message):
    with pytest.raises(lw.ArgumentError, match=message):
        ops.attention(*arrays, **options)


@pytest.mark.parametrize(
    "score", [lambda s, b, h, i, j: s + (1.0, 2.0)[i - j], lambda s, b, h, i, j: s + (1.0, 2.0)[h]], ids=["age", "head"]
)
@pytest.mark.sample(1)
def test_a_score_that_fails_for_a_visible_pair_raises(score):
    with pytest.raises(lw.BoundsError, match=r"The index [23] is outside"):
        ops.attention(X, X, X, causal=True, score=score)


def total_of_gradient(x):
    return lw.vjp(lambda q: ops.attention(q, q, q), x)[1](x)[0].sum()


@pytest.mark.parametrize(
    ("function", "given", "message"),
    [
        (lambda x, c: ops.attention(x, x, x, score=lambda s, b, h, i, j: s * c), 0.5, "`c: lw.comptime`"),
        (lambda x, c: ops.attention(x, x, x, score=lambda s, b, h, i, j: s + c[j]), np.ones(3), "`mask=`"),
        (lambda x, c: ops.attention(x, x, x, scale=c), 0.5, "`lw.comptime`"),
        (lambda x, c: ops.attention(x, x, x, scale=c), np.array(0.5), "multiply `q`"),
        (lambda x, c: lw.vjp(total_of_gradient, x)[1](x.sum()), 0, r"(?s)no second derivative.*ops\.softmax"),
    ],
)
def test_mistakes_in_a_fused_function(function, given, message):
    with pytest.raises(lw.Error, match=message):
        lw.fuse(function)(X, given)


def test_a_score_that_captures_a_large_array_is_pointed_to_the_mask():
    bias = np.zeros((64, 64), np.float32)
    with pytest.raises(lw.CompileError, match=r"(?s)`bias` is an array.*`mask=`"):
        ops.attention(X, X, X, score=lambda s, b, h, i, j: s + bias[i, j])


@pytest.mark.sample(0)
def test_a_score_reads_a_small_captured_array_as_it_is_at_each_call():
    bias, v = np.zeros(3, np.float32), np.arange(3, dtype=np.float32)[:, None] + 0 * X

    def score(score, batch, head, query, key):
        return bias[key]

    for weights in ([1, 1, 2], [6, 1, 1]):
        bias[:] = np.log(weights)
        expected = np.average([0, 1, 2], weights=weights)
        np.testing.assert_allclose(ops.attention(X, X, v, score=score), expected, rtol=1e-6)


def test_a_growing_cache_is_traced_once(monkeypatch):
    q, cache, traces, opened = X[:, :, :1], np.ones((2, 2, 300, 8), np.float32).cumsum(axis=2), [], Tracing.opened
    monkeypatch.setattr(Tracing, "opened", lambda self: traces.append(self) or opened(self))
    for length in (1, 2, 129, 300):
        assert (ops.attention(q, cache, cache, kv_lengths=np.array([length, length])) == (length + 1) / 2).all()
    assert len(traces) == 1


def test_a_change_to_what_the_score_captured_is_seen():
    def score(score, batch, head, query, key):
        return 0 if key == chosen else -np.inf

    v = np.arange(3, dtype=np.float32)[:, None] + X
    for chosen in (2, 1):
        assert (ops.attention(X, X, v, score=score) == chosen).all()


def test_a_models_layout_needs_no_copy():
    def layer(packed):
        q, k, v = (packed[:, :, n].swapaxes(1, 2) for n in range(3))
        return ops.attention(q, k, v, causal=True).swapaxes(1, 2).reshape(2, 20, -1)

    assert [each.program.name for each in lw.fuse(layer).explain(np.zeros((2, 20, 3, 4, 8), np.float32)).kernels] == [
        "attention"
    ]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.sample(host=1)
def test_autograd(device, is_compiled):
    def ours(q, k, v):
        return ops.attention(q * 2, k, v, causal=True, scale=0.25)

    torch.manual_seed(0)
    q, k, v = arrays = [
        torch.randn(2, 20, heads, 8, device=device).transpose(1, 2).requires_grad_() for heads in (4, 2, 2)
    ]
    found = (torch.compile(ours, backend="aot_eager", fullgraph=True) if is_compiled else ours)(*arrays)
    expected = sdpa(*(x.double() for x in (q * 2, k, v)), is_causal=True, scale=0.25, enable_gqa=True).float()
    results = [(y, *torch.autograd.grad(y.sin().sum(), arrays)) for y in (found, expected)]
    torch.testing.assert_close(*results)


@pytest.mark.gpu
def test_a_cuda_graph_follows_the_lengths():
    q, k, v = (torch.randn(2, 4, length, 64, device="cuda") for length in (1, 700, 700))
    lengths, graph = torch.ones(2, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    ops.attention(q, k, v, kv_lengths=lengths)
    with torch.cuda.graph(graph):
        out = ops.attention(q, k, v, kv_lengths=lengths)
    for length in (3, 650):
        lengths.fill_(length)
        graph.replay()
        torch.testing.assert_close(out, sdpa(q.double(), k[:, :, :length].double(), v[:, :, :length].double()).float())
