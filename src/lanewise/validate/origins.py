"""Where a value comes from, as far as the advice in a warning or a finding needs to know."""

from __future__ import annotations

from lanewise.ir import Instr
from lanewise.ir.nodes import ACCESSES, PURE

_MOST_SOURCES, _DEEPEST_INDEX = 128, 8
"""Advice is not worth a long search."""
_ATOMIC_FORMS = {"minimum": "min", "maximum": "max", "bit_and": "and", "bit_or": "or", "bit_xor": "xor"}


def sources(value: Instr) -> list[Instr]:
    """The value and the nearest of what it is computed from, back to loads and to variables' first values."""
    found = [value]
    for instr in found:
        if instr.op not in ACCESSES and len(found) < _MOST_SOURCES:
            found += [arg for arg in dict.fromkeys(instr.args) if arg not in found]
    return found


def load_updated_by(store: Instr) -> Instr | None:
    """If this stores what it works out from the element's old value, as `x[i] += v` does, the load of that."""
    if store.op != "store":
        return None
    *indices, value = store.args
    for load in sources(value):
        is_alike = load.op == "load" and load.ref is store.ref and load.attr == store.attr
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
    """The call that makes an update atomic, or else the commonest one."""
    value = store.args[-1]
    while value.op == "cast":
        value = value.args[0]
    return f"`lw.atomic_{_ATOMIC_FORMS.get(value.op, 'add')}({store.ref.name}, index, value)`"
