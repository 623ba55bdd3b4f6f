"""Partial indices and slices mean what they mean in NumPy."""

import itertools

import numpy as np
import pytest
from support.as_numpy import agree, both, check
from support.sources import define

import lanewise as lw

HELPERS = """
@lw.func
def scale(v, factor):
    for k in range(len(v)):
        v[k] *= factor

@lw.func
def row_of(x, i):
    if i > 2:
        return x[i - 1, 1:]
    return x[i, :2]

@lw.func
def unrolled_sum(v):
    assert len(v) == 3
    return sum(v[k] for k in range(len(v)))
"""
PROGRAMS = {
    "a strided view": "v = y[1::3]\nv *= 10\nw = z[0, 1::3]\nw *= 10",
    "numbers, tuples and vectors": "x[i] = 0.0\nx[j] = (1, 2, 3)\nx[-1] = lw.vector(4, 5, 6)\nz[i] = 7\nf[j] = x[j]",
    "a swap through a name": "a = x[i]\nx[i] = x[j]\nx[j] = a",
    "a swap through a copy": "a = x[i].copy()\nx[i] = x[j]\nx[j] = a\nx[0], x[4] = x[4], x[0]",
    "the right side first": "x[i] = x[i, ::-1]\nf[i] = f[i].T\nf[j] += f[j].T\ny[1:4] = y[0:3]\nf[0] @= f[4]",
    "a step of deformation": "f[i] = (lw.eye(3, f.dtype) + 0.5 * f[j]) @ f[i]\nx[j] += f[i] @ x[0]\nx[0] -= (1, 2, 3)",
    "columns": "z[:, j] = 3\nx[i] = f[j, :, 1]\nf[0][:, i] *= 2\nx[0] = f[..., i][j]\nf[4] = x[1][:, None] * x[2]",
    "long copies": "z[i] = z[j]\ny[1:] = y[:-1]\ny[:-2] += y[2:]\nz[1:, 1:] = z[:-1, :-1]\nz[0] = y\nz[2:] += y",
    "long copies backwards": "y[:0:-1] = y[-2::-1]\ny[j:] = y[:-j]\nz[0, i:] = z[0, j:j + 1]",
    "a run-time window": "x[0] = y[2 * i : 2 * i + 3] * 2\ny[j : j + 3] += x[1]\ny[i : i + 2] = y[j : j + 2]",
    "a helper": "scale(x[i], 2)\nscale(z[:, j], 3)\nscale(y[::-2], 5)\ny[0] = unrolled_sum(x[j])",
    "a returned view": "v = row_of(x, j)\nv += 1\nrow_of(x, i)[1] = 50\nx[0, :2] = v + row_of(x, i)",
    "views of views": "v = z[1:4, ::-1][i]\nv[2:][0] = 99\ny[0] = v[-1] + len(v) + v[1:].shape[0] + z[1:].size",
    "flat": "y[0] = z[1:, 2:5].flat[j + 1]\nf[i].flat[j] = 77\ny[1] = z.flat[i::5][j]",
    "loops": """
        for v in z[i, 1:]:
            y[0] += v
        for k, (a, b) in enumerate(zip(z[i], z[:, j])):
            y[1] += k * a * b
        for row in x[i:]:
            row *= 2
        for v in reversed(z[j]):
            y[2] = y[2] / 2 + v
        for k, v in enumerate(x[0, :2]):
            x[0, k + 1] += v
        y[4] = sum(a * b for a, b in zip(x[i], (1, 2, 3)))
        a, b, c = x[j]
        y[3] = a - b * c
    """,
    "reductions": """
        y[0], y[1], y[2], y[3] = sum(z[i]), max(z[:, j]), min(x[i]), lw.dot(z[i], z[j])
        y[4], y[5], y[6] = z[i:, j:].sum(), f[j].max(), any(z[0, :i]) + 2 * all(z[j])
        x[0], x[1] = sum(x[j:]), f[i].sum(axis=0)
    """,
    "rebinding in a loop": """
        for n in range(3):
            p = x[n]
            for k in range(n):
                p = p + x[4]
            x[n, 0] = -1
            f[0, n] = p
    """,
    "updating in a loop": "p = x[i]\nfor k in range(j):\n    p += x[4]\n    p[0] = k\nx[0] = p",
    "a view or a value": """
        for n in range(3):
            p = x[n]
            if n == i:
                p = p * 2
            q = p
            p += 1
            p[j - 1] = 8
            x[n] *= 3
            f[n, 0] = p
            for k in range(j):
                f[n, 1] += p
                x[n, 1] += 1
    """,
    "one of two arrays": """
        for n in range(3):
            m = f[n] if n == i else x[n : n + 3]
            m[1][0] = 5
            m[2] += 1
            row = m[0]
            row *= 2
            f[4] += m.T
    """,
    "a chosen row": "v = z[i] if j > 2 else z[j]\nv[0] = -5\nv[1:] += 1\nw = z[i] if j < 2 else z[j]\nw *= 2",
    "a shrinking view": "v = y\nwhile len(v) > 1:\n    v[0] = len(v)\n    v = v[1:]\nv[0] = -1",
    "the best so far": """
        best = x[0]
        for k in range(len(x)):
            if x[k, 0] % 5 > best[0] % 5:
                best = x[k]
        best *= -1
    """,
    "swapping names": "a, b, c, d = x[0], x[1], z[0], z[1]\nfor k in range(j):\n    a, b, c, d = b, a, d, c\n"
    "    a += 1\n    c[k] *= 2",
    "local and shared": """
        total = 0
        for n in range(j):
            t, s = lw.local(x.dtype, (2, 3)), lw.shared(x.dtype, (6, 2))
            row = t[n % 2]
            for k in range(j):
                row += x[k]
                t[0, k] += 1
            s[:, 1] = 2
            s[n] += t[:, 1]
            total = total + s[n] + t @ x[i]
        y[:2] = total
    """,
}


