"""The least and greatest value of each integer.

A range holds for the invocations that reach the instruction. It uses no branch's condition, but it does use a
loop's bounds and the grid's, so the lanes that vector code has switched off may hold other values.
"""

from __future__ import annotations

from collections.abc import Callable

from lanewise.analysis.control import ControlEffects
from lanewise.analysis.facts import SMALL_LIMIT, Facts
from lanewise.ir import SUBGROUP_SIZE, DType, Instr, Program, walk
from lanewise.ir.types import index

Range = tuple[int, int]
"""Inclusive bounds."""


def value_ranges(program: Program, facts: Facts) -> dict[Instr, Range]:
    """The bounds of every integer value of a valid or lowered program."""
    finder = RangeFinder(program, facts)
    for instr in walk(program.body):
        finder.visit(instr)
    return finder.ranges


def fits(bounds: Range, dtype: DType) -> bool:
    return dtype.min <= bounds[0] and bounds[1] <= dtype.max


class RangeFinder:
    """Finds ranges in program order. A caller that knows more may tighten `ranges` between visits."""

    def __init__(self, program: Program, facts: Facts) -> None:
        self.ranges: dict[Instr, Range] = {}
        self._workgroup_size = program.workgroup_size
        self._limit = SMALL_LIMIT if facts.small else index.max
        self._small = facts.small
        self._carried = ControlEffects(program.body).carried_slots()

    def visit(self, instr: Instr) -> None:
        dtype, ranges = instr.dtype, self.ranges
        if dtype is not None and dtype.is_integer:
            bounds = self._unwrapped(instr)
            ranges[instr] = bounds if bounds and fits(bounds, dtype) else (dtype.min, dtype.max)
        elif instr.op == "set" and (slot := instr.slot) in ranges:
            # Outside loops a get sees only the sets that come before it.
            ranges[slot] = _union(ranges[slot], ranges[instr.value])

    def _unwrapped(self, instr: Instr) -> Range | None:
        """The bounds if the type were wide enough, or None when nothing is known."""
        op, args, ranges = instr.op, instr.args, self.ranges
        if op == "const":
            value = instr.constant
            return value, value
        if rule := _RULES.get(op):
            return rule(*[ranges[arg] for arg in args])
        if not args:
            return self._given(instr)
        match op:
            case "cast" | "bitcast":
                return (0, 1) if args[0].type.kind == "b" else ranges.get(args[0])
            case "select":
                return _union(ranges[args[1]], ranges[args[2]])
            case "var":
                return None if instr in self._carried else ranges[args[0]]
            case "popcount" | "clz" | "ctz":
                return 0, instr.type.bits
            case "get":
                return ranges[args[0]]
        return None

    def _given(self, instr: Instr) -> Range | None:
        limit = self._limit
        match instr.op:
            case "global_id":
                return 0, limit - 1
            case "local_id":
                return 0, self._workgroup_size[instr.attr] - 1
            case "lane_id":
                x, y, z = self._workgroup_size
                return 0, min(x * y * z, SUBGROUP_SIZE) - 1
            case "group_id":
                return 0, (limit - 1) // self._workgroup_size[instr.attr]
            case "group_count":
                return 1, (limit - 1) // self._workgroup_size[instr.attr] + 1
            case "grid":
                return 1, limit
            case "extent" if instr.ref.space != "global":
                return instr.ref.shape[instr.attr], instr.ref.shape[instr.attr]
            case "extent":
                return 0, limit
            case "stride" if self._small:
                return -limit, limit
        return None


def _union(a: Range, b: Range) -> Range:
    return min(a[0], b[0]), max(a[1], b[1])


def _corners(function: Callable[[int, int], int], a: Range, b: Range) -> Range:
    """The range of a function that is monotonic in each operand."""
    values = [function(x, y) for x in a for y in b]
    return min(values), max(values)


def _minimum(a: Range, b: Range) -> Range:
    return min(a[0], b[0]), min(a[1], b[1])


def _maximum(a: Range, b: Range) -> Range:
    return max(a[0], b[0]), max(a[1], b[1])


def _abs(a: Range) -> Range:
    return max(a[0], -a[1], 0), max(-a[0], a[1])


def _floor_div(a: Range, b: Range) -> Range | None:
    if b[0] > 0:
        return _corners(int.__floordiv__, a, b)
    return _union(a, (0, 0)) if b[0] == 0 else None


def _mod(a: Range, b: Range) -> Range | None:
    if b[0] < 0:
        return None
    greatest = max(b[1] - 1, 0)
    return 0, min(greatest, a[1]) if a[0] >= 0 else greatest


def _bit_and(a: Range, b: Range) -> Range | None:
    limits = [high for low, high in (a, b) if low >= 0]
    return (0, min(limits)) if limits else None


def _bit_merge(a: Range, b: Range) -> Range | None:
    return (0, min((1 << max(a[1], b[1]).bit_length()) - 1, a[1] + b[1])) if min(a[0], b[0]) >= 0 else None


def _shl(a: Range, count: Range) -> Range | None:
    # A count past the type's width gives 0, and here either 0 or a range that does not fit.
    return _corners(int.__lshift__, a, count) if count[0] >= 0 and count[1] < 64 else None


def _shr(a: Range, count: Range) -> Range:
    return _corners(int.__rshift__, a, (min(count[0], 64), min(count[1], 64)) if count[0] >= 0 else (0, 64))


def _counter(start: Range, stop: Range, step: Range) -> Range:
    if step[0] >= 0:
        last = max(stop[1] - 1, start[0])
        if start[0] == start[1] and step[0] == step[1] > 0:
            last -= (last - start[0]) % step[0]
        return start[0], last
    if step[1] <= 0:
        return min(stop[0] + 1, start[1]), start[1]
    return _union(start, stop)


_RULES: dict[str, Callable[..., Range | None]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "mul": lambda a, b: _corners(int.__mul__, a, b),
    "neg": lambda a: (-a[1], -a[0]),
    "abs": _abs,
    "sign": lambda a: (-(a[0] < 0), int(a[1] > 0)),
    "minimum": _minimum,
    "maximum": _maximum,
    "clamp": lambda x, low, high: _minimum(_maximum(x, low), high),
    "floor_div": _floor_div,
    "mod": _mod,
    "quot": lambda a, b: _floor_div(a, b) if a[0] >= 0 else None,
    "rem": lambda a, b: _mod(a, b) if a[0] >= 0 else None,
    "bit_and": _bit_and,
    "bit_or": _bit_merge,
    "bit_xor": _bit_merge,
    "shl": _shl,
    "shr": _shr,
    "for": _counter,
}
