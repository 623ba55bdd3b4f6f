"""NumPy's ufuncs and casts, where an operand is complex."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise import lang as lw
from lanewise.autodiff import marks
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.primitives import complexes, literal
from lanewise.graph.trace import operators
from lanewise.graph.trace.operands import Tracer, graph_of, lift
from lanewise.ir import DType, Parameter, numerics, ufuncs
from lanewise.ir.fragment import Fragment
from lanewise.ir.nodes import MathMode
from lanewise.ir.types import bool_, not_for_complex, weak_complex, weak_float
from lanewise.lang.compiler import compile_fragment
from lanewise.lang.complex_numbers import operations, powers
from lanewise.lang.function import Intrinsic

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced

UFUNCS = {ufunc: name for ufunc, name in (ufuncs.UFUNCS | ufuncs.COMPLEX_UFUNCS).items() if name in operations.FORMS}
"""Those that take complex numbers, and the operation that each is."""
_BY_NAME = {name: ufunc for ufunc, name in UFUNCS.items()} | {"powi": np.power}
_apply = Intrinsic(operations.apply)


@lw.func
def _operate(name: lw.Value, dtype: lw.Value, operands: lw.Value, exponent: lw.Value) -> lw.Value:
    return _apply(name, *[dtype(x) for x in operands], *exponent)


@functools.lru_cache(maxsize=512)
def _fragment(
    name: str, dtype: DType, given: tuple[DType, ...], exponent: tuple[float, ...], math: MathMode
) -> Fragment:
    def compiled() -> Fragment:
        declared = tuple(Parameter(f"operand {k + 1}", each) for k, each in enumerate(given))
        arguments = {"name": name, "dtype": dtype, "operands": declared, "exponent": exponent}
        return compile_fragment(_operate, arguments, math)[0].renamed(name)

    def with_marks() -> Fragment:
        with marks.marking():
            return compiled()

    plain = compiled()
    return marks.Markable(plain.program, plain.results, with_marks, pairs=plain.pairs)


def compute(ufunc: np.ufunc, values: Sequence[Any]) -> Traced:
    """As `operators.compute`."""
    if ufunc not in UFUNCS:
        raise not_for_complex(f"`{ufunc.__name__}`")
    graph, name = graph_of(values), UFUNCS[ufunc]
    assert graph is not None
    operands = [value if type(value) in (int, float) else lift(graph, value) for value in values]
    if all(not isinstance(x, Tracer) or x.is_weak for x in operands):
        return of_numbers(name, [lift(graph, x) for x in operands])
    dtype = operators.loop_types(ufunc, operands)[0]
    is_known = name == "pow" and not isinstance(operands[1], Tracer) and powers.form_for(operands[1])
    exponent = (operands.pop(),) if is_known else ()

    def prepared(x: Any) -> Traced:
        """The host converts a Python number. A real array stays real until the fragment has it."""
        if not isinstance(x, Tracer):
            return literal(graph, float(x), dtype.part)
        value = lift(graph, x)
        return value.astype(dtype if value.dtype.is_complex else dtype.part) if value.is_weak else value

    arrays = list(map(prepared, operands))
    return primitives.apply(_fragment(name, dtype, tuple(x.dtype for x in arrays), exponent, graph.math), arrays)[0]


def of_numbers(name: str, operands: Sequence[Traced], is_strict: bool = False) -> Traced:
    """As `operators.of_numbers`. The host works out each part of the result from the parts of the operands."""
    if name not in _BY_NAME:
        raise not_for_complex(f"`{name}`")
    numbers = [astype(x, weak_complex) for x in operands]
    fragment = _fragment(name, weak_complex, (weak_complex,) * len(numbers), (), "accurate")
    reals = complexes.as_reals(fragment, numbers)
    found = [
        primitives.on_host(_evaluator(name, k, is_strict), reals, dtype if dtype is bool_ else weak_float, same)
        for k, (dtype, same) in enumerate(zip(fragment.dtypes, _one_by_one(fragment), strict=True))
    ]
    return complexes.packed(fragment, tuple(found))[0]


@functools.lru_cache(maxsize=512)
def _one_by_one(fragment: marks.Markable) -> list[Fragment]:
    """A fragment for each result, for its derivative."""

    def only(k: int) -> Fragment:
        whole = fragment.with_marks()
        return Fragment(whole.program, whole.results[k : k + 1])

    return [marks.Markable(fragment.program, (x,), functools.partial(only, k)) for k, x in enumerate(fragment.results)]


@functools.cache
def _evaluator(name: str, k: int, is_strict: bool) -> Callable[..., Any]:
    ufunc: Any = _BY_NAME[name]

    def evaluate(*reals: float) -> Any:
        numbers = list(map(complex, reals, reals[ufunc.nin :]))
        a, b = numbers[0], numbers[-1]
        if is_strict and ((name == "div" and b == 0) or (name == "pow" and a == 0 and (b.real < 0 or b.imag))):
            raise operators.no_quotient()
        result = ufunc(*numbers)
        return result.imag if k else result.real

    return evaluate


def astype(x: Traced, dtype: DType) -> Traced:
    """Convert to a complex type, or from one. It refuses to drop an imaginary part."""
    graph = x.graph
    if x.dtype is dtype:
        return x
    if dtype is bool_:
        return compute(np.not_equal, [x, 0])
    if not dtype.is_complex:
        raise ArgumentError(
            f"An array of {x.dtype.concrete} was given where one of real numbers is needed.",
            "pass `z.real`, `z.imag` or `abs(z)`.",
        )
    if x.node.op == "literal":
        return literal(graph, numerics.decode(x.node.attr, x.dtype), dtype)
    both = complexes.parts(x) if x.dtype.is_complex else (x, literal(graph, 0, dtype.part))
    return complexes.joined(*(operators.astype(each, dtype.part) for each in both))
