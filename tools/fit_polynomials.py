"""Derive the constants of the prelude's math functions, and write them to prelude/math/constants.py.

    python tools/fit_polynomials.py

Each polynomial is the shortest minimax fit, by the Remez exchange, that meets its tolerance.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import mpmath as mp

OUTPUT = Path(__file__).parents[1] / "src/lanewise/prelude/math/constants.py"
GRID_POINTS = 500
mp.mp.prec = 256

Function = Callable[[mp.mpf], mp.mpf]


class Format(NamedTuple):
    """A float type, and the bounds that were chosen for it. `_bounds` explains them."""

    name: str
    width: int
    fraction_bits: int
    exp_limit: float
    expm1_limit: float
    tanh_limit: float
    erf_limit: float
    erfc_limit: float
    erfc_pivot: float
    trig_limit: float

    @property
    def bias(self) -> int:
        return 2 ** (self.width - self.fraction_bits - 2) - 1

    def round(self, value: mp.mpf) -> float:
        with mp.workprec(self.fraction_bits + 1):
            return float(+value)

    def split(self, value: mp.mpf, count: int) -> tuple[float, ...]:
        """Floats of falling size whose sum is close to `value`."""
        parts: list[float] = []
        for _ in range(count):
            parts.append(self.round(value - mp.fsum(parts)))
        return tuple(parts)


SINGLE = Format("Single", 32, 23, 170.0, 89.0, 10.0, 4.0, 11.0, 2.0, 2.0**17)
DOUBLE = Format("Double", 64, 52, 1400.0, 710.0, 20.0, 6.0, 28.0, 4.0, 2.0**40)


class Fit(NamedTuple):
    """Asks for a polynomial P with weight(x) * |P(x) - target(x)| <= tolerance between `low` and `high`."""

    name: str
    formula: str
    target: Function
    weight: Function
    low: mp.mpf
    high: mp.mpf
    tolerance: mp.mpf


def _grid(low: mp.mpf, high: mp.mpf) -> list[mp.mpf]:
    """Chebyshev points. They miss the ends and the middle, where many targets are 0 / 0."""
    angles = (mp.pi * (k + 0.5) / GRID_POINTS for k in range(GRID_POINTS))
    return [(low + high) / 2 - (high - low) / 2 * mp.cos(angle) for angle in angles]


def _horner(coefficients: Sequence[mp.mpf], x: mp.mpf) -> mp.mpf:
    total = mp.mpf(0)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def _alternating_peaks(errors: Sequence[mp.mpf], count: int) -> list[int]:
    runs = itertools.groupby(range(len(errors)), key=lambda k: errors[k] > 0)
    peaks = [max(run, key=lambda k: abs(errors[k])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def _remez(
    samples: Sequence[tuple[mp.mpf, mp.mpf, mp.mpf]], above: int, below: int = 0
) -> tuple[list[mp.mpf], list[mp.mpf], mp.mpf]:
    """The best numerator and denominator for samples of (x, target, weight), and their worst error.

    They have `above` and `below` free coefficients, lowest power first. The denominator starts with 1.
    """
    count = above + below + 1
    peaks = [int((k + 0.4) * len(samples) / count) for k in range(count)]
    denominator = [mp.mpf(1)]
    for _ in range(40):
        # Taking the last denominator in the error's term keeps the equations linear.
        rows = [
            [x**k for k in range(above)]
            + [-y * x ** (k + 1) for k in range(below)]
            + [(-1) ** row * _horner(denominator, x) / weight]
            for row, (x, y, weight) in enumerate(samples[k] for k in peaks)
        ]
        *solution, level = mp.lu_solve(rows, [samples[k][1] for k in peaks])
        numerator, denominator = solution[:above], [mp.mpf(1), *solution[above:]]
        errors = [(_horner(numerator, x) / _horner(denominator, x) - y) * weight for x, y, weight in samples]
        worst = max(map(abs, errors))
        if worst <= abs(level) * 1.001:
            return numerator, denominator, worst
        peaks = _alternating_peaks(errors, count)
    raise ArithmeticError("the Remez exchange did not converge")


def _solve(fit: Fit, form: Format) -> tuple[str, str, object]:
    samples = [(x, fit.target(x), abs(fit.weight(x))) for x in _grid(fit.low, fit.high)]
    for count in itertools.count(2):
        coefficients, _, error = _remez(samples, count)
        if error <= fit.tolerance:
            break
    print(f"{form.name}.{fit.name}: {count} coefficients, error 2**{float(mp.log(error, 2)):.1f}")
    return fit.name, fit.formula, tuple(map(form.round, reversed(coefficients)))


def _odd_series(name: str, function: Function, limit: mp.mpf, tolerance: mp.mpf) -> Fit:
    def target(z: mp.mpf) -> mp.mpf:
        return (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

    formula = f"{name.lower()}(x) = x + x**3 * P(x**2), for |x| <= {float(limit):.3g}"
    return Fit(name, formula, target, lambda z: z / (1 + z * target(z)), 0, limit**2, tolerance)


def _exponential_fits(ulp: mp.mpf) -> Iterator[Fit]:
    reach = mp.ln2 / 2 * 1.001
    yield Fit(
        "EXP",
        "exp(r) = 1 + r + r**2 * P(r), for |r| <= log(2) / 2",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
        -reach,
        reach,
        ulp / 4,
    )
    yield Fit(
        "EXP2",
        "2**r = 1 + r * P(r), for |r| <= 1/2",
        lambda r: (2**r - 1) / r,
        lambda r: r / 2**r,
        -0.5,
        0.5,
        ulp / 4,
    )
    yield _odd_series("SINH", mp.sinh, mp.mpf(1), ulp / 2)


def _logarithm_fits(form: Format, ulp: mp.mpf) -> Iterator[Fit]:
    def atanh_tail(z: mp.mpf) -> mp.mpf:
        return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z

    reach = (3 - 2 * mp.sqrt(2)) ** 2 * 1.001
    if form is SINGLE:
        yield Fit(
            "LOG",
            "log(1 + f) = f + f**2 * P(f), for sqrt(1/2) <= 1 + f <= sqrt(2)",
            lambda f: (mp.log1p(f) - f) / f**2,
            lambda f: f**2 / mp.log1p(f),
            mp.sqrt(0.5) - 1,
            mp.sqrt(2) - 1,
            ulp * 0.6,
        )
    else:
        formula = "2 atanh(s) = 2 s + s**3 * P(s**2), for |s| <= 3 - sqrt(8)"
        yield Fit("LOG", formula, atanh_tail, lambda z: z / 2, 0, reach, ulp / 4)
    yield Fit(
        "POW_LOG",
        "2 atanh(s) = 2 s + s**3 * (2/3 + s**2 * P(s**2)), for |s| <= 3 - sqrt(8)",
        lambda z: (atanh_tail(z) - mp.mpf(2) / 3) / z,
        lambda z: z**2 / 2,
        0,
        reach,
        ulp / 4 / form.bias,
    )


def _trigonometric_fits(ulp: mp.mpf) -> Iterator[Fit]:
    reach = mp.pi / 4 * 1.01  # The nearest multiple of pi/2 is found with a rounded 2/pi.
    yield _odd_series("SIN", mp.sin, reach, ulp / 4)
    yield Fit(
        "COS",
        "cos(x) = 1 + x**2 * P(x**2), for |x| <= 0.793",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        0,
        reach**2,
        ulp / 4,
    )
    yield _odd_series("TAN", mp.tan, reach, ulp / 3)
    yield _odd_series("ASIN", mp.asin, mp.mpf(0.5), ulp / 4)
    yield _odd_series("ATAN", mp.atan, mp.mpf(1), ulp / 3)


def _error_function_fits(form: Format, ulp: mp.mpf) -> Iterator[Fit]:
    yield Fit(
        "ERF_NEAR",
        "erf(x) = x + x * P(x**2), for |x| <= 1",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        0,
        1,
        ulp / 2,
    )
    yield Fit(
        "ERF_FAR",
        "erf(x) = 1 - 2**P(x - 1), for 1 <= x <= ERF_LIMIT",
        lambda t: mp.log(mp.erfc(t + 1), 2),
        # The floor keeps P close where erfc no longer matters, so that erf ends at exactly 1.
        lambda t: mp.ln2 * mp.erfc(t + 1) + 8 * ulp,
        0,
        form.erf_limit - 1,
        ulp / 3,
    )

    def scaled_erfc(u: mp.mpf) -> mp.mpf:
        x = form.erfc_pivot * u / (1 - u)
        return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)

    yield Fit(
        "ERFC",
        "(1 + 2 x) exp(x**2) erfc(x) = 1 + u * P(u - 1/2), u = x / (x + ERFC_PIVOT), 0 <= x <= ERFC_LIMIT",
        lambda v: (scaled_erfc(v + 0.5) - 1) / (v + 0.5),
        lambda v: (v + 0.5) / scaled_erfc(v + 0.5),
        -0.5,
        mp.mpf(form.erfc_limit) / (form.erfc_limit + form.erfc_pivot) - 0.5,
        ulp / 2,
    )


def _bounds(form: Format) -> Iterator[tuple[str, str, object]]:
    yield (
        "EXP_LIMIT",
        "exp is 0 or infinite well before this, and half its exponent still fits",
        form.exp_limit,
    )
    yield "EXPM1_LIMIT", "Just past the overflow of exp", form.expm1_limit
    yield "TANH_LIMIT", "From here on, tanh rounds to 1", form.tanh_limit
    yield "ERF_LIMIT", "From here on, erf rounds to 1", form.erf_limit
    yield "ERFC_LIMIT", "From here on, erfc rounds to 0", form.erfc_limit
    yield "ERFC_PIVOT", "The x that erfc's change of variable maps to the middle", form.erfc_pivot
    yield "TRIG_LIMIT", "Up to here, the three parts of HALF_PI reduce an angle accurately", form.trig_limit


def _numbers(form: Format) -> Iterator[tuple[str, str, object]]:
    fraction, width = form.fraction_bits, form.width
    yield "FRACTION_BITS", "", fraction
    yield "BIAS", "", form.bias
    yield "MIN_NORMAL", "", 2.0 ** (1 - form.bias)
    yield (
        "ROUNDER",
        "Adding this rounds to an integer, and leaves it in the sum's low bits",
        1.5 * 2**fraction,
    )
    yield "SQRT_HALF_BITS", "", ((form.bias - 2) << fraction) + int(mp.sqrt(2) * 2**fraction)
    yield "LN2", "These three are sums of their parts", form.split(+mp.ln2, 2)
    yield "TWO_THIRDS", "", form.split(mp.mpf(2) / 3, 2)
    yield "HALF_PI", "", form.split(mp.pi / 2, 3)
    count = (width - 2 + form.bias - fraction) // width + 4
    with mp.workprec(width * (count + 1)):
        digits = int(mp.ldexp(2 / mp.pi, width * (count - 1)))
    words = tuple(digits >> width * k & (1 << width) - 1 for k in reversed(range(count)))
    yield "TWO_OVER_PI_WORDS", "The binary digits of 2/pi, starting with a word for its integer part", words


def _accurate(form: Format) -> Iterator[tuple[str, str, object]]:
    ulp = mp.ldexp(1, -form.fraction_bits - 1)  # The least that one ULP can be, relative to its value.
    yield from _numbers(form)
    yield from _bounds(form)
    for fit in itertools.chain(
        _exponential_fits(ulp),
        _logarithm_fits(form, ulp),
        _trigonometric_fits(ulp),
        _error_function_fits(form, ulp),
    ):
        yield _solve(fit, form)


def _approximate() -> Iterator[tuple[str, str, object]]:
    tolerance = mp.ldexp(0.98, -16)
    formula = "2**r = 1 + r * P(r), for 0 <= r <= 1"
    yield _solve(Fit("EXP2", formula, lambda r: (2**r - 1) / r, lambda r: r / 2**r, 0, 1, tolerance), SINGLE)
    formula = "log2(1 + f) = f * P(f), for sqrt(1/2) <= 1 + f <= sqrt(2)"
    low, high = mp.sqrt(0.5) - 1, mp.sqrt(2) - 1
    yield _solve(Fit("LOG2", formula, lambda f: mp.log(1 + f, 2) / f, lambda f: f, low, high, tolerance), SINGLE)

    limit = 4.0
    ratios = [(z, mp.tanh(mp.sqrt(z)) / mp.sqrt(z)) for z in _grid(mp.mpf(0), limit**2)]
    # The samples at 0 weigh so much that the slope there is exactly 1.
    samples = [(mp.mpf(0), mp.mpf(1), mp.mpf(2**30))] + [(z, ratio, 1 / ratio) for z, ratio in ratios]
    numerator, denominator, error = _remez(samples, 3, 1)
    print(f"Approximate.TANH: error 2**{float(mp.log(error, 2)):.1f}")
    yield "TANH_LIMIT", "tanh(x) = x * P(x**2) / Q(x**2), for |x| <= TANH_LIMIT", limit
    yield "TANH_NUMERATOR", "", tuple(map(SINGLE.round, reversed(numerator)))
    yield "TANH_DENOMINATOR", "", tuple(map(SINGLE.round, reversed(denominator)))


def _literal(value: object) -> str:
    if isinstance(value, tuple):
        return "(\n" + "".join(f"        {_literal(item)},\n" for item in value) + "    )"
    return f"0x{value:X}" if isinstance(value, int) and value > 0xFFFF else repr(value)


def _class(name: str, summary: str, entries: Iterator[tuple[str, str, object]]) -> str:
    lines = [f"class {name}:", f'    """{summary}"""', ""]
    for attribute, comment, value in entries:
        lines += [f"    # {comment}."] * bool(comment) + [f"    {attribute} = {_literal(value)}"]
    return "\n".join(lines) + "\n"


def main() -> None:
    parts = [
        '"""Written by tools/fit_polynomials.py; do not edit. Polynomials start at the highest power."""\n',
        _class("Single", "For f32.", _accurate(SINGLE)),
        _class("Double", "For f64.", _accurate(DOUBLE)),
        _class("Approximate", "For the approximate f32 operations.", _approximate()),
    ]
    OUTPUT.write_text("\n\n".join(parts))


if __name__ == "__main__":
    main()
