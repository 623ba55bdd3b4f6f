"""Which accesses of a kernel may meet at one element.

The kernel is taken to have no races. So without a barrier, an invocation loads nothing that another has written.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from lanewise.analysis.affine import Linear, linear_forms
from lanewise.analysis.facts import SMALL_LIMIT, Facts
from lanewise.autodiff.reverse.activity import ADDITIONS
from lanewise.autodiff.reverse.structure import Primal
from lanewise.ir import Block, Buffer, Emitter, Instr, Program, walk
from lanewise.ir.evaluate import fold
from lanewise.ir.instructions import ACCESSES, ATOMICS, LOADS, LOOPS, PURE, WRITERS
from lanewise.ir.nodes import index_count, is_flat
from lanewise.ir.rewrite import Rewriter
from lanewise.passes.ownership import Ownership


def indices_of(access: Instr) -> tuple[Instr, ...]:
    return access.args[: index_count(access)]


class Accesses:
    def __init__(self, program: Program) -> None:
        self.loads: defaultdict[Buffer, list[Instr]] = defaultdict(list)
        self.writes: defaultdict[Buffer, list[Instr]] = defaultdict(list)
        self.loops: dict[Instr, tuple[Instr, ...]] = {}
        """Those around each instruction, from the outermost."""
        self._note(program.body, ())
        self._order = {instr: k for k, instr in enumerate(self.loops)}
        self._forms = linear_forms(program)
        self.has_barriers = any(instr.op == "barrier" for instr in self.loops)
        self.steady: set[Instr] = set()
        """The values that an invocation has only one of."""
        for instr, loops in self.loops.items():
            repeats = instr.op in PURE or (instr.op in LOADS and not self.writes[instr.ref])
            if instr.op not in LOOPS and (not loops or (repeats and self.steady.issuperset(instr.args))):
                self.steady.add(instr)

    def _note(self, block: Block, loops: tuple[Instr, ...]) -> None:
        for instr in block:
            self.loops[instr] = loops
            if instr.op in ACCESSES:
                (self.writes if instr.op in WRITERS else self.loads)[instr.ref].append(instr)
            for inner in instr.blocks:
                self._note(inner, (*loops, instr) if instr.op in LOOPS else loops)

    def follows_a_write(self, access: Instr) -> bool:
        """Whether the launch may have written its element before."""
        return any(self._may_follow(write, access) for write in self.writes[access.ref])

    def are_apart(self, first: Instr, second: Instr) -> bool:
        """Whether an invocation never makes these two accesses at one element."""
        pairs = self._pairs(first, second)
        return any(a.terms == b.terms and a.constant != b.constant and self.steady >= {*a.terms} for a, b in pairs)

    def _may_follow(self, first: Instr, second: Instr) -> bool:
        common = [loop for loop in self.loops[first] if loop in self.loops[second]]
        is_in_order = self._order[first] < self._order[second]
        if not is_in_order and not common:
            return False
        if self.has_barriers:
            return True
        if self.are_apart(first, second):
            return False
        # It takes a later turn of some loop, which has other elements if its counter is an index of both.
        return is_in_order or not all(self._moves_with(loop, first, second) for loop in common)

    def _moves_with(self, loop: Instr, first: Instr, second: Instr) -> bool:
        return any(a == b and {*a.terms} - self.steady == {loop} for a, b in self._pairs(first, second))

    def keeps_turns_apart(self, loop: Instr) -> bool:
        """Whether no two turns meet at an element that either writes, unless both add to it."""
        for array, writes in self.writes.items():
            own, loads = ([x for x in each if loop in self.loops[x]] for each in (writes, self.loads[array]))
            if loads or any(write.op not in ADDITIONS for write in own):
                pairs = itertools.product(own, own + loads)
                if not all(self._moves_with(loop, *pair) or self.are_apart(*pair) for pair in pairs):
                    return False
        return not self.has_barriers

    def _pairs(self, first: Instr, second: Instr) -> list[tuple[Linear, Linear]]:
        if index_count(first) != index_count(second):
            return []
        return [(self._forms[a], self._forms[b]) for a, b in zip(indices_of(first), indices_of(second), strict=True)]


class Sizes(NamedTuple):
    """What a trace knows of a launch. Operands go by their numbers."""

    grid: tuple[int, int, int]
    shapes: Mapping[int, tuple[int, ...]]
    bits: Mapping[int, int]
    """Of the scalars that are constants."""


def owned_arrays(primal: Primal, sizes: Sizes) -> frozenset[Buffer]:
    """The arrays of which no two invocations overwrite one element, as far as their indices show."""
    program = _AsUpdates(primal.program).run()
    is_small = max(*sizes.grid, *map(math.prod, sizes.shapes.values())) < SMALL_LIMIT
    axes = tuple(axis for axis in range(3) if sizes.grid[axis] > 1)
    facts = Facts.unknown(program)._replace(disjoint=True, small=is_small, grid_axes=axes)
    ownership = Ownership(program, facts, _Evaluation(primal, sizes))
    arrays = {instr.ref for instr in walk(program.body) if instr.op == "update_add"}
    tests = {array: ownership.test(array) for array in arrays}
    return frozenset(array for array, test in tests.items() if (test if isinstance(test, bool) else test.constant))


class _AsUpdates(Rewriter):
    """The proof is about updates. Here each write that overwrites is one, and no other is."""

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr | None:
        if instr.op not in WRITERS or instr.op not in ACCESSES or instr.ref.space == "local":
            return self.copy(instr, args)
        if instr.op in ADDITIONS or instr.op in ATOMICS or instr.dtype:
            return self.emit("load", *args[: index_count(instr)], dtype=instr.ref.dtype, attr=instr.attr, ref=instr.ref)
        mode = "flat" if is_flat(instr) and instr.ref.ndim != 1 else None
        return self.emit("update_add", *args, attr=mode, ref=instr.ref)


class _Evaluation(Emitter):
    """Works out a test that would otherwise be left to the kernel."""

    def __init__(self, primal: Primal, sizes: Sizes) -> None:
        super().__init__(primal.program.workgroup_size)
        self._operands, self._sizes = primal.operands, sizes

    def append(self, instr: Instr) -> Instr:
        k, (grid, shapes, bits) = self._operands.get(instr.ref, -1), self._sizes
        if instr.op == "extent":
            return self.const(shapes.get(k, instr.ref.shape)[instr.attr])
        if instr.op in ("grid", "group_count"):
            return self.const(-(-grid[instr.attr] // (1 if instr.op == "grid" else self.workgroup_size[instr.attr])))
        is_known = instr.args and all(arg.op == "const" for arg in instr.args)
        value = fold(instr) if is_known else bits.get(k)
        return instr if value is None else Instr("const", dtype=instr.dtype, attr=value)
