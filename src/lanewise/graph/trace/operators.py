"""Operators and casts on traced arrays, with NumPy's result types."""

from __future__ import annotations

import functools
import inspect
import math
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError, argument_error_and
from lanewise.graph import primitives
from lanewise.graph.model.nodes import Graph
from lanewise.graph.primitives import literal, on_host
from lanewise.graph.trace.operands import Tracer, graph_of, lift, read
from lanewise.ir import OPERATIONS, DType, Parameter, numerics
from lanewise.ir.fragment import Fragment
from lanewise.ir.nodes import MathMode
from lanewise.ir.numpy_promotion import NumPyPromotion
from lanewise.ir.operations import COMPARISONS
from lanewise.ir.types import ALL_BY_NAME, bool_, f32, index, weak_float
from lanewise.ir.ufuncs import ON_BOOLS, UFUNCS
from lanewise.lang.arithmetic import NEGATIVE_POWER
from lanewise.lang.compiler import compile_fragment
from lanewise.lang.intrinsics.scalar import operation

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced

PYTHON_TYPES = {"i": int, "f": float, "c": complex}
_NoQuotient = argument_error_and(ZeroDivisionError)
_CHEAPER_BY_A_CONSTANT = frozenset({"floor_div", "mod", "shl", "shr"})


@lw.func
def _operate(function: lw.Value, casts: lw.Value, result: lw.Value, operands: lw.Value) -> lw.Value:
    values = [x if cast is None else cast(x) for cast, x in zip(casts, operands, strict=True)]
    return result(values[0] if function is None else function(*values))


@functools.lru_cache(maxsize=2048)
def _fragment(
    name: str | None, operands: tuple[DType | int, ...], casts: tuple[DType | None, ...], result: DType, math: MathMode
) -> Fragment:
    declared = tuple(Parameter(f"operand {k + 1}", x) if isinstance(x, DType) else x for k, x in enumerate(operands))
    arguments = {"function": name and operation(name), "casts": casts, "result": result, "operands": declared}
    return compile_fragment(_operate, arguments, math)[0].renamed(name or f"astype({result})")


def astype(x: Traced, dtype: DType) -> Traced:
    if x.dtype is dtype:
        return x
    if x.dtype.is_complex or dtype.is_complex:
        from lanewise.graph.trace import complex_operators  # It builds on this module, and few programs need it.

        return complex_operators.astype(x, dtype)
    fragment = _fragment(None, (x.dtype,), (None,), dtype.concrete, "accurate")
    if x.node.is_scalar and (dtype.is_float or not x.dtype.is_float):
        return on_host(_same, [x], dtype, fragment)
    return primitives.apply(fragment, [x])[0]


def converted(x: Traced, dtype: DType) -> Traced:
    """A cast that the user's code asks for. Unlike `astype`, it drops an imaginary part, with NumPy's warning."""
    if x.dtype.is_complex and dtype.kind not in "bc":
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
        level = next((k for k, name in enumerate(modules, 1) if not name.startswith("lanewise.")), 1)
        warnings.warn("Casting complex values to real discards the imaginary part", np.exceptions.ComplexWarning, level)
        x = x.real
    return x.astype(dtype)


def any_complex(values: Iterable[Any]) -> bool:
    """Whether any of these traced arrays, real arrays and numbers is complex."""
    return any(type(x) is complex or _has_complex_dtype(x) for x in values)


def _has_complex_dtype(x: Any) -> bool:
    if isinstance(x, list):
        return any_complex(x)
    dtype = getattr(x, "dtype", None)
    return getattr(dtype, "kind", None) == "c" or getattr(dtype, "is_complex", False)


def _same(number: Any) -> Any:
    return number


