"""From a kernel to its adjoint."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from lanewise.autodiff.reverse import tapes
from lanewise.autodiff.reverse.activity import ADDITIONS, Place, active_places, refusal, spelling
from lanewise.autodiff.reverse.forwarding import forwarded, without_products
from lanewise.autodiff.reverse.hoisting import with_fewer_loads
from lanewise.autodiff.reverse.interface import Finished, Interface
from lanewise.autodiff.reverse.memory import Request, Sum
from lanewise.autodiff.reverse.replay import LOST
from lanewise.autodiff.reverse.structure import Primal, tidied
from lanewise.autodiff.reverse.sweep import Sweep
from lanewise.ir import Buffer, Instr, Program, cooperates, limits, walk
from lanewise.ir.instructions import LOADS, UPDATES, WRITERS


class Adjoint(NamedTuple):
    kernel: Finished
    moved: frozenset[int]
    """The wanted operands that have a gradient."""
    sums: Sequence[Sum]
    """What each row of the partial sums is the gradient of."""
    recorder: Finished | None
    """What writes its tapes, if it has any."""
    by_groups: bool
    """Whether a batch must be whole workgroups."""


def adjoint(primal: Primal, request: Request, keeps_marks: bool = False) -> Adjoint | None:
    """None if no gradient reaches a wanted operand. With marks, it cannot run, but can be differentiated in turn."""

    def activity(program: Program) -> set[Place]:
        wanted, given = ([x for x, k in primal.operands.items() if k in each] for each in request[:2])
        return active_places(program, wanted, given)

    if not (active := activity(primal.program)):
        return None
    _require_own_products(primal.program, active, request.owned)
    program, answered = forwarded(without_products(primal.program, active))
    program = with_fewer_loads(program)
    local, taped = {array for array in program.arrays if array.space == "local"}, set[Instr]()
    interface, by_groups = Interface(primal), cooperates(program)
    while True:
        source, origins = tapes.replaying(program, taped, interface, by_groups) if taped else (program, {})
        active = activity(source)
        result, sums = Sweep(source, interface, request, active, answered, local, keeps_marks).run()
        result = tidied(result)
        lost = [origins.get(instr.attr, instr.attr) for instr in walk(result.body) if instr.op == LOST]
        _require_no_atomics(program, lost)
        if local and _local_bytes(result.arrays) > limits.LOCAL_BYTES:  # With its checkpoints.
            local.remove(max((array for array in program.arrays if array in local), key=lambda x: _local_bytes([x])))
        elif taped.issuperset(lost):
            break
        taped.update(lost)
    recorder = None
    if taped:
        recording = tapes.recorder(program, taped, interface, by_groups)
        _require_no_atomics(program, [arg for x in walk(recording.body) for arg in x.args if arg.op in WRITERS])
        recorder = interface.finish(recording, f"{program.name}_again")
    moved = frozenset(k for x, k in primal.operands.items() if k in request.wanted and x in active)
    return Adjoint(interface.finish(result, f"{program.name}_backward"), moved, sums, recorder, by_groups)


def _local_bytes(arrays: Collection[Buffer]) -> int:
    return sum(array.size * array.dtype.itemsize for array in arrays if array.space == "local")


def _require_no_atomics(program: Program, needed: Sequence[Instr]) -> None:
    for instr in needed:
        if instr.op not in LOADS:
            what = f"its gradient needs the value that {spelling(instr)} returns, which differs from run to run"
            fix = "store that value in a launch of its own, and pass the array to this one."
            raise refusal(program, instr, what, fix)


def _require_own_products(program: Program, active: Collection[Place], owned: Collection[Buffer]) -> None:
    """Where barriers share an array out, nothing would show at run time that an element has several updates at once."""
    instrs = list(walk(program.body))
    has_barriers = any(instr.op == "barrier" for instr in instrs)
    for instr in instrs:
        if instr.op in UPDATES and instr.op not in ADDITIONS and instr.ref in active and instr.ref not in owned:
            if has_barriers or instr.ref.space == "shared":
                what = f"several invocations may multiply or divide one element of `{instr.ref.name}`"
                raise refusal(program, instr, what, "write `x[k] = x[k] * v` if only one does, or add logarithms.")
