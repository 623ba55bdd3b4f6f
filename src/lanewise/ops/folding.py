"""`ops.reduce`: a reduction by the user's own function."""

from __future__ import annotations

import functools
from numbers import Real
from types import FunctionType
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.fuse import Fused
from lanewise.graph.operators import UFUNCS
from lanewise.graph.traced import Traced
from lanewise.ir import DType, Parameter
from lanewise.ir.fragment import Fragment
from lanewise.ir.nodes import MathMode
from lanewise.ir.types import bool_
from lanewise.lang.captures import Captures
from lanewise.lang.compiler import compile_fragment
from lanewise.lang.function import Func
from lanewise.lang.intrinsics.scalar import operation
from lanewise.ops import checks
from lanewise.skeletons.formula import Reducer


@lw.func
def _combine(fn: lw.Value, left: lw.Value, right: lw.Value) -> lw.Value:
    return fn(left, right)


class _Combiner:
    """A user's function, compiled for two operands of one type and again whenever what it captured changes."""

    def __init__(self, fn: Any, dtype: DType, math: MathMode) -> None:
        self._name = getattr(fn, "__name__", "fn")
        self._fn = Func(fn) if isinstance(fn, FunctionType) else operation(UFUNCS[fn]) if fn in UFUNCS else fn
        self._dtype, self._math = dtype, math
        self._compiled: tuple[Fragment, Captures] | None = None

    def current(self) -> tuple[Fragment, Captures]:
        if self._compiled is None or not self._compiled[1].unchanged():
            self._compiled = self._compile()
        return self._compiled

    def _compile(self) -> tuple[Fragment, Captures]:
        dtype = self._dtype
        operands = {name: Parameter(name, dtype) for name in ("left", "right")}
        body, gives_tuple, captures = compile_fragment(_combine, {"fn": self._fn, **operands}, self._math)
        if gives_tuple or (body.dtypes[0].is_float and not dtype.is_float):
            raise ArgumentError(
                f"`{self._name}` gives {'a tuple' if gives_tuple else body.dtypes[0]} for two {dtype} values, "
                "so reduce cannot pass its result back to it.",
                "return one number of the operands' type, or convert `x` first.",
            )
        fragment = Fragment.build(
            "reduce", (dtype, dtype), lambda out, *pair: out.cast(body.splice(out, pair)[0], dtype), self._math
        )
        return fragment, captures


_combiner = functools.lru_cache(maxsize=256)(_Combiner)


@functools.lru_cache(maxsize=256)
def _reducer(combine: Fragment, identity: float, _spelling: str) -> Reducer:
    """One object for each, so that other shapes share its kernels. The spelling tells -0 from +0."""
    return Reducer("reduce", combine, (identity,), commutative=False)


def _identity(value: Any, dtype: DType) -> float:
    number = value.item() if isinstance(value, np.generic) else value
    if isinstance(number, Real) and dtype.is_float:
        return float(number)
    if isinstance(number, Real) and dtype.min <= float(number) and number <= dtype.max and not number % 1:
        return int(number)  # type: ignore[call-overload,no-any-return]
    raise ArgumentError(
        f"The identity of reduce is {value!r:.60}, which is not a number of the array's type, {dtype}.",
        "pass the number that `fn` ignores, such as 0 for a sum.",
    )


def _reduce(fn: lw.comptime, x: Traced, identity: lw.comptime, axis: Any = None, keepdims: bool = False) -> Traced:
    """Combine the elements with `fn(left, right)`, in row-major order. The result has the dtype of `x`.

    `fn` is a function in the kernel language, decorated or not. It must be associative, but need not be commutative.
    `identity` must change nothing on either side, as it may be used any number of times. Narrow types are combined
    in 32 bits.
    """
    if not callable(fn):
        raise ArgumentError(
            f"The argument `fn` of reduce is {fn!r:.60}, which is not a function.",
            "pass a function of two numbers first, such as `lw.maximum`.",
        )
    x = checks.array("reduce", "x", x)
    axes, start = checks.axes(x, axis), _identity(identity, x.dtype)
    wide = x if x.dtype is bool_ else x.astype(x.dtype.widened)
    combine, captures = _combiner(fn, wide.dtype, x.graph.math).current()
    x.graph.depend_on(captures)
    return primitives.reduce(_reducer(combine, start, repr(start)), [wide], axes, keepdims)[0].astype(x.dtype)


_reduce.__name__ = _reduce.__qualname__ = "reduce"
reduce = Fused(_reduce, region="lanewise.reduce.reduce")
