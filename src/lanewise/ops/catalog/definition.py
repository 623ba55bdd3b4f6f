"""Defining an op of the library over traced arrays, or from kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lanewise.graph.functions.fuse import Fused
from lanewise.graph.functions.routines import OnComplex, TraceableRoutine
from lanewise.ops.catalog.registration import register
from lanewise.runtime.call.signature import Convention


def fused_op(
    family: str, convention: Convention = Convention.FUSED, takes_complex: bool = False, **entry: Any
) -> Callable[[Callable[..., Any]], Fused]:
    """Fuse a function, and register it as `lanewise.family.name` with these arguments of `register`."""

    def decorate(function: Callable[..., Any]) -> Fused:
        id = f"lanewise.{family}.{function.__name__}"
        op = Fused(function, region=id, convention=convention, takes_complex=takes_complex)
        register(id, op, tier="library", **entry)
        return op

    return decorate


def routine_op(
    family: str,
    derivative: Callable[..., Any] | None = None,
    waits: bool = False,
    on_complex: OnComplex = "refuse",
    **entry: Any,
) -> Callable[[Callable[..., Any]], TraceableRoutine]:
    """The same for a function that launches kernels in a `Workspace`, which is its first parameter."""

    def decorate(function: Callable[..., Any]) -> TraceableRoutine:
        op = TraceableRoutine(function, derivative, waits, on_complex)
        register(f"lanewise.{family}.{function.__name__}", op, tier="library", **entry)
        return op

    return decorate
