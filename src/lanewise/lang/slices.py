"""The arithmetic of indices and slices, on values of type `index`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from lanewise.ir import Instr
from lanewise.ir.instructions import PURE
from lanewise.ir.types import index, u64
from lanewise.lang.arithmetic import apply
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.conversion import operand, require, wrap
from lanewise.lang.values import (
    ArrayValue,
    Reference,
    Tile,
    Value,
    Vector,
    as_number,
    call_it,
    describe,
    element_of,
    is_number,
    type_of,
)

_DEEPEST = 8


def position(ctx: Context, value: Value) -> Instr:
    if not is_number(value := as_number(value)) or not type_of(value).is_integer:
        shown = "a slice" if isinstance(value, slice) else describe(value)
        raise Fault("bad-index", f"An index must be an integer, but this is {shown}.", _as_index(value))
    return operand(ctx, value, index)


def _as_index(value: Value) -> str:
    if isinstance(value, Vector | Reference):
        return "to use its elements as one index an axis, write `x[tuple(v)]`. Otherwise take one, as in `x[v[k]]`."
    if isinstance(value, ArrayValue):
        return f"index with one of its elements, as in `{element_of(value)}`."
    if isinstance(value, Tile):
        return "a corner is made of numbers. Tiles of indices can only read, as in `x[rows[:, None], columns]`."
    if isinstance(value, slice):
        return "give one integer an axis, or take a block with `lw.tile_load(x, corner, shape)`."
    if not is_number(value):
        return call_it(value) or "give one integer an axis."
    if type_of(value).is_float:
        return "use `//` in place of `/`, or cast with `int(...)`."
    return "test it with `if`, or cast it with `int(...)` to get 0 or 1."


def counts_from_end(key: Value, where: Instr) -> bool:
    return where.op == "const" and where.constant < 0 and type_of(key).is_signed


def plus(ctx: Context, a: Instr, b: Instr) -> Instr:
    return b if a.constant == 0 else a if b.constant == 0 else ctx.op("add", a, b)


def times(ctx: Context, a: Instr, b: Instr) -> Instr:
    return b if a.constant == 1 or b.constant == 0 else a if b.constant == 1 or a.constant == 0 else ctx.op("mul", a, b)


def _choose(ctx: Context, test: Instr, if_true: Instr, if_false: Instr) -> Instr:
    return ctx.op("select", test, if_true, if_false) if test.op != "const" else if_true if test.constant else if_false


class Run(NamedTuple):
    """What a slice picks from an axis."""

    start: Instr
    step: Instr
    length: Instr
    width: int | None
    """The length unless it is clipped, where the bounds show it, as those of `3 * i : 3 * i + 3` do."""


def run_of(ctx: Context, key: slice, extent: Instr) -> Run:
    """The elements of an axis that a slice picks, by the rules of `slice.indices`."""
    zero, one = ctx.const(0), ctx.const(1)
    first, last, step = (None if each is None else _bound(ctx, each) for each in (key.start, key.stop, key.step))
    step = step or one
    require(ctx, wrap(ctx.op("ne", step, zero)), "The step of this slice is 0.", "use another step.")
    falls = ctx.op("lt", step, zero)
    lowest = _choose(ctx, falls, ctx.const(-1), zero)
    highest = plus(ctx, extent, lowest)

    def clipped(bound: Instr, may_overshoot: bool) -> Instr:
        inside = bound if may_overshoot else ctx.op("minimum", bound, highest)
        return _choose(ctx, ctx.op("lt", bound, zero), ctx.op("maximum", ctx.op("add", extent, bound), lowest), inside)

    # A rising slice that starts past the end is empty anyway, and its start stays a plain sum for the passes to see.
    start = _choose(ctx, falls, highest, lowest) if first is None else clipped(first, falls.constant is False)
    stop = _choose(ctx, falls, lowest, highest) if last is None else clipped(last, False)
    distance = _choose(ctx, falls, ctx.op("sub", start, stop), ctx.op("sub", stop, start))
    size = _choose(ctx, falls, ctx.op("neg", step), step)
    if size.constant != 1:
        distance = ctx.op("add", ctx.op("floor_div", ctx.op("sub", distance, one), size), one)
    width = None
    if last is not None and step.constant is not None and (first is not None or step.constant > 0):
        terms = _terms(last)
        terms.subtract(_terms(first or zero))
        if not any(count for term, count in terms.items() if term is not None):
            width = len(range(0, terms[None], step.constant)) or None
    return Run(start, step, ctx.op("maximum", distance, zero), width)


def _bound(ctx: Context, value: Value) -> Instr:
    """A u64 that is too large for an index must stay past the end."""
    is_wide = is_number(value) and type_of(value) is u64
    return position(ctx, apply(ctx, "minimum", value, index.max) if is_wide else value)


def _terms(instr: Instr, depth: int = _DEEPEST) -> Counter[Hashable]:
    """A sum's multiple of each term, and its constant under None. It overlooks wrapping, so it is only a guess."""
    if instr.op == "const":
        return Counter({None: instr.constant})
    if not depth or instr.op not in PURE or not all(arg.type.is_integer for arg in instr.args):
        return Counter({instr: 1})
    parts = [_terms(arg, depth - 1) for arg in instr.args]
    if instr.op in ("add", "sub"):
        (parts[0].update if instr.op == "add" else parts[0].subtract)(parts[1])
    if instr.op in ("add", "sub", "cast"):
        return parts[0]
    for factor, other in (parts, parts[::-1]) if instr.op == "mul" else ():
        if factor.keys() == {None}:
            return Counter({term: count * factor[None] for term, count in other.items()})
    return Counter({(instr.op, instr.attr, instr.ref, *(frozenset(part.items()) for part in parts)): 1})
