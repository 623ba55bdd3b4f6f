"""Operators that work element by element."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise import ops
from lanewise.graph.functions.elementwise import Elementwise
from lanewise.graph.primitives import views
from lanewise.graph.primitives.maps import selected
from lanewise.graph.trace.operators import compute
from lanewise.graph.trace.traced import Traced
from lanewise.interop.aten.numbers import common_type, converted, for_computing
from lanewise.interop.aten.table import Wanted, rule
from lanewise.ir.types import bool_
from lanewise.lang.intrinsics import ufunc_forms
from lanewise.numpy_api.functions.values import required

Function = Callable[..., Any]


def _of(ufunc: np.ufunc) -> Function:
    form = ufunc_forms.FORMS.get(ufunc)
    return Elementwise(form.function) if form else functools.partial(compute, ufunc)


def _in_result_type(function: Function) -> Function:
    return lambda wanted, *operands: function(*(for_computing(wanted.graph, x, wanted.dtype) for x in operands))


def _in_common_type(function: Function) -> Function:
    def compare(wanted: Wanted, a: Any, b: Any) -> Any:
        dtype = common_type(a, b, wanted.setting.default_float)
        return function(converted(wanted.graph, a, dtype), converted(wanted.graph, b, dtype))

    return compare


def _rounded(wanted: Wanted, x: Any) -> Traced:
    """An operand that is rounded to the result's type even if it is a lone number."""
    return for_computing(wanted.graph, converted(wanted.graph, x, wanted.dtype), wanted.dtype)


def _of_truths(function: Function) -> Function:
    return lambda wanted, *operands: function(*(converted(wanted.graph, x, bool_) for x in operands))


def _of_floats(function: Function) -> Function:
    """It leaves an integer as it is."""
    return lambda x: function(x) if x.dtype.is_float else x


def _sign(x: Traced) -> Traced:
    return x if x.dtype is bool_ else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _both(names: str) -> str:
    return " ".join(f"{name}.Tensor {name}.Scalar" for name in names.split())


_SAME_NAME = "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh maximum minimum fmax fmin hypot"
_ARITHMETIC: dict[str, Function] = {
    **{name: _of(getattr(np, name)) for name in _SAME_NAME.split()},
    **{f"a{name}": _of(getattr(np, f"arc{name}")) for name in "sin cos tan tan2 sinh cosh tanh".split()},
    **{name: getattr(lw, name) for name in ("erf", "erfc", "rsqrt")},
    **{name: getattr(ops, name) for name in ("sigmoid", "silu")},
    **{name: _of_floats(getattr(lw, name)) for name in ("floor", "ceil", "trunc", "round")},
    "abs": abs,
    "neg": operator.neg,
    "sign sgn": _sign,
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: compute(np.maximum, x, 0),
    "bitwise_not": operator.invert,
    "clamp_min clamp_min.Tensor": _of(np.maximum),
    "clamp_max clamp_max.Tensor": _of(np.minimum),
    f"{_both('mul')} prims.mul": operator.mul,
    _both("div"): operator.truediv,
    _both("copysign"): _of(np.copysign),
    _both("bitwise_and"): operator.and_,
    _both("bitwise_or"): operator.or_,
    _both("bitwise_xor"): operator.xor,
    "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Tensor __lshift__.Scalar": operator.lshift,
    "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Tensor __rshift__.Scalar": operator.rshift,
}
for _names, _function in _ARITHMETIC.items():
    rule(_names)(_in_result_type(_function))
for _name in "eq ne lt le gt ge".split():
    rule(_both(_name))(_in_common_type(getattr(operator, _name)))
for _name, _operator in {"and": "and_", "or": "or_", "xor": "xor", "not": "invert"}.items():
    rule(f"logical_{_name}")(_of_truths(getattr(operator, _operator)))

rule("isnan")(lambda _, x: x != x)
rule("isinf")(lambda _, x: lw.isinf(x) if x.dtype.is_float else x != x)
rule("gelu")(lambda _, x, approximate: ops.gelu(x, approximate))


