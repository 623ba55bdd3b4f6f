"""The validator's diagnostic codes. They are stable: add to the table, and rename nothing."""

from __future__ import annotations

from lanewise.errors import Diagnostic, Site

CODES: dict[str, str] = {
    "too-many-instructions": "The program has more instructions than the limit, after unrolling.",
    "nesting-too-deep": "Blocks are nested more deeply than the limit.",
    "workgroup-size": "The workgroup has no invocations, or more than the limit.",
    "duplicate-name": "Two parameters have the same name.",
    "array-shape": "An array has too many axes, or a shared or local array has an axis with no elements.",
    "too-much-memory": "The shared or the local arrays together take more bytes than the limit.",
    "malformed": "A node is not built as the IR specifies, which only editing it by hand can cause.",
    "unknown-operation": "No operation has this name.",
    "internal-operation": "The operation belongs to the compiler's lowered language.",
    "operand-count": "An operation has too many or too few operands.",
    "operand-type": "An operand has a type that the operation does not take.",
    "operand-mismatch": "Operands that must have one type have different types.",
    "result-type": "An instruction is marked with a type other than the one that it computes.",
    "condition-type": "The condition of an if or a select is not a bool.",
    "bitcast-type": "A bitcast changes the width, or involves bool.",
    "value-type": "A value put in an array or a variable does not have its type.",
    "out-of-scope": "A value is used outside the block that defines it.",
    "undefined-value": "A value is used before it is defined, or belongs to another program.",
    "not-a-value": "An operand is a variable, or an instruction that has no value.",
    "not-a-variable": "get or set names something that is not a variable.",
    "undeclared": "An array or a scalar parameter belongs to another program.",
    "access-mode": "An array's access mode does not allow this access.",
    "index-count": "An access does not have one index for each axis.",
    "index-type": "An index does not have the type index.",
    "negative-index": "An index is a negative constant. Only the kernel language counts those from the end.",
    "axis": "An array or the grid has no such axis.",
    "atomic-type": "The atomic does not exist for the array's element type.",
    "atomic-on-local": "An atomic names a local array.",
    "jump-outside-loop": "break or continue is not inside a loop.",
    "subgroup-size": "A subgroup operation or a tile is used in a workgroup whose size is not a multiple of 32.",
    "tile-shape": "No tile has this shape, or tiles meet whose shapes do not fit each other.",
    "tile-operand": "A tile stands where a number belongs or the other way round, or `tile_dot` cannot take these.",
    "tile-map": "An instruction that is for the block of a `tile_map` is outside one, or one that is not is inside.",
    "varying-operand": "A tile is made from a value that may differ between the invocations of a workgroup.",
    "divergent-collective": "Only some invocations of a workgroup may reach a barrier or a collective.",
}


def fault(code: str, site: Site, message: str, fix: str) -> Diagnostic:
    assert code in CODES, f"{code} is missing from CODES"
    return Diagnostic(code, message, fix, site)


def counted(count: int, singular: str, plural: str = "") -> str:
    """`1 axis`, `2 axes`."""
    return f"{count} {singular if count == 1 else plural or singular + 's'}"
