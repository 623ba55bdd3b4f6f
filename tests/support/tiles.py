"""Data for tests of tiles and products."""

from contextlib import contextmanager

import numpy as np

import lanewise as lw


def random(seed, shape, dtype, scale=1):
    """`dtype` is one of Lanewise's."""
    rng = np.random.default_rng(seed)
    if dtype.is_float:
        return (rng.standard_normal(shape) * scale).astype(dtype.numpy)
    return rng.integers(max(dtype.min, -128), min(dtype.max, 255), shape, endpoint=True).astype(dtype.numpy)


def whole_numbers(seed, shape, dtype=lw.bf16):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype.numpy)


def wide(x):
    return x.astype(np.int64 if x.dtype.kind in "iu" else np.float64)


def surrounded(x, layout="rows", margin=16):
    """A view with these values, in the middle of an array of NaN or of 99.

    Its rows or its columns are neighbours and start at multiples of 16 bytes, or with "odd" neither is so.
    """
    if layout == "columns":
        return surrounded(x.swapaxes(-1, -2)).swapaxes(-1, -2)
    rows, columns = x.shape[-2:]
    step, start = (2, 3) if layout == "odd" else (1, margin)
    shape = (*x.shape[:-2], rows + 2, -(-columns * step // 16) * 16 + 2 * margin + (layout == "odd"))
    memory = np.empty(int(np.prod(shape)) + 64, x.dtype)
    first = -memory.ctypes.data % 16 // x.itemsize
    whole = memory[first : first + int(np.prod(shape))].reshape(shape)
    whole[...] = 99 if x.dtype.kind in "iu" else np.nan
    view = whole[..., 1:-1, start : start + columns * step : step]
    view[...] = x
    return view


@contextmanager
def on_the_gpu(arguments):
    """The arrays as tensors with the same strides, alignment and surroundings. What is written to them comes back."""
    import torch

    copies = {}

    def moved(x):
        if not isinstance(x, np.ndarray):
            return x
        whole = x
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        host = whole.reshape(-1, order="A").view(np.uint8)
        lead = whole.ctypes.data % 16
        if id(whole) not in copies:
            copies[id(whole)] = host, lead, torch.from_numpy(np.pad(host, (lead, 16 - (lead + len(host)) % 16))).cuda()
        elements = copies[id(whole)][2].view(getattr(torch, x.dtype.name))
        offset = (x.ctypes.data - whole.ctypes.data + lead) // x.itemsize
        return elements.as_strided(x.shape, [stride // x.itemsize for stride in x.strides], offset)

    yield [moved(x) for x in arguments]
    lw.synchronize()
    for host, lead, copy in copies.values():
        host[:] = copy[lead : lead + len(host)].cpu().numpy()


def assert_is_product(found, a, b, epsilon=2.0**-23):
    """Within the bound for adding the terms one by one with this epsilon, and then rounding to the result's type."""
    exact = wide(a) @ wide(b)
    if exact.dtype == np.int64:
        np.testing.assert_array_equal(found, exact.astype(found.dtype))
        return
    last_place = {2: 2.0**-8 if found.dtype != np.float16 else 2.0**-11, 4: 2.0**-24, 8: 2.0**-53}[found.itemsize]
    bound = (
        a.shape[-1] * epsilon * (abs(wide(a)) @ abs(wide(b)))
        + last_place * abs(exact)
        + 2.0**-24 * (found.itemsize == 2)
    )
    error = abs(wide(found) - exact)
    assert (error <= bound).all(), f"{np.count_nonzero(~(error <= bound))} of {error.size} are wrong"