def _with_scaled(function: Function, wanted: Wanted, a: Any, b: Any, alpha: Any) -> Any:
    a, b, factor = (
        _rounded(wanted, x) if wanted.setting.is_cpu else for_computing(wanted.graph, x, wanted.dtype)
        for x in (a, b, alpha)
    )
    return function(a, b if not isinstance(alpha, Traced) and alpha == 1 else b * factor)


rule(_both("add"))(functools.partial(_with_scaled, operator.add))
rule(_both("sub"))(functools.partial(_with_scaled, operator.sub))
rule(_both("rsub"))(lambda wanted, a, b, alpha: _with_scaled(operator.sub, wanted, b, a, alpha))

_fmod = _of(np.fmod)


def _dividing(function: Function, wanted: Wanted, a: Any, b: Any) -> Any:
    """For the operators that jump, where the rounding of an operand shows."""
    x, y = _rounded(wanted, a), _rounded(wanted, b)
    if not wanted.dtype.is_float and (isinstance(b, Traced) or b == 0):
        y = required(y, y != 0, "An integer is divided by zero.", "replace the zeros first, or convert to floats.")
    return function(x, y)


def _truncated_quotient(a: Traced, b: Traced) -> Any:
    return lw.trunc(a / b) if a.dtype.is_float else a // b + ((a % b != 0) & ((a < 0) != (b < 0))).astype(a.dtype)


rule(f"{_both('remainder')} remainder.Scalar_Tensor")(functools.partial(_dividing, operator.mod))
rule(_both("fmod"))(functools.partial(_dividing, _fmod))


def _rounds_16_bits(result: Any, *_: Any) -> str | None:
    is_narrow = result.is_floating_point() and result.itemsize == 2
    return "its steps on 16-bit floats round differently from one device to another" if is_narrow else None


@rule("div.Tensor_mode div.Scalar_mode floor_divide floor_divide.Scalar", refusal=_rounds_16_bits)
def _quotient(wanted: Wanted, a: Any, b: Any, rounding: str | None = "floor") -> Any:
    if rounding is None:
        return _in_result_type(operator.truediv)(wanted, a, b)
    return _dividing(operator.floordiv if rounding == "floor" else _truncated_quotient, wanted, a, b)


def _is_integer_power(result: Any, base: Any, exponent: Any) -> str | None:
    is_plain = type(exponent) is int and exponent >= 0 and result.dtype.is_signed
    return None if result.is_floating_point() or is_plain else "an integer's exponent may be negative"


@rule("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", refusal=_is_integer_power)
def _power(wanted: Wanted, base: Any, exponent: Any) -> Any:
    x = _rounded(wanted, base)
    if not isinstance(exponent, Traced):
        if exponent in (0.5, -0.5):
            return lw.sqrt(x) if exponent > 0 else lw.rsqrt(x)
        if not x.dtype.is_float or exponent in range(-2, 5):
            return x ** int(exponent)
    return x ** _rounded(wanted, exponent)


@rule("clamp clamp.Tensor")
def _clamp(wanted: Wanted, x: Any, low: Any, high: Any) -> Traced:
    result = for_computing(wanted.graph, x, wanted.dtype)
    for ufunc, bound in (np.maximum, low), (np.minimum, high):
        result = result if bound is None else compute(ufunc, result, for_computing(wanted.graph, bound, wanted.dtype))
    return result


@rule("where.self")
def _where(wanted: Wanted, condition: Traced, x: Any, y: Any) -> Traced:
    return selected(condition.astype(bool_), *(converted(wanted.graph, each, wanted.dtype) for each in (x, y)))


@rule("clone _to_copy lift_fresh_copy prims.convert_element_type")
def _same(wanted: Wanted, x: Traced, *_: Any) -> Traced:
    return x


@rule("copy")
def _copy(wanted: Wanted, target: Traced, source: Any, *_: Any) -> Traced:
    return views.broadcast_to(converted(wanted.graph, source, wanted.dtype), target.shape)
