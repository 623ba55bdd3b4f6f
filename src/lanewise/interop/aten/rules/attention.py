"""The kernels behind `scaled_dot_product_attention`.

Each forward one gives the logarithm of every row's total too, as PyTorch's does, so either pass can be PyTorch's.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from lanewise import lang as lw
from lanewise.graph import primitives
from lanewise.graph.primitives import joins, leaves
from lanewise.graph.primitives.maps import selected
from lanewise.graph.trace.traced import Traced
from lanewise.interop.aten.table import Wanted, Work, overloads, rule
from lanewise.ops.attending import passes
from lanewise.ops.attending.definition import WIDEST, prepared
from lanewise.ops.attending.scores import Form, Inputs
from lanewise.ops.common.curves import LOG2_E

_FLASH, _EFFICIENT = "_scaled_dot_product_flash_attention", "_scaled_dot_product_efficient_attention"
_KERNELS = f"{_FLASH}_for_cpu {_FLASH} {_EFFICIENT} _scaled_dot_product_cudnn_attention".split()
FORWARD = overloads(" ".join(_KERNELS))
_FOR_DROPOUT_AND_RAGGED_BATCHES = "philox_seed philox_offset cum_seq_q cum_seq_k max_q max_k"
_EFFICIENT_ROWS = 32
"""What that kernel pads its totals to."""


def _named(op: Any, args: tuple[Any, ...]) -> dict[str, Any]:
    """The four kernels have much the same arguments, in different orders."""
    named = {each.name: value for each, value in zip(op._schema.arguments, args, strict=True)}
    return named | {"mask": named.get("attn_mask", named.get("attn_bias"))}


def _refusal(op: Any, results: Any, *args: Any) -> str | None:
    named = _named(op, args)
    q, k, v = named["query"], named["key"], named["value"]
    if type(named["dropout_p"]) is not float or named["dropout_p"] or named.get("return_debug_mask"):
        return "it has dropout"
    if named.get("grad_input_mask", [False])[-1]:
        return "its mask needs a gradient"
    widths = [n if type(n) is int else n.node.hint for n in (q.shape[-1], v.shape[-1])]
    return None if q.ndim == k.ndim == 4 and max(widths) <= WIDEST else f"its heads are wider than {WIDEST}"


def _inputs(op: Any, named: dict[str, Any]) -> tuple[Inputs, Form]:
    q, k, mask, is_causal = named["query"], named["key"], named["mask"], named["is_causal"]
    # Only the GPU's flash kernel lets the last query see every key, as ours does. The others begin at the first.
    if is_causal and q.shape[2] != k.shape[2] and op.__name__.partition(".")[0].removesuffix("_backward") != _FLASH:
        is_seen, is_causal = leaves.positions(q, 2) >= leaves.positions(k, 2).mT, False
        mask = (
            is_seen if mask is None else selected(is_seen, mask, primitives.full(q.graph, (), -torch.inf, mask.dtype))
        )
    return prepared(q, k, named["value"], is_causal, named["scale"], mask)


def _peak_scale(x: Inputs, form: Form) -> float:
    return float(x.scale) if form.scales_late else 1.0


def _forward(op: Any, wanted: Wanted, *args: Any) -> tuple[Traced, Traced]:
    x, form = _inputs(op, named := _named(op, args))
    out, statistics = passes.forward_pass(x, form)
    peak, log2_total = (statistics[k, :, :, : out.shape[2]] for k in range(2))
    totals = peak * _peak_scale(x, form) + log2_total * (1 / LOG2_E)
    if _EFFICIENT in op.__name__:
        rows = out.shape[2] + -out.shape[2] % _EFFICIENT_ROWS if named["compute_log_sumexp"] else 0
        totals = _with_rows(totals, rows)
    return out, totals if wanted.ndims[1] <= 3 else totals[..., None]


def _backward(op: Any, wanted: Wanted, gradient: Traced, *args: Any) -> list[Traced]:
    x, form = _inputs(op, named := _named(op, (gradient, *args)))
    out, totals = named["out"], named["logsumexp"]
    totals = _with_rows(totals.reshape(totals.shape[:3])[..., : out.shape[2]], passes.statistics_rows(x))
    peak = totals / _peak_scale(x, form)
    peak = lw.select(lw.isinf(peak), 0.0, peak)  # A row that sees no key.
    statistics = joins.stack([peak, primitives.full(x.q.graph, peak.shape, 0, peak.dtype)])
    return passes.backward_pass(x, form, gradient, out, statistics, with_mask=False)


def _with_rows(totals: Traced, rows: int) -> Traced:
    padding = primitives.full(totals.graph, (*totals.shape[:2], max(rows - totals.shape[2], 0)), 0, totals.dtype)
    return joins.concatenate([totals[..., :rows], padding], 2)


for _name in _KERNELS:
    for _function, _full_name in (_forward, _name), (_backward, f"{_name}_backward"):
        for _op in overloads(_full_name):
            _register = rule(
                _full_name, Work.ATTENTION, functools.partial(_refusal, _op), _FOR_DROPOUT_AND_RAGGED_BATCHES
            )
            _register(functools.partial(_function, _op))
