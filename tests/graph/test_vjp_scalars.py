"""Derivatives of functions of scalars: the table, kinks, control flow and the activations."""

import math
from math import inf, nan

import ml_dtypes
import numpy as np
import pytest
from support.gradients import both_gradients, check, gradient, normal, torch

import lanewise as lw
from lanewise import lang, ops
from lanewise.autodiff.rules import DERIVATIVES, STEPS
from lanewise.ir import OPERATIONS
from lanewise.numpy_api.math import ArrayMath

F = torch.nn.functional
POSITIVE = "sqrt rsqrt log log2 log1p".split()
UNARY = "exp exp2 expm1 sin cos tan asin acos atan sinh cosh tanh erf erfc sigmoid floor ceil round trunc sign".split()
GRID = np.array([-2.0, -0.5, 0.0, 0.5, 2.0])


def test_every_operation_on_floats_has_a_row():
    on_floats = {row.name for row in OPERATIONS.values() if lw.f32 in row.domain.dtypes and row.result == "T"}
    assert on_floats == {*DERIVATIVES, *STEPS, "select"}


@pytest.mark.parametrize("name", UNARY + POSITIVE)
def test_functions_of_one_operand(name):
    check(getattr(lw, name), getattr(torch, name), np.linspace(0 if name in POSITIVE else -0.9, 0.9, 7))


@pytest.mark.parametrize("name", ["exp2", "log2", "rcp", "rsqrt", "tanh", "div"])
def test_approximations(name):
    x = np.linspace(0.2, 2, 7, dtype=np.float32)
    theirs = torch.reciprocal if name == "rcp" else getattr(torch, name)
    check(ArrayMath(getattr(lang, f"approx_{name}")), theirs, *[x, x[::-1].copy()][: 1 + (name == "div")], rtol=1e-5)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x, y: -x * y - abs(x) + y, None),
        (lambda x, y: x / (y + 5), None),
        (lambda x, y: x % (y + 0.7), None),
        (lambda x, y: x // (y + 0.7), lambda x, y: torch.floor(x / (y + 0.7))),
        (lambda x, y: abs(x) ** abs(y), None),
        (lambda x, y: x**3 + x**0 + y**2.0 + (y + 5) ** -2 + 2.0**y, None),
        (lambda x, y: lw.fma(x, y, x), lambda x, y: x * y + x),
        (lw.minimum, torch.minimum),
        (lw.maximum, torch.maximum),
        (lw.copysign, torch.copysign),
        (lambda x, y: lw.atan2(x, y + 0.1), lambda x, y: torch.atan2(x, y + 0.1)),
        (lambda x, y: lw.select(x > y, x * y, y), lambda x, y: torch.where(x > y, x * y, y)),
    ],
)
def test_functions_of_two_operands_with_their_kinks(ours, theirs):
    check(ours, theirs, *np.meshgrid(GRID, GRID))


def test_pow_at_zero():
    check(lw.pow, torch.pow, np.array([0.0, 0, 0, 0, 2]), np.array([0.0, 0.5, 1, 2, 0]))


def test_clamp_at_and_between_its_bounds():
    check(lw.clamp, torch.clamp, *np.meshgrid(GRID, GRID, GRID))


def test_a_run_time_integer_exponent():
    check(ops.powi, torch.pow, np.array([0.0, 0, 0, 2, -3, 1.5]), np.array([0, 1, 2, -2, 3, 0]))


@lw.elementwise
def wander(x, y, n):
    total = 0.0
    for k in range(n):
        if total > 3:
            break
        if k == 1:
            continue
        total = total * y + x
        x, y = y, x * 0.5
    while abs(total) > 1:
        total /= 2
    if x < 0:
        return total, y
    return total * x, total + 1


def test_branches_and_loops(backend):
    def theirs(xs, ys, ns):
        rows = [wander.__wrapped__(x, y, int(n)) for x, y, n in zip(xs, ys, ns, strict=True)]
        return tuple(torch.stack([torch.as_tensor(row[k], dtype=torch.float64) for row in rows]) for k in (0, 1))

    check(wander, theirs, 2 * normal(50), normal(50, seed=1), np.arange(50) % 6, backend=backend)


@lw.elementwise
def lookup(x, y, k):
    table = lw.local(x.dtype, 4)
    for j in range(3):
        table[j] = x**j * y
    table[1] = 7.0
    return lw.load(table, k, fill=y * y) * x


