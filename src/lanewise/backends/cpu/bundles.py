"""Accesses to neighbouring elements, by lanes that lie apart, as where each lane has a point or a short row.

Each lane's elements are moved together, and turned round in registers. Otherwise each access would be a gather.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.analysis.facts import Facts
from lanewise.analysis.lanes import Lanes
from lanewise.backends.cpu.memory import BoundBuffer, stored_element
from lanewise.backends.cpu.values import Simd, Value
from lanewise.backends.cpu.writer import I32, I64, PTR, VOID, Operand, Type
from lanewise.ir import Instr, Program, walk
from lanewise.ir.sizes import ceil_power, floor_power
from lanewise.ir.types import bool_
from lanewise.passes.merge import BlockPlan, Run
from lanewise.passes.offsets import Offsets

_SHUFFLED_BYTES = 16
"""Shuffles are cheap only within this much of a register."""
_DENSE_COUNTS = (2, 3, 5)
"""For any other, loading each lane's elements apart is as quick."""


class Bundle(NamedTuple):
    members: tuple[Instr, ...]
    """In the order of their offsets."""
    place: Instr
    """The one at which all are made: the first read, or the last write."""


def bundles_of(program: Program, facts: Facts, lanes: Lanes) -> dict[Instr, Bundle]:
    """The bundle that each access belongs to, for the accesses that are in one."""
    offsets, found = Offsets(program, facts), dict[Instr, Bundle]()

    def cut(accesses: dict[int, Instr]) -> Iterator[tuple[tuple[Instr, ...], Run]]:
        sample = next(iter(accesses.values()))
        if sample.ref.space != "global" or sample.ref.dtype is bool_ or lanes.stride(sample.offset) in (-1, 0, 1):
            return
        plain = sorted(constant for constant, each in accesses.items() if each.allowed.constant is True)
        for _, run in itertools.groupby(enumerate(plain), lambda pair: pair[1] - pair[0]):
            if len(members := tuple(accesses[constant] for _, constant in run)) > 1:
                yield members, Run(len(members), aligned=False)

    for block in (program.body, *(block for instr in walk(program.body) for block in instr.blocks)):
        for position, runs in BlockPlan(block, offsets, facts.disjoint, cut).runs.items():
            found |= {member: Bundle(run.members, block[position]) for run in runs for member in run.members}
    return found


def rows_at(simd: Simd, array: BoundBuffer, offset: Value, lead: int, count: int, mask: Value) -> _Dense | _Apart:
    """`count` elements for each lane, the first of which is `lead` before its `offset`."""
    is_dense = offset.is_affine and offset.stride == count and count in _DENSE_COUNTS
    kind = _Dense if is_dense and simd.target.has_masked_access(array.buffer.dtype.bits) else _Apart
    return kind(simd, array, offset, lead, count, mask)


