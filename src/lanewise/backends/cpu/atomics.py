"""Atomics, which are applied one lane at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from lanewise.backends.cpu.arithmetic import spell
from lanewise.backends.cpu.memory import Access
from lanewise.backends.cpu.values import Source, Value, affine, varying
from lanewise.backends.cpu.writer import NO, YES, Operand, Type
from lanewise.ir.types import bool_

_COMBINE = {
    "add": "add",
    "and": "bit_and",
    "or": "bit_or",
    "xor": "bit_xor",
    "min": "minimum",
    "max": "maximum",
}
LaneUpdate = Callable[[Operand, bool], None]
"""Writes one lane's update, with a load and a store or else with a lock."""


class Atomic(Access):
    def apply(self, kind: str, operands: Sequence[Value], is_used: bool, is_alone: Operand) -> Value:
        """Update the lanes' elements in order of lane. The flag `is_alone` says that no other thread updates them."""
        simd, out = self.simd, self.out
        zeros = self.type.constant(0)
        if self.offset.is_uniform and kind == "add" and self.dtype.is_integer:
            return self._add_together(operands[0], is_used, is_alone)
        if self.offset.is_uniform and kind == "load":
            nothing = Type(self.element).constant(0)
            seen = simd.choose(
                simd.any(self._active()), lambda: self._update(kind, self._first(), [nothing], NO), lambda: nothing
            )
            if self.allowed.is_uniform:  # Every lane sees the same, so what depends on it stays scalar.
                return affine(self.dtype, seen or nothing)
            return varying(self.dtype, out.select(self._active(), out.splat(seen or nothing, simd.width), zeros))
        readers = [
            simd.reader(role, self._encode(x.base if x.is_uniform else simd.vector(x)))
            for role, x in zip(("left", "right"), operands, strict=False)
        ]
        results = simd.tray("results", zeros) if is_used else None

        def visit(lane: Operand, pointer: Operand, is_plain: Operand = YES) -> None:
            old = self._update(kind, pointer, [read(lane) for read in readers], is_plain)
            if results is not None:
                out.store(old, out.offset(results, self.element, lane))

        def from_source(source: Source) -> None:
            simd.every_lane(
                lambda lane: visit(lane, out.offset(self.array.address, self.element, source.lane(lane))), simd.width
            )

        def plain() -> None:
            # Loading the offsets again one by one is quicker than taking their vector apart.
            if source := self.offset.source:
                is_whole = out.both(source.when, self.mask.holds, self.allowed.holds)
                simd.choose(is_whole, lambda: from_source(source), lambda: self._each(self._active(), visit))
            else:
                self._each(self._active(), visit)

        simd.choose(is_alone, plain, lambda: self._each(self._active(), partial(visit, is_plain=NO), is_hot=False))
        return varying(self.dtype, self._decode(zeros if results is None else out.load(self.type, results, 1)))

    def put_off(self, amounts: Sequence[Value], number: int) -> LaneUpdate:
        """Prepare a batch's `number`th addition: to each lane's element and, with two amounts, to the next one."""
        simd, out, run = self.simd, self.out, Type(self.element, len(amounts))
        lanes = [lane + k * simd.width for lane in range(simd.width) for k in range(len(amounts))]
        tray = simd.tray(f"amounts{number}", out.shuffle(simd.vector(amounts[0]), lanes, simd.vector(amounts[-1])))
        offset = simd.reader(f"offsets{number}", self._offsets())

        def update(lane: Operand, is_plain: bool) -> None:
            pointer = out.offset(self.array.address, self.element, offset(lane))
            amount = out.load(run, out.offset(tray, str(run), lane))
            if is_plain:
                total = spell(out, "add", self.dtype, self.dtype, [out.load(run, pointer, self.align), amount])
                out.store(total, pointer, self.align)
                return
            for k in range(len(amounts)):
                self._locked("add", out.offset(pointer, self.element, k), [out.extract(amount, k)])

        return update

    def apply_batch(self, updates: Sequence[LaneUpdate], is_alone: Operand) -> None:
        def visit(lane: Operand, is_plain: bool) -> None:
            for update in updates:
                update(lane, is_plain)

        def each(is_plain: bool) -> None:
            self.simd.each_lane(self._active(), partial(visit, is_plain=is_plain), is_hot=is_plain)

        self.simd.choose(is_alone, partial(each, True), partial(each, False))

    def _add_together(self, amount: Value, is_used: bool, is_alone: Operand) -> Value:
        """Lanes that add to one counter make one update between them."""
        simd, out, width = self.simd, self.out, self.simd.width
        active, zeros = self._active(), self.type.constant(0)
        sums = own = out.select(active, simd.vector(amount), zeros)
        for distance in (1 << k for k in range(width.bit_length() - 1)):
            earlier = [lane - distance if lane >= distance else width for lane in range(width)]
            sums = out.binary("add", sums, out.shuffle(sums, earlier, zeros))
        total = out.extract(sums, width - 1)
        nothing = Type(self.element).constant(0)
        old = simd.choose(
            simd.any(active), lambda: self._update("add", self._first(), [total], is_alone), lambda: nothing
        )
        if old is None or not is_used:
            return varying(self.dtype, zeros)
        before = out.binary("add", out.splat(old, width), out.binary("sub", sums, own))
        return varying(self.dtype, out.select(active, before, zeros))

    def _update(self, kind: str, pointer: Operand, operands: Sequence[Operand], is_plain: Operand) -> Operand:
        if kind == "load":
            type = Type(self.element)
            return self.out.let(type, f"load atomic {type}, {pointer} monotonic, align {self.align}")
        old = self.simd.choose(
            is_plain, *(partial(way, kind, pointer, operands) for way in (self._plain, self._locked))
        )
        assert old is not None
        return old

    def _plain(self, kind: str, pointer: Operand, operands: Sequence[Operand]) -> Operand:
        out, x = self.out, operands[-1]
        old = out.load(Type(self.element), pointer)
        if kind == "cas":
            x = out.select(out.compare("eq", self._bits(old), self._bits(operands[0])), x, old)
        elif kind != "exchange":
            x = spell(out, _COMBINE[kind], self.dtype, self.dtype, [old, x])
        out.store(x, pointer)
        return old

    def _locked(self, kind: str, pointer: Operand, operands: Sequence[Operand]) -> Operand:
        out, dtype, x, type = self.out, self.dtype, operands[-1], Type(self.element)
        if kind == "cas":
            return out.bitcast(self._swap(pointer, self._bits(operands[0]), self._bits(x)), type)
        if dtype.is_float and kind in ("min", "max"):
            return self._keep_extreme(kind, pointer, x)
        prefix = "f" if dtype.is_float else "u" if kind in ("min", "max") and not dtype.is_signed else ""
        return out.let(type, f"atomicrmw {'xchg' if kind == 'exchange' else prefix + kind} {pointer}, {x} monotonic")

    def _keep_extreme(self, kind: str, pointer: Operand, x: Operand) -> Operand:
        """An atomic minimum or maximum of floats. Most values change nothing, and then take no lock."""
        out = self.out
        again, end = out.fresh("again"), out.fresh("end")
        out.begin(again)
        old = self._update("load", pointer, [], NO)
        seen, kept = self._bits(old), self._bits(spell(out, _COMBINE[kind], self.dtype, self.dtype, [old, x]))
        out.require(out.compare("ne", kept, seen), end)
        out.branch(out.compare("eq", self._swap(pointer, seen, kept), seen), end, again)
        out.begin(end)
        return old

    def _bits(self, x: Operand) -> Operand:
        """What a compare-and-swap compares."""
        return (
            self._encode(self._decode(x)) if self.dtype is bool_ else self.out.bitcast(x, Type(f"i{self.dtype.bits}"))
        )

    def _swap(self, pointer: Operand, expected: Operand, x: Operand) -> Operand:
        out, type = self.out, x.type

        def attempt(old: Operand) -> Operand:
            pair = out.let(Type(f"{{{type}, i1}}"), f"cmpxchg {pointer}, {old}, {x} monotonic monotonic")
            return out.let(type, f"extractvalue {pair}, 0")

        if self.dtype is not bool_:
            return attempt(expected)
        # Any byte but 0 is true, so the swap must expect the very one that is there.
        again, end = out.fresh("again"), out.fresh("end")
        out.begin(again)
        seen = out.let(type, f"load atomic {type}, {pointer} monotonic, align 1")
        out.require(out.compare("eq", self._bits(seen), expected), end)
        out.branch(out.compare("eq", attempt(seen), seen), end, again)
        out.begin(end)
        return seen
