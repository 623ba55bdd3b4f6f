"""Hand-written derivatives inside a function of scalars or a kernel.

A function that is to be differentiated is compiled a second time, with one more kind of instruction:
`mark(value, x, slope, y, slope, ...)` is `value`, and has those slopes whatever it was computed from.
Only differentiation sees a mark.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from lanewise.autodiff.rules import DERIVATIVES, Gated, Term
from lanewise.ir import Block, Instr, walk
from lanewise.ir.fragment import Fragment
from lanewise.ir.instructions import PURE
from lanewise.lang.context import MARKING
from lanewise.lang.marks import MARK, marked

__all__ = ["MARK", "Markable", "is_marking", "marked", "marking", "pruned"]

is_marking = MARKING.get


@dataclass(frozen=True, eq=False, repr=False)
class Markable(Fragment):
    with_marks: Callable[[], Fragment]


@contextmanager
def marking() -> Iterator[None]:
    token = MARKING.set(True)
    try:
        yield
    finally:
        MARKING.reset(token)


def slopes_of(instr: Instr, terms: Sequence[Term]) -> list[Any]:
    """For each operand of a mark or of an operation in `DERIVATIVES`. `terms` are its result and its operands."""
    if instr.op == MARK:
        return [None, *(x for term in terms[3::2] for x in (Gated(term) if instr.attr else term, None))]
    return list(DERIVATIVES[instr.op](*terms))


def pruned(fragment: Fragment, keeps_marks: bool) -> Fragment:
    """A copy without the arithmetic that nothing uses. Without its marks too, it can run."""
    live = set(fragment.results)
    for instr in reversed(list(walk(fragment.program.body))):
        if instr in live or (instr.op not in PURE and instr.op != MARK):
            live.add(instr)
            live.update(instr.args[:1] if instr.op == MARK and not keeps_marks else instr.args)
    values: dict[Instr, Instr] = {}

    def copy(block: Block) -> Block:
        copied = []
        for instr in filter(live.__contains__, block):
            if instr.op == MARK and not keeps_marks:
                values[instr] = values[instr.value]
                continue
            values[instr] = new = replace(instr, args=tuple(values[arg] for arg in instr.args))
            new.blocks = tuple(map(copy, instr.blocks))
            copied.append(new)
        return copied

    program = replace(fragment.program, body=copy(fragment.program.body))
    return Fragment(program, tuple(values[each] for each in fragment.results))
