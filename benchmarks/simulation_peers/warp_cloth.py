"""examples/cloth.py in Warp."""

import warp as wp

DT, SPACING, GRAVITY = 0.004, 0.0625, wp.vec3(0.0, 0.0, -9.8)


@wp.kernel
def step(
    x: wp.array2d[wp.vec3],
    v: wp.array2d[wp.vec3],
    material: wp.array[float],
    x_next: wp.array2d[wp.vec3],
    v_next: wp.array2d[wp.vec3],
):
    i, j = wp.tid()
    n, here, velocity, stiffness = x.shape[0], x[i, j], v[i, j], material[0]
    force = GRAVITY - material[1] * velocity
    for di in range(-1, 2):
        for dj in range(-1, 2):
            if wp.static(di != 0 or dj != 0):
                if i + di >= 0 and i + di < n and j + dj >= 0 and j + dj < n:
                    d = x[i + di, j + dj] - here
                    force += stiffness * (1.0 - wp.static(SPACING * (di * di + dj * dj) ** 0.5) / wp.length(d)) * d
    moved = wp.where(i == 0 and (j == 0 or j == n - 1), wp.vec3(), velocity + DT * force)
    x_next[i, j] = here + DT * moved
    v_next[i, j] = moved


def simulation(x, v, material, steps, taped):
    """The inputs as Warp's arrays, and a function that runs the steps. A tape needs new arrays for each step."""
    x, v = (wp.array(each, wp.vec3, requires_grad=taped) for each in (x, v))
    material = wp.array(material, requires_grad=taped)
    states = [(wp.empty_like(x), wp.empty_like(v)) for _ in range(steps if taped else 2)]

    def run():
        state = x, v
        for t in range(steps):
            wp.launch(step, x.shape, [*state, material], states[t % len(states)])
            state = states[t % len(states)]
        return state

    return (x, v, material), run
