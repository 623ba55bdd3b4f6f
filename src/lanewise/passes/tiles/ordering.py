"""The barriers that order a tile's load or store with the workgroup's other accesses, where that could matter."""

from __future__ import annotations

from collections.abc import Iterable

from lanewise.analysis.facts import Facts
from lanewise.ir import Block, Buffer, Instr, Program, walk
from lanewise.ir.instructions import JUMPS, LOOPS, READERS, WRITERS
from lanewise.ir.nodes import written_arrays
from lanewise.ir.rewrite import Rewriter

_MAY_ACCESS = ("tile_load", "tile_store", "tile_map")


def may_alias(a: Buffer, b: Buffer, program: Program, facts: Facts) -> bool:
    """In a template, two arguments share an element only where one invocation reads it and then replaces it."""
    return a is b or (a.space == b.space == "global" and not facts.disjoint and program.bounds != "proven")


def changing_arrays(program: Program, facts: Facts) -> set[Buffer]:
    written = written_arrays(program)
    unwritten = {a for a in program.buffers if not any(may_alias(a, b, program, facts) for b in written)}
    return {*program.buffers, *program.arrays} - unwritten


def order_accesses(program: Program, facts: Facts) -> Program:
    return _Orderer(program, facts).run()


def _accesses(instrs: Iterable[Instr]) -> list[Instr]:
    return [each for each in instrs if (each.op in READERS or each.op in WRITERS) and each.ref.space != "local"]


class _Orderer(Rewriter):
    def __init__(self, program: Program, facts: Facts) -> None:
        super().__init__(program)
        self._facts = facts
        instrs = list(walk(program.body))
        self._accesses = _accesses(instrs)
        loops = (instr for instr in instrs if instr.op in LOOPS and program.bounds == "checked")
        self._repeated = {instr for loop in loops for instr in walk(loop.blocks[0])}
        """In a user's loop. The library's kernels store each element once."""
        on_tiles = set(walk([instr for instr in instrs if instr.op in _MAY_ACCESS]))
        self._scalar = set(self._accesses) - on_tiles if program.bounds == "checked" else set()
        """The library's kernels order their scalar accesses themselves."""
        self._places: dict[Instr, tuple[Block, int, Instr | None]] = {}
        for parent, block in [(None, program.body), *((each, block) for each in instrs for block in each.blocks)]:
            self._places |= {instr: (block, k, parent) for k, instr in enumerate(block)}

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if instr.op not in _MAY_ACCESS:
            return self.copy(instr, args)
        own = _accesses(walk([instr]))
        meets_another = any(self._conflict(a, b) for a in own for b in self._accesses if a is not b)
        if meets_another or (instr.op == "tile_store" and instr in self._repeated) or (own and self._separates(instr)):
            self._barrier()
        copy = self.copy(instr, args)
        if meets_another:
            self._barrier()
        return copy

    def _separates(self, instr: Instr) -> bool:
        """Whether two scalar accesses may have nothing but this to order them."""
        if not self._scalar:
            return False
        earlier, later = (self._scalar.intersection(walk(self._up_to_barrier(instr, way))) for way in (False, True))
        return any(self._conflict(a, b) for a in earlier for b in later)

    def _up_to_barrier(self, instr: Instr, forwards: bool) -> Block:
        """At least the statements that can run on one side of it, with no barrier between."""
        found: Block = []
        may_skip = False
        while True:
            block, place, parent = self._places[instr]
            for each in block[place + 1 :] if forwards else reversed(block[:place]):
                if each.op == "barrier" and not may_skip:
                    return found
                may_skip |= forwards and any(inner.op in JUMPS for inner in walk([each]))
                found.append(each)
            if parent is None:
                return found
            found += [parent] * (parent.op in LOOPS)
            instr = parent

    def _conflict(self, a: Instr, b: Instr) -> bool:
        writes = a.op in WRITERS or b.op in WRITERS
        return writes and may_alias(a.ref, b.ref, self.program, self._facts)

    def _barrier(self) -> None:
        if not self.block or self.block[-1].op != "barrier":
            self.emit("barrier")
