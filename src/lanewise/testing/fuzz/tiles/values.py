"""Maps, reductions, transposes and products, on tiles that are tamed wherever backends could otherwise differ."""

from __future__ import annotations

from random import Random

from lanewise.ir import DType, Instr
from lanewise.ir.tiles import Shape
from lanewise.ir.types import FLOAT8S, bool_, f32, i32
from lanewise.testing.fuzz.tiles.draft import Draft, Tile
from lanewise.testing.fuzz.tiles.memory import Memory
from lanewise.testing.fuzz.tiles.plans import Range

_MOST_OPERAND_BYTES = 32 << 10


def _turned(shape: Shape) -> Shape:
    return (shape[0], 1) if len(shape) == 1 else shape[:1] if shape[1] == 1 else shape[::-1]


def _computed_in(dtype: DType) -> DType:
    return i32 if dtype is bool_ else dtype.widened


def _after_cast(holds: Range, dtype: DType) -> Range:
    if dtype is bool_:
        return Range.SMALL
    is_kept = (dtype.is_float or dtype.is_signed) and (holds == Range.SMALL or not dtype.is_narrow)
    return holds if is_kept else Range.ANY


class Values:
    def __init__(self, draft: Draft, memory: Memory) -> None:
        self._d, self._b, self._plan, self._memory = draft, draft.b, draft.plan, memory

    def matrix_shape(self, rng: Random) -> Shape:
        rows, columns, depth = self._plan.sides
        return rng.choice(((rows, columns), (rows, columns), (rows, columns), (rows, depth), (depth, columns)))

    def any(self, rng: Random) -> Tile:
        """Mostly one that exists."""
        d = self._d
        if d.variables and rng.random() < 0.25:
            return self.read(rng.choice(d.variables))
        if d.tiles and rng.random() < 0.85:
            return d.recent(rng, d.tiles)
        shape = self.matrix_shape(rng)
        shape = rng.choice((shape, shape, shape, shape[1:], (shape[0], 1)))
        return self._memory.load(rng, rng.choice(self._plan.others), shape, Range.ANY)

    def read(self, variable: Tile) -> Tile:
        return self._d.keep(self._b.get(variable.instr), variable.holds)

    def obtain(self, rng: Random, dtype: DType, shape: Shape, holds: Range, plain: bool = False) -> Tile:
        """A tile of this kind, from anywhere. A `plain` one is loaded here."""
        d = self._d
        ways = ("load", "turned load", "old", "old turned", "variable", "cast", "map", "indices", "gather", "scratch")
        (way,) = rng.choices(ways, (2, 1, *[0] * 8) if plain else (8, 4, 14, 2, 3, 1.5, 2, 0.7, 0.5, 0.7))
        wanted = _turned(shape) if way == "old turned" else shape
        old = [each for each in (d.variables if way == "variable" else d.tiles) if each.shape == wanted]
        if way in ("old", "old turned", "variable") and old:
            tile = d.recent(rng, rng.choice((old, [each for each in old if each.dtype is dtype] or old)))
            tile = self.read(tile) if way == "variable" else self.transpose(tile) if way == "old turned" else tile
        elif way == "turned load":
            tile = self.transpose(self._memory.load(rng, dtype, _turned(shape), holds))
        elif way == "indices":
            tile = self.pattern(rng, dtype, shape)
        elif way == "gather":
            tile = self._memory.gather(rng, dtype, shape)
        elif way == "scratch":
            tile = self._memory.read_back(rng, self._memory.scratch(rng), shape)
        else:
            tile = self._memory.load(rng, rng.choice(self._plan.others) if way == "cast" else dtype, shape, holds)
            tile = self.combine(rng, tile) if way == "map" else tile
        return self.convert(tile, dtype, holds)

    def convert(self, tile: Tile, dtype: DType, holds: Range) -> Tile:
        d = self._d
        if tile.dtype is dtype and tile.holds <= holds:
            return tile
        if (found := _after_cast(tile.holds, dtype)) <= holds:
            return d.keep(self._b.tile_map(tile.shape, lambda x: d.cast(x, dtype), d.use(tile)), found)
        return d.keep(self._b.tile_map(tile.shape, lambda x: self._tamed(x, dtype), d.use(tile)), Range.SMALL)

    def _tamed(self, value: Instr, dtype: DType) -> Instr:
        """The low bits, so that nearly any change of the value shows."""
        d, has_sign = self._d, dtype.is_float or dtype.is_signed
        low = d.op("bit_and", d.cast(value, i32), 7 if has_sign else 3)
        low = d.op("sub", low, 3) if has_sign else low
        return d.cast(d.cast(low, f32) if dtype.is_float else low, dtype)

    def zeros(self, dtype: DType, shape: Shape) -> Tile:
        return self._d.keep(self._b.tile_map(shape, lambda: self._b.const(0, dtype)), Range.SMALL)

    def pattern(self, rng: Random, dtype: DType, shape: Shape) -> Tile:
        d, b, shift = self._d, self._b, self._d.below(rng, 8)

        def element() -> Instr:
            mixed = d.op("add", d.op("mul", b.tile_index(0), 5), b.tile_index(len(shape) - 1))
            return self._tamed(d.op("mod", d.op("add", mixed, shift), 11), dtype)

        return d.keep(b.tile_map(shape, element), Range.SMALL)

    def transpose(self, tile: Tile) -> Tile:
        return self._d.keep(self._b.op("tile_transpose", self._d.use(tile)), tile.holds)

    def reduce(self, rng: Random, tile: Tile) -> Tile:
        if len(tile.shape) == 1 or tile.shape[1] == 1:
            return self.transpose(tile)
        op = rng.choice(("tile_sum", "tile_sum", "tile_min", "tile_max"))
        tile = self.convert(tile, _computed_in(tile.dtype), Range.ANY)
        return self._d.keep(self._b.op(op, self._d.use(tile)), Range.ANY if op == "tile_sum" else tile.holds)

    def combine(self, rng: Random, first: Tile, may_widen: bool = False) -> Tile:
        """With a second tile, which may be a row or a column. With `may_widen`, a column and a row make a matrix."""
        d, b, plan, shape, dtype = self._d, self._b, self._plan, first.shape, _computed_in(first.dtype)
        other = shape
        if len(shape) == 2 and shape[1] > 1:
            other = rng.choice((shape, shape, shape[1:], (shape[0], 1)))
        elif may_widen and len(shape) == 2 and rng.random() < 0.3:
            shape, other = (shape[0], plan.sides[1]), plan.sides[1:2]
        if other != shape:
            d.features.add("row that broadcasts" if len(other) == 1 else "column that broadcasts")
        old = [each for each in d.tiles if each.shape == other and each is not first]
        if old and rng.random() < 0.7:
            second = d.recent(rng, old)
        else:
            second = self._memory.load(rng, rng.choice(plan.others), other, rng.choice((Range.SMALL, Range.ANY)))
        # Fast math may fuse a product with a sum, and WebGPU may lose the sign of a zero.
        multiplies = not dtype.is_float or not (plan.math == "fast" or plan.dialect.is_narrow)
        way = rng.choice(("add", "add", "sub", "minimum", "maximum", "mask", "branch", "loop", *["mul"] * multiplies))
        diagonal = d.below(rng, 16)

        def element(x: Instr, y: Instr) -> Instr:
            x, y = d.cast(x, dtype), d.cast(y, dtype)
            if way == "mask":
                return b.select(d.op("le", b.tile_index(len(shape) - 1), d.op("add", b.tile_index(0), diagonal)), x, y)
            if way not in ("branch", "loop"):
                return d.op(way, x, y)
            result = b.var(x)
            with b.if_(d.op("lt", x, y)) if way == "branch" else b.for_(d.const(0), d.op("mod", b.tile_index(0), 3)):
                b.set(result, d.op("sub", b.get(result), y))
            return b.get(result)

        least, most = sorted(_after_cast(each.holds, dtype) for each in (first, second))
        if way not in ("minimum", "maximum", "mask"):  # Two sums could double on each trip.
            most = max(most, Range.SUM) if least == Range.SMALL and way in ("add", "sub") else Range.ANY
        return d.keep(b.tile_map(shape, element, d.use(first), d.use(second)), most)

    def scramble(self, tile: Tile) -> Tile:
        """A map that is too long for a GPU to unroll, if its fragments are large."""
        d = self._d
        d.features.add("long map")

        def element(x: Instr) -> Instr:
            value, odd, seven = d.cast(x, i32), self._b.const(40503, i32), self._b.const(7, i32)
            for _ in range(270):
                value = d.op("bit_xor", d.op("mul", value, odd), d.op("shr", value, seven))
            return d.cast(d.op("mod", value, 100), tile.dtype)

        return d.keep(self._b.tile_map(tile.shape, element, d.use(tile)), Range.ANY)

    def sum_kind(self, rng: Random) -> tuple[DType, Shape, Range]:
        factor, (rows, columns, depth) = rng.choice(self._plan.factors), self._plan.sides
        holds = Range.ANY if self._plan.needs(factor) == Range.ANY else Range.SUM
        return factor.widened, (rows, rng.choice((columns, columns, columns, depth))), holds

    def factors_for(self, dtype: DType) -> list[DType]:
        return [each for each in self._plan.factors if each.widened is dtype]

    def product(self, rng: Random, dtype: DType, shape: Shape, addend: Tile | None, plain: bool = False) -> Tile:
        d, (_, columns, depth) = self._d, self._plan.sides
        left = rng.choice(self.factors_for(dtype))
        right = rng.choice(FLOAT8S) if left in FLOAT8S and rng.random() < 0.3 else left
        # The sums of one product are the left operand of the next, as in attention.
        can_chain = columns <= 128 and max(shape) * columns * left.itemsize <= _MOST_OPERAND_BYTES
        depth = columns if can_chain and (shape[1] != columns or rng.random() < 0.15) else depth
        needs = self._plan.needs(left)
        a = self.obtain(rng, left, (shape[0], depth), needs, plain)
        b = self.obtain(rng, right, (depth, shape[1]), needs, plain or rng.random() < 0.4)
        holds = Range.ANY if needs == Range.ANY else Range.SUM
        d.features |= {f"product of {left}", *(f"factor from {each.instr.op}" for each in (a, b))}
        d.features.update(["product of any floats"] * (left.is_float and needs == Range.ANY))
        start = None if addend is None else d.use(self.convert(addend, dtype, holds))
        return d.keep(self._b.tile_dot(d.use(a), d.use(b), start), holds)
