"""Rewrites the instructions on tiles as loops over elements. A subclass says who has which, and where."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from lanewise import lang
from lanewise.analysis.facts import Facts
from lanewise.ir import Block, Buffer, DType, Instr, Program, walk
from lanewise.ir.nodes import Space, row_limit
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.tiles import HOPPER_STEP, LEAST_EXPONENTS, TileType
from lanewise.ir.types import i32
from lanewise.passes.tiles.storage import REDUCTIONS, Storage, is_on_tiles, target
from lanewise.prelude.tensor_core import hopper_step


class Place(NamedTuple):
    """The place of an element in a tile."""

    row: Instr
    column: Instr
    own: Any = None
    """Where this invocation holds it. None if it may be any element, so that it must be computed."""


Element = Callable[[Place], Instr]


def hopper_depth(dot: Instr) -> int:
    """How many products join the sum at once."""
    return HOPPER_STEP if dot.attr == "portable" and dot.args[0].tile.element in LEAST_EXPONENTS else 1


class Expansion(Rewriter, ABC):
    def __init__(self, program: Program, facts: Facts, reuses: bool = True) -> None:
        super().__init__(program)
        self.facts, self.storage = facts, Storage(program, facts, reuses)
        self.homes: dict[Instr, Buffer] = {}

    @abstractmethod
    def allocate(self, tile: TileType) -> Buffer: ...

    @abstractmethod
    def for_each(
        self, tile: TileType, action: Callable[[Place], None], once: bool = False, limit: Instr | None = None
    ) -> None:
        """Emit `action` for each element that this invocation holds. With `once`, no other does it for that one.

        With `limit`, only the rows before it count.
        """

    @abstractmethod
    def read(self, array: Buffer, tile: TileType, place: Place) -> Instr:
        """The place may be in a tile that this one broadcasts to."""

    @abstractmethod
    def fill(self, array: Buffer, tile: TileType, element: Element) -> None: ...

    @abstractmethod
    def reduce(self, instr: Instr) -> None: ...

    @abstractmethod
    def transpose(self, instr: Instr) -> None: ...

    @abstractmethod
    def multiply(self, dot: Instr) -> None: ...

    def visit(self, block: Block) -> None:
        for instr in block:
            self.site = instr.site
            self.statement(instr)

    def statement(self, instr: Instr) -> None:
        if not is_on_tiles(instr):
            self.values[instr] = self.copy(instr, tuple([self.values[arg] for arg in instr.args]))
        elif instr not in self.storage.live:
            return
        elif instr.op == "tile_store":
            self.store(instr)
        elif instr.op == "tile_dot":
            self.multiply(instr)
        elif instr.op in REDUCTIONS:
            self.reduce(instr)
        elif instr.op == "tile_transpose" and instr not in self.storage.free:
            self.transpose(instr)
        elif instr.op in ("tile_map", "tile_load", "tile_transpose"):
            self.hold(instr)
        else:
            self.assign(target(instr), instr.args[-1])

    def home(self, tile: Instr) -> Buffer:
        """The array of a held tile, or of a slot."""
        if (key := self.storage.array(tile)) not in self.homes:
            self.homes[key] = self.allocate(tile.tile)
        return self.homes[key]

    def hold(self, tile: Instr) -> None:
        self.fill(self.home(tile), tile.tile, lambda place: self._computed(tile, place, {}))

    def assign(self, tile: Instr, source: Instr) -> None:
        if self.home(tile) is not self.home(source):
            self.fill(self.home(tile), tile.tile, functools.partial(self.read, self.home(source), source.tile))

    def start_sum(self, dot: Instr) -> None:
        if dot.args[2:]:
            self.assign(dot, dot.args[2])
        else:
            self.fill(self.home(dot), dot.tile, lambda _: self.const(0, dot.tile.element))

    def store(self, instr: Instr) -> None:
        def action(place: Place) -> None:
            self.put(instr.ref, self.indices(instr, instr.value.tile, place), self.element(instr.value, place))

        limit = row_limit(instr)
        self.for_each(instr.value.tile, action, once=True, limit=limit and self.values[limit])

    def load_element(self, load: Instr, place: Place) -> Instr:
        indices = self.indices(load, load.tile, place)
        return self.emit("load_or", *indices, self.values[load.fill], dtype=load.ref.dtype, ref=load.ref)

    def element(self, tile: Instr, place: Place, known: dict[Any, Instr] | None = None) -> Instr:
        known, is_held = {} if known is None else known, tile in self.storage.held and place.own is not None
        if (key := (tile, place.row, place.column)) not in known:
            known[key] = self.read(self.home(tile), tile.tile, place) if is_held else self._computed(tile, place, known)
        return known[key]

    def _computed(self, tile: Instr, place: Place, known: dict[Any, Instr]) -> Instr:
        if tile.op == "tile_load":
            return self.load_element(tile, place)
        if tile.op == "tile_transpose":
            return self.element(tile.value, Place(place.column, place.row), known)
        (block,), site = tile.blocks, self.site
        given = {each: self.element(each.value, place, known) for each in walk(block) if each.op == "tile_get"}
        for each in walk(block):
            if each.op == "tile_index":
                given[each] = self.offsets(tile.tile, place)[each.attr]
        self.values |= given
        Expansion.visit(self, block)
        self.site = site
        return self.values[block[-1].value]

    def offsets(self, tile: TileType, place: Place) -> list[Instr]:
        """An element's index on each of the tile's own axes."""
        pairs = zip((tile.rows, tile.columns), place[:2], strict=True)
        return [at if side > 1 else self.const(0) for side, at in pairs][-len(tile.shape) :]

    def indices(self, access: Instr, tile: TileType, place: Place) -> list[Instr]:
        """The indices of a tile's element in the array that the tile is loaded from or stored to."""
        corner, rank = [self.values[arg] for arg in access.args[: access.ref.ndim]], len(tile.shape)
        return [*corner[:-rank], *map(self.add, corner[-rank:], self.offsets(tile, place))]

    def add_products(self, dot: Instr, total: Instr, a: Sequence[Instr], b: Sequence[Instr]) -> Instr:
        """For `hopper_depth` elements of each operand, in the sum's type."""
        if len(a) > 1:
            least = self.const(LEAST_EXPONENTS[dot.args[0].tile.element], i32)
            return lang.inline(self, hopper_step, (least, total, *a, *b))
        return self.op("fma", *a, *b, total) if total.type.is_float else self.add(self.op("mul", *a, *b), total)

    def partial_result(self, reduction: Instr, pair: Callable[[Instr], Sequence[Place]], attr: str | None) -> Instr:
        """One of a row's four. `pair` gives the places of its two elements in each eight columns."""
        op, source = REDUCTIONS[reduction.op], reduction.value
        total = self.var(self.op(op, *(self.element(source, place) for place in pair(self.const(0)))))
        with self.counting(1, source.tile.columns // 8, attr=attr) as eight:
            for place in pair(eight):
                self.set(total, self.op(op, self.get(total), self.element(source, place)))
        return self.get(total)

    # Shorthands.

    def new_array(self, name: str, dtype: DType, shape: tuple[int, ...], space: Space) -> Buffer:
        self.arrays.append(array := Buffer(name, dtype, len(shape), "read_write", space, shape, site=self.site))
        return array

    def take(self, array: Buffer, indices: Sequence[Instr]) -> Instr:
        return self.emit("load", *indices, dtype=array.dtype, attr="skip", ref=array)

    def put(self, array: Buffer, indices: Sequence[Instr], value: Instr) -> None:
        self.emit("store", *indices, value, attr="skip", ref=array)

    def number(self, value: Instr | int) -> Instr:
        return self.const(value) if isinstance(value, int) else value

    def add(self, *terms: Instr | int) -> Instr:
        return functools.reduce(functools.partial(self.op, "add"), map(self.number, terms))

    def by(self, op: str, value: Instr | int, other: Instr | int) -> Instr:
        return self.op(op, self.number(value), self.number(other))

    @contextmanager
    def counting(self, start: Instr | int, stop: int, step: int = 1, attr: str | None = None) -> Iterator[Instr]:
        loop = self.control("for", self.number(start), self.const(stop), self.const(step))
        loop.attr = attr
        with self.inside(loop.blocks[0]):
            yield loop

    @contextmanager
    def only_if(self, *conditions: Instr) -> Iterator[None]:
        if not conditions:
            yield
            return
        with self.inside(self.control("if", self.all_of(conditions)).blocks[0]):
            yield

    def all_of(self, conditions: Sequence[Instr]) -> Instr:
        return functools.reduce(functools.partial(self.op, "bit_and"), conditions)
