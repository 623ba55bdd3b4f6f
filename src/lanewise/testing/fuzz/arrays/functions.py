"""A random function of arrays as Python source, which means the same on NumPy's arrays and on traced ones."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import lanewise as lw
from lanewise.graph import primitives
from lanewise.graph.functions.fuse import Fused
from lanewise.ir.fragment import Fragment
from lanewise.ir.types import BY_NAME, i32
from lanewise.templates.formula import Reducer
from lanewise.testing.fuzz.arrays.layouts import MARGIN, Buffer, Layout

_LAST = Reducer(
    "last_nonzero",
    Fragment.build(
        "last_nonzero", (i32, i32), lambda out, a, b: out.op("select", out.op("eq", b, out.const(0, i32)), a, b)
    ),
    (0,),
    commutative=False,
)
_TAKE = Fused(primitives.take)
_LAST_NONZERO = Fused(lambda x, axis: primitives.reduce(_LAST, [x], [axis], keepdims=True)[0])


def _last_nonzero(x: Any, axis: int) -> Any:
    return np.take_along_axis(np.flip(x, axis), np.flip(x != 0, axis).argmax(axis, keepdims=True), axis)


def names_for_numpy() -> dict[str, Any]:
    return {
        **{name: dtype.numpy for name, dtype in BY_NAME.items()},
        "np": np,
        "select": np.where,
        "take": lambda x, indices, axis: np.take_along_axis(x, indices.clip(0, x.shape[axis] - 1), axis),
        "last_nonzero": _last_nonzero,
    }


def names_for_tracing() -> dict[str, Any]:
    return {
        **BY_NAME,
        "np": np,
        "select": lw.select,
        "take": _TAKE,
        "last_nonzero": _LAST_NONZERO,
    }


def variables_in(expression: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\b[xsv]\d+\b", expression)))


def numbers(seed: int, count: int, dtype: str, specials: tuple[int, ...] = ()) -> Any:
    """They are small and whole, so that sums are exact in any order. A larger count only appends."""
    values = np.random.default_rng(seed).integers(-9, 10, count)
    buffer = (values > 0 if dtype == "bool" else values).astype(BY_NAME[dtype].numpy)
    if specials:
        buffer[list(specials)] = np.nan, np.inf, -np.inf
    return buffer


class Operands(NamedTuple):
    """The arrays of one call."""

    buffers: list[Any]
    arguments: list[Any]
    out: tuple[Any, ...] | None = None


Maker = Callable[[Callable[[Any], Any]], Operands]
"""Makes fresh operands. Its parameter turns each NumPy buffer into the kind of array that is wanted."""


def define(source: str) -> dict[str, Any]:
    namespace = names_for_tracing() | {"numbers": numbers, "Operands": Operands}
    exec(source, namespace)
    return namespace


def definition(head: str, body: list[str]) -> str:
    return "\n".join([f"def {head}:", *body]).replace("\n", "\n    ")


@dataclass(frozen=True)
class Call:
    arguments: dict[str, Layout | float]
    out: tuple[Layout, ...] = ()

    def source(self, name: str) -> str:
        """The source of a `Maker`."""
        ends: dict[Buffer, int] = {}
        for each in (*self.arguments.values(), *self.out):
            if isinstance(each, Layout):
                ends[each.buffer] = max(ends.get(each.buffer, 0), each.end)
        names, body = {buffer: f"m{k}" for k, buffer in enumerate(ends)}, []
        for buffer, end in ends.items():
            specials = f", {buffer.specials}" if buffer.specials else ""
            body.append(f'{names[buffer]} = place(numbers({buffer.seed}, {end + MARGIN}, "{buffer.dtype}"{specials}))')
        outs = {f"out{k}": each for k, each in enumerate(self.out)}
        for variable, each in (self.arguments | outs).items():
            body.append(f"{variable} = {each.source(names[each.buffer]) if isinstance(each, Layout) else each}")
        out = f", ({', '.join(outs)},)" if outs else ""
        body.append(f"return Operands([{', '.join(names.values())}], [{', '.join(self.arguments)}]{out})")
        return definition(f"{name}(place)", body)

    def values(self) -> dict[str, Any]:
        """Fresh arguments, as NumPy's arrays."""
        return dict(zip(self.arguments, define(self.source("call"))["call"](np.asarray).arguments, strict=True))


@dataclass(frozen=True)
class Function:
    """A drawn function and its calls. Its `str` is a script that runs it and compares."""

    statements: list[str]
    results: list[str]
    calls: list[Call]
    features: frozenset[str]
    options: dict[str, Any] = field(default_factory=dict)
    """The keyword arguments of `execution.check`."""

    @property
    def size(self) -> int:
        return len(self.statements)

    @property
    def source(self) -> str:
        """It defines `function`, and `calls`, which lists a `Maker` for each call."""
        returned = f"return ({', '.join(self.results)},)" if self.results else "return None"
        parts = [definition(f"function({', '.join(self.calls[0].arguments)})", [*self.statements, returned])]
        makers = {f"call{k}": call for k, call in enumerate(self.calls)}
        parts += [call.source(name) for name, call in makers.items()]
        return "\n\n".join([*parts, f"calls = [{', '.join(makers)}]"])

    def __str__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return (
            "import sys\nimport numpy as np\nfrom lanewise.testing.fuzz.arrays import Operands, check, numbers\n\n"
            f'{self.source}\ncheck(function, calls, (sys.argv[1:] or ["cpu"])[0]{options})'
        )