def compute(ufunc: np.ufunc, *values: Any) -> Traced:
    """One of `UFUNCS`. The values are traced arrays, real ones or numbers, and at least one is traced."""
    if any_complex(map(read, values)):
        from lanewise.graph.trace import complex_operators

        return complex_operators.compute(ufunc, values)
    graph, name = graph_of(values), UFUNCS[ufunc]
    assert graph is not None
    operands = [value if type(value) in (int, float) else lift(graph, value) for value in values]
    if all(not isinstance(x, Tracer) or x.is_weak for x in operands):
        return of_numbers(name, [lift(graph, x) for x in operands])
    *casts, result = loop_types(ufunc, operands)
    if name == "pow" and type(exponent := operands[1]) is float and exponent in (-1, 0, 0.5, 1, 2):
        # NumPy makes these exact too.
        name, operands[1:], casts[1:] = ("sqrt", [], []) if exponent == 0.5 else (name, [int(exponent)], casts[1:])
    if all(cast is bool_ for cast in (*casts, result)):
        name = ON_BOOLS.get(name, name)
    prepared = [_prepared(graph, name, k, x, casts[k]) for k, x in enumerate(operands)]
    kinds = tuple(x if isinstance(x, int) else x.dtype for x, _ in prepared)
    fragment = _fragment(name, kinds, tuple(cast for _, cast in prepared), result, graph.math)
    return primitives.apply(fragment, [x for x, _ in prepared if not isinstance(x, int)])[0]


def loop_types(ufunc: np.ufunc, operands: Sequence[Any]) -> list[DType]:
    """The types that NumPy converts the operands to, and then its result's."""
    kinds: Iterator[Any] = (
        type(x) if not isinstance(x, Tracer) else PYTHON_TYPES[x.dtype.kind] if x.is_weak else x.dtype.name
        for x in operands
    )
    try:
        return list(_resolved(ufunc, *kinds))
    except TypeError:
        listed = " and ".join(str(getattr(x, "dtype", type(x).__name__)) for x in operands)
        raise ArgumentError(
            f"`{ufunc.__name__}` is not defined for {listed}.", "convert the operands with `.astype`."
        ) from None


@functools.cache
def _resolved(ufunc: np.ufunc, *kinds: type | str) -> tuple[DType, ...]:
    promotion = NumPyPromotion(ALL_BY_NAME[each] for each in kinds if isinstance(each, str))
    given = [each if isinstance(each, type) else promotion.to_numpy(ALL_BY_NAME[each]) for each in kinds]
    return tuple(map(promotion.from_numpy, ufunc.resolve_dtypes((*given, None))))


def _prepared(graph: Graph, name: str, position: int, x: Any, cast: DType) -> tuple[Traced | int, DType | None]:
    """An operand as the fragment takes it, and the type that the fragment converts it to."""
    is_integer = type(x) is int or (isinstance(x, Tracer) and x.dtype.is_integer)
    is_exponent = name == "pow" and position == 1 and is_integer
    if is_exponent and type(x) is int:
        return x, None
    if isinstance(x, Tracer) and not x.is_weak:
        return x, None if is_exponent else cast  # type: ignore[return-value]
    if isinstance(x, Tracer):
        is_exact = is_exponent or (is_integer and name in COMPARISONS and not cast.is_float)
        number = lift(graph, x)
        number = _as_compared(number, cast) if name in COMPARISONS and cast.is_float else number
        return astype(number if is_exact else fitted(number, cast), graph.long if is_exact else cast.widened), None
    if not cast.is_float and not cast.min <= x <= cast.max:
        if name in COMPARISONS:
            return x, None
        raise _does_not_fit(x, cast)
    if position == 1 and name in _CHEAPER_BY_A_CONSTANT and not cast.is_float:
        return x, None
    if (name, position, x) == ("div", 0, 1):  # A reciprocal takes half the instructions of a quotient.
        return 1, None
    # A number keeps its precision beside narrow floats, except in a comparison, where 0.1 must equal the array's 0.1.
    if name in COMPARISONS and cast.is_float and cast is not cast.widened and not cast.format.saturates(x):
        x = numerics.decode(numerics.encode(float(x), cast), cast)
    return literal(graph, x, cast.widened), None


