"""Give the code that indexes with converted floats a second version, in which they are known to be moderate.

    i = index(x)                if abs(x) < 2**30 in every lane:
    ...                             i = index(i32(x)); ...
                                else:
                                    i = index(x); ...

Its conversions, tests and offsets then take 32-bit lanes. AVX2 converts 64-bit integers one at a time.
"""

from __future__ import annotations

from lanewise.analysis.facts import Facts
from lanewise.analysis.lanes import across_run
from lanewise.ir import Block, Instr, Program, cooperates, walk
from lanewise.ir.instructions import JUMPS, PURE
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import f32, f64, i32
from lanewise.passes.addressing import in_offsets

IN_EVERY_LANE = "in every lane"
"""The attribute of an `if` whose second arm is right for any lane, so that lanes need never part there."""
FITS = "fits"
"""The attribute of a cast that need not saturate."""
_MODERATE = 1 << 30
_MAX_LENGTH = 400


def version_float_indices(program: Program, facts: Facts, width: int) -> Program:
    """The last pass for a lowered program, since others would not keep those attributes."""
    casts = {instr for instr in walk(program.body) if instr.op == "cast" and instr.args[0].dtype in (f32, f64)}
    casts = {cast for cast in casts if cast.type.is_signed and cast.type.bits == 64}
    if not casts or not facts.small or cooperates(program):
        return program
    lanes = across_run(program, facts, width)
    casts = {cast for cast in casts & in_offsets(program) if lanes.stride(cast) is None}
    return _Versions(program, casts).run() if casts else program


class _Versions(Rewriter):
    def __init__(self, program: Program, casts: set[Instr]) -> None:
        super().__init__(program)
        self._casts = casts
        self._moderate: list[Instr] = []
        self._is_in_version = False

    def visit(self, block: Block) -> None:
        before, casts, after = ([], [], []) if self._is_in_version else self._split(block)
        inside = list(walk(after))
        if not casts or len(inside) > _MAX_LENGTH or any(instr.op in JUMPS for instr in inside):
            super().visit(block)
            return
        self._is_in_version = True
        super().visit(before)
        test = None
        for x in (self.values[cast.args[0]] for cast in casts):
            own = self.op("lt", self.op("abs", x), self.const(_MODERATE, x.type))
            test = own if test is None else self.op("bit_and", test, own)
        assert test is not None
        branch = self.control("if", test)
        branch.attr = IN_EVERY_LANE
        for arm, self._moderate in zip(branch.blocks, (casts, []), strict=True):
            with self.inside(arm):
                super().visit(after)
        self._is_in_version = False

    def _split(self, block: Block) -> tuple[Block, list[Instr], Block]:
        """What needs none of the casts, the casts that one test can cover, and the rest.

        Arithmetic on the first cast is put off, so that the floats of later ones can be found before the test.
        """
        before: Block = []
        casts: list[Instr] = []
        waiting: dict[Instr, None] = {}
        for at, instr in enumerate(block):
            if waiting and any(arg in waiting for inner in walk([instr]) for arg in inner.args):
                if instr.op not in PURE:
                    return before, casts, [*waiting, *block[at:]]
                waiting[instr] = None
            elif instr in self._casts:
                casts.append(instr)
                waiting[instr] = None
            else:
                before.append(instr)
        return block, [], []

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if instr not in self._moderate:
            return self.copy(instr, args)
        # The clamp changes nothing, but it tells the range.
        narrow = self.op("maximum", self.emit("cast", *args, dtype=i32, attr=FITS), self.const(-_MODERATE, i32))
        return self.cast(self.op("minimum", narrow, self.const(_MODERATE, i32)), instr.type)
