"""Keeps a computation from running on the elements that a mask leaves out, where it might raise or never end."""

from __future__ import annotations

import functools

from lanewise.autodiff.marks import Markable
from lanewise.graph import primitives
from lanewise.graph.trace.traced import Traced
from lanewise.ir import Emitter, Instr
from lanewise.ir.fragment import Fragment
from lanewise.ir.nodes import walk
from lanewise.ir.types import bool_


def only_where(x: Traced, mask: Traced) -> Traced:
    """The same where the mask holds. Elsewhere its last step is not taken, if that might raise or never end."""
    if x.node.op == "complex":
        return primitives.complexes.by_parts(lambda part: only_where(part, mask), x)
    maker = x.node.args[0] if x.node.op == "result" else x.node
    if maker.op != "apply" or (fragment := _only_where_true(maker.attr)) is None:
        return x
    return primitives.apply(fragment, [mask, *(Traced(x.graph, each) for each in maker.args)])[int(x.node.attr)]


@functools.lru_cache(maxsize=1024)
def _only_where_true(fragment: Fragment) -> Fragment | None:
    if not any(instr.op in ("check", "check_index", "loop", "for") for instr in walk(fragment.program.body)):
        return None
    plain = _in_a_branch(fragment)
    if not isinstance(fragment, Markable):
        return plain
    return Markable(plain.program, plain.results, lambda: _in_a_branch(fragment.with_marks()))


def _in_a_branch(fragment: Fragment) -> Fragment:
    def body(out: Emitter, is_selected: Instr, *operands: Instr) -> list[Instr]:
        slots = [out.var(out.const(0, dtype)) for dtype in fragment.dtypes]
        with out.inside(out.control("if", is_selected).blocks[0]):
            for slot, result in zip(slots, fragment.splice(out, operands), strict=True):
                out.set(slot, result)
        return list(map(out.get, slots))

    return Fragment.build(fragment.name, [bool_, *(each.dtype for each in fragment.program.params)], body)
