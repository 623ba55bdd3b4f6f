"""A second copy of the body for the columns that are away from every edge.

Its bounds tests and guards are solved for the column beforehand, so it has no tests and no masks. What is the same
along a row of the grid is computed once for the row. An edge of a few columns goes through a third, scalar copy.
"""

from __future__ import annotations

from lanewise.analysis.affine import linear_forms
from lanewise.analysis.facts import SHORT_ROW, Facts
from lanewise.analysis.lanes import Lanes, across_run
from lanewise.backends.cpu.body import Body
from lanewise.backends.cpu.columns import Columns
from lanewise.backends.cpu.memory import Access
from lanewise.backends.cpu.values import Value, constant
from lanewise.backends.cpu.writer import I64, Operand
from lanewise.ir import Instr, Program, walk
from lanewise.ir.instructions import ACCESSES, ATOMICS, LOOPS, READERS, WRITERS
from lanewise.ir.types import bool_
from lanewise.passes.expectations import Expectations
from lanewise.passes.identities import OPPOSITES
from lanewise.passes.print_records import has_records

_MAX_LENGTH = 400
"""A longer body hides the cost of its tests, and takes too long to compile twice."""
_MAX_SCALAR_LENGTH = 200
_FEW_TESTS = 4
_FEW_READS = 6
_FEW_COLUMNS = 4
_EVERYONE = constant(bool_, True)


