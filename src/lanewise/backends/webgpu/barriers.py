"""What WGSL must be told about a program's barriers and the control flow around them."""

from __future__ import annotations

from collections.abc import Container

from lanewise.analysis.control import ControlEffects
from lanewise.analysis.lanes import across_workgroup
from lanewise.ir import Instr, Program, cooperates, walk
from lanewise.ir.instructions import COLLECTIVES, LOOPS


def steering(program: Program) -> dict[Instr, set[Instr]]:
    """The operands that decide whether a barrier is reached, and that WGSL cannot see to be uniform.

    The validator has shown that they are. But by now a reduction's result is a load from workgroup memory.
    """
    if not cooperates(program):
        return {}
    controls = [instr for instr in walk(program.body) if instr.blocks]
    meeting = {control for control in controls if any(instr.op in COLLECTIVES for instr in walk([control]))}
    if not meeting:
        return {}
    lanes, leaves = across_workgroup(program), ControlEffects(program.body).leaves
    return {
        control: {arg for arg in control.args if lanes.stride(arg) != 0}
        for control in controls
        if control in meeting or leaves.get(control) in meeting
    }


def after_accesses(program: Program, arrays: Container[object]) -> set[Instr]:
    """The barriers before which one of these arrays may have been accessed. Only they pay to order storage."""
    found, accessed = set(), False
    for instr in walk(program.body):
        accessed = accessed or any(
            each.ref in arrays and each.args for each in (walk([instr]) if instr.op in LOOPS else [instr])
        )
        if accessed and instr.op == "barrier":
            found.add(instr)
    return found
