"""What can be proved about the offsets of a lowered program's accesses."""

from __future__ import annotations

from collections.abc import Hashable

from lanewise.analysis.affine import linear_forms
from lanewise.analysis.facts import ALIGNMENT, Facts
from lanewise.ir import Buffer, Instr, Program, walk


def _divisor(number: int) -> int:
    """The greatest power of two that divides a number, up to `ALIGNMENT`."""
    number |= ALIGNMENT
    return number & -number


class Offsets:
    def __init__(self, program: Program, facts: Facts) -> None:
        self.forms = linear_forms(program)
        self._layouts = facts.by_buffer(program)
        self._alignments: dict[Instr, int] = {}
        for instr in self.forms:
            self._alignments[instr] = _divisor(self._factor(instr))
        self._per_thread: set[Instr] = set()
        for instr in walk(program.body):
            is_position = instr.op == "lane_id" or (instr.op in ("local_id", "global_id") and instr.attr == 0)
            # Neighbours share a quotient of their positions, such as the row that a subgroup works on.
            if is_position or not (instr.op in ("shr", "quot") or self._per_thread.isdisjoint(instr.args)):
                self._per_thread.add(instr.slot if instr.op == "set" else instr)

    def base(self, value: Instr) -> Hashable:
        """What is equal for two values that differ by a constant."""
        return frozenset(self.forms[value].terms.items())

    def is_aligned(self, buffer: Buffer) -> bool:
        return buffer.space != "global" or self._layouts[buffer].aligned

    def alignment(self, value: Instr) -> int:
        """A power of two that divides the value."""
        return self._alignments.get(value, 1)

    def base_alignment(self, value: Instr) -> int:
        """A power of two that divides the value less its constant."""
        terms = self.forms[value].terms.items()
        return min((_divisor(factor * self.alignment(term)) for term, factor in terms), default=ALIGNMENT)

    def is_aligned_alike(self, value: Instr, count: int) -> bool:
        """Whether neighbouring threads probably agree on `value % count`, as for `row * n + 8 * thread`."""
        return all(
            factor * self.alignment(term) % count == 0 or term.op == "mul" or term not in self._per_thread
            for term, factor in self.forms[value].terms.items()
        )

    def _factor(self, instr: Instr) -> int:
        known = [self.alignment(arg) for arg in instr.args]
        match instr.op:
            case "const":
                return int(instr.attr)
            case "stride" if self.is_aligned(instr.ref) and instr.attr < instr.ref.ndim - 1:
                return ALIGNMENT // int(instr.ref.dtype.itemsize)
            case "mul":
                return known[0] * known[1]
            case "shl":
                count = instr.args[1].constant
                return known[0] << (min(count, 4) if count is not None and count >= 0 else 0)
            case "bit_and":
                return max(known)
            case "add" | "sub" | "neg" | "bit_or" | "bit_xor" | "minimum" | "maximum" | "cast" | "bitcast":
                return min(known)
            case "select":
                return min(known[1:])
            case "for":
                return min(known[::2])
        return 1
