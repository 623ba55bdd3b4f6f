"""Control flow means what it means in Python: the same source, run by Python, is the oracle."""

import random

import numpy as np
import pytest
from support.differences import WEAK_TYPES, skip_if_it_differs, skipping_past_adapter_limits
from support.sources import define

import lanewise as lw


class RandomFunction:
    """Source for `f(a, b)`, full of jumps. Values stay small, so Python's integers and ours agree."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = 0

    def atom(self):
        return self.random.choice(["a", "b", "c", "d", str(self.random.randrange(-3, 6))])

    def value(self):
        a, b = self.atom(), self.atom()
        forms = [
            f"({a} * 3 + {b}) % 17",
            f"{a} - {b}",
            f"({a} or {b})",
            f"({a} and {b})",
            f"min({a}, {b})",
            a,
        ]
        return self.random.choice([*forms, f"({a} if {self.test()} else {b})"])

    def test(self):
        a, b, c = self.atom(), self.atom(), self.atom()
        return self.random.choice(
            [
                f"{a} < {b}",
                f"{a} <= {b} < {c}",
                f"({a} + {b}) % 3",
                f"{a} > 1 and not {b} & 1",
                f"{a} == 2 or {b} > {c}",
            ]
        )

    def block(self, depth, in_loop):
        lines = [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, in_loop)]
        return ["    " + line for line in lines]

    def statement(self, depth, in_loop):
        kinds = ["assign", "swap", "jump"] + ["if", "if", "for", "unrolled", "while"] * (depth > 0)
        kind, target = self.random.choice(kinds), self.random.choice("abcd")
        if kind == "assign":
            return [f"{target} {self.random.choice(['=', '+='])} {self.value()}"]
        if kind == "swap":
            return [f"c, d = d, {self.value()}"]
        if kind == "jump":
            jump = self.random.choice([f"return {self.value()}, d"] + ["break", "continue"] * 2 * in_loop)
            return [jump] if depth < 3 and self.random.random() < 0.3 else [f"if {self.test()}:", "    " + jump]
        if kind == "if":
            head = [f"if {self.test()}:"]
        elif kind == "for":
            head = [f"for {target} in range({self.atom()} % 5, {self.atom()} % 7, {self.random.choice([1, 2, -1])}):"]
        elif kind == "unrolled":
            head = [f"for {target} in {self.random.choice(['(1, 4)', '(2,)', 'range(2)'])}:"]
        else:
            self.names += 1
            fuel = f"fuel{self.names}"
            head = [f"{fuel} = 0", f"while {fuel} < 3 and ({self.test()}):", f"    {fuel} += 1"]
        tail = ["else:", *self.block(depth - 1, in_loop)] if self.random.random() < 0.4 else []
        return [*head, *self.block(depth - 1, in_loop or kind != "if"), *tail]

    def source(self):
        body = self.block(3, False) + self.block(3, False)
        return "\n".join(["def f(a, b):", "    c = d = 1", *body, "    return a + 3 * b + 5 * c, d", ""])


def check_against_python(source, backend):
    function = define(source)["f"]
    a, b = np.meshgrid(np.arange(-3, 6), np.arange(-2, 5))
    results = lw.elementwise(function)(a.ravel(), b.ravel(), backend=backend)
    expected = [function(int(x), int(y)) for x, y in zip(a.flat, b.flat, strict=True)]
    assert list(zip(*(result.tolist() for result in results), strict=True)) == expected, source


@pytest.mark.sample(1, host=0)
def test_random_functions(backend):
    for seed in range(120 if backend == "reference" else 12):
        check_against_python(RandomFunction(seed).source(), backend)


@pytest.mark.sample(host=1)
def test_many_early_returns_do_not_nest(backend):
    cases = "".join(f"    if a * 7 + b == {k - 20}:\n        return {k * k}, 1\n" for k in range(120))
    with skipping_past_adapter_limits():
        check_against_python(f"def f(a, b):\n{cases}    return -1, 0\n", backend)


def test_while_true_sets_what_every_break_sets(backend):
    source = """
        def f(a, b):
            while True:
                found = a * a
                if a > b:
                    break
                a += 2
            for k in range(3):
                last = k + a
            for j in reversed(range(b)):
                last = (last * 3 + j) % 11
            return found, last
    """
    check_against_python(source, backend)


def test_loop_variable_outlives_the_loop(backend):
    @lw.kernel
    def last(n, out):
        k = 9
        for k in range(n):  # noqa: B007
            pass
        out[0] = k

    out = np.zeros(1, np.int64)
    for n, expected in ((4, 3), (0, 9)):
        last(n, out, grid=1, backend=backend)
        assert out[0] == expected


@pytest.mark.parametrize(
    ("bounds", "count", "total"),
    [((10, -1, -3), 4, 22), ((2**31 - 2, 2**31 + 3, 1), 5, 5 * 2**31), ((9, 0, 1), 0, 0)],
)
def test_range_with_run_time_bounds(backend, bounds, count, total):
    if max(bounds) >= 2**31:
        skip_if_it_differs(backend, WEAK_TYPES)
    out = np.zeros(2, np.int64)
    count_and_sum(*bounds, out, grid=1, backend=backend)
    assert out.tolist() == [count, total]


@lw.kernel
def count_and_sum(start, stop, step, out):
    for k in range(start, stop, step):
        out[0] += 1
        out[1] += k


def test_a_kernel_returns_early(backend):
    @lw.kernel
    def first_above(x, limit, out):
        i = lw.global_id()
        if i % 2:
            return
        for j in range(x.shape[1]):
            if x[i, j] > limit:
                out[i] = j
                return
        out[i] = -1

    x = np.random.default_rng(0).random((70, 6))
    out = np.full(70, 99)
    first_above(x, 0.8, out, grid=70, backend=backend)
    expected = np.where((x > 0.8).any(1), (x > 0.8).argmax(1), -1)
    expected[1::2] = 99
    np.testing.assert_array_equal(out, expected)


def test_long_expressions_and_deep_loops_compile():
    terms = " + ".join(["a"] * 1500)
    loops = "".join(
        f"{'    ' * k}s{k} = 0\n{'    ' * k}for _ in range(b):\n{'    ' * (k + 1)}s{k} += lw.f32(a)\n"
        for k in range(1, 19)
    )
    function = define(f"@lw.elementwise\ndef f(a, b):\n{loops}    return {terms} + s1\n")["f"]
    assert function(np.float32(2), 1, backend="reference") == 3002
