"""One load for an element that is only read, where the kernel has several, or one in a loop that does not move it.

Its gradient is then summed in a variable, and takes one atomic addition.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

from lanewise.ir import Block, Instr, Program
from lanewise.ir.instructions import LOOPS
from lanewise.ir.nodes import ACCESS_MODES, is_flat, may_be_outside, written_arrays
from lanewise.ir.rewrite import Rewriter

Path = tuple[tuple[int, Instr], ...]
"""From the outermost block inwards: each block, by its `id`, and the instruction there that leads on."""


def with_fewer_loads(program: Program) -> Program:
    return _Hoisting(program).run()


class _Hoisting(Rewriter):
    """It ignores which gradients are wanted. Otherwise the adjoint for a few could read an array that is not saved."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._paths: dict[Instr, Path] = {}
        self._note(program.body, ())
        written = written_arrays(program)
        alike = defaultdict[Any, list[Instr]](list)
        for instr in self._paths:
            if instr.op == "load" and instr.ref.space == "global" and instr.type.is_float and instr.ref not in written:
                alike[instr.ref, is_flat(instr), instr.args].append(instr)
        self._before = defaultdict[Instr, list[list[Instr]]](list)
        for loads in alike.values():
            if (place := self._place_for(loads)) is not loads[0] or len(loads) > 1:
                self._before[place].append(loads)
        self._hoisted = {load for groups in self._before.values() for loads in groups for load in loads}

    def _note(self, block: Block, path: Path) -> None:
        for instr in block:
            self._paths[instr] = own = (*path, (id(block), instr))
            for inner in instr.blocks:
                self._note(inner, own)

    def _place_for(self, loads: list[Instr]) -> Instr:
        """The instruction that the load goes before: in the innermost block around them all, or outside its loops."""
        first, last = self._paths[loads[0]], self._paths[loads[-1]]
        common = sum(a[0] == b[0] for a, b in zip(first, last, strict=False)) - 1
        least = max((len(self._paths[x]) - (x.op != "for") for x in loads[0].args), default=0)
        return first[next((depth for depth in range(least, common) if first[depth][1].op in LOOPS), common)][1]

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr | None:
        for loads in self._before.get(instr, ()):
            # Where none of them would have run, the element may not exist.
            mode = ACCESS_MODES[is_flat(loads[0]), loads[0] is not instr or any(map(may_be_outside, loads))]
            indices = tuple(self.values[each] for each in loads[0].args)
            self.values |= dict.fromkeys(loads, self.append(replace(loads[0], args=indices, attr=mode)))
        return None if instr in self._hoisted else self.copy(instr, args)
