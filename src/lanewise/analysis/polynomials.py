"""Integers as sums of products of other values, so that an index such as `row * n + k` can be taken apart."""

from __future__ import annotations

from collections.abc import Mapping

from lanewise.analysis.ranges import Range, fits
from lanewise.ir import Instr, Program, walk
from lanewise.ir.instructions import POSITIONS, PURE, Uniformity, with_uniformity

Polynomial = dict[tuple[Instr, ...], int]
"""The coefficient of each product, which is never 0. It is exact modulo 2**64."""
ONE: Polynomial = {(): 1}

_OWN_POSITIONS = POSITIONS - with_uniformity(Uniformity.OPERANDS)
_MOST_TERMS, _MOST_FACTORS, _DEEPEST = 8, 4, 16
"""Anything larger counts as one opaque term, which keeps the analysis linear in the program's length."""


def constant(value: int) -> Polynomial:
    return {(): value} if value else {}


def as_constant(a: Polynomial) -> int | None:
    return None if any(a) else a.get((), 0)


def added(a: Polynomial, b: Polynomial) -> Polynomial:
    return {key: total for key in a | b if (total := a.get(key, 0) + b.get(key, 0))}


def scaled(a: Polynomial, factor: int) -> Polynomial:
    return {key: scale * factor for key, scale in a.items() if factor}


class Polynomials:
    """A value is *fixed* if it depends on nothing but the launch, and on the positions that `common` names."""

    def __init__(self, program: Program, ranges: Mapping[Instr, Range], common: set[str]) -> None:
        self._ranges = ranges
        self._forms: dict[Instr, Polynomial] = {}
        self._depths: dict[Instr, int] = {}
        """Of the fixed values."""
        self._order = {instr: number for number, instr in enumerate(walk(program.body))}
        varying = _OWN_POSITIONS - common
        for instr in self._order:
            if instr.op in PURE and instr.op not in varying and all(map(self.is_fixed, instr.args)):
                if (depth := max(map(self._depths.__getitem__, instr.args), default=0) + 1) <= _DEEPEST:
                    self._depths[instr] = depth
            if instr in ranges and (form := self._form(instr)) is not None and self._is_simple(form):
                self._forms[instr] = form

    def is_fixed(self, value: Instr) -> bool:
        return value in self._depths

    def of(self, value: Instr) -> Polynomial:
        return self._forms.get(value, {(value,): 1})

    def split(self, a: Polynomial) -> tuple[Polynomial, dict[Instr, Polynomial]]:
        """The fixed part, and the fixed multiplier of each term that varies."""
        base: Polynomial = {}
        terms: dict[Instr, Polynomial] = {}
        for factors, scale in a.items():
            varying = [factor for factor in factors if not self.is_fixed(factor)]
            (terms.setdefault(varying[0], {}) if varying else base)[tuple(filter(self.is_fixed, factors))] = scale
        return base, terms

    def _multiplied(self, a: Polynomial, b: Polynomial) -> Polynomial:
        """Factors are in the program's order, so that code made from them is the same in every process."""
        product: Polynomial = {}
        for left, x in a.items():
            terms = {tuple(sorted(left + right, key=self._order.__getitem__)): x * y for right, y in b.items()}
            product = added(product, terms)
        return product

    def _is_simple(self, a: Polynomial) -> bool:
        return len(a) <= _MOST_TERMS and all(
            len(factors) <= _MOST_FACTORS
            and sum(not self.is_fixed(each) for each in factors) <= 1
            and abs(scale) < 2**62
            for factors, scale in a.items()
        )

    def _form(self, instr: Instr) -> Polynomial | None:
        dtype = instr.type
        if instr.op == "const":
            return constant(instr.constant)
        if not instr.args or not all(arg in self._ranges for arg in instr.args):
            return None
        a, b = self.of(instr.args[0]), self.of(instr.args[-1])
        if instr.op == "cast":
            return a if dtype.bits == 64 or fits(self._ranges[instr.args[0]], dtype) else None
        if dtype.bits < 64 and self._ranges[instr] == (dtype.min, dtype.max):  # It may have wrapped.
            return None
        match instr.op:
            case "add":
                return added(a, b)
            case "sub":
                return added(a, scaled(b, -1))
            case "neg":
                return scaled(a, -1)
            case "mul":
                return self._multiplied(a, b)
            case "shl" if (count := as_constant(b)) is not None and 0 <= count < dtype.bits:
                return scaled(a, 1 << count)
        return None
