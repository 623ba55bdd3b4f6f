"""What the registry knows of an op: enough to document it, and to test it without knowing what it is."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.ir import DType
from lanewise.ir.types import FLOAT8S, f16
from lanewise.ops.catalog.laws import Law


@dataclass(frozen=True, eq=False)
class Case:
    """One call of an op.

    `expected` is a known answer: an array, or a tuple with one for each result. Without it, the oracle is
    asked. `out(like, *args)` makes the array to pass as `out=`, given one with the result's shape and dtype.

    >>> case = lw.Case((np.array([1.0, -2.0]),), expected=np.array([1.0, 0.0]))
    >>> np.array_equal(ops.relu(*case.args), case.expected)
    True
    """

    args: tuple[Any, ...]
    expected: Any = None
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    out: Callable[..., Any] | None = None
    label: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.args, tuple):
            raise ArgumentError(
                f"A case's args must be a tuple, and these are {type(self.args).__name__}.",
                "write Case((x,), expected) for an op with one argument.",
            )


@dataclass(frozen=True, eq=False)
class Tolerance:
    """How far a float result may be from the oracle's, in units in the last place of the result's type.

    `ulps` is a number, or a number for each result dtype. The default, 0, means the same bits. NaN, the
    sign of a zero and integer results must always match. Infinity is the step after the largest number.

    `scale(dtype, *args, **kwargs)` is for formulas that cancel or underflow. It gets the result's dtype and
    the op's arguments, with float arrays as f64, and gives a magnitude for each element (a tuple of them for
    several results). Where that is larger than the result, errors are counted in its ULPs. Wherever it is
    not 0, a zero may have either sign, and where it is infinite any result passes. With `by_operand` it
    gets the first argument's dtype instead, for an op whose result has one type however precise its operand is.

    >>> print(lw.Tolerance(2, scale=lambda dtype, a, b, c: abs(a * b) + abs(c)))
    2 ULP, scaled
    >>> lw.Tolerance({lw.f32: 4}).ulps_for(lw.f64)
    0
    """

    ulps: float | Mapping[DType, float] = 0
    scale: Callable[..., Any] | None = None
    by_operand: bool = False

    def ulps_for(self, dtype: DType) -> float:
        """The bound on results of `dtype`. A type that a mapping leaves out is exact, but an 8-bit float has f16's."""
        if not isinstance(self.ulps, Mapping):
            return self.ulps
        return self.ulps.get(dtype, self.ulps.get(f16, 0) if dtype in FLOAT8S else 0)

    def __str__(self) -> str:
        if isinstance(self.ulps, Mapping):
            text = ", ".join(f"{dtype.name} {ulps:g}" for dtype, ulps in self.ulps.items()) + " ULP"
        else:
            text = f"{self.ulps:g} ULP" if self.ulps else "exact"
        return text + (", scaled" if self.scale else "")


def known(*arrays: Any, **kwargs: Any) -> Case:
    """The operands and then the answer, which is from exact arithmetic. A list or a number stands for f32."""
    *operands, expected = (each if isinstance(each, np.ndarray) else np.array(each, np.float32) for each in arrays)
    return Case(tuple(operands), expected, kwargs)


Inputs = Callable[["np.random.Generator"], Iterable[Case]]  # Quoted, so as not to import np.random.


@dataclass(frozen=True, eq=False)
class OpEntry:
    """An op in `lw.registry`. Only `lw.register` makes one, and it describes the fields.

    >>> entry = lw.registry["lanewise.nn.leaky_relu"]
    >>> entry.category, entry.signature
    ('nn', '(x, slope=0.01)')
    >>> entry.oracle(np.array([-100.0, 3.0]))
    array([-1.,  3.])
    """

    id: str
    function: Callable[..., Any]
    oracle: Callable[..., Any]
    cases: tuple[Case, ...]
    inputs: Inputs | None
    tolerance: Tolerance
    laws: tuple[Law, ...]
    updates: tuple[int, ...]
    version: int
    tier: str
    category: str

    @property
    def signature(self) -> str:
        """The parameters as text, such as `(x, slope=0.01)`, without the optional `out` and `backend`."""
        parameters = inspect.signature(self.function).parameters.values()
        own = [p for p in parameters if p.name not in ("out", "backend") or p.default is p.empty]
        return str(inspect.Signature([p.replace(annotation=p.empty) for p in own]))

    @property
    def summary(self) -> str:
        """The first line of the op's docstring."""
        return (inspect.getdoc(self.function) or "").partition("\n")[0]

    def __repr__(self) -> str:
        return f"<op {self.id}{self.signature}, version {self.version}>"
