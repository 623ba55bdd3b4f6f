"""Matrix products, and the convolutions that are one."""

from __future__ import annotations

from typing import Any

import torch

from lanewise.graph import primitives
from lanewise.graph.primitives import views
from lanewise.graph.trace.traced import Traced
from lanewise.interop.aten.numbers import computing_type, for_computing
from lanewise.interop.aten.table import Wanted, Work, rule


def _may_use_tf32(result: Any, *_: Any) -> str | None:
    precision = getattr(torch.backends.cuda.matmul, "fp32_precision", None)
    is_allowed = torch.backends.cuda.matmul.allow_tf32 if precision is None else precision == "tf32"
    return "PyTorch is allowed TF32" if is_allowed and result.is_cuda and result.dtype is torch.float32 else None


@rule("mm bmm _int_mm", Work.PRODUCT, _may_use_tf32)
def _product(wanted: Wanted, a: Traced, b: Traced) -> Traced:
    return primitives.product(a, b, wanted.dtype)


def _may_skip_product(result: Any, bias: Any, a: Any, b: Any, beta: Any, alpha: Any) -> str | None:
    return _may_use_tf32(result) if isinstance(alpha, int | float) and alpha else "its alpha may be 0"


@rule("addmm baddbmm", Work.PRODUCT, _may_skip_product)
def _with_bias(wanted: Wanted, bias: Traced, a: Traced, b: Traced, beta: Any, alpha: Any) -> Traced:
    def scaled(x: Traced, factor: Any) -> Traced:
        is_one = not isinstance(factor, Traced) and factor == 1
        return x if is_one else x * for_computing(wanted.graph, factor, wanted.dtype)

    sums = scaled(primitives.product(a, b, computing_type(wanted.dtype)), alpha)
    if not isinstance(beta, Traced) and beta == 0:  # Even a NaN in the bias is then ignored.
        return sums
    return sums + scaled(for_computing(wanted.graph, bias, wanted.dtype), beta)


def _needs_convolution(result: Any, x: Any, weight: Any, _: Any, __: Any, padding: Any, *others: Any) -> str | None:
    _, is_transposed, _, groups = others
    is_pointwise = str([*weight.shape[2:]]) == "[1, 1]" and not (any(padding) or is_transposed or groups != 1)
    has_channels_last = result.ndim == 4 and str(result.stride(1)) == "1"
    # PyTorch's own are as fast for wider floats, and may use TF32.
    is_narrow = result.dtype in (torch.float16, torch.bfloat16)
    return None if is_pointwise and has_channels_last and is_narrow else "Lanewise has no rule for it"


@rule("convolution", Work.PRODUCT, _needs_convolution)
def _pointwise_convolution(wanted: Wanted, x: Traced, weight: Traced, bias: Any, stride: Any, *_: Any) -> Traced:
    pixels = views.transpose(x[:, :, :: stride[0], :: stride[-1]], (0, 2, 3, 1))
    rows, matrix = pixels.reshape(-1, x.shape[1]), weight.reshape(weight.shape[:2])
    sums = primitives.product(rows, matrix.mT, wanted.dtype if bias is None else computing_type(wanted.dtype))
    sums = sums if bias is None else sums + for_computing(wanted.graph, bias, wanted.dtype)
    return views.transpose(sums.reshape(*pixels.shape[:3], -1), (0, 3, 1, 2))