def fitted(number: Traced, dtype: DType) -> Traced:
    """As in NumPy, a Python int must fit the integer type that it takes."""
    if number.dtype is not index or not dtype.is_integer or not number.node.is_scalar:
        return number
    return on_host(_fitter(dtype), [number], index, None)


@functools.cache
def _fitter(dtype: DType) -> Callable[[int], int]:
    def fit(number: int) -> int:
        if not dtype.min <= number <= dtype.max:
            raise _does_not_fit(number, dtype)
        return number

    return fit


def _does_not_fit(number: int, dtype: DType) -> Exception:
    return argument_error_and(OverflowError)(
        f"The integer {number} does not fit {dtype}, the type that it must take here.",
        "convert the array to a wider type with `.astype`.",
    )


def _as_compared(number: Traced, dtype: DType) -> Traced:
    """Rounded to `dtype`, unless it would saturate: no element equals 1000 because its type ends at 448."""
    rounded = astype(number, dtype)
    if dtype.format.has_infinity:
        return rounded
    wide = astype(number, f32)
    saturates = compute(np.greater, compute(np.absolute, wide), dtype.format.limit)
    choice = _fragment("select", (bool_, f32, dtype), (None, None, f32), f32, "accurate")
    return primitives.apply(choice, [saturates, wide, rounded])[0]


def of_numbers(name: str, operands: Sequence[Traced], is_strict: bool = False) -> Traced:
    """An operation of the table on Python numbers alone. The host works it out, and it stays a Python number.

    With `is_strict`, it raises where Python's operator would give no real number.
    """
    if any_complex(operands):
        from lanewise.graph.trace import complex_operators

        return complex_operators.of_numbers(name, operands, is_strict)
    row = OPERATIONS[name]
    is_whole = index in row.domain.dtypes or name == "pow"
    dtype = index if is_whole and not any(x.dtype.is_float for x in operands) else weak_float
    if dtype not in row.domain.dtypes and name != "pow":
        raise ArgumentError(f"`{name}` is not defined for floats.", "pass integers.")
    result = bool_ if row.result == "B" else dtype
    fragment = _fragment(name, tuple(x.dtype for x in operands), (None,) * len(operands), result.concrete, "accurate")
    evaluator = _strict_evaluator if is_strict and name in ("div", "floor_div", "mod", "pow") else _evaluator
    return on_host(evaluator(name, dtype), operands, result, fragment)


_INFINITIES = math.inf, -math.inf


def no_quotient() -> Exception:
    return _NoQuotient(
        "A Python number is divided by zero.", "test it before the call, or convert it with `lw.f64` first."
    )


def _whole_power(base: int, exponent: int) -> int:
    if exponent < 0 and abs(base) != 1:
        raise ArgumentError(*NEGATIVE_POWER)
    return base ** abs(exponent)  # type: ignore[no-any-return]


@functools.cache
def _evaluator(name: str, dtype: DType) -> Callable[..., Any]:
    function = OPERATIONS[name].evaluate
    if name in ("pow", "powi") and dtype is index:
        return _whole_power
    return lambda *numbers: (function or numerics.power)(*(np.array([x], dtype.carrier) for x in numbers))[0]


@functools.cache
def _strict_evaluator(name: str, dtype: DType) -> Callable[[Any, Any], Any]:
    evaluate = _evaluator(name, dtype)

    def checked(a: Any, b: Any) -> Any:
        if (a == 0 and b < 0) if name == "pow" else b == 0:
            raise no_quotient()
        if name == "pow" and a < 0 and b % 1 > 0:
            raise ArgumentError(f"{a} ** {b} is a complex number.", "pass a base that is not negative.")
        if (result := evaluate(a, b)) in _INFINITIES and name == "pow" and math.isfinite(a) and math.isfinite(b):
            raise argument_error_and(OverflowError)(f"{a} ** {b} is too large.", "convert it with `lw.f64` to get inf.")
        return result

    return checked
