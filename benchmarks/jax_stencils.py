"""The stencil solvers of numpy_programs.py, rewritten for `jax.jit`. Numbers are static, so XLA may fold them."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax


@partial(jax.jit, static_argnums=(2, 3))
def jacobi(u, f, h, steps):
    def step(_, u):
        inner = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - h**2 * f[1:-1, 1:-1])
        return u.at[1:-1, 1:-1].set(inner)

    return lax.fori_loop(0, steps, step, u)


@partial(jax.jit, static_argnums=(1, 2, 3, 4))
def heat(T0, alpha, dx, dy, nt):
    dt = 0.2 * min(dx, dy) ** 2 / alpha

    def step(_, T):
        d2x = (T[1:-1, 2:] - 2 * T[1:-1, 1:-1] + T[1:-1, :-2]) / dx**2
        d2y = (T[2:, 1:-1] - 2 * T[1:-1, 1:-1] + T[:-2, 1:-1]) / dy**2
        T = T.at[1:-1, 1:-1].set(T[1:-1, 1:-1] + alpha * dt * (d2x + d2y))
        T = T.at[:, 0].set(100.0).at[:, -1].set(20.0)
        T = T.at[0].set(T[1])
        return T.at[-1].set(T[-2])

    return lax.fori_loop(0, nt, step, T0)


@partial(jax.jit, static_argnums=(1, 2))
def wave(u0, courant, nt):
    def step(_, levels):
        u_old, u = levels
        centre = u[1:-1, 1:-1, 1:-1]
        laplacian = (
            u[2:, 1:-1, 1:-1]
            + u[:-2, 1:-1, 1:-1]
            + u[1:-1, 2:, 1:-1]
            + u[1:-1, :-2, 1:-1]
            + u[1:-1, 1:-1, 2:]
            + u[1:-1, 1:-1, :-2]
            - 6 * centre
        )
        return u, jnp.pad(2 * centre - u_old[1:-1, 1:-1, 1:-1] + courant**2 * laplacian, 1)  # The walls stay at 0.

    return lax.fori_loop(0, nt, step, (u0, u0))[1]
