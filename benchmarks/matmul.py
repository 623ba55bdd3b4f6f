"""matmul against NumPy on the CPU, and against PyTorch with TF32 off on CUDA."""

from functools import partial

import torch
from harness import OURS, Contender, Race, Target, cuda_events, main

import lanewise as lw
from lanewise import ops


def product(device, a_shape, b_shape, dtype=torch.float32, turned=False, floor=None):
    torch.backends.cuda.matmul.allow_tf32 = False
    a, b = (torch.randn(shape, dtype=dtype, device=device) for shape in (a_shape, b_shape))
    b = b.mT if turned else b
    exact = a.double() @ b.double()

    def check(result):
        # TF32 would be about 20 times as far off as this allows.
        error = (torch.as_tensor(result) - exact).abs().max() / a.shape[-1] ** 0.5
        assert error < 600 * torch.finfo(dtype).eps, f"the product is off by {error:.1e} of a typical element"

    peer, timing = ("NumPy", {"calls": 1, "rounds": 7}) if device == "cpu" else ("torch", {"timer": cuda_events})
    a, b = (a.numpy(), b.numpy()) if device == "cpu" else (a, b)
    contenders = {OURS: Contender(lambda: ops.matmul(a, b), check), peer: Contender(lambda: a @ b, check)}
    return Race(contenders, [Target([peer], floor)], **timing)


def races_on(device, n, floor):
    square = partial(product, device, (n, n), (n, n))
    return {
        f"{device}/f32/{n}": partial(square, floor=floor),
        f"{device}/f32/{n} transposed": partial(square, turned=True),
        f"{device}/f64/{n}": partial(square, torch.float64),
        f"{device}/f32/1001": partial(product, device, (1001, 1001), (1001, 1001)),
        f"{device}/f32/batch of 64x64": partial(product, device, (n, 64, 64), (n, 64, 64)),
        f"{device}/f32/matrix x vector": partial(product, device, (2 * n, 2 * n), (2 * n,)),
        f"{device}/f32/vector x matrix": partial(product, device, (2 * n,), (2 * n, 2 * n)),
        f"{device}/f32/vector x transposed": partial(product, device, (2 * n,), (2 * n, 2 * n), turned=True),
        f"{device}/f32/4 rows x matrix": partial(product, device, (4, 2 * n), (2 * n, 2 * n)),
    }


def hardware():
    return torch.cuda.get_device_name() if torch.cuda.is_available() else f"{torch.get_num_threads()} threads"


if __name__ == "__main__":
    main(races_on("cpu", 2048, 0.5) | (races_on("cuda", 4096, 0.6) if "cuda" in lw.backends() else {}), hardware)