class Interior:
    """Writes the rows of a program that does not cooperate, with more copies of its body if that pays."""

    def __init__(self, body: Body, program: Program, facts: Facts) -> None:
        self._body, self._out, self._inputs, self._block = body, body.out, body.inputs, program.body
        self._width, instrs = body.simd.width, list(walk(program.body))
        # Otherwise each would ask whether all lanes are active.
        strides = [body.lanes.stride(instr.offset) for instr in instrs if instr.op == "read"]
        reads_much, reads_points = (sum(each in wanted for each in strides) > _FEW_READS for wanted in ([1], [2, 3, 4]))
        longest = _MAX_LENGTH * (1 + (reads_much or reads_points))
        self._pays = len(instrs) <= longest and not any(instr.op in LOOPS for instr in instrs)
        self._pays &= not has_records(program)  # The copies may run an invocation more than once.
        if not self._pays:
            return
        # With an odd width nothing follows from where a run starts, so these strides hold along a whole row.
        self._lanes = lanes = across_run(program, facts, self._width + 1)
        self._expected = expected = Expectations(program, lanes)
        accesses = [instr for instr in instrs if instr.op in ACCESSES]
        has_guard = any(expected.arm(instr) is not None for instr in instrs)
        has_atomics = any(instr.op in ATOMICS for instr in accesses)
        scatters = any(instr.op in ATOMICS and lanes.stride(instr.offset) is None for instr in accesses)
        # A checked access keeps its test only where it is meant to go outside.
        skips = program.bounds == "checked" and any(instr.allowed in expected.outcomes for instr in accesses)
        has_edges = has_guard or skips
        self._pays = has_edges or scatters or reads_much or len(expected.tests) > _FEW_TESTS
        if not self._pays:
            return
        self._of_row, self._alike_in_rows = self._independent_of((0,)), self._independent_of((1, 2))
        layouts = facts.by_buffer(program)
        # Lanes that go one by one fill the processor's window, and so keep it from reading ahead.
        self._streams = [read for read in _streams(program, expected, lanes) if scatters or layouts[read.ref].huge]

        same_strides = all(lanes.stride(instr) == body.lanes.stride(instr) for instr in instrs)
        self._starts_anywhere = same_strides and not self._inputs.streamed
        read, written = ({each.ref for each in accesses if each.op in ops} for ops in (READERS, WRITERS))
        is_repeatable = facts.disjoint and all(array.space == "local" for array in read & written)
        self._overlaps = self._starts_anywhere and is_repeatable
        """Whether the last run may go over some columns again, so as to be whole."""
        is_simple = len(instrs) <= _MAX_SCALAR_LENGTH and not program.arrays and not has_atomics
        self._scalar = Body(body.simd, body.inputs, program, facts, is_scalar=True) if has_edges and is_simple else None

    def _independent_of(self, axes: tuple[int, ...]) -> dict[Instr, None]:
        found: dict[Instr, None] = {}
        for instr in walk(self._block):
            is_position = instr.op == "global_id" and instr.attr in axes
            if instr in self._expected.early and not is_position and all(arg in found for arg in instr.args):
                found[instr] = None
        return found

    def savings(self) -> dict[Instr, int]:
        """What `cost` overstates: positions and tests take no time here, and a dense access takes little."""
        if not self._pays:
            return {}
        dense = (instr for instr in walk(self._block) if instr.op in ACCESSES and instr.op not in ATOMICS)
        free = (*self._expected.early, *(instr for instr in walk(self._block) if instr.op == "require"))
        saved = {instr: -9 for instr in dense if self._lanes.stride(instr.offset) in (0, 1)}
        return saved | {instr: -1 for instr in free if instr.args}

    def start(self) -> None:
        """Solve the tests that are the same in every row. Call it before the first row."""
        if self._pays:
            tests = [test for test in self._expected.tests if test in self._alike_in_rows]
            self._of_every_row = self._solve(Columns.below(self._out, self._inputs.grid[0]), tests, {})

    def run(self, first: Operand, last: Operand) -> None:
        """For a row's runs of lanes from `first` up to `last`."""
        body, out, width = self._body, self._out, self._width
        stop = out.intrinsic("smin", out.binary("mul", last, width), self._inputs.grid[0])
        row = Columns(out.binary("mul", first, width), stop)
        if not self._pays:
            self._masked(row)
            return
        body.run(list(self._of_row), _EVERYONE)
        known = {instr: body.values[instr] for instr in self._of_row}
        tests = [test for test in self._expected.tests if test not in self._alike_in_rows]
        inner = self._in_runs(self._solve(self._of_every_row, tests, known).within(out, row), row.stop)

        # The edge's code is written once, for both sides.
        start, edge, end = out.alloca(I64, "edge_start"), out.fresh("edge"), out.fresh("end")
        until = out.alloca(I64, "edge_stop")
        out.store(row.start, start)
        out.store(inner.start, until)
        out.begin(edge)
        side = Columns(out.load(I64, start), out.load(I64, until))
        with out.when(out.compare("ne", *side)):
            self._edge(side, known)
        out.require(out.compare("ne", side.stop, row.stop), end)
        self._inner(inner, known | {test: constant(bool_, outcome) for test, outcome in self._expected.tests.items()})
        out.store(inner.stop, start)
        out.store(row.stop, until)
        out.jump(edge)
        out.begin(end)

    def _solve(self, columns: Columns, tests: list[Instr], known: dict[Instr, Value]) -> Columns:
        body, out = self._body, self._out
        compared = [test for test in tests if self._lanes.stride(test) != 0]
        uniform = [test for test in tests if test not in compared]
        self._inputs.column = I64.constant(0)
        body.run(self._expected.code_for([*uniform, *(a for test in compared for a in test.args)]), _EVERYONE, known)
        flags = [out.compare("eq", body.values[test].base, self._expected.tests[test]) for test in uniform]
        ops = {test: test.op if self._expected.tests[test] else OPPOSITES[test.op] for test in compared}
        for test in sorted(compared, key=lambda test: ops[test] == "ne"):
            columns = columns.where(out, ops[test], *(body.values[arg] for arg in test.args))
        return columns.only_if(out, out.both(*flags))

    def _in_runs(self, columns: Columns, otherwise: Operand) -> Columns:
        """As many as whole runs can take. If that is none, both ends are `otherwise`."""
        out = self._out
        # Where there are none, the ends may be anything.
        start = out.intrinsic("smin", columns.start, otherwise)
        stop = out.intrinsic("smax", columns.stop, I64.constant(0))
        if not self._starts_anywhere:
            start = out.binary("and", out.binary("add", start, self._width - 1), -self._width)
        length = out.binary("sub", stop, start)
        if not self._overlaps:
            stop = out.binary("add", start, out.binary("and", length, -self._width))
        has_run = out.compare("sge", length, self._width)
        return Columns(out.select(has_run, start, otherwise), out.select(has_run, stop, otherwise))

    def _inner(self, columns: Columns, known: dict[Instr, Value]) -> None:
        body, out, inputs = self._body, self._out, self._inputs
        last = out.binary("sub", columns.stop, self._width)
        with out.count_to(columns.start, last, "interior", self._width) as inputs.column:
            body.run(self._block, _EVERYONE, known)
            body.run(self._expected.code_for(read.offset for read in self._streams), _EVERYONE, known)
            for read in self._streams:
                Access(body.simd, inputs.array(read.ref), body.values[read.offset], _EVERYONE, _EVERYONE).prefetch()

    def _edge(self, columns: Columns, known: dict[Instr, Value]) -> None:
        def one_by_one() -> None:
            assert self._scalar is not None
            with self._out.count(*columns, "columns") as self._inputs.column:
                self._scalar.run(self._block, _EVERYONE, known)

        if self._scalar is None:
            self._masked(columns)
        else:
            is_few = self._out.compare("sle", self._out.binary("sub", columns.stop, columns.start), _FEW_COLUMNS)
            self._body.simd.choose(is_few, one_by_one, lambda: self._masked(columns))

    def _masked(self, columns: Columns) -> None:
        out, inputs, width = self._out, self._inputs, self._width
        length = out.binary("and", out.binary("add", out.binary("sub", columns.stop, columns.start), width - 1), -width)
        with out.count(columns.start, out.binary("add", columns.start, length), "units", width) as inputs.column:
            self._body.run(self._block, inputs.lanes_below(inputs.column, columns.stop))


def _streams(program: Program, expected: Expectations, lanes: Lanes) -> list[Instr]:
    """A read for each row of memory that the lanes move along. The hardware is slow to follow several at once."""
    forms = linear_forms(program)
    rows = {
        (instr.ref, frozenset(forms[offset].terms.items())): instr
        for instr in walk(program.body)
        if instr.op == "read" and instr.ref.space == "global"
        if (offset := instr.offset) in expected.early and 1 <= (lanes.stride(offset) or 0) <= SHORT_ROW
    }
    return list(rows.values())
