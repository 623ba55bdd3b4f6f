"""The fields of NumPy's structured arrays. Each is a strided array, or a copy of one if it is unaligned."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.runtime.arrays.host import NumPy


def is_structured(value: Any) -> bool:
    """It asks for the real type, because a traced array claims to be NumPy's."""
    return issubclass(type(value), np.ndarray | np.void) and value.dtype.names is not None


FIELD = NumPy()
"""It tells a field from any other array."""
