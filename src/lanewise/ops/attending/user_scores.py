"""A user's `score` function, and its derivative, as functions that a kernel can call."""

from __future__ import annotations

import functools
from types import FunctionType
from typing import Any

from lanewise import lang as lw
from lanewise.autodiff import marks
from lanewise.autodiff.forward import Incoming, derivative
from lanewise.errors import ArgumentError
from lanewise.ir import DType, Parameter, walk
from lanewise.ir.fragment import Fragment
from lanewise.ir.instructions import CHECKS
from lanewise.ir.nodes import MathMode
from lanewise.ir.types import f32, index
from lanewise.lang import conversion
from lanewise.lang.captures import Captures
from lanewise.lang.compiler import compile_fragment
from lanewise.lang.context import Context
from lanewise.lang.function import Func, Intrinsic
from lanewise.lang.values import Scalar, Value
from lanewise.locks import cached_property

_PLACE = ("batch", "head", "query", "key")


@lw.func
def _scored(fn: Any, score: Any, batch: Any, head: Any, query: Any, key: Any) -> Any:
    return score.dtype(fn(score, batch, head, query, key))


class ScoreFunction:
    """`value` takes a score and its place. `gradient` takes those and the value's gradient, and gives the score's."""

    def __init__(self, fn: Any, dtype: DType, math: MathMode) -> None:
        self._fn, self._math = Func(fn) if isinstance(fn, FunctionType) else fn, math
        self._dtype, self._is_rough = dtype.widened, dtype.is_narrow and math == "accurate"
        fragment, self.captures = self._compile()
        self.can_fail = any(instr.op in CHECKS for instr in walk(fragment.program.body))
        self.value = Intrinsic(functools.partial(self._splice, fragment, range(5)), "score")

    def _compile(self) -> tuple[Fragment, Captures]:
        operands = {name: Parameter(name, index if name in _PLACE else self._dtype) for name in ("score", *_PLACE)}
        fragment, _, captures = compile_fragment(_scored, {"fn": self._fn, **operands}, self._math)
        # An exact division has a branch on a GPU, and its last bits are lost when a weight is rounded to 16.
        for instr in walk(fragment.program.body):
            if self._is_rough and instr.op == "div" and instr.dtype is f32:
                instr.attr = "fast"
        return fragment, captures

    @cached_property
    def gradient(self) -> Intrinsic | None:
        """None if the value does not depend on the score."""
        with marks.marking():
            found = derivative(self._compile()[0], (0,), (Incoming(self._dtype, is_gated=True),))
        if not found.operands:
            return None
        return Intrinsic(functools.partial(self._splice, found.fragment, found.inputs), "score_gradient")

    def _splice(self, fragment: Fragment, used: Any, ctx: Context, *operands: Value) -> Scalar:
        pairs = zip(used, fragment.program.params, strict=True)
        given = [conversion.operand(ctx, operands[k], param.dtype) for k, param in pairs]
        return Scalar(fragment.splice(ctx, given)[0], self._dtype)


@functools.lru_cache(maxsize=256)
def _latest(fn: Any, dtype: DType, math: MathMode) -> list[ScoreFunction]:
    return []


def compiled(fn: Any, dtype: DType, math: MathMode) -> tuple[ScoreFunction, Captures]:
    """The same object until something that it captured changes, so that other shapes share its kernels."""
    if not callable(fn):
        raise ArgumentError(
            f"The argument `score` of attention is {fn!r:.60}, which is not a function.",
            "pass a `@lw.func` of (score, batch, head, query, key). An array of biases goes in `mask`.",
        )
    latest = _latest(fn, dtype, math)
    if not latest or not latest[0].captures.unchanged():
        latest[:] = [ScoreFunction(fn, dtype, math)]
    return latest[0], latest[0].captures
