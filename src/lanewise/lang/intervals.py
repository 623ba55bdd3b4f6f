"""The values that the integers of a block can have, for the type rules that depend on them.

It ignores the conditions of branches, so that what compiles does not depend on how a test is spelled.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from lanewise.ir import SUBGROUP_SIZE, Block, DType, Instr, limits, walk
from lanewise.ir.tiles import TileType
from lanewise.ir.types import i32, index

OF_THE_GRID = frozenset({"global_id", "group_id", "group_count"})
_MOVES = frozenset({"subgroup_shuffle", "group_broadcast", "subgroup_min", "subgroup_max", "group_min", "group_max"})


class Interval(NamedTuple):
    low: int
    high: int

    def within(self, other: Interval) -> bool:
        return other.low <= self.low and self.high <= other.high


def values_of(dtype: DType) -> Interval:
    dtype = _of_elements(dtype)
    return Interval(dtype.min, dtype.max)


def _of_elements(dtype: DType) -> DType:
    """A tile counts as one number, which stands for any of its elements."""
    return dtype.element if isinstance(dtype, TileType) else dtype


def hull(intervals: Iterable[Interval]) -> Interval:
    lows, highs = zip(*intervals, strict=True)
    return Interval(min(lows), max(highs))


def _corners(function: Callable[[int, int], int], a: Interval, b: Interval) -> Interval:
    results = [function(x, y) for x in a for y in b]
    return Interval(min(results), max(results))


def _exact(op: str, operands: Sequence[Interval], bits: int) -> Interval | None:
    """The interval of an operation's result if it does not wrap. None if nothing is known of it."""
    a, b = operands[0], operands[-1]
    size = max(map(abs, a))
    match op:
        case "add" | "sub" | "mul":
            return _corners(getattr(operator, op), a, b)
        case "minimum" | "maximum":
            return _corners(min if op == "minimum" else max, a, b)
        case "clamp":
            return _corners(min, _corners(max, a, operands[1]), b)
        case "neg":
            return Interval(-a.high, -a.low)
        case "bit_not":
            return Interval(~a.high, ~a.low)
        case "abs":
            return Interval(max(a.low, 0), size)
        case "sign":
            return Interval(-(a.low < 0), 1)
        case "popcount" | "clz" | "ctz":
            return Interval(0, bits)
        case "floor_div" if b.low > 0:
            return _corners(operator.floordiv, a, b)
        case "floor_div":
            return Interval(0 if min(a.low, b.low) >= 0 else -size, size)
        case "mod":
            most = max(b.high - 1, 0)
            return Interval(min(b.low + 1, 0), min(most, a.high) if a.low >= 0 else most)
        case "bit_and" if max(a.low, b.low) >= 0:
            return Interval(0, min(each.high for each in (a, b) if each.low >= 0))
        case "bit_and" | "bit_or" | "bit_xor":
            top = 1 << max((end if end >= 0 else ~end).bit_length() for end in (*a, *b))
            return Interval(0 if min(a.low, b.low) >= 0 else -top, top - 1)
        case "shl" | "shr":
            counts = Interval(max(b.low, 0), b.high) if b.within(Interval(0, bits)) else Interval(0, bits)
            shifted = _corners(operator.lshift if op == "shl" else operator.rshift, a, counts)
            return shifted if b.low >= 0 else hull((shifted, Interval(0, 0)))
        case "powi" if b.within(Interval(0, bits)):
            return Interval(0 if a.low >= 0 else -(size**b.high), max(size**b.high, 1))
    return None


