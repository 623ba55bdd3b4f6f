"""What a function's bytecode mentions. It needs no source."""

from __future__ import annotations

import dis
import itertools
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType

Chain = tuple[str, ...]
"""The attributes that are read straight after a variable, as `("random", "rand")` in `np.random.rand`."""
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_REFLECTIVE = ("__dict__", "__getattribute__", "__globals__", "format", "format_map")
_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT")


@dataclass
class Mentions:
    globals: dict[str, set[Chain]] = field(default_factory=dict)
    cells: dict[str, set[Chain]] = field(default_factory=dict)
    imports: set[tuple[str, int]] = field(default_factory=set)
    """Each with its number of leading dots."""
    attributes: set[str] = field(default_factory=set)
    stored: set[str] = field(default_factory=set)
    """The globals and attributes that it assigns or deletes. A closure's variable counts as `cell_contents`."""
    strings: set[str] = field(default_factory=set)
    computes_names: bool = False
    """Whether it may read an attribute that it does not spell out."""
    compares_identities: bool = False


_KNOWN: dict[int, tuple[weakref.ref[CodeType], Mentions]] = {}


def mentions_of(code: CodeType) -> Mentions:
    if (key := id(code)) not in _KNOWN:
        found, known = Mentions(), _KNOWN
        for each in _nested(code):
            made = each.co_varnames[0] if each.co_name in ("__init__", "__post_init__") and each.co_argcount else None
            _read(
                found,
                made,
                code.co_freevars,
                [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"],
            )
        found.computes_names |= not found.attributes.isdisjoint(_REFLECTIVE)
        _KNOWN[key] = weakref.ref(code, lambda _: known.pop(key, None)), found
    return _KNOWN[key][1]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _read(found: Mentions, made: str | None, free: Sequence[str], steps: Sequence[dis.Instruction]) -> None:
    """`made` is a constructor's name for the new object, whose attributes are nobody's state yet."""
    for k, step in enumerate(steps):
        op, name = step.opname, step.argval
        if op in _CONSTANT_LOADS:
            found.strings.update(
                each for each in (name if isinstance(name, tuple) else [name]) if isinstance(each, str)
            )
        elif op in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            found.globals.setdefault(name, set()).add(_chain(steps, k))
            if name in ("getattr", "hasattr"):
                spelled = _spelled_name(steps, k)
                found.attributes.update([spelled] if spelled else ())
                found.computes_names |= not spelled
        elif op in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            found.globals.setdefault(name, set())
            found.stored.add(name)
        elif op.endswith("DEREF"):
            found.cells.setdefault(name, set()).add(_chain(steps, k))
            found.stored.update(["cell_contents"] if op == "STORE_DEREF" and name in free else ())
        elif op == "IMPORT_NAME":
            found.imports.add((name, steps[k - 2].argval))
        elif op == "STORE_ATTR" and steps[k - 1].opname.startswith("LOAD_FAST") and steps[k - 1].argval == made:
            continue
        elif step.opcode in dis.hasname and not op.endswith("_NAME"):
            found.attributes.add(name)
            found.stored.update([name] if op in ("STORE_ATTR", "DELETE_ATTR") else ())
        elif op == "MATCH_CLASS":
            found.computes_names = True
        elif op in ("IS_OP", "COMPARE_OP", "CONTAINS_OP") and steps[k - 1].opname not in _CONSTANT_LOADS:
            found.compares_identities |= op != "COMPARE_OP"
            found.attributes.update(() if op == "IS_OP" else ["__eq__", "__ne__", "__hash__"])


def _chain(steps: Sequence[dis.Instruction], k: int) -> Chain:
    following = (steps[j] for j in range(k + 1, len(steps)))
    return tuple(step.argval for step in itertools.takewhile(lambda step: step.opname in _ATTRIBUTE_LOADS, following))


def _spelled_name(steps: Sequence[dis.Instruction], k: int) -> str | None:
    """The string in `getattr(variable.path, "name")`, with or without a constant default."""
    rest = steps[k + 2 + len(_chain(steps, k + 1)) :][:3]
    kinds = [step.opname for step in rest]
    ends = {"PRECALL", "CALL"}
    is_plain = len(rest) == 3 and (kinds[1] in ends or (kinds[1] in _CONSTANT_LOADS and kinds[2] in ends))
    return rest[0].argval if is_plain and kinds[0] == "LOAD_CONST" and isinstance(rest[0].argval, str) else None
