"""Whether an instruction is built as the IR specifies: its name, attribute, reference and blocks."""

from __future__ import annotations

from lanewise.errors import Diagnostic
from lanewise.ir import OPERATIONS, Buffer, DType, Instr, Parameter
from lanewise.ir.nodes import (
    ACCESS_MODES,
    ACCESSES,
    CHECKS,
    COLLECTIVES,
    GROUP_OPS,
    JUMPS,
    LOOPS,
    POSITIONS,
    SUBGROUP_OPS,
)
from lanewise.ir.types import bool_
from lanewise.validate.codes import counted, fault

_LOWERED = {
    "read": "load",
    "write": "store",
    "stride": "an index for each axis",
    "grid": "group_count",
    "require": "check",
}
_LOWERED_ROWS = {"quot": "floor_div", "rem": "mod", "in_range": "two comparisons"}
_INSTRUCTIONS = (
    POSITIONS | ACCESSES | CHECKS | COLLECTIVES | LOOPS | JUMPS
    | {"const", "param", "cast", "bitcast", "extent", "var", "get", "set", "if", "print"}
)  # fmt: skip
NAMES = (_INSTRUCTIONS - set(_LOWERED)) | {row.name for row in OPERATIONS.values() if not row.lowered}
"""Of every instruction that a valid program may have."""
_BLOCKS = {"if": 2, "loop": 1, "for": 1}
_WITH_AXIS = (POSITIONS - {"lane_id"}) | {"extent"}

_PUBLIC_NAMES = sorted(
    {row.name for row in OPERATIONS.values() if not row.lowered and not row.name.startswith("approx_")}
    | SUBGROUP_OPS
    | GROUP_OPS
)
# What other languages call them, where the spelling is too far away to be found.
_SYNONYMS = {
    "min": "minimum",
    "max": "maximum",
    "and": "bit_and",
    "or": "bit_or",
    "xor": "bit_xor",
    "not": "logical_not",
    "where": "select",
    "subtract": "sub",
    "multiply": "mul",
    "negate": "neg",
}


def form_fault(instr: Instr) -> Diagnostic | None:
    op = instr.op
    row = OPERATIONS.get(op)
    if op in _LOWERED or (row and row.lowered) or (op in ACCESSES and instr.attr == "offset"):
        instead = _LOWERED.get(op) or _LOWERED_ROWS.get(op, "an index for each axis")
        message = f"This `{op}` is for the compiler's own use, because it skips checks."
        return fault("internal-operation", instr.site, message, f"use {instead}.")
    if op not in NAMES:
        return _unknown(instr, str(instr.attr) if op == "unknown" else op)
    if found := _misbuilt(instr):
        return fault("malformed", instr.site, f"This `{op}` has {found}.", "build it through lw.Builder.")
    return None


def _unknown(instr: Instr, name: str) -> Diagnostic:
    import difflib  # Only a mistake needs it.

    close = difflib.get_close_matches(_SYNONYMS.get(name.lower(), name.lower()), _PUBLIC_NAMES, n=1)
    if name in _INSTRUCTIONS:
        fix = f"`{name}` is an instruction: use the builder's own method for it, not b.op."
    elif close:
        fix = f"did you mean `{close[0]}`?"
    else:
        fix = f"use one of {', '.join(_PUBLIC_NAMES)}."
    return fault("unknown-operation", instr.site, f"There is no operation called `{name}`.", fix)


def _misbuilt(instr: Instr) -> str | None:
    op = instr.op
    if len(instr.blocks) != _BLOCKS.get(op, 0):
        return f"{counted(len(instr.blocks), 'block')}, not {_BLOCKS.get(op, 0)}"
    names = Buffer if op in ACCESSES or op == "extent" else Parameter if op == "param" else type(None)
    if not isinstance(instr.ref, names):
        return "no array or parameter" if instr.ref is None else f"a reference to a {type(instr.ref).__name__}"
    if not isinstance(instr.dtype, DType) and (instr.dtype is not None or op in ("const", "cast", "bitcast")):
        return f"the type {instr.dtype!r}"
    if not all(isinstance(arg, Instr) for arg in instr.args):
        return "an operand that is not an instruction"
    return None if _attribute_fits(instr) else f"the attribute {instr.attr!r}"


def _attribute_fits(instr: Instr) -> bool:
    op, attr = instr.op, instr.attr
    if op == "const":
        return type(attr) is int and 0 <= attr < (2 if instr.dtype is bool_ else 1 << instr.type.bits)
    if op == "print" or op in CHECKS:
        is_texts = isinstance(attr, tuple | list) and all(isinstance(text, str) for text in attr)
        return is_texts and len(attr) == (len(instr.args) + 1 if op == "print" else 2)
    if attr is None or op in _WITH_AXIS:  # A bad axis is a user's mistake, with a code of its own.
        return True
    if op in OPERATIONS:
        return attr in ("portable", "fast") and (instr.dtype is None or instr.dtype.is_float)
    return attr in ACCESS_MODES.values() if op in ACCESSES else op == "var" and isinstance(attr, str)
