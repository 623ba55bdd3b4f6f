"""A shader that shows which of WGSL's built-ins do more on this adapter than the standard promises."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lanewise.backends.webgpu.buffers import Memory
from lanewise.backends.webgpu.queue import Queue
from lanewise.backends.webgpu.target import Target

_THREADS, _RESULTS = 64, 9
_SHADER = """
@group(0) @binding(0) var<uniform> inputs: array<vec4<f32>, {threads}>;
@group(0) @binding(1) var<storage, read_write> results: array<array<f32, {results}>>;

@compute @workgroup_size({threads})
fn main(@builtin(local_invocation_index) k: u32) {{
    let x = inputs[k];
    let half = f32(pack2x16float(vec2(x.x, 0f)));
    let wide = unpack2x16float(u32(x.y)).x;
    let tiny = bitcast<f32>(k) * inputs[0].w + bitcast<f32>(k + 1u);
    let fused = fma(x.w, x.w, -inputs[0].w);
    results[k] = array(half, wide, exp2(x.z), log2(x.z), inverseSqrt(x.z), fused, tiny, {double}, {lane});
}}
"""
_SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan]
_TO_HALF = [*_SPECIAL, 2049, 2051, 2049.001, -2051, 65519, 65520, 1e9, 2.0**-24, 2.0**-25, 3 * 2.0**-25, 6.1e-5]


def probed(target: Target, queue: Queue, memory: Memory) -> Target:
    with np.errstate(all="ignore"):
        to_half = np.resize(np.array(_TO_HALF, np.float32), _THREADS)
        halves = to_half.astype(np.float16)
        special = np.resize(np.array([*_SPECIAL, 1], np.float32), _THREADS)
        near_one = 1 + np.arange(_THREADS, dtype=np.float32) * np.float32(2.0**-13)
        functions = np.exp2(special), np.log2(special), 1 / np.sqrt(special)
    # The square of 1 + 2**-30 k has digits that only a fused f64 keeps.
    near = "(1lf + f64(x.w - 1f) * 7.62939453125e-6lf)"
    text = _SHADER.format(
        threads=_THREADS,
        results=_RESULTS,
        double=f"f32(fma({near}, {near}, -1lf - f64(x.w - 1f) * 1.52587890625e-5lf))" if target.has_float64 else "1f",
        lane="f32(subgroupShuffle(k, 5u))" if target.has_subgroups else "0f",
    )
    inputs = np.stack([to_half, halves.view(np.uint16).astype(np.float32), special, near_one], axis=1)
    results = np.empty((_THREADS, _RESULTS), np.float32)
    allocation = memory.allocate(results.nbytes)
    block, _ = memory.find(allocation.address)
    pipeline = queue.compile("the adapter's probe", text, inputs.nbytes, [True])
    queue.dispatch(pipeline, ((block.buffer, 0, results.nbytes),), inputs.tobytes(), (1, 1, 1))
    memory.download(results.ctypes.data, allocation.address, results.nbytes)
    half, wide, *approximate, fused, tiny, fused_double, lane = results.T
    exact = (near_one.astype(np.float64) ** 2 - 1).astype(np.float32)
    return replace(
        target,
        has_subgroups=target.has_subgroups and np.array_equal(lane, np.arange(_THREADS) // 32 * 32 + 5),
        has_fma=np.array_equal(fused, exact) and bool(fused_double[1] > 0),
        has_subnormals=np.array_equal(tiny.view(np.uint32), 2 * np.arange(_THREADS) + 1),
        exact_halves=_same(half.astype(np.uint16).view(np.float16), halves) and _same(wide, halves.astype(np.float32)),
        special_values=all(map(_same, approximate, functions)),
    )


def _same(found: np.ndarray, expected: np.ndarray) -> bool:
    alike = (found == expected) & (np.signbit(found) == np.signbit(expected))
    return bool(np.all(alike | (np.isnan(found) & np.isnan(expected))))