def arrays():
    def counting(*shape):
        return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)

    return {"x": counting(5, 3), "y": counting(7), "z": counting(5, 7), "f": counting(5, 3, 3) % 7, "i": 1, "j": 3}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_does_what_numpy_does(name):
    check(PROGRAMS[name], "reference", HELPERS, **arrays())


@pytest.mark.sample(3)
@pytest.mark.parametrize("name", PROGRAMS)
def test_on_each_backend(name, backend):
    check(PROGRAMS[name], backend, HELPERS, **arrays())


def test_every_third_is_scaled(backend):
    x = np.arange(1, 8, dtype=np.int32)
    both("v = x[1::3]\nv *= 10", "x")[0](x, grid=1, backend=backend)
    assert x.tolist() == [1, 20, 3, 4, 50, 6, 7]


@pytest.mark.parametrize("spelling", ["a:b:c", "a::c", ":b:c", "a:b", "a:b:-2", "-3:b", "a:-1:2"])
@pytest.mark.sample(2)
def test_run_time_bounds_are_clipped_as_in_numpy(spelling):
    source = f"""
    @lw.kernel
    def pick(x, bounds, out):
        i = lw.global_id()
        a, b, c = bounds[i]
        v = x[{spelling}]
        out[i, : len(v)] = v
    """
    x, bounds = np.arange(1, 6), np.array([*itertools.product(range(-7, 8), range(-7, 8), (-3, -1, 1, 2))])
    out = np.zeros((len(bounds), 5), x.dtype)
    define(source)["pick"](x, bounds, out, grid=len(bounds), backend="reference")
    for (a, b, c), row in zip(bounds, out, strict=True):
        assert row[row > 0].tolist() == eval(f"x[{spelling}]", {"x": x, "a": a, "b": b, "c": c}).tolist()


def test_a_kernel_is_compiled_again_only_for_the_lengths_that_it_uses():
    pair = both("x[0] = x[1] * x[1].sum()\ny[:2] *= 2", "xy")
    for rows, width in [(2, 3), (9, 3), (2, 2), (3, 4), (2, 3), (2, 3), (2, 1)]:
        agree(pair, "reference", x=np.arange(1.0 * rows * width).reshape(rows, width), y=np.ones(rows))
    program = pair[0].program(np.ones((2, 3)), np.ones(2))
    assert program is pair[0].program(np.ones((50, 3)), np.ones(70))
    with pytest.raises(lw.CompileError, match="1 to 4 long"):
        pair[0](np.ones((2, 5)), np.ones(2), grid=1)
    with pytest.raises(lw.ArgumentError, match="compiled for a view of length 3"):
        lw.kernel(program)(np.ones((2, 4)), np.ones(2), grid=1, backend="reference")


