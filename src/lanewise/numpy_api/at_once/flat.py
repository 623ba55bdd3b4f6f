"""`x.flat` for a `lw.Array`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

from lanewise.errors import ArgumentError


class Flat:
    """The elements in row-major order, whatever the strides."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __len__(self) -> int:
        return int(self._array.size)

    def __iter__(self) -> Iterator[Any]:
        yield from self.copy()

    def __getitem__(self, key: Any) -> Any:
        return self._array.reshape(-1)[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        flat = self._array.reshape(-1)
        flat[key] = value
        if flat._view.owner is not self._array._view.owner:  # The strides made it a copy.
            self._array[...] = flat.reshape(self._array.shape)

    def copy(self) -> Any:
        return self._array.copy().reshape(-1)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ArgumentError("A lw.Array's `.flat` can only be indexed or looped over.", "use `.ravel()`.")

    __array__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
