"""Take the liberties that `math="fast"` allows: hardware approximations, and contraction to fma."""

from __future__ import annotations

from collections import Counter

from lanewise import prelude
from lanewise.ir import Instr, Program, walk
from lanewise.passes.expansion import Inliner


def apply_fast_math(program: Program) -> Program:
    if not any(map(_is_fast, walk(program.body))):
        return program
    return _FastMath(program).run()


def _is_fast(instr: Instr) -> bool:
    return instr.attr == "fast" and instr.op != "var"  # A slot's attribute is its name.


class _FastMath(Inliner):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._uses = Counter(arg for instr in walk(program.body) for arg in instr.args)

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if not _is_fast(instr):
            return self.copy(instr, args)
        return self._contract(instr, args) or self.inline(instr, args, prelude.fast_expansion) or self.copy(instr, args)

    def _contract(self, instr: Instr, args: tuple[Instr, ...]) -> Instr | None:
        if instr.op not in ("add", "sub"):
            return None
        for side, product in enumerate(instr.args):
            # A product with another use would be computed twice, and seen with two values.
            if product.op == "mul" and _is_fast(product) and self._uses[product] == 1:
                a, b = (self.values[factor] for factor in product.args)
                addend = args[1 - side]
                if instr.op == "sub":
                    a, addend = (self.op("neg", a), addend) if side else (a, self.op("neg", addend))
                return self.emit("fma", a, b, addend, dtype=instr.dtype, attr="fast")
        return None
