"""Where a value comes from, as far as the advice in a warning or a finding needs to know."""

from __future__ import annotations

from lanewise.ir import Instr
from lanewise.ir.instructions import ACCESSES, PURE
from lanewise.ir.nodes import is_flat
from lanewise.ir.operations import INTEGER

_MOST_SOURCES, _DEEPEST_INDEX = 128, 8
"""Advice is not worth a long search."""
_SYMBOLS = {"sub": "-", "mul": "*", "div": "/", "bit_and": "&", "bit_or": "|", "bit_xor": "^"}


def sources(value: Instr) -> list[Instr]:
    """The value and the nearest of what it is computed from, back to loads and to variables' first values."""
    found = [value]
    for instr in found:
        if instr.op not in ACCESSES and len(found) < _MOST_SOURCES:
            found += [arg for arg in dict.fromkeys(instr.args) if arg not in found]
    return found


def load_updated_by(store: Instr) -> Instr | None:
    """If this stores what it works out from the element's old value, as `x[i] = x[i] + v` does, that load."""
    if store.op != "store":
        return None
    *indices, value = store.args
    for load in sources(value):
        is_alike = load.op == "load" and load.ref is store.ref and is_flat(load) == is_flat(store)
        if is_alike and all(map(_is_same, load.args, indices)):
            return load
    return None


def _is_same(a: Instr, b: Instr, depth: int = 0) -> bool:
    if a is b:
        return True
    if depth > _DEEPEST_INDEX or (a.op, a.attr, a.dtype) != (b.op, b.attr, b.dtype) or a.ref is not b.ref:
        return False
    return (a.op in PURE or a.op == "load") and all(
        _is_same(x, y, depth + 1) for x, y in zip(a.args, b.args, strict=True)
    )


def atomic_for(store: Instr) -> str:
    """The statement that makes an update one step, or else the commonest one."""
    value, name = store.value, store.ref.name
    while value.op == "cast":
        value = value.args[0]
    if value.op in ("minimum", "maximum"):
        extreme = value.op[:3]
        if store.ref.dtype in INTEGER.dtypes:
            return f"`lw.atomic_{extreme}({name}, index, value)`"
        return f"`lw.atomic_{extreme}` on 32- or 64-bit integers; or store each value and call `ops.{extreme}`"
    return f"`{name}[index] {_SYMBOLS.get(value.op, '+')}= value`"
