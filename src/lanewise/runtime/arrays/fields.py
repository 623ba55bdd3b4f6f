"""The fields of NumPy's structured arrays. Each is a strided array, or a copy of one if it is unaligned."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.backends.interface import View
from lanewise.runtime.arrays.host import Converted, NumPy


def is_structured(value: Any) -> bool:
    """It asks for the real type, because a traced array claims to be NumPy's."""
    return issubclass(type(value), np.ndarray | np.void) and value.dtype.names is not None


class Field(NumPy):
    """Unlike another unaligned array, a field may be written. Its copy is then brought back, and only its own bytes."""

    def view(self, array: Any, name: str) -> View:
        view = super().view(array, name)
        return replace(view, writable=array.flags.writeable) if isinstance(view.owner, Converted) else view


FIELD = Field()
