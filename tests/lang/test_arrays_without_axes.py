"""An argument with no axes acts as a number. The oracle is the same source, run by Python on NumPy's arrays."""

import numpy as np
import pytest
from support.sources import define

import lanewise as lw


@pytest.mark.sample(6)
@pytest.mark.parametrize(
    "body",
    [
        "x[0] = k * x[1] - k**n + 2**k",
        "x[:] = k\nx[n] += -k\nx[n:] *= k",
        "x[0] = math.sqrt(k) + np.sin(k) + abs(k) + int(k) + max(k, 3) + sum((k, n))",
        "x[:] = (k, n, (4, 5, 6)[n])",
        "if k > 2 and not n - 1:\n    x[0] = 7",
        "x[0] = k if x[0] > 0 else 0.0\nx[1] = k if x[0] < 0 else 9",
        "for j in range(n + 2):\n    k = k * 2\nx[0] = k",
        "x[0] = abs(z * k) + np.exp(z).imag\nz[()] = k",
        "p = k\nk[()] = 4\nx[0] = p\nk[()] += k\nx[1] = p * 1",
    ],
)
def test_as_in_numpy(backend, body):
    source = "def f(x, k, n, z):\n" + "".join(f"    {line}\n" for line in body.splitlines())
    f = define(source)["f"]
    got, want = ([np.ones(3, "f4"), np.array(2.5, "f4"), np.array(1, "i4"), np.array(1 + 2j, "c8")] for _ in range(2))
    lw.kernel(f)(*got, grid=1, backend=backend)
    f(*want)
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5)


@lw.kernel
def swing(x, v, stiffness):
    i = lw.global_id()
    v[i] -= 0.05 * stiffness * np.sin(x[i])
    x[i] += 0.05 * v[i]


def test_a_scalar_tensor_gets_its_gradient():
    torch = pytest.importorskip("torch")

    @lw.fuse
    def run(x, stiffness):
        x, v = x.copy(), np.zeros_like(x)
        for _ in range(3):
            swing(x, v, stiffness, grid=len(x))
        return x

    start, stiffness = torch.linspace(0, 1, 70).double(), torch.tensor(3.0).double().requires_grad_()
    x, v = start, 0
    for _ in range(3):
        v = v - 0.05 * stiffness * torch.sin(x)
        x = x + 0.05 * v
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), stiffness) for y in (run(start, stiffness), x)))
