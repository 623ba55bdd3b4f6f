import math
import tracemalloc
from math import inf

import numpy as np
import pytest
import torch
from torch.nn import functional

import lanewise as lw
from lanewise import ops
from lanewise.backends.cuda import compile_cubin
from lanewise.ops.neural import adamw

RNG = np.random.default_rng(0)
X, WEIGHT, BIAS = RNG.normal(0, 3, (2, 5, 256)), RNG.normal(size=256), RNG.normal(size=256)
COS, SIN = RNG.normal(size=(2, 5, 256))
IDS = np.array([[0, 3, 4, 4, 1], [2, 2, 0, 1, 3]])
LABELS = np.where(IDS == 2, -100, IDS * 60)


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


PEERS = {
    "softmax": (ops.softmax, (X,), lambda x: x.softmax(-1)),
    "softmax down": (lambda x, **call: ops.softmax(x, 1, **call), (X,), lambda x: x.softmax(1)),
    "log_softmax": (ops.log_softmax, (X,), lambda x: x.log_softmax(-1)),
    "rms_norm": (ops.rms_norm, (X, WEIGHT), lambda x, weight: functional.rms_norm(x, [256], weight, 1e-6)),
    "layer_norm": (ops.layer_norm, (X, WEIGHT, BIAS), lambda x, *others: functional.layer_norm(x, [256], *others)),
    "l2_norm": (ops.l2_norm, (X * (IDS[..., None] > 0),), lambda x: functional.normalize(x, dim=-1)),
    "cross_entropy": (
        ops.cross_entropy,
        (X, LABELS),
        lambda x, labels: functional.cross_entropy(x.mT, labels, reduction="none").float(),
    ),
    "rope": (ops.rope, (X, COS, SIN), rotated),
    "embedding": (ops.embedding, (COS, IDS), lambda table, ids: functional.embedding(ids, table)),
    "logsumexp": (lambda x, **call: ops.logsumexp(x, -1, **call), (X,), lambda x: x.logsumexp(-1)),
    "var": (lambda x, **call: ops.var(x, -1, ddof=1, **call), (X,), lambda x: x.var(-1)),
    "std": (lambda x, **call: ops.std(x, -1, ddof=1, **call), (X * (IDS[..., None] > 0),), lambda x: x.std(-1)),
}


def assert_close(got, expected):
    expected = expected.detach().numpy()
    np.testing.assert_allclose(got, expected, rtol=1e-6 if got.dtype == np.float32 else 1e-11, atol=1e-13, strict=True)


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.sample(host=9)
def test_results_are_pytorchs(name, backend):
    op, args, peer = PEERS[name]
    assert_close(op(*args, backend=backend), peer(*map(torch.from_numpy, args)))


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.sample(4)
def test_gradients_are_pytorchs(name):
    op, args, peer = PEERS[name]
    tensors = [torch.tensor(arg, requires_grad=arg.dtype.kind == "f") for arg in args]
    result, pullback = lw.vjp(op, *args)
    gradient = np.random.default_rng(1).normal(size=result.shape).astype(result.dtype)
    peer(*tensors).backward(torch.from_numpy(gradient))
    for got, tensor in zip(pullback(gradient), tensors, strict=True):
        if tensor.requires_grad:
            assert_close(got, tensor.grad)


def typical_calls(dtype):
    x, weight = np.ones((64, 4096), dtype.numpy), np.ones(4096, dtype.numpy)
    ids, scales = np.zeros(64, np.int32), np.ones((64, 32), np.float32)
    return [
        (ops.softmax, x),
        (ops.log_softmax, x),
        (ops.rms_norm, x, weight),
        (ops.layer_norm, x, weight, weight),
        (ops.l2_norm, x),
        (ops.cross_entropy, x, ids),
        (ops.rope, x, weight, weight[:2048]),
        (ops.embedding, x, ids),
        (ops.quantize, x, 8),
        (ops.quantize, x, 4),
        (ops.dequantize, np.ones((64, 4096), np.int8), scales),
        (ops.dequantize, np.ones((64, 2048), np.uint8), scales),
        (adamw._STEP, x, x, x, x, 1, 0.1, 0.9, 0.99, 0.1, 0.1),
    ]


@pytest.mark.parametrize("dtype", [lw.bf16, lw.f32])
def test_each_op_is_one_kernel(dtype):
    assert [op.__name__ for op, *args in typical_calls(dtype) if len(op.explain(*args).kernels) != 1] == []


