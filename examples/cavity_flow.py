"""Flow in a box whose lid slides: a NumPy program with helpers, time loops and boundary conditions set in place."""

import numpy as np

import lanewise as lw


def pressure_source(u, v, rho, dt, dx, dy):
    dudx = (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * dx)
    dudy = (u[2:, 1:-1] - u[:-2, 1:-1]) / (2 * dy)
    dvdx = (v[1:-1, 2:] - v[1:-1, :-2]) / (2 * dx)
    dvdy = (v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * dy)
    b = np.zeros(u.shape)
    b[1:-1, 1:-1] = rho * ((dudx + dvdy) / dt - dudx**2 - 2 * dudy * dvdx - dvdy**2)
    return b


def pressure_poisson(p, b, dx, dy, sweeps):
    for _ in range(sweeps):
        pn = p.copy()
        around = (pn[1:-1, 2:] + pn[1:-1, :-2]) * dy**2 + (pn[2:, 1:-1] + pn[:-2, 1:-1]) * dx**2
        p[1:-1, 1:-1] = (around - b[1:-1, 1:-1] * dx**2 * dy**2) / (2 * (dx**2 + dy**2))
        p[:, -1] = p[:, -2]  # No gradient across the walls.
        p[:, 0] = p[:, 1]
        p[0, :] = p[1, :]
        p[-1, :] = 0


def transport(f, u, v, nu, dx, dy):
    """How fast diffusion and the flow change `f`, at the inner points."""
    centre = f[1:-1, 1:-1]
    advection = u[1:-1, 1:-1] * (centre - f[1:-1, :-2]) / dx + v[1:-1, 1:-1] * (centre - f[:-2, 1:-1]) / dy
    diffusion = (f[1:-1, 2:] - 2 * centre + f[1:-1, :-2]) / dx**2 + (f[2:, 1:-1] - 2 * centre + f[:-2, 1:-1]) / dy**2
    return nu * diffusion - advection


@lw.fuse
def cavity_flow(u, v, p, steps, sweeps=20, rho=1.0, nu=0.1):
    """Advances the velocities `u` and `v` and the pressure `p`, in place."""
    ny, nx = u.shape
    dx, dy = 2 / (nx - 1), 2 / (ny - 1)
    dt = 0.1 * min(dx, dy) ** 2 / nu
    for _ in range(steps):
        un, vn = u.copy(), v.copy()
        pressure_poisson(p, pressure_source(u, v, rho, dt, dx, dy), dx, dy, sweeps)
        u[1:-1, 1:-1] += dt * (transport(un, un, vn, nu, dx, dy) - (p[1:-1, 2:] - p[1:-1, :-2]) / (2 * rho * dx))
        v[1:-1, 1:-1] += dt * (transport(vn, un, vn, nu, dx, dy) - (p[2:, 1:-1] - p[:-2, 1:-1]) / (2 * rho * dy))
        u[0, :] = u[:, 0] = u[:, -1] = 0
        u[-1, :] = 1  # The lid.
        v[0, :] = v[-1, :] = v[:, 0] = v[:, -1] = 0
    return u, v, p


with_numpy = cavity_flow.__wrapped__  # The same function, without the decorator.


def at_rest(n):
    return np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))


def main():
    u, v, p = cavity_flow(*at_rest(41), steps=200)
    np.testing.assert_allclose((u, v, p), with_numpy(*at_rest(41), steps=200), rtol=1e-9, atol=1e-12)
    print(f"Under the lid, the fluid flows back at up to {-u[:, 20].min():.3f} of the lid's speed.")


if __name__ == "__main__":
    main()
