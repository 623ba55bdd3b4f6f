"""Random kernels in Python that have no races, and whose values stay moderate.

x, table, p    only read: anywhere, and `p` at constant indices
own, rows      an invocation reads and writes its own element, and its own row
total          only added to, anywhere
moved          stored through a permutation
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from lanewise.testing.fuzz.cases import NOTHING, Recipe
from lanewise.testing.fuzz.dialects import WHOLE, Dialect

PARAMETERS = "x", "table", "p", "own", "rows", "total", "moved", "c", "alias"
GROUP = 32
_VARIABLES, _DEEPEST = ("u", "v", "w"), 3
_UNARY = (
    *("lw.sin({})", "lw.cos({})", "lw.tanh({})", "lw.atan({})", "lw.erf({})", "lw.sigmoid({})", "(-{})", "abs({})"),
    *("lw.exp(lw.sin({}))", "lw.sqrt(2 + lw.sin({}))", "lw.log(2 + lw.cos({}))", "lw.tanh({}) ** 3", "({} % 0.7)"),
    *("lw.clamp({}, -0.45, 0.55)", "lw.floor({} + 0.123)"),
)
_BINARY = (
    *("({} + {})", "({} - {})", "({} * {})", "({} * {})", "({} / (2 + lw.sin({})))", "min({}, {})", "max({}, {})"),
    *("lw.atan2({}, 2 + lw.cos({}))", "(2 + lw.sin({})) ** lw.tanh({})"),
)
_COLLECTIVES = (
    *("lw.group_sum({}) / 32", "lw.subgroup_sum({}) / 32", "lw.group_broadcast({})", "lw.subgroup_shuffle({}, i * i)"),
    *("lw.group_scan({}) / 32", "lw.subgroup_scan({}) / 32", "lw.group_max({})", "lw.subgroup_min({})"),
)


@dataclass(frozen=True)
class Kernel:
    source: str
    count: int
    """Of invocations."""
    cooperates: bool
    is_aliased: bool
    """Whether `alias` is `own` again."""
    seed: int
    features: frozenset[str]

    @property
    def size(self) -> int:
        return self.source.count("\n")

    def __str__(self) -> str:
        return f"{self.source}\n# {self.count} invocations{', and `alias` is `own`' * self.is_aliased}"


def build(recipe: Recipe, dialect: Dialect = WHOLE) -> Kernel:
    rng = Random(recipe.launch)
    cooperates, is_aliased = rng.random() < 0.15, rng.random() < 0.3
    count = GROUP * rng.choice((1, 2)) if cooperates else rng.choice((1, 3, 7, 19, 37))
    writer = _Writer(count, cooperates)
    lines = ["i = lw.global_id()", "u, v, w = x[i], own[i], table[i, 0] * c", "a = lw.local(lw.f64, 4)"]
    lines += ["a[0], a[1], a[2], a[3] = u, v, w, u * v"] * (rng.random() < 0.5)
    lines += ["t, tile = lw.local_id(), lw.shared(lw.f64, 32)"] * cooperates
    for step in (step for step in recipe.steps if step != NOTHING):
        writer.rng = Random(step)
        lines += writer.statement(0, is_uniform=cooperates)
    lines.append(rng.choice(("own[i] += u * v + w", "total[0] += u + v * w", "rows[i, 1] = u * w + v * a[i % 4]")))
    source = "\n    ".join([f"def kernel({', '.join(PARAMETERS)}):", *lines]) + "\n"
    features = frozenset(writer.features | ({"an array passed twice"} if is_aliased else set()))
    return Kernel(source, count, cooperates, is_aliased, rng.getrandbits(32), features)


class _Writer:
    def __init__(self, count: int, cooperates: bool) -> None:
        self.rng, self.features = Random(0), set[str]()
        self._count, self._cooperates = count, cooperates
        self._counters: list[str] = []
        self._may_jump, self._loops = False, 0

    def _one_of(self, choices: dict[str, tuple[int, Callable[[], list[str]]]]) -> list[str]:
        (name,) = self.rng.choices(list(choices), [weight for weight, _ in choices.values()])
        self.features.add(name)
        return choices[name][1]()

    def _index(self, extent: int) -> str:
        rng = self.rng
        from_value = f"int(abs({rng.choice(_VARIABLES)}) * 3 + 0.317)"
        term = rng.choice(["i", "i * i", str(rng.randrange(9)), from_value, *self._counters * 3])
        return f"({term} + {rng.randrange(4)}) % {extent}"

    def _leaf(self) -> str:
        rng, n = self.rng, self._count
        return rng.choice(
            [
                *_VARIABLES * 4,
                *("x[i]", f"x[{self._index(n)}]", f"table[{self._index(n)}, {self._index(3)}]", "own[i]", "alias[i]"),
                *(f"table.flat[{self._index(3 * n)}]", f"p[{rng.randrange(2)}]", "lw.f64(c)", f"a[{self._index(4)}]"),
                f"a[{self._index(4)}]",
                *(f"rows[i, {self._index(4)}]", f"rows[i, {rng.randrange(4)}]", "lw.f64(lw.random_uniform(3, i))"),
                f"lw.load(x, {self._index(n + 4)} - 2, fill={rng.choice(_VARIABLES)})",
            ]
        )

    def _value(self, depth: int = 2) -> str:
        rng, draw = self.rng, self.rng.random()
        if not depth or draw < 0.2:
            return self._leaf()
        if draw < 0.26:
            self.features.add("NaN or infinity in an arm that is not chosen")
            x = rng.choice(_VARIABLES)
            return f"lw.select({x} > 0.21, {rng.choice(('lw.sqrt', 'lw.log'))}({x}), {self._value(depth - 1)})"
        if draw < 0.32:
            return f"({self._value(depth - 1)} if {self._condition()} else {self._value(depth - 1)})"
        form = rng.choice(_UNARY if draw < 0.55 else _BINARY)
        return form.format(*(self._value(depth - 1) for _ in range(form.count("{}"))))

    def _bounded(self) -> str:
        return f"lw.sin(0.6 * {self._value()} + 0.3)"

    def _condition(self) -> str:
        rng = self.rng
        return rng.choice([f"{self._leaf()} > {rng.uniform(-0.3, 0.7):.5f}", f"{self._index(rng.choice((2, 3)))} == 0"])

    def _block(self, depth: int, is_uniform: bool) -> list[str]:
        return [f"    {x}" for _ in range(self.rng.choice((1, 2, 2, 3))) for x in self.statement(depth + 1, is_uniform)]

    def _write(self, target: str) -> list[str]:
        operator = self.rng.choice(("=", "=", "+=", "-=", "*=", "/="))
        if operator in ("*=", "/="):
            return [f"{target} {operator} 1 + 0.05 * {self._bounded()}"]
        return [f"{target} {operator} {'' if operator == '=' else '0.2 * '}{self._bounded()}"]

    def statement(self, depth: int, is_uniform: bool) -> list[str]:
        rng, n, nests = self.rng, self._count, depth < _DEEPEST
        variable, column = rng.choice(_VARIABLES), rng.choice([self._index(4), str(rng.randrange(4))])
        return self._one_of(
            {
                "a variable": (8, lambda: self._write(variable)),
                "an element of its own": (4, lambda: self._write(rng.choice(("own[i]", "alias[i]")))),
                "a row of its own": (3, lambda: self._write(f"rows[i, {column}]")),
                "a local array": (3, lambda: self._write(f"a[{column}]")),
                "+= among invocations": (2, lambda: [f"total[{self._index(3)}] {rng.choice('+-')}= {self._value()}"]),
                "atomic_add": (1, lambda: [f"lw.atomic_add(total, {self._index(3)}, {self._value()})"]),
                "a scattered store": (1, lambda: [f"moved[(5 * i + 1) % {n}] = {self._value()}"]),
                "a branch": (5 * nests, lambda: self._branch(depth)),
                "a loop": (7 * nests // (1 + len(self._counters)), lambda: self._loop(depth, is_uniform)),
                "break or continue": (4 * self._may_jump, lambda: self._leaving(rng.choice(("break", "continue")))),
                "an early return": (int(not self._cooperates), lambda: self._leaving("return")),
                "shared memory": (8 * is_uniform, lambda: self._exchange(variable)),
                "a collective": (
                    8 * is_uniform,
                    lambda: [f"{variable} = {rng.choice(_COLLECTIVES).format(self._bounded())}"],
                ),
            }
        )

    def _leaving(self, jump: str) -> list[str]:
        last = [f"    total[1] += {self._value()}"] * (self.rng.random() < 0.5)
        return [f"if {self._condition()}:", *last, f"    {jump}"]

    def _branch(self, depth: int) -> list[str]:
        lines = [f"if {self._condition()}:", *self._block(depth, False)]
        return [*lines, "else:", *self._block(depth, False)] if self.rng.random() < 0.5 else lines

    def _loop(self, depth: int, is_uniform: bool) -> list[str]:
        rng, self._loops = self.rng, self._loops + 1
        k, is_uniform = f"k{self._loops}", is_uniform and rng.random() < 0.7
        stop = rng.choice(["3", "4", "len(p)"] + ([] if is_uniform else [self._index(5)] * 3))
        if not self._counters and rng.random() < 0.04:
            self.features.add("more turns than checkpoints")
            stop, depth = rng.choice(("70", "len(p) * 40")), _DEEPEST
        head = rng.choice(
            [
                *[[f"for {k} in range({stop}):"]] * 3,
                [f"for {k} in range({stop}, -1, -2):"],
                [f"{k} = 0", f"while {k} < {stop}{'' if is_uniform else ' and u < 0.93'}:", f"    {k} += 1"],
            ]
        )
        outer, self._may_jump = self._may_jump, not is_uniform
        self._counters.append(k)
        body = self._block(depth, is_uniform)
        self._counters.pop()
        self._may_jump = outer
        return head + body

    def _exchange(self, variable: str) -> list[str]:
        write = self.rng.choice(["tile[t] =", "tile[(3 * t + 1) % 32] =", f"tile[{self._index(32)}] += 0.1 *"])
        read = [f"{variable} = lw.sin({variable} * tile[{self._index(32)}] + tile[t])"]
        if self.rng.random() < 0.5:
            read = ["for j in range(3):", f"    {variable} += 0.2 * tile[j] * tile[(t + j) % 32]"]
        return [f"{write} {self._bounded()}", "lw.barrier()", *read, "lw.barrier()"]
