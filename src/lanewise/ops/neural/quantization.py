"""Symmetric quantisation in groups: each op, with its oracle and known answers."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf, nan
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.functions.elementwise import Elementwise
from lanewise.graph.model.axes import as_integer
from lanewise.graph.primitives import combined, widened
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.ir.types import FLOAT8S, FLOATS, as_dtype
from lanewise.ops.catalog.definition import fused_op
from lanewise.ops.catalog.entries import Case, Tolerance, known
from lanewise.ops.catalog.inputs import random_values
from lanewise.ops.catalog.oracles import Array, common_float, round_once, widen
from lanewise.ops.catalog.row_inputs import moderate, with_margin
from lanewise.ops.common import checks
from lanewise.ops.common.refusals import either


@Elementwise
def _code(x: lw.Value, scale: lw.Value, largest: lw.comptime) -> lw.Value:
    # A subnormal scale is too coarse to keep the quotient in range. NaN, as from 0 / 0, converts to 0.
    return lw.i32(lw.clamp(lw.round(x / scale), -largest, largest))


def _greatest_scale(dtype: DType, largest: int) -> Any:
    """The greatest whose product with every code is finite."""
    with np.errstate(over="ignore"):
        scale = np.finfo(dtype.numpy).max / largest
        return scale if np.isfinite(scale * largest) else np.nextafter(scale, 0)


def _true_quantize(x: Array, bits: int = 8, group_size: int = 128) -> tuple[Array, Array]:
    """The definition itself, in which both divisions round."""
    dtype, largest = common_float([x]).widened, 2 ** (bits - 1) - 1
    groups = widen(x).reshape(*x.shape[:-1], x.shape[-1] // group_size, group_size)
    with np.errstate(all="ignore"):
        scales = round_once(abs(groups).max(-1) / largest, dtype)
        scales = np.where(np.isfinite(scales) & np.isinf(scales * largest), np.nextafter(scales, 0), scales)
        quotients = round_once(groups / scales[..., None], dtype)
    codes = np.nan_to_num(np.clip(np.rint(quotients), -largest, largest)).astype(np.int8).reshape(x.shape)
    return (
        codes if bits == 8 else (codes[..., ::2] % 16 + codes[..., 1::2] % 16 * np.int32(16)).astype(np.uint8)
    ), scales


def _quantize_inputs(rng: np.random.Generator) -> Iterator[Case]:
    for bits in (8, 4):
        for dtype, group_size in zip(FLOATS, (32, 128, 6, 2), strict=True):
            options = {"bits": bits, "group_size": group_size}
            yield Case((moderate(rng, dtype, (5, 3 * group_size)),), kwargs=options, out=with_margin)
            yield Case((random_values(rng, dtype, (5, 40 * group_size)),), kwargs=options, label="any values")
        x, options = moderate(rng, lw.f32, (64, 70)), {"bits": bits, "group_size": 32}
        yield Case((x.T,), kwargs=options, label="transposed")
        yield Case((x[::2, 64:0:-1],), kwargs=options, label="reversed")
        yield Case((x[:, :64] * np.float32(2**-145),), kwargs=options, label="subnormal")
        yield Case((x[:, :0],), kwargs=options, label="empty")
        yield Case((x.ravel(),), kwargs={"bits": bits, "group_size": x.size}, label="one group")


@fused_op(
    "nn",
    oracle=_true_quantize,
    inputs=_quantize_inputs,
    cases=[
        Case(
            (np.array([254, -5, 3, 0.9, 0, -0.0, 0, 0, 1, inf, 2, 3, 1, nan, 2, 3], np.float32),),
            (np.array([127, -2, 2, 0, *[0] * 12], np.int8), np.array([2, 0, inf, nan], np.float32)),
            {"group_size": 4},
        ),
        Case(
            (np.array([1, -14, 6, 14], np.float32),),
            (np.array([0x90, 0x73], np.uint8), np.array([2], np.float32)),
            {"bits": 4, "group_size": 4},
        ),
    ],
)
def quantize(x: Traced, bits: int = 8, group_size: int = 128) -> tuple[Traced, Traced]:
    """(codes, scales) for each group of `group_size` neighbours along the last axis, which it must divide.

    A scale is its group's largest magnitude over 127, or over 7 for 4 bits, as f32 (f64 for f64). A code is
    `round(x / scale)`. 8-bit codes are i8. 4-bit codes are packed in u8 as two's complement, the even element in
    the low half. A group of zeros has scale 0. If a group holds NaN or infinity, that is its scale and its codes
    are 0, so the whole group dequantises to NaN.

    >>> ops.quantize(np.array([254.0, -20.0, 6.0, 0.0]), group_size=4)
    (array([127, -10,   3,   0], dtype=int8), array([2.]))
    """
    x = checks.float_rows("quantize", "x", x)
    bits, group_size = as_integer(bits, "The bits of quantize"), as_integer(group_size, "A group_size")
    if bits not in (4, 8):
        raise ArgumentError(f"quantize has no bits={bits}.", "pass 8 or 4.")
    *batch, width = x.shape
    per_byte, largest = 8 // bits, 2 ** (bits - 1) - 1
    if group_size < 1 or width % group_size or group_size % per_byte:
        raise ArgumentError(
            f"Rows of {width} elements cannot be quantized to {bits} bits in groups of {group_size}.",
            f"pass {'an even' if bits == 4 else 'a'} group_size that divides {width}, or pad the rows.",
        )
    groups = widened(x).reshape(*batch, width // group_size, group_size)
    parts = [groups[..., k::per_byte] for k in range(per_byte)]
    magnitudes = abs(groups) if bits == 8 else lw.maximum(*map(abs, parts))
    scales = combined("maximum", magnitudes, (x.ndim,)) / largest
    scales = lw.select(lw.isinf(scales), scales, lw.minimum(scales, _greatest_scale(scales.dtype, largest)))
    first, *second = (_code(part, scales, largest) for part in parts)
    codes = (first & 15 | second[0] << 4).astype(lw.u8) if second else first.astype(lw.i8)
    return codes.reshape(*batch, width // per_byte), scales[..., 0]


def _true_dequantize(codes: Array, scales: Array, *sizes: int, dtype: Any = None, **named_sizes: int) -> Array:
    if codes.dtype == np.uint8:
        halves = np.stack([codes % 16, codes // 16], -1).reshape(*codes.shape[:-1], 2 * codes.shape[-1]).astype(np.int8)
        codes = np.where(halves < 8, halves, halves - 16)
    with np.errstate(all="ignore"):
        values = codes * np.repeat(widen(scales), codes.shape[-1] // max(scales.shape[-1], 1), -1)
    return round_once(values, common_float([scales]) if dtype is None else as_dtype(dtype))


def _dequantize_inputs(rng: np.random.Generator) -> Iterator[Case]:
    for code_type in (lw.i8, lw.u8):
        for dtype, length in zip(FLOATS, (32, 128, 3, 1), strict=True):
            codes = random_values(rng, code_type, (5, 7 * length))
            yield Case((codes, random_values(rng, dtype, (5, 7))), out=with_margin)
        codes, scales = random_values(rng, code_type, (64, 70)), moderate(rng, lw.f32, (70, 2))
        yield Case((codes.T, scales[::-1]), kwargs={"dtype": lw.bf16}, label="transposed")
        yield Case((codes.T[:, :0], scales[:, :0]), label="empty")


@fused_op(
    "nn",
    oracle=_true_dequantize,
    tolerance=Tolerance({lw.f16: 1, lw.bf16: 1}),  # The product is rounded to f32 first.
    inputs=_dequantize_inputs,
    cases=[
        known(np.array([127, -2, 0, 0], np.int8), [2, inf], [254, -4, nan, nan]),
        known(np.array([0x90, 0x73, 0xF8], np.uint8), [2], [0, -14, 6, 14, -16, -2]),
    ],
)
def dequantize(
    codes: Traced, scales: Traced, bits: int | None = None, group_size: int | None = None, *, dtype: Any = None
) -> Traced:
    """Each code of `quantize` times its group's scale, as `dtype` or else in the type of `scales`.

    The codes' dtype gives their width (i8 for 8 bits, u8 for 4), and the shapes give the group size. So `bits` and
    `group_size` are optional, and are only checked. Inside `@lw.fuse`, `x @ ops.dequantize(codes, scales).T` reads the
    codes, and never stores the wide weight.

    >>> ops.dequantize(np.array([127, -10, 3, 0], np.int8), np.array([2.0]))
    array([254., -20.,   6.,   0.])
    """
    codes, scales = checks.array("dequantize", "codes", codes), checks.float_rows("dequantize", "scales", scales)
    per_byte = {lw.i8: 1, lw.u8: 2}.get(codes.dtype)
    if per_byte is None or bits not in (None, 8 // per_byte):
        raise ArgumentError(
            f"The codes of dequantize are {codes.dtype}{'' if bits is None else f', with bits={bits!r}'}.",
            "pass what quantize gave: i8 for 8 bits, or u8 for 4.",
        )
    result = scales.dtype if dtype is None else as_dtype(dtype).concrete
    if not result.is_float:
        raise ArgumentError(f"dequantize cannot give {result}.", f"pass a dtype of {either((*FLOAT8S, *FLOATS))}.")
    *batch, groups = scales.shape
    length = codes.shape[-1] // max(groups, 1) if codes.ndim else -1
    if codes.shape != (*batch, groups * length) or (groups and group_size not in (None, length * per_byte)):
        raise ArgumentError(
            f"Codes of shape {codes.shape} do not make a group{'' if group_size is None else f' of {group_size!r}'} "
            f"for each of the scales, of shape {scales.shape}.",
            "pass the codes and the scales that one call of quantize gave.",
        )
    values = codes.reshape(*batch, groups, length).astype(lw.i32)
    if per_byte == 2:
        to_top = (28 - 4 * primitives.iota(codes.graph, (2,))).astype(lw.i32)
        values = (values[..., None] << to_top >> 28).reshape(*batch, groups, 2 * length)
    wide = lw.f64 if lw.f64 in (result, scales.dtype) else lw.f32
    product = values.astype(wide) * scales.astype(wide)[..., None]
    return primitives.dequantized(product.astype(result).reshape(*batch, groups * length * per_byte), codes, scales)
