"""Elements as unsigned integers in the same order, which is all that the sorting kernels compare.

The kernels get their arrays' bits as unsigned integers, so that moving an element never changes a NaN.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.ir import DType, types

_UNSIGNED = {dtype.itemsize: dtype for dtype in (types.u8, types.u16, types.u32, types.u64)}


class Order(NamedTuple):
    """What an array's bits stand for, and which way they are sorted."""

    dtype: DType
    descending: bool = False

    @property
    def storage(self) -> DType:
        return _UNSIGNED[self.dtype.itemsize]

    @property
    def key(self) -> DType:
        return types.u64 if self.dtype.itemsize == 8 else types.u32

    @property
    def top(self) -> int:
        """The greatest magnitude that is not a NaN."""
        return self.dtype.format.top


@lw.func
def key_of(bits: Any, order: Any) -> Any:
    """Both zeros have one key, and every NaN has the greatest. A key is no wider than its element."""
    key = order.key(bits)
    sign, greatest = order.key(1 << order.storage.bits - 1), order.key(order.storage.max)
    if order.dtype is types.bool_:  # Any byte but 0 is true.
        key = min(key, order.key(1))
    elif order.dtype.is_float:
        # A `select` on the sign may become a branch in scalar code, and half of those would be mispredicted.
        magnitude, negative = key & ~sign, -(key >> order.storage.bits - 1)
        key = lw.select(magnitude > order.top, greatest, sign + (magnitude ^ negative) - negative)
    elif order.dtype.is_signed:
        key ^= sign
    return key ^ greatest if order.descending else key
