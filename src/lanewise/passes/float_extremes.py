"""`atomic_min` and `atomic_max` of floats as compare-and-swap loops, for a backend that has no other way."""

from __future__ import annotations

from lanewise.ir import Instr, Program, walk
from lanewise.ir.nodes import ACCESS_MODES, is_flat
from lanewise.ir.retry import retry_until_swapped
from lanewise.ir.rewrite import Rewriter
from lanewise.passes.expansion import Native

_OPERATIONS = {"atomic_min": "minimum", "atomic_max": "maximum"}


def is_float_extreme(instr: Instr) -> bool:
    return instr.op in _OPERATIONS and instr.type.is_float


def expand_float_extremes(program: Program, native: Native) -> Program:
    """For a program whose checks are explicit."""
    lacking = any(is_float_extreme(instr) and not native(instr) for instr in walk(program.body))
    return _Expander(program).run() if lacking else program


class _Expander(Rewriter):
    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if not is_float_extreme(instr):
            return self.copy(instr, args)
        *indices, x = args

        def access(op: str, *operands: Instr) -> Instr:
            mode = ACCESS_MODES[is_flat(instr), True]
            return self.emit(op, *indices, *operands, dtype=instr.dtype, attr=mode, ref=instr.ref)

        def attempt(old: Instr) -> Instr:
            self.set(result, old)
            return access("atomic_cas", old, self.op(_OPERATIONS[instr.op], old, x))

        result = self.var(guess := access("load"))
        retry_until_swapped(self, guess, attempt)
        return self.get(result)
