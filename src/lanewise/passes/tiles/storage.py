"""Which tiles are held, and which of those share an array.

A tile that is not held is computed where it is used, element by element. That is how a chain of maps becomes one loop.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator

from lanewise.analysis.facts import Facts
from lanewise.analysis.reachability import reached
from lanewise.ir import Block, Buffer, Instr, Program, walk
from lanewise.ir.fragment import instruction_cost
from lanewise.ir.instructions import LOOPS, SLOT_OPS, TILE_OPS
from lanewise.ir.tiles import TileType
from lanewise.passes.tiles.ordering import changing_arrays

_DEEPEST = 32
"""The longest chain of tiles that is computed in one place."""
_CHEAP = 24
"""So many instructions are worth repeating, to save holding a tile."""
REDUCTIONS = {"tile_sum": "add", "tile_min": "minimum", "tile_max": "maximum"}


def is_on_tiles(instr: Instr) -> bool:
    return instr.op in TILE_OPS or (instr.op in SLOT_OPS and isinstance(instr.args[0].dtype, TileType))


def sources(instr: Instr) -> list[Instr]:
    """The tiles that it is made from, and for a `get` the slot."""
    args = [each.value for each in walk([instr]) if each.op == "tile_get"] if instr.blocks else instr.args
    return [arg for arg in dict.fromkeys(args[instr.op == "set" :]) if isinstance(arg.dtype, TileType)]


def factor(dot: Instr, side: int) -> tuple[Instr, bool]:
    """An operand of a product, without its transposes, and whether its inner axis then runs along its rows."""
    tile, along_rows = dot.args[side], side == 0
    while tile.op == "tile_transpose":
        tile, along_rows = tile.value, not along_rows
    return tile, along_rows


def _integers_behind(tile: Instr) -> list[Instr]:
    """The loaded matrices of integers that it is made from, by maps alone."""
    found = reached([tile], lambda each: sources(each) if each.op == "tile_map" else ())
    return [each for each in found if each.op == "tile_load" and each.tile.is_matrix and each.tile.element.is_integer]


class Storage:
    def __init__(self, program: Program, facts: Facts, reuses: bool) -> None:
        """With `reuses`, unrelated tiles take turns in one array."""
        self.changing = changing_arrays(program, facts)
        self.free: set[Instr] = set()
        """The tiles of which any invocation can compute any element, at any later time."""
        self.held: set[Instr] = set()
        self.unpacked: set[Instr] = set()
        """The loads of integers from which several operands of products are computed. They are held."""
        self.siblings: dict[Instr, Instr] = {}
        """Pairs of costly maps of one tile, such as a value and its slope. One loop finds their common work once."""
        self.live: set[Instr] = set()
        """The instructions on tiles that must be emitted where they stand."""
        self._blocks: dict[Instr, Block] = {}
        self._loops: dict[Instr, int] = {}
        self._costs: dict[Instr, int] = {}
        self._users: dict[Instr, list[Instr]] = defaultdict(list)
        self._survey(program.body, 0)
        # A template's store may replace what it has read, but not before the next store's tile is made.
        stores = sum(instr.op == "tile_store" for instr in self._blocks)
        self._stores_wait = program.bounds == "proven" and not facts.disjoint and stores > 1
        self.order = {instr: number for number, instr in enumerate(self._blocks)}
        self._choose_held()

        self._conflicts: dict[Instr, set[Instr]] = defaultdict(set)
        self._live_before(program.body, set(), set(), set())
        self._leaders: dict[Instr, Instr] = {}
        copies = [(target(instr), source) for instr in self._blocks if (source := self._copied(instr)) is not None]
        for a, b in sorted(copies, key=lambda pair: -max(map(self._loops.__getitem__, pair))):
            self._join(a, b)
        arrays: list[Instr] = []
        for tile in self._blocks if reuses else ():
            if tile in self.live and tile.dtype and not any(self._join(other, tile) for other in arrays):
                arrays.append(tile)

    def array(self, tile: Instr) -> Instr:
        """What is the same for all the tiles and slots that share an array."""
        while tile in self._leaders:
            tile = self._leaders[tile]
        return tile

    def reads(self, instr: Instr) -> set[Instr]:
        """The held tiles and slots that an instruction reads, itself or through those that are not held."""
        return self.held.intersection(self._reached_from(instr))

    def computed_in(self, instr: Instr) -> list[Instr]:
        """The tiles that are not held, and whose elements it computes for its own."""
        return [tile for tile in self._reached_from(instr) if tile not in self.held]

    def _reached_from(self, instr: Instr) -> dict[Instr, None]:
        return reached(self._used_by(instr), lambda tile: () if tile in self.held else self._used_by(tile))

    def cost(self, tile: Instr) -> int:
        """Roughly the instructions that compute one element."""
        own = sum(map(instruction_cost, walk([tile])))
        return own + sum(self.cost(each) for each in self._used_by(tile) if each not in self.held)

    def _used_by(self, instr: Instr) -> Iterator[Instr]:
        """A free operand of a product or a transpose is needed in another layout, so it is computed anew."""
        if instr.op == "tile_dot":
            yield from (tile for side in (0, 1) if (tile := factor(instr, side)[0]) not in self.free)
            yield from instr.args[2:]
        elif instr.op != "tile_transpose" or instr not in self.free:
            yield from sources(instr)

    def _survey(self, block: Block, loops: int) -> None:
        for instr in block:
            if is_on_tiles(instr):
                self._blocks[instr], self._loops[instr] = block, loops
            else:
                for inner in instr.blocks:
                    self._survey(inner, loops + (instr.op in LOOPS))

    def _can_move(self, tile: Instr) -> bool:
        is_steady = not any(each.op == "require" or self._reads_changing(each) for each in walk([tile]))
        return is_steady and tile.op in ("tile_load", "tile_map", "tile_transpose")

    def _reads_changing(self, instr: Instr) -> bool:
        return isinstance(instr.ref, Buffer) and instr.op != "extent" and instr.ref in self.changing

    def _choose_held(self) -> None:
        dots = (each for each in self._blocks if each.op == "tile_dot")
        operands = {factor(dot, side)[0] for dot in dots for side in (0, 1)}
        counts = Counter(load for tile in operands if tile.op == "tile_map" for load in _integers_behind(tile))
        self.unpacked = {load for load, count in counts.items() if count > 1 and self._can_move(load)}
        self.held |= self.unpacked
        depths: dict[Instr, int] = {}
        for instr in self._blocks:
            given = sources(instr)
            depths[instr] = 1 + max((depths[each] for each in given), default=0)
            has_free_sources = self.free.issuperset(given) and self.unpacked.isdisjoint(given)
            if depths[instr] <= _DEEPEST and self._can_move(instr) and has_free_sources:
                self.free.add(instr)
                self._costs[instr] = sum(1 for _ in walk([instr])) + sum(self._costs[each] for each in given)
        for instr in self._blocks:
            for tile in self._used_by(instr):
                self._users[tile].append(instr)
        for first, second in itertools.pairwise(self._blocks):
            if first not in self.held and self._are_siblings(first, second):
                self.siblings[first] = second
                self.held |= {first, second}
        for tile in self._blocks:
            depths[tile] = 1 + max((depths[each] for each in self._used_by(tile) if each not in self.held), default=0)
            can_wait = tile in self.free or (tile.op == "tile_map" and self._can_move(tile))
            if not (
                can_wait and depths[tile] <= _DEEPEST and all(self._is_computed_in(u, tile) for u in self._users[tile])
            ):
                self.held.add(tile)

    def _are_siblings(self, first: Instr, second: Instr) -> bool:
        if first.op != "tile_map" or second.op != "tile_map" or first.dtype is not second.dtype:
            return False
        is_costly = all(sum(map(instruction_cost, walk([each]))) > _CHEAP for each in (first, second))
        is_wide = first.tile.is_matrix and first.tile.element.bits >= 32
        is_shared = second not in self.free and set(sources(first)).issuperset(sources(second))
        block = self._blocks[first]
        return is_costly and is_wide and is_shared and block[block.index(first) + 1 :][:1] == [second]

    def _is_computed_in(self, user: Instr, tile: Instr) -> bool:
        if user.op not in ("tile_map", *["tile_store"] * (not self._stores_wait), *REDUCTIONS):
            return False
        if tile.tile.element.bits == 16 and any(
            each.op != "tile_map" for each in sources(tile) if each not in self.free
        ):
            return user.op == "tile_store"  # A sum that is rounded first leaves half its registers to what follows.
        if self._costs.get(tile, _CHEAP + 1) <= _CHEAP:
            return self._loops[user] == self._loops[tile] or not self._loads(tile)
        is_broadcast = user.op == "tile_map" and user.tile.shape != tile.tile.shape
        return len(self._users[tile]) == 1 and self._blocks[user] is self._blocks[tile] and not is_broadcast

    def _loads(self, tile: Instr) -> bool:
        return any(each.ref is not None for each in walk([tile])) or any(map(self._loads, sources(tile)))

    def _copied(self, instr: Instr) -> Instr | None:
        """What it starts as a copy of. No copy is made if the two share an array."""
        is_copy = instr.op in SLOT_OPS or (instr.op == "tile_dot" and len(instr.args) == 3)
        return instr.args[-1] if is_copy and instr in self.live else None

    def _live_before(self, block: Block, live: set[Instr], on_break: set[Instr], again: set[Instr]) -> set[Instr]:
        live = set(live)
        for instr in reversed(block):
            if instr in self._blocks:
                self._define(instr, live)
            elif instr.op in ("break", "continue"):
                live = set(on_break if instr.op == "break" else again)
            elif instr.op == "if":
                live = set().union(*(self._live_before(arm, live, on_break, again) for arm in instr.blocks))
            elif instr.blocks and any(each in self._blocks for each in walk(instr.blocks[0])):
                top = set(live) if instr.op == "for" else set()
                while not (found := self._live_before(instr.blocks[0], top, live, top)) <= top:
                    top |= found
                live = top
        return live

    def _define(self, instr: Instr, live: set[Instr]) -> None:
        defined = target(instr)
        if not (defined in live or instr.op == "tile_store" or any(each.op == "require" for each in walk([instr]))):
            return
        self.live.add(instr)
        live.discard(defined)
        reads = self.reads(instr)
        if instr.op in SLOT_OPS:
            others = live - reads
        elif instr.op == "tile_dot":
            others = live | {factor(instr, side)[0] for side in (0, 1)}
        else:
            others = live | reads if instr.op != "tile_map" else live
        for other in others:
            self._conflicts[defined].add(other)
            self._conflicts[other].add(defined)
        live |= reads

    def _join(self, a: Instr, b: Instr) -> bool:
        a, b = self.array(a), self.array(b)
        if a is not b:
            if a.dtype is not b.dtype or any(self.array(other) is b for other in self._conflicts[a]):
                return False
            self._leaders[b] = a
            self._conflicts[a] |= self._conflicts[b]
        return True


def target(instr: Instr) -> Instr:
    """The tile or the slot that it gives a value."""
    return instr.slot if instr.op == "set" else instr
