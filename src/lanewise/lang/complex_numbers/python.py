"""Python's `complex` and `cmath`, as kernels see them. Where Python raises, they give NaN or infinity."""

from __future__ import annotations

import cmath
import math
from functools import partial
from typing import Any

from lanewise.lang.arithmetic import apply
from lanewise.lang.complex_numbers import operations
from lanewise.lang.complex_numbers.parts import times
from lanewise.lang.context import Context
from lanewise.lang.conversion import parts_of
from lanewise.lang.function import Intrinsic, func
from lanewise.lang.values import Value, is_compile_time, is_complex


def _complex(ctx: Context, real: Value = 0.0, imag: Value = None) -> Value:
    if imag is None:
        return operations.promoted(ctx, real)[0]
    (a, b), (c, d) = parts_of(real), parts_of(imag)
    return operations.joined(
        ctx, apply(ctx, "sub", a, d) if is_complex(imag) else a, apply(ctx, "add", b, c) if is_complex(real) else c
    )


@func
def log(z: Value, base: Value = None, /) -> Value:
    return _LOG(z) if base is None else _LOG(z) / cmath.log(base)


@func
def polar(z: Value, /) -> Value:
    return abs(complex(z)), cmath.phase(z)


@func
def rect(r: Value, phi: Value, /) -> Value:
    return complex(times(r * 1.0, math.cos(phi)), times(r * 1.0, math.sin(phi)))


@func
def isclose(a: Value, b: Value, *, rel_tol: Value = 1e-9, abs_tol: Value = 0.0) -> Value:
    a, b = complex(a), complex(b)
    is_near = abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)
    return (a == b) | (is_near & cmath.isfinite(a) & cmath.isfinite(b))


def _operation(name: str) -> Intrinsic:
    return Intrinsic(lambda ctx, z, /: operations.apply(ctx, name, z), name)


_LOG = _operation("log")
_FORMS = {complex: Intrinsic(_complex, "complex")} | {
    getattr(cmath, form.__name__): form for form in (log, polar, rect, isclose)
}


def _call(function: Any, ctx: Context, /, *args: Value, **kwargs: Value) -> Value:
    if is_compile_time((args, *kwargs.values())):
        try:
            return function(*args, **kwargs)
        except (ArithmeticError, ValueError, TypeError):
            pass  # A kernel has an answer, such as NaN, or a better message.
    return ctx.call(_FORMS.get(function) or _operation(function.__name__), *args, **kwargs)


def complex_function(callee: Any) -> Intrinsic:
    return Intrinsic(partial(_call, callee), callee.__name__)
