"""How values travel between JAX and a trace."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from lanewise.errors import ArgumentError
from lanewise.ir import DType
from lanewise.ir.types import as_dtype, c64, c128, f32, f64, i32, i64, u32, u64
from lanewise.runtime.arrays import declare_library, library_of
from lanewise.runtime.arrays.jax import Jax
from lanewise.runtime.call.trees import flatten, leaves, unflatten

NARROWED = {f64: f32, i64: i32, u64: u32, c128: c64}


@dataclass(frozen=True, eq=False)
class Held:
    """A JAX array, as a trace sees it. Without `value`, it may outlive the transform that made it."""

    shape: tuple[int, ...]
    dtype: DType
    value: Any = None
    is_number: bool = False
    """Whether it stands for a Python number, as an argument of `jax.jit` may."""
    __dlpack__ = None  # A parameter that is `lw.comptime` tells arrays by this.


class _HeldArrays(Jax):
    def class_of(self, array: Any) -> type:
        return jax.Array  # type: ignore[no-any-return]


declare_library(Held, _HeldArrays(jax))


def is_wide(dtype: DType) -> bool:
    """Whether JAX has no such type just now. Such an array travels as 32-bit words, on one more axis."""
    return dtype in NARROWED.keys() and not jax.config.jax_enable_x64


def abstract(shape: Sequence[int], dtype: DType) -> jax.ShapeDtypeStruct:
    if is_wide(dtype):
        return jax.ShapeDtypeStruct((*shape, dtype.itemsize // 4), np.uint32)
    return jax.ShapeDtypeStruct(tuple(shape), dtype.numpy)


def carried(host: NDArray[Any], dtype: DType) -> NDArray[Any]:
    kind = abstract(host.shape, dtype)
    return np.reshape(np.ascontiguousarray(host).reshape(-1).view(kind.dtype), kind.shape)


def held(values: Any) -> Any:
    """With a `Held` for each JAX array.

    A weakly typed scalar is what JAX makes of a Python number. A float stays an array only if there is no other.
    """
    arrays = flatten(values, jax.Array)
    has_arrays = any(library_of(x) and not _is_weak(x) for x in leaves(values))

    def one(x: Any) -> Held:
        if not isinstance(x.dtype, np.dtype):
            raise ArgumentError(f"An argument has dtype {x.dtype}.", "pass `jax.random.key_data(key)` for a key.")
        is_number = _is_weak(x) and (x.dtype.kind != "f" or has_arrays)
        return Held(x.shape, as_dtype(x.dtype), x, is_number and x.dtype.kind != "c")

    return unflatten(values, arrays, map(one, arrays.values()))


def _is_weak(x: Any) -> bool:
    return isinstance(x, jax.core.Tracer) and not x.shape and bool(jax.typeof(x).weak_type)


def blank(values: Any) -> Any:
    found = flatten(values, Held)
    return unflatten(values, found, [replace(x, value=None) for x in found.values()])
