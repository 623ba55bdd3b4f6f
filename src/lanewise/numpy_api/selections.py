"""`x[mask]` for a traced mask. Its length is not known, so it keeps every element, and remembers which ones count."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from lanewise import ops
from lanewise.errors import ArgumentError
from lanewise.graph.model.nodes import Node
from lanewise.graph.primitives import leaves, scatter, views
from lanewise.graph.trace.operands import read
from lanewise.graph.trace.traced import Operators, Traced
from lanewise.ir import DType
from lanewise.ir.types import bool_
from lanewise.numpy_api import layouts, operations, selection_functions, spellings, tensors
from lanewise.numpy_api.functions import values
from lanewise.numpy_api.masking import only_where
from lanewise.numpy_api.stand_ins import NDARRAY, StandIn
from lanewise.runtime.arrays import library_of
from lanewise.runtime.call.trees import flatten, map_leaves

FIX = (
    "use it element by element with others of the same mask, reduce it, or assign it under that mask. "
    "Count with `np.count_nonzero(mask)`, and keep the full shape with `np.where(mask, x, 0)`."
)


def needs_length(what: str) -> ArgumentError:
    return spellings.refusal(f"{what} needs the length of `x[mask]`, which depends on the mask's values.", FIX)


def _are_equal(first: Node, second: Node) -> bool:
    """Equal computations are one node, except where each has been given its own derivative, as a roll has."""

    def plain(node: Node) -> Node:
        while node.op == "result" and node.args[0].op == "custom":
            node = node.args[0].args[node.attr]
        return node

    pending, seen = [(first, second)], set()
    while pending:
        a, b = map(plain, pending.pop())
        if a is not b and (a, b) not in seen:
            if (a.op, a.shape, a.dtype, a.attr, len(a.args)) != (b.op, b.shape, b.dtype, b.attr, len(b.args)):
                return False
            seen.add((a, b))
            pending += zip(a.args, b.args, strict=True)
    return True


class Mask(NamedTuple):
    """A selection's mask. Its axes lie among those of the full array, in the place of the selected axis."""

    value: Traced
    after: int
    """How many axes follow them."""

    @property
    def spread(self) -> Traced:
        return self.value[(..., *[None] * self.after)]

    def is_same(self, other: Mask) -> bool:
        return self.after == other.after and _are_equal(self.value.node, other.value.node)

    def aligned(self, operand: Any, dtype: DType | None = None) -> Any:
        """A value that broadcasts with the full array, as the operand does with the selection."""
        if type(operand) is Selection:
            if not self.is_same(operand._mask):
                raise spellings.refusal(
                    "Selections by different masks, or along different axes, cannot be combined: their lengths depend "
                    "on the masks' values.",
                    "compute the mask once, and use it for both. Give the one with fewer axes a `[:, None]`.",
                )
            return read(operand._full)
        if not (isinstance(operand, StandIn | Traced | tuple | list | range) or library_of(operand)):
            return operand
        given = map_leaves(read, operand)
        x = values.operand_of(given) if dtype is None else values.converted(given, dtype)
        if (axis := x.ndim - self.after - 1) < 0:
            return x
        if x.shape[axis] == 1:
            return x.reshape((*x.shape[:axis], *[1] * self.value.ndim, *x.shape[axis + 1 :]))
        # Its slices are dealt out to the selected places in turn.
        fits = ops.sum(self.value) == x.shape[axis]
        dealt = values.slices_at(x, (ops.cumsum(self.value) - 1).reshape(self.value.shape), axis)
        message = f"The mask does not select {x.shape[axis]} elements, as the other operand has."
        return values.required(dealt, fits, message, "give the operand one element, or one for each that is selected.")


def _method(function: Any) -> Callable[..., Any]:
    def method(self: Selection, *args: Any, **kwargs: Any) -> Any:
        if self._full._plain.is_tensor:
            tensors.check_method(function.__name__, self, args, kwargs)
        return operations.call(function, (self, *args), kwargs)

    return method


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda self, other: selection_functions.call(ufunc, (self, other), {"out": self})


