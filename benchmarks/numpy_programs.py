"""Scientific programs in plain NumPy, as textbooks and lecture notes write them. Three more are in examples/.

They know nothing of Lanewise, and must stay so: when one does not run under `lw.fuse`, the fault is not here.
"""

import math

import numpy as np


def jacobi(u, f, h, steps):
    """Poisson's equation on a square. The edges of `u` hold the boundary values."""
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - h**2 * f[1:-1, 1:-1])
    return u


def heat(T0, alpha, dx, dy, nt):
    """Forward Euler on a plate with a hot edge, a cold edge and two insulated ones."""
    dt = 0.2 * min(dx, dy) ** 2 / alpha
    T = T0.copy()
    for _ in range(nt):
        Tn = T.copy()
        d2x = (Tn[1:-1, 2:] - 2 * Tn[1:-1, 1:-1] + Tn[1:-1, :-2]) / dx**2
        d2y = (Tn[2:, 1:-1] - 2 * Tn[1:-1, 1:-1] + Tn[:-2, 1:-1]) / dy**2
        T[1:-1, 1:-1] = Tn[1:-1, 1:-1] + alpha * dt * (d2x + d2y)
        T[:, 0] = 100.0
        T[:, -1] = 20.0
        T[0, :] = T[1, :]
        T[-1, :] = T[-2, :]
    return T


def wave(u0, courant, nt):
    """The wave equation in a box, from rest, with three time levels that change places."""
    u_old, u, u_new = u0.copy(), u0.copy(), np.zeros(u0.shape)
    C2 = courant**2
    for _ in range(nt):
        laplacian = (
            u[2:, 1:-1, 1:-1]
            + u[:-2, 1:-1, 1:-1]
            + u[1:-1, 2:, 1:-1]
            + u[1:-1, :-2, 1:-1]
            + u[1:-1, 1:-1, 2:]
            + u[1:-1, 1:-1, :-2]
            - 6 * u[1:-1, 1:-1, 1:-1]
        )
        u_new[1:-1, 1:-1, 1:-1] = 2 * u[1:-1, 1:-1, 1:-1] - u_old[1:-1, 1:-1, 1:-1] + C2 * laplacian
        u_old, u, u_new = u, u_new, u_old
    return u


