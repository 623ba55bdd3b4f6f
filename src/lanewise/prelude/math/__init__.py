"""The inexact operations, written in the kernel language.

The accurate functions use exact operations only, so they give the same bits on every backend. (`sigmoid`
calls `lw.exp`, which is a backend's own unless the mode is "portable".) They are also the CPU's vector code,
so they choose with `lw.select` and read no tables; the one branch is for huge angles. The f32 forms use no
64-bit type.
"""

from lanewise.lang import Func
from lanewise.prelude.math import (
    approximate,
    error_function,
    exponential,
    inverse_trigonometric,
    logarithm,
    power,
    trigonometric,
)

ACCURATE: dict[str, Func] = {
    "rsqrt": power.rsqrt,
    "pow": power.power,
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "sigmoid": exponential.sigmoid,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log1p": logarithm.log1p,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": inverse_trigonometric.asin,
    "acos": inverse_trigonometric.acos,
    "atan": inverse_trigonometric.atan,
    "atan2": inverse_trigonometric.atan2,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
    "approx_div": approximate.div,
    "approx_exp2": approximate.exp2,
    "approx_log2": approximate.log2,
    "approx_rcp": approximate.rcp,
    "approx_rsqrt": power.rsqrt,
    "approx_tanh": approximate.tanh,
}
"""Every inexact row of the operation table, to the accuracy that the row promises."""

FAST: dict[str, Func] = {
    "div": approximate.fast_div,
    "rsqrt": approximate.fast_rsqrt,
    "exp": approximate.fast_exp,
    "exp2": approximate.fast_exp2,
    "log": approximate.fast_log,
    "log2": approximate.fast_log2,
    "tanh": approximate.fast_tanh,
    "sigmoid": approximate.fast_sigmoid,
}
"""What math="fast" puts in place of an f32 operation."""
