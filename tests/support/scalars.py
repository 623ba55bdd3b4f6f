"""The IR's exact scalar operations over Python integers and fractions, sharing nothing with the compiler.

A value is a Python bool, int or float. NumPy only carries them to a kernel and back.
"""

import functools
import itertools
import math
import operator
import random
import struct
from fractions import Fraction

import numpy as np

from lanewise.ir import OPERATIONS

# Significant bits, and the greatest exponent.
FORMATS = {
    "f8e4m3": (4, 7),
    "f8e5m2": (3, 15),
    "f16": (11, 15),
    "bf16": (8, 127),
    "f32": (24, 127),
    "f64": (53, 1023),
    "float": (53, 1023),
}
EXACT_ROWS = [row for row in OPERATIONS.values() if not row.inexact]


def wrap(value, dtype):
    if dtype.kind == "b":
        return bool(value)
    value %= 2**dtype.bits
    return value - 2**dtype.bits if dtype.kind == "i" and value >= 2 ** (dtype.bits - 1) else value


def nearest(value, dtype):
    """The float of `dtype` nearest to an exact number, ties to even."""
    if dtype.name == "f8e4m3" and abs(value) > 240:  # It has one more exponent in place of infinity, and saturates.
        step = 16 if abs(value) < 256 else 32
        return float(round(Fraction(max(-448, min(value, 448))) / step) * step)
    if isinstance(value, float) and (value == 0 or not math.isfinite(value)):
        return value
    precision, top = FORMATS[dtype.name]
    numerator, denominator = abs(value).as_integer_ratio()
    if numerator == 0:
        return 0.0
    exponent = numerator.bit_length() - denominator.bit_length()
    exponent -= numerator << max(-exponent, 0) < denominator << max(exponent, 0)
    unit = max(exponent, 1 - top) - precision + 1
    units = round(Fraction(numerator << max(-unit, 0), denominator << max(unit, 0)))
    magnitude = math.inf if units.bit_length() + unit > top + 1 else math.ldexp(units, unit)
    return -magnitude if value < 0 else magnitude


def cast(value, target):
    if target.is_float:
        return nearest(value, target)
    if isinstance(value, float) and target.kind != "b":
        return 0 if math.isnan(value) else int(min(max(value, target.min), target.max))
    return wrap(value, target)


def _rounded(function):
    """Exact arithmetic, rounded once. Python's own floats give infinities, NaN and the sign of an exact 0."""

    def apply(dtype, *operands):
        exact = function(*map(Fraction, operands)) if all(map(math.isfinite, operands)) else 0
        return nearest(exact or function(*operands), dtype)

    return apply


add, sub, mul = map(_rounded, (operator.add, operator.sub, operator.mul))


def div(dtype, a, b):
    return a * math.copysign(math.inf, b) if b == 0 else _rounded(operator.truediv)(dtype, a, b)


def fma(dtype, a, b, c):
    if not (math.isfinite(a) and math.isfinite(b)) or a == 0 or b == 0:
        return a * b + c
    return nearest(Fraction(a) * Fraction(b) + Fraction(c), dtype) if math.isfinite(c) else c


def _sqrt(dtype, x):
    if not 0 < x < math.inf:
        return math.nan if x < 0 else x
    scaled = int(Fraction(x) * 4**700)
    root = math.isqrt(scaled)
    return nearest(Fraction(2 * root + (root * root != scaled), 2**701), dtype)


def _float_mod(dtype, a, b):
    return math.nan if b == 0 else nearest(a % b, dtype)


def _float_floor_div(dtype, a, b):
    """The steps that Python documents for floats, each rounded to `dtype`."""
    if b == 0:
        return div(dtype, a, b)
    if not math.isfinite(a) or math.isnan(b):
        return math.nan
    remainder = math.fmod(a, b)
    quotient = div(dtype, sub(dtype, a, remainder), b)
    if remainder and (remainder < 0) != (b < 0):
        quotient = sub(dtype, quotient, 1.0)
    if quotient == 0 or math.isinf(quotient):
        return quotient or math.copysign(0.0, a) * math.copysign(1.0, b)
    return float(math.floor(quotient) + (quotient - math.floor(quotient) > 0.5))


def _float_powi(dtype, base, exponent):
    base = div(dtype, 1.0, base) if exponent < 0 else base
    result, exponent = 1.0, abs(exponent)
    while exponent:
        result = mul(dtype, result, base) if exponent & 1 else result
        base, exponent = mul(dtype, base, base), exponent >> 1
    return result


def _integer_powi(dtype, base, exponent):
    return pow(base, abs(exponent), 2**dtype.bits) if exponent >= 0 or abs(base) == 1 else 0


