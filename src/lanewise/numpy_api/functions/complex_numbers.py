"""The parts and the angle of a complex number. The ufuncs that take one are in `graph/trace/complex_operators.py`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.graph.model.axes import as_flag
from lanewise.graph.trace.operators import compute
from lanewise.graph.trace.traced import Traced
from lanewise.numpy_api import complex_parts, operations
from lanewise.numpy_api.functions.registry import Family, Form
from lanewise.numpy_api.functions.values import array_of

stands_for = Family("Complex numbers")


def _part(val: Any, k: int) -> Any:
    return complex_parts.part_of(operations.as_array(val) if isinstance(val, tuple | list) else val, k)


stands_for(np.real, form=Form.HANDLES)(lambda val: _part(val, 0))
stands_for(np.imag, form=Form.HANDLES)(lambda val: _part(val, 1))
stands_for(np.iscomplex, form=Form.MAP)(lambda x: array_of(x).imag != 0)
stands_for(np.isreal, form=Form.MAP)(lambda x: array_of(x).imag == 0)
stands_for(np.iscomplexobj)(lambda x: array_of(x).dtype.is_complex)
stands_for(np.isrealobj)(lambda x: not array_of(x).dtype.is_complex)


@stands_for(np.angle, form=Form.MAP)
def _angle(z: Any, deg: Any = False) -> Traced:
    value = array_of(z)
    radians = compute(np.arctan2, value.imag if value.dtype.is_complex else 0, value.real)
    return radians * (180 / math.pi) if as_flag(deg, "`deg`") else radians
