"""Whether an instruction is built as the IR specifies: its name, attribute, reference and blocks."""

from __future__ import annotations

from lanewise.errors import Diagnostic
from lanewise.ir import OPERATIONS, Buffer, DType, Instr, Parameter
from lanewise.ir.instructions import (
    ACCESSES,
    DECLARED_TYPES,
    GROUP_OPS,
    INSTRUCTIONS,
    SUBGROUP_OPS,
    TILE_OPS,
    Instruction,
    Stage,
    in_stage,
)
from lanewise.ir.nodes import ACCESS_MODES
from lanewise.ir.prints import formats_of, takes_format
from lanewise.ir.tiles import TileType
from lanewise.ir.types import bool_
from lanewise.validate.codes import counted, fault

_INSTEAD = {
    "read": "load",
    "write": "store",
    "stride": "an index for each axis",
    "grid": "group_count",
    "require": "check",
    "quot": "floor_div",
    "rem": "mod",
    "in_range": "two comparisons",
}
"""For what skips checks, the checked way."""
_INSTRUCTIONS = in_stage(Stage.VALID)
NAMES = _INSTRUCTIONS | {row.name for row in OPERATIONS.values() if not row.lowered}
"""Of every instruction that a valid program may have."""
_NAMED = {"buffer": Buffer, "parameter": Parameter, None: type(None)}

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
    if op in _INSTEAD or (op in ACCESSES and instr.attr == "offset"):
        message = f"This `{op}` is for the compiler's own use, because it skips checks."
        return fault("internal-operation", instr.site, message, f"use {_INSTEAD.get(op, 'an index for each axis')}.")
    if op == "unknown":
        return _unknown(instr, str(instr.attr))
    if op not in NAMES:
        if op not in INSTRUCTIONS and op not in OPERATIONS:
            return _unknown(instr, op)
        message = f"This `{op}` is for the compiler's own use."
        return fault("internal-operation", instr.site, message, "start from the program as it was before the passes.")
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
    row = INSTRUCTIONS.get(instr.op)
    blocks, ref = (row.blocks, row.ref) if row else (0, None)
    if len(instr.blocks) != blocks:
        return f"{counted(len(instr.blocks), 'block')}, not {blocks}"
    if not isinstance(instr.ref, _NAMED[ref]):
        return "no array or parameter" if instr.ref is None else f"a reference to a {type(instr.ref).__name__}"
    if not isinstance(instr.dtype, DType) and (instr.dtype is not None or instr.op in DECLARED_TYPES):
        return f"the type {instr.dtype!r}"
    if instr.op in DECLARED_TYPES and isinstance(instr.dtype, TileType) != (instr.op in TILE_OPS):
        return f"the type {instr.dtype!r}"
    if not all(isinstance(arg, Instr) for arg in instr.args):
        return "an operand that is not an instruction"
    return None if _attribute_fits(instr, row) else f"the attribute {instr.attr!r}"


def _fits_values(instr: Instr) -> bool:
    """Whether a `print` has the right number of texts, and formats that its values take."""
    if len(instr.attr) not in (len(instr.args) + 1, 2 * len(instr.args) + 1):
        return False
    pairs = zip(instr.args, formats_of(instr), strict=True)
    return all(takes_format(arg.dtype, spec) for arg, spec in pairs if isinstance(arg.dtype, DType))


def _attribute_fits(instr: Instr, row: Instruction | None) -> bool:
    attr = instr.attr
    if row is None:
        return attr is None or (attr in ("portable", "fast") and (instr.dtype is None or instr.dtype.is_float))
    match row.attribute:
        case "bits":
            return type(attr) is int and 0 <= attr < (2 if instr.dtype is bool_ else 1 << instr.type.bits)
        case "texts" | "message":
            is_texts = isinstance(attr, tuple | list) and all(isinstance(text, str) for text in attr)
            return is_texts and (_fits_values(instr) if row.attribute == "texts" else len(attr) == 2)
        case "axis":
            return True  # A bad axis is a user's mistake, with a code of its own.
        case "mode":
            return attr in ACCESS_MODES.values()
        case "math":
            return attr in (None, "portable", "fast")
        case "name":
            return attr is None or isinstance(attr, str)
    return attr is None
