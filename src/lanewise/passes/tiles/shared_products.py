"""Products of tiles on a CPU, in blocks of sums that stay in registers."""

from __future__ import annotations

from lanewise.analysis.facts import Facts
from lanewise.ir import SUBGROUP_SIZE, Instr, Program
from lanewise.ir.tiles import SIDE
from lanewise.passes.tiles.expansion import hopper_depth
from lanewise.passes.tiles.shared_copies import WithCopies
from lanewise.passes.tiles.storage import factor

_UNROLL = 2


def expand_in_shared(program: Program, facts: Facts, register_bytes: int) -> Program:
    return _WithProducts(program, facts, register_bytes).run()


class _WithProducts(WithCopies):
    def __init__(self, program: Program, facts: Facts, register_bytes: int) -> None:
        super().__init__(program, facts)
        self._register_bytes = register_bytes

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
        (left, right), step = self.operands(dot), hopper_depth(dot)
        a, b, along_rows = self.array_of(left), self.array_of(right), factor(dot, 0)[1] != left.is_turned
        zero = self.const(0, dot.tile.element)
        totals = [self.var(self.take(self.home(dot.args[2]), (row, column)) if dot.args[2:] else zero) for row in rows]
        unrolled = max(step, _UNROLL)
        with self.counting(0, dot.args[0].tile.columns, unrolled) as start:
            for first in range(0, unrolled, step):
                inner = [self.add(start, first + k) for k in range(step)]
                terms = [self.take(b, (k, column)) for k in inner]
                for row, total in zip(rows, totals, strict=True):
                    factors = [self.take(a, (row, k) if along_rows else (k, row)) for k in inner]
                    self.set(total, self.add_products(dot, self.get(total), factors, terms))
        for row, total in zip(rows, totals, strict=True):
            self.put(self.home(dot), (row, column), self.get(total))


def _even_parts(total: int, most: int) -> list[tuple[int, int]]:
    """The fewest parts of at most `most`, as one or two sizes, each with its count."""
    parts = -(-total // most)
    size, larger = divmod(total, parts)
    return [each for each in ((size + 1, larger), (size, parts - larger)) if each[1]]
