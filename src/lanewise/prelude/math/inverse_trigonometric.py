"""Angles from ratios. Each result is 0, 1 or 2 quarter turns, plus an odd series in a small t."""

from lanewise import lang as lw
from lanewise.prelude.math.floats import constants, polynomial


@lw.func
def _angle(quarters: lw.Value, t: lw.Value, square: lw.Value, series: lw.Value) -> lw.Value:
    """quarters * pi/2 + t + t * square * series(square)."""
    k = constants(t)
    tail = lw.fma(t * square, polynomial(square, series), quarters * k.HALF_PI[1])
    return lw.fma(quarters, k.HALF_PI[0], t) + tail


@lw.func
def _half_angle(x: lw.Value) -> lw.Value:
    """Gives (steep, square, chord). Past 1/2, where the series is slow, acos|x| = 2 asin(chord / 2)."""
    steep = abs(x) > 0.5
    square = lw.select(steep, lw.fma(abs(x), -0.5, 0.5), x * x)
    return steep, square, 2.0 * lw.sqrt(square)


@lw.func
def asin(x: lw.Value) -> lw.Value:
    steep, square, chord = _half_angle(x)
    t = lw.select(steep, -chord, abs(x))
    return lw.copysign(_angle(x.dtype(steep), t, square, constants(x).ASIN), x)


@lw.func
def acos(x: lw.Value) -> lw.Value:
    steep, square, chord = _half_angle(x)
    quarters = lw.select(steep, lw.select(x < 0.0, x.dtype(2.0), 0.0), 1.0)
    t = lw.select(steep, lw.copysign(chord, x), -x)
    return _angle(quarters, t, square, constants(x).ASIN)


@lw.func
def atan(x: lw.Value) -> lw.Value:
    size = abs(x)
    steep = size > 1.0
    t = lw.select(steep, -1.0 / size, size)
    return lw.copysign(_angle(x.dtype(steep), t, t * t, constants(x).ATAN), x)


@lw.func
def atan2(y: lw.Value, x: lw.Value) -> lw.Value:
    rise, run = abs(y), abs(x)
    steep = rise > run
    leftward = lw.bitcast(x, x.dtype.signed) < 0
    ratio = lw.select(steep, run, rise) / lw.select(steep, rise, run)
    ratio = lw.select(rise == run, x.dtype(run != 0.0), ratio)  # Two zeros lie flat, two infinities diagonal.
    quarters = lw.select(steep, 1.0, lw.select(leftward, x.dtype(2.0), 0.0))
    t = lw.select(steep ^ leftward, -ratio, ratio)
    return lw.copysign(_angle(quarters, t, t * t, constants(x).ATAN), y)
