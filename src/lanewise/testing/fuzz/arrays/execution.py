"""Runs a function fused and line by line, and compares the results and all other memory with NumPy's."""

from __future__ import annotations

import functools
import re
import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.graph.functions.fuse import Fused
from lanewise.testing.fuzz.arrays.functions import Function, define, source_of, variables_in
from lanewise.testing.fuzz.arrays.layouts import view_in
from lanewise.testing.fuzz.cases import Array


def disagreement(function: Function, backends: Sequence[str], seen: set[str] | None = None) -> str | None:
    """What the first of these backends gets wrong, if any does. `seen` gains the schedules that ran."""
    for backend in backends:
        try:
            if difference := _fused(function, backend, set() if seen is None else seen):
                return f"fused on {backend}, {difference}"
            if difference := _unfused(function, backend):
                return f"unfused on {backend}, {difference}"
        except Exception:
            return f"{backend} failed:\n{traceback.format_exc()}"
    return None


class _Memory:
    """A fresh copy of a function's arguments and outs."""

    def __init__(self, function: Function) -> None:
        arrays = [each for each in (*function.arguments.values(), *(function.out or ())) if isinstance(each, Array)]
        self.blocks = {id(array.memory): array.memory.copy() for array in arrays}
        self.arguments = {name: self._bound(value) for name, value in function.arguments.items()}
        self.out = tuple(map(self._bound, function.out)) if function.out else None

    def _bound(self, value: Array | float) -> Any:
        return view_in(self.blocks[id(value.memory)], value) if isinstance(value, Array) else value


def _fused(function: Function, backend: str, seen: set[str]) -> str | None:
    fused, got, due = Fused(define(function.source)), _Memory(function), _Memory(function)
    kernels = fused.explain(**got.arguments, out=got.out, backend=backend).kernels
    seen.add(f"{backend}: {min(len(kernels), 4)}{' or more' * (len(kernels) >= 4)} kernels")
    seen.update(f"{backend}: {re.sub(r'[0-9]+ invocations', 'a team', kernel.schedule)}" for kernel in kernels)
    if difference := _of_results(function, fused(**got.arguments, out=got.out, backend=backend)):
        return difference
    for target, result in zip(due.out or (), function.expected, strict=False):
        target[...] = result
    blocks = enumerate(zip(got.blocks.values(), due.blocks.values(), strict=True))
    return next(filter(None, (_difference(f"memory {k}", *pair) for k, pair in blocks)), None)


def _unfused(function: Function, backend: str) -> str | None:
    values = _Memory(function).arguments
    for name, expression in function.lines.items():
        used = variables_in(expression)
        alone = _alone(source_of(used, {}, expression))
        values[name] = alone(*(values[each] for each in used), backend=backend)
    return _of_results(function, [values[name] for name in function.results])


@functools.lru_cache(maxsize=1024)
def _alone(source: str) -> Fused:
    return Fused(define(source))


def _of_results(function: Function, results: Sequence[Any]) -> str | None:
    triples = zip(function.results, results, function.expected, strict=True)
    return next(filter(None, (_difference(*triple) for triple in triples)), None)


def _difference(name: str, got: Any, expected: Any) -> str | None:
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"{name} is {got.dtype}{list(got.shape)}, and should be {expected.dtype}{list(expected.shape)}."
    with np.errstate(all="ignore"):
        wrong = np.argwhere((got != expected) & ((got == got) | (expected == expected)))
    if not len(wrong):
        return None
    first = tuple(wrong[0].tolist())
    return f"{name}{list(first)} is {got[first]}, and should be {expected[first]} ({len(wrong)} are wrong)."
