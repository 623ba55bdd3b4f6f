"""The checks that routines make of their arguments."""

from __future__ import annotations

from numbers import Integral
from typing import Any

from lanewise.errors import ArgumentError
from lanewise.ir import DType
from lanewise.ir.types import f64
from lanewise.ops.common.refusals import not_an_array, not_integers
from lanewise.runtime.call.workspace import WorkArray, Workspace


def array(work: Workspace, name: str, value: Any, *, ndim: int | None = None, has_axes: bool = False) -> WorkArray:
    if not isinstance(value, WorkArray):
        raise not_an_array(work.name, name, value)
    if (ndim is not None and value.ndim != ndim) or (has_axes and not value.ndim):
        raise ArgumentError(
            f"The argument `{name}` of {work.name} has shape {value.shape}.",
            f"pass a {ndim}-D array." if ndim else "pass an array with at least one axis.",
        )
    return value


def unless_empty_list(work: Workspace, x: WorkArray, dtype: DType) -> WorkArray:
    """NumPy makes f64 of `[]`, which should pass for an empty array of any `dtype`."""
    return work.empty(x.shape, dtype) if not x.size and x.dtype is f64 else x


def integers(work: Workspace, name: str, value: Any, *, ndim: int | None = None) -> WorkArray:
    x = unless_empty_list(work, array(work, name, value, ndim=ndim), work.long)
    if not x.dtype.is_integer:
        raise not_integers(work.name, name, x.dtype)
    return x


def count(work: Workspace, name: str, value: Any) -> int:
    if not isinstance(value, Integral) or int(value) < 0:
        raise ArgumentError(
            f"The argument `{name}` of {work.name} is {value!r:.60}.", "pass an integer that is not negative."
        )
    return int(value)


def total_type(work: Workspace, dtype: DType) -> DType:
    """The type of NumPy's sums."""
    if dtype.is_float or dtype.bits == 64:
        return dtype
    return work.long.unsigned if dtype.kind == "u" else work.long
