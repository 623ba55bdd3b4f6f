"""The rules for PyTorch's attention kernels, against the formula in f64."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa

import lanewise as lw
from lanewise.interop.aten import examples, partition, rewrites

GPU_KERNELS = SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION
KERNELS = [("cpu", SDPBackend.FLASH_ATTENTION), *(pytest.param("cuda", x, marks=pytest.mark.gpu) for x in GPU_KERNELS)]
FORMS = {
    "causal": (21, 21, {"is_causal": True}),
    "fewer queries": (5, 21, {"is_causal": True, "scale": 0.3}),
    "fewer keys": (21, 5, {"is_causal": True}),
    "grouped": (1, 21, {"enable_gqa": True}),
    "mask": (21, 24, {"attn_mask": (torch.arange(24) < torch.arange(21)[:, None])}),  # Its first row sees no key.
}


def operands(form, device, dtype):
    torch.manual_seed(0)
    queries, keys, options = FORMS[form]
    shapes = (2, queries, 4, 16), *[(2, keys, 2 if "enable_gqa" in options else 4, 16)] * 2
    options = {name: x.to(device) if name == "attn_mask" else x for name, x in options.items()}
    return [torch.randn(each).to(device, dtype).transpose(1, 2).requires_grad_() for each in shapes], options


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("device", "kernel"), KERNELS)
@pytest.mark.sample(1)
def test_both_passes(device, kernel, form):
    torch.compiler.reset()
    qkv, options = operands(form, device, torch.float16 if device == "cuda" else torch.float32)

    def attend(*qkv):
        return sdpa(*qkv, **options)

    def with_gradients(function, qkv):
        out = function(*qkv)
        return out, *torch.autograd.grad(out.sin().sum(), qkv)

    with sdpa_kernel(SDPBackend.MATH):
        expected = with_gradients(attend, [each.detach().double().requires_grad_() for each in qkv])
    with sdpa_kernel(kernel):
        try:
            strides = attend(*qkv).squeeze().stride()
        except RuntimeError:
            pytest.skip("this kernel of PyTorch does not take these arguments")
        found = with_gradients(torch.compile(attend, backend="lanewise", fullgraph=True), qkv)
        assert not lw.explain(attend, *qkv).left
    tolerance = 1e-2 if device == "cuda" else 2e-5
    torch.testing.assert_close([x.double() for x in found], list(expected), rtol=tolerance, atol=tolerance)
    assert found[0].squeeze().stride() == strides


def test_the_totals_are_those_of_pytorchs_kernel():
    """Its backward pass may get them."""
    kernel, (qkv, _) = (
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu,
        operands("causal", "cpu", torch.float32),
    )
    with torch.no_grad():
        found = torch.compile(lambda *qkv: kernel(*qkv, is_causal=True), backend="lanewise")(*qkv)
        torch.testing.assert_close(tuple(found), tuple(kernel(*qkv, is_causal=True)))


@pytest.mark.parametrize("name", ["flash", "efficient", "cudnn"])
def test_a_gpus_kernel_is_traced_to_the_shapes_that_pytorch_expects(name):
    """A fake tensor on the CPU gets the same shapes."""
    kernel = getattr(torch.ops.aten, f"_scaled_dot_product_{name}_attention")

    def attend(q):
        return kernel(q, q, q, *(() if name == "flash" else (None, True)))[:2]

    q = torch.randn(2, 4, 21, 16, dtype=torch.float16)
    graph = make_fx(attend, tracing_mode="fake")(q).graph
    rewrites.prepare(graph)
    (node,) = graph.find_nodes(op="call_function", target=kernel.default)
    (segment,) = [each.meta["segment"] for each in partition.partitioned(graph).nodes if "segment" in each.meta]
    out, totals = segment.run(q)
    assert [x.shape for x in (out, totals)] == [x.shape for x in examples.results_of(node)]
    scores = q.double() @ q.double().mT / 4
    torch.testing.assert_close(totals.flatten(2)[..., :21].double(), scores.logsumexp(-1), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("diagonal", [0, 1])
def test_a_constant_causal_mask_and_repeated_heads_are_not_stored(diagonal):
    torch.compiler.reset()
    (q, *_), _ = operands("causal", "cpu", torch.float32)

    def attend(q, k):
        k = k[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)
        mask = torch.arange(21) <= torch.arange(21)[:, None] + diagonal
        return sdpa(sdpa(q, k, k, mask), k, k, mask)

    k = torch.randn(2, 2, 21, 16, requires_grad=True)
    found, expected = torch.compile(attend, backend="lanewise")(q, k), attend(q, k)
    torch.testing.assert_close(*((out, *torch.autograd.grad(out.sin().sum(), (q, k))) for out in (found, expected)))
    assert len(lw.explain(attend, q.detach(), k.detach()).kernels) == 2 + diagonal
