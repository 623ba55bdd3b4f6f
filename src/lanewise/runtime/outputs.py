"""The results of an array function: fresh arrays, or the caller's `out=`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.backends.interface import View
from lanewise.errors import ArgumentError
from lanewise.ir import DType
from lanewise.runtime import layout
from lanewise.runtime.arguments import Arguments
from lanewise.runtime.arrays import library_of
from lanewise.runtime.arrays.host import Converted
from lanewise.runtime.launch import require_writable


def _share_memory(first: View, second: View) -> bool:
    """Whether the caller's arrays overlap, which their converted copies would hide."""
    a, b = (view.owner.original.owner if isinstance(view.owner, Converted) else None for view in (first, second))
    if a is None and b is None:
        return layout.may_overlap(first, second)
    return layout.arrays_may_overlap(first.to_numpy() if a is None else a, second.to_numpy() if b is None else b)


class Outputs:
    """Checks `out` and adds it to `arguments`. An `out` that cannot be written in place gets a stand-in."""

    def __init__(self, function: str, arguments: Arguments, out: Any, dtypes: Sequence[DType]) -> None:
        self._arguments, self._dtypes = arguments, dtypes
        self._arrays = () if out is None else out if isinstance(out, tuple) else (out,)
        self._fresh: dict[int, Any] = {}
        self.given: list[View] = []
        if out is not None and len(self._arrays) != len(dtypes):
            raise ArgumentError(
                f"`out` has {len(self._arrays)} arrays, but `{function}` gives {len(dtypes)}.",
                "pass an array for each result, in a tuple if there are several.",
            )
        for array, dtype in zip(self._arrays, dtypes, strict=False):
            if (library := library_of(array)) is None:
                raise ArgumentError(f"`out` is of type {type(array).__name__}.", "pass an array, or leave it out.")
            view = arguments.add_array("out", array, library)
            if view.dtype is not dtype:
                raise ArgumentError(
                    f"`out` has dtype {view.dtype}, but `{function}` gives {dtype} for these arguments.",
                    f"pass an `out` of dtype {dtype}.",
                )
            require_writable(view.owner.original if isinstance(view.owner, Converted) else view, "out")
            if any(_share_memory(view, other) for other in self.given):
                raise ArgumentError("Two arrays of `out` share memory.", "pass separate arrays.")
            self.given.append(view)

    def target(
        self, k: int, shape: tuple[int, ...], order: Sequence[int] | None, is_safe: Callable[[View], bool]
    ) -> View:
        """Where kernels write result `k`. A fresh array has its axes in `order`."""
        if self.given:
            view = self.given[k]
            if view.shape != shape:
                raise ArgumentError(
                    f"`out` has shape {view.shape}, but the result has shape {shape}.",
                    "pass an `out` of that shape.",
                )
            if not isinstance(view.owner, Converted) and is_safe(view):
                return view
        library, strides = self._arguments.library, layout.dense_strides(shape, order)
        self._fresh[k] = library.empty(shape, strides, self._dtypes[k], self._arguments.device)
        return library.view(self._fresh[k], "out")

    def finish(self, copy: Callable[[Any, Any], Any]) -> tuple[Any, ...]:
        """The arrays to return, once `copy(source, target)` has brought each stand-in's elements home."""
        for k, array in enumerate(self._arrays):
            if isinstance(self.given[k].owner, Converted):
                stand_in = self._arguments.library.view(self._fresh[k], "out")
                np.asarray(array)[...] = stand_in.to_numpy().view(stand_in.dtype.numpy)
            elif k in self._fresh:
                copy(self._fresh[k], array)
            self._arguments.arrays[k - len(self._arrays)][0].mark_written(array)
        return self._arrays or tuple(self._fresh[k] for k in range(len(self._dtypes)))