class Selection(StandIn, Operators):
    """`_full` is an array that has the mask's axes where this has its selected one."""

    __hash__ = StandIn.__hash__
    __iadd__, __isub__, __imul__ = _in_place(np.add), _in_place(np.subtract), _in_place(np.multiply)
    __itruediv__, __ifloordiv__, __imod__ = _in_place(np.divide), _in_place(np.floor_divide), _in_place(np.remainder)
    __ipow__, __ilshift__, __irshift__ = _in_place(np.power), _in_place(np.left_shift), _in_place(np.right_shift)
    __iand__, __ior__, __ixor__ = _in_place(np.bitwise_and), _in_place(np.bitwise_or), _in_place(np.bitwise_xor)
    sum, mean, var, std = _method(np.sum), _method(np.mean), _method(np.var), _method(np.std)
    max, min, argmax, argmin = _method(np.max), _method(np.min), _method(np.argmax), _method(np.argmin)
    any, all, prod, clip = _method(np.any), _method(np.all), _method(np.prod), _method(np.clip)
    round, dot, conj, conjugate = _method(np.round), _method(np.dot), _method(np.conjugate), _method(np.conjugate)
    cumsum = _method(np.cumsum)
    copy, __pos__, __matmul__ = _method(np.copy), _method(np.positive), _method(np.matmul)
    real, imag = property(_method(np.real)), property(_method(np.imag))

    def __init__(self, full: Any, mask: Mask, coordinate: tuple[int, Traced] | None = None) -> None:
        # PyTorch's C code would read the memory of anything whose `__class__` is a tensor's.
        self._full, self._mask, self._plain = full, mask, NDARRAY if full._plain.is_tensor else full._plain
        self._coordinate = coordinate
        """For a result of `np.nonzero`: its axis, and what it held at first."""

    def __lanewise_read__(self) -> NoReturn:
        raise needs_length("This use")

    def __lanewise_map__(self, function: Callable[..., Any], args: Sequence[Any], out: Any = None) -> Any:
        """For a function that works element by element."""
        return mapped(function, args, {} if out is None else {"out": out})

    def __lanewise_cast__(self, dtype: DType) -> Any:
        return self.astype(dtype)

    def __repr__(self) -> str:
        return f"<traced selection of {read(self._full)!r}>"

    @property
    def _axis(self) -> int:
        return self.ndim - self._mask.after - 1

    @property
    def dtype(self) -> Any:
        return self._full.dtype

    @property
    def ndim(self) -> int:
        return int(self._full.ndim - self._mask.value.ndim + 1)

    def _harmless(self) -> Traced:
        """The full array with 1 for all that is left out, where a NaN would otherwise reach a gradient."""
        x = read(self._full)
        return values.where(self._mask.spread, x, values.converted(1, x.dtype))

    def _unknown_length(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise needs_length("Python")

    __len__ = __iter__ = __array__ = _unknown_length

    @property
    def length(self) -> Any:
        """The length of the selected axis, as a computed number."""
        return as_python(int, operations.new(ops.sum(self._mask.value), [], layouts.of_unknown, is_numpy=True))

    @property
    def shape(self) -> tuple[Any, ...]:
        whole = self._full.shape
        return *whole[: self._axis], self.length, *whole[len(whole) - self._mask.after :]

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def _merged(self) -> tuple[Traced, Traced]:
        """The full array and the mask, with one axis for all of the mask's."""
        x, mask = self._harmless(), self._mask
        return x.reshape(
            (*x.shape[: self._axis], mask.value.size, *x.shape[x.ndim - mask.after :])
        ), mask.value.reshape(-1)

    def packed(self) -> Traced:
        """The selected slices come first on the selected axis. What follows them means nothing."""
        x, mask = self._merged()
        if not x.size:
            return x
        turns = values.where(mask, ops.cumsum(mask) - 1, -1)
        return values.slices_at(x, scatter.scatter_add(values.counted(x, mask.size), turns, 0, mask.shape), self._axis)

    def _item(self, k: int) -> Any:
        """The selected element number `k`, for a selection with one axis."""
        x, mask = self._merged()
        message, fix = f"The mask selects too few elements for the index {k}.", "test `np.count_nonzero(mask)` first."
        if not mask.size:
            raise ArgumentError(message, fix)
        is_it = mask & (ops.cumsum(mask) - 1 == (k if k >= 0 else ops.sum(mask) + k))
        item = values.required(values.slices_at(x, ops.argmax(is_it), 0), ops.any(is_it), message, fix)
        return operations.new(item, [self._full], layouts.of_unknown, is_numpy=True)

    def astype(self, *args: Any, **kwargs: Any) -> Selection:
        return Selection(self._full.astype(*args, **kwargs), self._mask)

    def _operate(self, ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
        return mapped(lambda *each: operations.operate(ufunc, each), operands, {})

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rmatmul__(self, other: Any) -> Any:
        return selection_functions.call(np.matmul, (other, self), {})

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        return operations.call(ufunc if method == "__call__" else getattr(ufunc, method), operands, keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return operations.call(function, args, kwargs)

    def _split(self, key: Any) -> tuple[list[Any], Traced, list[Any]]:
        """The items before the selected axis and after it. That stays whole, or has a narrower mask."""
        items = list(key) if type(key) is tuple else [key]
        at = next((k for k, item in enumerate(items) if item is Ellipsis), len(items))
        used = sum(item is not None and item is not Ellipsis for item in items)
        if used > self.ndim:
            raise ArgumentError(f"{self!r} was given too many indices.", "give each axis one at most.")
        items[at : at + 1] = [slice(None)] * (self.ndim - used)
        place, mask = [k for k, item in enumerate(items) if item is not None][self._axis], self._mask.value
        if type(own := items[place]) is Selection and own.dtype is bool_ and own.ndim == 1:
            mask = mask & Mask(mask, 0).aligned(own)
        elif not (type(own) is slice and own == slice(None)):
            raise needs_length("An index along the selected axis")
        picks = [k for k, item in enumerate(items) if item is not None and type(item) is not slice and item is not own]
        arrays = [values.array_of(items[k]) for k in picks if type(items[k]) is not int]
        is_apart = bool(arrays) and (picks[-1] - picks[0] >= len(picks) or type(own) is Selection)
        if is_apart or any(x.dtype is bool_ for x in arrays):
            raise spellings.refusal("This index of `x[mask]` cannot be traced.", "index `x` first, and then mask it.")
        return items[:place], mask, items[place + 1 :]

    def __getitem__(self, key: Any) -> Any:
        if type(key) is int and self.ndim == 1:  # With more axes, it would be a view.
            return self._item(key)
        before, mask, after = self._split(key)
        full = self._full[(*before, *[slice(None)] * mask.ndim, *after, ...)]
        count = full.ndim - self._full[(*before, ...)].ndim + self._mask.after
        return Selection(full if mask is self._mask.value else full.copy(), Mask(mask, count))

    def __setitem__(self, key: Any, value: Any) -> None:
        (before, mask, after), part = self._split(key), self[key]
        old = read(part._full)
        new = values.where(part._mask.spread, values.assigned(old, part._mask.aligned(value, old.dtype)), old)
        self._full[(*before, *[slice(None)] * mask.ndim, *after, ...)] = new


def coordinates(mask: Traced) -> tuple[Selection, ...]:
    """As `np.nonzero`."""
    places = [
        views.broadcast_to(leaves.positions(mask, k).astype(mask.graph.long), mask.shape) for k in range(mask.ndim)
    ]
    return tuple(Selection(held(x), Mask(mask, 0), (k, x)) for k, x in enumerate(places))


def mask_of_coordinates(indices: Sequence[Any]) -> Any:
    """The mask, if these are all that `np.nonzero` gave for it, in order and unchanged. Otherwise None."""
    for k, each in enumerate(indices):
        if type(each) is not Selection or each._coordinate is None or not each._mask.is_same(indices[0]._mask):
            return None
        if each._coordinate[0] != k or each._coordinate[1].node is not read(each._full).node:
            return None
    return indices[0]._mask.value if indices[0]._mask.value.ndim == len(indices) else None


def held(value: Traced, like: Sequence[Any] = ()) -> Any:
    """A new array with this value, of the library of the arrays in `like`."""
    return operations.new(value, like, layouts.of_unknown, is_numpy=False)


def as_python(kind: type, scalar: Any) -> Any:
    """A computed scalar as a Python number of this class."""
    from lanewise.numpy_api.control import numbers  # It is built on the arrays.

    return numbers.on_host(kind, scalar)


def among(tree: Any) -> list[Selection]:
    return [each for each in flatten(tree).values() if type(each) is Selection]


def are_among(tree: Any) -> bool:
    return bool(among(tree))


def mapped(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a function that works element by element on the full arrays, and select from its results."""
    options, selected = dict(kwargs), among((args, kwargs))
    out, mask = options.pop("out", None), selected[0]._mask
    out = out[0] if type(out) is tuple and len(out) == 1 else out
    if out is not None and (type(out) is not Selection or "where" in options or not mask.is_same(out._mask)):
        raise needs_length("This `out=`")

    def full(x: Any) -> Any:
        value = mask.aligned(x)
        if type(x) is Selection:
            return x._full
        return x if type(value) is not Traced or value.ndim <= mask.after else held(value, [x])

    def selection(x: Any) -> Selection:
        if x.shape[max(x.ndim - mask.after - mask.value.ndim, 0) : x.ndim - mask.after] != mask.value.shape:
            raise needs_length("This call")
        value = only_where(own := read(x), mask.spread)
        return Selection(x if value is own else held(value, [x]), mask)

    result = map_leaves(selection, function(*map(full, args), **{key: full(x) for key, x in options.items()}))
    if out is None:
        return result
    operations.store(read(result._full), out._full, "the operation", is_exact=False)
    return out
