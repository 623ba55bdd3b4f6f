"""`lw.Array`: an array that stays on a backend's device between calls."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Number
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from lanewise.errors import ArgumentError
from lanewise.runtime.arrays.own import Own, OwnArray, device_of, placed


def _refuse(symbol: str) -> NoReturn:
    raise ArgumentError(
        f"A lw.Array has no `{symbol}`.",
        "use it inside a @lw.fuse or @lw.elementwise function, or on the result of `.numpy()`.",
    )


def _no_operator(symbol: str) -> Callable[[Array, object], Any]:
    """An operand that follows NumPy's protocol, as a traced array does, has its own turn. So does one like None."""

    def operate(array: Array, other: object) -> Any:
        is_data = isinstance(other, Number | np.generic | list | tuple) or hasattr(type(other), "__dlpack__")
        return _refuse(symbol) if is_data and not hasattr(type(other), "__array_ufunc__") else NotImplemented

    return operate


class Array(OwnArray):
    """An array in a backend's own memory. Make one with `lw.asarray`, `lw.empty` or `lw.zeros`.

    It has no operators, not even `==`: compute with ops and fused functions.

    >>> lw.asarray([1.0, 2.0], backend="cpu").numpy()
    array([1., 2.])
    """

    def __setitem__(self, *operands: Any) -> NoReturn:
        raise ArgumentError("A lw.Array cannot be assigned to.", "pass a view of it to a kernel, or as an op's `out=`.")

    __add__ = __radd__ = _no_operator("+")
    __sub__ = __rsub__ = _no_operator("-")
    __mul__ = __rmul__ = _no_operator("*")
    __truediv__ = __rtruediv__ = _no_operator("/")
    __floordiv__ = __rfloordiv__ = _no_operator("//")
    __mod__ = __rmod__ = _no_operator("%")
    __pow__ = __rpow__ = _no_operator("**")
    __matmul__ = __rmatmul__ = _no_operator("@")
    __and__ = __rand__ = _no_operator("&")
    __or__ = __ror__ = _no_operator("|")
    __xor__ = __rxor__ = _no_operator("^")
    __lshift__ = __rlshift__ = _no_operator("<<")
    __rshift__ = __rrshift__ = _no_operator(">>")
    __lt__, __le__, __gt__, __ge__ = map(_no_operator, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_no_operator, ("==", "!="))
    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = __ipow__ = __imatmul__ = __setitem__
    __iand__ = __ior__ = __ixor__ = __ilshift__ = __irshift__ = __setitem__
    __hash__ = object.__hash__

    def __neg__(self) -> NoReturn:
        _refuse("-")

    def __invert__(self) -> NoReturn:
        _refuse("~")

    def __abs__(self) -> NoReturn:
        _refuse("abs")

    def __reduce__(self) -> tuple[Any, ...]:
        """The elements travel through the host, to the current device of the same backend."""
        return _restored, (self.numpy(), self._view.device.kind)

    def __repr__(self) -> str:
        return f"lw.Array(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"


def _restored(host: NDArray[Any], backend: str) -> Any:
    return placed(host, device_of(backend))


Own.wrap = Array
