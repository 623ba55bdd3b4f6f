"""Tells the barriers that a kernel may rely on from those that happen to be inside a collective.

A `group_sum` has barriers at some workgroup sizes and none at others. They order the collective's own arrays,
and must not excuse a barrier that the kernel lacks.
"""

from __future__ import annotations

import dataclasses

from lanewise.errors import Site
from lanewise.ir import Buffer, Instr, Program
from lanewise.ir.rewrite import Rewriter
from lanewise.prelude.collectives import TREE_REGION

PROMISED = "promised"
"""The attribute of a barrier that the kernel's author wrote."""


class OwnArray(Buffer):
    """A shared array that the kernel's author declared."""


def mark_promised(program: Program) -> Program:
    """Mark the author's barriers and shared arrays. What the prelude adds afterwards stays unmarked."""
    return _Marker(program).run()


def is_scratch(array: Buffer) -> bool:
    """Whether an array of a marked program belongs to a collective."""
    return array.space == "shared" and not isinstance(array, OwnArray)


def _is_authors(site: Site) -> bool:
    # `group_reduce` takes a function, so the front end has inlined it already.
    return site.regions[-1:] != (TREE_REGION,)


class _Marker(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._own = {
            array: OwnArray(**vars(array))
            for array in program.arrays
            if array.space == "shared" and _is_authors(array.site)
        }
        self.arrays = [self._own.get(array, array) for array in program.arrays]

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if instr.op == "barrier" and _is_authors(instr.site):
            instr = dataclasses.replace(instr, attr=PROMISED)
        elif instr.ref in self._own:
            instr = dataclasses.replace(instr, ref=self._own[instr.ref])
        return self.copy(instr, args)
