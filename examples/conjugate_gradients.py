"""Conjugate gradients on a sparse matrix: a NumPy program that loops until its residual is small. It needs SciPy."""

import numpy as np
from scipy import sparse

import lanewise as lw


@lw.fuse
def conjugate_gradients(A, b, tol=1e-8, max_iterations=1000):
    """Solves `A @ x = b`, where `A` is symmetric and positive definite."""
    x = np.zeros(len(b))
    r = b - A @ x
    p = r.copy()
    rs_old = r @ r
    iterations = 0
    while np.sqrt(rs_old) > tol * np.linalg.norm(b) and iterations < max_iterations:
        Ap = A @ p
        alpha = rs_old / np.dot(p, Ap)
        x += alpha * p
        r -= alpha * Ap
        rs_new = r @ r
        p = r + (rs_new / rs_old) * p
        rs_old = rs_new
        iterations += 1
    return x, iterations


with_numpy = conjugate_gradients.__wrapped__  # The same function, without the decorator.


def heat_step(n):
    """The matrix and right-hand side of one implicit step of the heat equation, on `n` by `n` points."""
    line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(n, n))
    A = sparse.identity(n * n) + sparse.kronsum(line, line)
    return A.tocsr(), np.random.default_rng(0).random(n * n)


def main():
    A, b = heat_step(100)
    x, iterations = conjugate_gradients(lw.csr(A), b)  # lw.csr checks the matrix's indices, once.
    np.testing.assert_allclose(x, with_numpy(A, b)[0], rtol=1e-9)
    print(f"{len(b)} unknowns took {iterations} iterations. The residual is {np.linalg.norm(b - A @ x):.1e}.")


if __name__ == "__main__":
    main()
