"""Small NumPy arrays that a kernel captures. Their elements become constants of its code."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise.ir import Buffer, Instr
from lanewise.ir.nodes import is_flat
from lanewise.ir.types import BY_NUMPY_NAME, bool_
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.sizes import SHORT
from lanewise.lang.values import ArrayValue
from lanewise.lang.views import as_view

MOST_ELEMENTS = 1024
"""A read at a run-time index chooses among them all."""


def captured_array(what: str) -> Fault:
    fix = f"pass it as an argument. Only a NumPy array of up to {MOST_ELEMENTS:,} numbers can be captured, to be read."
    return Fault("captured-array", f"{what} is an array from outside the kernel.", fix)


def constant_array(ctx: Context, array: Any, name: str) -> ArrayValue:
    """It passes for a local array, so that views of it work, until a load of it is emitted."""
    dtype = BY_NUMPY_NAME[array.dtype.name]
    numbers = np.stack([array.real, array.imag], -1) if dtype.is_complex else array.copy()
    buffer = Buffer(name, dtype.part, numbers.ndim, "read", "local", numbers.shape)
    ctx.tables[buffer] = partial(_load, ctx, numbers)
    return ArrayValue(buffer, is_complex=dtype.is_complex)


def _load(ctx: Context, numbers: Any, access: Instr) -> Instr:
    if access.op not in ("load", "load_or"):
        raise captured_array(f"`{access.ref.name}`, which is used as memory here,")
    table, dtype = numbers.reshape(-1) if is_flat(access) else numbers, access.type
    indices, wide = access.args[: table.ndim], dtype if dtype is bool_ else dtype.widened
    if access.op == "load":
        for where, extent in zip(indices, table.shape, strict=True):
            if where.op != "const" or not 0 <= where.constant < extent:
                ctx.require_index(where, ctx.const(extent), f"`{access.ref.name}`")
    fill = ctx.cast(access.args[-1], wide) if access.op == "load_or" else ctx.const(0, wide)
    is_at = functools.cache(lambda where, k: ctx.op("eq", where, ctx.const(k)))

    def chosen(part: Any, indices: Sequence[Instr]) -> Instr:
        if not indices:
            return ctx.const(float(part) if dtype.is_float else int(part), wide)
        where, result = indices[0], fill
        if where.op == "const":
            return chosen(part[where.constant], indices[1:]) if 0 <= where.constant < len(part) else fill
        for k, row in enumerate(part):
            if (choice := chosen(row, indices[1:])) is not fill:
                result = ctx.op("select", is_at(where, k), choice, result)
        return result

    return ctx.cast(chosen(table, indices), dtype)


def watch(ctx: Context, array: Any, name: str) -> None:
    if array.size > MOST_ELEMENTS:
        raise captured_array(f"`{name}`")
    ctx.captures.watch((id(array), "elements"), partial(_contents, array))
    ctx.captures.arrays[id(array)] = array


def capture(ctx: Context, array: Any, name: str) -> Any:
    if type(array) is not np.ndarray or array.dtype.name not in BY_NUMPY_NAME:
        raise captured_array(f"`{name}`")
    watch(ctx, array, name)
    whole = ctx.made_once(lambda array: constant_array(ctx, array, name), array, "constant")
    is_short = array.ndim in (1, 2) and 0 < min(array.shape) <= max(array.shape) <= SHORT and not whole.is_complex
    return as_view(ctx, whole) if is_short else whole  # A view acts as a vector or a matrix too.


def _contents(array: Any) -> bytes:
    contents: bytes = f"{array.dtype.str}{array.dtype.names}{array.shape}".encode() + array.tobytes()
    return contents
