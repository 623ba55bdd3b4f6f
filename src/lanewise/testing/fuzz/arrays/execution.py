"""Runs a function fused, and compares its results, all of its buffers and its gradients with the plain function's."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import re
import traceback
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.testing.fuzz.arrays.functions import (
    Function,
    Maker,
    Operands,
    define,
    definition,
    names_for_numpy,
    names_for_tracing,
    numbers,
    variables_in,
)
from lanewise.testing.fuzz.arrays.shadow import gradients_of

_Lines = tuple[dict[str, str], list[str]]


class Mismatch(AssertionError):
    """Lanewise and the oracle differ."""


def disagreement(function: Function, backends: Sequence[str], seen: set[str] | None = None) -> str | None:
    """What the first of these backends gets wrong, if any does. `seen` gains what was tried."""
    names = define(function.source)
    for backend in backends:
        try:
            check(names["function"], names["calls"], backend, seen=seen, **function.options)
        except Mismatch as mismatch:
            return f"on {backend}, {mismatch}"
        except Exception as error:
            # How some results are laid out is the library's own affair, so a write through their reshape is refused.
            if isinstance(error, lw.ArgumentError) and "a trace cannot tell" in error.message:
                (set() if seen is None else seen).add("refused: a reshape that may be a view")
                continue
            return f"{backend} failed:\n{traceback.format_exc()}"
    return None


def check(
    function: Callable[..., Any],
    calls: Sequence[Maker],
    backend: str,
    *,
    arrays: str = "NumPy",
    gradient: str | None = None,
    unfused: _Lines | None = None,
    seen: set[str] | None = None,
) -> None:
    """Raise `Mismatch` unless each call of the fused function does what the plain one does.

    `arrays` is "NumPy", "lw.Array" or "PyTorch". `gradient` is "vjp", "vjp, then new arguments" or "autograd".
    `unfused` has each variable's expression and the results' names, to run them one by one too.
    """
    seen = set() if seen is None else seen
    if gradient and not _has_torch("cpu"):
        gradient = None
    if arrays == "PyTorch" and not _has_torch(_device(backend)):
        arrays, gradient = "lw.Array", gradient and "vjp"
    seen.update([f"arguments: {arrays}", *([f"gradient: {gradient}"] if gradient else [])])
    plain, traced = (FunctionType(function.__code__, names) for names in (names_for_numpy(), names_for_tracing()))
    fused, place = lw.fuse(traced), _placement(arrays, backend)
    for k, call in enumerate(calls):
        due, where = call(np.asarray), f"call {k}"
        try:
            with np.errstate(all="ignore"):
                expected = [np.array(each) for each in plain(*due.arguments) or ()]
        except (TypeError, ValueError, IndexError) as refusal:
            try:
                fused(*call(place).arguments, backend=backend)
            except (lw.Error, type(refusal)):
                continue
            raise Mismatch(f"{where} returns, though NumPy raises {refusal!r}.") from None
        for target, result in zip(due.out or (), expected, strict=False):
            target[...] = result
        compare = functools.partial(_compare_call, where, expected, due)
        if gradient == "autograd":
            _check_autograd(fused, plain, call, place, backend, expected, compare)
        elif gradient:
            _check_vjp(fused if k % 2 else traced, plain, call, place, backend, expected, compare, gradient != "vjp")
        else:
            got = call(place)
            if unfused:
                _note_schedules(fused.explain(*got.arguments, out=got.out, backend=backend).kernels, backend, seen)
            compare(fused(*got.arguments, out=got.out, backend=backend), got)
        if unfused:
            values = dict(zip(inspect.signature(plain).parameters, call(place).arguments, strict=True))
            _compare_all("unfused, result", _run_unfused(*unfused, values, backend), expected)


def _device(backend: str) -> str:
    return "cuda" if backend == "cuda" else "cpu"


@functools.cache
def _has_torch(device: str) -> bool:
    if importlib.util.find_spec("torch") is None:
        return False
    return device == "cpu" or bool(importlib.import_module("torch").cuda.is_available())


def _placement(arrays: str, backend: str) -> Callable[[Any], Any]:
    if arrays == "PyTorch":
        return lambda buffer: importlib.import_module("torch").from_numpy(buffer).to(_device(backend))
    return functools.partial(lw.asarray, backend=backend) if arrays == "lw.Array" else np.asarray


def _on_host(x: Any) -> Any:
    x = x.detach().cpu() if hasattr(x, "detach") else x
    return x.numpy() if hasattr(x, "numpy") else np.asarray(x)


def _note_schedules(kernels: Sequence[Any], backend: str, seen: set[str]) -> None:
    seen.add(f"{backend}: {min(len(kernels), 4)}{' or more' * (len(kernels) >= 4)} kernels")
    seen.update(f"{backend}: {re.sub(r'[0-9]+ invocations', 'a team', kernel.schedule)}" for kernel in kernels)


def _run_unfused(lines: dict[str, str], results: list[str], values: dict[str, Any], backend: str) -> list[Any]:
    for name, expression in lines.items():
        used = variables_in(expression)
        alone = _alone(definition(f"function({', '.join(used)})", [f"return {expression}"]))
        values[name] = alone(*(values[each] for each in used), backend=backend)
    return [values[name] for name in results]


@functools.lru_cache(maxsize=1024)
def _alone(source: str) -> Any:
    return lw.fuse(define(source)["function"])


def _seeds(arrays: Sequence[Any]) -> list[Any]:
    return [numbers(k, x.size, "f32").astype(x.dtype).reshape(x.shape) for k, x in enumerate(arrays)]


def _check_vjp(
    function: Any,
    plain: Any,
    call: Maker,
    place: Callable[[Any], Any],
    backend: str,
    expected: list[Any],
    compare: Callable[[Any, Operands], None],
    overwrite: bool,
) -> None:
    got, seeds = call(place), _seeds(expected)
    results, pullback = lw.vjp(function, *got.arguments, backend=backend)
    compare(results, got)
    for buffer in got.buffers if overwrite else ():
        _alone("def function(x): return 1 - 3 * x")(buffer, out=buffer, backend=backend)
    positions = tuple(k for k, x in enumerate(got.arguments) if not isinstance(x, float))
    found = pullback(tuple(map(place, seeds)), wrt=positions)
    of_buffers = iter(gradients_of(plain, call, seeds))
    due = call(lambda _: next(of_buffers)).arguments
    _compare_all("the gradient of array", [found[k] for k in positions], [due[k] for k in positions], _ROUNDING)


def _check_autograd(
    fused: Any,
    plain: Any,
    call: Maker,
    place: Callable[[Any], Any],
    backend: str,
    expected: list[Any],
    compare: Callable[[Any, Operands], None],
) -> None:
    """The loss reads the buffers after the call too, so gradients must flow through what was written to them."""
    leaves = []

    def variable(buffer: Any) -> Any:
        leaves.append(place(buffer).requires_grad_())
        return leaves[-1].clone()  # PyTorch lets nothing write to a leaf.

    got = call(variable)
    results = fused(*got.arguments, backend=backend)
    compare(results, got)
    seeds = _seeds([*expected, *map(_on_host, got.buffers)])
    loss: Any = sum((x * place(seed)).sum() for x, seed in zip([*results, *got.buffers], seeds, strict=True))
    loss.backward()
    _compare_all("the gradient of buffer", [x.grad for x in leaves], gradients_of(plain, call, seeds), _ROUNDING)


_ROUNDING = 2.0**-20
"""Gradients are sums of products of small numbers. They are exact until they outgrow the 24 bits of f32."""


def _compare_call(where: str, expected: list[Any], due: Operands, results: Any, got: Operands) -> None:
    _compare_all(f"{where}, result", () if results is None else results, expected)
    _compare_all(f"{where}, buffer", got.buffers, due.buffers)


def _compare_all(name: str, got: Sequence[Any], expected: Sequence[Any], tolerance: float = 0) -> None:
    for k, (one, due) in enumerate(zip(got, expected, strict=True)):
        _compare(f"{name} {k}", _on_host(one), due, tolerance)


def _compare(name: str, got: Any, expected: Any, tolerance: float) -> None:
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        raise Mismatch(f"{name} is {got.dtype}{list(got.shape)}, and should be {expected.dtype}{list(expected.shape)}.")
    with np.errstate(all="ignore"):
        differs = (got != expected) & ((got == got) | (expected == expected))
        if tolerance:
            differs &= ~(abs(got - expected) <= tolerance * abs(expected).max(initial=0))
    if differs.any():
        first = tuple(np.argwhere(differs)[0].tolist())
        raise Mismatch(
            f"{name} at {list(first)} is {got[first]}, and should be {expected[first]} ({differs.sum()} are wrong)."
        )
