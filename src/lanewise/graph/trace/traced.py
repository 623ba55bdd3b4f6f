"""The stand-in for an array that a fused function works on."""

from __future__ import annotations

import contextlib
import importlib
import re
import traceback
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from lanewise.errors import ArgumentError, argument_error_and
from lanewise.graph.trace import operators, views
from lanewise.graph.trace.operands import Tracer
from lanewise.ir.types import BY_NAME, DType, as_dtype
from lanewise.numpy_api import spellings

NUMPY_FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""What stands in for each of NumPy's functions on traced arrays. The library adds its own."""
_USE_OURS = "use `lanewise.ops`, `lw` math or a @lw.elementwise function, or call it outside the fused function."


def _stand_ins() -> dict[Any, Callable[..., Any]]:
    """The library is loaded by name, as a backend is, since most traces need none of it."""
    importlib.import_module("lanewise.numpy_api.functions")
    return NUMPY_FUNCTIONS


_NoAttribute = argument_error_and(AttributeError)
"""`hasattr` still works."""


@contextlib.contextmanager
def naming_misuse() -> Iterator[None]:
    """Give a fix for the misuses of a traced array that it has no hook to see."""
    try:
        yield
    except TypeError as error:
        if isinstance(error, ArgumentError):
            raise
        if str(error) == "'int' object is not callable" and ".size(" in _last_line(error):
            raise ArgumentError("A traced array's `size` is a number, as in NumPy.", "use `.shape[axis]`.") from error
        if wrong := re.match(r"Traced\.(\w+)\(\) got an unexpected keyword argument '(\w+)'", str(error)):
            fix = spellings.of_keywords([wrong[2]]) or "pass the arguments that NumPy's method takes."
            raise ArgumentError(f"A traced array's `{wrong[1]}` takes no `{wrong[2]}=`.", fix) from error
        if f"{__name__}.Traced" in str(error):  # JAX's functions name the class.
            raise ArgumentError(f"Another library cannot take a traced array: {error}", _USE_OURS) from error
        raise


def _last_line(error: Exception) -> str:
    return traceback.extract_tb(error.__traceback__, limit=-1)[0].line or ""


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Traced]:
    return lambda *operands: operators.compute(ufunc, *(reversed(operands) if reflected else operands))


def _method(function: Callable[..., Any]) -> Callable[..., Traced]:
    return lambda *args, **kwargs: _stand_ins()[function](*args, **kwargs)


def _sizes(arguments: tuple[Any, ...]) -> Any:
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], tuple | list) else arguments


def _as_numpy_means(dtype: Any) -> DType:
    if isinstance(dtype, str) and dtype in ("i8", "u8"):
        raise ArgumentError(
            f"The type {dtype!r} has 8 bytes in NumPy, and 8 bits in Lanewise.",
            f"pass `lw.{dtype[0]}64` or `lw.{dtype}`.",
        )
    if isinstance(dtype, str) and dtype not in BY_NAME:
        with contextlib.suppress(TypeError):
            dtype = np.dtype(dtype)
    return as_dtype(dtype).concrete


