"""The table of scalar operations: pure, total functions of their operands.

The validator, the folder, the interpreter and the kernel language all read it. A new operation is one row
here, and either a spelling in each backend or one function in the prelude.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lanewise.ir import numerics
from lanewise.ir.numerics import Values, in_f64
from lanewise.ir.types import BY_NAME, DType, bool_, f32, f64, i32, i64, index, u32, u64, weak_float


class Domain(NamedTuple):
    """The types that an operation accepts."""

    description: str
    dtypes: tuple[DType, ...]


INTEGER = Domain("a 32- or 64-bit integer", (i32, i64, u32, u64, index))
FLOAT = Domain("f32 or f64", (f32, f64, weak_float))
NUMBER = Domain("a 32- or 64-bit number", INTEGER.dtypes + FLOAT.dtypes)
BITS = Domain("bool or a 32- or 64-bit integer", (bool_, *INTEGER.dtypes))
COMPARABLE = Domain("bool or a 32- or 64-bit number", (bool_, *NUMBER.dtypes))
BOOL = Domain("bool", (bool_,))
F32 = Domain("f32", (f32,))
ANY = Domain("any type", tuple(BY_NAME.values()))


class Operation(NamedTuple):
    """One row.

    In `operands` and `result`, `T` is one type from `domain`, the same wherever it stands; `B` is bool; and
    `I` is any type of `INTEGER`.
    """

    name: str
    operands: str
    result: str
    domain: Domain
    evaluate: Callable[..., Values] | None
    """The meaning, over NumPy arrays. None where the prelude's function is the definition."""
    commutative: bool = False
    inexact: bool = False
    """Backends may differ in the last bits, so it is never folded."""
    lowered: bool = False
    """Only passes and the prelude may use it."""

    def domain_of(self, letter: str) -> Domain:
        return self.domain if letter == "T" else BOOL if letter == "B" else INTEGER

    def infer(self, dtypes: Sequence[DType | None]) -> DType | None:
        """The result's type, or None when the operands do not fit."""
        if len(dtypes) != len(self.operands):
            return None
        shared = dtypes[self.operands.index("T")]
        for letter, dtype in zip(self.operands, dtypes, strict=True):
            if dtype not in self.domain_of(letter).dtypes or (letter == "T" and dtype is not shared):
                return None
        return shared if self.result == "T" else bool_


def _math(name: str, function: Callable[..., Values], operands: str = "T", domain: Domain = FLOAT) -> Operation:
    return Operation(name, operands, "T", domain, in_f64(function), inexact=True)


def _rsqrt(x: Values) -> Values:
    return np.asarray(1 / np.sqrt(x))


