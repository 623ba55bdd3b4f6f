"""Integers that are evenly spaced within each of several short runs of lanes, as `lane // 4` and `lane % 4` are.

A read at such offsets is a short load or a broadcast for each run, where it would otherwise be a gather.
A write of consecutive elements is a short store for each.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from lanewise.backends.cpu.arithmetic import spell
from lanewise.backends.cpu.values import Runs, Simd, Value
from lanewise.backends.cpu.writer import Operand, Writer, wrap
from lanewise.ir.types import DType

_SHORTEST = 4
_CUTS: dict[str, Callable[[int, int], int]] = {
    "quot": operator.floordiv,
    "rem": operator.mod,
    "shr": operator.rshift,
    "bit_and": operator.and_,
}


def runs_after(simd: Simd, op: str, dtype: DType, args: Sequence[Value]) -> Runs | None:
    """The runs of an operation's result, if it has any."""
    if not all(each.is_integer for each in (dtype, *(arg.dtype for arg in args))):
        return None
    if not any(arg.runs for arg in args):
        return _cut(simd, op, *args) if op in _CUTS else None
    # A division by what an idle run holds might trap.
    if op in ("quot", "rem") or not all(arg.runs or arg.is_affine for arg in args):
        return None
    count = max(len(arg.runs.firsts) for arg in args if arg.runs)
    split = [_split(simd, arg, count) for arg in args]
    if (step := _step(simd.out, op, dtype, args, [each.step for each in split])) is None:
        return None
    operands = list(zip(*(each.firsts for each in split), strict=True))
    firsts = {each: spell(simd.out, op, args[-1].dtype, dtype, each) for each in dict.fromkeys(operands)}
    return Runs(tuple(firsts[each] for each in operands), step)


def element_at(out: Writer, first: Operand, step: int | Operand, count: int) -> Operand:
    """What the lane `count` places into a run holds."""
    if not count or step == 0:
        return first
    return out.binary("add", first, step * count if isinstance(step, int) else out.binary("mul", step, count))


def _cut(simd: Simd, op: str, a: Value, b: Value) -> Runs | None:
    """Runs start where the lane's number is divided or masked by a constant."""
    is_lane = a.is_affine and a.stride == 1 and a.base == a.base.type.constant(0)
    if not (is_lane and b.is_uniform and b.base.is_constant):
        return None
    if ((number := int(b.base.name)) <= 0 and op != "bit_and") or (op == "shr" and number >= a.dtype.bits):
        return None
    lanes = [_CUTS[op](lane, number) for lane in range(simd.width)]
    step, length = lanes[1] - lanes[0], simd.width // 2
    while length >= _SHORTEST:
        if all(value == lanes[k - k % length] + k % length * step for k, value in enumerate(lanes)):
            return Runs(tuple(map(a.base.type.constant, lanes[::length])), step)
        length //= 2
    return None


def _split(simd: Simd, value: Value, count: int) -> Runs:
    firsts, step = value.runs or Runs((value.base,), value.stride)
    starts = range(0, simd.width // len(firsts), simd.width // count)
    parts = {first: [element_at(simd.out, first, step, at) for at in starts] for first in dict.fromkeys(firsts)}
    return Runs(tuple(each for first in firsts for each in parts[first]), step)


def _step(
    out: Writer, op: str, dtype: DType, args: Sequence[Value], steps: Sequence[int | Operand]
) -> int | Operand | None:
    """The step of an operation's result. Only arithmetic that wraps keeps a step, so no flag is needed."""
    first, last = steps[0], steps[-1]
    if all(step == 0 for step in steps):
        return 0
    if op in ("add", "sub") and last == 0:
        return first
    if op == "add" and first == 0:
        return last
    if op in ("mul", "shl") and isinstance(first, int) and isinstance(last, int):
        step, factor = (last, args[0]) if op == "mul" and args[0].is_uniform else (first, args[1])
        if factor.is_uniform and not factor.base.is_constant:
            return out.binary("mul", factor.base, step) if op == "mul" else None
        if factor.is_uniform and (op == "mul" or 0 <= int(factor.base.name) < dtype.bits):
            return wrap(step * int(factor.base.name) if op == "mul" else step << int(factor.base.name), dtype.bits)
    return None