def fdtd(epsilon, nsteps):
    """Maxwell's equations on Yee's grid (TM mode), with a Gaussian pulse at the centre and a probe beside it."""
    nx, ny = epsilon.shape
    Ez = np.zeros((nx, ny))
    Hx = np.zeros((nx, ny - 1))
    Hy = np.zeros((nx - 1, ny))
    probe = np.zeros(nsteps)
    S = 1 / math.sqrt(2)
    t0, spread = 8.0, 3.0
    for n in range(nsteps):
        Hx -= S * (Ez[:, 1:] - Ez[:, :-1])
        Hy += S * (Ez[1:, :] - Ez[:-1, :])
        curl = (Hy[1:, 1:-1] - Hy[:-1, 1:-1]) - (Hx[1:-1, 1:] - Hx[1:-1, :-1])
        Ez[1:-1, 1:-1] += S / epsilon[1:-1, 1:-1] * curl
        Ez[nx // 2, ny // 2] += np.exp(-0.5 * ((n - t0) / spread) ** 2)
        probe[n] = Ez[nx // 2 + 2, ny // 2]
    return Ez, Hx, Hy, probe


# The D2Q9 lattice.
CX = [0, 1, 0, -1, 0, 1, -1, -1, 1]
CY = [0, 0, 1, 0, -1, 1, 1, -1, -1]
WEIGHTS = [4 / 9] + [1 / 9] * 4 + [1 / 36] * 4
OPPOSITE = [0, 3, 4, 1, 2, 7, 8, 5, 6]


def equilibrium(rho, ux, uy):
    feq = np.zeros((9, *rho.shape))
    usq = ux**2 + uy**2
    for i in range(9):
        cu = CX[i] * ux + CY[i] * uy
        feq[i] = WEIGHTS[i] * rho * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * usq)
    return feq


def lattice_boltzmann(rho, ux, uy, obstacle, tau, nt):
    """Periodic flow past an obstacle, with BGK collisions and bounce-back."""
    cx, cy = np.array(CX), np.array(CY)
    f = equilibrium(rho, ux, uy)
    for _ in range(nt):
        rho = np.sum(f, axis=0)
        ux = np.sum(f * cx[:, None, None], axis=0) / rho
        uy = np.sum(f * cy[:, None, None], axis=0) / rho
        fout = f - (f - equilibrium(rho, ux, uy)) / tau
        for i in range(9):
            fout[i, obstacle] = f[OPPOSITE[i], obstacle]
        for i in range(9):
            f[i] = np.roll(np.roll(fout[i], CX[i], axis=1), CY[i], axis=0)
    ux[obstacle] = 0
    uy[obstacle] = 0
    return rho, ux, uy


def periodic_laplacian(Z):
    return np.roll(Z, 1, axis=0) + np.roll(Z, -1, axis=0) + np.roll(Z, 1, axis=1) + np.roll(Z, -1, axis=1) - 4 * Z


def gray_scott(U, V, steps, Du=0.16, Dv=0.08, F=0.035, k=0.065):
    """Two chemicals react and diffuse. It changes `U` and `V`, and returns nothing."""
    for _ in range(steps):
        uvv = U * V * V
        U += Du * periodic_laplacian(U) - uvv + F * (1 - U)
        V += Dv * periodic_laplacian(V) + uvv - (F + k) * V


def flux(Q, g):
    h, hu = Q
    return np.array([hu, hu**2 / h + 0.5 * g * h**2])


def shallow_water(h, hu, dx, t_end, cfl=0.9, g=9.81):
    """A dam break between two walls, by Rusanov's finite volumes. The fastest wave sets each time step."""
    Q = np.zeros((2, len(h) + 2))  # With a ghost cell at each end.
    Q[0, 1:-1] = h
    Q[1, 1:-1] = hu
    t, steps = 0.0, 0
    while t < t_end:
        Q[0, 0], Q[0, -1] = Q[0, 1], Q[0, -2]
        Q[1, 0], Q[1, -1] = -Q[1, 1], -Q[1, -2]
        speed = np.abs(Q[1] / Q[0]) + np.sqrt(g * Q[0])
        dt = cfl * dx / np.max(speed)
        if t + dt > t_end:
            dt = t_end - t
        F = flux(Q, g)
        a = np.maximum(speed[:-1], speed[1:])
        F_face = 0.5 * (F[:, :-1] + F[:, 1:]) - 0.5 * a * np.diff(Q, axis=1)
        Q[:, 1:-1] -= dt / dx * (F_face[:, 1:] - F_face[:, :-1])
        t += dt
        steps += 1
    return Q[0, 1:-1], Q[1, 1:-1], steps


def pagerank(M, dangling, d=0.85, tol=1e-8):
    """Power iteration. Column j of the sparse `M` shares page j's rank among the pages that it links to."""
    n = M.shape[0]
    rank = np.ones(n) / n
    residual, iterations = np.inf, 0
    while residual > tol:
        new_rank = d * (M @ rank + rank[dangling].sum() / n) + (1 - d) / n
        residual = np.linalg.norm(new_rank - rank, 1)
        rank = new_rank
        iterations += 1
    return rank, iterations


def accelerations(pos, mass, G, softening):
    dr = pos[np.newaxis, :, :] - pos[:, np.newaxis, :]
    inv_r3 = (np.sum(dr**2, axis=2) + softening**2) ** -1.5
    return G * np.sum(dr * (inv_r3 * mass)[:, :, np.newaxis], axis=1)


def nbody(pos, vel, mass, dt, nt, G=1.0, softening=0.1):
    """Kick, drift, kick. It moves `pos` and `vel`, and returns the kinetic energy after each step."""
    acc = accelerations(pos, mass, G, softening)
    kinetic = []
    for _ in range(nt):
        vel += 0.5 * dt * acc
        pos += dt * vel
        acc = accelerations(pos, mass, G, softening)
        vel += 0.5 * dt * acc
        kinetic.append(0.5 * np.sum(mass * np.sum(vel**2, axis=1)))
    return np.array(kinetic)


def softmax(scores):
    e = np.exp(scores - np.max(scores, axis=1, keepdims=True))
    return e / np.sum(e, axis=1, keepdims=True)


def train_network(X, y, W1, W2, batch_size, epochs, learning_rate=0.1, reg=1e-3):
    """A classifier with one hidden layer, by minibatch gradient descent. It changes `W1` and `W2`."""
    b1 = np.zeros(W1.shape[1])
    b2 = np.zeros(W2.shape[1])
    losses = []
    for _ in range(epochs):
        for start in range(0, len(X), batch_size):
            xb, yb = X[start : start + batch_size], y[start : start + batch_size]
            m = xb.shape[0]
            hidden = np.maximum(0, np.dot(xb, W1) + b1)
            probs = softmax(np.dot(hidden, W2) + b2)
            losses.append(-np.mean(np.log(probs[np.arange(m), yb])))

            dscores = probs.copy()
            dscores[np.arange(m), yb] -= 1
            dscores /= m
            dhidden = np.dot(dscores, W2.T)
            dhidden[hidden <= 0] = 0

            W2 -= learning_rate * (np.dot(hidden.T, dscores) + reg * W2)
            b2 -= learning_rate * np.sum(dscores, axis=0)
            W1 -= learning_rate * (np.dot(xb.T, dhidden) + reg * W1)
            b1 -= learning_rate * np.sum(dhidden, axis=0)
    return b1, b2, np.array(losses)


def kmeans(X, k, max_iter, tol=1e-6):
    """Lloyd's algorithm, from the first `k` points."""
    centroids = X[:k].copy()
    for _ in range(max_iter):
        distances = np.linalg.norm(X[:, np.newaxis] - centroids, axis=2)
        labels = np.argmin(distances, axis=1)
        new_centroids = np.array([X[labels == j].mean(axis=0) for j in range(k)])
        if np.max(np.abs(new_centroids - centroids)) < tol:
            break
        centroids = new_centroids
    return centroids, labels


def pendulums(t, y, omega0, damping=0.2, drive=0.5):
    theta, omega = y
    return np.array([omega, -(omega0**2) * np.sin(theta) - damping * omega + drive * np.cos(2 * t / 3)])


def rk4(y0, omega0, h, n):
    """Many damped, driven pendulums by the classical Runge-Kutta method. It returns the whole trajectory."""
    y = np.zeros((n + 1, *y0.shape))
    y[0] = y0
    for i in range(n):
        t = i * h
        k1 = pendulums(t, y[i], omega0)
        k2 = pendulums(t + h / 2, y[i] + h / 2 * k1, omega0)
        k3 = pendulums(t + h / 2, y[i] + h / 2 * k2, omega0)
        k4 = pendulums(t + h, y[i] + h * k3, omega0)
        y[i + 1] = y[i] + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return y


def implicit_fisher(u0, D, dx, dt, nt, tol=1e-8):
    """Fisher's equation, u_t = D u_xx + u (1 - u), by backward Euler. Newton's method solves each step."""
    n = len(u0)
    A = D / dx**2 * (np.diag(np.ones(n - 1), -1) - 2 * np.eye(n) + np.diag(np.ones(n - 1), 1))
    u = u0.copy()
    for _ in range(nt):
        u_old = u.copy()
        for _ in range(20):
            F = u - u_old - dt * (A @ u + u * (1 - u))
            J = np.eye(n) - dt * (A + np.diag(1 - 2 * u))
            delta = np.linalg.solve(J, -F)
            u += delta
            if np.linalg.norm(delta) < tol:
                break
    return u