_ROWS = (
    Operation("add", "TT", "T", NUMBER, np.add, commutative=True),
    Operation("sub", "TT", "T", NUMBER, np.subtract),
    Operation("mul", "TT", "T", NUMBER, np.multiply, commutative=True),
    Operation("div", "TT", "T", FLOAT, np.divide),
    Operation("floor_div", "TT", "T", NUMBER, np.floor_divide),
    Operation("mod", "TT", "T", NUMBER, np.remainder),
    Operation("neg", "T", "T", NUMBER, np.negative),
    Operation("abs", "T", "T", NUMBER, np.abs),
    Operation("sign", "T", "T", NUMBER, np.sign),
    Operation("minimum", "TT", "T", NUMBER, numerics.minimum, commutative=True),
    Operation("maximum", "TT", "T", NUMBER, numerics.maximum, commutative=True),
    Operation("clamp", "TTT", "T", NUMBER, numerics.clamp),
    Operation("powi", "TI", "T", NUMBER, None),
    Operation("fma", "TTT", "T", FLOAT, numerics.fma),
    Operation("sqrt", "T", "T", FLOAT, np.sqrt),
    Operation("floor", "T", "T", FLOAT, np.floor),
    Operation("ceil", "T", "T", FLOAT, np.ceil),
    Operation("round", "T", "T", FLOAT, np.rint),
    Operation("trunc", "T", "T", FLOAT, np.trunc),
    Operation("copysign", "TT", "T", FLOAT, np.copysign),
    Operation("isnan", "T", "B", FLOAT, np.isnan),
    Operation("isinf", "T", "B", FLOAT, np.isinf),
    Operation("isfinite", "T", "B", FLOAT, np.isfinite),
    Operation("eq", "TT", "B", COMPARABLE, np.equal, commutative=True),
    Operation("ne", "TT", "B", COMPARABLE, np.not_equal, commutative=True),
    Operation("lt", "TT", "B", NUMBER, np.less),
    Operation("le", "TT", "B", NUMBER, np.less_equal),
    Operation("gt", "TT", "B", NUMBER, np.greater),
    Operation("ge", "TT", "B", NUMBER, np.greater_equal),
    Operation("select", "BTT", "T", ANY, np.where),
    Operation("logical_not", "T", "T", BOOL, np.logical_not),
    Operation("bit_and", "TT", "T", BITS, np.bitwise_and, commutative=True),
    Operation("bit_or", "TT", "T", BITS, np.bitwise_or, commutative=True),
    Operation("bit_xor", "TT", "T", BITS, np.bitwise_xor, commutative=True),
    Operation("bit_not", "T", "T", INTEGER, np.invert),
    Operation("shl", "TT", "T", INTEGER, np.left_shift),
    Operation("shr", "TT", "T", INTEGER, np.right_shift),
    Operation("rotl", "TT", "T", INTEGER, numerics.rotl),
    Operation("rotr", "TT", "T", INTEGER, numerics.rotr),
    Operation("popcount", "T", "T", INTEGER, numerics.popcount),
    Operation("clz", "T", "T", INTEGER, numerics.clz),
    Operation("ctz", "T", "T", INTEGER, numerics.ctz),
    Operation("reverse_bits", "T", "T", INTEGER, numerics.reverse_bits),
    Operation("mul_high", "TT", "T", INTEGER, numerics.mul_high, commutative=True),
    _math("rsqrt", _rsqrt),
    _math("exp", np.exp),
    _math("exp2", np.exp2),
    _math("expm1", np.expm1),
    _math("log", np.log),
    _math("log2", np.log2),
    _math("log1p", np.log1p),
    _math("sin", np.sin),
    _math("cos", np.cos),
    _math("tan", np.tan),
    _math("asin", np.arcsin),
    _math("acos", np.arccos),
    _math("atan", np.arctan),
    _math("atan2", np.arctan2, "TT"),
    _math("sinh", np.sinh),
    _math("cosh", np.cosh),
    _math("tanh", np.tanh),
    _math("erf", np.frompyfunc(math.erf, 1, 1)),
    _math("erfc", np.frompyfunc(math.erfc, 1, 1)),
    _math("sigmoid", numerics.sigmoid),
    _math("pow", numerics.power, "TT"),
    # What a GPU does in one instruction. The relative error is under 2**-16 (2**-22 for rcp, 2**-10 for tanh,
    # and absolute for log2 near 1). Subnormal operands and results may count as zero; infinities and NaN keep
    # their meaning.
    _math("approx_exp2", np.exp2, domain=F32),
    _math("approx_log2", np.log2, domain=F32),
    _math("approx_rcp", np.reciprocal, domain=F32),
    _math("approx_rsqrt", _rsqrt, domain=F32),
    _math("approx_tanh", np.tanh, domain=F32),
    # A GPU's quick division: within 2 ULP over the whole range.
    _math("approx_div", np.divide, "TT", F32),
    # The machine's truncating division. It may trap on a zero divisor and on MIN / -1, so its user rules out
    # both with a select, never with a branch: passes and vector code may run it where the branch is not taken.
    Operation("quot", "TT", "T", INTEGER, numerics.quot, lowered=True),
    Operation("rem", "TT", "T", INTEGER, np.fmod, lowered=True),
    # 0 <= x < extent, for an extent that is not negative: one unsigned comparison.
    Operation("in_range", "TT", "B", INTEGER, numerics.in_range, lowered=True),
)

OPERATIONS = {row.name: row for row in _ROWS}
LOWERED_COMPARISONS = frozenset(row.name for row in _ROWS if (row.operands, row.result) == ("TT", "B"))
COMPARISONS = frozenset(name for name in LOWERED_COMPARISONS if not OPERATIONS[name].lowered)
