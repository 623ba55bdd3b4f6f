"""The operations of the table as functions, and the casts."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable
from typing import Any

from lanewise.ir import OPERATIONS, DType
from lanewise.ir.types import FLOATS, bool_
from lanewise.lang import conversion
from lanewise.lang.arithmetic import apply
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.function import F, Intrinsic
from lanewise.lang.values import Scalar, Value, describe, type_of


class ScalarFunction(Intrinsic):
    """An intrinsic that maps numbers to a number. Outside kernel code, a traced array says what it means."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for each in () if kwargs else args:
            if hasattr(type(each), "__lanewise_call__"):
                return each.__lanewise_call__(self, args)
        return super().__call__(*args, **kwargs)


def operation(name: str) -> ScalarFunction:
    builders: dict[int, Callable[..., Value]] = {
        1: lambda ctx, x, /: apply(ctx, name, x),
        2: lambda ctx, x, y, /: apply(ctx, name, x, y),
        3: lambda ctx, x, y, z, /: apply(ctx, name, x, y, z),
    }
    return ScalarFunction(builders[len(OPERATIONS[name].operands)], name)


class _Declared(ScalarFunction):
    """It has the name, operands and docstring of a function without a body, which is what editors show."""

    def __init__(self, build: Callable[..., Value], declaration: Callable[..., Value]) -> None:
        super().__init__(build, declaration.__name__)
        self._declaration, self.__doc__ = declaration, declaration.__doc__

    @property
    def __signature__(self) -> inspect.Signature:
        """Without `out` and `backend`, which only a call on arrays takes."""
        parameters = inspect.signature(self._declaration).parameters.values()
        return inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.kind is not p.KEYWORD_ONLY])


def _built_by(build: Callable[..., Value]) -> Callable[[F], F]:
    def decorate(declaration: F) -> F:
        return typing.cast(F, _Declared(build, declaration))

    return decorate


def table_function(declaration: F) -> F:
    """The operation that has this declaration's name."""
    return _built_by(operation(declaration.__name__).build)(declaration)


def require_dtype(value: Value) -> DType:
    if not isinstance(value, DType):
        raise Fault(
            "wrong-kind",
            f"A type is needed here, but this is {describe(value)}.",
            "use `lw.f32` or `x.dtype`.",
        )
    return value


def _cast(ctx: Context, value: Value, dtype: Value) -> Value:
    return conversion.cast(ctx, value, require_dtype(dtype))


def _bitcast(ctx: Context, value: Value, dtype: Value) -> Value:
    if (target := require_dtype(dtype)).is_complex:
        raise Fault("wrong-kind", f"No bits can be read as {target}.", "make it from two floats, with `complex(a, b)`.")

    def convert(element: Value) -> Scalar:
        source = type_of(element)
        if not isinstance(element, Scalar) and source is not bool_:
            # A literal takes the width that is asked for.
            widths = {each.bits: each for each in reversed(FLOATS)}
            source = (
                widths.get(target.bits, source)
                if source.is_float
                else target.signed
                if element < 0
                else target.unsigned
            )
        if source.bits != target.bits or bool_ in (source, target):
            raise Fault(
                "wrong-kind",
                f"The bits of {source} cannot be read as {target}.",
                "both types must have one width, and neither can be bool. Cast to the right width first.",
            )
        return Scalar(ctx.emit("bitcast", conversion.operand(ctx, element, source), dtype=target), target, is_cast=True)

    return conversion.each(convert, value)


@_built_by(_cast)
def cast(value: Value, dtype: Value, *, out: Any = None, backend: str | None = None) -> Value:
    """Convert to `dtype`. Integers wrap; floats round once; a float to an integer truncates and saturates.

    >>> lw.cast(np.array([-5.0, 2.9, 300.0]), lw.u8)
    array([  0,   2, 255], dtype=uint8)
    """


@_built_by(_bitcast)
def bitcast(value: Value, dtype: Value, *, out: Any = None, backend: str | None = None) -> Value:
    """The same bits as another type of the same width.

    >>> hex(lw.bitcast(lw.f32(1.0), lw.u32))
    '0x3f800000'
    """
