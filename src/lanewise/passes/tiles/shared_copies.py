"""The copies of tiles that a CPU makes for products, and of those that lie the other way in memory.

Each is read from memory along its dense axis, and then turned if need be. One that a loop does not change is made
before the loop.
"""

from __future__ import annotations

from abc import ABC
from collections import defaultdict
from typing import Any, NamedTuple

from lanewise.analysis.facts import Facts
from lanewise.ir import Block, Buffer, DType, Instr, Program
from lanewise.ir.instructions import LOOPS
from lanewise.ir.tiles import TileType, tile_type, transposed
from lanewise.passes.tiles.expansion import Place
from lanewise.passes.tiles.in_shared import InShared
from lanewise.passes.tiles.storage import factor, is_on_tiles, sources


class Copy(NamedTuple):
    """A matrix with elements of some type, and perhaps transposed."""

    tile: Instr
    element: DType
    is_turned: bool

    @property
    def type(self) -> TileType:
        plain = tile_type(self.element, self.tile.tile.shape)
        return transposed(plain) if self.is_turned else plain


class WithCopies(InShared, ABC):
    def __init__(self, program: Program, facts: Facts) -> None:
        super().__init__(program, facts)
        self._layouts = facts.by_buffer(program)
        self._depths: dict[Instr, int] = {}
        """How many loops are around each tile."""
        self._turned: set[Instr] = set()
        """The free matrices whose columns are dense in memory, and not their rows."""
        self._needs: dict[Instr, list[Copy]] = defaultdict(list)
        """What an instruction on tiles reads, or what a loop reads and does not change."""
        self._arrays: dict[Copy, Buffer] = {}
        self._survey(program.body, [])

    def operands(self, dot: Instr) -> tuple[Copy, Copy]:
        """The left one is read an element at a time, so it may lie either way."""
        (left, _), (right, is_turned) = factor(dot, 0), factor(dot, 1)
        return Copy(left, dot.tile.element, left in self._turned), Copy(right, dot.tile.element, is_turned)

    def array_of(self, copy: Copy) -> Buffer:
        return self.home(copy.tile) if self._is_at_home(copy) else self._arrays[copy]

    def _is_at_home(self, copy: Copy) -> bool:
        return copy.tile not in self.storage.free and copy.tile.dtype is copy.type and not copy.is_turned

    def _as_it_lies(self, copy: Copy) -> Copy:
        return copy._replace(is_turned=copy.tile in self._turned)

    def _survey(self, block: Block, loops: list[Instr]) -> None:
        for instr in block:
            if not is_on_tiles(instr):
                for inner in instr.blocks:
                    self._survey(inner, [*loops, instr] if instr.op in LOOPS else loops)
                continue
            self._depths[instr] = len(loops)
            if instr in self.storage.free and instr.tile.is_matrix and self._lies_turned(instr):
                self._turned.add(instr)
            for copy in self._read_by(instr) if instr in self.storage.live else ():
                needs = self._needs[[*loops, instr][self._depths[copy.tile]]]
                needs += (each for each in (self._as_it_lies(copy), copy) if not self._is_at_home(each))

    def _lies_turned(self, tile: Instr) -> bool:
        if tile.op == "tile_load":
            return tile.ref in self._layouts and self._layouts[tile.ref].copy_axis == -2
        ways = {each in self._turned for each in sources(tile) if each.tile.is_matrix}
        return ways == {tile.op != "tile_transpose"}

    def _read_by(self, instr: Instr) -> list[Copy]:
        if instr.op == "tile_dot":
            return [*self.operands(instr)]
        if instr in self._turned:
            return [Copy(instr, instr.tile.element, True)]
        computed = dict.fromkeys(self.storage.computed_in(instr))
        users = (each for each in (instr, *computed) if each not in self._turned and each.op != "tile_transpose")
        tiles = (tile for user in users for tile in sources(user) if tile in computed and tile in self._turned)
        return [Copy(tile, tile.tile.element, False) for tile in tiles]

    def visit(self, block: Block) -> None:
        """A copy lasts from the first statement of a block that needs it to the last."""
        last = {copy: instr for instr in block for copy in self._needs.get(instr, ())}
        own = last.keys() - self._arrays.keys()
        for instr in block:
            self.site, needs = instr.site, dict.fromkeys(self._needs.get(instr, ()))
            for copy in needs:
                if copy not in self._arrays:
                    self._arrays[copy] = self._make(copy)
            self.statement(instr)
            for copy in needs:
                if copy in own and last[copy] is instr:
                    self.give_back(self._arrays.pop(copy), copy.type)

    def _make(self, copy: Copy) -> Buffer:
        array, own = self.borrow(copy.type), None if copy.tile in self.storage.free else True

        def element(at: Place) -> Instr:
            place = Place(at.column, at.row, own) if copy.is_turned else Place(at.row, at.column, own)
            return self.cast(self.element(copy.tile, place), copy.element)

        if copy == (source := self._as_it_lies(copy)):
            self.fill(array, copy.type, element)
        else:
            self.turn(array, copy.type, self.array_of(source))
        return array

    def hold(self, tile: Instr) -> None:
        if tile in self._turned:
            self.turn(self.home(tile), tile.tile, self._arrays[Copy(tile, tile.tile.element, True)])
        else:
            super().hold(tile)

    def element(self, tile: Instr, place: Place, known: dict[Any, Instr] | None = None) -> Instr:
        if place.own and tile in self._turned and tile not in self.storage.held:
            return self.read(self._arrays[Copy(tile, tile.tile.element, False)], tile.tile, place)
        return super().element(tile, place, known)
