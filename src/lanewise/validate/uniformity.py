"""Every invocation of a workgroup must reach a barrier or a collective together, and agree on what makes a tile."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from lanewise.analysis.lanes import Lanes, across_workgroup
from lanewise.errors import Diagnostic
from lanewise.ir import Block, DType, Instr, Program, walk
from lanewise.ir.instructions import COLLECTIVES, JUMPS, LOOPS, TILE_OPS
from lanewise.validate.codes import fault


def uniformity_faults(program: Program, types: Mapping[Instr, DType | None]) -> list[Diagnostic]:
    """`types` has None for a poisoned value, which is blamed for nothing more."""
    if not any(instr.op in COLLECTIVES for instr in walk(program.body)):
        return []
    lanes = across_workgroup(program)
    faults: list[Diagnostic] = []
    for control in _outermost_divergent(program.body, lanes):
        collectives = [instr for instr in walk([control]) if instr.op in COLLECTIVES]
        cause = _cause(control, lanes) if collectives else None
        if cause is not None and all(types.get(arg) for arg in cause.args):
            faults += (_diagnostic(collective, control, cause) for collective in collectives)
    return faults or list(_varying_operands(program, lanes, types))[:1]


def _varying_operands(program: Program, lanes: Lanes, types: Mapping[Instr, DType | None]) -> Iterator[Diagnostic]:
    for instr in walk(program.body):
        if instr.op in TILE_OPS and instr.op in COLLECTIVES:
            own = dict.fromkeys(walk([instr]))
            if any(arg not in own and types.get(arg) and lanes.stride(arg) != 0 for each in own for arg in each.args):
                message = "A tile belongs to the whole workgroup, but this uses a value that may differ within it."
                fix = (
                    "go by `lw.group_id`, and not `lw.global_id` or `lw.local_id`. "
                    "If all invocations have the same value, say so with `lw.group_broadcast`."
                )
                yield fault("varying-operand", instr.site, message, fix)


def _outermost_divergent(block: Block, lanes: Lanes) -> Iterator[Instr]:
    for instr in block:
        if instr in lanes.divergent:
            yield instr
        else:
            for inner in instr.blocks:
                yield from _outermost_divergent(inner, lanes)


def _cause(control: Instr, lanes: Lanes) -> Instr:
    """The instruction whose operands make invocations part ways at `control`."""
    if control.op in LOOPS and not _varies(control, lanes):
        return _varying_exit(control.blocks[0], lanes, None) or control
    return control


def _varies(control: Instr, lanes: Lanes) -> bool:
    return any(lanes.stride(arg) != 0 for arg in control.args)


def _varying_exit(block: Block, lanes: Lanes, guard: Instr | None) -> Instr | None:
    """The first `if` in a loop's body that lets only some invocations break or continue."""
    for instr in block:
        if instr.op in JUMPS:
            return guard
        if instr.op == "if":
            inner_guard = guard or (instr if _varies(instr, lanes) else None)
            for arm in instr.blocks:
                if found := _varying_exit(arm, lanes, inner_guard):
                    return found
    return None


def _diagnostic(collective: Instr, control: Instr, cause: Instr) -> Diagnostic:
    site = cause.site
    line = f"line {site.line}" if site.file == collective.site.file else f"{site.file}:{site.line}"
    if cause is not control:
        reason = f"the condition at {line} lets some of them break, continue or return early"
        fix = "let every invocation carry on to it, and put only the other work under the condition."
    elif cause.op == "if":
        reason = f"the condition at {line} may differ between them"
        fix = "move it out of the branch and ahead of any return, or use a condition that the workgroup shares."
    else:
        reason = f"the loop at {line} may run a different number of times for each"
        fix = "loop over a range that the whole workgroup shares, and guard the other work with an if."
    what = "operation on tiles" if collective.op in TILE_OPS else f"`{collective.op}`"
    message = f"Every invocation of a workgroup must reach this {what}, but {reason}."
    return fault("divergent-collective", collective.site, message, fix)
