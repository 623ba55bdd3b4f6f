"""A second copy of the body for the runs of lanes that are away from every edge.

One test before it decides the bounds tests and guards, so it has no masks and no branches for them. What is the
same along a row of the grid, tests included, is computed once for the row.
"""

from __future__ import annotations

from lanewise.analysis.affine import linear_forms
from lanewise.analysis.lanes import Lanes
from lanewise.backends.cpu.body import Body
from lanewise.backends.cpu.memory import Access
from lanewise.backends.cpu.values import Value, constant
from lanewise.backends.cpu.writer import NO, YES, Operand
from lanewise.ir import Instr, Program, walk
from lanewise.ir.instructions import LOOPS
from lanewise.ir.types import bool_
from lanewise.passes.expectations import Expectations

_MAX_LENGTH = 400
"""A longer body hides the cost of its tests, and takes too long to compile twice."""
_FEW_TESTS = 4
_EVERYONE = constant(bool_, True)


class Interior:
    """Writes the body of a program that does not cooperate, twice if that pays."""

    def __init__(self, body: Body, program: Program) -> None:
        self._body, self._out, self._block = body, body.out, program.body
        self._expected = expected = Expectations(program, body.lanes)
        instrs = list(walk(program.body))
        has_guard = any(expected.arm(instr) is not None for instr in instrs)
        is_short = len(instrs) <= _MAX_LENGTH and not any(instr.op in LOOPS for instr in instrs)
        self._pays = is_short and (has_guard or len(expected.tests) > _FEW_TESTS)
        self._of_row: dict[Instr, None] = {}
        for instr in instrs if self._pays else ():
            is_column = instr.op == "global_id" and instr.attr == 0
            if instr in expected.early and not is_column and all(arg in self._of_row for arg in instr.args):
                self._of_row[instr] = None
        self._streams = _streams(program, expected, body.lanes) if self._pays else []
        self._known: dict[Instr, Value] = {}
        self._is_inner_row = YES

    def start_row(self) -> None:
        self._body.run(list(self._of_row), _EVERYONE)
        self._known = {instr: self._body.values[instr] for instr in self._of_row}
        self._is_inner_row = self._expect([test for test in self._expected.tests if test in self._of_row])

    def run(self, launched: Value) -> None:
        body, out = self._body, self._out
        if not self._pays:
            body.run(self._block, launched)
            return
        edge, end = out.fresh("edge"), out.fresh("end")
        body.run(self._expected.code_for(self._expected.tests), _EVERYONE, self._known)
        is_inner = self._expect([test for test in self._expected.tests if test not in self._of_row])
        out.require(out.both(self._is_inner_row, launched.holds, is_inner), edge, likely=True)
        body.run(self._block, _EVERYONE, self._known)
        body.run(self._expected.code_for(read.offset for read in self._streams), _EVERYONE, self._known)
        for read in self._streams:
            Access(body.simd, body.inputs.array(read.ref), body.values[read.offset], _EVERYONE, _EVERYONE).prefetch()
        out.jump(end)
        out.begin(edge)
        body.run(self._block, launched)
        out.begin(end)

    def _expect(self, tests: list[Instr]) -> Operand:
        """Take as known those of `tests` that a scalar can decide, and give the flag that says that they hold."""
        out, flags = self._out, []
        for test in tests:
            value, outcome = self._body.values[test], self._expected.tests[test]
            flag = value.holds if outcome else out.both(value.when, out.negate(value.base))
            if flag != NO:
                flags.append(flag)
                self._known[test] = constant(bool_, outcome)
        return out.both(*flags)


def _streams(program: Program, expected: Expectations, lanes: Lanes) -> list[Instr]:
    """A read for each row of memory that the lanes move along. The hardware is slow to follow several at once."""
    forms = linear_forms(program)
    rows = {
        (instr.ref, frozenset(forms[offset].terms.items())): instr
        for instr in walk(program.body)
        if instr.op == "read" and instr.ref.space == "global"
        if (offset := instr.offset) in expected.early and lanes.stride(offset) == 1
    }
    return list(rows.values())
