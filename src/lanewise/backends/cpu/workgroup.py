"""A workgroup of several subgroups on one core: a loop over the subgroups for each stretch between barriers.

Control flow that holds a barrier is the same for the whole workgroup, so it stays outside those loops. What
one stretch leaves for another is computed again if that is cheap, and else kept in scratch memory.
"""

from __future__ import annotations

import math
from itertools import groupby

from lanewise.analysis.facts import Facts
from lanewise.backends.cpu.body import Body
from lanewise.backends.cpu.inputs import KernelInputs, Variable
from lanewise.backends.cpu.values import Cell, Simd, Value, affine, constant
from lanewise.backends.cpu.writer import I64
from lanewise.ir import SUBGROUP_SIZE, Block, Instr, Program, walk
from lanewise.ir.instructions import ACCESSES, LOOPS, PURE, SLOT_OPS
from lanewise.ir.types import DType, bool_

_MAX_RECOMPUTED = 24


def subgroup_count(program: Program) -> int:
    return -(-math.prod(program.workgroup_size) // SUBGROUP_SIZE)


class Workgroup(Body):
    def __init__(self, simd: Simd, inputs: KernelInputs, program: Program, facts: Facts) -> None:
        super().__init__(simd, inputs, program, facts)
        self._count = subgroup_count(program)
        self._joint: set[Instr] = set()
        """The barriers, and the control flow that the workgroup goes through as one."""
        self._find_barriers(program.body)
        self._find_jumps(program.body)
        self.divergent -= self._joint
        self._in_stretch = False
        self._recomputed: dict[Instr, int] = {}
        self._crossing: set[Instr] = set()
        """The values and slots that are named outside the stretch that defines them."""
        self._plan(program.body)
        self._saved: dict[Variable, tuple[tuple[int, int], DType, int | None]] = {}

    def _find_barriers(self, block: Block) -> bool:
        joint = [instr for instr in block if instr.op == "barrier" or sum(map(self._find_barriers, instr.blocks))]
        self._joint.update(joint)
        return bool(joint)

    def _find_jumps(self, body: Block) -> None:
        for instr in walk(body):
            if instr.op in LOOPS and instr in self._joint:
                self._joint.update(self.effects.jumps[instr])
            elif self.effects.leaves.get(instr) in self._joint:
                self._joint.add(instr)

    def _parts(self, block: Block) -> list[tuple[bool, Block]]:
        return [(is_joint, list(part)) for is_joint, part in groupby(block, self._joint.__contains__)]

    def _plan(self, block: Block) -> None:
        for is_joint, part in self._parts(block):
            if not is_joint:
                self._crossing.update(_imports(part))
            for instr in part:
                if is_joint:
                    self._crossing.update(instr.args)
                    self._recomputed[instr] = 0  # A counter is a scalar that every stretch can see.
                    for inner in instr.blocks:
                        self._plan(inner)
                elif instr.op in PURE and not (instr.args and instr.type.is_float):
                    cost = 1 + sum(self._recomputed.get(arg, _MAX_RECOMPUTED) for arg in instr.args)
                    if cost <= _MAX_RECOMPUTED:
                        self._recomputed[instr] = cost

    def block(self, block: Block, mask: Value, empty: str) -> None:
        if self._in_stretch:
            super().block(block, mask, empty)
            return
        for is_joint, part in self._parts(block):
            if not is_joint:
                self._stretch(part)
                continue
            for instr in part:
                self._agree_on(instr.args)
                super().block([instr], mask, empty)
                if not self.out.is_open:
                    return

    def _agree_on(self, operands: tuple[Instr, ...]) -> None:
        """Take the operands of joint control flow from the first invocation."""
        self.inputs.subgroup = I64.constant(0)
        everyone, present = constant(bool_, True), set[Instr]()
        for operand in operands:
            self._restore(operand, everyone, present)
        for operand in operands:
            self.values[operand] = affine(operand.type, self.simd.pick(self.values[operand], everyone))

    def _stretch(self, part: Block) -> None:
        if all(instr in self._recomputed for instr in part):
            return
        simd, inputs = self.simd, self.inputs
        read, written = self._variables(part)
        with self.out.count(I64.constant(0), I64.constant(self._count), "subgroups") as inputs.subgroup:
            launched, present = inputs.subgroup_mask(), set[Instr]()
            for instr in _imports(part):
                if instr.op != "var":
                    self._restore(instr, launched, present)
            for variable in read:
                simd.put(self.cell(variable), simd.get(self._copy_of(variable)))
            self._in_stretch = True
            self.run(part, launched)
            self._in_stretch = False
            for variable in written:
                simd.put(self._copy_of(variable), simd.get(self.cell(variable)))
            for instr in part:
                if instr in self._crossing and instr.op != "var" and instr not in self._recomputed:
                    simd.put(self._copy_of(instr, self.values[instr]), self.values[instr])

    def _variables(self, part: Block) -> tuple[list[Variable], list[Variable]]:
        """The variables to bring in before a stretch, and those to save after it."""
        touched: dict[Variable, bool] = {}
        for instr in walk(part):
            variable: Variable | None = None
            if instr.op in SLOT_OPS:
                slot = instr if instr.op == "var" else instr.slot
                variable = slot if slot in self._crossing else None
            elif instr.op in ACCESSES and self._joint:
                variable = self.inputs.element(instr)
            if variable is not None:
                touched[variable] = touched.get(variable, False) or instr.op not in ("get", "read")
        declared = set[Variable](part)
        return [v for v in touched if v not in declared], [v for v, is_set in touched.items() if is_set]

    def _restore(self, instr: Instr, mask: Value, present: set[Instr]) -> None:
        if instr in present or instr in self._joint:
            return
        present.add(instr)
        if instr in self._recomputed:
            for arg in instr.args:
                self._restore(arg, mask, present)
            self.instruction(instr, mask)
        else:
            self.values[instr] = self.simd.get(self._copy_of(instr))

    def _copy_of(self, key: Variable, value: Value | None = None) -> Cell:
        """The present subgroup's copy of a variable or, given when it is defined, of a value."""
        if key not in self._saved:
            if value is None:
                _, dtype, stride = self.cell(key)
            else:
                dtype, stride = value.dtype, value.stride if value.is_affine else None
            size = dtype.itemsize * (SUBGROUP_SIZE if stride is None else 1)
            self._saved[key] = self.inputs.reserve(size), dtype, stride
        place, dtype, stride = self._saved[key]
        return Cell(self.inputs.address(place), dtype, stride)


def _imports(part: Block) -> list[Instr]:
    """The values and slots that a stretch names but does not define."""
    own = set(walk(part))
    return list(dict.fromkeys(arg for instr in walk(part) for arg in instr.args if arg not in own))
