"""Python's numbers in native code, and the operations on them that give Python's bits or fail where it raises."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from lanewise.backends.cpu.arithmetic import predicate
from lanewise.backends.cpu.writer import I1, I64, YES, Operand, Type
from lanewise.export.code import Code, Value, Variable
from lanewise.ir.operations import COMPARISONS
from lanewise.ir.sizes import is_power_of_two
from lanewise.ir.types import f64, i64

DOUBLE, WIDE = Type("double"), Type("i128")
"""A wide integer holds any of the 64-bit types, and the sum or the product of two."""
_OF_INTEGERS = {"add": "add", "sub": "sub", "bit_and": "and", "bit_or": "or", "bit_xor": "xor"}
_OF_REALS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_INTRINSICS = {"abs": "fabs", **{name: name for name in ("sqrt", "copysign", "minimum", "maximum")}}
LIBRARY = {
    "round": "nearbyint",
    "powi": "pow",
    **{name: name for name in "floor ceil trunc fma fmod pow exp exp2 expm1 log log2 log10 log1p cbrt hypot".split()},
    **{name: name for name in "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc".split()},
}
"""Python calls these same functions of the C library."""


class Unsupported(Exception):
    """Native code has no such operation."""


def _method(name: str, is_reflected: bool = False) -> Callable[..., Number]:
    def method(self: Number, *others: Any) -> Number:
        return self.arithmetic.operate(name, *((*others, self) if is_reflected else (self, *others)))

    return method


class Number:
    """An integer or a float. A Python function that is given these writes its own native code as it runs."""

    def __init__(self, arithmetic: Arithmetic, operand: Operand) -> None:
        self.arithmetic, self.operand, self.is_real = arithmetic, operand, operand.type == DOUBLE

    __add__, __sub__, __mul__, __mod__ = _method("add"), _method("sub"), _method("mul"), _method("mod")
    __radd__, __rsub__, __rmul__ = _method("add", True), _method("sub", True), _method("mul", True)
    __neg__, __abs__, __rshift__, __and__ = _method("neg"), _method("abs"), _method("shr"), _method("bit_and")
    __lt__, __le__, __gt__, __ge__ = _method("lt"), _method("le"), _method("gt"), _method("ge")
    __eq__, __ne__ = _method("eq"), _method("ne")  # type: ignore[assignment]

    def __bool__(self) -> bool:
        return self.arithmetic.decide(self.arithmetic.truth(self))

    def __ceil__(self) -> Number:
        return self.arithmetic.whole(self, "ceil")


class Complex(NamedTuple):
    real: Any
    imag: Any


class Arithmetic:
    """`fail_if` is for where Python raises or needs more than 64 bits. `decide` answers a test that Python makes."""

    def __init__(self, code: Code, fail_if: Callable[[Value], None], decide: Callable[[Operand], bool]) -> None:
        self.code, self.decide, self._fail_if = code, decide, fail_if

    def fail_if(self, flag: Operand) -> None:
        self._fail_if(self.code.word(flag))

    def number(self, operand: Operand) -> Number:
        widened = {I1: "zext", I64: "sext"}.get(operand.type)
        return Number(self, self.code.convert(widened, operand, WIDE.element) if widened else operand)

    def lifted(self, x: Any) -> Number:
        if isinstance(x, Number):
            return x
        if not isinstance(x, int | float) or (isinstance(x, int) and x.bit_length() > 126):
            raise Unsupported
        return Number(self, (DOUBLE if isinstance(x, float) else WIDE).constant(x))

    def truth(self, x: Any) -> Operand:
        x = self.lifted(x)
        return self.code.compare("une" if x.is_real else "ne", x.operand, 0)

    def real(self, x: Any) -> Operand:
        code, wide = self.code, self.lifted(x).operand
        if wide.type == DOUBLE:
            return wide
        low = code.convert("trunc", wide, "i64")
        self.fail_if(code.either(code.compare("slt", wide, -(2**63)), code.compare("sge", wide, 2**64)))
        signed, unsigned = (code.convert(op, low, "double") for op in ("sitofp", "uitofp"))
        return code.select(code.compare("slt", wide, 0), signed, unsigned)

    def narrow(self, x: Any) -> Operand:
        """An integer as an i64."""
        code, wide = self.code, self.lifted(x).operand
        low = code.convert("trunc", wide, "i64")
        self.fail_if(code.compare("ne", self.number(low).operand, wide))
        return low

    def whole(self, x: Any, rounding: str | None = None) -> Number:
        """Convert a number to an integer, as `int` does."""
        if not (x := self.lifted(x)).is_real:
            return x
        code, value = self.code, x.operand if rounding is None else self.of_reals(rounding, x.operand)
        self.fail_if(code.compare("uge", code.intrinsic("fabs", value), 2.0**63))
        return self.number(code.convert("fptosi", value, "i64"))

    def operate(self, name: str, *given: Any) -> Number:
        """An operation of the IR's table, which is on integers if it can be."""
        numbers = list(map(self.lifted, given))
        if name == "select":
            return Number(self, self.code.select(self.truth(numbers[0]), numbers[1].operand, numbers[2].operand))
        if name == "clamp":
            return self.operate("minimum", self.operate("maximum", *numbers[:2]), numbers[2])
        if name == "sign":
            sign = self.operate("sub", numbers[0] > 0, numbers[0] < 0)
            if not numbers[0].is_real:
                return sign
            return self.operate("select", numbers[0] != numbers[0], numbers[0], self.number(self.real(sign)))
        found = None if any(x.is_real for x in numbers) else self._of_integers(name, *numbers)
        return self.number(found or self.of_reals(name, *map(self.real, numbers)))

    def _of_integers(self, name: str, *numbers: Number) -> Operand | None:
        code, a, b = self.code, numbers[0].operand, numbers[-1].operand
        if name in COMPARISONS:
            return code.compare(predicate(name, i64), a, b)
        if name in _OF_INTEGERS:
            return code.binary(_OF_INTEGERS[name], a, b)
        match name:
            case "mul":
                return code.binary("mul", *(self.number(self.narrow(x)).operand for x in numbers))
            case "neg":
                return code.binary("sub", WIDE.constant(0), a)
            case "abs":
                return code.intrinsic("smax", a, code.binary("sub", WIDE.constant(0), a))
            case "bit_not":
                return code.binary("xor", a, -1)
            case "logical_not":
                return code.compare("eq", a, 0)
            case "minimum" | "maximum":
                return code.intrinsic(f"s{name[:3]}", a, b)
            case "shl" | "shr":
                self.fail_if(code.compare("slt", b, 0))
                count = code.intrinsic("smin", b, WIDE.constant(64))
                return code.binary("shl" if name == "shl" else "ashr", a, count)
            case "mod" if b.is_constant and is_power_of_two(int(b.name)):
                return code.binary("and", a, int(b.name) - 1)
            case "floor_div" | "mod":
                return self._divided(*map(self.narrow, numbers))[name == "mod"]
            case "pow" | "powi":
                return self._power(*map(self.narrow, numbers))
        return None

    def _divided(self, a: Operand, b: Operand) -> tuple[Operand, Operand]:
        """The floor of the quotient, and the remainder. As in the table, a divisor of zero gives zeros."""
        code, is_zero = self.code, self.code.compare("eq", b, 0)
        self.fail_if(code.both(code.compare("eq", a, -(2**63)), code.compare("eq", b, -1)))
        a, b = code.select(is_zero, I64.constant(0), a), code.select(is_zero, I64.constant(1), b)
        quotient, rest = code.binary("sdiv", a, b), code.binary("srem", a, b)
        is_over = code.both(code.compare("ne", rest, 0), code.compare("slt", code.binary("xor", rest, b), 0))
        floor = code.binary("sub", quotient, code.word(is_over).operand)
        return floor, code.select(is_over, code.binary("add", rest, b), rest)

    def _power(self, base: Operand, exponent: Operand) -> Operand:
        code, result = self.code, Variable(self.code)
        a, n = code.word(base), code.word(exponent)
        self.fail_if(code.flag((n < 0) & (a != 1) & (a != -1)))
        result.value = 1
        with code.each(code.choose((n < 0) | (n > 64), 64 + (n & 1), n)):  # By then it overflows, or repeats.
            result.value, has_wrapped = code.overflowing("mul", result.value, a)
            self.fail_if(code.flag(has_wrapped))
        return code.operand(result.value)

    def of_reals(self, name: str, *operands: Operand) -> Operand:
        code, a, one = self.code, operands[0], DOUBLE.constant(1)
        if name in COMPARISONS:
            return code.compare(predicate(name, f64), *operands)
        if name in _OF_REALS:
            return code.binary(_OF_REALS[name], *operands)
        if name in _INTRINSICS:
            return code.intrinsic(_INTRINSICS[name], *operands)
        if name in LIBRARY:
            return code.call(DOUBLE, LIBRARY[name], *operands)
        match name:
            case "neg":
                return code.let(DOUBLE, f"fneg {a}")
            case "isnan":
                return code.compare("uno", a, a)
            case "isinf" | "isfinite":
                return code.compare("oeq" if name == "isinf" else "olt", code.intrinsic("fabs", a), math.inf)
            case "rsqrt":
                return code.binary("fdiv", one, code.intrinsic("sqrt", a))
            case "floor_div" | "mod":
                return self._floored(*operands)[name == "mod"]
        raise Unsupported

    def _floored(self, a: Operand, b: Operand) -> tuple[Operand, Operand]:
        """Python's `divmod`, and NumPy's for a divisor of zero."""
        code, zero = self.code, DOUBLE.constant(0)
        rest, plain = self.of_reals("fmod", a, b), code.binary("fdiv", a, b)
        quotient, is_exact = code.binary("fdiv", code.binary("fsub", a, rest), b), code.compare("oeq", rest, 0)
        differs = code.binary("xor", code.compare("olt", b, 0), code.compare("olt", rest, 0))
        is_over = code.both(code.negate(is_exact), differs)
        quotient = code.select(is_over, code.binary("fsub", quotient, 1), quotient)
        rest = code.select(is_over, code.binary("fadd", rest, b), rest)
        floor = self.of_reals("floor", quotient)
        is_short = code.compare("ogt", code.binary("fsub", quotient, floor), 0.5)
        floor = code.select(is_short, code.binary("fadd", floor, 1), floor)
        floor = code.select(code.compare("oeq", quotient, 0), code.intrinsic("copysign", zero, plain), floor)
        rest = code.select(is_exact, code.intrinsic("copysign", zero, b), rest)
        return code.select(code.compare("oeq", b, 0), plain, floor), rest

    def require_in_domain(self, result: Number, *given: Any) -> None:
        """Python's `math` raises for a NaN or an infinity that did not come from one."""
        code, reals = self.code, list(map(self.real, given))
        are_finite = functools.reduce(code.both, (self.of_reals("isfinite", x) for x in reals), YES)
        are_numbers = functools.reduce(code.both, (code.compare("ord", x, x) for x in reals), YES)
        self.fail_if(code.both(are_finite, self.of_reals("isinf", result.operand)))
        self.fail_if(code.both(are_numbers, self.of_reals("isnan", result.operand)))

    def call(self, function: Any, *args: Any) -> Any:
        """Write a call of one of Python's own functions."""
        name, is_math = getattr(function, "__name__", ""), getattr(function, "__module__", None) == "math"
        if function is complex:
            return Complex(*(self.number(self.real(x)) for x in (*args, 0.0)[:2]))
        if function in (int, float, bool, round) and len(args) == 1:
            if function is float or function is bool:
                return self.number((self.real if function is float else self.truth)(args[0]))
            return self.whole(args[0], "round" if function is round else None)
        if not is_math or (name == "hypot" and len(args) != 2):
            raise Unsupported
        if name in ("floor", "ceil", "trunc"):
            return self.whole(args[0], name)
        if name in ("degrees", "radians"):
            return self.operate("mul", args[0], function(1.0))
        if name == "log" and len(args) == 2:
            top, bottom = (self.call(function, x) for x in args)
            self.fail_if(self.code.negate(self.truth(bottom)))
            return self.operate("div", top, bottom)
        result = self.number(self.of_reals("abs" if name == "fabs" else name, *map(self.real, args)))
        if result.is_real:
            self.require_in_domain(result, *args)
        return result
