"""A vector is a value, so an update that NumPy would make to the caller's is refused where it would be lost."""

import numpy as np
import pytest
from support.sources import define

import lanewise as lw


def function_of(body):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return define(f"def helper(v, m, out):\n{lines}")["helper"]


def launch(body, x, argument="x[0] * 1"):
    source = f"@lw.kernel\ndef k(x):\n    helper({argument}, x[1:3] * 1, x[3])"
    define(source, helper=lw.func(function_of(body)))["k"](x, grid=1, backend="reference")


@pytest.mark.parametrize(
    "body",
    [
        "v += 1",
        "v.x = 1",
        "out[0] = v[0]\nv[0], v[1] = v[1], v[0]",
        "for k in range(3):\n    v[k] += v[0]",
        "m[0][1] = 5",
        "for row in m:\n    out += row\n    row /= lw.norm(row)",
        "row = m[0]\nrow[1] = 5\nout[:] = m[0]",
    ],
)
def test_a_lost_update_is_refused(body):
    with pytest.raises(lw.CompileError, match="lost-update"):
        launch(body, np.ones((4, 3)))


@pytest.mark.parametrize(
    "body",
    [
        "v += 1\nout[:] = v",
        "for k in range(3):\n    out += v\n    v *= 2",
        "while v[0] < 5:\n    out += 1\n    v[0] += 1",
        "for k in range(3):\n    v[0], out[k] = v[0] + 1, v[0]",
        "for row in m:\n    for k in range(2):\n        out += row\n        row *= 3",
    ],
)
def test_an_update_that_is_read_is_kept(body):
    got, want = np.arange(12.0).reshape(4, 3), np.arange(12.0).reshape(4, 3)
    launch(body, got)
    function_of(body)(want[0] * 1, want[1:3] * 1, want[3])
    assert got.tolist() == want.tolist()


def test_a_view_is_updated():
    launch("v += 1", x := np.zeros((4, 3)), "x[0]")
    assert x[0].tolist() == [1, 1, 1]
