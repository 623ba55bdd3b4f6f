"""A function of traced arrays, called on real ones. What a trace lacks is left to NumPy on the host."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.backends.interface import HOST, Device
from lanewise.errors import ArgumentError
from lanewise.graph.trace.operands import graph_of, lift
from lanewise.ir.types import BY_NUMPY_NAME, i64
from lanewise.numpy_api import array as handles
from lanewise.numpy_api.at_once.forms import SLOT, Splitter, filled
from lanewise.numpy_api.at_once.operation import Lacking, Operation
from lanewise.numpy_api.at_once.replays import FIXED_EXPONENTS, REPLAYS, RUN_TIME_INTEGERS
from lanewise.numpy_api.stand_ins import Plain
from lanewise.runtime.arrays import NUMPY, library_of
from lanewise.runtime.arrays.adoption import asarray
from lanewise.runtime.arrays.own import OWN, placed
from lanewise.runtime.call.arguments import as_array
from lanewise.runtime.call.trees import flatten, leaves, map_leaves

Function = Callable[..., Any]
_POWERS = frozenset({"pow", "power", "ipow"})


def perform(
    function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], device: Device, are_operands: bool
) -> Any:
    """With `are_operands`, the positional arguments are all data: no integer there is an axis, and no list a shape."""
    try:
        return _run(function, args, kwargs, device, are_operands)
    except (TypeError, ValueError) as error:  # Nothing has been written.
        if (graph := graph_of((args, kwargs))) is not None:
            joined_args, joined_kwargs = map_leaves(functools.partial(_as_constant, graph), (args, kwargs))
            return function(*joined_args, **joined_kwargs)
        return _through_numpy(function, args, kwargs, device, error)


def _run(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], device: Device, are_operands: bool) -> Any:
    integers = None
    if are_operands:
        args = [_as_operand(each) if isinstance(each, list | tuple | range) else each for each in args]
        integers = _run_time_integers(args)
        if len(args) == 2:
            args = [_typed(each, other, integers) for each, other in (args, args[::-1])]
    if kwargs and device != HOST and any(library_of(each) is NUMPY for each in leaves(kwargs.get("out"))):
        raise ArgumentError(
            f"A result on {device} cannot be written to a NumPy array.", "read the operands with `.numpy()` first."
        )
    operation, values = _prepared(function, args, kwargs, Splitter(device, False), integers)
    if not any(map(library_of, values)):  # As for `np.zeros(3, like=x)`.
        result = function(*args, **kwargs)
        return placed(result, device) if isinstance(result, np.ndarray) else result
    if not operation.needs_numbers:
        try:
            return operation.run(values)
        except ArgumentError:
            if are_operands:
                raise
    # A float or a NumPy array may decide a shape, as the cuts of `np.split` do.
    specific, values = _prepared(function, args, kwargs, Splitter(device, True), integers)
    result = specific.run(values)
    operation.needs_numbers = True
    return result


def _as_operand(items: Any) -> Any:
    has_arrays = any(library_of(each) is not None for each in leaves(items))
    return items if has_arrays else as_array("operand", list(items))


def _typed(value: Any, other: Any, integers: range) -> Any:
    """An integer in the upper half of an unsigned array's range can be a run-time number once it has that type."""
    is_left_out = type(value) is int and value not in integers and type(other) is OWN.wrap
    return other.dtype(value) if is_left_out and other.dtype.kind == "u" and 0 <= value <= other.dtype.max else value


def _run_time_integers(operands: Sequence[Any]) -> range:
    found = RUN_TIME_INTEGERS[i64]
    for each in operands:
        if (library := library_of(each)) is not None:
            own = RUN_TIME_INTEGERS[library.view(each, "operand").dtype]
            found = range(max(found.start, own.start), min(found.stop, own.stop))
    return found


def _prepared(
    function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], splitter: Splitter, integers: range | None
) -> tuple[Operation, tuple[Any, ...]]:
    if function.__name__ in _POWERS and len(args) > 1 and _is_fixed_exponent(args[1]):
        forms = [splitter.operand(args[0], integers), *map(splitter.form, args[1:])]
    else:
        forms = [splitter.operand(each, integers) for each in args]
    named = tuple([(name, splitter.operand(each, None)) for name, each in kwargs.items()])
    return _operation(function, tuple(forms), named, len(splitter.values)), tuple(splitter.values)


def _is_fixed_exponent(value: Any) -> bool:
    return type(value) in (int, float) and value in FIXED_EXPONENTS


@functools.lru_cache(maxsize=1024)
def _operation(function: Function, forms: tuple[Any, ...], named: tuple[tuple[str, Any], ...], count: int) -> Operation:
    def body(*stand_ins: Any) -> Any:
        rest = iter(stand_ins)
        return function(*[filled(each, rest) for each in forms], **{name: filled(each, rest) for name, each in named})

    is_plain = not named and all(each is SLOT for each in forms)
    return Operation(function.__name__, body, count, REPLAYS[function] if is_plain else None)


def _as_constant(graph: Any, value: Any) -> Any:
    """For a real array that meets a traced one, inside a fused function."""
    if type(value) is not OWN.wrap:
        return value
    fix = "pass it as an argument. If the function makes it, use `np.zeros` or `lw.zeros_like` of a traced array."
    return handles.array(lift(graph, value), None, Plain(OWN.wrap, OWN), ("it is a real array", fix))


def _through_numpy(
    function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], device: Device, error: Exception
) -> Any:
    own = list(flatten((args, kwargs), OWN.wrap).values())
    if device != HOST or any(each._view.device != HOST for each in own):
        if not isinstance(error, Lacking):
            raise error
        raise ArgumentError(
            f"`{function.__name__}` cannot run on {device} with these arguments. {error.message}",
            'move the arrays to the host with `.to("cpu")` or `.numpy()`, where NumPy runs it.',
        ) from None
    if not own:  # They are inside something that NumPy looks into and this does not, so it would only call back.
        raise error
    hosts = {id(each): each.numpy() for each in own}
    originals = {id(each): each for each in leaves((args, kwargs))} | {id(hosts[id(each)]): each for each in own}
    host_args, host_kwargs = map_leaves(lambda each: hosts.get(id(each), each), (args, kwargs))
    try:
        result = function(*host_args, **host_kwargs)
    except (ArithmeticError, TypeError, ValueError):
        if isinstance(error, Lacking):
            raise
        raise error from None
    if result is None and type(args and args[0]) is OWN.wrap:  # Such a function is there to write.
        OWN.mark_written(args[0])

    def adopted(value: Any) -> Any:
        if id(value) not in originals:
            return asarray(value, "cpu") if type(value) is np.ndarray and value.dtype.name in BY_NUMPY_NAME else value
        if type(original := originals[id(value)]) is OWN.wrap and "out" in kwargs:
            OWN.mark_written(original)
        return original

    return map_leaves(adopted, result)
