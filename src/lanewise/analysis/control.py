"""What each `if`, `loop` and `for` can do to the code around it."""

from __future__ import annotations

from collections import defaultdict

from lanewise.ir import Block, Instr
from lanewise.ir.instructions import JUMPS, LOOPS


class ControlEffects:
    """The effects that reach out of each control instruction. The program need not be valid."""

    def __init__(self, body: Block) -> None:
        self.assigned: defaultdict[Instr, dict[Instr, None]] = defaultdict(dict)
        """The slots that are declared outside a control instruction and set inside it, in order."""
        self.jumps: defaultdict[Instr, list[Instr]] = defaultdict(list)
        """Each loop's own breaks and continues."""
        self.leaves: dict[Instr, Instr] = {}
        """For an `if` that holds a break or continue of a loop around it, that loop."""

        depth_of: dict[Instr, int] = {}
        enclosing: list[Instr] = []
        pending = [iter(body)]
        while pending:
            for instr in pending[-1]:
                if instr.op == "var":
                    depth_of[instr] = len(enclosing)
                elif instr.op == "set" and instr.args:
                    self._note_set(instr.slot, enclosing[depth_of.get(instr.slot, 0) :])
                elif instr.op in JUMPS:
                    self._note_jump(instr, enclosing)
                elif instr.blocks:
                    enclosing.append(instr)
                    pending.append(iter([inner for block in instr.blocks for inner in block]))
                    break
            else:
                pending.pop()
                del enclosing[-1:]

    def _note_set(self, slot: Instr, controls: list[Instr]) -> None:
        for control in reversed(controls):
            if slot in self.assigned[control]:
                return
            self.assigned[control][slot] = None

    def _note_jump(self, jump: Instr, enclosing: list[Instr]) -> None:
        for depth in reversed(range(len(enclosing))):
            if (loop := enclosing[depth]).op in LOOPS:
                self.jumps[loop].append(jump)
                self.leaves.update(dict.fromkeys(enclosing[depth + 1 :], loop))
                return

    def carried_slots(self) -> set[Instr]:
        """The slots whose value may pass from one iteration of a loop to the next."""
        return {slot for control, slots in self.assigned.items() if control.op in LOOPS for slot in slots}


def ends_in_jump(block: Block) -> bool:
    """Whether the block's last instruction always leaves through a break or a continue."""
    if not block:
        return False
    last = block[-1]
    return last.op in JUMPS or (last.op == "if" and all(map(ends_in_jump, last.blocks)))
