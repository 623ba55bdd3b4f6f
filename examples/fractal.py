"""The Mandelbrot set as a NumPy program, with complex numbers and masks. mandelbrot.py does it with a kernel."""

import numpy as np

import lanewise as lw


@lw.fuse
def escape_times(x, y, limit):
    c = x[np.newaxis, :] + 1j * y[:, np.newaxis]
    z = np.zeros(c.shape, dtype=complex)
    times = np.full(c.shape, limit)
    inside = np.ones(c.shape, dtype=bool)
    for n in range(limit):
        z[inside] = z[inside] ** 2 + c[inside]
        escaped = inside & (np.abs(z) > 2)
        times[escaped] = n
        inside[escaped] = False
    return times


with_numpy = escape_times.__wrapped__  # The same function, without the decorator.


def axes(width, height):
    return np.linspace(-2.1, 0.7, width), np.linspace(-1.2, 1.2, height)


def main():
    x, y = axes(78, 31)
    image = escape_times(x, y, 45)
    np.testing.assert_array_equal(image, with_numpy(x, y, 45))
    for row in image:
        print("".join(" .:-=+*#%@"[steps // 5] for steps in row))


if __name__ == "__main__":
    main()
