"""Warnings about valid kernels that are needlessly slow."""

from __future__ import annotations

import warnings

from lanewise.analysis.lanes import across_workgroup
from lanewise.errors import Diagnostic, PerformanceWarning
from lanewise.ir import OPERATIONS, Program, walk
from lanewise.ir.types import f64, weak_float

_NOT_ARITHMETIC = frozenset({"select", "neg", "abs", "copysign", "minimum", "maximum", "clamp"})
"""They pick an operand or set a sign."""


def warn_of_implicit_f64(program: Program) -> None:
    instructions = list(walk(program.body))
    arithmetic = [i for i in instructions if i.dtype is weak_float and i.op in OPERATIONS]
    arithmetic = [i for i in arithmetic if i.op not in _NOT_ARITHMETIC]
    if not arithmetic or any(each.dtype is f64 for each in (*program.params, *program.arrays, *instructions)):
        return
    lanes = across_workgroup(program)
    for instr in arithmetic:
        if lanes.stride(instr) != 0:
            diagnostic = Diagnostic(
                "implicit-f64",
                "Each invocation computes this in f64, as Python would, because no operand is a typed float.",
                "cast an operand, as in `lw.f32(i) * 0.5`. Write `lw.f64(i)` if f64 is what you want.",
                instr.site,
            )
            warnings.warn_explicit(diagnostic.render("warning"), PerformanceWarning, diagnostic.file, diagnostic.line)
            return