@pytest.mark.sample(0)
def test_cuda_code_compiles_without_a_gpu():
    pytest.importorskip("cuda.bindings.nvrtc", reason="needs the cuda extra")
    x = np.ones((64, 4096), lw.bf16.numpy)
    reductions = [(op, x, -1) for op in (ops.std, ops.argmax, ops.any, ops.logsumexp)]
    for op, *args in [*typical_calls(lw.bf16), *reductions, (ops.reduce, max, x, -inf, -1)]:
        (kernel,) = op.explain(*args, backend="reference").kernels
        assert compile_cubin(lw.emit(kernel.program, "cuda"), 90).startswith(b"\x7fELF")


@pytest.mark.parametrize("dtype", [lw.f32, lw.bf16])
def test_softmax_of_a_row_that_starts_masked(dtype, backend):
    x = np.array([*[-inf] * 4096, 0, math.log(3)], dtype.numpy)
    shares = ops.softmax(x, backend=backend).astype(np.float64)
    assert not shares[:4096].any()
    np.testing.assert_allclose(shares[4096:], [0.25, 0.75], rtol=2**-7 if dtype.is_narrow else 2**-22)
    assert np.isnan(ops.softmax(x[:4096], backend=backend).astype(np.float64)).all()


def test_layer_norm_far_from_zero(backend):
    result = ops.layer_norm(np.array([10000, 10001, 10002, 10003], np.float32), backend=backend)
    np.testing.assert_allclose(result, [-1.341635, -0.447212, 0.447212, 1.341635], atol=1e-6)


@pytest.mark.parametrize(("dtype", "size"), [(lw.f16, 65504), (lw.f16, 2**-24), (lw.bf16, 2.0**56)])
def test_norms_square_in_f32(dtype, size, backend):
    x = np.full(1024, size, dtype.numpy)
    assert (ops.rms_norm(x, eps=0, backend=backend) == 1).all()
    assert (ops.l2_norm(x, backend=backend) == 1 / 32).all()


def test_a_stray_label_or_id_reads_nothing_outside():
    strays = np.array([-1, 3, 2**31, 2**32 + 1, 2**63 - 1, -(2**63)])
    with pytest.raises(lw.BoundsError, match="cross_entropy"):
        ops.cross_entropy(np.ones((6, 3), np.float32), strays, backend="debug")
    assert not ops.embedding(np.ones((3, 2)), strays, fill=0, backend="debug").any()


def test_a_label_or_id_may_be_a_python_int():
    assert ops.cross_entropy(np.array([0, -inf], np.float32), 0) == 0
    assert ops.embedding(np.eye(2), 1).tolist() == [0, 1]


def test_adamw_follows_pytorch(backend):
    options = {"lr": 0.05, "betas": (0.8, 0.95), "eps": 1e-6, "weight_decay": 0.1}
    param, m, v = X.copy(), np.zeros_like(X), np.zeros_like(X)
    peer = torch.tensor(X, requires_grad=True)
    optimizer = torch.optim.AdamW([peer], **options)
    for step in range(1, 6):
        peer.grad = torch.sin(torch.from_numpy(X) * step)
        optimizer.step()
        ops.adamw_step(param, peer.grad.numpy(), m, v, step=step, **options, backend=backend)
    for got, expected in (
        (param, peer),
        (m, optimizer.state[peer]["exp_avg"]),
        (v, optimizer.state[peer]["exp_avg_sq"]),
    ):
        assert_close(got, expected)


