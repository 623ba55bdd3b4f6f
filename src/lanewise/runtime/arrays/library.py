"""What the runtime asks of a kind of array."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from lanewise.backends.interface import Device, View
from lanewise.errors import ArgumentError
from lanewise.ir import DType
from lanewise.ir.types import as_dtype


class Library(ABC):
    """An adapter for one library's arrays."""

    precedence = 0
    """Results are of the argument's kind that has the highest."""

    @abstractmethod
    def view(self, array: Any, name: str) -> View:
        """The array's memory. `name` is the parameter's, for errors."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType, device: Device) -> Any:
        """A new array. The strides are dense, in some order of the axes."""

    def stream(self, device: Device) -> int:
        """The stream on which the caller works now."""
        return 0

    def mark_written(self, array: Any) -> None:  # noqa: B027 (most libraries do not care)
        """Tell the library that a kernel changed the array."""


class DTypeTable(dict[Any, DType]):
    """A library's dtypes as ours, remembered because reading their names is slow."""

    def find(self, foreign: Any, name: str) -> DType:
        if (dtype := self.get(foreign)) is None:
            try:
                dtype = self[foreign] = as_dtype(foreign)
            except ArgumentError as error:
                raise ArgumentError(f"`{name}` has dtype {foreign}, which kernels do not have.", error.fix) from None
        return dtype
