"""From a recipe to a function without writes, of any type and schedule. NumPy evaluates each line as it is written.

Every line has one right answer, whatever the order of a reduction: floats are made small and whole before a sum,
and a function that is not correctly rounded is followed by a coarse rounding.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from random import Random
from typing import Any

import numpy as np

from lanewise.ir import DType
from lanewise.ir.types import BY_NAME, as_dtype, bf16, f32, f64
from lanewise.testing.fuzz.arrays.functions import Call, Function, names_for_numpy, variables_in
from lanewise.testing.fuzz.arrays.layouts import Layout, Shape, random_layout, random_shape
from lanewise.testing.fuzz.cases import NOTHING, Recipe
from lanewise.testing.fuzz.dialects import WHOLE, Dialect

_TYPES = ["f32"] * 8 + ["bf16", "bf16", "f16", "f64", "i32", "i32", "i64", "i8", "u8", "i16", "u32", "bool"]
_MOST_ELEMENTS = 600_000
_EXACT_SUM = 2**24


def build(recipe: Recipe, dialect: Dialect = WHOLE) -> Function:
    writer = _Writer(Random(recipe.launch), dialect)
    with np.errstate(all="ignore"):
        for seed in recipe.steps:
            if seed != NOTHING:
                writer.step(Random(seed))
    return writer.finish(Random(recipe.launch[::-1]))


def _broadcast(*shapes: Shape) -> bool:
    try:
        return math.prod(np.broadcast_shapes(*shapes)) <= _MOST_ELEMENTS
    except ValueError:
        return False


class _Writer:
    def __init__(self, rng: Random, dialect: Dialect) -> None:
        self._rng, self._features, self._dialect = rng, set[str](), dialect
        self._names, self._lines = names_for_numpy(), dict[str, str]()
        self._arguments: dict[str, Layout | float] = {"s0": rng.choice([0.5, -2.0, 3.0])}
        self._names["s0"] = self._arguments["s0"]
        self._pool: list[str] = []
        """The values that later steps may use."""
        self._results: list[str] = []
        shape, dtype = random_shape(rng), rng.choice(_TYPES)
        self._input(shape, dtype)
        for _ in range(rng.randrange(3)):
            lesser = tuple(rng.choice([1, extent, extent]) for extent in shape)[rng.randrange(len(shape) + 1) :]
            self._input(rng.choice([shape, lesser]), rng.choice([dtype, dtype, rng.choice(_TYPES)]))
        self._pool.reverse()

    def step(self, rng: Random) -> None:
        self._rng = rng
        kinds: dict[Callable[[str], str | None], float] = {
            self._binary: 6, self._unary: 2, self._convert: 1, self._select: 1, self._exponential: 0.7,
            self._reduce: 3, self._normalize: 4, self._slice: 1.5, self._stencil: 1, self._transpose: 1.5,
            self._reshape: 1.5, self._take: 0.7, self._turn: 0.7, self._rows_and_columns: 1,
        }  # fmt: skip
        (kind,) = rng.choices(list(kinds), list(kinds.values()))
        if name := kind(self._pool[-1] if rng.random() < 0.6 else rng.choice(self._pool)):
            self._pool.append(name)

    def finish(self, rng: Random) -> Function:
        results = [self._pool[-1], *self._results, *rng.choices(self._pool, k=rng.choice([0, 1, 1, 2, 3]))]
        live = set(results)
        for name in reversed(self._lines):
            live.update(variables_in(self._lines[name]) if name in live else ())
        lines = {name: expression for name, expression in self._lines.items() if name in live}
        expected = [np.array(self._names[name]) for name in results]
        call = Call(self._arguments, self._outs(rng, expected) if rng.random() < 0.45 else ())
        statements = [f"{name} = {expression}" for name, expression in lines.items()]
        options = {"unfused": (lines, results)}
        return Function(statements, results, [call], frozenset(self._features), options)

    def _outs(self, rng: Random, expected: list[Any]) -> tuple[Layout, ...]:
        free = [each for each in self._arguments.values() if isinstance(each, Layout) and 0 not in each.steps]
        outs = []
        for result in expected:
            dtype = as_dtype(result.dtype)
            like = [each for each in free if (each.shape, each.buffer.dtype) == (result.shape, dtype)]
            if like and rng.random() < 0.8:
                free.remove(chosen := rng.choice(like))
                shift = rng.choice([0, 0, 0, 1, -4])
                self._features.add("out overlaps an input" if shift else "out is an input")
                outs.append(dataclasses.replace(chosen, start=chosen.start + shift))
            else:
                outs.append(self._layout(rng, result.shape, dtype, "out"))
        return tuple(outs)

    def _layout(self, rng: Random, shape: Shape, dtype: DType, role: str) -> Layout:
        choices = ["transposed", "reversed", "stepped", "padded"] + ["broadcast"] * (role == "input")
        changes = rng.sample(choices, rng.choice([0, 0, 0, 1, 2]) if shape else 0)
        self._features.update(f"{change} {role}" for change in changes)
        layout = random_layout(rng, shape, dtype, changes)
        if dtype.is_float and rng.random() < 0.15:
            self._features.add("NaN and infinities")
            specials = tuple(rng.randrange(layout.start, layout.end) for _ in range(3))
            return dataclasses.replace(layout, buffer=dataclasses.replace(layout.buffer, specials=specials))
        return layout

    def _input(self, shape: Shape, dtype: str) -> None:
        name = f"x{len(self._pool)}"
        self._arguments[name] = layout = self._layout(self._rng, shape, self._dialect.fit(BY_NAME[dtype]), "input")
        self._names |= Call({name: layout}).values()
        self._pool.append(name)

    def _let(self, expression: str) -> str:
        name = f"v{len(self._lines)}"
        self._names[name], self._lines[name] = np.asarray(eval(expression, self._names)), expression
        return name

    def _shape(self, x: str) -> Shape:
        return tuple(self._names[x].shape)

    def _dtype(self, x: str) -> DType:
        return as_dtype(self._names[x].dtype)

    def _is_missing(self, dtype: np.dtype[Any]) -> bool:
        return self._dialect.fit(as_dtype(dtype)) is not as_dtype(dtype)

    def _partner(self, *names: str) -> str:
        shapes = [self._shape(name) for name in names]
        return self._rng.choice([each for each in self._pool if _broadcast(self._shape(each), *shapes)] or names)

    def _as(self, x: str, dtype: DType) -> str:
        source, dtype = self._dtype(x), self._dialect.fit(dtype)
        if source is dtype:
            return x
        if bf16 in (source, dtype) and f32 not in (source, dtype):  # ml_dtypes converts through f32.
            return self._as(self._as(x, f32), dtype)
        if source.is_float and dtype.is_integer:
            x = self._let(f"select({x} == {x}, np.minimum(abs({x}), 100), ({x} > {x}).astype({source}))")
        return self._let(f"{x}.astype({dtype})")

    def _number(self, x: str) -> str:
        """`x` in a type that NumPy has all its arithmetic for."""
        return self._as(x, f32) if self._dtype(x).name in ("bf16", "bool") else x

    def _binary(self, x: str) -> str:
        pair = [x, self._partner(x)]
        self._rng.shuffle(pair)
        return self._combine(*pair)

    def _combine(self, x: str, y: str) -> str:
        if not self._dtype(x) is self._dtype(y) is bf16:
            x, y = self._number(x), self._number(y)
        if self._is_missing(np.result_type(self._names[x], self._names[y])):
            y = self._as(y, self._dtype(x))
        forms = ["{} + {}", "{} - {}", "{} * {}"] * 2 + ["np.maximum({}, {})", "np.minimum({}, {})", "{} < {}"]
        if np.result_type(self._names[x], self._names[y]).kind in "iu":
            forms += ["{} ^ {}", "{} // {}", "{} % {}"]
        elif self._dtype(y).name in ("f32", "f64") and not self._dialect.is_narrow:
            forms += ["{} / (abs({}) + 1)"]  # NumPy leaves the sign of some zeros open, so none is a divisor.
        return self._let(self._rng.choice(forms).format(x, y))

    def _unary(self, x: str) -> str:
        x = self._number(x)
        forms = ["-{}", "abs({})", "{} * s0", "{} - (s0 + 1)", "3 - {}", "{} / 4", "{} > 0", "{} ** 2", "{} % 5"]
        expression = self._rng.choice(forms).format(x)
        if self._is_missing(eval(expression, self._names).dtype):
            expression = expression.replace(x, self._as(x, f32))
        return self._let(expression)

    def _convert(self, x: str) -> str:
        return self._as(x, BY_NAME[self._rng.choice(_TYPES)])

    def _select(self, x: str) -> str:
        other = self._partner(x)
        condition = self._number(self._partner(x, other))
        return self._let(f"select({condition} > 0, {x}, {self._as(other, self._dtype(x))})")

    def _exponential(self, x: str) -> str:
        return self._let(f"np.rint(np.exp(np.floor(np.minimum({self._as(x, f32)}, 2))) * 3)")

    def _summand(self, x: str) -> str:
        if not self._dtype(x).is_float:
            return x
        x = x if self._dtype(x) is f64 else self._as(x, f32)
        finite = self._names[x][np.isfinite(self._names[x])].astype(np.float64)
        if (finite % 1).any() or np.abs(finite).sum() >= _EXACT_SUM:
            return self._let(f"np.floor(np.maximum(np.minimum({x}, 9), -9))")
        return x

    def _reduce(self, x: str, keepdims: bool = False) -> str:
        rng, shape = self._rng, self._shape(x)
        keepdims, axes = keepdims or rng.random() < 0.4, range(len(shape))
        method = rng.choice(["sum"] * 7 + ["max", "max", "min", "argmax", "argmin", "any", "all", "last_nonzero"])
        if 0 in shape or not shape:
            method = rng.choice(["sum", "any", "all"])
        choices: list[Any] = [-1, -1, -1, 0, rng.choice(axes)] if shape else [None]
        if method == "last_nonzero":
            return self._let(f"last_nonzero({self._as(x, BY_NAME['i32'])}, {rng.choice(choices) % len(shape)})")
        choices += [None] if "arg" in method else [None, tuple(rng.sample(axes, rng.randint(0, len(shape))))]
        x = self._summand(x) if method == "sum" else self._as(x, f32) if self._dtype(x) is bf16 else x
        expression = f"{x}.{method}(axis={rng.choice(choices)}, keepdims={keepdims})"
        return self._let(self._in_a_type_at_hand(expression))

    def _in_a_type_at_hand(self, reduction: str) -> str:
        """NumPy's totals and positions have 64 bits."""
        dtype = as_dtype(eval(reduction, self._names).dtype)
        return reduction if self._dialect.fit(dtype) is dtype else f"{reduction}.astype({self._dialect.fit(dtype)})"

    def _normalize(self, x: str) -> str:
        """A reduction that goes back into its rows, as in softmax."""
        self._pool.append(reduced := self._reduce(x, keepdims=True))
        return self._combine(x, reduced)

    def _rows_and_columns(self, x: str) -> str | None:
        """Add sums along both the rows and the columns, as in the backward pass of a norm."""
        if len(self._shape(x)) < 2:
            return None
        x = self._summand(self._number(x))
        self._results.append(self._combine(x, self._let(self._in_a_type_at_hand(f"{x}.sum(axis=-1, keepdims=True)"))))
        return self._let(self._in_a_type_at_hand(f"{self._summand(self._number(self._binary(x)))}.sum(axis=0)"))

    def _turn(self, x: str) -> str:
        """Operands that lie in opposite orders."""
        return self._combine(x, self._let(f"{x}.reshape({self._shape(x)[::-1]}).T"))

    def _slice(self, x: str) -> str:
        rng, items = self._rng, []
        for extent in self._shape(x):
            cut = rng.randrange(extent + 1)
            choices = [":"] * 6 + ["::-1", "1:", ":-1", "::2", "-2::-3", f":{cut}", f"{cut // 2}:{cut + 1}", "None, :"]
            items.append(rng.choice(choices + ([str(cut % extent), "-1"] if extent else [])))
        return self._let(f"{x}[{', '.join(items) or 'None'}]")

    def _stencil(self, x: str) -> str | None:
        if not self._shape(x):
            return None
        before = ":, " * self._rng.randrange(len(self._shape(x)))
        cuts = self._rng.choice([("1:", ":-1"), (":", "::-1"), (":-1:2", "1::2")])
        return self._combine(*(self._let(f"{x}[{before}{cut}]") for cut in cuts))

    def _transpose(self, x: str) -> str:
        rank = len(self._shape(x))
        return self._let(self._rng.choice([f"{x}.T", f"{x}.transpose({self._rng.sample(range(rank), rank)})"]))

    def _reshape(self, x: str) -> str:
        rng, shape = self._rng, self._shape(x)
        rest, extents = math.prod(shape), []
        for _ in range(rng.randrange(4)):
            extents.append(rng.choice([each for each in (*range(1, 70), *shape) if each and rest % each == 0]))
            rest //= extents[-1]
        extents.insert(rng.randint(0, len(extents)), rest)
        known = [other for name in self._pool if math.prod(other := self._shape(name)) == math.prod(shape)]
        return self._let(f"{x}.reshape({rng.choice([tuple(extents), rng.choice(known)])})")

    def _take(self, x: str) -> str | None:
        shape = self._shape(x)
        if not shape or 0 in shape:
            return None
        fitting = [each for each in self._pool if len(self._shape(each)) == len(shape)]
        indices = self._rng.choice([each for each in fitting if _broadcast(self._shape(each), shape)] or [x])
        return self._let(f"take({x}, {self._as(indices, BY_NAME['i64'])}, {self._rng.randrange(len(shape))})")