@lw.elementwise
def only_the_fill_moves(x, k):
    table = lw.local(x.dtype, 2)
    table[1] = 7.0
    return lw.load(table, k, fill=x * x)


@pytest.mark.sample(host=2)
def test_local_arrays(backend):
    x, y, k = np.full(5, 2.0), np.full(5, 3.0), np.arange(5)
    dx, dy, _ = gradient(lookup, x, y, k, backend=backend)
    assert (dx.tolist(), dy.tolist()) == ([3, 7, 36, 0, 9], [2, 0, 8, 0, 12])
    assert gradient(only_the_fill_moves, x, k, backend=backend)[0].tolist() == [0, 0, 4, 4, 4]


@lw.elementwise
def root_by_if(x):
    if x > 0:
        return lw.sqrt(x)
    return 0.0


@lw.elementwise
def root_by_select(x):
    return lw.select(x > 0, lw.sqrt(x), 0.0)


@lw.elementwise
def root_after_a_branch(x):
    return lw.sqrt(x if x > 0 else 0.0)


@pytest.mark.parametrize(
    "root",
    [
        root_by_if,
        root_by_select,
        root_after_a_branch,
        lambda x: lw.select(x > 0, lw.sqrt(x), 0),
        lambda x: lw.select(x > 0, lw.exp(lw.log(x) / 2), 0),
        lambda x: lw.sqrt(lw.select(x > 0, x, 0)),
        lambda x: lw.sqrt(root_by_if(x) ** 2),
        lambda x: lw.sqrt(ops.relu(lw.select(x == x, x, -1))),
    ],
)
def test_a_branch_not_taken_gives_exactly_zero(backend, root):
    (found,) = gradient(root, np.array([-1, 0, -inf, nan, 4]), backend=backend)
    assert found[:4].tolist() == [0, 0, 0, 0]
    assert found[4] == pytest.approx(0.25, rel=1e-14)


def test_an_operand_that_a_result_ignores_gets_no_nan_from_it():
    @lw.elementwise
    def pair(x, y):
        return x * 2, lw.sqrt(y)

    dx, dy = lw.vjp(pair, np.ones(1), np.zeros(1))[1]((np.ones(1), np.array([inf])))
    assert (dx[0], dy[0]) == (2, inf)


@lw.elementwise
def halved_by_bits(x):
    return lw.bitcast(lw.bitcast(x, lw.i64) - (1 << 52), lw.f64)


@lw.elementwise
def negated_by_sign_bit(x):
    return -x if lw.bitcast(x, lw.i64) < 0 else x


@lw.elementwise
def times_stopped_half(x):
    return x * halved_by_bits(lw.stop_gradient(x))


def test_a_bitcast_is_refused_only_where_the_result_moves_with_it():
    with pytest.raises(lw.ArgumentError, match=r"`bitcast` in `halved_by_bits` \(.*test_vjp_scalars.py, line \d+\)"):
        gradient(halved_by_bits, np.ones(2))
    assert gradient(negated_by_sign_bit, np.array([-2.0, 2]))[0].tolist() == [-1, 1]
    assert gradient(times_stopped_half, np.array([6.0]))[0].tolist() == [3]
    assert times_stopped_half(np.array([6.0])).tolist() == [18]


# The references are written so that f64 does not cancel in the tails.
def logistic(x):
    return torch.exp(F.logsigmoid(x))


def tanh(x):
    return logistic(2 * x) - logistic(-2 * x)


def gelu(x):
    return x * torch.erfc(-x / 2**0.5) / 2


@lw.elementwise
def tanh_gelu(x):
    return ops.gelu(x, approximate="tanh")


ACTIVATIONS = {
    "residual_add": lambda a, b: a + b,
    "sigmoid_gate": lambda a, b: b * logistic(a),
    "swiglu": lambda a, b: a * b * logistic(a),
    "geglu": lambda a, b: gelu(a) * b,
    "skip_gate": lambda a, b, c: logistic(a) * b + logistic(-a) * c,
    "relu": lambda x: F.relu(x),
    "leaky_relu": lambda x: F.leaky_relu(x),
    "leaky_relu_sq": lambda x: torch.maximum(x / 2, x) ** 2,
    "gelu": gelu,
    "tanh_gelu": lambda x: x * logistic((8 / np.pi) ** 0.5 * (x + 0.044715 * x**3)),
    "silu": lambda x: x * logistic(x),
    "sigmoid": logistic,
    "tanh": tanh,
    "softplus": lambda x: -F.logsigmoid(-x),
    "softcap": lambda x, cap: cap * tanh(x / cap),
}
POINTS = np.array([-1e4, -85, -30, -9, -4, -2, -0.25, -1e-3, -0.0, 0, 1e-3, 0.5, 2, 4, 9, 30, 85, 1e4])


