"""A call's arguments as run-time values and a *form*, which has all the rest. Calls of one form share their traces."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise.backends.interface import HOST, Device
from lanewise.errors import ArgumentError
from lanewise.numpy_api.at_once.operation import Lacking
from lanewise.numpy_api.state.purity import is_plain
from lanewise.runtime.arrays import NUMPY, library_of
from lanewise.runtime.arrays.adoption import asarray
from lanewise.runtime.arrays.own import OWN, placed, read_only
from lanewise.runtime.call.arguments import as_array, scalar_type
from lanewise.runtime.call.signature import Symbolic

SLOT = None
"""The form of a run-time value. Any other is a tuple that starts with a type."""
_MOST_FIXED_ITEMS = 64
"""A longer list is data, and not a list of axes, sizes or cuts."""
_MOST_FIXED_BYTES = 1 << 16
_SIMPLE = frozenset({int, bool, str, type(None), type(...)})


class Splitter:
    """With `sees_numbers`, floats and NumPy's arrays are part of the form."""

    def __init__(self, device: Device, sees_numbers: bool) -> None:
        self._device, self._sees_numbers = device, sees_numbers
        self.values: list[Any] = []

    def operand(self, value: Any, integers: range | None) -> Any:
        """The form of a whole argument. `integers` are those that may be run-time values, if any may."""
        kind = type(value)
        if kind is OWN.wrap or kind in _SIMPLE or self._sees_numbers:
            is_run_time = kind is int and integers is not None and value in integers
        else:
            dtype = None if isinstance(value, Symbolic) else scalar_type(value)
            is_run_time = dtype is not None and (integers is not None or dtype.kind not in "biu")
        if not is_run_time:
            return self.form(value)
        self.values.append(value)
        return SLOT

    def form(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SIMPLE:
            return kind, value
        if kind is OWN.wrap:
            self.values.append(on_device(value, self._device))
            return SLOT
        if kind is list and len(value) > _MOST_FIXED_ITEMS and library_of(value[0]) is None:
            return self.form(as_array("operand", value))
        if kind is slice:
            return slice, *map(self.form, (value.start, value.stop, value.step))
        if isinstance(value, tuple | list):
            return list if isinstance(value, list) else tuple, *map(self.form, value)
        if (library := library_of(value)) is None or kind is bytes:
            if not (is_plain(value) or isinstance(value, type)):
                raise Lacking(f"It takes no argument of type {kind.__name__}.", "pass an array or a number.")
            return object, value, kind, repr(value)  # That tells 0.0 from -0.0.
        if library is NUMPY and self._sees_numbers and value.nbytes <= _MOST_FIXED_BYTES:
            NUMPY.view(value, "operand")  # It refuses what is not plain numbers.
            return np.ndarray, value.tobytes(), value.dtype, value.shape
        self.values.append(on_device(value, self._device))
        return SLOT


def on_device(array: Any, device: Device) -> Any:
    """NumPy's arrays are copied there, as a fused function copies those that it captures."""
    if type(array) is OWN.wrap:
        if array._view.device != device:
            raise ArgumentError(
                f"One array is on {device}, but another is on {array.device}.",
                f'move one of them, as with `.to("{device.kind}")`.',
            )
    elif device != HOST and library_of(array) is NUMPY:
        return read_only(placed(asarray(array, "cpu").numpy(), device))
    return array


def filled(form: Any, values: Iterator[Any]) -> Any:
    """The argument of this form, with the next of `values` in each slot."""
    if form is SLOT:
        return next(values)
    kind, *rest = form
    if kind is np.ndarray:
        return np.frombuffer(rest[0], rest[1]).reshape(rest[2])
    if kind not in (tuple, list, slice):
        return rest[0]
    items = [filled(each, values) for each in rest]
    return slice(*items) if kind is slice else kind(items)
