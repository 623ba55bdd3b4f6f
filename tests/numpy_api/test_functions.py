"""Each of NumPy's functions that can be traced, against NumPy itself. Gradients are held to central differences."""

import re
import runpy
import warnings

import numpy as np
import pytest
from support.numpy_cases import CASES, FLOATS, arguments, function_of
from support.repository import ROOT

import lanewise as lw
from lanewise.numpy_api import functions, operations
from lanewise.numpy_api.spellings import Unsupported
from lanewise.runtime.call.trees import leaves

INPUTS = [
    *((dtype, "plain") for dtype in ("float64", "float16", "int64", "int8", "uint8", "uint32", "bool")),
    ("float32", "strided"),
    ("int32", "strided"),
    ("float64", "special"),
    ("float32", "special"),
    ("float32", "no rows"),
    ("float64", "no columns"),
]
BATCH = 10
BATCHES = [f"{family}-{start}" for family, lines in CASES.items() for start in range(0, len(lines), BATCH)]


def in_numpy(lines, args):
    with warnings.catch_warnings(action="ignore"):
        return function_of(lines)(*args)


def accepted(lines, args):
    """The lines that NumPy takes for these arguments."""

    def is_accepted(line):
        try:
            in_numpy([line], args)
        except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError):
            return False
        return True

    return list(filter(is_accepted, lines))


def assert_close(got, expected, dtype, line):
    """A float may be off by some roundings of the largest element, in its own type or in the operands'."""
    for k, (x, y) in enumerate(zip(leaves(got), map(np.asarray, leaves(expected)), strict=True)):
        label = f"result {k} of {line}"
        assert (x.shape, x.dtype) == (y.shape, y.dtype), label
        if y.dtype.kind != "f":
            np.testing.assert_array_equal(x, y, label)
            continue
        epsilon = max(float(np.finfo(each).eps) for each in (y.dtype, np.dtype(dtype)) if each.kind == "f")
        size = float(abs(y[np.isfinite(y)]).max(initial=0))
        np.testing.assert_allclose(x.astype(float), y.astype(float), 8 * epsilon, 8 * epsilon * size, err_msg=label)


def check(lines, dtype, kind, backend):
    args = arguments(dtype, kind)
    lines = accepted(lines, args)
    results = lw.fuse(function_of(lines))(*args, backend=backend)
    for line, got, expected in zip(lines, results, in_numpy(lines, args), strict=True):
        assert_close(got, expected, dtype, line)


def lines_of(batch):
    family, _, start = batch.partition("-")
    return CASES[family][int(start) :][:BATCH]


@pytest.mark.sample(12)
@pytest.mark.parametrize(("dtype", "kind"), INPUTS)
@pytest.mark.parametrize("batch", BATCHES)
def test_against_numpy(batch, dtype, kind):
    check(lines_of(batch), dtype, kind, "reference")


@pytest.mark.sample(2, host=1)
@pytest.mark.parametrize("on", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("dtype", "kind"), [("float32", "strided"), ("float64", "special")])
@pytest.mark.parametrize("batch", BATCHES)
def test_compiled(batch, dtype, kind, on):
    check(lines_of(batch), dtype, kind, on)


@pytest.mark.sample(1)
@pytest.mark.parametrize("batch", BATCHES)
def test_gradients(batch):
    args, rng = arguments("float64"), np.random.default_rng(1)
    for line in accepted([each for each in lines_of(batch) if each[0] != "~"], args):
        check_gradient(line, args, rng)


def check_gradient(line, args, rng):
    """Of a random sum of the finite results, in a random direction."""
    plain, expected = function_of([line]), [np.asarray(x) for x in leaves(in_numpy([line], args))]
    kept = [k for k, x in enumerate(expected) if x.dtype == np.float64]
    weights = [np.where(np.isfinite(expected[k]), rng.normal(size=expected[k].shape), 0) for k in kept]
    direction = [rng.normal(size=x.shape) for x in args[:FLOATS]]

    def total(*given):
        results = leaves(plain(*given))
        return sum(np.where(w != 0, results[k] * w, 0).sum() for k, w in zip(kept, weights, strict=True))

    def moved(step):
        with warnings.catch_warnings(action="ignore"):
            return total(*(x + step * d for x, d in zip(args, direction, strict=False)), *args[FLOATS:])

    if kept:
        gradients = lw.vjp(total, *args, backend="reference")[1](np.float64(1))
        slope = sum((g * d).sum() for g, d in zip(gradients, direction, strict=False))
        assert slope == pytest.approx((moved(1e-6) - moved(-1e-6)) / 2e-6, rel=1e-6, abs=1e-6), line


def test_every_function_has_a_case():
    used = set(re.findall(r"np\.([\w.]+)", "\n".join(line for lines in CASES.values() for line in lines)))
    called = {getattr(np, name) for name in used if hasattr(np, name)}
    methods = "cumprod imag real reciprocal".split()
    lacking = [
        entry.name
        for function, entry in functions.entries().items()
        if function not in called and not {entry.name, f"{entry.name}.__getitem__"} & {*used, *methods}
    ]
    assert [name for name in lacking if not name.endswith(".outer") and name != "trapz"] == []


