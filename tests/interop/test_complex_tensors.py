"""Complex arrays of other libraries, and gradients against PyTorch's own."""

import numpy as np
import pytest
from support.complex_numbers import assert_close, grid, random_complex

import lanewise as lw

torch = pytest.importorskip("torch")


def test_tensors_even_if_lazily_conjugated():
    z, fused = torch.from_numpy(random_complex(6)), lw.fuse(lambda z, x: z * 2j + x * 1j)
    for each in (z, z, z.conj(), z.conj(), z):
        assert_close(fused(each, z.real).numpy(), (each * 2j + z.real * 1j).numpy())
    with pytest.raises(lw.ArgumentError, match="gives c64, but in NumPy it gives c128"):
        fused(z, torch.arange(6))


def test_own_arrays(backend):
    z = random_complex((3, 4))
    own = lw.asarray(z, backend=backend)
    assert own.dtype is lw.c64
    assert_close(lw.exp(own.T).numpy(), np.exp(z.T))
    assert_close(own[::2].copy().numpy(), z[::2])
    assert_close(np.from_dlpack(lw.asarray(z, backend="cpu")), z)


def test_jax_arrays():
    z = random_complex(5)
    found = lw.sqrt(pytest.importorskip("jax.numpy").asarray(z))
    assert type(found).__module__.startswith("jax")
    assert_close(found, np.sqrt(z))


@pytest.mark.gpu
def test_cupy_arrays():
    z = random_complex((5, 33), np.complex128)
    assert_close(lw.fuse(lambda z, c: z.T * z.T + c)(pytest.importorskip("cupy").asarray(z), 1j).get(), z.T**2 + 1j)


def gradients(function, xp, *arrays, backend="reference"):
    """For a fixed gradient of each result."""
    tensors = [torch.tensor(each, requires_grad=True) for each in arrays]
    results = function(torch, *tensors) if xp is torch else lw.fuse(function)(np, *tensors, backend=backend)
    seeds = [random_complex(x.shape, np.complex128, seed=5) for x in results]
    seeds = [torch.tensor(s if x.is_complex() else s.real) for x, s in zip(results, seeds, strict=True)]
    return [each.resolve_conj().numpy() for each in torch.autograd.grad(results, tensors, seeds)]


NAMES = "abs angle sqrt exp expm1 log log1p sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh"


@pytest.mark.sample(4)
@pytest.mark.parametrize("name", [*NAMES.split(), "reciprocal", "square"])
def test_each_gradient_is_pytorchs_even_on_the_axes(name):
    z = grid([0, 0.3, -0.6, 1.5, -2], np.complex128)
    z = z if name in ("abs", "exp", "expm1", "sin", "cos", "tan", "sinh", "cosh", "tanh", "square") else z[1:]
    if name.startswith("arc"):  # On a cut, PyTorch's slope may be that of the other side.
        z = z[(z.real * z.imag != 0) | ((abs(z) < 1) & (name != "arccosh"))]

    def function(xp, z):
        return [getattr(xp, name)(z)]

    assert_close(gradients(function, np, z), gradients(function, torch, z), ulps=64)


def arithmetic(xp, z, x):
    return z * x + z.conj() / (z + 3), z**3 + z**-2, z ** (x[0] + 0j), x * 1j, (z.real * z.imag) ** 2


def moves(xp, z, x):
    made = xp.zeros_like(z)
    made[1:] = z[:-1] * x
    made.imag[0] = x
    return made, xp.roll(z, 1, 1)[::2].T, xp.where(x > 1, z, x + 0j), xp.concatenate([z, z * 2j]), z.T.real


def sums(xp, z, x):
    return z.sum(0), z.mean(), z.prod(1), z @ z.T.conj(), z @ (x + 0j), abs(xp.exp(1j * x).sum())


def wave(xp, z, x):
    return [abs(z * xp.exp(1j * x) + z[0])]


@pytest.mark.sample(host=1)
def test_a_gradient_on_each_backend(backend):
    z, x = random_complex((3, 4), np.complex128), np.array([2.0, 0.5, -1, 3])
    assert_close(gradients(wave, np, z, x, backend=backend), gradients(wave, torch, z, x), ulps=64)


@pytest.mark.parametrize("function", [arithmetic, moves, sums])
@pytest.mark.sample(1)
def test_gradients_through_complex_values(function):
    z, x = random_complex((3, 4), np.complex128), np.array([2.0, 0.5, -1, 3])
    assert_close(gradients(function, np, z, x), gradients(function, torch, z, x), ulps=64)


def test_vjp_by_a_python_complex_and_a_second_derivative():
    z, seed = random_complex(4, np.complex128), random_complex(4, np.complex128, seed=1)
    _, pullback = lw.vjp(lambda z, c: z * (c * c), z, 1 + 2j, backend="reference")
    assert_close(pullback(seed), (seed * (-3 - 4j), (seed * np.conj(z * (2 + 4j))).sum()))
    tensor = torch.tensor(np.append(z, [0, 1j, 2]), requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda z: lw.exp(z, backend="reference"), [tensor], fast_mode=True)


def test_a_derivative_can_be_overruled():
    z, ones = random_complex(4), np.ones(4, np.complex64)
    stopped = lw.elementwise(lambda z: lw.stop_gradient(z) * z)
    assert_close(lw.vjp(stopped, z, backend="reference")[1](ones), [z.conj()])
    custom = lw.custom_vjp(lambda z: z * 2, lambda gradient, z: gradient * 3j)
    assert_close(lw.vjp(lambda z: custom(z) + 1, z, backend="reference")[1](ones), [ones * 3j])
