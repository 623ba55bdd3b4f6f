"""`ops.reduce`: a reduction by the user's own function."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from numbers import Real
from types import FunctionType
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.autodiff import marks
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.model.nodes import Graph
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType, Emitter, Instr
from lanewise.ir.fragment import Fragment
from lanewise.ir.nodes import MathMode
from lanewise.ir.types import bool_, not_for_complex
from lanewise.ir.ufuncs import UFUNCS
from lanewise.lang.captures import Captures
from lanewise.lang.compiler import compile_fragment
from lanewise.lang.function import Func
from lanewise.lang.intrinsics.scalar import operation
from lanewise.ops.catalog.definition import fused_op
from lanewise.ops.catalog.entries import Case
from lanewise.ops.catalog.oracles import Array, as_rows, widen
from lanewise.ops.catalog.row_inputs import moderate, samples
from lanewise.ops.common import checks
from lanewise.runtime.call.signature import container_kind, declare
from lanewise.runtime.call.trees import leaves
from lanewise.templates.formula import Reducer


@lw.func
def _combine(fn: lw.Value, left: lw.Value, right: lw.Value, is_spread: lw.Value) -> lw.Value:
    return fn(*left, *right) if is_spread else fn(left, right)


class _Combiner:
    """A user's function, compiled for two operands of one kind and again whenever what it captured changes.

    The kind is a dtype or a tuple of them, and `form` is its class, since a named tuple equals a plain one.
    """

    def __init__(self, op: str, fn: Any, kind: Any, form: type, math: MathMode) -> None:
        self._name = getattr(fn, "__name__", "fn")
        self._fn = Func(fn) if isinstance(fn, FunctionType) else operation(UFUNCS[fn]) if fn in UFUNCS else fn
        self._op, self._kind, self._math = op, kind, math
        self._is_tuple, self._dtypes = issubclass(form, tuple), tuple(leaves(kind))
        self._compiled: tuple[Fragment, Captures] | None = None

    def current(self) -> tuple[Fragment, Captures]:
        """The fragment takes the left operand's numbers, and then the right one's."""
        if self._compiled is None or not self._compiled[1].unchanged():
            plain, captures = self._compile()
            self._compiled = marks.Markable(plain.program, plain.results, self._compile_with_marks), captures
        return self._compiled

    def _compile_with_marks(self) -> Fragment:
        with marks.marking():
            return self._compile()[0]

    def _compile(self) -> tuple[Fragment, Captures]:
        dtypes = self._dtypes
        operands = {name: declare(name, self._declared()) for name in ("left", "right")}
        arguments = {"fn": self._fn, **operands, "is_spread": self._is_spread()}
        body, gives_tuple, captures = compile_fragment(_combine, arguments, self._math)
        if body.pairs:
            raise not_for_complex(f"`{self._op}`")
        fits = gives_tuple == self._is_tuple and len(body.dtypes) == len(dtypes)
        if not fits or any(given.is_float and not due.is_float for given, due in zip(body.dtypes, dtypes, strict=True)):
            raise ArgumentError(
                f"`{self._name}` gives {_described(body.dtypes, gives_tuple)} where each operand is "
                f"{_described(dtypes, self._is_tuple)}, so {self._op} cannot pass its result back to it.",
                f"return {'a tuple with a number for each array,' if self._is_tuple else 'one number'} "
                "of the operands' type, or convert `x` first.",
            )

        def converted(out: Emitter, *numbers: Instr) -> list[Instr]:
            return list(map(out.cast, body.splice(out, numbers), dtypes))

        return Fragment.build(self._op, dtypes * 2, converted, self._math), captures

    def _declared(self) -> Any:
        return container_kind(self._kind, self._dtypes) if self._is_tuple else self._kind

    def _is_spread(self) -> bool:
        """Whether it takes each number of two tuples as an argument of its own."""
        if not (self._is_tuple and isinstance(self._fn, Func)):
            return self._is_tuple
        count, parameters = 2 * len(self._dtypes), self._fn.signature.parameters.values()
        required = sum(each.default is each.empty for each in parameters)
        if any(each.kind is each.VAR_POSITIONAL for each in parameters):
            return True
        if required not in (2, count):
            raise ArgumentError(
                f"`{self._name}` takes {required} arguments, and {self._op} was given {count // 2} arrays.",
                f"let it take two tuples, `(left, right)`, or their {count} numbers, those of the left one first.",
            )
        return required != 2


def _described(dtypes: tuple[DType, ...], is_tuple: bool) -> str:
    return f"a tuple ({', '.join(map(str, dtypes))})" if is_tuple else str(dtypes[0])


_combiner = functools.lru_cache(maxsize=256)(_Combiner)


def combiner_of(op: str, fn: Any, graph: Graph, kind: Any) -> Fragment:
    """For operands of a dtype, or of a tuple of them."""
    if not callable(fn):
        raise ArgumentError(
            f"The argument `fn` of {op} is {fn!r:.60}, which is not a function.",
            "pass a function of two numbers first, such as `lw.maximum`.",
        )
    form: Any = type(kind)
    combine, captures = _combiner(op, fn, kind, form, graph.math).current()
    graph.depend_on(captures)
    return combine


@functools.lru_cache(maxsize=256)
def _reducer(combine: Fragment, identity: float, _spelling: str) -> Reducer:
    """One object for each, so that other shapes share its kernels. The spelling tells -0 from +0."""
    return Reducer("reduce", combine, (identity,), commutative=False)


def identity_of(op: str, value: Any, dtype: DType) -> float:
    number = value.item() if isinstance(value, np.generic) else value
    if isinstance(number, Real) and dtype.is_float:
        return float(number)
    if isinstance(number, Real) and dtype.min <= float(number) and number <= dtype.max and not number % 1:
        return int(number)  # type: ignore[call-overload,no-any-return]
    raise ArgumentError(
        f"The identity of {op} is {value!r:.60}, which is not a number of the array's type, {dtype}.",
        "pass the number that `fn` ignores, such as 0 for a sum.",
    )


@lw.func
def then(first: lw.Value, second: lw.Value) -> lw.Value:
    """A u32 stands for `t -> (high + 1) * t + low` in 16 bits. Composing such maps is far from commutative."""
    factor = (second >> 16) + 1
    return (factor * ((first >> 16) + 1) - 1) << 16 | (factor * first + second) & 0xFFFF


def _compose(first: int, second: int) -> int:
    (a, b), (c, d) = divmod(first, 65536), divmod(second, 65536)
    return ((a + 1) * (c + 1) - 1) % 65536 * 65536 + ((c + 1) * b + d) % 65536


@lw.func
def last_nonzero(left: lw.Value, right: lw.Value) -> lw.Value:
    return right if right != 0 else left


IN_PYTHON: dict[Any, Any] = {then: _compose, last_nonzero: lambda left, right: right or left}


def _fold_in_python(fn: Any, x: Array, identity: float, axis: Any = None, keepdims: bool = False) -> Array:
    rows = as_rows(widen(x), axis, keepdims)
    places = np.ndindex(rows.shape[:-1])
    results = [functools.reduce(IN_PYTHON.get(fn, fn), rows[place].tolist(), identity) for place in places]
    return np.array(results, x.dtype).reshape(rows.shape[:-1])


def invertible_maps(rng: np.random.Generator, dtype: DType, shape: tuple[int, ...]) -> Array:
    """Operands of `then`. An even factor would wipe out what came before."""
    return np.asarray(rng.integers(2**32, size=shape) & ~65536, np.uint32)


def _inputs(rng: np.random.Generator) -> Iterator[Case]:
    for label, x, axis in samples(rng, [lw.u32], invertible_maps, any_axis=True):
        yield Case((then, x, 0), kwargs={"axis": axis}, label=label)
    for dtype in (bool_, lw.i8, lw.u64, lw.bf16, lw.f64):
        x = moderate(rng, dtype, (5, 130))
        x[rng.random(x.shape) < 0.9] = 0
        yield Case((last_nonzero, x, 0), kwargs={"axis": 1, "keepdims": True})


@fused_op(
    "reduce",
    oracle=_fold_in_python,
    inputs=_inputs,
    cases=[
        Case((last_nonzero, np.array([[3, 0], [7, 0]], np.int32), 0), np.array(7, np.int32)),
        Case((max, np.zeros((2, 0), np.float32), -1.5, 1), np.array([-1.5, -1.5], np.float32)),
    ],
)
def reduce(fn: lw.comptime, x: Traced, identity: lw.comptime, axis: Any = None, keepdims: bool = False) -> Traced:
    """Combine the elements with `fn(left, right)`, in row-major order. The result has the dtype of `x`.

    `fn` is a function in the kernel language, decorated or not. It must be associative, but need not be commutative.
    `identity` must change nothing on either side, as it may be used any number of times. Narrow types are combined
    in 32 bits.

    >>> ops.reduce(lambda left, right: left | right, np.array([1, 4, 8]), 0)
    array(13)
    """
    x = checks.array("reduce", "x", x)
    axes, start = checks.axes(x, axis), identity_of("reduce", identity, x.dtype)
    wide = x if x.dtype is bool_ else x.astype(x.dtype.widened)
    combine = combiner_of("reduce", fn, x.graph, wide.dtype)
    return primitives.reduce(_reducer(combine, start, repr(start)), [wide], axes, keepdims)[0].astype(x.dtype)
