"""The map template for inputs that lie the other way in memory: they turn round in a shared tile."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.backends.interface import Grid
from lanewise.ir import SUBGROUP_SIZE, Buffer, Instr
from lanewise.templates.evaluation import Evaluator, Values, operands_of
from lanewise.templates.formula import INNER, OUTER, Domain, Formula

SIDE = 64
_PITCH = SIDE + 1
"""The extra element puts a column of the tile in different banks."""
TILE_ELEMENTS = SIDE * _PITCH
_HEIGHT = 8


class Tiles(NamedTuple):
    turned: tuple[int, ...]
    """The `read` steps whose neighbours in memory lie along the outer axis."""

    def grid(self, domain: Domain) -> Grid:
        return -(-domain.inner // SIDE) * SUBGROUP_SIZE, -(-domain.outer // SIDE) * _HEIGHT, 1

    def describe(self) -> str:
        return f"a map in tiles of {SIDE} x {SIDE}, which turn transposed inputs round"

    def build(self, formula: Formula, wide: bool) -> Evaluator:
        out = Evaluator(formula, (SUBGROUP_SIZE, _HEIGHT, 1), wide)
        tiles = {k: out.shared("tile", formula.steps[k].dtype, TILE_ELEMENTS) for k in self.turned}
        corner = {
            axis: out.calc("mul", out.position("group_id", number), SIDE) for number, axis in enumerate((INNER, OUTER))
        }
        _fill(out, tiles, corner)
        out.emit("barrier")
        _compute(out, tiles, corner)
        return out


def _fill(out: Evaluator, tiles: dict[int, Buffer], corner: dict[str, Instr]) -> None:
    x, y = out.position("local_id", 0), out.position("local_id", 1)
    loaded: list[tuple[Instr, Values]] = []
    for down in range(0, SIDE, _HEIGHT):
        for along in range(0, SIDE, SUBGROUP_SIZE):
            within = {OUTER: out.calc("add", x, along), INNER: out.calc("add", y, down)}
            # Past an edge the last element is read again, so that no load waits behind a branch.
            point = {
                axis: out.calc("minimum", out.calc("add", corner[axis], step), out.calc("sub", out.size(axis), 1))
                for axis, step in within.items()
            }
            loaded.append((out.scaled(within[INNER], _PITCH, within[OUTER]), {}))
            out.evaluate(tiles, loaded[-1][1], point)
    for place, values in loaded:
        for k, tile in tiles.items():
            out.emit("store", place, values[k], ref=tile)


def _compute(out: Evaluator, tiles: dict[int, Buffer], corner: dict[str, Instr]) -> None:
    x, y = out.position("local_id", 0), out.position("local_id", 1)
    down = out.control("for", out.const(0), out.const(SIDE), out.const(_HEIGHT))
    with out.inside(down.blocks[0]):
        for along in range(0, SIDE, SUBGROUP_SIZE):
            within = {INNER: out.calc("add", x, along), OUTER: out.calc("add", y, down)}
            point = {axis: out.calc("add", corner[axis], step) for axis, step in within.items()}
            place = out.scaled(within[INNER], _PITCH, within[OUTER])
            with out.when(out.op("bit_and", *(out.calc("lt", at, out.size(axis)) for axis, at in point.items()))):
                values: Values = {k: out.load(tile, place) for k, tile in tiles.items()}
                out.evaluate(operands_of(out.formula.writes), values, point)
                out.store(out.formula.writes, values)
