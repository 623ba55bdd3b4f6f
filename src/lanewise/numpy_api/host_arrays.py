"""The arrays that a fused function makes without a traced argument, as with `np.zeros(n)`.

NumPy itself computes with them, until a traced value is written to one. From then on that is traced like any other.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.backends.layout import dense_strides
from lanewise.errors import ArgumentError
from lanewise.graph.model.index_maps import Window, memory_order
from lanewise.graph.primitives import views
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import as_dtype
from lanewise.locks import cached_property
from lanewise.numpy_api.array import TracedArray
from lanewise.numpy_api.cells import Cell, Change
from lanewise.numpy_api.control.scopes import clock, context
from lanewise.numpy_api.layouts import Layout
from lanewise.numpy_api.spellings import refusal, reshaping_error
from lanewise.numpy_api.stand_ins import NDARRAY, UNTRACED
from lanewise.runtime.arrays import NUMPY
from lanewise.runtime.call.signature import Symbolic
from lanewise.runtime.call.trees import leaves, map_leaves

NOT_REAL = object()
"""What `really` gives for a call that has to be traced."""


class _Loan:
    """The base of an array that other code gets. While it lives, that code may still look at the memory."""

    def __init__(self, array: NDArray[Any], is_frozen: bool) -> None:
        self.array, interface = array, array.view(f"V{array.itemsize}").__array_interface__
        self.__array_interface__ = interface | {"data": (interface["data"][0], is_frozen or not array.flags.writeable)}


class HostCell(Cell):
    """While its state is None, its value is what `memory` holds. That is dense, in some order of its axes."""

    def __init__(self, memory: NDArray[Any]) -> None:
        super().__init__(None, tuple(step // memory.itemsize for step in memory.strides))
        self.memory, self.loans = memory, weakref.WeakSet[_Loan]()
        self._constant: Traced | None = None

    def value_of(self, state: Any) -> Traced:
        if state is not None:
            return super().value_of(state)
        if self._constant is None or self.loans:
            self._constant = context().tracing.constant(self.memory, NUMPY)
        return self._constant

    def touch(self) -> None:
        self._constant, self.is_unset, context().written[self] = None, False, clock()

    def write(self, steps: Sequence[views.Step], change: Change, is_recorded: bool) -> None:
        if self.loans:
            raise refusal(
                "A traced value is written to an array that another library's object has kept.",
                "give that object a `.copy()`.",
            )
        super().write(steps, change, is_recorded)


def _real_first(name: str, writes: bool = False) -> Callable[..., Any]:
    def method(self: HostArray, *args: Any, **kwargs: Any) -> Any:
        if not (writes and context().is_older(self._cell)):
            if (result := really(getattr(np.ndarray, name), (self, *args), kwargs, writes=writes)) is not NOT_REAL:
                return result
        return getattr(TracedArray, name)(self, *args, **kwargs)

    return method


class HostArray(TracedArray):
    _cell: HostCell

    def __init__(self, cell: HostCell, real: NDArray[Any]) -> None:
        self._cell, self._real, self._plain = cell, real, NDARRAY
        self._refusal = None if real.flags.writeable else ("it is read-only", "write to a `.copy()` of it.")

    @property
    def _host(self) -> NDArray[Any] | None:
        return self._real if self._cell.state is None else None

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self._real.shape, tuple(step // self._real.itemsize for step in self._real.strides))

    @cached_property
    def _steps(self) -> tuple[views.Step, ...]:
        memory, (shape, strides) = self._cell.memory, self._layout
        offset = (self._real.ctypes.data - memory.ctypes.data) // memory.itemsize
        if (offset, shape, strides) == (0, memory.shape, self._cell.strides):
            return ()
        order, dense = memory_order(memory.shape, [self._cell.strides or ()]), dense_strides(memory.shape)
        turned = views.Step(
            "transpose", tuple(memory.shape[k] for k in order), Window(0, tuple(dense[k] for k in order)), tuple(order)
        )
        window = views.Step("window", shape, Window(offset, strides or ()), self._real.flags.writeable)
        return (window,) if order == sorted(order) else (turned, window)

    def __getattribute__(self, name: str) -> Any:
        if name[0] == "_" or self._cell.state is not None:
            return object.__getattribute__(self, name)
        if name == "dtype":
            return as_dtype(self._real.dtype)
        if not callable(getattr(np.ndarray, name)):
            return really(operator.attrgetter(name), (self,), {}, lends=name in ("flat", "data", "ctypes"))
        return functools.partial(_method, self, name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        real = _lent(self) if self._host is not None else self._known(UNTRACED)
        return np.array(real, dtype, copy=copy)

    def _known(self, by: str | None = None) -> Any:
        return super()._known(by) if self._host is None else self._host

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        writes = "out" in keywords or method == "at"
        result = really(getattr(ufunc, method), operands, keywords, writes=writes, lends=writes)
        return super().__array_ufunc__(ufunc, method, *operands, **keywords) if result is NOT_REAL else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = really(function, args, kwargs, writes=True, lends=True)
        return super().__array_function__(function, types, args, kwargs) if result is NOT_REAL else result

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self._real)))

    def __len__(self) -> int:
        return len(self._real)

    def __repr__(self) -> str:
        return super().__repr__() if self._host is None else repr(self._host)

    def __str__(self) -> str:
        return super().__repr__() if self._host is None else str(self._host)

    def __format__(self, spec: str) -> str:
        return super().__format__(spec) if self._host is None else format(self._host, spec)


_BINARY = "add sub mul truediv floordiv mod pow lshift rshift and or xor matmul".split()
for _name in (
    *_BINARY,
    *(f"r{each}" for each in _BINARY),
    *"lt le gt ge eq ne neg pos abs invert getitem copy".split(),
):
    setattr(HostArray, f"__{_name}__", _real_first(f"__{_name}__"))
for _name in (*(f"i{each}" for each in _BINARY), "setitem"):
    setattr(HostArray, f"__{_name}__", _real_first(f"__{_name}__", writes=True))


def _method(x: HostArray, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if name == "resize":
        raise reshaping_error()
    result = really(getattr(np.ndarray, name), (x, *args), kwargs, writes=True, lends=True)
    return object.__getattribute__(x, name)(*map_leaves(unwrapped, args), **kwargs) if result is NOT_REAL else result


def _lent(x: HostArray) -> NDArray[Any]:
    """Inside a loop or a branch, an older array cannot be changed unseen."""
    x._cell.loans.add(loan := _Loan(x._real, context().is_older(x._cell)))
    x._cell._constant, x._cell.is_unset = None, False
    return np.asarray(loan).view(x._real.dtype)


def unwrapped(value: Any) -> Any:
    """The real array inside a `HostArray` that is still real, to be read at once. Any other value stays as it is."""
    return value._real if type(value) is HostArray and value._cell.state is None else value


def _parts(args: Any) -> Iterator[Any]:
    for each in leaves(args):
        yield from (each.start, each.stop, each.step) if type(each) is slice else (each,)


def really(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    writes: bool = False,
    lends: bool = False,
    wraps: bool = True,
) -> Any:
    """Call a library's function on real arrays, unless one is traced. The new arrays that it gives can be written."""
    given = list(_parts((args, kwargs)))
    own = [x for x in given if type(x) is HostArray and x._cell.state is None]
    if sum(issubclass(type(x), Symbolic) for x in given) > len(own):
        return NOT_REAL
    control, reals = context(), {id(x): _lent(x) if lends else x._real for x in own}
    if own:
        args, kwargs = map_leaves(lambda x: reals.get(id(x), x), (tuple(args), kwargs))
    try:
        result = function(*args, **kwargs)
    except ValueError as error:
        if "read-only" in str(error) and any(control.is_older(x._cell) for x in own):
            error.__traceback__ = None  # It would keep the loans.
            return NOT_REAL
        raise
    for x in own if writes and not lends else ():
        x._cell.touch() if x is own[0] else None
    others = [x for x in given if issubclass(type(x), np.ndarray)]

    def wrapped(value: Any) -> Any:
        if type(value) is not np.ndarray:
            return value
        control.real_work += value.size
        for x in own:
            if value is reals[id(x)]:
                return x
            if value.base is not None and np.may_share_memory(value, x._cell.memory):
                return _view_of(x, value)
        return new(value) if wraps and not any(np.may_share_memory(value, x) for x in others) else value

    return (
        map_leaves(wrapped, result) if type(result) in (tuple, list) or hasattr(result, "_fields") else wrapped(result)
    )


def _view_of(x: HostArray, view: NDArray[Any]) -> Any:
    memory = x._cell.memory
    if view.dtype != memory.dtype or any(step % view.itemsize for step in view.strides):
        return _lent(x).view(view.dtype) if view.base is x._real else view
    is_writeable = view.flags.writeable or (
        x._real.flags.writeable and context().is_older(x._cell) and all(view.strides)
    )
    flat = memory.ravel("K").view(np.uint8)
    real = np.ndarray(view.shape, view.dtype, flat, view.ctypes.data - memory.ctypes.data, view.strides)
    real.flags.writeable = is_writeable
    return HostArray(x._cell, real)


def new(value: NDArray[Any]) -> Any:
    try:
        as_dtype(value.dtype)
    except ArgumentError:
        return value
    if not (value.flags.writeable and value.flags.aligned and value.dtype.isnative and value.size):
        return value
    memory = value if value.flags.forc else value.copy("K")
    return HostArray(HostCell(memory), memory)
