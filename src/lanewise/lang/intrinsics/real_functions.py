"""Roots, powers, logarithms and trigonometry.

Each is declared with what an editor shows of it. Its meaning is the operation of that name in `ir/operations.py`.
"""

from __future__ import annotations

from typing import Any

from lanewise.lang.intrinsics.scalar import table_function
from lanewise.lang.values import Value


@table_function
def sqrt(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The square root, correctly rounded.

    >>> lw.sqrt(np.array([4.0, 9.0]))
    array([2., 3.])
    """


@table_function
def rsqrt(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """1 / sqrt(x).

    >>> lw.rsqrt(np.array([4.0, 16.0]))
    array([0.5 , 0.25])
    """


@table_function
def exp(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """e to the power x.

    >>> lw.exp(np.array([0.0, 1.0])).round(4)
    array([1.    , 2.7183])
    """


@table_function
def exp2(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """2 to the power x.

    >>> lw.exp2(np.array([-1.0, 3.0]))
    array([0.5, 8. ])
    """


@table_function
def expm1(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """exp(x) - 1, accurate near 0.

    >>> lw.expm1(np.array([1e-20]))
    array([1.e-20])
    """


@table_function
def log(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The natural logarithm.

    >>> lw.log(np.array([1.0, 10.0])).round(4)
    array([0.    , 2.3026])
    """


@table_function
def log2(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The logarithm to base 2.

    >>> lw.log2(np.array([0.5, 8.0]))
    array([-1.,  3.])
    """


@table_function
def log1p(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """log(1 + x), accurate near 0.

    >>> lw.log1p(np.array([1e-20]))
    array([1.e-20])
    """


@table_function
def sin(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The sine of an angle in radians.

    >>> lw.sin(np.radians([30, 90]))
    array([0.5, 1. ])
    """


@table_function
def cos(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The cosine of an angle in radians.

    >>> lw.cos(np.radians([0, 60]))
    array([1. , 0.5])
    """


@table_function
def tan(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The tangent of an angle in radians.

    >>> lw.tan(np.radians([0, 45]))
    array([0., 1.])
    """


@table_function
def asin(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The inverse sine, in radians.

    >>> np.degrees(lw.asin(np.array([0.5, 1.0])))
    array([30., 90.])
    """


@table_function
def acos(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The inverse cosine, in radians.

    >>> np.degrees(lw.acos(np.array([0.5, 0.0])))
    array([60., 90.])
    """


@table_function
def atan(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The inverse tangent, in radians.

    >>> np.degrees(lw.atan(np.array([1.0, np.inf])))
    array([45., 90.])
    """


@table_function
def atan2(y: Value, x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The angle of the point (x, y), in radians from -pi to pi.

    >>> np.degrees(lw.atan2(np.array([1.0, -1.0]), -1.0))
    array([ 135., -135.])
    """


@table_function
def sinh(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The hyperbolic sine.

    >>> lw.sinh(np.log([2.0]))  # (2 - 1/2) / 2
    array([0.75])
    """


@table_function
def cosh(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The hyperbolic cosine.

    >>> lw.cosh(np.log([2.0]))  # (2 + 1/2) / 2
    array([1.25])
    """


@table_function
def tanh(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The hyperbolic tangent.

    >>> lw.tanh(np.array([0.0, np.log(2), np.inf]))
    array([0. , 0.6, 1. ])
    """


@table_function
def erf(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The error function.

    >>> lw.erf(np.array([1, 2]) / np.sqrt(2)).round(3)  # The odds of being within 1 and 2 standard deviations.
    array([0.683, 0.954])
    """


@table_function
def erfc(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """1 - erf(x), accurate for large x.

    >>> lw.erfc(np.array([-np.inf, 0.0, np.inf]))
    array([2., 1., 0.])
    """


@table_function
def sigmoid(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """1 / (1 + exp(-x)).

    >>> lw.sigmoid(np.array([0.0, np.log(3)]))
    array([0.5 , 0.75])
    """


@table_function
def pow(base: Value, exponent: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """base ** exponent, within 4 ULP for floats and exact for integers.

    >>> lw.pow(np.array([4.0, 9.0]), 1.5)
    array([ 8., 27.])
    """


@table_function
def powi(base: Value, exponent: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """base to an integer power, by repeated squaring. Its error grows with the exponent, unlike that of `pow`.

    >>> lw.powi(2.0, np.array([-1, 0, 3]))
    array([0.5, 1. , 8. ])
    """
