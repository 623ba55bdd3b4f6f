"""A matrix product by hand: shared memory, barriers and a 2-D workgroup. nearest.py has one on tensor cores."""

import numpy as np

import lanewise as lw

TILE = 32


@lw.kernel(workgroup_size=(TILE, TILE))
def tiled_product(a, b, out):
    x, y = lw.local_id(0), lw.local_id(1)
    column, row = lw.global_id(0), lw.global_id(1)
    a_tile, b_tile = lw.shared(a.dtype, (TILE, TILE)), lw.shared(b.dtype, (TILE, TILE))
    total = 0.0
    for start in range(0, a.shape[1], TILE):
        # Each invocation fetches one element of each tile. `fill` pads the tiles at the matrices' edges.
        a_tile[y, x] = lw.load(a, (row, start + x), fill=0)
        b_tile[y, x] = lw.load(b, (start + y, column), fill=0)
        lw.barrier()  # The tiles are whole.
        for k in lw.unroll(range(TILE)):
            total = lw.fma(a_tile[y, k], b_tile[k, x], total)
        lw.barrier()  # Nobody still reads them.
    if row < out.shape[0] and column < out.shape[1]:
        out[row, column] = total


def matmul(a, b, backend=None):
    rows, columns = a.shape[0], b.shape[1]
    out = np.empty((rows, columns), a.dtype)
    tiled_product(a, b, out, groups=(-(-columns // TILE), -(-rows // TILE)), backend=backend)
    return out


def main():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((100, 70), np.float32), rng.standard_normal((70, 90), np.float32)
    product, exact = matmul(a, b), a.astype(np.float64) @ b
    np.testing.assert_allclose(product, exact, atol=1e-4)
    print(f"{a.shape} @ {b.shape} is within {np.abs(product - exact).max():.1e} of the f64 product.")


if __name__ == "__main__":
    main()
