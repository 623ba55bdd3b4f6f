"""The text of a `print`. Its attribute has the texts around its values, and then perhaps a format for each value."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.ir import numerics
from lanewise.ir.nodes import Instr, Program, walk
from lanewise.ir.numerics import Values
from lanewise.ir.types import ML_DTYPES, DType, bool_, f32


def prints_of(program: Program) -> list[Instr]:
    """A record names one by its place here, counting from 1."""
    return [instr for instr in walk(program.body) if instr.op == "print"]


def formats_of(instr: Instr) -> Sequence[str]:
    """An empty one shows all the digits that the value's type has."""
    count = len(instr.args)
    return tuple(instr.attr[count + 1 :]) or ("",) * count


def takes_format(dtype: DType, spec: str) -> bool:
    """Whether every value of this type does."""
    try:
        format(True if dtype is bool_ else -1.0 if dtype.is_float else -1, spec)
    except (ValueError, OverflowError):
        return False
    return True


def printed(instr: Instr, operands: Sequence[Values], count: int) -> list[str]:
    """What each of `count` invocations prints."""
    lines = [instr.attr[0]] * count
    for arg, operand, spec, text in zip(instr.args, operands, formats_of(instr), instr.attr[1:], strict=False):
        column = numerics.cast(operand, arg.type, f32) if arg.dtype in ML_DTYPES else operand
        shown = (format(x, spec) for x in column.tolist()) if spec else map(str, column)
        lines = [line + value + text for line, value in zip(lines, shown, strict=True)]
    return lines
