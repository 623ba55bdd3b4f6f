"""Products of tiles on a CPU: the copies of their operands, and the blocks of sums that stay in registers."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from lanewise.analysis.facts import Facts
from lanewise.ir import SUBGROUP_SIZE, Block, Buffer, DType, Instr, Program
from lanewise.ir.instructions import LOOPS
from lanewise.ir.tiles import SIDE, TileType, tile_type, transposed
from lanewise.passes.tiles.expansion import Place, hopper_depth
from lanewise.passes.tiles.in_shared import InShared
from lanewise.passes.tiles.storage import factor, is_on_tiles, sources

_UNROLL = 2


def expand_in_shared(program: Program, facts: Facts, register_bytes: int) -> Program:
    return _WithProducts(program, facts, register_bytes).run()


class _Operand(NamedTuple):
    """A tile in the type of a product's sums, and perhaps transposed."""

    tile: Instr
    element: DType
    is_turned: bool

    @property
    def type(self) -> TileType:
        plain = tile_type(self.element, self.tile.tile.shape)
        return transposed(plain) if self.is_turned else plain


class _WithProducts(InShared):
    def __init__(self, program: Program, facts: Facts, register_bytes: int) -> None:
        super().__init__(program, facts)
        self._register_bytes, self._layouts = register_bytes, facts.by_buffer(program)
        self._depths: dict[Instr, int] = {}
        """How many loops are around each tile."""
        self._turned: set[Instr] = set()
        """The free tiles whose columns are dense in memory, and not their rows."""
        self._needs: dict[Instr, list[_Operand]] = defaultdict(list)
        """The copies that a product reads, or that a loop reads and does not change."""
        self._copies: dict[_Operand, Buffer] = {}
        self._survey(program.body, [])

    def _survey(self, block: Block, loops: list[Instr]) -> None:
        for instr in block:
            if not is_on_tiles(instr):
                for inner in instr.blocks:
                    self._survey(inner, [*loops, instr] if instr.op in LOOPS else loops)
                continue
            self._depths[instr] = len(loops)
            if instr in self.storage.free and self._lies_turned(instr):
                self._turned.add(instr)
            if instr.op == "tile_dot" and instr in self.storage.live:
                for operand in self._operands(instr):
                    needs = self._needs[[*loops, instr][self._depths[operand.tile]]]
                    needs += (each for each in (self._as_it_lies(operand), operand) if not self._is_at_home(each))

    def _lies_turned(self, tile: Instr) -> bool:
        if tile.op == "tile_load":
            layout = self._layouts.get(tile.ref)
            return layout is not None and layout.copy_axis == -2
        ways = {each in self._turned for each in sources(tile) if each.tile.is_matrix}
        return ways == {tile.op != "tile_transpose"}

    def _as_it_lies(self, operand: _Operand) -> _Operand:
        return operand._replace(is_turned=operand.tile in self._turned)

    def _operands(self, dot: Instr) -> tuple[_Operand, _Operand]:
        """The left one is read an element at a time, so it may lie either way."""
        (left, _), (right, is_turned) = factor(dot, 0), factor(dot, 1)
        return _Operand(left, dot.tile.element, left in self._turned), _Operand(right, dot.tile.element, is_turned)

    def _is_at_home(self, operand: _Operand) -> bool:
        return operand.tile not in self.storage.free and operand.tile.dtype is operand.type and not operand.is_turned

    def _array(self, operand: _Operand) -> Buffer:
        return self.home(operand.tile) if self._is_at_home(operand) else self._copies[operand]

    def visit(self, block: Block) -> None:
        """A copy lasts from the first statement of a block that needs it to the last."""
        last = {operand: instr for instr in block for operand in self._needs.get(instr, ())}
        own = last.keys() - self._copies.keys()
        for instr in block:
            self.site, needs = instr.site, dict.fromkeys(self._needs.get(instr, ()))
            for operand in needs:
                if operand not in self._copies:
                    self._copy_operand(operand)
            self.statement(instr)
            for operand in needs:
                if operand in own and last[operand] is instr:
                    self.give_back(self._copies.pop(operand), operand.type)

    def _copy_operand(self, operand: _Operand) -> None:
        own = None if operand.tile in self.storage.free else True

        def element(at: Place) -> Instr:
            place = Place(at.column, at.row, own) if operand.is_turned else Place(at.row, at.column, own)
            return self.cast(self.element(operand.tile, place), operand.element)

        array = self._copies[operand] = self.borrow(operand.type)
        if operand == (source := self._as_it_lies(operand)):
            self.fill(array, operand.type, element)
        else:
            self.turn(array, operand.type, self._array(source))

    def multiply(self, dot: Instr) -> None:
        """The sums take three quarters of the registers, and a row of the right operand's panel at most an eighth.

        Where a whole vector is too wide for a panel, it has the sums of several rows.
        """
        tile, vector_bytes = dot.tile, SUBGROUP_SIZE * dot.tile.element.itemsize
        stack, most = -(-8 * vector_bytes // self._register_bytes), self._register_bytes * 3 // 4 // vector_bytes
        if hopper_depth(dot) > 1:
            stack = most = 1
        width = min(SUBGROUP_SIZE // stack, SIDE if tile.columns % SUBGROUP_SIZE else SUBGROUP_SIZE)
        stack = SUBGROUP_SIZE // width
        with self.in_first_subgroup(), self.counting(0, tile.columns, width) as left:
            (run, within), start = self.in_runs(width), 0
            for vectors, count in _even_parts(tile.rows // stack, max(most, 1)):
                stop = start + count * vectors * stack
                with self.counting(start, stop, vectors * stack) as top:
                    rows = [self.add(top, run, k * stack) for k in range(vectors)]
                    self._multiply_block(dot, rows, self.add(left, within))
                start = stop

    def _multiply_block(self, dot: Instr, rows: list[Instr], column: Instr) -> None:
        (left, right), step = self._operands(dot), hopper_depth(dot)
        a, b, way = self._array(left), self._array(right), 1 if factor(dot, 0)[1] != left.is_turned else -1
        zero = self.const(0, dot.tile.element)
        totals = [self.var(self.take(self.home(dot.args[2]), (row, column)) if dot.args[2:] else zero) for row in rows]
        unrolled = max(step, _UNROLL)
        with self.counting(0, dot.args[0].tile.columns, unrolled) as start:
            for first in range(0, unrolled, step):
                inner = [self.add(start, first + k) for k in range(step)]
                terms = [self.take(b, (k, column)) for k in inner]
                for row, total in zip(rows, totals, strict=True):
                    factors = [self.take(a, (row, k)[::way]) for k in inner]
                    self.set(total, self.add_products(dot, self.get(total), factors, terms))
        for row, total in zip(rows, totals, strict=True):
            self.put(self.home(dot), (row, column), self.get(total))


def _even_parts(total: int, most: int) -> list[tuple[int, int]]:
    """The fewest parts of at most `most`, as one or two sizes, each with its count."""
    parts = -(-total // most)
    size, larger = divmod(total, parts)
    return [each for each in ((size + 1, larger), (size, parts - larger)) if each[1]]
