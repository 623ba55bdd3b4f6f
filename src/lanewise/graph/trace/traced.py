"""The value that the library's functions of arrays compute with. Users' code gets `numpy_api/array.py` instead."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.model.axes import axes_of, axis_of
from lanewise.graph.primitives import complexes, views
from lanewise.graph.trace import operators
from lanewise.graph.trace.operands import Tracer
from lanewise.ir import DType
from lanewise.lang.intrinsics.scalar import ScalarFunction


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Traced]:
    return lambda own, *others: own._operate(ufunc, (*others, own) if reflected else (own, *others))


class Operators:
    """Python's operators, each as the ufunc that it means."""

    __slots__ = ()

    __add__, __radd__ = _operator(np.add), _operator(np.add, True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, True)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _operator(np.floor_divide, True)
    __mod__, __rmod__ = _operator(np.remainder), _operator(np.remainder, True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, True)
    __lshift__, __rlshift__ = _operator(np.left_shift), _operator(np.left_shift, True)
    __rshift__, __rrshift__ = _operator(np.right_shift), _operator(np.right_shift, True)
    __and__, __rand__ = _operator(np.bitwise_and), _operator(np.bitwise_and, True)
    __or__, __ror__ = _operator(np.bitwise_or), _operator(np.bitwise_or, True)
    __xor__, __rxor__ = _operator(np.bitwise_xor), _operator(np.bitwise_xor, True)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)  # type: ignore[assignment]
    __neg__, __abs__, __invert__ = _operator(np.negative), _operator(np.absolute), _operator(np.invert)

    def _operate(self, ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
        raise NotImplementedError


def sizes(arguments: tuple[Any, ...]) -> Any:
    """Which may be given one by one, or together."""
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], tuple | list) else arguments


class Traced(Tracer, Operators):
    """An array whose shape and dtype are known, and whose elements are not. It has NumPy's operators and views."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy's own numbers and arrays then give way to the reflected operators.

    __hash__ = Tracer.__hash__

    def _operate(self, ufunc: np.ufunc, operands: Sequence[Any]) -> Traced:
        return operators.compute(ufunc, *operands)

    def __lanewise_call__(self, function: ScalarFunction, args: Sequence[Any]) -> Any:
        """`lw.exp` or the like, with this among its arguments."""
        from lanewise.graph.functions.array_math import call_on_numbers, over_arrays  # They are made of these.

        result = call_on_numbers(function, args)
        return over_arrays(function)(*args) if result is None else result

    def astype(self, dtype: DType) -> Traced:
        return operators.astype(self, dtype.concrete)

    __lanewise_cast__ = astype

    @property
    def real(self) -> Traced:
        return complexes.part(self, 0) if self.dtype.is_complex else self

    @property
    def imag(self) -> Traced:
        return (
            complexes.part(self, 1) if self.dtype.is_complex else primitives.full(self.graph, self.shape, 0, self.dtype)
        )

    def conj(self) -> Traced:
        return complexes.joined(self.real, -self.imag) if self.dtype.is_complex else self

    def sum(self) -> Traced:
        """The sum of all the elements, in their own type."""
        return primitives.combined("add", self, range(self.ndim)).reshape(())

    def reshape(self, *shape: Any) -> Traced:
        return views.reshape(self, sizes(shape))

    def squeeze(self, axis: Any = None) -> Traced:
        axes = [k for k, n in enumerate(self.shape) if n == 1] if axis is None else axes_of(axis, self.ndim)
        if [k for k in axes if self.shape[k] != 1]:
            raise ArgumentError(f"Axis {axis} of shape {self.shape} cannot be squeezed out.", "name axes of size 1.")
        return self.reshape([extent for k, extent in enumerate(self.shape) if k not in axes])

    def transpose(self, *axes: Any) -> Traced:
        return views.transpose(self, range(self.ndim)[::-1] if axes in ((), (None,)) else sizes(axes))

    def swapaxes(self, axis1: int, axis2: int) -> Traced:
        order = list(range(self.ndim))
        first, second = axis_of(axis1, self.ndim), axis_of(axis2, self.ndim)
        order[first], order[second] = second, first
        return self.transpose(order)

    @property
    def T(self) -> Traced:
        return self.transpose()

    @property
    def mT(self) -> Traced:
        return self.swapaxes(-1, -2)

    def __getitem__(self, key: Any) -> Traced:
        return views.subscript(self, key)

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentError("An array with no axes has no length.", "use `.size`.")
        return self.shape[0]

    def __bool__(self) -> NoReturn:
        raise ArgumentError(
            f"Python needs the value of {self!r} here, which is not known until the kernel runs.",
            "pass a Python value. If it is a float argument of a fused function, annotate that `lw.comptime`.",
        )

    __float__ = __int__ = __index__ = __bool__

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"
