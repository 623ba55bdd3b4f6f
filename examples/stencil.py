"""Heat spreading over a plate: a five-point stencil on a 2-D grid."""

import numpy as np

import lanewise as lw


@lw.kernel
def diffuse(heat, rate, out):
    x, y = lw.global_id(0), lw.global_id(1)
    height, width = heat.shape
    value = heat[y, x]
    if 0 < x < width - 1 and 0 < y < height - 1:  # The edges keep their temperature.
        around = heat[y, x - 1] + heat[y, x + 1] + heat[y - 1, x] + heat[y + 1, x]
        value += rate * (around - 4 * value)
    out[y, x] = value


def simulate(heat, rate, steps, backend=None):
    height, width = heat.shape
    heat, spare = heat.copy(), np.empty_like(heat)
    for _ in range(steps):
        diffuse(heat, rate, spare, grid=(width, height), backend=backend)  # Axis 0 varies fastest.
        heat, spare = spare, heat
    return heat


def with_numpy(heat, rate, steps):
    heat = heat.copy()
    for _ in range(steps):
        around = heat[1:-1, :-2] + heat[1:-1, 2:] + heat[:-2, 1:-1] + heat[2:, 1:-1]
        heat[1:-1, 1:-1] += rate * (around - 4 * heat[1:-1, 1:-1])
    return heat


def main():
    plate = np.random.default_rng(0).uniform(0, 100, (200, 300)).astype(np.float32)
    after = simulate(plate, 0.2, steps=20)
    # Lanewise never reorders or contracts arithmetic, so the same formula gives NumPy's very bits.
    np.testing.assert_array_equal(after, with_numpy(plate, 0.2, steps=20))
    print(f"The spread of temperatures fell from {plate.std():.1f} to {after.std():.1f} degrees.")


if __name__ == "__main__":
    main()
