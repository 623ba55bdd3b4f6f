"""What a backend may lack, written once in the kernel language."""

from __future__ import annotations

from lanewise.ir import Instr
from lanewise.ir.nodes import GROUP_OPS
from lanewise.ir.types import f32
from lanewise.lang import Func
from lanewise.prelude import bits, collectives, conversions, division, power, simple
from lanewise.prelude.math import ACCURATE, FAST

_SUBGROUP_OPS = [f"subgroup_{name}" for name in ("sum", "min", "max", "scan", "any", "all")]
_FROM_BITS = ("popcount", "clz", "ctz", "reverse_bits", "mul_high", "copysign", "minimum", "maximum", "fma")
_EXPANSIONS: dict[str, Func] = {
    **ACCURATE,
    "powi": power.integer_power,
    "floor_div": division.floor_div,
    "mod": division.mod,
    **{name: getattr(simple, name) for name in ("sign", "clamp", "isinf", "isfinite", "rotl", "rotr")},
    **{name: getattr(bits, name) for name in _FROM_BITS},
    **{name: getattr(collectives, name) for name in (*_SUBGROUP_OPS, *GROUP_OPS)},
}


def expansion(instr: Instr) -> Func | None:
    """The function that computes `instr` from its operands, with simpler instructions."""
    if instr.op == "cast":
        return conversions.conversion(instr.args[0].type, instr.type)
    return _EXPANSIONS.get(instr.op)


def fast_expansion(instr: Instr) -> Func | None:
    """The form that `math="fast"` gives an operation, if it has one."""
    return FAST.get(instr.op) if instr.dtype is f32 else None