class Traced(Tracer):
    """An array whose shape and dtype are known, and whose elements are not. It behaves as a NumPy array does.

    Its public members are those that a NumPy array has too.
    """

    __slots__ = ()
    __array_priority__ = 1000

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
    __hash__ = Tracer.__hash__

    sum, mean, var, std = _method(np.sum), _method(np.mean), _method(np.var), _method(np.std)
    max, min, argmax, argmin = _method(np.max), _method(np.min), _method(np.argmax), _method(np.argmin)
    any, all, prod, clip = _method(np.any), _method(np.all), _method(np.prod), _method(np.clip)
    round = _method(np.round)

    def __pos__(self) -> Traced:
        return self

    def __divmod__(self, other: Any) -> tuple[Traced, Traced]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Traced, Traced]:
        return other // self, other % self

    def astype(self, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True) -> Traced:
        target = _as_numpy_means(dtype)
        if casting != "unsafe" and not np.can_cast(self.dtype.numpy, target.numpy, casting):
            raise ArgumentError(f"A cast from {self.dtype} to {target} is not {casting!r}.", "leave `casting` out.")
        return operators.astype(self, target)

    __lanewise_cast__ = astype

    def copy(self, order: str = "C") -> Traced:
        return self

    def __deepcopy__(self, memo: Any) -> Traced:
        return self

    def reshape(self, *shape: Any, order: str = "C") -> Traced:
        if order not in ("C", "F"):
            raise ArgumentError(
                f"A traced array cannot be read in the order {order!r}.",
                "pass 'C' or 'F'. To merge only some of the axes, give `.reshape` the new shape.",
            )
        return views.reshape(self, _sizes(shape)) if order == "C" else self.T.reshape(_sizes(shape)[::-1]).T

    def ravel(self, order: str = "C") -> Traced:
        return self.reshape(-1, order=order)

    flatten = ravel

    def squeeze(self, axis: Any = None) -> Traced:
        axes = [k for k, n in enumerate(self.shape) if n == 1] if axis is None else views.axes_of(axis, self.ndim)
        if [k for k in axes if self.shape[k] != 1]:
            raise ArgumentError(f"Axis {axis} of shape {self.shape} cannot be squeezed out.", "name axes of size 1.")
        return self.reshape([extent for k, extent in enumerate(self.shape) if k not in axes])

    def transpose(self, *axes: Any) -> Traced:
        return views.transpose(self, range(self.ndim)[::-1] if axes in ((), (None,)) else _sizes(axes))

    def swapaxes(self, axis1: int, axis2: int) -> Traced:
        order = list(range(self.ndim))
        first, second = views.axis_of(axis1, self.ndim), views.axis_of(axis2, self.ndim)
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

    def __iter__(self) -> Iterator[Traced]:
        return (self[k] for k in range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        if method == "__call__" and not keywords and ufunc in operators.UFUNCS:
            return operators.compute(ufunc, *operands)
        return self.__array_function__(
            ufunc if method == "__call__" and not keywords else getattr(ufunc, method), (), operands, {}
        )

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in _stand_ins():
            owner = getattr(getattr(function, "__self__", None), "__name__", None)
            raise ArgumentError(
                f"NumPy's `{owner or function.__name__}` cannot be traced{', when used in this way' if owner else ''}.",
                _USE_OURS,
            )
        return NUMPY_FUNCTIONS[function](*args, **kwargs)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> NoReturn:
        # This is a `TypeError` too, so a tensor's operators give way to the reflected ones here.
        raise ArgumentError(
            f"PyTorch's `{function.__name__}` cannot be traced.",
            _USE_OURS,
        )

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise ArgumentError(
            "A traced array cannot be changed in place.",
            "compute a new one, with `lw.select` for a part of it, and pass `out=` to the fused function.",
        )

    def __bool__(self) -> NoReturn:
        raise ArgumentError(
            f"Python's `if`, `while`, `and`, `or` and `not` need the value of {self!r}, which is not known yet.",
            "use `lw.select(condition, a, b)`, `&`, `|` and `~`, or branch inside a @lw.elementwise function. "
            "To branch on a float argument, annotate it `lw.comptime`.",
        )

    def _unknown(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ArgumentError(
            f"Python needs the value of {self!r} here, which is not known until the kernel runs.",
            "use `lw` math such as `lw.sqrt`, and `.astype` to convert. "
            "To work on a float argument in Python, annotate it `lw.comptime`.",
        )

    __float__ = __int__ = __index__ = __complex__ = __round__ = __array__ = item = tolist = _unknown

    def __matmul__(self, other: Any) -> Any:
        return self.__array_function__(np.matmul, (), (self, other), {})

    def __rmatmul__(self, other: Any) -> Any:
        return self.__array_function__(np.matmul, (), (other, self), {})

    def __format__(self, spec: str) -> str:
        return self._unknown() if spec else repr(self)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise _NoAttribute(f"A traced array has no `{name}`.", spellings.of_attribute(name))

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"
