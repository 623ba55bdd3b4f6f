"""Operands and independent oracles for the math functions, and a kernel that applies one."""

import itertools
import math
from fractions import Fraction

import mpmath as mp
import numpy as np
from scipy import special

import lanewise as lw
from lanewise.ir import OPERATIONS

# Name: (the function in f64, the function in any precision).
ORACLES = {
    "rsqrt": (lambda x: 1 / np.sqrt(x), lambda x: 1 / mp.sqrt(x)),
    "exp": (np.exp, mp.exp),
    "exp2": (np.exp2, lambda x: 2**x),
    "expm1": (np.expm1, mp.expm1),
    "sinh": (np.sinh, mp.sinh),
    "cosh": (np.cosh, mp.cosh),
    "tanh": (np.tanh, mp.tanh),
    "sigmoid": (lambda x: np.exp(-np.logaddexp(0, -x)), lambda x: 1 / (1 + mp.exp(-x))),
    "log": (np.log, mp.log),
    "log2": (np.log2, lambda x: mp.log(x, 2)),
    "log1p": (np.log1p, mp.log1p),
    "sin": (np.sin, mp.sin),
    "cos": (np.cos, mp.cos),
    "tan": (np.tan, mp.tan),
    "asin": (np.arcsin, mp.asin),
    "acos": (np.arccos, mp.acos),
    "atan": (np.arctan, mp.atan),
    "atan2": (np.arctan2, mp.atan2),
    "erf": (special.erf, mp.erf),
    "erfc": (np.vectorize(math.erfc, otypes=[float]), mp.erfc),
    "pow": (np.power, mp.power),
}
BINARY = [name for name in ORACLES if len(OPERATIONS[name].operands) == 2]


def apply(function, arguments, backend, mode="accurate"):
    @lw.kernel(math=mode)
    def evaluate(out, *arrays):
        i = lw.global_id()
        out[i] = function(*[array[i] for array in arrays])

    out = np.empty_like(arguments[0])
    evaluate(out, *arguments, grid=len(out), backend=backend)
    return out


def special_values(dtype):
    info = np.finfo(dtype)
    last_odd = 2.0 ** (info.nmant + 1) - 1
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        0.5,
        1,
        1.5,
        2,
        3,
        last_odd,
        last_odd + 1,
        info.max,
        np.inf,
    ]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)


def special_operands(name, dtype):
    values = special_values(dtype)
    if name not in BINARY:
        return (values,)
    return tuple(np.array(column) for column in zip(*itertools.product(values, values), strict=True))


def hardest_angles(dtype):
    """For each exponent, a float very close to a multiple of pi/2, found by continued fractions."""
    info = np.finfo(dtype)
    angles = []
    for exponent in range(1 - info.nmant, info.maxexp - info.nmant):
        with mp.workprec(1400):
            ratio = Fraction(int(mp.ldexp(2 / mp.pi, exponent + 256)), 2**256)
        angles.append(math.ldexp(ratio.limit_denominator(2 ** (info.nmant + 1) - 1).denominator, exponent))
    return np.array(angles, dtype)


def any_floats(rng, dtype, count):
    """Random bit patterns: every exponent is as likely as any other."""
    values = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    return np.where(np.isnan(values), dtype(1), values)


def _around(rng, centres, dtype, count):
    """Values at every distance from the centres, from no ULP to a good part of a binade."""
    steps = np.rint(rng.uniform(-1, 1, count) * 2.0 ** rng.uniform(0, np.finfo(dtype).nmant - 1, count))
    return (rng.choice(centres, count) * (1 + steps * np.finfo(dtype).eps / 2)).astype(dtype)


def _hard_spots(name, rng, dtype):
    """Where the function overflows, underflows, crosses zero or is likely to change its method."""
    info = np.finfo(dtype)
    extremes = np.array([info.max, info.tiny, info.smallest_subnormal], np.float64)
    if name in ("sin", "cos", "tan"):
        multiples = np.rint(2.0 ** rng.uniform(0, info.nmant, 200)) * (np.pi / 4)
        return [*multiples, *np.arange(1, 17) * (np.pi / 4)]
    if name in ("exp", "expm1", "sinh", "cosh", "sigmoid", "tanh"):
        return [*np.log(extremes), np.log(extremes[0]) + np.log(2), 1, *np.arange(1, 9) * (np.log(2) / 4)]
    if name == "exp2":
        return [*np.log2(extremes), 0.5, 1]
    if name in ("erf", "erfc"):
        return [*np.sqrt(-np.log(extremes[1:]) - 3), np.sqrt(-np.log(info.eps)), 0.5, 1]
    return [0.5, 1, np.sqrt(0.5), np.sqrt(2), np.sqrt(0.5) - 1, np.sqrt(2) - 1, *extremes]


