"""Drop whatever no error and no write to an argument depends on: values, slots, branches, loops, arrays and prints."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from lanewise.analysis.control import ControlEffects
from lanewise.ir import Block, Buffer, Instr, Program, walk
from lanewise.ir.instructions import READERS, WRITERS, Effect, Stage, in_stage, with_effect
from lanewise.ir.rewrite import Rewriter

_ALWAYS_LIVE = (with_effect(Effect.ORDERS | Effect.FAILS | Effect.OUTSIDE) & in_stage(Stage.LOWERED)) - WRITERS


def remove_dead_code(program: Program) -> Program:
    instrs = list(walk(program.body))
    effects = (i for i in instrs if i.op in _ALWAYS_LIVE or (i.op in WRITERS and i.ref.space == "global"))
    live = needed_by(effects, program)
    is_all_used = len(live) == len(instrs) and {instr.ref for instr in live}.issuperset(program.arrays)
    return program if is_all_used else _Sweeper(program, live).run()


def sliced(program: Program, roots: Iterable[Instr]) -> Program:
    """A program of only these instructions, and what they need."""
    return _Sweeper(program, needed_by(roots, program)).run()


def needed_by(roots: Iterable[Instr], program: Program) -> set[Instr]:
    """These instructions, and all that decides whether they run and what they get, but for writes to arguments."""
    pending = list(roots)
    parent: dict[Instr, Instr] = {}
    # What comes to matter once a slot or an array is read, or a loop or a map has a use: its writes, jumps or yield.
    needs: defaultdict[Instr | Buffer, list[Instr]] = defaultdict(list)
    for instr in walk(program.body):
        if instr.op in WRITERS and instr.ref.space != "global":
            needs[instr.ref].append(instr)
        elif instr.op == "set":
            needs[instr.slot].append(instr)
        elif instr.op == "tile_map":
            needs[instr].append(instr.blocks[0][-1])
        for block in instr.blocks:
            parent.update(dict.fromkeys(block, instr))
    for loop, jumps in ControlEffects(program.body).jumps.items():
        needs[loop] = jumps

    live: set[Instr] = set()
    while pending:
        if (instr := pending.pop()) not in live:
            live.add(instr)
            pending += instr.args
            pending += needs.pop(instr.ref if instr.op in READERS else instr, ())
            if instr in parent:
                pending.append(parent[instr])
    return live


class _Sweeper(Rewriter):
    def __init__(self, program: Program, live: set[Instr]) -> None:
        super().__init__(program)
        self._live, used = live, {instr.ref for instr in live}
        self.arrays = [array for array in program.arrays if array in used]

    def visit(self, block: Block) -> None:
        super().visit([instr for instr in block if instr in self._live])
