"""Families of everyday formulas. Each draws a formula and its shapes, for about `size` elements.

A formula takes `m`, which has the functions that Lanewise and PyTorch spell differently, and then its arrays.
"""

import itertools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

import lanewise as lw
from lanewise import ops

IN_LANEWISE = SimpleNamespace(
    **{name: getattr(lw, name) for name in ("exp", "sqrt", "tanh", "maximum")},
    **{name: getattr(np, name) for name in ("amax", "amin", "argmin", "roll", "concatenate", "stack", "flip")},
    permute=np.transpose,
    softmax=ops.softmax,
    log_softmax=ops.log_softmax,
    logsumexp=ops.logsumexp,
    layer_norm=ops.layer_norm,
)
IN_TORCH = SimpleNamespace(
    **{name: getattr(torch, name) for name in vars(IN_LANEWISE) if name != "layer_norm"},
    layer_norm=lambda x: functional.layer_norm(x, x.shape[-1:]),
)


class Drawn(NamedTuple):
    name: str
    formula: Callable
    shapes: list[tuple[int, ...]]
    layout: tuple[int, ...] | None = None
    """The order in memory of the first array's axes."""
    may_be_narrow: bool = True
    """False where each step's rounding to 16 bits would leave little of the result."""


def normalized(m, x, axes):
    centred = x - x.mean(axis=axes, keepdims=True)
    return centred / m.sqrt((centred * centred).mean(axis=axes, keepdims=True) + 1e-5)


ALONG_AXES = {
    "sum": lambda m, x, axes: x.sum(axis=axes),
    "max": lambda m, x, axes: m.amax(x, axes),
    "mean square": lambda m, x, axes: (x * x).mean(axis=axes),
    "centred": lambda m, x, axes: x - x.mean(axis=axes, keepdims=True),
    "normalized": normalized,
    "logsumexp": lambda m, x, axes: m.logsumexp(x, axes),
}
ALONG_ROWS = ALONG_AXES | {
    "softmax": lambda m, x, axis: m.softmax(x, axis),
    "log softmax": lambda m, x, axis: m.log_softmax(x, axis),
    "layer norm": lambda m, x, axis: m.layer_norm(x),
    "unit length": lambda m, x, axis: x / m.sqrt((x * x).sum(axis=axis, keepdims=True)),
}


def _between(rng, low, high):
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _reduction(rng, table, shape, axes):
    name = rng.choice(list(table))
    return Drawn(f"{name} over {axes}", lambda m, x: table[name](m, x, axes), [shape])


