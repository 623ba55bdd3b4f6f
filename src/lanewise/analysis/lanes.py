"""How values differ between invocations that run side by side: uniform, evenly spaced, or varying.

One forward sweep assumes that every slot is uniform. Variance then spreads along uses, and through control: a
slot varies when it is given a varying value, or is set under a branch or loop that lies inside the slot's
scope and at which lanes part ways. A value turns varying at most once, so the time is linear.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from lanewise.analysis.control import ControlEffects
from lanewise.analysis.facts import Facts
from lanewise.analysis.strides import UNIFORM, Shape, StrideRules
from lanewise.ir import Buffer, Instr, Program, walk
from lanewise.ir.instructions import (
    LOADS,
    READERS,
    Uniformity,
    with_uniformity,
)

_WORKGROUP_REDUCTIONS = with_uniformity(Uniformity.WORKGROUP)
_SUBGROUP_REDUCTIONS = with_uniformity(Uniformity.SUBGROUP)
_PER_INVOCATION = with_uniformity(Uniformity.SUBGROUP, Uniformity.VARYING)

Shapes = dict[Instr, Shape | None]


@dataclass(frozen=True)
class Lanes:
    """What is known of each value and slot, across the lanes that are active where it is defined."""

    shapes: Shapes
    divergent: set[Instr]
    """The `if`, `loop` and `for` instructions at which active lanes may part ways."""

    def stride(self, value: Instr) -> int | None:
        """0 if uniform; s if lane k holds lane 0's value + k * s, wrapping; None if varying.

        The stride is signed, even for an unsigned type. The result of an operation may be uniform or strided
        when its operands are only strided: it is then that operation applied to lane 0's operands.
        """
        shape = self.shapes.get(value, UNIFORM)
        return None if shape is None else shape.stride

    def alignment(self, value: Instr) -> int:
        """A power of two that divides lane 0's value. It is 1 for a varying value."""
        shape = self.shapes.get(value)
        return 1 if shape is None else 1 << shape.zeros


def across_workgroup(program: Program) -> Lanes:
    """Uniformity as the language defines it, which barriers need. The program need not be valid."""

    def shape_of(instr: Instr, shapes: Shapes) -> Shape | None:
        read_only = isinstance(instr.ref, Buffer) and instr.ref.access == "read"
        if instr.op in _PER_INVOCATION or (instr.op in LOADS and not read_only):
            return None
        return UNIFORM

    return _solve(program, shape_of, _WORKGROUP_REDUCTIONS)


def across_run(program: Program, facts: Facts, width: int) -> Lanes:
    """A lowered program, over `width` neighbours along axis 0 that start at a multiple of `width`.

    For a program that cooperates, the lanes are one subgroup.
    """
    return _solve(program, StrideRules(program, facts, width).shape_of, _SUBGROUP_REDUCTIONS)


def steered_by_memory(program: Program) -> set[Instr]:
    """The branches and loops of a lowered program whose course depends on what is loaded."""
    return _solve(program, lambda instr, _: None if instr.op in READERS else UNIFORM, frozenset()).divergent


def _solve(program: Program, shape_of: Callable[[Instr, Shapes], Shape | None], reductions: frozenset[str]) -> Lanes:
    """`shape_of` is asked only when no operand that the value depends on is varying."""
    shapes: Shapes = {}
    divergent: set[Instr] = set()
    dependents: defaultdict[Instr, list[Instr]] = defaultdict(list)
    steered: defaultdict[Instr, list[Instr]] = defaultdict(list)
    for instr in walk(program.body):
        op, sources = instr.op, instr.args
        if instr.blocks:
            for source in sources:
                steered[source].append(instr)
            sources = sources[::2]  # Every lane that is still in a loop has taken the same number of steps.
        elif op == "set":
            for source in sources[1:]:
                dependents[source].append(sources[0])
            continue
        elif op in reductions:
            sources = ()
        elif op == "subgroup_shuffle" and reductions is _SUBGROUP_REDUCTIONS:
            sources = (instr.lane,)
        varies = False
        for source in sources:
            dependents[source].append(instr)
            varies = varies or shapes.get(source, UNIFORM) is None
        shapes[instr] = None if varies else shape_of(instr, shapes)

    effects = ControlEffects(program.body)
    varying = [value for value, shape in shapes.items() if shape is None]

    def vary(value: Instr) -> None:
        if shapes.get(value) is not None:
            shapes[value] = None
            varying.append(value)

    def diverge(control: Instr) -> None:
        if control not in divergent:
            divergent.add(control)
            for slot in effects.assigned[control]:
                vary(slot)
            if control in effects.leaves:
                diverge(effects.leaves[control])

    # A stride survives neither in a slot nor in a loop's trip count.
    for value, shape in list(shapes.items()):
        if shape is not None and shape.stride:
            for user in dependents[value]:
                if user.op == "var":
                    vary(user)
            for control in steered[value]:
                diverge(control)
    while varying:
        value = varying.pop()
        for user in dependents[value]:
            vary(user)
        for control in steered[value]:
            diverge(control)
    return Lanes(shapes, divergent)
