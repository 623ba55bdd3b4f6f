"""What a backend may lack, written once in the kernel language.

In the modules below, a function with an operation's name is its expansion, and `fast_` before the name marks what
`math="fast"` puts in its place for f32.
"""

from __future__ import annotations

from lanewise.ir import OPERATIONS, Instr
from lanewise.ir.instructions import COLLECTIVES
from lanewise.ir.types import f32
from lanewise.lang import Func
from lanewise.prelude import bits, collectives, conversions, division, power, rounding, simple
from lanewise.prelude.math import (
    approximate,
    error_function,
    exponential,
    inverse_trigonometric,
    logarithm,
    trigonometric,
)
from lanewise.prelude.math import power as real_power

_MODULES = (
    *(bits, collectives, division, power, rounding, simple),
    *(approximate, error_function, exponential, inverse_trigonometric, logarithm, real_power, trigonometric),
)
_FUNCTIONS = {name: each for module in _MODULES for name, each in vars(module).items() if isinstance(each, Func)}

EXPANSIONS = {name: function for name, function in _FUNCTIONS.items() if name in OPERATIONS or name in COLLECTIVES}
FAST = {name.removeprefix("fast_"): function for name, function in _FUNCTIONS.items() if name.startswith("fast_")}


def expansion(instr: Instr) -> Func | None:
    """The function that computes `instr` from its operands, with simpler instructions."""
    if instr.op == "cast":
        return conversions.conversion(instr.args[0].type, instr.type)
    return EXPANSIONS.get(instr.op)


def fast_expansion(instr: Instr) -> Func | None:
    """The form that `math="fast"` gives an operation, if it has one."""
    return FAST.get(instr.op) if instr.dtype is f32 else None