def short_rows(rng, size):
    length = _between(rng, 2, 200)
    return _reduction(rng, ALONG_ROWS, (size // length, length), -1)


def long_rows(rng, size):
    rows = _between(rng, 1, 48)
    return _reduction(rng, ALONG_ROWS, (rows, _between(rng, size // 16, size) // rows), -1)


def other_axes(rng, size):
    narrow, middle, wide = _between(rng, 2, 12), _between(rng, 16, 300), _between(rng, 100, 3000)
    shape, axes = rng.choice(
        [
            ((size // wide, wide), 0),
            ((size // middle // narrow, middle, narrow), (0, 1)),
            ((size // middle // narrow, middle, narrow), 1),
            ((size // wide // narrow, narrow, wide), 1),
            ((narrow, size // narrow), 0),
            ((max(size // middle // wide, 2), middle, wide), rng.choice([1, (0, 2)])),
            ((size // middle // narrow // 10, narrow, middle, 10), rng.choice([(0, 2), (1, 3)])),
        ]
    )
    return _reduction(rng, ALONG_AXES, shape, axes)


def _images(rng, size, multiple=1):
    """As (batch, channels, height, width), in either layout."""
    channels, side = rng.choice([32, 64, 96, 256]), multiple * _between(rng, 14 / multiple, 112 / multiple)
    return (max(size // channels // side**2, 2), channels, side, side), rng.choice([None, (0, 2, 3, 1)])


def image_norms(rng, size):
    (shape, layout), kind = _images(rng, size), rng.choice(["batch", "instance", "channel", "group"])
    axes = {"batch": (0, 2, 3), "instance": (2, 3), "channel": 1, "group": (2, 3, 4)}[kind]

    def formula(m, x, weight):
        grouped = x.reshape(len(x), 8, -1, *x.shape[2:]) if kind == "group" else x
        return normalized(m, grouped, axes).reshape(x.shape) * weight[:, None, None]

    return Drawn(f"{kind} norm", formula, [shape, shape[1:2]], layout)


def windows(rng, size):
    side, kind = rng.choice([2, 3, 4]), rng.choice(["mean pool", "max pool", "overlapping max pool", "moving average"])
    shape, layout = _images(rng, size, side)
    if kind == "moving average":
        width = rng.randint(3, 12)
        shapes = [(size // 3001, 3001)]
        return Drawn(kind, lambda m, x: sum(x[:, k : k - width] for k in range(width)) / width, shapes, None, False)

    def formula(m, x):
        if kind == "overlapping max pool":
            result, *others = (x[:, :, i : i - 3 : 2, j : j - 3 : 2] for i in range(3) for j in range(3))
            for other in others:
                result = m.maximum(result, other)
            return result
        blocks = x.reshape(*x.shape[:2], x.shape[2] // side, side, -1, side)
        return blocks.mean(axis=(3, 5)) if kind == "mean pool" else m.amax(blocks, (3, 5))

    return Drawn(f"{kind} of {side}", formula, [shape], layout)


def stencils(rng, size):
    rank, channels = rng.randint(1, 3), rng.choice([(), (), (3,), (16,)])
    kind = rng.choice(["star", "two stars", "periodic", "box"])
    shape = (*[round((size / math.prod(channels)) ** (1 / rank))] * rank, *channels)
    box = list(itertools.product(range(3), repeat=rank))
    offsets = box if kind == "box" else [at for at in box if at.count(1) >= rank - 1]

    def step(m, u):
        if kind == "periodic":
            return u + 0.1 * sum(m.roll(u, way, axis) for axis in range(rank) for way in (-1, 1))
        return sum((0.1 + sum(at) / 9) * u[tuple(slice(k, k - 2 or None) for k in at)] for at in offsets)

    formula = (lambda m, u: step(m, step(m, u))) if kind == "two stars" else step
    return Drawn(kind, formula, [shape], None, False)


def _squared_distances(p, q):
    return ((p[:, None] - q[None]) ** 2).sum(axis=2)


def _forces(m, p, q):
    apart = p[:, None] - q[None]
    squared = (apart * apart).sum(axis=2, keepdims=True) + 0.1
    return (apart / (squared * m.sqrt(squared))).sum(axis=1)


ALL_PAIRS = {
    "distances": lambda m, p, q: m.sqrt(_squared_distances(p, q)),
    "nearest": lambda m, p, q: m.amin(_squared_distances(p, q), 1),
    "kernel sum": lambda m, p, q: m.exp(-_squared_distances(p, q) / p.shape[1]).sum(axis=1),
    "city blocks": lambda m, p, q: abs(p[:, None] - q[None]).sum(axis=2),
    "forces": _forces,
}


def all_pairs(rng, size):
    name = rng.choice(list(ALL_PAIRS))
    dim, count = rng.choice([2, 3] if name == "forces" else [2, 3, 3, 8, 20, 64]), _between(rng, 50, math.sqrt(size))
    return Drawn(name, ALL_PAIRS[name], [(min(8 * size // dim, 2 * size) // count, dim), (count, dim)], None, False)


def small_products(rng, size):
    n, kind = rng.choice([2, 3, 4, 6, 8]), rng.choice(["matrices", "matrix and vector", "by hand", "quadratic form"])
    batch = size // n**2 // 2
    formula, other = {
        "matrices": (lambda m, a, b: a @ b, (n, n)),
        "matrix and vector": (lambda m, a, b: (a @ b[..., None])[..., 0] + b, (n,)),
        "by hand": (lambda m, a, b: (a[..., None] * b[:, None]).sum(axis=2), (n, n)),
        "quadratic form": (lambda m, a, b: (b[:, :, None] * a * b[:, None]).sum(axis=(1, 2)), (n,)),
    }[kind]
    return Drawn(kind, formula, [(batch, n, n), (batch, *other)], None, False)


def permutations(rng, size):
    (batch, channels, side, _), _ = _images(rng, size, 2)
    image, half, wide = (batch, channels, side, side), side // 2, _between(rng, 300, 5000)
    name, shape, view, order = rng.choice(
        [
            ("to channels last", image, image, (0, 2, 3, 1)),
            ("to planes", (size // 3 // wide, wide, 3), None, (2, 0, 1)),
            ("to pixels", (3, size // 3 // wide, wide), None, (1, 2, 0)),
            ("heads", (batch * 4, size // batch // 2048, 8, 64), None, (0, 2, 1, 3)),
            ("pixel shuffle", image, (batch, channels // 4, 2, 2, side, side), (0, 1, 4, 2, 5, 3)),
            ("patches", image, (batch, channels, half, 2, half, 2), (0, 2, 4, 3, 5, 1)),
            ("reversed axes", (channels, size // channels // 200, 200), None, (2, 1, 0)),
        ]
    )
    return Drawn(name, lambda m, x: m.permute(x.reshape(view or shape), order).reshape(-1) * 2, [shape])


def concatenations(rng, size):
    count, axis = rng.choice([2, 2, 3, 5]), rng.choice([0, 1, 1])
    widths = [_between(rng, 3, 500) for _ in range(count)]
    if rng.random() < 0.3:
        shapes = [(size // count // 500, 500)] * count
        return Drawn("interleaved", lambda m, *parts: m.stack([x * k for k, x in enumerate(parts, 1)], -1), shapes)
    shapes = [(size // sum(widths), width)[:: 1 if axis else -1] for width in widths]

    def formula(m, first, *others):  # The gradient of a part that is only copied would be a view, and no work.
        return m.concatenate([m.tanh(first), *(2 * x for x in others)], axis)

    return Drawn(f"joined on {axis}", formula, shapes)


FAMILIES = [
    short_rows,
    long_rows,
    other_axes,
    image_norms,
    windows,
    stencils,
    all_pairs,
    small_products,
    permutations,
    concatenations,
]
