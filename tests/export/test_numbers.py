"""The scalars that the host works out, in native code against Python's own arithmetic."""

import ctypes
import itertools
import math
import subprocess

import ml_dtypes
import numpy as np
import pytest
from support.exports import needs_gcc

import lanewise as lw

pytestmark = needs_gcc
REALS = [0.0, -0.0, 1.0, -1.0, 2.5, -3.5, 0.1, 7.0, 1e-7, 465.0, 65520.0, 1e300, math.inf, -math.inf, math.nan]
WHOLES = [0, 1, -1, 2, -2, 5, -7, 40, 2**31]
ON_REALS = {
    "arithmetic": lambda a, b: -a * b + abs(a) - b,
    "quotient": lambda a, b: a / b,
    "floor": lambda a, b: a // b,
    "remainder": lambda a, b: a % b,
    "power": lambda a, b: a**b,
    "choice": lambda a, b: max(a, b) if a < 2 and not b == 1 else min(a, b),
    "logarithm": lambda a, b: math.log(a, b),
    "functions": lambda a, b: math.exp(a) + math.atan2(a, b) + math.sqrt(b) + math.radians(a),
    "rounding": lambda a, b: float(round(min(a, 1e9)) + math.floor(min(b, 1e9))),
}
ON_WHOLES = {
    "floor": lambda a, b: a // b,
    "remainder": lambda a, b: a % b + a % 8,
    "bits": lambda a, b: (a & b) + (a | ~b) + (a ^ b) + (a >> 1) + (a << 3) + a * b,
    "table": lambda a, b: [1.5, 2.5, 4.0][a],
    "power": lambda a, b: (a % 3 - 1) ** (b % 50) + (a % 2 + 1) ** (b % 50),
}


def loaded(made, *types):
    library = made.object.with_suffix(".so")
    subprocess.run(["gcc", "-shared", made.object, "-lm", "-o", library], check=True)
    function = getattr(ctypes.CDLL(str(library)), made.name)
    function.argtypes = [np.ctypeslib.ndpointer(), *types, np.ctypeslib.ndpointer()]
    return function


def check(native, formula, values):
    one, found = np.ones(1), np.zeros(1)
    for a, b in itertools.product(values, values):
        try:
            expected = float(formula(a, b))
        except (ArithmeticError, ValueError, TypeError, IndexError):
            assert native(one, a, b, found), (a, b)
        else:
            assert (native(one, a, b, found), repr(found.item())) == (0, repr(expected)), (a, b)


@pytest.mark.sample(2)
@pytest.mark.parametrize("name", ON_REALS)
def test_floats(tmp_path, name):
    formula = ON_REALS[name]
    made = lw.export(lambda x, a, b: x * formula(a, b), np.ones(1), 1.0, 1.0, path=tmp_path / "f")
    check(loaded(made, ctypes.c_double, ctypes.c_double), formula, REALS)


@pytest.mark.sample(1)
@pytest.mark.parametrize("name", ON_WHOLES)
def test_integers(tmp_path, name):
    formula = ON_WHOLES[name]

    def function(x, a: lw.index, b: lw.index):
        return x * formula(a, b)

    made = lw.export(function, np.ones(1), 1, 1, path=tmp_path / "f")
    check(loaded(made, ctypes.c_int64, ctypes.c_int64), formula, WHOLES)


@pytest.mark.sample(1)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fn])
def test_narrow_floats(tmp_path, dtype):
    @lw.fuse
    def rounded(x, a):
        return x * float(np.asarray(a).astype(dtype))

    native, one, found = loaded(lw.export(rounded, np.ones(1), 1.0, path=tmp_path), ctypes.c_double), *np.ones((2, 1))
    for a in [*REALS, *(np.random.default_rng(0).standard_normal(200) * np.logspace(-9, 5, 200)).tolist()]:
        assert (native(one, a, found), repr(found.item())) == (0, repr(rounded(one, a).item())), a
