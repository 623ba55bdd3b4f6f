"""The kinds of array that calls accept."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from lanewise.runtime.arrays.host import Exporter, NumPy
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.arrays.own import Array, Own
from lanewise.runtime.arrays.pytorch import PyTorch

NUMPY = NumPy()
_BY_TYPE: dict[type, Library | None] = {np.ndarray: NUMPY, Array: Own()}


def library_of(value: Any) -> Library | None:
    """The adapter for `value`, or None if it is not an array."""
    kind = type(value)
    if kind not in _BY_TYPE:
        _BY_TYPE[kind] = _find(value)
    return _BY_TYPE[kind]


def _find(value: Any) -> Library | None:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return PyTorch(torch)
    if isinstance(value, np.generic | type):
        return None
    if isinstance(value, np.ndarray) and not hasattr(value, "mask"):
        return NUMPY
    if hasattr(value, "__dlpack__"):
        return Exporter()
    try:
        memoryview(value).release()
    except TypeError:
        return None
    except (ValueError, BufferError):
        pass  # It has the protocol, and reading it will say what is wrong.
    return Exporter()
