"""`lw.asarray`: another library's array, or host data, as a `lw.Array`."""

from __future__ import annotations

import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.backends.interface import HOST, Device, View
from lanewise.errors import ArgumentError, BackendError
from lanewise.runtime import backends
from lanewise.runtime.arrays import library_of
from lanewise.runtime.arrays.host import Converted, view_of_numpy
from lanewise.runtime.arrays.own import Array, device_of, placed


class _Borrowed:
    """Another library's device memory, which goes back only when queued kernels are done with it."""

    def __init__(self, keeper: Any, device: Device) -> None:
        self._keeper, self._device, self._backend = keeper, device, backends.owner_of(device)
        self._is_exported = False

    def mark_exported(self) -> None:
        self._is_exported = True

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if is_finalizing() or not hasattr(self, "_backend"):
            return
        with suppress(BackendError):  # After a fork or a fault, nothing is running.
            if self._is_exported:
                self._backend.synchronize(self._device)
            else:
                self._backend.finish(0, self._device)


def asarray(x: Any, backend: str | None = None) -> Array:
    """Any array, or a list of numbers, as a `lw.Array` that shares its memory.

    It is copied only to reach another backend's memory, or if byte-swapped or unaligned.

    >>> lw.asarray(np.ones(4, np.float32), backend="cpu").dtype
    f32
    """
    array = x if isinstance(x, Array) else Array(_view_of(x))
    view = array._view
    stays = isinstance(x, Array) or view.device != HOST
    if (backend is None and stays) or view.device.kind == (device := device_of(backend)).kind:
        return array
    return placed(array.numpy(), device)


def _view_of(x: Any) -> View:
    if (library := library_of(x)) is None:
        try:
            view = view_of_numpy(np.asarray(x), "x")
        except ArgumentError:
            raise
        except (TypeError, ValueError, RuntimeError) as error:
            raise ArgumentError(f"`x` is not an array: {error}", "pass an array or a list of numbers.") from None
    else:
        view = library.view(x, "x")
        view = replace(view, owner=library.keeper(view))
        if view.device != HOST:
            backends.owner_of(view.device).wait_for(0, library.stream(view.device), view.device)
            return replace(view, owner=_Borrowed(view.owner, view.device))
    return view_of_numpy(view.owner.copy, "x") if isinstance(view.owner, Converted) else view
