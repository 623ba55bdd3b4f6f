"""The Mandelbrot set: a loop whose length differs from one invocation to the next."""

import numpy as np

import lanewise as lw


@lw.kernel
def escape_times(reals, imaginaries, limit: lw.i32, out):
    column, row = lw.global_id(0), lw.global_id(1)
    cx, cy = reals[column], imaginaries[row]
    x = y = 0.0  # These take the type of what is assigned to them, so f32 axes give f32 arithmetic.
    steps: lw.i32 = 0
    while steps < limit and x * x + y * y <= 4:
        x, y = x * x - y * y + cx, 2 * x * y + cy
        steps += 1
    out[row, column] = steps


def axes(width, height):
    return np.linspace(-2.1, 0.7, width, dtype=np.float32), np.linspace(-1.2, 1.2, height, dtype=np.float32)


def render(reals, imaginaries, limit, backend=None):
    image = np.empty((len(imaginaries), len(reals)), np.int32)
    escape_times(reals, imaginaries, limit, image, grid=(len(reals), len(imaginaries)), backend=backend)
    return image


def with_numpy(reals, imaginaries, limit):
    cx, cy = np.meshgrid(reals, imaginaries)
    x, y, steps = np.zeros_like(cx), np.zeros_like(cy), np.zeros(cx.shape, np.int32)
    for _ in range(limit):
        inside = x * x + y * y <= 4
        x, y = np.where(inside, x * x - y * y + cx, x), np.where(inside, 2 * x * y + cy, y)
        steps += inside
    return steps


def main():
    reals, imaginaries = axes(78, 31)
    image = render(reals, imaginaries, limit=45)
    np.testing.assert_array_equal(image, with_numpy(reals, imaginaries, limit=45))
    for row in image:
        print("".join(" .:-=+*#%@"[steps // 5] for steps in row))


if __name__ == "__main__":
    main()
