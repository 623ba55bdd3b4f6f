"""Lengths that follow from the shapes of a launch's arrays, and those of them that a kernel is compiled for."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from lanewise.ir import Buffer, Emitter, Instr, Parameter
from lanewise.ir.types import index

SHORT = 4
"""The longest axis of a view that acts as a vector or a matrix."""
_DEEPEST = 16
_STEPS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "lt": operator.lt,
    "minimum": min,
    "maximum": max,
    "floor_div": lambda a, b: a // b if b else 0,
    "select": lambda test, a, b: a if test else b,
}

Formula: TypeAlias = "int | tuple[Any, ...]"
"""A constant, `("extent", buffer, axis)`, or an operation's name before its operands' formulas."""


def formula_of(instr: Instr, depth: int = _DEEPEST) -> Formula | None:
    """For an `index` that follows from constants and extents alone. Unlike an instruction, it is valid in any block."""
    if instr.op == "extent":
        return "extent", instr.ref, instr.attr
    if instr.op == "const":
        return int(instr.constant) if instr.dtype is index else None
    if instr.op not in _STEPS or not depth:
        return None
    operands = [formula_of(arg, depth - 1) for arg in instr.args]
    return None if None in operands else (instr.op, *operands)


def emitted(out: Emitter, formula: Formula) -> Instr:
    if isinstance(formula, int):
        return out.const(formula)
    op, *operands = formula
    return out.extent(*operands) if op == "extent" else out.op(op, *(emitted(out, each) for each in operands))


class Sizes:
    """All lengths above `SHORT` count as one, so a kernel is compiled only a few times for each formula."""

    def __init__(self, params: Sequence[Buffer | Parameter] = (), given: Sequence[Any] = ()) -> None:
        """`given` has a value for each parameter, in the launch that is compiled for."""
        self._params, self._shapes = params, [getattr(each, "shape", ()) for each in given]
        self._assumed: dict[Formula, int] = {}
        self.copies: list[tuple[Buffer, Buffer, bool]] = []
        """The target and the source of each copy by a loop, and whether it is right if they are one array."""

    def short(self, length: Instr) -> int | None:
        """The value of a length, if it is at most `SHORT`. The kernel is then only for launches that agree."""
        formula = formula_of(length)
        value = formula
        if isinstance(formula, tuple) and self._shapes:
            value = self._assumed[formula] = min(self._value(formula, self._shapes), SHORT + 1)
        return value if isinstance(value, int) and 0 <= value <= SHORT else None

    def hold_for(self, given: Sequence[Any]) -> bool:
        shapes = [getattr(each, "shape", ()) for each in given] if self._assumed else []
        return all(min(self._value(formula, shapes), SHORT + 1) == n for formula, n in self._assumed.items())

    def emit_checks(self, out: Emitter) -> None:
        """A program can be kept and launched by itself. Passes also learn the lengths from these."""
        for formula, length in self._assumed.items():
            if length <= SHORT:
                message = f"This program was compiled for a view of length {length}, and these arrays give another."
                holds = out.op("eq", emitted(out, formula), out.const(length))
                out.require(holds, message, "launch the @lw.kernel itself, which is compiled again for other lengths.")

    def _value(self, formula: Formula, shapes: Sequence[Sequence[int]]) -> int:
        if isinstance(formula, int):
            return formula
        op, *operands = formula
        if op == "extent":
            return int(shapes[self._params.index(operands[0])][operands[1]])
        return int(_STEPS[op](*(self._value(each, shapes) for each in operands)))