def _unary_operands(name, rng, dtype, count):
    info = np.finfo(dtype)
    reach = {"exp2": 1.2 * info.maxexp, "erfc": np.sqrt(info.maxexp), "asin": 1, "acos": 1}
    parts = [
        any_floats(rng, dtype, count),
        rng.uniform(0, reach.get(name, 0.75 * info.maxexp), count),
        2.0 ** rng.uniform(-info.nmant - 2, info.nmant, count),
        rng.uniform(0, 4, count),
        _around(rng, _hard_spots(name, rng, dtype), dtype, 2 * count),
        rng.uniform(0, info.tiny, count // 8),
    ]
    values = np.concatenate(parts).astype(dtype)
    negative = rng.random(len(values)) < (0.02 if name in ("log", "log2", "rsqrt") else 0.5)
    return np.where(negative, -abs(values), abs(values))


def _pow_operands(rng, dtype, count):
    info = np.finfo(dtype)
    bases = np.concatenate([abs(any_floats(rng, dtype, count)), _around(rng, [1, 2**0.5, 0.5**0.5], dtype, 3 * count)])
    # Exponents that spread the results over the whole range, where an error in the logarithm counts most.
    exponents = rng.uniform(-1.2, 1.05, len(bases)) * info.maxexp / np.log2(bases.astype(np.float64))
    x = [bases, rng.uniform(-10, 10, count), rng.uniform(0, 10, count), any_floats(rng, dtype, count)]
    y = [exponents, rng.integers(-40, 40, count), rng.uniform(-4, 4, count), any_floats(rng, dtype, count)]
    return np.concatenate(x).astype(dtype), np.concatenate(y).astype(dtype)


def operands(name, dtype, count, seed=0):
    """About 6 * count operands for the function, over its whole range and its hard spots."""
    rng = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        if name == "pow":
            return _pow_operands(rng, dtype, count)
        if name in BINARY:
            x = any_floats(rng, dtype, 6 * count)
            ratios = np.concatenate([rng.uniform(-3, 3, 4 * count), any_floats(rng, dtype, 2 * count)])
            return (x * ratios).astype(dtype), x
        return (_unary_operands(name, rng, dtype, count),)


def ulp_errors(name, arguments, results):
    """Each result's distance from the true value, in ULP. A wrong NaN or sign is infinitely far."""
    in_f64, in_any_precision = ORACLES[name]
    info = np.finfo(results.dtype)
    with np.errstate(all="ignore"):
        true = in_f64(*(argument.astype(np.float64) for argument in arguments))
        rounded = true.astype(results.dtype)
        exponents = np.maximum(np.frexp(true)[1] - 1, info.minexp)
        ulps = np.ldexp(1.0, np.where(true == 0, info.minexp, exponents) - info.nmant)
        errors = abs(results - true) / ulps

    if results.dtype == np.float64:
        # NumPy stays the oracle where C99 fixes the result, and where it is 0 or infinite.
        ordinary = np.logical_and.reduce([np.isfinite(v) & (v != 0) for v in (true, results, *arguments)])
        if name in ("erfc", "sigmoid"):
            ordinary &= abs(arguments[0]) < 1000
        with mp.workprec(120):
            for i in np.flatnonzero(ordinary):
                exact = in_any_precision(*(mp.mpf(float(argument[i])) for argument in arguments))
                errors[i] = abs(exact - float(results[i])) / float(ulps[i])

    errors[np.isinf(rounded)] = np.where(results == rounded, 0, np.inf)[np.isinf(rounded)]
    errors[np.isnan(errors) | (np.signbit(results) != np.signbit(true))] = np.inf
    errors[np.isnan(true) & np.isnan(results)] = 0
    return errors
