"""The derivative of each operation of the table. At a kink it is PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from lanewise.ir import Emitter, Instr


def _operator(name: str, reflected: bool = False) -> Callable[[Term, Term | float], Term]:
    return lambda x, other: op(name, other, x) if reflected else op(name, x, other)


class Term:
    """A value in a fragment that is being built. Its operators emit instructions."""

    def __init__(self, out: Emitter, instr: Instr) -> None:
        self.out, self.instr = out, instr

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __and__, __or__ = _operator("bit_and"), _operator("bit_or")

    def __neg__(self) -> Term:
        return op("neg", self)

    def like(self, value: Term | float) -> Term:
        """`value` in this one's type."""
        out, dtype = self.out, self.instr.type
        return Term(out, out.cast(value.instr, dtype) if isinstance(value, Term) else out.const(value, dtype))


def op(name: str, *operands: Term | float) -> Term:
    """A number takes the type of the last operand that has one."""
    typed = next(x for x in reversed(operands) if isinstance(x, Term))
    return Term(typed.out, typed.out.op(name, *((x if isinstance(x, Term) else typed.like(x)).instr for x in operands)))


class Gated(NamedTuple):
    """A slope whose zero is a branch not taken: it gives 0 even when multiplied by NaN or infinity."""

    slope: Term


def _unless(condition: Term, slope: Term) -> Gated:
    return Gated(op("select", condition, 0, slope))


def _shares(x: Term, y: Term, x_loses: Term, y_loses: Term) -> tuple[Gated, Gated]:
    share = op("select", op("eq", x, y), 0.5, x.like(1))
    return _unless(x_loses, share), _unless(y_loses, share)


def _clamp(_: Term, x: Term, low: Term, high: Term) -> list[Gated]:
    chosen = (x >= low) & (x <= high), (x < low) & (low < high), (x > high) | (high < low)
    return [Gated(op("select", each, x.like(1), 0)) for each in chosen]


def _pow(result: Term, x: Term, y: Term) -> tuple[Gated, Gated]:
    return _unless(op("eq", y, 0), y * op("pow", x, y - 1)), _unless(op("eq", x, 0) & (y >= 0), result * op("log", x))


def _powi(_: Term, x: Term, n: Term) -> list[Term | Gated | None]:
    known = n.instr.constant
    if known is None:
        return [_unless(op("eq", n, 0), x.like(n) * op("powi", x, n - 1)), None]
    lower = n.like(known - 1 if known > n.instr.type.min else known + 1)
    return [known * op("powi", x, lower) if known else None, None]


def _atan2(_: Term, y: Term, x: Term) -> tuple[Gated, Gated]:
    square = x * x + y * y
    return _unless(op("eq", square, 0), x / square), _unless(op("eq", square, 0), -y / square)


_LN2, _ERF_PEAK = math.log(2), 2 / math.sqrt(math.pi)

STEPS = frozenset({"floor", "ceil", "round", "trunc", "sign", "floor_div"})
"""Operations that are flat between their jumps."""

DERIVATIVES: dict[str, Callable[..., Any]] = {
    "add": lambda r, x, y: [1, 1],
    "sub": lambda r, x, y: [1, -1],
    "mul": lambda r, x, y: [y, x],
    "div": lambda r, x, y: [1 / y, -(r / y)],
    "mod": lambda r, x, y: [1, -op("floor_div", x, y)],
    "neg": lambda r, x: [-1],
    "abs": lambda r, x: [op("sign", x)],
    "minimum": lambda r, x, y: _shares(x, y, x > y, x < y),
    "maximum": lambda r, x, y: _shares(x, y, x < y, x > y),
    "clamp": _clamp,
    "powi": _powi,
    "fma": lambda r, x, y, z: [y, x, 1],
    "sqrt": lambda r, x: [0.5 / r],
    "copysign": lambda r, x, y: [op("sign", x) * op("copysign", 1, y), None],
    "rsqrt": lambda r, x: [-0.5 * r * r * r],
    "exp": lambda r, x: [r],
    "exp2": lambda r, x: [r * _LN2],
    "expm1": lambda r, x: [op("exp", x)],
    "log": lambda r, x: [1 / x],
    "log2": lambda r, x: [(1 / _LN2) / x],
    "log1p": lambda r, x: [1 / (1 + x)],
    "sin": lambda r, x: [op("cos", x)],
    "cos": lambda r, x: [-op("sin", x)],
    "tan": lambda r, x: [1 + r * r],
    "asin": lambda r, x: [op("rsqrt", (1 - x) * (1 + x))],
    "acos": lambda r, x: [-op("rsqrt", (1 - x) * (1 + x))],
    "atan": lambda r, x: [1 / (1 + x * x)],
    "atan2": _atan2,
    "sinh": lambda r, x: [op("cosh", x)],
    "cosh": lambda r, x: [op("sinh", x)],
    "tanh": lambda r, x: [(1 - r) * (1 + r)],
    "erf": lambda r, x: [_ERF_PEAK * op("exp", -x * x)],
    "erfc": lambda r, x: [-_ERF_PEAK * op("exp", -x * x)],
    "sigmoid": lambda r, x: [r * (1 - r)],
    "pow": _pow,
    "approx_exp2": lambda r, x: [r * _LN2],
    "approx_log2": lambda r, x: [op("approx_rcp", x) * (1 / _LN2)],
    "approx_rcp": lambda r, x: [-r * r],
    "approx_rsqrt": lambda r, x: [-0.5 * r * r * r],
    "approx_tanh": lambda r, x: [(1 - r) * (1 + r)],
    "approx_div": lambda r, x, y: [op("approx_div", 1, y), -op("approx_div", r, y)],
}
"""From the result and the operands, a slope for each operand: 1, -1, a `Term`, a `Gated` one, or None for 0."""
