"""The ways out of a kernel before its end: a `require` that fails, and a signal whose handler raises.

To notice signals, a loop that may be long counts down a budget, and calls the pool's `poll` whenever that is spent.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lanewise.analysis.facts import Facts
from lanewise.backends.cpu.operate import both, operate
from lanewise.backends.cpu.status import State, Word
from lanewise.backends.cpu.status_code import call_poll, claim, word
from lanewise.backends.cpu.turnstile import Turnstile
from lanewise.backends.cpu.values import Simd, Value
from lanewise.backends.cpu.writer import I64, NO, PTR, YES, Operand, Writer
from lanewise.ir import Block, Instr, Program, walk
from lanewise.ir.instructions import ACCESSES, ATOMICS, LOOPS
from lanewise.ir.types import bool_
from lanewise.passes.induction import ENDLESS
from lanewise.passes.print_records import has_records

BLOCK = Operand(PTR, "%block")
BUDGET = 1 << 22
"""In cycles, roughly. Cache misses can make it a hundred times as long, which is still a fraction of a second."""


def cost(block: Block, unknown_trips: int | None = None, extra: Mapping[Instr, int] | None = None) -> int | None:
    """Roughly the cycles that a run of lanes takes. None if a loop's length is unknown, and none is given for it."""
    total = 1
    for instr in block:
        inner = [cost(arm, unknown_trips, extra) for arm in instr.blocks]
        trips = _trips(instr) if instr.op in LOOPS else 1
        if None in inner or (trips := unknown_trips if trips is None else trips) is None:
            return None
        own = 100 if instr.op in ATOMICS else 10 if instr.op in ACCESSES else int(bool(instr.args))
        total += own + (extra or {}).get(instr, 0) + trips * sum(each or 0 for each in inner)
    return total


def _trips(loop: Instr) -> int | None:
    bounds = [arg.constant for arg in loop.args]
    if loop.op == "loop" or None in bounds or bounds[1] == ENDLESS:
        return None
    start, stop, step = bounds
    return int(max(-((start - stop) // step), 0)) if step else 0


class Exits:
    def __init__(self, simd: Simd, program: Program, facts: Facts) -> None:
        self._simd, self._out, self._is_trusted = simd, simd.out, program.bounds != "checked"
        self._width = max((len(instr.args) - 1 for instr in walk(program.body) if instr.op == "require"), default=0)
        self.header_words = Word.DETAILS + self._width + has_records(program)
        self.polls = False
        self._budget = self._out.alloca(I64, "budget")
        self._out.store(I64.constant(BUDGET), self._budget)
        self.turnstile = Turnstile(simd.out, BLOCK, program, facts)

    def print_log(self) -> Operand:
        return self._out.load(PTR, word(self._out, BLOCK, self.header_words - 1))

    def require(self, allowed: Value, mask: Value, details: Sequence[Value]) -> None:
        """Go to `leave`, unless each lane of `mask` is allowed. `details` are noted for the first that is not."""
        simd, out = self._simd, self._out
        passed, doubt, failed = out.fresh("passed"), out.fresh("doubt"), out.fresh("failed")
        if allowed.holds == YES:
            return
        if allowed.holds != NO:
            out.branch(allowed.holds, passed, doubt, likely=True)
            out.begin(doubt)
        refused = mask
        if not allowed.is_uniform:
            refused = both(simd, mask, operate(simd, "logical_not", bool_, allowed))
            out.branch(out.negate(simd.any(simd.vector(refused))), passed, failed, likely=True)
            out.begin(failed)
        words = [simd.pick(value, refused) for value in details] + [I64.constant(0)] * (self._width - len(details))
        out.do(f"call void @fail({BLOCK}, {', '.join(map(str, words))})")
        out.jump("leave")
        out.begin(passed)

    def poll(self, loop: Instr, runs: Operand | None = None) -> None:
        """At the end of an iteration, which one run of lanes made, or else `runs` of them.

        An exit at its start would keep LLVM from hoisting what follows out of the loop.
        """
        (body,), out = loop.blocks, self._out
        if runs is None and (whole := cost([loop])) is not None and whole <= BUDGET:
            return
        # The library's loops over memory end with their arrays. Any other may be from a user's function.
        if self._is_trusted and any(instr.op in ACCESSES and instr.ref.space != "local" for instr in walk(body)):
            return
        self.polls = True
        each = min(cost(body, 1) or 1, BUDGET)
        left = out.binary("sub", out.load(I64, self._budget), each if runs is None else out.binary("mul", runs, each))
        out.store(left, self._budget)
        carry_on, spent = out.fresh("then"), out.fresh("spent")
        out.branch(out.compare("sge", left, 0), carry_on, spent, likely=True)
        out.begin(spent)
        out.store(I64.constant(BUDGET), self._budget)
        with self.turnstile.outside():
            must_stop = call_poll(out, BLOCK)
        out.branch(must_stop, "leave", carry_on)
        out.begin(carry_on)

    def functions(self) -> str:
        """What `require` calls. A block that they all shared would make LLVM take quadratic time."""
        if not self._width:
            return ""
        out, details = Writer(), [Operand(I64, f"%detail{k}") for k in range(self._width)]
        with out.when(claim(out, BLOCK, State.FAILED)):
            for k, detail in enumerate(details):
                out.store(detail, word(out, BLOCK, Word.DETAILS + k))
        return out.finish(f"define internal void @fail({BLOCK}, {', '.join(map(str, details))}) cold noinline nounwind")
