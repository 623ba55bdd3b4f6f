"""`ops.attention` against PyTorch's attention backends and FlexAttention.

The drawn lengths come from the seed in ATTENTION_SEED.
"""

import os
import random
from functools import partial

import torch
from harness import OURS, Contender, Race, Target, compiled, cuda_events, main
from torch.nn import attention as backends
from torch.nn.attention import flex_attention as flex
from torch.nn.functional import scaled_dot_product_attention as sdpa

import lanewise as lw
from lanewise import ops

SEED = int(os.environ.get("ATTENTION_SEED", "2026"))
HEADS, CAP, WINDOW = 32, 30.0, 1024
BACKENDS = {"cuDNN": backends.SDPBackend.CUDNN_ATTENTION, "flash": backends.SDPBackend.FLASH_ATTENTION}


def operands(batch, heads, kv_heads, queries, keys, dim, dtype=torch.bfloat16, device="cuda"):
    shapes = (heads, queries), (kv_heads, keys), (kv_heads, keys)
    return [torch.randn(batch, *shape, dim, dtype=dtype, device=device) for shape in shapes]


def checker(arrays, upstream, change=None, is_seen=None):
    """For the result, or with `upstream` the gradients, in the last batch's last group of heads."""
    group, device = arrays[0].shape[1] // arrays[1].shape[1], arrays[0].device
    parts = [slice(-group, None), slice(-1, None), slice(-1, None)]
    q, k, v = wide = [x[-1, part].detach().double().requires_grad_() for x, part in zip(arrays, parts, strict=True)]
    head, key = torch.arange(arrays[0].shape[1], device=device)[-group:], torch.arange(k.shape[1], device=device)
    pieces = []
    for query in torch.arange(q.shape[1], device=device).split(1024):
        place = (0, head[:, None, None], query[:, None], key)
        scores = q[:, query] @ k.mT * q.shape[2] ** -0.5
        scores = change(scores, *place) if change else scores
        piece = (scores.masked_fill(~is_seen(*place), -torch.inf) if is_seen else scores).softmax(2) @ v
        pieces.append(piece.detach())
        if upstream is not None:
            piece.backward(upstream[-1, -group:, query].double())
    expected = [torch.cat(pieces, 1)] if upstream is None else [x.grad for x in wide]
    # The first queries see few keys, so their gradients cancel. There cuDNN's are off by 7%.
    allowed = 1e-5 if arrays[0].dtype == torch.float32 else 1e-2

    def check(found):
        for ours, exact, part in zip([found] if upstream is None else found, expected, parts, strict=False):
            error = (ours[-1, part].double() - exact).norm(dim=2) / (exact.norm(dim=2) + exact.norm(dim=2).mean())
            assert error.max() < allowed * (1 if upstream is None else 10) and error.mean() < allowed / 2, error.max()

    return check


def contenders(functions, arrays, is_backward, **meaning):
    upstream = torch.randn_like(arrays[0]) if is_backward else None
    check = checker(arrays, upstream, **meaning)
    if not is_backward:
        return {name: Contender(partial(function, *arrays), check) for name, function in functions.items()}
    arrays = [x.requires_grad_() for x in arrays]
    return {
        name: Contender(partial(torch.autograd.grad, function(*arrays), arrays, upstream, retain_graph=True), check)
        for name, function in functions.items()
    }


def by_backend(backend, q, k, v, causal=False):
    with backends.sdpa_kernel(backend):
        return sdpa(q, k, v, is_causal=causal, enable_gqa=True)


def is_earlier(batch, head, query, key):
    return key <= query


def plain(shape, causal, is_backward, floors, dtype=torch.bfloat16):
    functions = {name: partial(by_backend, backend, causal=causal) for name, backend in BACKENDS.items()}
    functions[OURS] = partial(ops.attention, causal=causal)
    targets = [Target(list(BACKENDS), *floors), *[Target(["flash"], 1.3)] * is_backward]
    found = contenders(functions, operands(*shape, dtype), is_backward, is_seen=is_earlier if causal else None)
    return Race(found, targets, cuda_events, calls=3, rounds=5)


