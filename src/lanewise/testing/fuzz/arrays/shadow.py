"""Gradients of a plain function from PyTorch's autograd.

PyTorch has no negative steps, refuses overlapping writes, and makes views of other things than NumPy does. So the
function runs on NumPy's arrays, each with a tensor that shadows its memory: a read is a gather, and a write a scatter.
"""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from lanewise.testing.fuzz.arrays.functions import Maker

_NAMES_IN_TORCH = {"power": "pow", "absolute": "abs"}


def gradients_of(function: Callable[..., Any], call: Maker, seeds: Sequence[Any]) -> list[Any]:
    """Each buffer's gradient. The seeds are the results' gradients, and then, optionally, the final buffers'."""
    leaves = []

    def variable(buffer: Any) -> _Shadowed:
        leaves.append(_tensor(buffer).requires_grad_())
        return _Shadowed.new(buffer, leaves[-1])

    operands = call(variable)
    ends = [*function(*operands.arguments), *operands.buffers]
    terms = [(_tensor(x) * _tensor(seed)).sum() for x, seed in zip(ends, seeds, strict=False)]
    loss = sum(terms + [0 * leaf.sum() for leaf in leaves])
    found = _torch().autograd.grad(loss, leaves)
    return [each.numpy().astype(x.value.dtype) for each, x in zip(found, operands.buffers, strict=True)]


def _torch() -> Any:
    return importlib.import_module("torch")


def _tensor(x: Any) -> Any:
    if isinstance(x, _Shadowed):
        return x.memory.tensor[_torch().as_tensor(x.offsets())]
    return _torch().from_numpy(np.array(x, np.float64))


def _value(x: Any) -> Any:
    return x.value if isinstance(x, _Shadowed) else x


def _address(x: Any) -> int:
    return int(x.__array_interface__["data"][0])


@dataclass
class _Memory:
    owner: Any
    """A dense array, or a scalar."""
    tensor: Any


def _rearranging(name: str) -> Callable[..., Any]:
    return lambda self, *args: self.rearranged(operator.methodcaller(name, *args))


class _Shadowed(NDArrayOperatorsMixin):
    def __init__(self, value: Any, memory: _Memory) -> None:
        self.value, self.memory = value, memory

    @classmethod
    def new(cls, value: Any, tensor: Any) -> _Shadowed:
        result = cls(value, _Memory(value, _tensor(np.zeros(value.size))))
        result.store(tensor)
        return result

    def offsets(self) -> Any:
        value = self.value
        if not value.size or isinstance(value, np.generic):
            return np.zeros(value.shape, np.int64)
        steps = np.ix_(*(np.arange(n) * stride for n, stride in zip(value.shape, value.strides, strict=True)))
        return np.asarray((_address(value) - _address(self.memory.owner) + sum(steps)) // value.itemsize)

    def store(self, tensor: Any) -> None:
        where = _torch().as_tensor(self.offsets().flatten())
        self.memory.tensor = self.memory.tensor.index_put((where,), tensor.double().expand(self.value.shape).flatten())

    def rearranged(self, change: Callable[[Any], Any]) -> _Shadowed:
        value = change(self.value)
        if np.may_share_memory(value, self.value):
            return _Shadowed(value, self.memory)
        return _Shadowed.new(value, self.memory.tensor[_torch().as_tensor(np.array(change(self.offsets())))])

    reshape, ravel, flatten, copy = map(_rearranging, ("reshape", "ravel", "flatten", "copy"))
    transpose, swapaxes, squeeze = map(_rearranging, ("transpose", "swapaxes", "squeeze"))
    T = property(_rearranging("transpose"))

    def __getitem__(self, index: Any) -> _Shadowed:
        return self.rearranged(operator.itemgetter(index))

    def __setitem__(self, index: Any, source: Any) -> None:
        index, tensor = index if isinstance(index, tuple) else (index,), _tensor(source)
        target = self[index if ... in index else (*index, ...)]
        target.value[...] = _value(source)
        target.store(tensor)

    def fill(self, source: Any) -> None:
        self[...] = source

    def astype(self, dtype: Any, copy: bool = True) -> _Shadowed:
        value = self.value.astype(dtype, copy=copy)
        return self if value is self.value else _Shadowed.new(value, _tensor(self))

    def sum(self, axis: int | None, keepdims: bool) -> _Shadowed:
        return _Shadowed.new(self.value.sum(axis=axis, keepdims=keepdims), _tensor(self).sum(axis, keepdims))

    def max(self, axis: int | None, keepdims: bool) -> _Shadowed:
        return _Shadowed.new(self.value.max(axis=axis, keepdims=keepdims), _tensor(self).amax(axis, keepdims))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None) -> Any:
        tensor = getattr(_torch(), _NAMES_IN_TORCH.get(ufunc.__name__, ufunc.__name__))(*map(_tensor, inputs))
        if out is None or isinstance(out[0].value, np.generic):  # `+=` on a scalar makes a new one.
            return _Shadowed.new(ufunc(*map(_value, inputs)), tensor)
        ufunc(*map(_value, inputs), out=out[0].value)
        out[0].store(tensor)
        return out[0]

    def __imatmul__(self, other: Any) -> Any:
        self[...] = self @ other
        return self

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.where:
            condition, *choices = map(_tensor, args)
            return _Shadowed.new(np.where(*map(_value, args)), _torch().where(condition != 0, *choices))
        first, *rest = args
        if function is np.concatenate:
            value = np.concatenate([*map(_value, first)], *rest)
            return _Shadowed.new(value, _torch().cat([*map(_tensor, first)], *rest))
        if function is np.split:
            return [_Shadowed(part, self.memory) for part in np.split(self.value, *rest)]
        return self.rearranged(lambda x: function(x, *rest))
