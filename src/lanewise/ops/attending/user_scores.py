"""A user's `score` function, and its derivative, as functions that a kernel can call."""

from __future__ import annotations

import functools
from dataclasses import replace
from types import FunctionType
from typing import Any

from lanewise import lang as lw
from lanewise.autodiff import marks
from lanewise.autodiff.forward import Derivative, Incoming, derivative
from lanewise.errors import ArgumentError, CompileError
from lanewise.ir import DType, Emitter, Instr, Parameter, walk
from lanewise.ir.fragment import Fragment
from lanewise.ir.instructions import CHECKS, PURE
from lanewise.ir.nodes import MathMode
from lanewise.ir.types import bool_, f32, index
from lanewise.lang import conversion
from lanewise.lang.captures import Captures
from lanewise.lang.compiler import compile_fragment
from lanewise.lang.context import Context
from lanewise.lang.function import Func, Intrinsic, intrinsic
from lanewise.lang.values import Scalar, Value, is_number, type_of
from lanewise.locks import cached_property
from lanewise.ops.common.curves import LOG2_E

_PLACE = ("batch", "head", "query", "key")


@intrinsic
def _as_score(ctx: Context, given: Value) -> Value:
    if is_number(given) and type_of(given) is bool_:
        raise ArgumentError(
            "The function `score` of attention returns a bool, which would become a score of 0 or 1 and hide no key.",
            "return `score if condition else -math.inf`.",
        )
    return given


@lw.func
def _scored(fn: Any, score: Any, batch: Any, head: Any, query: Any, key: Any) -> Any:
    return score.dtype(_as_score(fn(score, batch, head, query, key)))


@lw.func
def _rough_tanh(x: Any) -> Any:
    """Within 2**-17 of itself. The hardware's own has 11 bits, which a cap of 50 would leave as 5."""
    far = lw.fma(lw.approx_rcp(1 + lw.approx_exp2(x * (2 * LOG2_E))), -2, 1)
    return lw.select(abs(x) < 1 / 16, x * lw.fma(x * x, -1 / 3, 1), far)


class _Rough(Emitter):
    """Emits where another does, for weights that will be rounded to 16 bits.

    On a GPU an exact division has a branch, which stalls a tile's other elements, and an exact tanh is twice as long.
    """

    def __init__(self, outer: Emitter) -> None:
        super().__init__(outer.workgroup_size)
        self.block, self.arrays, self.site = outer.block, outer.arrays, outer.site

    def append(self, instr: Instr) -> Instr:
        if instr.dtype is f32 and instr.op == "tanh":
            return lw.inline(self, _rough_tanh, instr.args)
        is_loose = instr.dtype is f32 and instr.op in ("add", "sub", "mul", "div")
        return super().append(replace(instr, attr="fast") if is_loose else instr)


def _can_fail(fragment: Fragment) -> bool:
    """For some pairs of a head and not for others. `SLOPES[head]` fails for all or none, so it needs no guard."""
    fixed: set[Instr] = set()
    for instr in fragment.program.body:
        if instr.ref.name == "head" if instr.op == "param" else instr.op in PURE and fixed.issuperset(instr.args):
            fixed.add(instr)
    harmless = {instr for instr in fragment.program.body if fixed.issuperset(instr.args)}
    return any(instr.op in CHECKS and instr not in harmless for instr in walk(fragment.program.body))


class ScoreFunction:
    """`value` and `slope` take a score and its place."""

    def __init__(self, fn: Any, dtype: DType, math: MathMode) -> None:
        self._fn, self._math = Func(fn) if isinstance(fn, FunctionType) else fn, math
        self._dtype, self._is_rough = dtype.widened, dtype.is_narrow and math == "accurate"
        fragment, self.captures = self._compile()
        self.can_fail = _can_fail(fragment)
        self.value = Intrinsic(functools.partial(self._splice, fragment, range(5)), "score")

    def _compile(self) -> tuple[Fragment, Captures]:
        operands = {name: Parameter(name, index if name in _PLACE else self._dtype) for name in ("score", *_PLACE)}
        try:
            fragment, _, captures = compile_fragment(_scored, {"fn": self._fn, **operands}, self._math)
        except CompileError as error:
            if (first := error.diagnostics[0]).code != "captured-array":
                raise
            fix = "pass an array of biases to attention as `mask=`. Only a small NumPy array can be captured."
            raise CompileError([replace(first, fix=fix)]) from None
        return fragment, captures

    @cached_property
    def _derivative(self) -> Derivative:
        with marks.marking():
            return derivative(self._compile()[0], (0,), (Incoming(self._dtype, is_gated=False),))

    @cached_property
    def slope(self) -> Intrinsic:
        found = self._derivative

        def build(ctx: Context, *operands: Value) -> Value:
            return self._splice(found.fragment, found.inputs, ctx, *operands, 1.0) if found.operands else 0.0

        return Intrinsic(build, "slope")

    @property
    def is_linear(self) -> bool:
        """Whether the slope is the same everywhere."""
        return len(self._derivative.inputs) <= 1

    def _splice(self, fragment: Fragment, used: Any, ctx: Context, *operands: Value) -> Scalar:
        pairs = zip(used, fragment.program.params, strict=True)
        given = [conversion.operand(ctx, operands[k], param.dtype) for k, param in pairs]
        return Scalar(fragment.splice(_Rough(ctx) if self._is_rough else ctx, given)[0], self._dtype)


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
