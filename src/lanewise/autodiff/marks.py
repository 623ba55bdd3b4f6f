"""Hand-written derivatives inside a function of scalars.

A function that is to be differentiated is compiled a second time, with one more kind of instruction:
`mark(value, x, slope, y, slope, ...)` is `value`, and has those slopes whatever it was computed from.
Only differentiation sees a mark.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from lanewise.ir import Block, Instr, walk
from lanewise.ir.fragment import Fragment
from lanewise.ir.instructions import PURE
from lanewise.lang import conversion
from lanewise.lang.context import MARKING, Context
from lanewise.lang.values import Complex, Scalar, Value, Vector

MARK = "mark"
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


def marked(ctx: Context, value: Value, slopes: Sequence[tuple[Value, Value]], is_gated: bool = False) -> Value:
    """`value`, with a slope for each of some operands. With `is_gated` a slope of 0 is a branch not taken."""
    if isinstance(value, Complex):
        assert not slopes, "a complex number can only be made a constant"
        return Complex(marked(ctx, value.real, ()), marked(ctx, value.imag, ()))
    if isinstance(value, Vector):

        def lane(x: Value, k: int) -> Value:
            return x.elements[k] if isinstance(x, Vector) else x

        lanes = [[(lane(x, k), lane(slope, k)) for x, slope in slopes] for k in range(len(value.elements))]
        return Vector(tuple(marked(ctx, *each, is_gated) for each in zip(value.elements, lanes, strict=True)))
    if not isinstance(value, Scalar) or not value.dtype.is_float or value.instr.op == "const":
        return value
    args = [value.instr]
    for x, slope in slopes:
        if isinstance(x, Scalar) and x.dtype.is_float:
            args += x.instr, conversion.operand(ctx, slope, value.instr.type.widened)
    return replace(value, instr=ctx.emit(MARK, *args, dtype=value.instr.type, attr=is_gated))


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
