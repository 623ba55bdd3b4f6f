"""Where Python raises and NumPy has no value to give, a kernel raises too."""

import numpy as np
import pytest
from support.sources import define, formula

import lanewise as lw


@pytest.mark.parametrize("items", ["(10, 20, 30)", "lw.vector(10, 20, 30)", "b'\\n\\x14\\x1e'"])
def test_an_index_outside_a_tuple_or_a_vector(backend, items):
    look_up = formula(f"{items}[k]", "k")
    assert look_up(np.int32([2, 0]), backend=backend).tolist() == [30, 10]
    for outside in (3, -1):
        with pytest.raises(lw.BoundsError, match=str(outside)):
            look_up(np.int32([0, outside]), backend=backend)


def test_a_range_with_a_step_of_zero(backend):
    source = "def k(step, out):\n    for j in range(0, 4, step):\n        out[j] = 1"
    kernel, out = lw.kernel(define(source)["k"]), np.zeros(4, np.int32)
    kernel(2, out, grid=1, backend=backend)
    assert out.tolist() == [1, 0, 1, 0]
    with pytest.raises(lw.ArgumentError, match="step of this range is 0"):
        kernel(0, out, grid=1, backend=backend)


def test_the_integer_root_of_a_negative_number(backend):
    with pytest.raises(lw.ArgumentError, match="negative"):
        formula("math.isqrt(n)", "n")(np.int32([4, -4]), backend=backend)
