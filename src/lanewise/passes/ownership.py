"""Whether an element that one invocation updates is updated by no other.

It is so if the element's indices tell which invocation that is. An index such as `row * n + k` is a number in a mixed
radix, whose digits can be read off if each multiplier exceeds all that the smaller ones add up to. A digit that is a
loop's counter, or a quotient beside its remainder, is then taken apart in turn, down to the invocation's position.
What the proof needs of the sizes and the arguments becomes a test that the kernel makes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from lanewise.analysis.facts import Facts
from lanewise.analysis.polynomials import ONE, Polynomial, Polynomials, added, as_constant, constant, scaled
from lanewise.analysis.ranges import value_ranges
from lanewise.ir import SUBGROUP_SIZE, Buffer, Emitter, Instr, Program, walk
from lanewise.ir.instructions import ATOMICS, POSITIONS, UPDATES
from lanewise.ir.nodes import index_count, is_flat
from lanewise.ir.types import f32, index

_LARGEST = 1 << 29
"""Of a multiplier. Sums and products saturate here, so that the tests hold where `index` has 32 bits."""
_MOST_DIGITS = 6


class _Digit(NamedTuple):
    multiplier: Polynomial
    radix: Polynomial | None
    """How many consecutive values it may take, if that is known."""
    least: int = 0


class _Number(NamedTuple):
    """`base`, which is the same for all invocations, plus each digit's excess over its least, times its multiplier."""

    base: Polynomial
    digits: dict[Instr, _Digit]


