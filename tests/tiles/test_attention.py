"""`ops.attention` and its gradients, against the formula in PyTorch's f64."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.tiles import on_the_gpu, random, surrounded, wide

import lanewise as lw
from lanewise import ops
from lanewise.ops.attending import blocks
from lanewise.runtime import backends

GPUS = [pytest.param(name, marks=pytest.mark.gpu) for name in ("sm_90", "sm_86", "sm_75")]


def caller(name, monkeypatch):
    """Runs a function fused. "debug" makes Hopper's plans, and a GPU runs some architecture's code."""
    traits_of = backends.traits_of
    if name == "debug":
        hopper = {"has_tensor_cores": True, "has_warpgroups": True, "serial_workgroups": False, "units": 2}
        monkeypatch.setattr(backends, "traits_of", lambda *args: replace(traits_of(*args), **hopper))
    elif name.startswith("sm_"):
        blocks.kernel_of.cache_clear()
        monkeypatch.setenv("LANEWISE_GPU", name.removeprefix("sm_90"))

    def run(function, *arrays, math="accurate"):
        if not name.startswith("sm_"):
            return lw.fuse(function, math=math)(*arrays, backend=name)
        with on_the_gpu(arrays) as placed:
            return [lw.asarray(each).numpy() for each in lw.fuse(function, math=math)(*placed)]

    return run


@pytest.fixture(params=["cpu", *GPUS])
def call(request, monkeypatch):
    yield caller(request.param, monkeypatch)
    if request.param != "cpu":
        blocks.kernel_of.cache_clear()


@lw.func
def capped(score, batch, head, query, key):
    return 3 * lw.tanh(score / 3)


@lw.func
def alibi(score, batch, head, query, key):
    return score - lw.exp2(-lw.f32(head + batch + 1)) * abs(query - key)


@lw.func
def dilated(score, batch, head, query, key):
    """Past the diagonal it is NaN, and so is its slope."""
    if (query - key) % 3 == 1:
        return -math.inf
    return score * lw.sqrt(score.dtype(query - key)) / 8


STRENGTHS = tuple(1 + (key % 7) / 8 for key in range(70))


@lw.func
def tabled(score, batch, head, query, key):
    return score * STRENGTHS[key] * STRENGTHS[query]


@lw.func
def by_age(score, batch, head, query, key):
    """With 20 more keys than queries and a window of 9, it fails for every pair that is hidden."""
    return score * STRENGTHS[:9][query + 20 - key]


IN_TORCH = {
    by_age: lambda s, b, h, i, j: s * torch.tensor(STRENGTHS)[(i + 20 - j).clamp(0, 8)],
    capped: lambda s, b, h, i, j: 3 * torch.tanh(s / 3),
    alibi: lambda s, b, h, i, j: s - 0.5 ** (h + b + 1) * abs(i - j),
    dilated: lambda s, b, h, i, j: torch.where((i - j) % 3 == 1, -math.inf, s * (i - j).clamp(0).double().sqrt() / 8),
    tabled: lambda s, b, h, i, j: s * torch.tensor(STRENGTHS)[j] * torch.tensor(STRENGTHS)[i],
}


def formula(q, k, v, mask, lengths, causal=False, scale=None, window=None, score=None):
    (batch, heads, queries, dim), keys = q.shape, k.shape[2]
    b, h, i, j = map(torch.from_numpy, np.ogrid[:batch, :heads, :queries, :keys])
    used = keys if lengths is None else lengths.long()[b]
    k, v = (torch.where((j < used).mT, x, 0).repeat_interleave(heads // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * (dim**-0.5 if scale is None else scale)
    scores = IN_TORCH[score](scores, b, h, i, j) if score else scores
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    age = i + used - queries - j
    scores = scores.masked_fill((j >= used) | ((age < 0) & causal) | (age >= (window or math.inf)), -math.inf)
    is_blind = (scores == -math.inf).all(3, keepdim=True)
    weights = scores.masked_fill(is_blind, 0).softmax(3).masked_fill(is_blind, 0)
    return weights @ v, weights.detach().numpy()


def both_passes(call, q, k, v, upstream, mask=None, lengths=None, math="accurate", **options):
    """The result, and the gradients of all the floats."""

    def run(q, k, v, upstream, mask, lengths):
        def attend(q, k, v, mask=mask):
            return ops.attention(q, k, v, mask=mask, kv_lengths=lengths, **options)

        out, backward = lw.vjp(attend, q, k, v, *[mask] * (mask is not None and mask.dtype.is_float))
        return out, *backward(upstream)

    return call(run, q, k, v, upstream, mask, lengths, math=math)


def assert_agrees(call, q, k, v, mask=None, lengths=None, **options):
    upstream = random(9, (*q.shape[:3], v.shape[3]), lw.asarray(q).dtype)
    found = both_passes(call, q, k, v, upstream, mask, lengths, **options)
    given = [
        x if x is None else torch.tensor(x if x.dtype.kind in "biu" else wide(x)) for x in (q, k, v, mask, lengths)
    ]
    floats = [x.requires_grad_() for x in given if x is not None and x.is_floating_point()]
    out, weights = formula(*given, **options)
    expected = [out.detach(), *torch.autograd.grad(out, floats, torch.tensor(wide(upstream)))]
    # The 16-bit types round the weights, their gradients, the result and its gradient. The wider ones add in order.
    unit = {"bfloat16": 4 * 2.0**-8, "float16": 4 * 2.0**-11, "float32": 200 * 2.0**-24, "float64": 200 * 2.0**-53}
    # A score's gradient is its weight times a difference of two sums over a value's elements, which may cancel.
    squares, scale = weights**2 * v.shape[3], options.get("scale", q.shape[3] ** -0.5)
    by_key = squares.reshape(*k.shape[:2], -1, k.shape[2]).sum(axis=2)
    other = scale * max(np.nanmax(abs(wide(x))) for x in (q, k))
    cancelled = {"dq": squares.sum(axis=3)[..., None] * other**2, "dk": by_key[..., None] * other**2}
    if len(found) > 4:
        cancelled["dmask"] = torch.tensor(squares).sum_to_size(mask.shape).numpy()
    for name, ours, theirs in zip(("out", "dq", "dk", "dv", "dmask"), found, map(np.asarray, expected), strict=False):
        assert ours.shape == theirs.shape and ours.dtype == (mask if name == "dmask" else q).dtype
        size = abs(theirs).max(axis=-1, keepdims=True) + np.sqrt((theirs**2).mean() + cancelled.get(name, 0))
        excess = abs(wide(ours) - theirs) - unit[q.dtype.name] * size
        assert (excess <= 0).all(), f"{name} is off at {np.argwhere(~(excess <= 0))[:3].tolist()}"


def operands(dtype, queries, keys, dim, heads=(4, 2), batch=2, value_dim=None):
    shapes = (heads[0], queries, dim), (heads[1], keys, dim), (heads[1], keys, value_dim or dim)
    return [random(seed, (batch, *shape), dtype) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    ("dtype", "queries", "keys", "dim", "options"),
    [
        (lw.bf16, 300, 300, 128, {"causal": True}),
        (lw.f32, 1, 700, 20, {}),
        (lw.bf16, 131, 517, 64, {"score": capped}),
        (lw.f16, 401, 401, 64, {"causal": True, "window": 150, "score": alibi}),
        (lw.f16, 333, 140, 96, {"causal": True, "scale": 0.2}),
        (lw.bf16, 150, 270, 256, {"causal": True}),
        (lw.bf16, 5, 1300, 128, {"causal": True, "window": 600}),
        (lw.f16, 16, 400, 80, {"causal": True, "score": alibi}),
        (lw.f32, 90, 90, 64, {"causal": True, "score": dilated}),
        (lw.f32, 70, 67, 7, {"score": tabled}),
        (lw.f32, 100, 130, 128, {"scale": -0.1}),
        (lw.f32, 40, 50, 256, {"causal": True, "window": 1}),
        (lw.bf16, 33, 1, 1, {"scale": 0}),
        (lw.f64, 70, 100, 40, {"causal": True, "window": 33, "score": capped}),
    ],
    ids=str,
)
@pytest.mark.sample(3, host=1)
def test_both_passes(call, dtype, queries, keys, dim, options):
    assert_agrees(call, *operands(dtype, queries, keys, dim), **options)


@pytest.mark.parametrize(
    ("dtype", "queries", "dim", "value_dim"),
    [(lw.f32, 40, 2, 2), (lw.f32, 4, 4, 4), (lw.f32, 20, 64, 3), (lw.f64, 130, 256, 200), (lw.f64, 16, 160, 256)],
    ids=str,
)
@pytest.mark.sample(1, host=0)
def test_the_narrowest_and_the_widest_heads(call, dtype, queries, dim, value_dim):
    assert_agrees(call, *operands(dtype, queries, 70, dim, heads=(4, 1), batch=1, value_dim=value_dim))


@pytest.mark.parametrize("backend", ["debug", pytest.param("webgpu", marks=pytest.mark.webgpu)])
@pytest.mark.parametrize("queries", [2, 70])
@pytest.mark.sample(host=1)
def test_the_other_backends(backend, queries, monkeypatch):
    arrays = operands(lw.f32, queries, 150, 8, heads=(2, 1), batch=1)
    assert_agrees(caller(backend, monkeypatch), *arrays, lengths=np.array([141], np.int32), causal=True, score=capped)


@pytest.mark.parametrize("queries", [3, 150])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [("bhqk", lw.bool), ("b11k", lw.bool), ("hqk", lw.bf16), ("k", lw.f32), ("q1", lw.bool)],
    ids=str,
)
@pytest.mark.sample(2, host=1)
def test_masks(call, queries, shape, dtype):
    mask = random(5, [{"b": 2, "h": 4, "q": queries, "k": 208, "1": 1}[axis] for axis in shape], lw.f32)
    mask = mask > -0.5 if dtype is lw.bool else np.where(mask > -1, mask, -np.inf).astype(dtype.numpy)
    assert_agrees(call, *operands(lw.bf16, queries, 208, 64), mask, causal=dtype is lw.bf16)


def patterns(queries, keys):
    i, j = np.ogrid[:queries, :keys]
    return {
        "documents": np.stack([(j <= i) & (j // 170 == i // 170), j // 300 == i // 300])[:, None],
        "padding": np.stack([j < 77, j >= keys - 130])[:, None],
        "hidden queries": (i % 200 > 20) & (i < 350),
        "band with holes": (abs(i - j) < 90) & ((i < 260) | (j % 50 > 0)),
        "one pair": (i == 201) & (j == 333),
        "by head": np.stack([j < i + 100 * head - 150 for head in range(4)]),
    }


@pytest.mark.parametrize("pattern", patterns(1, 1))
@pytest.mark.parametrize(("dtype", "dim", "causal"), [(lw.bool, 64, False), (lw.bf16, 64, True), (lw.f32, 128, False)])
@pytest.mark.sample(3, host=1)
def test_masks_that_hide_whole_blocks(call, pattern, dtype, dim, causal):
    mask = patterns(410, 450)[pattern]
    if dtype is not lw.bool:
        mask = mask | np.zeros(450, bool)  # One number for all the keys would have no gradient to compare.
        mask = np.where(mask, 0, -np.inf).astype(dtype.numpy)
        mask[..., -1, :] += dtype.numpy.type(1.5) * (np.arange(mask.shape[-1]) % 2)
    assert_agrees(call, *operands(lw.bf16, 410, 450, dim), mask, causal=causal)


@pytest.mark.sample(host=0)
def test_hidden_blocks_are_skipped_and_change_no_bit(call):
    """Floats for each head are not skipped. A value that is not skipped would spread its NaN."""
    q, k, v = operands(lw.bf16, 140, 900, 32, heads=(2, 2), batch=1)
    mask = np.where(np.arange(900) < 300 + np.arange(140)[:, None], 0, -np.inf).astype(np.float32)
    expected = both_passes(call, q, k, v, q, np.stack([mask, mask]))
    v[:, :, 700:] = np.nan
    found = both_passes(call, q, k, v, q, mask)
    assert all((ours == theirs).all() for ours, theirs in zip(found[:4], expected, strict=False))


@pytest.mark.parametrize(("queries", "causal"), [(1, False), (140, True), (4, True), (140, False)])
@pytest.mark.sample(2, host=0)
def test_what_lies_past_the_used_keys_has_no_effect(call, queries, causal):
    q, k, v = operands(lw.bf16, queries, 600, 64, batch=4, value_dim=32)
    lengths = np.array([0, 600, 1, 397], np.int32)
    for own_keys, own_values, length in zip(k, v, lengths, strict=True):
        own_keys[:, length:], own_values[:, length:] = np.nan, np.inf
    assert_agrees(call, q, k, v, None, lengths, causal=causal)


@pytest.mark.parametrize(("queries", "is_masked"), [(70, False), (3, False), (70, True)])
@pytest.mark.sample(1, host=0)
def test_a_score_that_can_fail_is_not_asked_about_hidden_pairs(call, queries, is_masked):
    arrays, age = operands(lw.f32, queries, 100, 8, batch=2), np.arange(queries)[:, None] + 20 - np.arange(100)
    if is_masked:
        assert_agrees(call, *arrays, (age >= 0) & (age < 9), score=by_age)
    else:
        assert_agrees(call, *arrays, None, np.array([queries + 20, 0], np.int32), causal=True, window=9, score=by_age)


@pytest.mark.parametrize("layout", ["tokens", "columns", "odd", "repeated"])
@pytest.mark.sample(1, host=0)
def test_layouts(call, layout):
    q, k, v = operands(lw.bf16, 140, 140, 64)
    if layout == "tokens":
        packed = np.concatenate([q, k, v], axis=1).swapaxes(1, 2).copy().swapaxes(1, 2)
        arrays = packed[:, :4], packed[:, 4:6], packed[:, 6:]
    elif layout == "repeated":
        arrays = q, *(np.broadcast_to(x[:1], x.shape) for x in (k, v))
    else:
        arrays = [surrounded(x, layout) for x in (q, k, v)]
    assert_agrees(call, *arrays, causal=True)


@pytest.mark.gpu
@pytest.mark.parametrize(("dim", "causal"), [(64, False), (128, True)])
def test_workgroups_that_take_many_blocks_repeat_their_bits(dim, causal, monkeypatch):
    call, arrays = caller("sm_90", monkeypatch), operands(lw.bf16, 530, 530, dim, heads=(14, 7), batch=5)
    assert_agrees(call, *arrays, causal=causal)
    runs = [both_passes(call, *arrays, arrays[0], causal=causal) for _ in range(20)]
    assert len({b"".join(each.tobytes() for each in run) for run in runs}) == 1


@pytest.mark.parametrize("queries", [1, 140])
@pytest.mark.sample(host=0)
def test_a_query_does_not_depend_on_its_batch(call, queries):
    q, k, v = operands(lw.bf16, queries, 900, 64, batch=3, value_dim=32)

    def attend(q, k, v, lengths):
        return (ops.attention(q, k, v, causal=queries > 1, kv_lengths=lengths),)

    (together,) = call(attend, q, k, v, np.array([900, 333, 5], np.int32))
    (alone,) = call(attend, q[1:2], k[1:2, :, :333], v[1:2, :, :333], np.array([333], np.int32))
    assert together[1].tobytes() == alone.tobytes()


@pytest.mark.parametrize("backend", ["reference", *GPUS])
@pytest.mark.parametrize("queries", [2, 40])
@pytest.mark.sample(1, host=0)
def test_portable_math_gives_the_same_bits_everywhere(backend, queries, monkeypatch):
    arrays = operands(lw.bf16, queries, 50, 32, heads=(1, 1), batch=1)
    calls = (caller(name, monkeypatch) for name in ("cpu", backend))
    ours, theirs = (both_passes(call, *arrays, arrays[0], causal=True, math="portable") for call in calls)
    assert [each.tobytes() for each in ours] == [each.tobytes() for each in theirs]


def even(call, queries, values, upstream=1, heads=1, **options):
    """With queries and keys of zeros, the weights are even over the keys that are seen."""
    v = np.array(values, np.float32).reshape(1, -1, np.shape(values)[-1], 1)
    q = np.zeros((1, heads, queries, 1), np.float32)
    found = both_passes(call, q, v * 0, v, q + np.reshape(upstream, (1, -1, 1, 1)).astype(np.float32), **options)
    return [each.ravel().tolist() for each in found]


@pytest.mark.sample(host=0)
def test_known_answers(call):
    out, dq, _, dv = even(call, 2, [2, 6], mask=np.array([[True, True], [False, False]]))
    assert (out, dq, dv) == ([4, 0], [0, 0], [0.5, 0.5])
    assert even(call, 2, [1, 2, 3, 4], causal=True)[0] == [2, 2.5]
    assert even(call, 4, [2, 6], causal=True)[0] == [0, 0, 2, 4]
    out, _, _, dv = even(call, 1, [[10], [20]], upstream=range(1, 7), heads=6)
    assert (out, dv) == ([10, 10, 10, 20, 20, 20], [6, 15])


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.sample(1, host=0)
def test_the_least_float_is_a_bias_like_any_other(call, queries):
    least = np.finfo(np.float32).min
    bias = np.array([least] * 128 + [0, 0], np.float32)
    assert even(call, queries, [9] * 128 + [2, 6], mask=bias)[0] == [4] * queries
    out, _, _, dv, _ = even(call, queries, [1] * 64 + [3] * 64, mask=bias[:128])
    assert (out, dv) == ([2] * queries, [queries / 128] * 128)


@pytest.mark.sample(host=0)
def test_huge_scores_pick_the_greatest(call):
    q, k, v = operands(lw.bf16, 300, 300, 128)
    q, k = q * 2**20, k * 2**20
    out, _, _, dv = both_passes(
        call, q.astype(v.dtype), k.astype(v.dtype), v, np.ones_like(v, shape=q.shape), causal=True
    )
    scores = np.where(np.tri(300, dtype=bool), wide(q) @ wide(k).repeat(2, axis=1).swapaxes(2, 3), -np.inf)
    assert (out == np.take_along_axis(v.repeat(2, axis=1), scores.argmax(axis=3)[..., None], 2)).all()
    assert (wide(dv).sum(axis=2) == 600).all()
