"""The value of a scalar instruction, for the interpreter and the constant folder."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise.ir import numerics
from lanewise.ir.nodes import Instr
from lanewise.ir.numerics import Values
from lanewise.ir.operations import OPERATIONS


def evaluate(instr: Instr, operands: Sequence[Values]) -> Values:
    """Apply a cast or a table operation to arrays of `DType.carrier`. The caller silences NumPy's warnings."""
    if instr.op == "cast":
        return numerics.cast(operands[0], instr.args[0].type, instr.type)
    if instr.op == "bitcast":
        return operands[0].view(instr.type.carrier)
    function = OPERATIONS[instr.op].evaluate
    assert function is not None, f"{instr.op} must be expanded first"
    return function(*operands)


def fold(instr: Instr) -> int | None:
    """The bit pattern of `instr` when its operands are constants and every backend would agree on it."""
    if instr.op not in ("cast", "bitcast"):
        row = OPERATIONS.get(instr.op)
        if row is None or row.inexact or row.evaluate is None:
            return None
    if any(arg.op != "const" for arg in instr.args):
        return None
    with np.errstate(all="ignore"):
        return numerics.to_bits(evaluate(instr, [numerics.from_bits(arg.attr, arg.type) for arg in instr.args]))
