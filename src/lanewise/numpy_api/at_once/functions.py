"""NumPy's functions, and the methods and attributes of its arrays, for a `lw.Array`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.backends.interface import Device, View
from lanewise.graph.trace.operands import graph_of
from lanewise.numpy_api.array import TracedArray
from lanewise.numpy_api.at_once import selections
from lanewise.numpy_api.at_once.calls import perform
from lanewise.numpy_api.at_once.flat import Flat
from lanewise.numpy_api.at_once.indexing import assign
from lanewise.numpy_api.functions import as_numpy_means
from lanewise.runtime.arrays import geometry
from lanewise.runtime.arrays.own import is_scalar, read_only

_ON_OPERANDS = frozenset({"where", "clip", "full_like", "copyto"})
"""The functions and methods that are not ufuncs, and whose positional integers are data all the same."""


def call(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], device: Device) -> Any:
    if function in (np.real, np.imag):
        return getattr(args[0] if args else kwargs["val"], function.__name__)
    if (waiting := selections.FUNCTIONS.get(function)) is not None and graph_of((args, kwargs)) is None:
        if (result := waiting(*args, **kwargs)) is not NotImplemented:
            return result
    return perform(function, args, kwargs, device, function.__name__ in _ON_OPERANDS)


def attribute(array: Any, name: str) -> Any:
    """One that NumPy's arrays have. `NotImplemented` if it is data that a traced array lacks."""
    if name == "nonzero":
        return functools.partial(np.nonzero, array)
    if name == "flat":
        return Flat(array)
    if callable(getattr(np.ndarray, name)):
        return functools.partial(_call_method, name, array)
    if not hasattr(TracedArray, name):
        return NotImplemented
    return perform(_member(name, is_called=False), (array,), {}, array._view.device, False)


def reinterpreted(view: View, dtype: Any) -> View:
    return geometry.reinterpreted(view, as_numpy_means(dtype))


def _call_method(name: str, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    if name == "fill" and len(args) == 1 and not kwargs and np.isscalar(args[0]):
        return assign(array, ..., args[0])
    result = perform(_member(name, is_called=True), (array, *args), kwargs, array._view.device, name in _ON_OPERANDS)
    stays_scalar = is_scalar(array) and getattr(result, "shape", None) == () and "out" not in kwargs
    return read_only(result) if stays_scalar else result


@functools.cache
def _member(name: str, is_called: bool) -> Callable[..., Any]:
    def use(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        found = getattr(array, name)
        return found(*args, **kwargs) if is_called else found

    use.__name__ = name
    return use
