"""JAX arrays, which are read and never written. This is used only once the caller has imported JAX."""

from __future__ import annotations

import sys
from dataclasses import replace
from importlib import import_module
from typing import Any

from lanewise.backends.interface import HOST, Device, View
from lanewise.errors import ArgumentError
from lanewise.ir import DType
from lanewise.ir.types import i32, u32
from lanewise.runtime.arrays.foreign import Exporter
from lanewise.runtime.arrays.own import OWN, OwnArray


class IsTracer(ArgumentError):
    """A function of arrays catches this, and joins JAX's trace."""


def is_tracer(value: Any) -> bool:
    return isinstance(value, getattr(getattr(sys.modules.get("jax"), "core", None), "Tracer", ()))


class Jax(Exporter):
    """A result is a `lw.Array` while kernels write it, and then JAX takes over its memory."""

    precedence = 3
    is_immutable = True

    def __init__(self, jax: Any) -> None:
        self.jax = jax

    def _view(self, array: Any, name: str) -> View:
        if isinstance(array, self.jax.core.Tracer):
            raise IsTracer(
                f"`{name}` is being traced by jax.jit, jax.grad or jax.vmap, so it has no memory.",
                "pass it to a @lw.fuse function. A kernel can be launched there, to write a `.copy()` or a new array.",
            )
        if (count := len(array.sharding.device_set)) > 1:
            raise ArgumentError(
                f"`{name}` is sharded over {count} devices.",
                f"pass the `.data` of each of `{name}.addressable_shards`, or gather it with `jax.device_put`.",
            )
        return replace(super()._view(array.block_until_ready(), name), writable=False)

    def empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType, device: Device) -> Any:
        return OWN.empty(shape, strides, dtype, device)

    def finish(self, array: Any) -> Any:
        if not isinstance(array, OwnArray):
            return array
        # JAX's own operations want the last axis fastest, and plain strides on axes of one element.
        dense = array.contiguous().reshape(array.shape)
        dense = dense if OWN.view(dense, "result").writable else OwnArray.copy(dense)
        if dense.dtype.is_integer and dense.dtype.bits == 64 and dense.size and not self.jax.config.jax_enable_x64:
            self._require_32_bits(dense)
        return self.jax.numpy.from_dlpack(dense)

    def _require_32_bits(self, result: OwnArray) -> None:
        """JAX is about to narrow it, and would wrap what does not fit."""
        if result.device == str(HOST):
            extremes = int(result.numpy().min()), int(result.numpy().max())
        else:
            enable_x64 = (self.jax if hasattr(self.jax, "enable_x64") else import_module("jax.experimental")).enable_x64
            with enable_x64(True):
                wide = self.jax.numpy.from_dlpack(result)
                extremes = int(wide.min()), int(wide.max())
        narrow = i32 if result.dtype.is_signed else u32
        for value in extremes:
            if not narrow.min <= value <= narrow.max:
                raise ArgumentError(
                    f"A result holds {value}, which JAX would narrow to {narrow}.",
                    'call `jax.config.update("jax_enable_x64", True)`, or pass the arrays through `lw.asarray`.',
                )
