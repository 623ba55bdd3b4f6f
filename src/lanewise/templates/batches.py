"""For kernels that work on an array's last axes, and take all the others as one batch."""

from __future__ import annotations

from typing import Any

from lanewise import lang as lw


@lw.func
def leading(x: Any, row: Any, trailing: lw.comptime = 1) -> Any:
    """The indices of all but the `trailing` axes of `x`, for their position `row` in row-major order."""
    indices: Any = ()
    for axis in lw.unroll(range(x.ndim - trailing - 1, 0, -1)):
        indices = (row % x.shape[axis], *indices)
        row //= x.shape[axis]
    return (row, *indices)