def test_later_adamw_steps_plan_nothing_and_need_no_temporary():
    arrays = [np.ones(2**20, np.float32) for _ in range(4)]
    ops.adamw_step(*arrays, step=1, backend="cpu")
    plans = list(adamw._STEP._entries.values())
    tracemalloc.start()
    try:
        ops.adamw_step(*arrays, step=2, lr=1, betas=[0, 0.5], weight_decay=0, backend="cpu")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert list(adamw._STEP._entries.values()) == plans
    assert peak < 2**18


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"step": 0}, "from 1"),
        ({"step": 1.5}, "not an integer"),
        ({"betas": (0.9, 1.0)}, r"betas\[1\]"),
        ({"betas": 0.9}, "two numbers"),
        ({"lr": -1.0}, "`lr`"),
        ({"grad": np.ones(1)}, r"shape \(1,\)"),
        ({"grad": np.ones(3, np.int32)}, "f16, bf16, f32 or f64"),
        ({"v": [1.0, 1.0, 1.0]}, "in place"),
        ({"v": np.frombuffer(bytes(24))}, "read-only"),
    ],
)
def test_a_refused_adamw_step_writes_nothing(changes, message):
    arrays = {name: np.ones(3) for name in ("param", "grad", "m", "v")}
    with pytest.raises(lw.ArgumentError, match=message):
        ops.adamw_step(**{**arrays, "step": 1, **changes})
    assert all((array == 1).all() for array in arrays.values())


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.sample(host=2)
def test_quantizing_loses_half_a_step_at_most(bits, backend):
    x = X.astype(np.float32)
    codes, scales = ops.quantize(x, bits, 64, backend=backend)
    assert (codes.nbytes, scales.shape) == (x.size * bits // 8, (2, 5, 4))
    errors = abs(ops.dequantize(codes, scales, bits, 64, backend=backend) - x)
    assert (errors <= np.repeat(scales, 64, -1) * 0.5001).all()


@pytest.mark.parametrize("bits", [8, 4])
def test_a_group_that_is_not_finite_spoils_no_other(bits, backend):
    x = np.array([0, 0, 1, inf, math.nan, 1, 0, -3.4e38], np.float32)
    back = ops.dequantize(*ops.quantize(x, bits, 2, backend=backend), backend=backend)
    np.testing.assert_allclose(back, [0, 0, *[math.nan] * 4, 0, -3.4e38], rtol=2**-22)


ONES, CODES = np.ones((2, 6), np.float32), np.ones((2, 6), np.int8)


@pytest.mark.parametrize(
    ("op", "args", "message"),
    [
        *((op, (CODES,), "f16, bf16, f32 or f64.*is i8") for op in (ops.softmax, ops.log_softmax, ops.l2_norm)),
        *((op, (CODES,), "f16, bf16, f32 or f64.*is i8") for op in (ops.rms_norm, ops.layer_norm, ops.quantize)),
        (ops.softmax, (ONES, 2), "no axis 2"),
        (ops.rms_norm, (np.array(1.0),), "has no axes"),
        (ops.rms_norm, (ONES, ONES[0, :1]), r"`weight` of rms_norm has shape \(1,\).*\(6,\)"),
        (ops.rms_norm, (ONES, 1e-6), r"`weight` of rms_norm has shape \(\)"),
        (ops.rms_norm, (ONES, None, None), "`eps`.*not a number"),
        (ops.layer_norm, (ONES, None, ONES), r"`bias` of layer_norm has shape \(2, 6\)"),
        (ops.layer_norm, (ONES, CODES[0]), "`weight` is i8"),
        (ops.cross_entropy, (ONES, ONES[:, 0]), "must hold integers"),
        (ops.cross_entropy, (ONES, CODES[0]), r"shape \(6,\).*\(2, 6\)"),
        (ops.cross_entropy, (ONES, CODES[:, 0], None), "ignore_index"),
        (ops.rope, (ONES[:, :5], ONES, ONES), "pairs"),
        (ops.rope, (ONES, ONES, ONES[:, :2]), "`sin`.*\n.*6 or 3"),
        (ops.rope, (ONES[0], ONES, ONES), "`cos`"),
        (ops.embedding, (ONES, ONES), "must hold integers"),
        (ops.embedding, (ONES[0], CODES), "two axes"),
        (ops.quantize, (ONES, 2, 6), "bits=2"),
        (ops.quantize, (ONES, 8, 4), "divides 6"),
        (ops.quantize, (ONES, 8, 0), "divides 6"),
        (ops.quantize, (ONES, 4, 3), "an even"),
        (ops.dequantize, (ONES, ONES), "i8 for 8 bits"),
        (ops.dequantize, (CODES, ONES, 4), "bits=4"),
        (ops.dequantize, (CODES, ONES[:, :4]), r"\(2, 6\).*\(2, 4\)"),
        (ops.dequantize, (CODES, ONES[:, :2], 8, 2), "group of 2"),
    ],
)
def test_bad_arguments_are_refused(op, args, message):
    with pytest.raises(lw.ArgumentError, match=message):
        op(*args)
