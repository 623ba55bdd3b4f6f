"""Random control flow gives, as a kernel, what Python gives for the same text."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
from support.sources import define

EXPRESSIONS = [
    "{e} + {e}",
    "{e} * {e} % 17",
    "{e} // 3 - {e} % 5",
    "{e} and {e}",
    "{e} or {e}",
    "{e} if {c} else {e}",
    "min({e}, {e})",
    "sum([{e} + j for j in (1, 2)])",
]
CONDITIONS = [
    "{e} < {e}",
    "{e} <= {e} < {e}",
    "not {e}",
    "{e} in (1, {e})",
    "({e}, {e}) == t",
    "{e} & 1",
    "True",
    "False",
]
ASSIGNMENTS = [
    "{v} = {e} % 101",
    "{v} += {e} % 7",
    "a, b, c = c, a, b",
    "t = t[1], {e} % 50",
    "a = b = {e} % 9",
    "{v} = 2",
]
LOOPS = [
    "for {v} in range({e} % 4):",
    "for {v} in range({e} % 4, -2, {e} % 2 - 2):",
    "for {v} in reversed(range(1, {e} % 5)):",
    "for {v} in lw.unroll(range(2)):",
    "for a, b in enumerate(t):",
    "{n} = 0\nwhile {n} < 3 and {c}:\n    {n} += 1",
    "{n} = 0\nwhile True:\n    {n} += 1\n    if {n} > 2: break",
    "{n} = 0\nwhile lw.unroll({n} < 2):\n    {n} += 1",
]


def indented(lines):
    return [f"    {line}" for line in lines]


class Author:
    """Writes statements on the numbers `a`, `b` and `c` and the pair `t`."""

    def __init__(self, rng, ending, calls):
        self.rng, self.ending, self.expressions = rng, ending, EXPRESSIONS + calls

    def fill(self, template, depth=1):
        for hole, write in ("{e}", self.expression), ("{c}", self.condition):
            while hole in template:
                template = template.replace(hole, write(depth), 1)
        return template.replace("{v}", self.rng.choice("abc"))

    def expression(self, depth):
        if depth <= 0 or self.rng.random() < 0.25:
            return self.rng.choice([*"abcabc", "0", "3", "(-2)", "t[0]", "t[1]"])
        return f"({self.fill(self.rng.choice(self.expressions), depth - 1)})"

    def condition(self, depth):
        return f"({self.fill(self.rng.choice(CONDITIONS), depth)})"

    def block(self, depth, jumps=()):
        return [line for _ in range(self.rng.randint(1, 3)) for line in self.statement(depth, jumps)]

    def statement(self, depth, jumps):
        rng, kind = self.rng, self.rng.random()
        if depth and kind < 0.25:
            lines = [self.fill("if {c}:"), *indented(self.block(depth - 1, jumps))]
        elif depth and kind < 0.5:
            heading = self.fill(rng.choice(LOOPS)).replace("{n}", f"n{depth}")
            lines = [*heading.splitlines(), *indented(self.block(depth - 1, ("break", "continue")))]
        elif kind < 0.68 and (jumps or rng.random() < 0.4):
            return [self.fill("if {c}:"), *indented([rng.choice([*jumps, self.ending])])]
        else:
            return [self.fill(rng.choice(ASSIGNMENTS), 2)]
        return [*lines, "else:", *indented(self.block(depth - 1, jumps))] if rng.random() < 0.4 else lines


def random_source(seed):
    rng = random.Random(seed)
    helper = Author(rng, "return (a + 3 * b + 7 * c + t[0] - t[1]) % 53", [])
    kernel = Author(rng, "out[i] = a + 100 * (b + 100 * (c + 100 * (t[0] + 100 * t[1]))); return", ["h({e}, {e}, {e})"])
    lines = ["@lw.func", "def h(a, b, c):", *indented(["t = a, 1", *helper.block(2), helper.ending])]
    lines += ["@lw.kernel", "def k(x, out):", "    i = lw.global_id()", "    a, b, c, t = x[i], i, 0, (1, 2)"]
    return "\n".join([*lines, *indented([*kernel.block(3), kernel.ending]), ""])


def unchanged(value):
    return value


@pytest.mark.parametrize("seed", range(12))
def test_random_control_flow(backend, seed):
    source, x = random_source(seed), np.random.default_rng(seed).integers(-5, 12, 40)
    expected, out = [0] * len(x), np.zeros(len(x), np.int64)
    plain = SimpleNamespace(func=unchanged, kernel=unchanged, unroll=unchanged, global_id=iter(range(len(x))).__next__)
    in_python = define(source, lw=plain)["k"]
    for _ in x:
        in_python(x.tolist(), expected)
    define(source)["k"](x, out, grid=len(x), backend=backend)
    assert out.tolist() == expected, source
