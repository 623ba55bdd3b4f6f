"""The rules of a well-formed program. Whatever passes them runs on every backend.

Nothing in a `Program` is trusted, since it may come from edited text: types are inferred again, and every
attribute and reference is checked.
"""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.errors import ArgumentError, CompileError, Diagnostic
from lanewise.ir import Program
from lanewise.ir.nodes import has_tiles
from lanewise.validate.codes import CODES
from lanewise.validate.declarations import declaration_faults, size_faults
from lanewise.validate.instructions import InstructionChecker
from lanewise.validate.tiles import structure_faults
from lanewise.validate.uniformity import uniformity_faults

__all__ = ["CODES", "Validated", "check", "validate"]


@dataclass(frozen=True, eq=False)
class Validated:
    """A program with no faults. Only `check` makes one, and backends accept nothing else."""

    program: Program


def validate(program: Program) -> list[Diagnostic]:
    """Every fault in `program`. A valid program gives an empty list.

    >>> b = lw.Builder("overwrite")
    >>> b.store(b.buffer("x", lw.f32, access="read"), b.global_id(), b.const(1, lw.f32))
    >>> len(lw.validate(b.finish()))  # It writes to an array that it may only read.
    1
    """
    if not isinstance(program, Program):
        raise ArgumentError(
            f"validate was given a {type(program).__name__}, which is not a Program.",
            "pass the result of Builder.finish(), or of kernel.program(*args).",
        )
    if too_large := size_faults(program):
        return too_large
    checker = InstructionChecker(program)
    checker.run()
    faults = declaration_faults(program) + checker.faults
    if all(fault.code != "malformed" for fault in faults):
        faults += uniformity_faults(program, checker.types)
    if not faults and has_tiles(program):
        faults += structure_faults(program)
    return faults


def check(program: Program) -> Validated:
    """Validate `program`, and raise `CompileError` if it has faults."""
    if faults := validate(program):
        raise CompileError(dict.fromkeys(faults))  # An unrolled loop repeats its faults word for word.
    return Validated(program)
