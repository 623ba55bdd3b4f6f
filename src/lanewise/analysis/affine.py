"""Integers as sums of multiples of other values, so that two offsets can be compared."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.ir import DType, Instr, Program, walk

MAX_TERMS = 8
"""A longer sum counts as one opaque term, which keeps the analysis linear in the program's length."""


class Linear(NamedTuple):
    """`constant` plus each term times its coefficient, exact in the value's wrapping arithmetic.

    Terms have the value's own width. Coefficients and the constant are signed, and no coefficient is 0.
    """

    terms: dict[Instr, int]
    constant: int


def wrap_signed(value: int, dtype: DType) -> int:
    """The number nearest to zero that equals `value` in the type's wrapping arithmetic."""
    half = 1 << dtype.bits - 1
    return (value + half) % (2 * half) - half


def linear_forms(program: Program) -> dict[Instr, Linear]:
    """A form for every integer value. One that is not a sum of others is its own single term."""
    forms: dict[Instr, Linear] = {}
    for instr in walk(program.body):
        if instr.dtype is not None and instr.dtype.is_integer:
            form = _form(instr, forms)
            forms[instr] = form if form and len(form.terms) <= MAX_TERMS else Linear({instr: 1}, 0)
    return forms


def _form(instr: Instr, forms: dict[Instr, Linear]) -> Linear | None:
    dtype = instr.type
    match instr.op, [forms.get(arg) for arg in instr.args]:
        case "const", _:
            return Linear({}, wrap_signed(instr.attr, dtype))
        case "add", [Linear() as a, Linear() as b]:
            return _combine(dtype, (a, 1), (b, 1))
        case "sub", [Linear() as a, Linear() as b]:
            return _combine(dtype, (a, 1), (b, -1))
        case "neg", [Linear() as a]:
            return _combine(dtype, (a, -1))
        case "bit_not", [Linear() as a]:
            return _combine(dtype, (a, -1), (Linear({}, 1), -1))
        case "mul", [Linear() as a, Linear() as b] if not (a.terms and b.terms):
            return _combine(dtype, (b, a.constant) if b.terms else (a, b.constant))
        case "shl", [Linear() as a, Linear() as b] if not b.terms and 0 <= b.constant < dtype.bits:
            return _combine(dtype, (a, 1 << b.constant))
        case (("cast" | "bitcast"), [Linear() as a]) if instr.args[0].type.bits == dtype.bits:
            return a
    return None


def _combine(dtype: DType, *parts: tuple[Linear, int]) -> Linear:
    terms: dict[Instr, int] = {}
    for form, factor in parts:
        for term, coefficient in form.terms.items():
            terms[term] = wrap_signed(terms.get(term, 0) + coefficient * factor, dtype)
    constant = wrap_signed(sum(form.constant * factor for form, factor in parts), dtype)
    return Linear({term: coefficient for term, coefficient in terms.items() if coefficient}, constant)