class Ownership:
    """Tests are written with `emitter`, ahead of the program's own instructions."""

    def __init__(self, program: Program, facts: Facts, emitter: Emitter) -> None:
        self._program, self._facts, self._out = program, facts, emitter
        self._ranges = value_ranges(program, facts)
        self._updates: defaultdict[Buffer, list[Instr]] = defaultdict(list)
        self._sets: defaultdict[Instr, list[Instr]] = defaultdict(list)
        for instr in walk(program.body):
            if instr.op in UPDATES or instr.op in ATOMICS:
                self._updates[instr.ref].append(instr)
            elif instr.op == "set":
                self._sets[instr.slot].append(instr.value)
        self._counts: dict[Hashable, Polynomial] = {
            (position, axis): {(Instr(size, dtype=index, attr=axis),): 1}
            for position, size in (("global_id", "grid"), ("group_id", "group_count"))
            for axis in range(3)
        }
        self._copies: dict[Instr, Instr] = {}
        self._sums = {
            space: Polynomials(program, self._ranges, {"group_id"} if space == "shared" else set())
            for space in {array.space for array in self._updates}
        }

    def test(self, array: Buffer) -> bool | Instr:
        """Whether no two invocations update one element of `array`, or a value that says so at run time."""
        updates, sizes = self._updates[array], self._program.workgroup_size
        axes = [axis for axis in self._facts.grid_axes if array.space == "global" or sizes[axis] > 1]
        if not axes:
            return True
        may_alias = not self._facts.disjoint and sum(each.space == "global" for each in self._updates) > 1
        if (may_alias and array.space == "global") or len(set(map(is_flat, updates))) > 1:
            return False
        self._sum = self._sums[array.space]
        proofs = self._proofs([[each.args[k] for each in updates] for k in range(index_count(updates[0]))])
        tests: list[Instr] = []
        for axis in axes:
            within = [("local_id", axis)] * (sizes[axis] > 1)
            ways = [[("global_id", axis)], within + [("group_id", axis)] * (array.space == "global")]
            if (way := next((way for way in ways if all(key in proofs for key in way)), None)) is None:
                return False
            tests += (test for key in way for test in proofs[key])
        return self._all(list(dict.fromkeys(tests))) if tests else True

    def _proofs(self, axes: Sequence[Sequence[Instr]]) -> dict[Hashable, list[Instr]]:
        """For each value that the indices give away, the tests under which they do."""
        proofs: dict[Hashable, list[Instr]] = {}
        pending = [([self._digits(self._sum.of(value)) for value in axis], list[Instr]()) for axis in axes]
        for numbers, premises in pending:
            for term, tests in self._read_off(numbers):
                if (key := self._key(term)) not in proofs:
                    proofs[key] = premises + tests
                    pending += ((parts, proofs[key] + more) for parts, more in self._taken_apart(term, proofs))
        return proofs

    def _key(self, term: Instr) -> Hashable:
        """What is equal for terms that give an invocation away in the same manner."""
        if term.op == "lane_id" and self._program.workgroup_size in ((n, 1, 1) for n in range(SUBGROUP_SIZE + 1)):
            return "local_id", 0
        if term.op in POSITIONS:
            return term.op, term.attr
        return (term.op, *term.args) if term.op in ("for", "get", "floor_div", "mod") else term

    def _digits(self, value: Polynomial) -> _Number:
        base, digits = self._sum.split(value)
        number = _Number(base, {})
        for term, multiplier in digits.items():
            least, count = self._extent(term)
            number = _Number(added(number.base, scaled(multiplier, least)), number.digits)
            number.digits[term] = _Digit(multiplier, count, least)
        return number

    def _extent(self, term: Instr) -> tuple[int, Polynomial | None]:
        """A term's least value, and how many it may take from there on."""
        low, high = self._ranges[term]
        if term.op in ("global_id", "group_id"):
            return 0, self._counts[term.op, term.attr]
        if high - low < _LARGEST:
            return low, constant(high - low + 1)
        rises = term.op == "for" and low >= 0 and self._ranges[term.step][0] >= 0
        return 0, self._fixed_limit(term.stop, {}) if rises else None

    def _fixed_limit(self, stop: Instr, start: Polynomial) -> Polynomial | None:
        """A bound on `stop - start` that is the same for all invocations."""
        for limit in (stop, *(stop.args if stop.op == "minimum" else ())):
            base, digits = self._sum.split(added(self._sum.of(limit), scaled(start, -1)))
            if not digits:
                return base
        return None

    def _taken_apart(
        self, term: Instr, proofs: dict[Hashable, list[Instr]]
    ) -> Iterator[tuple[list[_Number], list[Instr]]]:
        """The numbers that are known once `term` is, with any further tests."""
        if term.op in ("floor_div", "mod") and self._sum.is_fixed(divisor := term.args[1]):
            other = "mod" if term.op == "floor_div" else "floor_div", *term.args
            if other in proofs:
                tests = (
                    []
                    if divisor.constant
                    else [self._out.op("ne", self._copy(divisor), self._out.const(0, divisor.type))]
                )
                yield [self._digits(self._sum.of(term.args[0]))], proofs[other] + tests
        elif (progression := self._progression(term)) is not None:
            start, step, count = progression
            number = self._digits(start)
            number.digits[Instr("steps")] = _Digit(step, count)
            yield [number], []

    def _progression(self, term: Instr) -> tuple[Polynomial, Polynomial, Polynomial | None] | None:
        """The start, the step and the most steps of a `for`, or of a variable to which one step is only ever added."""
        if term.op == "for":
            start, (step, varying) = self._sum.of(term.start), self._sum.split(self._sum.of(term.step))
            count = self._fixed_limit(term.stop, start) if step == ONE else None
            return None if varying else (start, step, count)
        if term.op != "get" or term.type.bits < 64:  # A narrower variable may well wrap.
            return None
        slot, steps = term.slot, []
        for value in self._sets[slot]:
            step, digits = self._sum.split(self._sum.of(value))
            if [(each.op, each.args, multiplier) for each, multiplier in digits.items()] != [("get", (slot,), ONE)]:
                return None
            steps.append(step)
        return (self._sum.of(slot.value), steps[0], None) if steps and steps.count(steps[0]) == len(steps) else None

    def _read_off(self, numbers: Sequence[_Number]) -> Iterator[tuple[Instr, list[Instr]]]:
        """The terms that can be read in one way from a number that has any of these forms."""
        offsets = [as_constant(added(each.base, scaled(numbers[0].base, -1))) for each in numbers]
        keyed = [{(self._key(term), _frozen(digit)): term for term, digit in each.digits.items()} for each in numbers]
        if None in offsets or any(len(keys) < len(each.digits) for keys, each in zip(keyed, numbers, strict=True)):
            return
        common = [key for key in keyed[0] if all(key in keys for keys in keyed)]
        digits = [numbers[0].digits[keyed[0][key]] for key in common]
        # Of the other digits, those that are alike in different forms are never present together.
        others: list[_Digit] = []
        for keys, number in zip(keyed, numbers, strict=True):
            unmatched = list(others)
            for digit in (number.digits[term] for key, term in keys.items() if key not in common):
                if digit in unmatched:
                    unmatched.remove(digit)
                else:
                    others.append(digit)
        known = [offset or 0 for offset in offsets]
        if spread := max(known) - min(known):
            others.append(_Digit(ONE, constant(spread + 1)))
        if (
            common
            and len(digits + others) <= _MOST_DIGITS
            and (tests := self._are_distinct(digits + others)) is not None
        ):
            yield from ((keyed[0][key], tests) for key in common)

    def _are_distinct(self, digits: Sequence[_Digit]) -> list[Instr] | None:
        """The tests that different digits give different numbers, or None if nothing could show that."""
        sizes = [as_constant(digit.multiplier) for digit in digits]
        if sum(digit.radix is None for digit in digits) > 1 or any(abs(size or 0) > _LARGEST for size in sizes):
            return None
        if (len(digits) == 1 and sizes[0]) or self._is_grid_stride(digits):
            return []
        out = self._out
        multipliers = [out.op("abs", self._value(digit.multiplier)) for digit in digits]
        counts = [None if digit.radix is None else self._value(digit.radix) for digit in digits]
        reaches = list(map(self._reach, multipliers, counts))
        tests = [out.op("in_range", each, out.const(_LARGEST)) for each in multipliers]
        for k, (own, count) in enumerate(zip(multipliers, counts, strict=True)):
            below = out.const(0)
            for other in (other for other in range(len(digits)) if other != k):
                share = out.op("select", out.op("le", multipliers[other], own), reaches[other], out.const(0))
                below = out.op("minimum", out.op("add", below, share), out.const(_LARGEST))
            is_clear = out.op("gt", own, below)
            tests.append(is_clear if count is None else out.op("bit_or", is_clear, out.op("le", count, out.const(1))))
        return tests

    def _reach(self, multiplier: Instr, count: Instr | None) -> Instr:
        """The most that a digit adds."""
        out = self._out
        if count is None:
            return out.const(_LARGEST)
        last = out.op("sub", out.op("maximum", count, out.const(1)), out.const(1))
        roughly = out.op("mul", out.cast(multiplier, f32), out.cast(last, f32))
        is_small = out.op("lt", roughly, out.const(_LARGEST, f32))
        return out.op("select", is_small, out.op("mul", multiplier, last), out.const(_LARGEST))

    def _is_grid_stride(self, digits: Sequence[_Digit]) -> bool:
        """Whether this is a global id plus steps of all the workgroups' invocations, which needs no test."""
        if len(digits) != 2 or digits[0].multiplier != ONE or len(digits[1].multiplier) != 1:
            return False
        ((factors, scale),) = digits[1].multiplier.items()
        if [factor.op for factor in factors] != ["group_count"]:
            return False
        axis = factors[0].attr
        return (
            digits[0].radix == self._counts["global_id", axis]
            and self._program.workgroup_size[axis] <= scale <= _LARGEST
        )

    def _all(self, tests: Sequence[Instr]) -> Instr:
        return reduce(lambda a, b: self._out.op("bit_and", a, b), tests)

    def _value(self, fixed: Polynomial) -> Instr:
        out, total = self._out, self._out.const(0)
        for factors, scale in fixed.items():
            product = out.const(scale)
            for factor in factors:
                product = out.op("mul", product, out.cast(self._copy(factor), index))
            total = out.op("add", total, product)
        return total

    def _copy(self, fixed: Instr) -> Instr:
        """A value that depends on the launch alone, computed anew."""
        if fixed not in self._copies:
            args = map(self._copy, fixed.args)
            self._copies[fixed] = self._out.emit(fixed.op, *args, dtype=fixed.dtype, attr=fixed.attr, ref=fixed.ref)
        return self._copies[fixed]


def _frozen(digit: _Digit) -> Hashable:
    return frozenset(digit.multiplier.items()), digit.radix is None or frozenset(digit.radix.items()), digit.least
