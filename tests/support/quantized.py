"""Quantised weights, and their values by the definition."""

import numpy as np

import lanewise as lw


def weights(shape, bits, group, scale_type=lw.f32, seed=0):
    """Codes and scales, and their products in the type of the scales. Every code occurs."""
    rng = np.random.default_rng(seed)
    numbers = rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), shape)
    scales = (rng.standard_normal((*shape[:-1], shape[-1] // group)) / 2 ** (bits - 1)).astype(scale_type.numpy)
    codes = (
        numbers.astype(np.int8) if bits == 8 else (numbers[..., ::2] % 16 + numbers[..., 1::2] % 16 * 16).astype("u1")
    )
    exact = numbers * np.repeat(scales.astype(np.float64), group, -1)
    return codes, scales, exact.astype(scale_type.widened.numpy).astype(scale_type.numpy)
