"""The examples' kernels on an NVIDIA GPU, bounds tests on, against the same algorithms as CuPy RawKernels.

Lanewise does not contract a * b + c unless asked to, so the peers are built with --fmad=false and compute the same
thing. In the race called "fast" both sides may contract and approximate. The peers have int indices and test no bounds.
"""

import sys
from functools import partial
from pathlib import Path

import cupy
import indexing
import numpy as np
import torch
from harness import OURS, Contender, Race, Target, cuda_events, main
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw

sys.path.insert(0, str(Path(__file__).parents[1]))
from examples import histogram, mandelbrot, nbody, stencil

DEVICE = "cuda"
DEFINES = (f"-DSOFTENING={nbody.SOFTENING}f", f"-DBINS={histogram.BINS}", f"-DCHUNK={histogram.CHUNK}")
SOURCE = r"""
extern "C" __global__ void diffuse(
    const float* __restrict__ heat, float rate, int width, int height, float* __restrict__ out) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= width || y >= height) return;
  int at = y * width + x;
  float value = heat[at];
  if (0 < x && x < width - 1 && 0 < y && y < height - 1)
    value += rate * (heat[at - 1] + heat[at + 1] + heat[at - width] + heat[at + width] - 4 * value);
  out[at] = value;
}

extern "C" __global__ void escape_times(
    const float* __restrict__ reals, const float* __restrict__ imaginaries, int limit, int width, int height,
    int* __restrict__ out) {
  int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  if (column >= width || row >= height) return;
  float cx = reals[column], cy = imaginaries[row], x = 0, y = 0;
  int steps = 0;
  for (; steps < limit && x * x + y * y <= 4; steps++) {
    float next = x * x - y * y + cx;
    y = 2 * x * y + cy;
    x = next;
  }
  out[row * width + column] = steps;
}

extern "C" __global__ void gravity(
    const float3* __restrict__ positions, const float* __restrict__ masses, int count, float3* __restrict__ out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  float3 here = positions[i], total = {0, 0, 0};
  for (int j = 0; j < count; j++) {
    float dx = positions[j].x - here.x, dy = positions[j].y - here.y, dz = positions[j].z - here.z;
    float closeness = rsqrtf(dx * dx + dy * dy + dz * dz + SOFTENING);
    float weight = masses[j] * closeness * closeness * closeness;
    total.x += dx * weight, total.y += dy * weight, total.z += dz * weight;
  }
  out[i] = total;
}

extern "C" __global__ void count_bytes(
    const unsigned char* __restrict__ data, int size, unsigned long long* __restrict__ counts) {
  __shared__ unsigned bins[BINS];
  bins[threadIdx.x] = 0;
  __syncthreads();
  int first = blockIdx.x * CHUNK, stop = min(first + CHUNK, size);
  for (int i = first + threadIdx.x; i < stop; i += BINS) atomicAdd(&bins[data[i]], 1);
  __syncthreads();
  atomicAdd(&counts[threadIdx.x], bins[threadIdx.x]);
}

extern "C" __global__ void take(
    const float* __restrict__ x, const int* __restrict__ where, int count, float* __restrict__ out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = x[where[i]];
}

extern "C" __global__ void accumulate(const float* __restrict__ x, int count, float* __restrict__ out) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) out[i] += 2 * x[i];
}
"""


