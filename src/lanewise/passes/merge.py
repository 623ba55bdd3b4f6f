"""Merge one invocation's accesses at consecutive offsets into vector accesses.

The result has three instructions that only a backend's printer needs to know:

    read_run(offset, whole, allowed..., other...) [Run] {Buffer}      a read of each of `count` elements
    element(run) [position]                                          what one of them gave
    write_run(offset, whole, allowed..., x...) [Run] {Buffer}

`whole` is true when every `allowed` is. The run is then one access, if its address is a multiple of its size.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from lanewise.analysis.facts import ALIGNMENT, Facts
from lanewise.ir import Block, Buffer, Instr, Program, walk
from lanewise.ir.instructions import ACCESSES, FENCES, JUMPS, LOOPS, PURE
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import bool_
from lanewise.passes.addressing import parts_of_tests
from lanewise.passes.offsets import Offsets

_LEAST_BYTES = 4
_RUNS_IN_FLIGHT = 16
"""How many reads of runs are issued together, ahead of the first one's use."""
_NEAR = 1 << 16


@dataclass(frozen=True)
class Run:
    count: int
    aligned: bool
    """Whether the address is proved to be a multiple of the run's size. If not, it must be tested."""


Cut = Callable[[dict[int, Instr]], Iterator[tuple[tuple[Instr, ...], Run]]]
"""From accesses by the constant parts of their offsets, to the runs among them."""


def merge_accesses(program: Program, facts: Facts) -> Program:
    return _Merger(program, facts).run()


@dataclass(eq=False)
class _Group:
    """Accesses that may happen at one place: reads at that of the first, and writes at that of the last."""

    start: int
    earliest: int
    """The last position that no read of this array may cross."""
    members: dict[int, Instr] = field(default_factory=dict)
    """By the constant part of the offset."""


class _Merged(NamedTuple):
    members: tuple[Instr, ...]
    run: Run
    earliest: int


