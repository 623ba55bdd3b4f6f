"""A cloth's stiffness and drag, fitted by gradient descent through 200 steps of its swing. It saves cloth.png."""

import numpy as np

import lanewise as lw

DT, SPACING, GRAVITY = 0.004, 0.0625, (0.0, 0.0, -9.8)


@lw.kernel
def step(x, v, material, x_next, v_next):
    """Each particle has unit mass and a spring to its eight neighbours. Two corners are pinned."""
    j, i, n = lw.global_id(0), lw.global_id(1), len(x)
    stiffness, drag = material
    force = lw.vector(*GRAVITY) - drag * v[i, j]
    for di in -1, 0, 1:
        for dj in -1, 0, 1:
            if (di or dj) and 0 <= i + di < n and 0 <= j + dj < n:
                d = x[i + di, j + dj] - x[i, j]
                force += stiffness * (1 - SPACING * lw.sqrt(di * di + dj * dj) / lw.norm(d)) * d
    velocity = lw.select(i == 0 and j in (0, n - 1), 0, v[i, j] + DT * force)
    x_next[i, j], v_next[i, j] = x[i, j] + DT * velocity, velocity


@lw.fuse
def simulate(x, v, material, steps=200):
    for _ in range(steps):
        x_next, v_next = np.empty_like(x), np.empty_like(v)
        step(x, v, material, x_next, v_next, grid=x.shape[:2])
        x, v = x_next, v_next
    return x, v


def flat(n):
    """Positions and velocities of a level cloth at rest."""
    x = np.stack([*np.indices((n, n)) * SPACING, np.zeros((n, n))], axis=-1).astype(np.float32)
    return x, np.zeros_like(x)


def misfit(material, x, v, seen):
    return np.mean((simulate(x, v, material)[0] - seen) ** 2)


def main():
    import matplotlib.pyplot as plt

    start, truth, guess = flat(16), np.float32([12000, 3]), np.float32([5000, 1.5])
    seen, material, momentum = simulate(*start, truth)[0], guess.copy(), 0
    for _ in range(60):
        _, pullback = lw.vjp(misfit, material, *start, seen)
        momentum = 0.8 * momentum + material * pullback(1.0, wrt=0)[0]  # The gradient of the logarithms.
        material *= np.exp(-2 * momentum)
    with np.printoptions(precision=2, suppress=True):
        print(f"Stiffness and drag: guessed {guess}, fitted {material}, true {truth}.")

    axes = plt.figure().add_subplot(projection="3d", elev=15, azim=-35)
    for label, each, colour in ("guessed", guess, "silver"), ("fitted", material, "tab:blue"):
        axes.plot_wireframe(*simulate(*start, each)[0].T, color=colour, label=label)
    axes.scatter(*seen.T, color="tab:red", s=4, label="seen")
    axes.set(aspect="equal", xticks=[0])
    axes.legend(loc="upper left")
    plt.savefig("cloth.png")


if __name__ == "__main__":
    main()
