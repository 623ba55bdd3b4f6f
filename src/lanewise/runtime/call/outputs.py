"""The `out=` of an array function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lanewise.backends import layout
from lanewise.backends.interface import View
from lanewise.errors import ArgumentError
from lanewise.runtime.arrays import library_of
from lanewise.runtime.arrays.host import Converted
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.kernels.specialization import require_writable


def _share_memory(first: View, second: View) -> bool:
    """Whether the caller's arrays overlap, which their converted copies would hide."""
    a, b = (view.owner.original.owner if isinstance(view.owner, Converted) else None for view in (first, second))
    if a is None and b is None:
        return layout.may_overlap(first, second)
    return layout.arrays_may_overlap(first.to_numpy() if a is None else a, second.to_numpy() if b is None else b)


class Outputs:
    """Checks that `out` can be written, and adds it to `arguments`."""

    def __init__(self, arguments: Arguments, out: Any) -> None:
        self._arguments = arguments
        self._arrays: list[tuple[Library, Any]] = []
        self.views: list[View] = []
        for array in () if out is None else out if isinstance(out, tuple) else (out,):
            if (library := library_of(array)) is None:
                raise ArgumentError(f"`out` is of type {type(array).__name__}.", "pass an array, or leave it out.")
            view = arguments.add_array("out", array, library)
            require_writable(view.owner.original if isinstance(view.owner, Converted) else view, "out")
            if any(_share_memory(view, other) for other in self.views):
                raise ArgumentError("Two arrays of `out` share memory.", "pass separate arrays.")
            self.views.append(view)
            self._arrays.append((library, array))

    def fill(self, k: int, result: Any, copy: Callable[[Any, Any], Any]) -> None:
        """Bring home a result that could not be written in place. `copy` takes a source and then a target."""
        if isinstance(target := self.views[k].owner, Converted):
            source = self._arguments.library.view(result, "out")
            target.write(source.to_numpy().view(source.dtype.numpy))
        else:
            copy(result, self._arrays[k][1])

    def finish(self) -> list[Any]:
        """The caller's arrays, once they are written."""
        for library, array in self._arrays:
            library.mark_written(array)
        return [array for _, array in self._arrays]
