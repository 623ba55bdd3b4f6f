"""The rules for PyTorch's attention kernels, against the formula in f64."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa

import lanewise as lw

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


@pytest.mark.parametrize(
    ("name", "mask"),
    [("flash", None), *((name, mask) for name in ("efficient", "cudnn") for mask in ("causal", "any"))],
)
@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.sample(0)
def test_the_rules_for_a_gpus_kernels(name, mask, is_dynamic):
    """PyTorch traces these on the CPU too, and only running them would need a GPU."""
    torch.compiler.reset()
    kernel = getattr(torch.ops.aten, f"_scaled_dot_product_{name}_attention")

    def attend(function, q, k, bias):
        k = k[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)
        bias = torch.full(bias.shape, -torch.inf).triu(1) if mask == "causal" else bias
        return function(q, k, k * 2, bias.to(q.dtype).expand(*q.shape[:2], -1, -1) if mask else None)

    def by_kernel(q, k, v, bias):
        return (kernel(q, k, v, bias, True) if mask else kernel(q, k, v))[0]

    args = torch.randn(3, 4, 21, 16).requires_grad_(), torch.randn(3, 2, 21, 16).requires_grad_(), torch.randn(21, 21)
    found = torch.compile(attend, backend="lanewise", fullgraph=True, dynamic=is_dynamic)(by_kernel, *args)
    results = [(out, *torch.autograd.grad(out.sin().sum(), args[:2])) for out in (found, attend(sdpa, *args))]
    torch.testing.assert_close(*results, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("diagonal", [0, 1, 30])
@pytest.mark.sample(0)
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
    assert (len(lw.explain(attend, q.detach(), k.detach()).kernels) == 2) == (diagonal != 1)


@pytest.mark.gpu
def test_a_mask_with_gaps_in_its_rows_does_not_spell_the_attention_out():
    torch.compiler.reset()
    qkv, _ = operands("causal", "cuda", torch.float16)
    qkv, bias = [each.detach() for each in qkv], torch.randn(21, 21, 4).to(qkv[0]).permute(2, 0, 1)

    def attend(q, k, v):
        return sdpa(q, k, v, attn_mask=bias).view(8, -1)

    torch.testing.assert_close(torch.compile(attend, backend="lanewise")(*qkv), attend(*qkv), rtol=1e-2, atol=1e-2)
    assert "matmul" not in str(lw.explain(attend, *qkv))
