"""A random function of arrays as Python source, which means the same on NumPy's arrays and on traced ones."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.graph.trace import primitives
from lanewise.ir.fragment import Fragment
from lanewise.ir.types import BY_NAME, i32
from lanewise.templates.formula import Reducer
from lanewise.testing.fuzz.cases import Array

_LAST = Reducer(
    "last_nonzero",
    Fragment.build(
        "last_nonzero", (i32, i32), lambda out, a, b: out.op("select", out.op("eq", b, out.const(0, i32)), a, b)
    ),
    (0,),
    commutative=False,
)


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
        "take": primitives.take,
        "last_nonzero": lambda x, axis: primitives.reduce(_LAST, [x], [axis], keepdims=True)[0],
    }


def variables_in(expression: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\b[xsv]\d+\b", expression)))


def source_of(parameters: Iterable[str], lines: dict[str, str], result: str) -> str:
    body = [*(f"{name} = {expression}" for name, expression in lines.items()), f"return {result}"]
    return "\n    ".join([f"def function({', '.join(parameters)}):", *body])


def define(source: str) -> Callable[..., Any]:
    namespace = names_for_tracing()
    exec(source, namespace)
    function: Callable[..., Any] = namespace["function"]
    return function


@dataclass(frozen=True)
class Function:
    arguments: dict[str, Array | float]
    lines: dict[str, str]
    """Each variable's expression, in order."""
    results: list[str]
    expected: list[Any]
    """What NumPy gives."""
    out: list[Array] | None
    """These may share their memory with arguments."""
    features: frozenset[str]

    @property
    def size(self) -> int:
        return len(self.lines)

    @property
    def source(self) -> str:
        return source_of(self.arguments, self.lines, f"({', '.join(self.results)},)")

    def __str__(self) -> str:
        outs = {f"out[{k}]": array for k, array in enumerate(self.out or ())}
        lines, memories = [self.source], dict[int, int]()
        for name, value in (self.arguments | outs).items():
            if isinstance(value, Array):
                lines.append(f"{name} = in memory {memories.setdefault(id(value.memory), len(memories))}, {value}")
            else:
                lines.append(f"{name} = {value}")
        return "\n".join(lines)
