"""examples/material_points.py in Warp. Its loops are short enough that Warp unrolls them, as its adjoints need."""

import warp as wp

DT, MU, LAMBDA, GRAVITY = 0.002, 3000.0, 3000.0, wp.vec3(0.0, 0.0, -100.0)


@wp.func
def spline(position: wp.vec3):
    base = wp.vec3i(int(position.x - 0.5), int(position.y - 0.5), int(position.z - 0.5))
    f = position - wp.vec3(base)
    a, b, c = wp.vec3(1.5) - f, f - wp.vec3(1.0), f - wp.vec3(0.5)
    return base, f, wp.matrix_from_rows(0.5 * wp.cw_mul(a, a), wp.vec3(0.75) - wp.cw_mul(b, b), 0.5 * wp.cw_mul(c, c))


@wp.kernel
def to_grid(
    x: wp.array[wp.vec3],
    v: wp.array[wp.vec3],
    C: wp.array[wp.mat33],
    F: wp.array[wp.mat33],
    F_next: wp.array[wp.mat33],
    momentum: wp.array3d[wp.vec3],
    mass: wp.array3d[float],
):
    p = wp.tid()
    eye, speed = wp.identity(3, float), v[p]
    strained = (eye + DT * C[p]) @ F[p]
    F_next[p] = strained
    U, _, V = wp.svd3(strained)
    J = wp.determinant(strained)
    stress = 2.0 * MU * (strained - U @ wp.transpose(V)) @ wp.transpose(strained) + LAMBDA * J * (J - 1.0) * eye
    affine = C[p] - 4.0 * DT * stress
    base, f, w = spline(x[p])
    for i in range(3):
        for j in range(3):
            for k in range(3):
                weight, offset = w[i, 0] * w[j, 1] * w[k, 2], wp.vec3(float(i), float(j), float(k)) - f
                wp.atomic_add(momentum, base.x + i, base.y + j, base.z + k, weight * (speed + affine @ offset))
                wp.atomic_add(mass, base.x + i, base.y + j, base.z + k, weight)


@wp.func
def walled(u: float, node: int, cells: int):
    return wp.where((node < 3 and u < 0.0) or (node >= cells - 3 and u > 0.0), 0.0, u)


@wp.kernel
def on_grid(momentum: wp.array3d[wp.vec3], mass: wp.array3d[float], velocity: wp.array3d[wp.vec3]):
    i, j, k = wp.tid()
    if mass[i, j, k] > 1e-10:
        u, cells = momentum[i, j, k] / mass[i, j, k] + DT * GRAVITY, mass.shape[0]
        velocity[i, j, k] = wp.vec3(walled(u.x, i, cells), walled(u.y, j, cells), walled(u.z, k, cells))


@wp.kernel
def to_particles(
    velocity: wp.array3d[wp.vec3],
    x: wp.array[wp.vec3],
    x_next: wp.array[wp.vec3],
    v_next: wp.array[wp.vec3],
    C_next: wp.array[wp.mat33],
):
    p = wp.tid()
    base, f, w = spline(x[p])
    mean, moment = wp.vec3(), wp.mat33()
    for i in range(3):
        for j in range(3):
            for k in range(3):
                u = w[i, 0] * w[j, 1] * w[k, 2] * velocity[base.x + i, base.y + j, base.z + k]
                mean += u
                moment += wp.outer(u, wp.vec3(float(i), float(j), float(k)) - f)
    x_next[p] = x[p] + DT * mean
    v_next[p] = mean
    C_next[p] = 4.0 * moment


def simulation(x, v, C, F, cells, steps, taped):
    """The inputs as Warp's arrays, and a function that runs the steps. A tape needs new arrays for each step."""
    start = [wp.array(each, wp.vec3 if each.ndim == 2 else wp.mat33, requires_grad=taped) for each in (x, v, C, F)]
    states = [[wp.empty_like(each) for each in start] for _ in range(steps if taped else 1)]
    grids = [[wp.empty((cells,) * 3, kind, requires_grad=taped) for kind in (wp.vec3, float, wp.vec3)] for _ in states]

    def run():
        state = start
        for t in range(steps):
            after, grid = states[t % len(states)], grids[t % len(states)]
            for each in grid + [each.grad for each in grid[:2] if taped]:  # Warp keeps the gradients of sums.
                each.zero_()
            wp.launch(to_grid, len(x), state, [after[3], *grid[:2]])
            wp.launch(on_grid, grid[1].shape, grid[:2], grid[2:])
            wp.launch(to_particles, len(x), [grid[2], state[0]], after[:3])
            state = after
        return state

    return start, run
