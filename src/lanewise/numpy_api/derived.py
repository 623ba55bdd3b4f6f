"""The views that strides cannot express: a row at a computed index, a diagonal, and `.flat`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lanewise.errors import ArgumentError
from lanewise.graph.primitives.views import Step
from lanewise.graph.trace.operands import read
from lanewise.graph.trace.traced import Traced
from lanewise.numpy_api import array as handles
from lanewise.numpy_api import index_arrays
from lanewise.numpy_api.cells import Change, Lens
from lanewise.numpy_api.functions import values
from lanewise.runtime.call.trees import map_leaves


class Derived(Lens):
    """It picks from an array's value, and writes to that array at `key`."""

    def __init__(
        self, source: handles.TracedArray, pick: Callable[[Traced], Traced], key: Any, now: Traced | None
    ) -> None:
        super().__init__(source._cell, None)
        self._source, self._pick, self._key, whole = source, pick, key, read(source)
        self._last = whole.node, pick(whole) if now is None else now

    def read(self) -> Traced:
        if (whole := read(self._source)).node is not self._last[0]:
            self._last = whole.node, self._pick(whole)
        return self._last[1]

    def write(self, steps: Sequence[Step], change: Change, is_recorded: bool) -> None:
        self._source[self._key] = change(self.read(), steps)

    @staticmethod
    def is_view(array: handles.TracedArray, source: handles.TracedArray, items: tuple[Any, ...]) -> bool:
        """Whether it is `source[items]`, which Python assigns to itself after `source[items] += v`."""
        cell = array._cell
        if array._steps or not isinstance(cell, Derived) or cell._source is not source or cell._key is None:
            return False
        names = ([id(each.node if type(each) is Traced else each) for each in key] for key in (cell._key, items))
        return next(names) == next(names)


class Flat:
    """`x.flat`: the elements in row-major order, whatever the strides."""

    def __init__(self, array: handles.TracedArray) -> None:
        self._array = array

    def __len__(self) -> int:
        return self._array.size

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return self.copy()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if (items := index_arrays.items_of(key)) is not None:
            index_arrays.assign(self._array, items, value, within=lambda x: x.reshape(-1))
            return
        whole = read(self._array)
        view, new = whole.reshape(-1)[key], values.converted(map_leaves(read, value), whole.dtype)
        self._array._write_part(whole, view, values.assigned(view, new.reshape(-1)))

    def copy(self) -> Any:
        return self._array.reshape(-1).copy()

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise ArgumentError("A traced array's `.flat` can only be indexed or looped over.", "use `.ravel()`.")

    __array__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
