"""What torch.compile reads in place of a call.

Dynamo follows `capture` and `_split` only. They hand what is constant to `_remember`, which runs as the code is read,
and put `_in_graph` in the graph, where the later stages trace it down to the operator.
"""

from __future__ import annotations

import ctypes
import uuid
from collections.abc import Hashable
from types import FunctionType
from typing import Any

import torch

from lanewise.graph.functions.array_math import over_arrays
from lanewise.graph.functions.custom import CustomVjp
from lanewise.graph.functions.function import ArrayFunction
from lanewise.graph.functions.routines import TraceableRoutine, as_operator
from lanewise.interop import autograd
from lanewise.interop.custom_op import compiling
from lanewise.interop.holding import held, identity, taken
from lanewise.interop.modes import are_alike, record
from lanewise.interop.shapes import Retraced, is_exporting
from lanewise.numpy_api.math import ArrayMath, positional
from lanewise.private_apis import for_torch_compile
from lanewise.runtime.arrays.meanings import overrides
from lanewise.runtime.call.function import apply, bind
from lanewise.runtime.call.trees import flatten, leaves, map_leaves

_OPERAND = object()
_EXPORTED = "exported "
_EAGER = "eager"
"""The structure of a call that cannot be in a graph, because it is traced anew each time."""
_CALLS: dict[str, tuple[Any, Any]] = {}
"""A function and its `(args, kwargs, backend)`, with `_OPERAND` for each tensor or number."""
_NAMES: dict[Hashable, str] = {}
_STRUCTURES: dict[str, Any] = {}
_DEFINED: list[Any] = []
"""The functions that nothing else keeps alive."""


class _NamedTuples:
    """Holds the classes of results, because Dynamo calls only a class that it can find by name."""


def capture(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not isinstance(function, (ArrayFunction, CustomVjp, ArrayMath, TraceableRoutine)) or not _is_operator(
        id(function)
    ):
        return outside_graph(function, args, kwargs)
    options = dict(kwargs)
    is_custom = isinstance(function, CustomVjp)
    out, backend = (None, None) if is_custom else (options.pop("out", None), options.pop("backend", None))
    operands: list[Any] = []
    template = _split((args, options, backend), operands)
    tensors = [each for each in operands if isinstance(each, torch.Tensor)]
    if not tensors or any([_has_own_rules(type(each)) for each in tensors]):  # noqa: C419 (Dynamo reads this.)
        return outside_graph(function, args, kwargs)
    name = _remember(id(function), template)
    arrays = _in_graph(name, *operands)
    structure = _structure(name)
    if structure == _EAGER:
        return outside_graph(function, args, kwargs)
    if out is not None:
        targets = list(out) if isinstance(out, tuple) else [out]
        if not are_alike(targets, arrays) or autograd.need_gradients(tensors + targets):
            return outside_graph(function, args, kwargs)  # Which says what is wrong, if anything is.
        arrays = [target.copy_(array) for target, array in zip(targets, arrays, strict=True)]
    return _assembled(structure, arrays)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_operator(address: int) -> bool:
    function = _object_at(address)
    return not isinstance(function, TraceableRoutine) or as_operator(function) is not None


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_own_rules(kind: type) -> bool:
    return kind is not for_torch_compile("FakeTensor") and overrides(kind, torch.nn.Parameter)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def outside_graph(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


def _split(value: Any, operands: list[Any]) -> Any:
    """A description of `value` in plain constants, which leaves out what it appends to `operands`."""
    if isinstance(value, (torch.Tensor, int, float)) and not isinstance(value, bool):
        operands.append(value)
        return ("operand",)
    if isinstance(value, dict):
        return "dict", tuple(value), tuple([_split(item, operands) for item in value.values()])
    if isinstance(value, (tuple, list)):
        return "sequence", type(value), tuple([_split(item, operands) for item in value])
    if value is None or isinstance(value, (bool, str, type, torch.dtype)):
        return "constant", value
    if isinstance(value, FunctionType):
        return "object", _address_of(value, id(value))
    return "object", id(value)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _address_of(function: Any, address: int) -> int:
    """A function that the compiled code defines has no object, until Dynamo makes one to pass here."""
    if id(function) != address:
        _DEFINED.append(function)
    return id(function)


def _joined(kind: str, *parts: Any) -> Any:
    if kind == "operand":
        return _OPERAND
    if kind in ("constant", "object"):
        return parts[0] if kind == "constant" else _object_at(parts[0])
    items = [_joined(*each) for each in parts[1]]
    if kind == "dict":
        return dict(zip(parts[0], items, strict=True))
    return getattr(parts[0], "_make", parts[0])(items)


def _object_at(address: int) -> Any:
    """Dynamo passes an object's `id` as a constant, and guards it, where it would not pass the object."""
    return ctypes.cast(address, ctypes.py_object).value


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _remember(function: int, template: Any) -> str:
    call = _object_at(function), _joined(*template)
    # No other process has this name, so no cache can skip the tracing of `_in_graph`.
    is_export = for_torch_compile("current_translator")().export or is_exporting()
    name = _NAMES.setdefault((identity(call), is_export), (_EXPORTED if is_export else "") + uuid.uuid4().hex)
    _CALLS[name] = held(call)
    return name


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _structure(name: str) -> Any:
    """The result of the call that was just traced, in plain constants, with a position in place of each tensor."""
    return _described(_STRUCTURES[name])


def _described(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple(value), tuple(map(_described, value.values()))
    if not isinstance(value, tuple | list):
        return value
    kind = type(value).__name__
    if hasattr(value, "_make"):
        kind = f"type_{id(type(value))}"
        setattr(_NamedTuples, kind, type(value))
    return kind, tuple(map(_described, value))


def _assembled(structure: Any, arrays: list[Any]) -> Any:
    if not isinstance(structure, tuple):
        return None if structure is None else arrays[structure]
    kind, items = structure[0], [_assembled(item, arrays) for item in structure[1]]
    if isinstance(kind, tuple):
        return dict(zip(kind, items, strict=True))
    return items if kind == "list" else tuple(items) if kind == "tuple" else getattr(_NamedTuples, kind)(*items)


def _bound(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[ArrayFunction, tuple[Any, ...]]:
    if isinstance(function, CustomVjp):
        return function.fused, (args, kwargs)
    if isinstance(function, TraceableRoutine):
        function = as_operator(function)
    elif isinstance(function, ArrayMath):
        function, args, kwargs = over_arrays(function), positional(function, args, kwargs), {}
    return function, bind(function, args, kwargs)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _in_graph(name: str, *operands: Any) -> list[Any]:
    callee, template = taken(_CALLS[name])
    rest = iter(operands)
    args, kwargs, backend = map_leaves(lambda each: next(rest) if each is _OPERAND else each, template)
    function, values = _bound(callee, args, kwargs)
    tensors = flatten(values, torch.Tensor).values()
    if not any(map(for_torch_compile("is_fake"), tensors)):  # A backend may run Dynamo's graph as it is.
        if _STRUCTURES.get(name) == _EAGER:
            return []
        return [each for each in leaves(apply(function, values, backend)) if each is not None]
    _STRUCTURES[name] = _EAGER  # Dynamo may catch an error, and go on without the graph.
    try:
        with compiling(not name.startswith(_EXPORTED)):
            result = record(function, values, None, backend)
    except Retraced:
        if name.startswith(_EXPORTED):
            raise
        return []
    arrays = [each for each in leaves(result) if each is not None]
    positions = iter(range(len(arrays)))
    _STRUCTURES[name] = map_leaves(lambda each: None if each is None else next(positions), result)
    return arrays
