"""Which tiles the producer fetches, by which means, and into which rings."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lanewise.analysis.control import ControlEffects
from lanewise.analysis.facts import ALIGNMENT, Facts
from lanewise.backends.cuda.target import Target
from lanewise.backends.cuda.tiles import tensor_maps
from lanewise.backends.cuda.tiles.panels import LONGEST_BOX, Panels
from lanewise.backends.cuda.tiles.preparation import PAIRED_SIZE, tells_invocations_apart
from lanewise.ir import SUBGROUP_SIZE, Block, Instr, Program, limits, walk
from lanewise.ir.instructions import COLLECTIVES, JUMPS, LOADS, LOOPS, PURE, SLOT_OPS, TILE_OPS
from lanewise.ir.tiles import LEAST_EXPONENTS, tile_type
from lanewise.passes.dead_code import needed_by
from lanewise.passes.offsets import Offsets
from lanewise.passes.tiles.storage import Storage, factor, sources

WARPGROUP = 4 * SUBGROUP_SIZE
_REPEATABLE = PURE | SLOT_OPS | JUMPS | LOOPS | {"if"}

Method = Literal["tma", "cp.async", "threads"]


@dataclass(eq=False)
class Ring:
    """Stages that tiles of one kind take in turn."""

    panels: Panels
    method: Method
    is_aligned: bool
    """If the corners may not be, a test chooses between the method and single elements."""
    halved_axis: int | None = None
    """In a pair of blocks, the axis of a left operand of which each has half. Both have all of a right one."""
    fetches: list[Fetch] = field(default_factory=list)
    stages: int = 1
    start: int = 0
    barriers: int = 0

    @property
    def is_copied_by_one(self) -> bool:
        return self.method == "tma" and self.is_aligned


class Fetch(NamedTuple):
    """A tile that the producer makes. `first` and `last` are the statements of its block that use it."""

    tile: Instr
    first: Instr
    last: Instr
    span: range
    """Of the positions in the program at which it needs its stage."""
    is_innermost: bool
    """Whether it is in a loop that holds no other loop with a product."""


class Fetches:
    def __init__(self, program: Program, facts: Facts, target: Target, fetches_ahead: bool) -> None:
        self.program, self.facts, self.target = program, facts, target
        self.storage, self.layouts = Storage(program, facts, reuses=False), facts.by_buffer(program)
        self._offsets, self._control = Offsets(program, facts), ControlEffects(program.body)
        self.positions = {instr: number for number, instr in enumerate(walk(program.body))}
        self.dots = [instr for instr in self.positions if instr.op == "tile_dot" and instr in self.storage.live]
        self.rings: dict[Instr, Ring] = {}
        self.slice: set[Instr] = set()
        """What the producer runs."""
        self._uses: dict[Instr, set[tuple[Instr, int]]] = {}
        for dot, side in ((dot, side) for dot in self.dots for side in (0, 1)):
            if (tile := factor(dot, side)[0]) in self.storage.free:
                self._uses.setdefault(tile, set()).add((dot, side))
        self._readers = {tile: {tile} for tile in self.storage.unpacked if self.is_streamed(tile)}
        """For each row or packed tile that can be fetched, the statements that read its elements."""
        for instr in self.storage.live:
            for tile in filter(self._is_plain_row, (instr, *self.storage.computed_in(instr))):
                self._readers.setdefault(tile, set()).add(instr)
        has_room = fetches_ahead and math.prod(program.workgroup_size) + WARPGROUP <= limits.WORKGROUP_INVOCATIONS
        fetches = [each for each in self._fetches(program.body, False) if has_room and self._joins_slice(each.tile)]
        self.blocks = 2 if self._can_pair(fetches) else 1
        """How many share the workgroup. A pair, on neighbouring multiprocessors, loads each right operand once."""
        self._assign_rings(fetches)
        late = (tile for instr in self.storage.live for tile in self.storage.computed_in(instr))
        self.prefetched = {tile for tile in late if self._is_worth_prefetching(tile) and self._joins_slice(tile)}
        """The loads that the consumers make themselves. The producer, which is ahead, brings them into the cache."""

    def copy_axis(self, access: Instr) -> int | None:
        return self.layouts[access.ref].copy_axis if access.ref.space == "global" else None

    def line_start(self, access: Instr) -> Instr:
        """The corner's index along the `copy_axis`."""
        return access.args[: access.ref.ndim][self.copy_axis(access) or -1]

    def is_aligned(self, access: Instr, nbytes: int = ALIGNMENT) -> bool:
        """Whether the corner is sure to be a multiple of `nbytes` along the `copy_axis`."""
        start = self.line_start(access)
        return bool(self._offsets.alignment(start) * access.ref.dtype.itemsize % nbytes == 0)

    def _method(self, tile: Instr) -> tuple[Method, bool]:
        """And whether the tile's columns are its lines."""
        if tile.op != "tile_load":
            is_alike = [each for each in sources(tile) if each.tile.shape == tile.tile.shape and tile.op == "tile_map"]
            return "threads", bool(is_alike) and self._method(is_alike[0])[1]
        axis, has_zeros = self.copy_axis(tile), tile.fill.op == "const" and tile.fill.attr == 0
        if axis and has_zeros and (tile.ref.ndim <= tensor_maps.MOST_AXES or not self.target.is_hopper):
            return "tma" if self.target.is_hopper else "cp.async", axis == -2
        return "threads", self.layouts[tile.ref].inner_stride is None

    def _is_plain_row(self, tile: Instr) -> bool:
        if tile.op != "tile_load" or tile not in self.storage.free or tile.tile.rows > 1 or tile.ref.ndim < 2:
            return False
        is_short = tile.tile.columns <= LONGEST_BOX and math.prod(self.program.workgroup_size) != PAIRED_SIZE
        return is_short and self.copy_axis(tile) == -1 and self._method(tile)[0] != "threads" and self.is_aligned(tile)

    def is_streamed(self, tile: Instr) -> bool:
        """Whether it is a packed tile that can be fetched. The consumers move it on to their registers."""
        is_unpacked = tile in self.storage.unpacked and tile in self.storage.live and tile not in self._uses
        return is_unpacked and self._method(tile) in (("tma", False), ("cp.async", False)) and self.is_aligned(tile)

    def _is_worth_prefetching(self, tile: Instr) -> bool:
        is_direct = tile.op == "tile_load" and tile.tile.is_matrix and self._method(tile) == ("tma", False)
        return is_direct and bool(self.rings) and self.is_aligned(tile) and tile.tile.rows % (16 * self.blocks) == 0

    def _halved_axes(self, tile: Instr) -> set[int | None]:
        return {None if side else int(not factor(dot, side)[1]) for dot, side in self._uses[tile]}

    def _can_pair(self, fetches: Sequence[Fetch]) -> bool:
        """Whether each subgroup has one band of every product, and needs nothing from another but to share a load."""
        program, fetched = self.program, {fetch.tile for fetch in fetches}
        if not fetches or math.prod(program.workgroup_size) != PAIRED_SIZE or tells_invocations_apart(program):
            return False
        turns = any(i.op == "tile_transpose" and i not in self.storage.free for i in self.storage.live)
        meets = any(i.op == "barrier" for i in self.positions) or any(a.space == "shared" for a in program.arrays)
        return (
            not (turns or meets or any(map(self.is_streamed, fetched)))
            and all(dot.tile.rows == PAIRED_SIZE // 2 for dot in self.dots)
            and all(factor(dot, 1)[0] in fetched for dot in self.dots)
            and all(factor(dot, 0)[0] in fetched or can_stay_in_registers(dot) for dot in self.dots)
            and all(
                self._method(t)[0] == "tma" and self.is_aligned(t) and len(self._halved_axes(t)) == 1 for t in fetched
            )
        )

    def _assign_rings(self, fetches: Sequence[Fetch]) -> None:
        rings: dict[object, list[Ring]] = {}
        for fetch in fetches:
            tile, (method, is_turned) = fetch.tile, self._method(fetch.tile)
            halved = self._halved_axes(tile).pop() if self.blocks > 1 else None
            shape = tuple(side // 2 if axis == halved else side for axis, side in enumerate(tile.tile.shape))
            panels = Panels.of(tile_type(tile.tile.element, shape), is_turned)
            kind = panels, method, method == "threads" or self.is_aligned(tile), halved
            alike = rings.setdefault((tile.ref, kind), [])
            # A stage that is held while the ring goes round would stop it.
            ring = next((each for each in alike if each.fetches[-1].span.stop <= fetch.span.start), None)
            if ring is None:
                alike.append(ring := Ring(*kind))
            ring.fetches.append(fetch)
            self.rings[tile] = ring

    def _fetches(self, block: Block, is_innermost: bool) -> Iterator[Fetch]:
        # Between the products of a loop, a row that is loaded where it is used would leave the tensor cores waiting.
        rows = self._readers if is_innermost and any(each.op == "tile_dot" for each in block) else {}
        for place, instr in enumerate(block):
            if users := {dot for dot, _ in self._uses.get(instr, ())} or rows.get(instr):
                using = [k for k in range(place, len(block)) if not users.isdisjoint(walk([block[k]]))]
                if not any(each.op in JUMPS or each in self._control.leaves for each in block[place : using[-1] + 1]):
                    first, last = block[using[0]], block[using[-1]]
                    span = range(self.positions[instr], self.positions[list(walk([last]))[-1]] + 1)
                    yield Fetch(instr, first, last, span, is_innermost)
            for inner in instr.blocks:
                loops = (each for each in walk(inner) if each.op in LOOPS)
                is_leaf = not any(each.op == "tile_dot" for loop in loops for each in walk([loop]))
                yield from self._fetches(inner, is_leaf if instr.op in LOOPS else is_innermost)

    def _joins_slice(self, tile: Instr) -> bool:
        needed = needed_by(_instructions_of(tile), self.program)
        if joins := self._can_repeat(needed):
            self.slice |= needed
        return joins

    def _can_repeat(self, needed: set[Instr]) -> bool:
        """Whether other threads, at another time, would take the same course through these instructions."""
        loads = {each for each in needed if each.op in LOADS and each.ref not in self.storage.changing}
        if not all(each.op in _REPEATABLE or each.op in TILE_OPS or each in loads for each in needed):
            return False
        if not any(each.op == "require" for each in self.positions):
            return True
        # After an error, a consumer leaves the loops that might then never end. The producer would not know.
        for loop in (each for each in needed if each.op in LOOPS):
            if loop.op == "loop" or any(jump.op == "break" for jump in self._control.jumps[loop]):
                inside = {each.op for each in walk([loop])}
                if loads or ("require" in inside and inside.isdisjoint(COLLECTIVES)):
                    return False
        return True


def can_stay_in_registers(dot: Instr) -> bool:
    """Whether a fragment of its left operand is already what a tensor core takes."""
    tile, along_rows = factor(dot, 0)
    return along_rows and tile.tile.element in LEAST_EXPONENTS


def _instructions_of(tile: Instr) -> set[Instr]:
    """All that computes a free tile."""
    found, pending = set[Instr](), [tile]
    while pending:
        if (each := pending.pop()) not in found:
            found.update(walk([each]))
            pending += sources(each)
    return found