class _Dense:
    """Each lane's elements follow those of the lane before."""

    def __init__(self, simd: Simd, array: BoundBuffer, offset: Value, lead: int, count: int, mask: Value) -> None:
        self._simd, self._out, self._count, self._mask = simd, simd.out, count, mask
        self._type, self._align = Type(stored_element(array.buffer), simd.width * count), array.buffer.dtype.itemsize
        self._side = min(2 * simd.width // self._align, simd.width)
        """The lanes of a register."""
        self._first = self._out.offset(array.address, self._type.element, self._out.binary("sub", offset.base, lead))

    def _active(self) -> Operand:
        return self._out.shuffle(self._simd.vector(self._mask), [k // self._count for k in range(self._type.lanes)])

    def read(self) -> list[Operand]:
        out, type, first, align = self._out, self._type, self._first, self._align
        name = f"llvm.masked.load.{type.suffix}.p0"
        # LLVM takes a vector apart into scalars where it crosses blocks, unless its length is a power of two.
        padded = [k % type.lanes for k in range(ceil_power(type.lanes))]
        whole = self._simd.choose(
            self._mask.holds,
            lambda: out.shuffle(out.load(type, first, align), padded),
            lambda: out.shuffle(
                out.call(type, name, first, I32.constant(align), self._active(), type.constant(0)), padded
            ),
        )
        assert whole is not None
        count, side = self._count, self._side
        if count == 2:
            return [out.shuffle(whole, list(range(k, type.lanes, 2))) for k in range(2)]
        registers = [out.shuffle(whole, list(range(first, first + side))) for first in range(0, type.lanes, side)]

        def column(group: list[Operand], k: int) -> Operand:
            places = [lane * count + k for lane in range(side)]
            blend = self._blended(group, {place % side: place // side for place in places})
            return out.shuffle(blend, [place % side for place in places])

        groups = [registers[first : first + count] for first in range(0, len(registers), count)]
        return [out.joined([column(group, k) for group in groups]) for k in range(count)]

    def _blended(self, registers: Sequence[Operand], sources: dict[int, int]) -> Operand:
        """With an odd count, the elements of one column all lie in different lanes of their registers."""
        found = registers[0]
        for number, other in enumerate(registers[1:], 1):
            found = self._out.shuffle(
                found, [k + self._side * (sources[k] == number) for k in range(self._side)], other
            )
        return found

    def _interleaved(self, columns: Sequence[Operand]) -> Operand:
        out, count, side, registers = self._out, self._count, self._side, []
        if count == 2:
            return out.shuffle(
                columns[0], [k % 2 * self._simd.width + k // 2 for k in range(self._type.lanes)], columns[1]
            )
        for first in range(0, self._simd.width, side):
            orders = [sorted(range(side), key=lambda lane, k=k: (lane * count + k) % side) for k in range(count)]  # type: ignore[misc]
            moved = [out.shuffle(x, [first + lane for lane in order]) for x, order in zip(columns, orders, strict=True)]
            registers += [self._blended(moved, {k: (n * side + k) % count for k in range(side)}) for n in range(count)]
        padded = [*registers, *registers[: ceil_power(len(registers)) - len(registers)]]
        return out.shuffle(out.joined(padded), list(range(self._type.lanes)))

    def write(self, columns: Sequence[Operand]) -> None:
        out, first, align = self._out, self._first, self._align
        name = f"llvm.masked.store.{self._type.suffix}.p0"

        def masked() -> None:
            out.call(VOID, name, self._interleaved(columns), first, I32.constant(align), self._active())

        self._simd.choose(self._mask.holds, lambda: out.store(self._interleaved(columns), first, align), masked)


class _Apart:
    def __init__(self, simd: Simd, array: BoundBuffer, offset: Value, lead: int, count: int, mask: Value) -> None:
        self._simd, self._out, self._count = simd, simd.out, count
        self._element, self._align = stored_element(array.buffer), array.buffer.dtype.itemsize
        self._side = min(floor_power(count), _SHUFFLED_BYTES // self._align, simd.width)
        out, first = self._out, self._out.offset(array.address, self._element, I64.constant(-lead))
        pointers = out.offset(first, self._element, simd.vector(offset))

        def with_idle_lanes() -> Operand:
            # They move what nobody wants, to and from the stack.
            spare = simd.tray("spare", Type(self._element, count))
            return out.select(simd.vector(mask), pointers, out.splat(spare, simd.width))

        chosen = simd.choose(mask.holds, lambda: pointers, with_idle_lanes)
        assert chosen is not None
        tray = simd.tray("pointers", chosen)
        self._pointers = [out.load(PTR, out.offset(tray, "ptr", I64.constant(lane))) for lane in range(simd.width)]

    def _squares(self) -> list[int]:
        """Where each starts. The last may overlap the one before it."""
        return [min(start, self._count - self._side) for start in range(0, self._count, self._side)]

    def _at(self, lane: int, start: int) -> Operand:
        return self._out.offset(self._pointers[lane], self._element, I64.constant(start))

    def read(self) -> list[Operand]:
        out, side, columns = self._out, self._side, dict[int, Operand]()
        for start in self._squares():
            pieces = [
                out.load(Type(self._element, side), self._at(k, start), self._align) for k in range(self._simd.width)
            ]
            columns |= enumerate(self._turned([out.joined(pieces[k::side]) for k in range(side)]), start)
        return [columns[k] for k in range(self._count)]

    def write(self, columns: Sequence[Operand]) -> None:
        out, side = self._out, self._side
        rows = {start: self._turned(columns[start : start + side]) for start in self._squares()}
        for lane, start in itertools.product(range(self._simd.width), rows):
            first = lane - lane % side
            piece = out.shuffle(rows[start][lane % side], list(range(first, first + side)))
            out.store(piece, self._at(lane, start), self._align)

    def _turned(self, vectors: Sequence[Operand]) -> list[Operand]:
        """Transpose each square of `side` vectors by `side` lanes, by interleaving again and again."""
        side, width, found = self._side, self._simd.width, list(vectors)
        halves = [
            [k - k % side + start + k % side // 2 + k % 2 * width for k in range(width)] for start in (0, side // 2)
        ]
        for _ in range(side.bit_length() - 1):
            pairs = zip(found[: side // 2], found[side // 2 :], strict=True)
            found = [self._out.shuffle(low, lanes, high) for low, high in pairs for lanes in halves]
        return found
