"""A cube of jelly lands on its corner, by the material point method (MLS-MPM). It saves material_points.png.

Lengths are in grid cells. A particle has a position x, a velocity v, a velocity gradient C and a deformation F.
"""

import numpy as np

import lanewise as lw

DT, MU, LAMBDA, GRAVITY = 0.002, 3000.0, 3000.0, (0.0, 0.0, -100.0)


@lw.func
def spline(position):
    """The first of the 3 x 3 x 3 nodes around a position, the offset from it, and a row of weights for each step."""
    base = lw.i32(position - 0.5)
    f = position - base
    return base, f, lw.matrix(0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2)


@lw.kernel
def to_grid(x, v, C, F, momentum, mass):
    p = lw.global_id()
    F[p] = (lw.eye(3) + DT * C[p]) @ F[p]
    U, _, Vh = lw.svd(F[p])
    J = lw.det(F[p])
    stress = 2 * MU * (F[p] - U @ Vh) @ F[p].T + LAMBDA * J * (J - 1) * lw.eye(3)
    affine = C[p] - 4 * DT * stress
    base, f, w = spline(x[p])
    for i in range(3):
        for j in range(3):
            for k in range(3):
                weight, node = w[i].x * w[j].y * w[k].z, (base.x + i, base.y + j, base.z + k)
                momentum[node] += weight * (v[p] + affine @ (lw.vector(i, j, k) - f))
                mass[node] += weight


@lw.kernel
def on_grid(momentum, mass, velocity):
    k, j, i = lw.global_id(0), lw.global_id(1), lw.global_id(2)
    if mass[i, j, k] > 1e-10:
        u, node = momentum[i, j, k] / mass[i, j, k] + DT * lw.vector(*GRAVITY), lw.vector(i, j, k)
        velocity[i, j, k] = lw.select((node < 3) & (u < 0) | (node >= len(mass) - 3) & (u > 0), 0, u)  # The walls.


@lw.kernel
def to_particles(velocity, x, v, C):
    p = lw.global_id()
    base, f, w = spline(x[p])
    mean, moment = lw.vector(0.0, 0.0, 0.0), 0 * lw.eye(3)
    for i in range(3):
        for j in range(3):
            for k in range(3):
                u = w[i].x * w[j].y * w[k].z * velocity[base.x + i, base.y + j, base.z + k]
                mean += u
                moment += lw.outer(u, lw.vector(i, j, k) - f)
    v[p], C[p] = mean, 4 * moment
    x[p] += DT * mean


@lw.fuse
def simulate(x, v, C, F, cells, steps):
    x, v, C, F = x.copy(), v.copy(), C.copy(), F.copy()
    for _ in range(steps):
        mass = np.zeros((cells, cells, cells), x.dtype)
        momentum, velocity = np.zeros((*mass.shape, 3), x.dtype), np.zeros((*mass.shape, 3), x.dtype)
        to_grid(x, v, C, F, momentum, mass, grid=len(x))
        on_grid(momentum, mass, velocity, grid=mass.shape)
        to_particles(velocity, x, v, C, grid=len(x))
    return x, v, C, F


def main():
    import matplotlib.pyplot as plt

    cube, tilt = np.random.default_rng(0).uniform(-4, 4, (4000, 3)), np.array([[2, -1, 2], [2, 2, -1], [-1, 2, 2]]) / 3
    x, F = np.float32(cube @ tilt + (16, 16, 20)), np.tile(np.eye(3, dtype=np.float32), (len(cube), 1, 1))
    state = x, np.zeros_like(x), np.zeros_like(F), F
    for axes in plt.subplots(1, 5, figsize=(15, 3), sharey=True)[1]:
        state = simulate(*state, cells=32, steps=100)
        axes.scatter(state[0][:, 0], state[0][:, 2], c=cube[:, 2], s=2)
        axes.set(xlim=(2, 29), ylim=(2, 29), aspect=1)
    print(f"After 500 steps the jelly's centre is {state[0][:, 2].mean():.1f} cells up.")
    plt.savefig("material_points.png")


if __name__ == "__main__":
    main()
