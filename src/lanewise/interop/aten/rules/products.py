"""Matrix products."""

from __future__ import annotations

from typing import Any

import torch

from lanewise.graph import primitives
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
