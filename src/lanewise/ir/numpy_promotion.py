"""NumPy's promotion, extended to the floats that it lacks as ml_dtypes extends it, without importing that."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from lanewise.ir.types import FLOAT8S, ML_DTYPES, DType, as_dtype, bf16, f16, f32


class NumPyPromotion:
    """Among some operands, a float that NumPy lacks promotes as f16 does.

    Two different narrow floats give f32, except that bf16 takes in the 8-bit ones.
    """

    def __init__(self, operands: Iterable[DType]) -> None:
        narrow = {each for each in operands if each.is_float and each.is_narrow}
        narrow -= set(FLOAT8S) if bf16 in narrow else set()
        self._stand_in = f32 if len(narrow) > 1 else f16
        self._half = narrow.pop() if len(narrow) == 1 else f16

    def to_numpy(self, operand: DType) -> np.dtype[Any]:
        """What to ask NumPy about."""
        return (self._stand_in if operand in ML_DTYPES else operand).numpy

    def from_numpy(self, answer: np.dtype[Any]) -> DType:
        """What NumPy's answer stands for."""
        dtype = as_dtype(answer)
        return self._half if dtype is f16 else dtype


def promoted(*operands: DType) -> DType:
    """As `np.result_type`."""
    promotion = NumPyPromotion(operands)
    return promotion.from_numpy(np.result_type(*map(promotion.to_numpy, operands)))
