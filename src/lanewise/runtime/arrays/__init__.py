"""The kinds of array that calls accept."""

from __future__ import annotations

import contextlib
import sys
import weakref
from typing import Any

import numpy as np

from lanewise.runtime.arrays import pytorch
from lanewise.runtime.arrays.cupy import CuPy
from lanewise.runtime.arrays.foreign import Exporter
from lanewise.runtime.arrays.host import NumPy
from lanewise.runtime.arrays.jax import Jax
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.arrays.meanings import NUMPY_HOOKS, Refused, overrides, refuse_attachments
from lanewise.runtime.arrays.own import OWN, OwnArray

NUMPY = NumPy()
_BY_TYPE: dict[type, Library | None] = {np.ndarray: NUMPY, **dict.fromkeys((int, float, bool, str, tuple, type(None)))}
_NOT_ARRAYS: weakref.WeakSet[type] = weakref.WeakSet()
_EXPORTER = Exporter()


def declare_library(kind: type, library: Library | None) -> None:
    _BY_TYPE[kind] = library


def library_of(value: Any) -> Library | None:
    """The adapter for `value`, or None if it is not an array."""
    kind = type(value)
    if (library := _BY_TYPE.get(kind)) is None and kind not in _BY_TYPE and kind not in _NOT_ARRAYS:
        if (library := _find(value)) is None:
            _NOT_ARRAYS.add(kind)
        else:
            _BY_TYPE[kind] = library
    # This protocol is often an attribute of the instance alone.
    if library is None and "__cuda_array_interface__" in getattr(value, "__dict__", ()) and not isinstance(value, type):
        return _EXPORTER
    return library


def _find(value: Any) -> Library | None:
    kind, torch = type(value), sys.modules.get("torch")
    if torch is not None and (library := pytorch.library_for(torch, kind)) is not None:
        return library
    if isinstance(value, np.generic | type):
        return None
    if isinstance(value, np.ndarray):
        return Refused(NUMPY) if overrides(kind, np.memmap, np.recarray) else NUMPY
    if isinstance(value, OwnArray):
        return OWN
    if str(kind.__module__).startswith("lanewise."):
        return None
    # A module that is still being imported lacks its classes, and none of its arrays exist yet.
    cupy, jax = sys.modules.get("cupy"), sys.modules.get("jax")
    if cupy is not None and isinstance(value, getattr(cupy, "ndarray", ())):
        return Refused(CuPy(cupy)) if overrides(kind, cupy.ndarray) else CuPy(cupy)
    if hasattr(jax, "core") and isinstance(value, getattr(jax, "Array", ())):
        return Jax(jax)
    exports = hasattr(kind, "__dlpack__") or hasattr(kind, "__cuda_array_interface__") or _is_buffer(value)
    if any(getattr(kind, hook, None) is not None for hook in NUMPY_HOOKS):
        return Refused(_EXPORTER if exports else None)
    if exports:
        return _EXPORTER
    with contextlib.suppress(LookupError):  # As from a dict whose items are its attributes.
        if hasattr(value, "__dlpack__"):  # A wrapper that hands on what it does not know.
            return Refused(_EXPORTER) if overrides(kind, object) else _EXPORTER
    # What can be hashed may be meant as a compile-time value.
    return Refused() if hasattr(kind, "__array__") and kind.__hash__ is None else None


def _is_buffer(value: Any) -> bool:
    try:
        memoryview(value).release()
    except TypeError:
        return False
    except (ValueError, BufferError):
        pass  # It has the protocol, and reading it will say what is wrong.
    return True


def refuse_items(name: str, items: list[Any] | tuple[Any, ...]) -> None:
    """NumPy drops the units and masks of the arrays in a list that it stacks."""
    if not {int, float, bool}.issuperset(map(type, items)):
        for item in items:
            if isinstance(item, list | tuple):
                refuse_items(name, item)
            elif library_of(item) is not None:
                refuse_attachments(item, f"{name}[...]")
