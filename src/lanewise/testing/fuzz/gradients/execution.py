"""Compares a kernel's gradient, along a random direction, with central differences."""

from __future__ import annotations

import linecache
import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.testing.fuzz.gradients.generator import GROUP, PARAMETERS, Kernel

ROUGH = "not compared: the differences do not agree with each other"
_STEPS, _TOLERANCE = (1e-6, 1e-7, 1e-5), 2e-6
_WRITTEN = 3, 4, 5, 6, 8


def disagreement(case: Kernel, backends: Sequence[str], seen: set[str] | None = None) -> str | None:
    """What the first of these backends gets wrong, if any does. `seen` gains what was tried."""
    for backend in backends:
        try:
            if problem := _compare(case, backend, set() if seen is None else seen):
                return f"on {backend}, {problem}"
        except Exception:
            return f"{backend} failed:\n{traceback.format_exc()}"
    return None


def _defined(source: str) -> Any:
    """The compiler finds a function's text where a notebook would leave it."""
    file, names = f"<random kernel {hash(source):x}>", dict[str, Any](lw=lw)
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), names)
    return lw.kernel(names["kernel"], workgroup_size=GROUP)


def _compare(case: Kernel, backend: str, seen: set[str]) -> str | None:
    rng, n, is_aliased = np.random.default_rng(case.seed), case.count, case.is_aliased
    kernel = _defined(case.source)
    shapes = (n,), (n, 3), (2,), (n,), (n, 4), (3,), (n,), (), (n,)
    point: list[Any] = [rng.uniform(-1, 1, shape) if shape else rng.uniform(0.5, 1) for shape in shapes]

    def launched(*args: Any, where: str | None = None) -> tuple[Any, ...]:
        x, table, p, own, rows, total, moved, c, alias = args
        own, rows, total, moved, alias = own.copy(), rows.copy(), total.copy(), moved.copy(), alias.copy()
        kernel(x, table, p, own, rows, total, moved, c, own if is_aliased else alias, grid=n, backend=where)
        return own, rows, total, moved, alias

    wrt, seeds = list(range(len(point))), list[Any](rng.normal(size=shapes[k]) for k in _WRITTEN)
    if rng.random() < 0.3:
        seen.add("some of the gradients")
        wrt = sorted(rng.choice(len(point), rng.integers(1, 5), replace=False).tolist())
        seeds = [seed if rng.random() < 0.7 else None for seed in seeds]
    gradients = lw.vjp(launched, *point, backend=backend)[1](tuple(seeds), wrt=tuple(wrt))
    direction = {k: rng.normal(size=shapes[k]) for k in wrt}
    terms = np.concatenate([np.ravel(gradients[k] * direction[k]) for k in wrt])
    found, allowed = terms.sum(), _TOLERANCE * (1 + np.sqrt(np.nan_to_num(terms**2, posinf=0).sum()))

    def loss(step: float) -> float:
        moved = [x + step * direction[k] if k in direction else x for k, x in enumerate(point)]
        results = launched(*(x if np.ndim(x) else float(x) for x in moved), where=backend)
        return sum(float(np.vdot(seed, x)) for seed, x in zip(seeds, results, strict=True) if seed is not None)

    slopes = []
    for step in _STEPS:
        above, below = loss(step), loss(-step)
        slopes.append((above - below) / (2 * step))
        if abs(slopes[-1] - found) <= allowed:
            return None
    # A kink or a jump nearby shows without a look at the gradient: the steps, or the two sides, give other slopes.
    bend = abs(loss(_STEPS[0]) + loss(-_STEPS[0]) - 2 * loss(0)) / _STEPS[0]
    if max(abs(slopes[0] - slopes[1]), bend) > 1e-3 * (1 + abs(slopes[0])):
        seen.add(ROUGH)
        return None
    names = ", ".join(PARAMETERS[k] for k in wrt)
    return f"the slope along a direction of {names} is {found}, but differences give {slopes}."
