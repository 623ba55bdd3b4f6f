"""Under torch.compile, a result's size stays a formula of the arguments' sizes."""

import numpy as np
import pytest
import torch
from support.tensors import assert_same_gradients
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import lanewise as lw
from lanewise.interop.sizes import Formulas, Probe, Symbol


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def counted(function, **options):
    counter, fused = CompileCounterWithBackend("aot_eager"), lw.fuse(function)
    return torch.compile(lambda *args: fused(*args) + 1, backend=counter, fullgraph=True, **options), counter


FORMULAS = {
    "n + m": (lambda x, y: np.concatenate([x, y]), lambda x, y: torch.cat([x, y]), lambda n: [(n,), (2 * n - 5,)]),
    "n - 1": (lambda x: x[1:] * x[:-1], None, lambda n: [(n,)]),
    "n // 2": (lambda x: x[: len(x) // 2] * 2, None, lambda n: [(n,)]),
    "(n + 2) // 3": (lambda x: x[::3] * 2, None, lambda n: [(n,)]),
    "even n": (lambda x: x[::2] * x[1::2], None, lambda n: [(2 * n,)]),
    "n (m - 1)": (lambda x: (x[:, 1:] * 2).reshape(-1), None, lambda n: [(n, n + 3)]),
    "n beside n + 1": (lambda x, y: x * y[1:], None, lambda n: [(n,), (n + 1,)]),
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.sample(1)
def test_one_graph_serves_a_formula(name):
    ours, theirs, shapes = FORMULAS[name]
    function, counter = counted(ours, dynamic=True)
    for size in 7, 8, 21:
        assert_same_gradients(function, lambda *args: (theirs or ours)(*args) + 1, shapes(size))
    assert counter.frame_count == 1


@pytest.mark.parametrize(("window", "graphs"), [(10**9, 2), (16, 3)])
@pytest.mark.sample(0)
def test_a_growing_cache(window, graphs):
    function, counter = counted(lambda cache, row: np.concatenate([cache, row])[-window:])
    cache = expected = torch.zeros(2, 4)
    for step in range(20):
        row = torch.full((1, 4), float(step))
        cache, expected = function(cache, row), torch.cat([expected, row])[-window:] + 1
        assert_close(cache, expected)
    assert counter.frame_count == graphs


@pytest.mark.sample(0)
def test_an_integer_that_decides_a_size():
    function, counter = counted(lambda x, used: x[:used] * 2)
    x = torch.arange(40.0)
    for used in (*range(3, 14), 40, 50):
        assert_close(function(x, used), x[:used] * 2 + 1)
    assert counter.frame_count == 3


def test_a_size_that_stops_growing_compiles_again():
    function, _ = counted(lambda x: x[:100] * 2, dynamic=True)
    for size in 150, 101, 5, 100:
        assert function(torch.ones(size)).tolist() == [3] * min(size, 100)


@pytest.mark.parametrize("needs_gradient", [False, True])
@pytest.mark.sample(1)
def test_a_shape_that_was_foreseen_wrongly_is_an_error(needs_gradient):
    function, _ = counted(lambda x: x[1:] * 2 if len(x) == 77 else x * 2, dynamic=True)
    assert function(torch.ones(5, requires_grad=needs_gradient)).tolist() == [3] * 5
    with pytest.raises(lw.ArgumentError, match=r"(?s)shape.*dynamic=False"):
        function(torch.ones(77, requires_grad=needs_gradient))


RULES = {
    "padded": (lambda n, m: -(-n // 8) * 8 + m, 2),
    "convolved": (lambda n, m: ((n - 2) // 2 + 1) * ((m + 1) // 3), 2),
    "window": (lambda n, m: min(n + m, 60), 1),
    "least": (lambda n, m: min(n, m), 1),
    "half of a sum": (lambda n, m: (n + m) // 2, 1),
    "square": (lambda n, m: n * n + m, 1),
    "remainder": (lambda n, m: n % 4 + m, 1),
}


@pytest.mark.parametrize("name", RULES)
def test_a_formula_is_right_wherever_its_guards_hold(name):
    rule, count = RULES[name]
    for start in (9, 20), (12, 25):
        formulas = Formulas(
            [Symbol(x, True) for x in start], Probe(0, [rule(*start)], 0), lambda x: Probe(0, [rule(*x)], 0)
        )
        ranges = [[x] for x in start]
        for each in formulas.variables:
            value = start[k := each.symbols[0]]
            ranges[k] = range(value + (2 - value if each.least is None else each.least), value + (each.most or 50) + 1)
        assert len(formulas.variables) == count
        assert all(formulas.size(0, (n, m)) == rule(n, m) for n in ranges[0] for m in ranges[1])


@pytest.mark.sample(0)
def test_sizes_stay_dynamic_under_vmap():
    counter, fused = CompileCounterWithBackend("aot_eager"), lw.fuse(lambda x: x[1:] * x.sum())
    function = torch.compile(lambda x: torch.vmap(fused)(x), backend=counter, fullgraph=True, dynamic=True)
    for shape in (4, 7), (5, 9):
        assert_same_gradients(function, lambda x: x[:, 1:] * x.sum(1, keepdim=True), [shape])
    assert counter.frame_count == 1