def race(kernel, inputs, sizes, blank, check, grid, blocks, is_fast=False, is_accumulated=False):
    """The peer has the kernel's name, takes `sizes` after the inputs, and runs in the best of `blocks`."""
    inputs = [torch.from_numpy(x).to(DEVICE) if isinstance(x, np.ndarray) else x for x in inputs]
    arguments = [*(cupy.from_dlpack(x) if torch.is_tensor(x) else x for x in inputs), *map(np.int32, sizes)]
    peer = cupy.RawKernel(SOURCE, kernel.__name__, (*DEFINES, "--use_fast_math" if is_fast else "--fmad=false"))
    if is_fast:
        kernel = lw.kernel(math="fast")(kernel.__wrapped__)

    def contender(block=None):
        out = torch.tensor(blank, device=DEVICE)
        if block is None:
            launch = partial(kernel, *inputs, out, grid=grid)
        else:  # CuPy and torch both start on the default stream.
            counts = tuple(-(-size // side) for size, side in zip(grid, block, strict=True))
            launch = partial(peer, counts, block, (*arguments, cupy.from_dlpack(out)))

        def run():
            if is_accumulated:
                out.zero_()
            launch()
            return out

        return Contender(run, lambda result: check(result.cpu().numpy()))

    peers = {"CuPy " + "x".join(map(str, block)): contender(block) for block in blocks}
    target = Target(list(peers), floor=None if is_fast else 0.9)
    return Race({OURS: contender(), **peers}, [target], cuda_events, calls=5, rounds=7)


def diffusion(height, width):
    heat, rate = np.random.default_rng(0).random((height, width), np.float32), np.float32(0.2)
    expected, grid = stencil.with_numpy(heat, rate, steps=1), (width, height)

    def check(result):
        assert np.array_equal(result, expected), f"{np.count_nonzero(result != expected)} elements are wrong"

    blocks = [(32, 8), (128, 2), (256, 1), (128, 4)]
    return race(stencil.diffuse, (heat, rate), grid, np.full_like(heat, np.nan), check, grid, blocks)


def fractal(width=4096, height=4096, limit=512):
    """NumPy checks every seventeenth row and column, as the whole image would take it minutes."""
    reals, imaginaries = mandelbrot.axes(width, height)
    expected, grid = mandelbrot.with_numpy(reals[::17], imaginaries[::17], limit), (width, height)

    def check(result):
        assert_array_equal(result[::17, ::17], expected)
        assert result.min() > 0, "a pixel was not written"

    inputs, blank = (reals, imaginaries, np.int32(limit)), np.full((height, width), -1, np.int32)
    return race(mandelbrot.escape_times, inputs, grid, blank, check, grid, [(32, 8), (16, 16), (8, 16), (256, 1)])


def gravity(is_fast, count=2**17):
    """NumPy checks a sample of the bodies."""
    inputs, sample = nbody.cluster(count), np.linspace(0, count - 1, 48, dtype=int)
    expected = nbody.with_numpy(*inputs, sample)

    def check(result):
        assert_allclose(result[sample], expected, atol=1e-4)
        assert np.isfinite(result).all(), "a body was not written"

    blank = np.full((count, 3), np.nan, np.float32)
    return race(nbody.gravity, inputs, [count], blank, check, (count,), [(128,), (256,)], is_fast)


def counting(size=256 * 2**20):
    data = np.random.default_rng(0).integers(0, histogram.BINS, size, np.uint8)
    check = partial(assert_array_equal, desired=sum(np.bincount(part) for part in np.split(data, 64)))
    grid, blank = (size // histogram.CHUNK * histogram.BINS,), np.zeros(histogram.BINS, np.int64)
    return race(histogram.count_bytes, [data], [size], blank, check, grid, [(histogram.BINS,)], is_accumulated=True)


def gathering(size, count=2**26):
    x, where = indexing.table_and_indices(size, count)
    check, blank = partial(assert_array_equal, desired=x[where]), np.full(count, np.nan, np.float32)
    return race(indexing.take, (x, where), [count], blank, check, (count,), [(128,), (256,), (512,)])


def striding(invocations, count=2**27):
    x, start, check = indexing.terms_and_totals(count)
    return race(indexing.accumulate, [x], [count], start, check, (invocations,), [(128,), (256,), (512,)])


RACES = {
    "stencil/8192x8192": partial(diffusion, 8192, 8192),
    "stencil/8191x8191": partial(diffusion, 8191, 8191),
    "mandelbrot": fractal,
    "nbody": partial(gravity, is_fast=False),
    "histogram": counting,
    "nbody/fast": partial(gravity, is_fast=True),
    "checks/gather": partial(gathering, 2**26),
    "checks/gather_in_cache": partial(gathering, 2**16),
    "checks/grid_stride": partial(striding, 2**18),
    "checks/grid_stride_small_grid": partial(striding, 2**15),
}


def hardware():
    if not torch.cuda.is_available() or "cuda" not in lw.backends():
        sys.exit("This needs an NVIDIA GPU, a CUDA build of PyTorch, CuPy and Lanewise's cuda extra.")
    return f"{torch.cuda.get_device_name()}; cupy {cupy.__version__}"


if __name__ == "__main__":
    main(RACES, hardware)
