"""A kernel with a data-dependent loop, in Lanewise and in Numba.

Run as `power_loop.py NAME`, it prints how long that version's first call takes. The clock starts after the
package's import, so it counts whatever either side loads lazily.
"""

import sys
import time

import numpy as np


def with_lanewise():
    import lanewise as lw

    @lw.kernel
    def power(base, exponent, out):
        i = lw.global_id()
        factor, bits, result = base[i], exponent[i], lw.f32(1)
        while bits != 0:
            if bits & 1:
                result *= factor
            factor *= factor
            bits >>= 1
        out[i] = result

    return lambda base, exponent, out: power(base, exponent, out, grid=len(out))


def with_numba(parallel=True):
    import numba

    @numba.njit(parallel=parallel)
    def power(base, exponent, out):
        for i in numba.prange(len(out)):
            factor, bits, result = base[i], exponent[i], np.float32(1)
            while bits != 0:
                if bits & 1:
                    result *= factor
                factor *= factor
                bits >>= 1
            out[i] = result

    return power


VERSIONS = {
    "lanewise": with_lanewise,
    "parallel Numba": with_numba,
    "serial Numba": lambda: with_numba(False),
}


def operands(size):
    rng = np.random.default_rng(0)
    return rng.uniform(0.8, 1.25, size).astype(np.float32), rng.integers(0, 32, size, np.int32)


def first_call(name):
    __import__("lanewise" if name == "lanewise" else "numba")
    base, exponent = operands(1000)
    out = np.zeros_like(base)
    start = time.perf_counter()
    VERSIONS[name]()(base, exponent, out)
    seconds = time.perf_counter() - start
    np.testing.assert_allclose(out, base.astype(np.float64) ** exponent, rtol=1e-5)
    return seconds


if __name__ == "__main__":
    print(first_call(sys.argv[1]))
