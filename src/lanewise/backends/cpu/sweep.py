"""A grid-stride loop, turned inside out.

    for each run of lanes:                          for each iteration:
        for i in range(global_id, stop, step):          for each run of lanes:
            ...                                             ...

Each run of lanes would otherwise make its own sparse trip through memory, and use a cache line of each page that it
visits. An invocation's iterations stay in order, unless none of them touches what another one writes.
"""

from __future__ import annotations

from typing import NamedTuple

from lanewise.analysis.affine import Linear, linear_forms
from lanewise.analysis.facts import Facts
from lanewise.analysis.ranges import fits, value_ranges
from lanewise.backends.cpu.body import Body
from lanewise.backends.cpu.values import Value, affine, constant
from lanewise.backends.cpu.writer import I64, Operand
from lanewise.ir import Buffer, Instr, Program, walk
from lanewise.ir.instructions import ACCESSES, JUMPS, LOOPS, PURE
from lanewise.ir.types import bool_, index
from lanewise.passes.print_records import has_records

STRIP = 8192
"""The most runs of lanes that go through the loop together. The hardware's prefetch needs long stretches."""
_LEAST_STEP = 256
"""With a constant step under this, a run of lanes makes a dense enough trip by itself."""
_MAX_LENGTH = 600
"""The body is written twice."""
_EVERYONE = constant(bool_, True)


class _Span(NamedTuple):
    """What one call does of the loop."""

    first_run: Operand
    invocations: Operand
    counter: Operand
    """Of the first invocation, in the first iteration."""
    end: Operand
    """No iteration starts with that counter here or beyond."""


class Sweep:
    """Writes a program that does not cooperate and that ends in such a loop, if `applies`."""

    def __init__(self, body: Body, program: Program, facts: Facts) -> None:
        self._body, self._out = body, body.out
        self._common: dict[Instr, None] = {}
        """What comes before the loop and is the same along a row of the grid."""
        self._own: list[Instr] = []
        for instr in program.body[:-1]:
            is_column = instr.op == "global_id" and instr.attr == 0
            is_repeatable = instr.op in PURE or instr.op in ("read", "require")
            if is_repeatable and not is_column and all(arg in self._common for arg in instr.args):
                self._common[instr] = None
            else:
                self._own.append(instr)
        self.applies = bool(program.body) and self._is_stateless(program) and self._takes_turns(program, facts)
        self.applies &= not has_records(program)  # An iteration may go to another invocation.
        self._program, self._is_disjoint = program, facts.disjoint

    def _is_stateless(self, program: Program) -> bool:
        """Whether an iteration gets nothing from the last one, but through global memory. No slot is outside it."""
        loop = program.body[-1]
        if loop.op != "for" or loop.dtype is not index or not all(instr.op in PURE for instr in self._own):
            return False
        inside = list(walk(loop.blocks[0]))
        is_simple = len(inside) <= _MAX_LENGTH and not any(instr.op in JUMPS or instr.op in LOOPS for instr in inside)
        return is_simple and {instr.ref.space for instr in walk(program.body) if instr.op in ACCESSES} == {"global"}

    def _takes_turns(self, program: Program, facts: Facts) -> bool:
        start, stop, step = program.body[-1].args
        if stop not in self._common or step not in self._common:
            return False
        terms, ranges = linear_forms(program)[start].terms, value_ranges(program, facts)
        own = [(term.op, term.attr, factor) for term, factor in terms.items() if term not in self._common]
        never_wraps = fits((2 * ranges[start][0], 2 * ranges[start][1]), index)
        return own == [("global_id", 0, 1)] and never_wraps and ranges[step][0] > 0 and ranges[step][1] >= _LEAST_STEP

    def _is_unordered(self) -> bool:
        """Whether each iteration keeps to an element of its own, in each array that is written."""
        forms, loop = linear_forms(self._program), self._program.body[-1]
        places: dict[Buffer, Linear] = {}
        for instr in walk(self._program.body):
            if instr.op in ACCESSES and instr.ref.access != "read":
                form = forms[instr.args[0]]
                own = [term for term in form.terms.items() if term[0] not in self._common]
                if own != [(loop, 1)] or places.setdefault(instr.ref, form) != form:
                    return False
        return self._is_disjoint

    def run(self, first: Operand, last: Operand) -> None:
        """For a row's runs of lanes from `first` up to `last`, which are at most `STRIP`."""
        body, out, inputs, width = self._body, self._out, self._body.inputs, self._body.simd.width
        loop, inputs.column = self._program.body[-1], out.binary("mul", first, width)
        body.run([*self._common, *self._own], _EVERYONE)
        start, stop, step = (body.values[arg] for arg in loop.args)
        assert start.is_affine and stop.is_uniform and step.is_uniform
        end = out.intrinsic("smin", out.binary("mul", last, width), inputs.grid[0])
        span = _Span(first, out.binary("sub", end, out.binary("mul", first, width)), start.base, stop.base)
        if self._is_unordered():
            span = self._share_iterations(first, last, span, step.base)
        cursor, head, done = out.alloca(I64, "cursor"), out.fresh("sweep"), out.fresh("end")
        out.store(span.counter, cursor)
        out.require(out.compare("slt", span.counter, span.end), done)

        out.begin(head)
        counter = out.load(I64, cursor)
        lanes = out.intrinsic("umin", out.binary("sub", stop.base, counter), span.invocations)
        whole = out.binary("udiv", lanes, width)

        def iteration(run: Operand, mask: Value) -> None:
            inputs.column = out.binary("mul", out.binary("add", span.first_run, run), width)
            body.values[loop] = affine(index, out.binary("add", counter, out.binary("mul", run, width)), 1)
            body.run([*self._own, *loop.blocks[0]], mask)

        with out.when(out.compare("ne", whole, 0)), out.count(I64.constant(0), whole, "units") as run:
            iteration(run, _EVERYONE)
        with out.when(out.compare("ne", rest := out.binary("urem", lanes, width), 0)):
            iteration(whole, inputs.lanes_below(I64.constant(0), rest))
        inputs.exits.poll(loop, out.binary("add", whole, 1))
        out.store(out.binary("add", counter, step.base), cursor)
        out.branch(out.compare("ugt", out.binary("sub", span.end, counter), step.base), head, done)
        out.begin(done)

    def _share_iterations(self, first: Operand, last: Operand, span: _Span, step: Operand) -> _Span:
        """If there are more iterations than runs of lanes, take a share of the iterations, for all of the lanes.

        A thread then has one long stretch of memory, in place of many short ones between those of the others.
        """
        out, grid, width = self._out, self._body.inputs.grid[0], self._body.simd.width
        origin = out.binary("sub", span.counter, out.binary("mul", first, width))
        length = out.binary("sub", span.end, origin)
        trips = out.binary("add", out.binary("udiv", out.binary("sub", length, 1), step), 1)
        runs = out.binary("udiv", out.binary("add", grid, width - 1), width)
        each, extra = out.binary("udiv", trips, runs), out.binary("urem", trips, runs)

        def counter(run: Operand) -> Operand:
            trip = out.binary("add", out.binary("mul", each, run), out.intrinsic("umin", run, extra))
            return out.binary("add", origin, out.binary("mul", trip, step))

        end = out.select(out.compare("eq", last, runs), span.end, counter(last))
        shared = _Span(I64.constant(0), grid, counter(first), end)
        pays = out.both(out.compare("slt", origin, span.end), out.compare("ne", each, 0))
        return _Span(*(out.select(pays, *pair) for pair in zip(shared, span, strict=True)))