@lw.func
def capped(score, batch, head, query, key):
    return CAP * lw.tanh(score / CAP)


@lw.func
def alibi(score, batch, head, query, key):
    return score - lw.exp2(lw.f32(head + 1) * (-8 / HEADS)) * (query - key)


def torch_capped(score, batch, head, query, key):
    return CAP * torch.tanh(score / CAP)


def torch_alibi(score, batch, head, query, key):
    return score - torch.exp2((head + 1) * (-8 / HEADS)) * (query - key)


def is_in_window(batch, head, query, key):
    return (key <= query) & (query - key < WINDOW)


CHANGES = {
    "soft cap": ({"score": capped}, torch_capped, is_earlier),
    "ALiBi in a window": ({"score": alibi, "window": WINDOW}, torch_alibi, is_in_window),
}


def changed(name, is_backward, length=4096):
    options, change, is_seen = CHANGES[name]
    blocks = flex.create_block_mask(is_seen, None, None, length, length, "cuda")
    theirs = partial(compiled(flex.flex_attention), score_mod=change, block_mask=blocks)
    functions = {OURS: partial(ops.attention, causal=True, **options), "FlexAttention": theirs}
    arrays = operands(4, HEADS, HEADS, length, length, 128)
    found = contenders(functions, arrays, is_backward, change=change, is_seen=is_seen)
    return Race(found, [Target(["FlexAttention"], 1.3, 2)], cuda_events, calls=3, rounds=5)


def on_cpu(shape, causal, is_backward, floor=None):
    functions = {OURS: partial(ops.attention, causal=causal), "SDPA": partial(sdpa, is_causal=causal, enable_gqa=True)}
    arrays = operands(*shape, torch.float32, "cpu")
    found = contenders(functions, arrays, is_backward, is_seen=is_earlier if causal else None)
    return Race(found, [Target(["SDPA"], floor, floor and 1.3)], calls=1, rounds=7)


def cuda_races():
    rng, races = random.Random(SEED), {}
    for number in range(12):
        length, dim, causal = rng.randint(1000, 16000), (64, 128)[number % 2], number % 4 > 1
        shape = max(16384 // length, 1), HEADS, rng.choice([4, 8]), length, length, dim
        name = f"{'x'.join(map(str, shape[:4]))}x{dim}" + " causal" * causal
        races[f"cuda/forward/{name}"] = partial(plain, shape, causal, False, (0.5, 1.1))
        races[f"cuda/backward/{name}"] = partial(plain, shape, causal, True, (0.75, 1.0))
    for name in CHANGES:
        races |= {f"cuda/{name}/{way}": partial(changed, name, way == "backward") for way in ("forward", "backward")}
    for batch in (1, 8):
        for kv_heads in (8, HEADS):
            shape = batch, HEADS, kv_heads, 1, 16384, 128
            races[f"cuda/decoding/batch {batch}, {kv_heads} heads of keys"] = partial(
                plain, shape, False, False, (0.85, 1)
            )
    return races


def cpu_races(n=2048):
    races = {"cpu/decoding": partial(on_cpu, (1, HEADS, 8, 1, 4 * n, 128), False, False)}
    for dim, causal in ((64, False), (64, True), (128, False), (128, True)):
        shape, name = (1, 8, 8, n, n, dim), f"{n}x{dim}" + " causal" * causal
        races[f"cpu/forward/{name}"] = partial(on_cpu, shape, causal, False, 0.9)
        races[f"cpu/backward/{name}"] = partial(on_cpu, shape, causal, True)
    return races


def hardware():
    return torch.cuda.get_device_name() if torch.cuda.is_available() else f"{torch.get_num_threads()} threads"


if __name__ == "__main__":
    # Asking for the number of GPUs does not start CUDA, so the harness can still fork.
    races = cpu_races() | (cuda_races() if torch.cuda.device_count() else {})
    main(races, hardware, mean_floor=0.92, mean_of="cuda/forward/", mean_goal=1.1)
