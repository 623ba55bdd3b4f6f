"""Arrays that mean more than their numbers: they have units, a mask, labels or arithmetic of their own.

A kernel sees only memory, so a call refuses them, and names the conversion that gives plain numbers.
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from lanewise.backends.interface import Device
from lanewise.errors import ArgumentError
from lanewise.ir import DType
from lanewise.runtime.arrays.library import Library

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
NUMPY_HOOKS = ("__array_ufunc__", "__array_function__")
_OPERATORS = (
    *(f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r", "i")),
    *(f"__{name}__" for name in ("lshift", "rshift", "neg", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne")),
)
_COMPUTING = frozenset(
    (*NUMPY_HOOKS, *_OPERATORS, "__torch_function__", "__torch_dispatch__", "__getitem__", "__setitem__")
) | {"sum", "prod", "mean", "var", "std", "max", "min", "dot"}


def overrides(kind: type, *harmless: type) -> bool:
    """Whether a subclass computes in another way than these classes do."""
    inherited = {base for each in harmless for base in each.__mro__}
    own = (vars(base) for base in kind.__mro__ if base not in inherited)
    return any(members.get(name) is not None for members in own for name in _COMPUTING)


def refuse_attachments(array: Any, name: str) -> None:
    """Units and masks change what the numbers are, so not even `lw.asarray` drops them."""
    kind = type(array).__name__
    if isinstance(array, np.ndarray) and hasattr(array, "filled") and hasattr(array, "mask"):
        raise ArgumentError(f"`{name}` is a masked array, whose mask would be lost.", "pass `.filled(value)`.")
    if hasattr(array, "to_numpy"):  # A table's attributes are its columns, labels and notes.
        return
    if any(getattr(array, each, None) is not None for each in ("unit", "units")):
        part = next((each for each in ("magnitude", "value") if hasattr(array, each)), None)
        raise ArgumentError(
            f"`{name}` is of type {kind}, whose units would be lost.",
            f"convert it to the unit that you mean, and pass {f'its `.{part}`' if part else '`np.asarray` of that'}.",
        )
    if (mask := getattr(array, "mask", None)) is not None and not callable(mask):
        raise ArgumentError(
            f"`{name}` is of type {kind}, whose mask would be lost.", "fill in what is masked, and pass a plain array."
        )


class Unusable(Library):
    """For a type of array whose `view` raises, and says what to pass instead."""

    def empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType, device: Device) -> NoReturn:
        raise AssertionError("No call gets as far as its results.")


class Refused(Unusable):
    """For a type whose numbers `lw.asarray` takes, as `np.asarray` does, but no call."""

    def __init__(self, plain: Library | None = None) -> None:
        self.plain = plain
        """What reads its numbers for `lw.asarray`, if not `np.asarray`."""

    def view(self, array: Any, name: str) -> NoReturn:
        refuse_attachments(array, name)
        if hasattr(array, "map_blocks"):
            raise ArgumentError(
                f"`{name}` is a lazy array, whose blocks are not in memory.",
                f"call the function on each block, as in `{name}.map_blocks(function)`, or pass `{name}.compute()`.",
            )
        conversion = ".to_numpy()" if hasattr(array, "to_numpy") else None
        converter = "np.asarray" if self.plain is None or isinstance(array, np.ndarray) else "lw.asarray"
        raise ArgumentError(
            f"`{name}` is of type {type(array).__name__}, which has rules of its own that this call would ignore.",
            f"pass its plain values, with `{conversion or converter}`.",
        )