def _extreme(choose, *operands):
    if any(x != x for x in operands):
        return math.nan
    return choose(operands, key=lambda x: (x, math.copysign(1, x)))


def _to_whole(function):
    return lambda _, x: math.copysign(function(x), x) if math.isfinite(x) else x


def _digits(dtype, x):
    return format(x % 2**dtype.bits, f"0{dtype.bits}b")


def _rotl(dtype, x, count):
    digits, count = _digits(dtype, x), count % dtype.bits
    return int(digits[count:] + digits[:count], 2)


def _untyped(function):
    return lambda _, *operands: function(*operands)


_EITHER = {
    **{name: _untyped(getattr(operator, name)) for name in "neg abs eq ne lt le gt ge".split()},
    "sign": lambda _, x: x if x != x else type(x)((x > 0) - (x < 0)),
    "minimum": lambda _, a, b: _extreme(min, a, b),
    "maximum": lambda _, a, b: _extreme(max, a, b),
    "clamp": lambda _, x, low, high: _extreme(min, _extreme(max, x, low), high),
    "select": lambda _, condition, a, b: a if condition else b,
}
_FLOAT = _EITHER | {
    **{name: _untyped(getattr(math, name)) for name in "copysign isnan isinf isfinite".split()},
    **{name: _to_whole(getattr(math, name)) for name in "floor ceil trunc".split()},
    "add": add,
    "sub": sub,
    "mul": mul,
    "div": div,
    "fma": fma,
    "sqrt": _sqrt,
    "round": _to_whole(round),
    "floor_div": _float_floor_div,
    "mod": _float_mod,
    "powi": _float_powi,
}
_INTEGER = _EITHER | {
    **{name: _untyped(getattr(operator, name)) for name in "add sub mul".split()},
    "floor_div": lambda _, a, b: a // b if b else 0,
    "mod": lambda _, a, b: a % b if b else 0,
    "quot": lambda _, a, b: int(Fraction(a, b)),
    "rem": lambda _, a, b: a - b * int(Fraction(a, b)),
    "in_range": lambda _, x, extent: 0 <= x < extent,
    "powi": _integer_powi,
    "logical_not": _untyped(operator.not_),
    "bit_and": _untyped(operator.and_),
    "bit_or": _untyped(operator.or_),
    "bit_xor": _untyped(operator.xor),
    "bit_not": _untyped(operator.invert),
    "shl": lambda dtype, x, count: x << count if 0 <= count < dtype.bits else 0,
    "shr": lambda dtype, x, count: x >> count if 0 <= count < dtype.bits else -(x < 0),
    "rotl": _rotl,
    "rotr": lambda dtype, x, count: _rotl(dtype, x, -count),
    "popcount": lambda dtype, x: _digits(dtype, x).count("1"),
    "clz": lambda dtype, x: dtype.bits - len(_digits(dtype, x).lstrip("0")),
    "ctz": lambda dtype, x: dtype.bits - len(_digits(dtype, x).rstrip("0")),
    "reverse_bits": lambda dtype, x: int(_digits(dtype, x)[::-1], 2),
    "mul_high": lambda dtype, a, b: a * b >> dtype.bits,
}


def apply(name, dtype, *operands):
    """The row `name`, where `T` is `dtype`."""
    if dtype.is_float:
        return _FLOAT[name](dtype, *operands)
    result = _INTEGER[name](dtype, *operands)
    return result if OPERATIONS[name].result == "B" else wrap(result, dtype)


def from_bits(bits, dtype):
    if not dtype.is_float:
        return wrap(bits, dtype)
    if dtype.bits == 8:
        return float(np.uint8(bits).view(dtype.numpy))
    code, raw = (
        {"f16": "e", "f32": "f", "bf16": "f"}.get(dtype.name, "d"),
        bits.to_bytes(dtype.itemsize, "little"),
    )
    return struct.unpack("<" + code, b"\0\0" * (dtype.name == "bf16") + raw)[0]


def random_values(dtype, count, seed=0):
    """Values of uniformly random bit patterns."""
    generator = random.Random(seed)
    return [from_bits(generator.getrandbits(1 if dtype.kind == "b" else dtype.bits), dtype) for _ in range(count)]