def test_updates_of_a_row_are_atomic(backend):
    @lw.kernel
    def scatter(v, where, force, again):
        i = lw.global_id()
        force[where[i]] += v[i]
        lw.atomic_add(again, where[i], v[i])
        lw.atomic_add(again[:, 1], where[i], 1)

    rng = np.random.default_rng(0)
    v, where = rng.integers(0, 9, (3000, 3)).astype(np.float32), rng.integers(0, 4, 3000)
    force, again, expected = np.zeros((3, 4, 3), np.float32)
    scatter(v, where, force, again := again.copy(), grid=len(v), backend=backend)
    np.add.at(expected, where, v)
    assert (force == expected).all()
    assert (again == expected + np.outer(np.bincount(where), [0, 1, 0])).all()


def test_fill_and_skip_go_by_the_view():
    x, out = np.arange(12.0).reshape(2, 6), np.zeros(4)
    body = "out[:] = lw.load(x[1, 1:3], -1, width=4, fill=-1)\nlw.store(x[0, 4:0:-2], 1, out[:], skip_outside=True)"
    both(body, ["x", "out"])[0](x, out, grid=1, backend="reference")
    assert (out.tolist(), x[0].tolist()) == ([-1, 7, 8, -1], [0, 1, -1, 3, 4, 5])


def test_a_tile_is_taken_from_a_row():
    @lw.kernel(workgroup_size=32)
    def copy(x, i):
        lw.tile_store(x[0], (1,), lw.tile_load(x[i], (0,), (16,)))

    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    copy(x, 1, groups=1, backend="reference")
    assert x.tolist() == [[0, 3, 4], [3, 4, 5]]


def test_a_launch_in_a_fused_function_takes_views():
    kernel = both("x[1] += 2 * x[0]", "x")[0]

    @lw.fuse
    def step(x):
        x = x + 1
        kernel(x, grid=1)
        return x

    for width in (2, 3):
        assert step(np.zeros((2, width))).tolist() == [[1] * width, [3] * width]


@pytest.mark.parametrize(
    ("body", "error", "words"),
    [
        ("y[0] = y[1:3][j]", lw.BoundsError, "index 3 is outside a view of `y`, whose length is 2"),
        ("y[0] = z[1:3, 2:][i - 2, 0]", lw.BoundsError, "index -1 is outside axis 0 of a view"),
        ("x[j + 2] = 0", lw.BoundsError, r"x\[5, 0\]"),
        ("y[0] = lw.load(x[j + 2], 0, fill=0)", lw.BoundsError, "index 5 is outside axis 0 of `x`"),
        ("x[0] = y[j + 2 : j + 5] * 2", lw.ArgumentError, "does not have the length"),
        ("z[0] = y[i:]", lw.ArgumentError, "does not have the length"),
        ("y[:: i - 1] = 0", lw.ArgumentError, "step of this slice is 0"),
        ("x[0] = (1, 2)", lw.CompileError, "3 elements where the value has 2"),
        ("z[0] = z[1] * 2", lw.CompileError, "is longer"),
        ("x[0] = y[i:j] * 2", lw.CompileError, "known only at run time"),
        ("z[0, :5] = z[:, 0]", lw.CompileError, "may overlap"),
        ("v = z[0] if i else y[:]\nv[0] = 1", lw.CompileError, "differs between the paths"),
        ("y[0] = x[0][1, 2]", lw.CompileError, "takes 1 index"),
        ("y += 1", lw.CompileError, r"y\[:\]"),
        ("y[0] = z[lw.vector(i, j)]", lw.CompileError, "tuple"),
    ],
)
def test_mistakes(body, error, words):
    with pytest.raises(error, match=words):
        both(body, arrays())[0](**arrays(), grid=1, backend="reference")


def test_a_long_copy_between_overlapping_arguments_is_refused():
    copy, x = both("a[1:] = b[:-1]", "ab")[0], np.arange(9)
    copy(x, x, grid=1, backend="reference")
    assert x.tolist() == [0, *range(8)]
    with pytest.raises(lw.ArgumentError, match="share memory"):
        copy(x[1:], x[:-1], grid=1, backend="reference")


def test_a_short_array_unpacks():
    @lw.kernel
    def product(pair, out):
        first, second = pair
        out[0] = first * second

    product(np.array([2.0, 3.0]), out := np.zeros(1), grid=1, backend="reference")
    assert out[0] == 6
    with pytest.raises(lw.CompileError):
        product(np.ones(3), out, grid=1, backend="reference")
