"""The CPU backend: explicit SIMD through LLVM, on every core.

`codegen` writes LLVM text and needs no llvmlite. `jit` turns the text into an object file and loads that.
`pool` shares a launch between threads.
"""

from __future__ import annotations

from lanewise.analysis.facts import Facts
from lanewise.backends.cpu import jit, target
from lanewise.backends.cpu.backend import CpuBackend
from lanewise.backends.interface import Backend
from lanewise.validate import Validated

__all__ = ["emit", "open"]


def emit(program: Validated, facts: Facts) -> str:
    """The program as LLVM IR, for the processor that LANEWISE_CPU names or else a recent one."""
    from lanewise.backends.cpu.codegen import generate  # Slow to import, and not needed with a warm cache.

    return generate(program, facts, target.typical())[0]


def open() -> Backend:
    jit.current_target()
    return CpuBackend()