@functools.cache
def edges(dtype):
    """The values at which operations usually go wrong."""
    if dtype.kind == "b":
        return [False, True]
    if dtype.is_integer:
        bits, top = dtype.bits, 2 ** (dtype.bits - 1)
        values = [0, 1, 2, 3, 7, 10, bits - 1, bits, bits + 1, 256, 1000, 2 ** (bits // 2), top - 1, top // 3]
        values += [-1, -2, -7, -bits, -top, 1 - top, *random_values(dtype, 3)]
        return list(dict.fromkeys(wrap(value, dtype) for value in values))
    precision, top = FORMATS[dtype.name]
    largest, normal, epsilon = (
        (2 - 2.0 ** (1 - precision)) * 2.0**top,
        2.0 ** (1 - top),
        2.0 ** (1 - precision),
    )
    both_signs = [0.0, 0.5, 1.0, 2.5, 7.0, normal * epsilon, largest, math.inf]
    values = [0.1, 1.5, 3.0, -0.3, 0.5 - epsilon / 4, 1 + epsilon, 1 / epsilon + 1, normal, -1e4, math.nan]
    return [nearest(value, dtype) for value in (*both_signs, *(-x for x in both_signs), *values)]


@functools.cache
def triples(dtype):
    """Three columns of operands: every pair of edge values with a third, and then random ones."""
    generator = random.Random(1)
    rows = [(a, b, generator.choice(edges(dtype))) for a, b in itertools.product(edges(dtype), repeat=2)]
    rows += zip(*(random_values(dtype, 60, seed) for seed in range(3)), strict=True)
    rows += [tuple(cast(generator.uniform(-50, 50), dtype) for _ in range(3)) for _ in range(60)]
    return tuple(zip(*rows, strict=True))


@functools.cache
def cast_inputs(dtype):
    """Edge values, the ends of every integer range, and ties that rounding twice would get wrong."""
    values = [3 * 10**9, 65519, 65520, 259, 2051]
    values += [2**bits + step for bits in (7, 8, 15, 16, 31, 32, 63, 64) for step in (-1, 0, 1, Fraction(-1, 2))]
    for precision, scale in itertools.product((8, 11, 24, 53), (-130, -15, 0, 14, 30, 62, 63, 127)):
        for odd in (1, 3, 2**precision - 1):
            tie = (1 + Fraction(odd, 2**precision)) * Fraction(2) ** scale
            nudges = (1, Fraction(2) ** (scale - 23), Fraction(2) ** (scale - 52))
            values += [tie + sign * nudge for nudge in nudges for sign in (-1, 0, 1)]
    for tiniest in (-25, -134, -150):  # Half of the least subnormal.
        values += [Fraction(2) ** tiniest * factor for factor in (1, 3, 1 + Fraction(1, 2**40))]
    values += [-value for value in values]
    values = [nearest(value, dtype) if dtype.is_float else wrap(int(value), dtype) for value in values]
    return [*edges(dtype), *dict.fromkeys(values), *random_values(dtype, 40)]


def hard_fma_cases(dtype, count=150):
    """Sums just off a tie, and sums that cancel, from the subnormals up to overflow."""
    precision, top = FORMATS[dtype.name]
    generator, epsilon, rows = random.Random(2), 2.0 ** (1 - precision), []
    for _ in range(count):
        scale = Fraction(2) ** generator.choice([0, 0, 20, -top, 2 - top - precision // 2, top // 3, top])
        a, b, c = (1 + generator.getrandbits(precision - 1) * epsilon for _ in range(3))
        scaled, sign = nearest(Fraction(a) * scale, dtype), generator.choice([-1, 1])
        rows.append((scaled, b, -mul(dtype, scaled, b)))
        rows.append((scaled, sign * b, nearest(Fraction(c) * scale, dtype)))
        half_ulp = nearest(Fraction(1 - epsilon) * scale / 2**precision, dtype)
        rows.append((sign * (1 + epsilon), half_ulp, nearest(Fraction(c) * scale, dtype)))
        rows.append((1.5, a, sign * nearest(Fraction(2) ** (3 - top - precision), dtype)))
    return tuple(zip(*rows, strict=True))


def array(values, dtype):
    """Values that `dtype` holds exactly, as a user's NumPy array."""
    return np.array(values, np.float64).astype(dtype.numpy) if dtype.is_float else np.array(values, dtype.numpy)


def assert_same(actual, expected, label, *inputs):
    """Equal bit for bit, except that any NaN is as good as another."""
    with np.errstate(invalid="ignore"):
        found = (actual if actual.dtype.kind in "biu" else actual.astype(np.float64)).tolist()
    wrong = [
        f"{label}{tuple(column[place] for column in inputs)} gave {got!r}, not {wanted!r}"
        for place, (got, wanted) in enumerate(zip(found, expected, strict=True))
        if repr(got) != repr(wanted)
    ]
    assert not wrong, f"{len(wrong)} wrong:\n" + "\n".join(wrong[:8])