def activation(name, dtype):
    theirs = ACTIVATIONS[name]
    others = [np.full_like(POINTS, 1.5), np.full_like(POINTS, -0.75)][: theirs.__code__.co_argcount - 1]
    ours = (lambda x: ops.gelu(x, "tanh")) if name == "tanh_gelu" else getattr(ops, name)
    return ours, theirs, [x.astype(dtype) for x in (POINTS, *others)]


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize(
    ("dtype", "rtol", "atol"),
    [
        (np.float64, 1e-12, 1e-300),
        (np.float32, 2e-5, 1e-38),
        (ml_dtypes.bfloat16, 2**-7, 1e-38),
        (np.float16, 2**-10, 6e-8),
    ],
)
def test_activations_at_zero_and_in_the_tails(backend, name, dtype, rtol, atol):
    ours, theirs, args = activation(name, dtype)
    for k, (found, expected) in enumerate(both_gradients(ours, theirs, *args, backend=backend)):
        # Near x = 0 the slope for the cap is a difference of two terms of about x / cap.
        cancelled = rtol * np.minimum(abs(POINTS), 1) if (name, k) == ("softcap", 1) else 0
        assert (abs(found - expected) <= rtol * abs(expected) + atol + cancelled).all(), (found, expected)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_inside_a_users_function(name):
    ours, theirs, args = activation(name, np.float64)
    inner = tanh_gelu if name == "tanh_gelu" else ours

    @lw.elementwise
    def outer(*x):
        return 3 * inner(*x)

    check(outer, lambda *x: 3 * theirs(*x), *args, atol=1e-15 if name == "softcap" else 1e-300)


def test_an_activation_of_a_vector():
    @lw.elementwise
    def both(x):
        return sum(ops.softplus(lw.vector(x, 2 * x)))

    check(both, lambda x: F.softplus(x) + F.softplus(2 * x), GRID)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ops.gelu, F.gelu),
        (tanh_gelu, lambda x: F.gelu(x, approximate="tanh")),
        (ops.silu, F.silu),
        (ops.softplus, F.softplus),
        (ops.tanh, torch.tanh),
        (lambda x: ops.gelu(x + 1) * ops.softplus(x), lambda x: F.gelu(x + 1) * F.softplus(x)),
        (lambda x: lw.select(x < 1, x * x, x) ** 2 + lw.select(x < 1, lw.sin(x), 0) * x, None),
    ],
)
def test_second_derivatives(ours, theirs):
    theirs = theirs or (lambda x: torch.where(x < 1, x * x, x) ** 2 + torch.where(x < 1, torch.sin(x), 0) * x)
    check(
        lambda x, g: lw.vjp(ours, x)[1](g)[0],
        lambda x, g: torch.autograd.grad(theirs(x), x, g, create_graph=True)[0],
        GRID,
        normal(5),
    )


def test_the_functions_of_math_that_are_no_operation():
    def function(s):
        odd = math.asinh(-s) + math.acosh(1 + s) + math.atanh(s / 4) + math.cbrt(-s) + math.fmod(3.3, s)
        scaled = math.log10(s) + math.log(5, 2 + s) + math.degrees(s) / 50 + math.radians(s)
        lengths = math.hypot(s, 2, s) + math.dist((s, 1), (3, s)) + math.fsum([s, s]) + math.prod([s, s, 2])
        ones = np.ones(9) * s
        return odd + scaled + lengths + ones[: int(math.hypot(s, 2))].sum() + ones[: math.ceil(math.exp(s))].sum()

    result, pullback = lw.vjp(function, 0.7)
    assert result == pytest.approx(function(0.7), 1e-14)
    slope = (function(0.7 + 1e-5) - function(0.7 - 1e-5)) / 2e-5
    assert pullback(1.0)[0] == pytest.approx(slope, 1e-7)


def test_a_function_of_math_without_a_derivative_is_named():
    with pytest.raises(lw.ArgumentError, match="Python's `gamma` has no derivative"):
        lw.vjp(lambda s: math.gamma(s), 0.7)[1](1.0)