class BlockPlan:
    """The runs of one block, by the position of the instruction before which each is written."""

    def __init__(self, block: Block, offsets: Offsets, disjoint: bool, cut: Cut | None = None) -> None:
        """With `cut`, each run stays at one of its members."""
        self._cut = cut or self._runs_of
        self.runs: dict[int, list[_Merged]] = {}
        self.repeats: dict[Instr, Instr] = {}
        """For a read, an earlier one that gave the same value."""
        self._offsets, self._disjoint = offsets, disjoint
        self._position = {instr: position for position, instr in enumerate(block)}
        self._ready: dict[Instr, int] = {}
        """For a value of this block, the last instruction that it needs and that cannot be moved."""
        self._open: dict[Buffer | None, dict[tuple[str, Buffer, Hashable], _Group]] = {}
        self._last_write: dict[Buffer | None, int] = {}
        self._last_fence = -1
        for position, instr in enumerate(block):
            needs = max((self._ready.get(arg, -1) for arg in instr.args), default=-1)
            self._ready[instr] = needs if instr.op in PURE else position
            if instr.op in ("read", "write") and instr.ref.space != "local":
                self._add(instr, position, needs)
            else:
                self._pass(instr, position)
        self._close_all()
        if cut is None:
            self._issue_reads_together()

    def _memory(self, buffer: Buffer) -> Buffer | None:
        """What is the same for arrays that may overlap."""
        return buffer if self._disjoint or buffer.space != "global" else None

    def _add(self, access: Instr, position: int, needs: int) -> None:
        memory, constant = self._memory(access.ref), self._offsets.forms[access.offset].constant
        key = (access.op, access.ref, self._offsets.base(access.offset))
        groups = self._open.setdefault(memory, {})
        # The open groups of a memory are all reads, or are one group of writes.
        if groups and key not in groups and "write" in (access.op, next(iter(groups))[0]):
            self._close(memory)
        if group := groups.get(key):
            twin = group.members.get(constant)
            if twin and access.op == "read":
                if twin.args[1:] == access.args[1:] or twin.allowed.constant is access.allowed.constant is True:
                    self.repeats[access] = twin
                return
            if twin or (access.op == "read" and needs >= group.start):
                self._split(groups.pop(key))
        earliest = max(self._last_fence, self._last_write.get(memory, -1))
        groups.setdefault(key, _Group(position, earliest)).members[constant] = access
        if access.op == "write":
            self._last_write[memory] = position

    def _pass(self, instr: Instr, position: int) -> None:
        """Close the groups whose members cannot move across `instr`."""
        for inner in walk([instr]) if instr.blocks else (instr,):
            if inner.op in FENCES or inner.op in JUMPS or inner.op in LOOPS:
                self._close_all()
                self._last_fence = position
                return
            if inner.op in ACCESSES:
                self._close(self._memory(inner.ref))
                if inner.op != "read":
                    self._last_write[self._memory(inner.ref)] = position

    def _close_all(self) -> None:
        for memory in self._open:
            self._close(memory)
        self._open.clear()

    def _close(self, memory: Buffer | None) -> None:
        groups = self._open.get(memory, {})
        for group in groups.values():
            self._split(group)
        groups.clear()

    def _split(self, group: _Group) -> None:
        for members, run in self._cut(group.members):
            positions = [self._position[member] for member in members]
            needs = max(self._ready.get(arg, -1) for member in members for arg in member.args)
            place = min(positions) if members[0].op == "read" else max(positions)
            self.runs.setdefault(place, []).append(_Merged(members, run, max(group.earliest, needs)))

    def _runs_of(self, members: dict[int, Instr]) -> Iterator[tuple[tuple[Instr, ...], Run]]:
        sample = next(iter(members.values()))
        buffer, offset, size = sample.ref, sample.offset, sample.ref.dtype.itemsize
        proved = self._offsets.base_alignment(offset) if self._offsets.is_aligned(buffer) else 1
        counts = [span // size for span in (ALIGNMENT, 8, _LEAST_BYTES) if span > size]
        taken: set[int] = set()
        for first in sorted(members):
            for count in () if first in taken else counts:
                constants = range(first, first + count)
                if not all(constant in members for constant in constants):
                    continue
                aligned = count <= proved
                if aligned:
                    possible = first % count == 0
                else:
                    # Testing the address of a short pair costs more than the one access that it saves.
                    pays = buffer.space == "global" and (count > 2 or count * size == ALIGNMENT)
                    possible = pays and self._offsets.is_aligned_alike(offset, count)
                if possible:
                    taken.update(constants)
                    yield tuple(members[constant] for constant in constants), Run(count, aligned)
                    break

    def _issue_reads_together(self) -> None:
        """A run's fallback is a branch, above which no compiler lifts the next load. So that is done here."""
        leader = -1
        for position in sorted(self.runs):
            for merged in list(self.runs[position]):
                if merged.members[0].op != "read" or merged.members[0].ref.space != "global":
                    continue
                if merged.earliest < leader and len(self.runs[leader]) < _RUNS_IN_FLIGHT:
                    self.runs[position].remove(merged)
                    self.runs[leader].append(merged)
                else:
                    leader = position


class _Merger(Rewriter):
    def __init__(self, program: Program, facts: Facts) -> None:
        super().__init__(program)
        self._offsets, self._disjoint = Offsets(program, facts), facts.disjoint
        self._elements: dict[Instr, tuple[Instr, int]] = {}

    def visit(self, block: Block) -> None:
        plan = BlockPlan(block, self._offsets, self._disjoint)
        merged = {member for runs in plan.runs.values() for run in runs for member in run.members}
        for position, instr in enumerate(block):
            for run in plan.runs.get(position, ()):
                self._emit_run(run.members, run.run)
            self.site = instr.site
            if instr in plan.repeats:
                self.values[instr] = self.values[plan.repeats[instr]]
            elif instr in self._elements:
                vector, place = self._elements[instr]
                self.values[instr] = self.emit("element", vector, dtype=instr.dtype, attr=place)
            elif instr not in merged and instr not in self.values:
                self.values[instr] = self.copy(instr, tuple(self.values[arg] for arg in instr.args))

    def _early(self, value: Instr) -> Instr:
        """A value of the new program, with the pure instructions that it needs brought forward."""
        pending = [value]
        while pending:
            instr = pending[-1]
            if instr in self.values:
                pending.pop()
            elif missing := [arg for arg in instr.args if arg not in self.values]:
                pending += missing
            else:
                assert instr.op in PURE, f"{instr.op} cannot be moved"
                self.site = instr.site
                self.values[instr] = self.copy(instr, tuple(self.values[arg] for arg in instr.args))
        return self.values[value]

    def _emit_run(self, members: tuple[Instr, ...], run: Run) -> None:
        first = members[0]
        operands = [self._early(member.args[k]) for k in (1, 2) for member in members]
        offset, tests = self._early(first.offset), [self.values[test] for test in self._deciding(members)]
        self.site = first.site
        whole = reduce(lambda a, b: self.op("bit_and", a, b), tests) if tests else self.const(True, bool_)
        vector = self.emit(f"{first.op}_run", offset, whole, *operands, attr=run, ref=first.ref)
        if first.op == "read":
            self._elements.update((member, (vector, place)) for place, member in enumerate(members))

    def _deciding(self, members: tuple[Instr, ...]) -> list[Instr]:
        """Tests that hold only if every member is allowed. Of neighbouring indices, the two ends decide."""
        families: dict[Hashable, dict[int, Instr]] = {}
        for test in reversed(parts_of_tests(member.allowed for member in members)):
            if test.op == "bit_and" or test.constant is True:
                continue
            constant = self._offsets.forms[test.args[0]].constant if test.op == "in_range" else _NEAR
            if abs(constant) < _NEAR and test.args[0].type.is_signed:
                families.setdefault((self._offsets.base(test.args[0]), test.args[1]), {})[constant] = test
            else:
                families[test] = {0: test}
        return [family[end] for family in families.values() for end in sorted({min(family), max(family)})]