class Intervals:
    """The interval of each integer. With `small`, ids, lengths and Python int arguments are taken to fit i32."""

    def __init__(
        self, block: Block, workgroup_size: tuple[int, int, int], small: bool = False, least_extent: int = 0
    ) -> None:
        self._workgroup_size, self._small, self._least_extent = workgroup_size, small, least_extent
        self.instructions = list(walk(block))
        self._given: dict[Instr, list[Instr]] = defaultdict(list)
        """What each variable is set to."""
        for instr in self.instructions:
            if instr.op in ("var", "set"):
                self._given[instr if instr.op == "var" else instr.slot].append(instr.value)
        self._maps = {each.blocks[0][-1]: each for each in self.instructions if each.op == "tile_map"}
        """By the `tile_yield` that ends each."""
        self._found: dict[Instr, Interval] = {}
        self.unwrapped: dict[Instr, Interval | None] = {}
        """What each instruction that may wrap would give if it did not, or None where that is unknown."""
        passes = 0
        while self._pass(widens=passes > 1):
            passes += 1

    def __getitem__(self, instr: Instr) -> Interval:
        if instr.op == "const":
            return Interval(int(instr.constant), int(instr.constant))
        return self._found.get(instr) or values_of(instr.type)

    def _pass(self, widens: bool) -> bool:
        """Whether a variable grew."""
        grew = False
        for instr in self.instructions:
            if instr.op in ("var", "set"):
                slot = instr if instr.op == "var" else instr.slot
                if _of_elements(slot.type).is_float:
                    continue
                old, new = self._found.get(slot), self[instr.value]
                if old is None or not new.within(old):
                    if old and widens:
                        ends = values_of(slot.type)
                        new = Interval(
                            ends.low if new.low < old.low else old.low, ends.high if new.high > old.high else old.high
                        )
                    self._found[slot], grew = hull((old or new, new)), True
            elif instr in self._maps and instr.value.type.is_integer:
                self._found[self._maps[instr]] = self[instr.value]
            elif instr.dtype is not None and _of_elements(instr.dtype).is_integer and instr.op != "tile_map":
                exact = self._of(instr)
                if exact and exact.within(values_of(instr.dtype)):
                    self._found[instr] = exact
                else:
                    self._found[instr], self.unwrapped[instr] = values_of(instr.dtype), exact
        return grew

    def _of(self, instr: Instr) -> Interval | None:
        op, args = instr.op, instr.args
        if op in OF_THE_GRID or op == "extent":
            return Interval(self._least_extent if op == "extent" else 0, i32.max if self._small else index.max)
        if op in ("local_id", "lane_id"):
            return Interval(0, (SUBGROUP_SIZE if op == "lane_id" else self._workgroup_size[instr.attr]) - 1)
        if op == "tile_index":
            return Interval(0, limits.TILE_SIDE - 1)
        if op == "param" and self._small and instr.dtype is index:
            return values_of(i32)
        if not args or instr.ref is not None or any(_of_elements(arg.type).is_float for arg in args):
            return self[instr] if op == "const" else values_of(instr.type)
        if op in ("get", "cast", "tile_get", "tile_transpose", "tile_min", "tile_max") or op in _MOVES:
            return self[args[0]]
        if op == "select":
            return hull(self[arm] for arm in args[1:])
        if op == "for":
            start, stop, step = (self[bound] for bound in args)
            low = start.low if step.low >= 0 else min(start.low, stop.low + 1)
            high = start.high if step.high <= 0 else stop.high - 1 if step.low >= 0 else max(start.high, stop.high)
            return Interval(low, max(low, high))
        exact = _exact(op, [self[arg] for arg in args], instr.type.bits)
        if exact and op in ("add", "sub") and instr.dtype is index and any(self._is_step(arg) for arg in args):
            # No loop runs for long enough to count past 64 bits.
            return Interval(max(exact.low, index.min), min(exact.high, index.max))
        return exact

    def _is_step(self, instr: Instr) -> bool:
        return self[instr].within(values_of(i32))

    def operands(self, instr: Instr) -> Sequence[Instr]:
        """The integers that `instr` is computed from. Conditions and the indices of loads are not among them."""
        if instr.op == "get":
            return self._given[instr.slot]
        args = instr.blocks[0][-1].args if instr.op == "tile_map" else instr.args
        return [arg for arg in args if arg.dtype and _of_elements(arg.dtype).is_integer and instr.ref is None]

    def behind(self, values: Iterable[Instr]) -> list[Instr]:
        """These and all the integers that they are computed from."""
        found = dict.fromkeys(pending := list(values))
        while pending:
            new = [each for each in self.operands(pending.pop()) if each not in found]
            found |= dict.fromkeys(new)
            pending += new
        return list(found)

    def strays(self, value: Instr, allowed: Interval, whole: Container[Instr] = ()) -> Iterator[tuple[Instr, Interval]]:
        """What may come out unchanged as `value` and be outside `allowed`, each with the interval it must be in.

        It looks through variables and other choices, unless they are in `whole`.
        """
        pending, seen = [(value, allowed)], set()
        while pending:
            instr, allowed = item = pending.pop()
            if item in seen or self[instr].within(allowed):
                continue
            seen.add(item)
            choices = [] if instr in whole else self._choices(instr, allowed)
            pending += choices
            if not choices:
                yield item

    def _choices(self, instr: Instr, allowed: Interval) -> list[tuple[Instr, Interval]]:
        op, args = instr.op, instr.args
        if op in ("get", "select") or (op == "cast" and instr not in self.unwrapped):
            return [(each, allowed) for each in self.operands(instr)]
        if op in _MOVES:
            return [(args[0], allowed)]

        def needed(floors: Sequence[Instr], caps: Sequence[Instr]) -> Interval:
            is_raised = any(self[each].low >= allowed.low for each in floors)
            is_capped = any(self[each].high <= allowed.high for each in caps)
            return Interval(instr.type.min if is_raised else allowed.low, instr.type.max if is_capped else allowed.high)

        if op == "clamp":
            x, low, high = args
            return [(x, needed([low], [high])), (low, needed([x], [high])), (high, needed([], [x]))]
        if op in ("minimum", "maximum"):
            return [(each, needed(args, []) if op == "maximum" else needed([], args)) for each in args]
        return []
