"""The kinds of array that calls accept."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from lanewise.runtime.arrays.cupy import CuPy
from lanewise.runtime.arrays.foreign import Exporter
from lanewise.runtime.arrays.host import NumPy
from lanewise.runtime.arrays.jax import Jax
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.arrays.own import OWN, Array
from lanewise.runtime.arrays.pytorch import PyTorch

NUMPY = NumPy()
_BY_TYPE: dict[type, Library | None] = {np.ndarray: NUMPY, Array: OWN}
_EXPORTER = Exporter()


def declare_library(kind: type, library: Library) -> None:
    _BY_TYPE[kind] = library


def library_of(value: Any) -> Library | None:
    """The adapter for `value`, or None if it is not an array."""
    kind = type(value)
    if kind not in _BY_TYPE:
        _BY_TYPE[kind] = _find(value)
    library = _BY_TYPE[kind]
    # This protocol is often an attribute of the instance alone.
    if library is None and "__cuda_array_interface__" in getattr(value, "__dict__", ()) and not isinstance(value, type):
        return _EXPORTER
    return library


def _find(value: Any) -> Library | None:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return PyTorch(torch)
    if isinstance(value, np.generic | type):
        return None
    if isinstance(value, np.ndarray) and not hasattr(value, "mask"):
        return NUMPY
    if isinstance(value, Array):
        return OWN
    # A module that is still being imported lacks its classes, and none of its arrays exist yet.
    cupy, jax = sys.modules.get("cupy"), sys.modules.get("jax")
    if isinstance(value, getattr(cupy, "ndarray", ())):
        return CuPy(cupy)
    if hasattr(jax, "core") and isinstance(value, getattr(jax, "Array", ())):
        return Jax(jax)
    if hasattr(value, "__dlpack__") or hasattr(type(value), "__cuda_array_interface__"):
        return _EXPORTER
    try:
        memoryview(value).release()
    except TypeError:
        return None
    except (ValueError, BufferError):
        pass  # It has the protocol, and reading it will say what is wrong.
    return _EXPORTER