def test_every_real_ufunc_is_supported():
    lacking = {each for each in vars(np).values() if isinstance(each, np.ufunc) and not operations.supports(each)}
    assert lacking == {np.isnat}


def test_the_table_in_the_docs_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "numpy_reference.py"))
    assert tool["PAGE"].read_text("utf-8") == tool["render"](), "run `python tools/numpy_reference.py`"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_what_numpy_makes_whole_is_whole(dtype):
    powers, sides = np.array([10.0**n for n in range(-9, 10)], dtype), np.array([[3, 5, 8, 20], [4, 12, 15, 21]], dtype)
    fused = lw.fuse(lambda p, s: (np.log10(p), np.hypot(*s), np.cbrt(s**3)))
    assert [x.tolist() for x in fused(powers, sides)] == [[*range(-9, 10)], [5, 13, 17, 29], sides.tolist()]


@pytest.mark.parametrize(
    ("function", "args", "kwargs", "fix"),
    [
        (np.unique, (), {}, "use a mask"),
        (np.pad, (1, "mean"), {}, "symmetric"),
        (np.sort, (), {"order": "x"}, "call it as"),
        (np.bincount, (), {}, "minlength"),
        (np.sin, (), {"order": "F"}, "`where=`"),
        (np.subtract.reduce, (), {}, "ops.reduce"),
    ],
)
def test_what_is_missing_is_told_apart(function, args, kwargs, fix):
    def plain(x):
        with pytest.raises(Unsupported, match=fix):
            operations._traced(function, (x, *args), dict(kwargs))
        return x

    lw.fuse(plain).explain(np.arange(3))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a[m][1:]", "length of `x.mask.`"),
        ("a[m][99]", "too few"),
        ("np.cumprod(a[m]).sum()", "np.cumprod"),
        ("(a[m] + a[~m]).sum()", "different masks"),
        ("(a[m] + u).sum()", "does not select 6"),
        ("a[m & ~m].max()", "selects none"),
        ("a[m[0]].sum()", "does not match"),
        ("a[j]", "5"),
        ("a[[0, 4]]", "index 4"),
        ("a[i, j - 1]", "-7"),
        ("a[u]", "values of f64"),
        ("np.bincount(j + 6, minlength=3)", "minlength"),
        ("x = a.copy(); np.diag(x)[0] = 1; x", "read-only"),
        ("x = a.copy(); np.multiply.at(x, i, 2); x", "np.add.at"),
        ("np.einsum('ij,jk', a, b)", "do not broadcast"),
        ("np.histogram(a / 0)", "not finite"),
    ],
)
def test_refusals(line, message):
    with pytest.raises(lw.Error, match=message):
        lw.fuse(function_of([line]))(*arguments("float64"), backend="reference")


@lw.elementwise
def halvings(n):
    """It never ends for a negative number."""
    count = 0
    while n != 0:
        n, count = n >> 1, count + 1
    return count


def test_elementwise_functions_skip_what_a_mask_leaves_out(backend):
    def plain(x, y):
        x[x >= 0] = halvings(x[x >= 0])
        y[y > 0] = lw.sqrt(y[y > 0])

    x, y = np.array([5, -1, 0, 8], np.int32), np.array([-1, 4], np.float32)
    lw.fuse(plain)(x, y, backend=backend)
    assert (x.tolist(), y.tolist()) == ([3, -1, 0, 4], [-1, 2])


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    "loss",
    [
        lambda x, w, m: (np.log(x[m]) * w).sum() + x[m].prod() + (x[m] / w).std(),
        lambda x, w, m: np.tanh(x[m] @ w).sum() + (x[m] * w).std(axis=1).max(),
        lambda x, w, m: np.linalg.norm(x[m] * w, axis=1).mean() + np.median(np.sqrt(x[m] * w)),
    ],
)
def test_what_a_mask_leaves_out_reaches_no_gradient(loss):
    x, w = np.array([[1, 2.5], [np.nan, -1], [3, 4], [0, np.inf]]), np.array([0.5, 0.25])
    m = np.array([True, False, True, False])
    of_x, of_w, _ = lw.vjp(loss, x, w, m, backend="reference")[1](np.float64(1))
    for k, got in enumerate((of_x, of_w)):
        for place in np.ndindex(got.shape):
            sides = [[x.copy(), w.copy()] for _ in range(2)]
            sides[0][k][place] += 1e-6
            sides[1][k][place] -= 1e-6
            assert got[place] == pytest.approx((loss(*sides[0], m) - loss(*sides[1], m)) / 2e-6, abs=1e-7)


def test_a_masked_assignment_is_one_kernel():
    def plain(x, y):
        x[y > 0] += np.log(y[y > 0])

    assert len(lw.fuse(plain).explain(*np.ones((2, 30, 40))).kernels) == 1
