"""`lanewise::call`, the one operator that stands for every array function in a compiled graph.

Its arguments spell out its results' shapes, dtypes and layouts. So a graph that comes from PyTorch's disk cache is
right for whichever function has that name in this process.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch

from lanewise.errors import ArgumentError
from lanewise.graph.functions.backward import Path, replaced
from lanewise.graph.functions.function import ArrayFunction
from lanewise.interop.autograd import tensors_in
from lanewise.interop.shapes import example, results_of
from lanewise.lang.captures import fingerprint
from lanewise.runtime.call.signature import map_leaves

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


class _Call(NamedTuple):
    function: ArrayFunction
    values: list[Any]
    """With None at each of `paths`: those of the tensors, and then those of the symbolic numbers."""
    paths: list[Path]
    backend: str | None
    layouts: tuple[tuple[Any, tuple[int, ...]], ...]
    """The dtype of each result, and the order of its axes."""


class _Calls(dict[str, _Call]):
    def __missing__(self, name: str) -> _Call:
        raise ArgumentError(
            f"The graph calls `{name.partition(' ')[0]}`, a Lanewise function of another process.",
            "build the model in this process, and use torch.compile.",
        )


_CALLS = _Calls()
_NAMES: dict[Hashable, str] = {}
_SERIALS = itertools.count()


def identity(value: Any) -> Hashable:
    """Equal for nested values that make the same call."""
    if isinstance(value, dict):
        return dict, *((key, identity(item)) for key, item in value.items())
    return (type(value), *map(identity, value)) if isinstance(value, tuple | list) else fingerprint(value)


def _symbols_in(values: Any, path: Path = ()) -> list[tuple[Path, Any]]:
    if not isinstance(values, tuple | list | dict):
        return [(path, values)] if isinstance(values, _SYMBOLS) else []
    pairs = values.items() if isinstance(values, dict) else enumerate(values)
    return [found for key, item in pairs for found in _symbols_in(item, (*path, key))]


def emit(function: ArrayFunction, values: tuple[Any, ...], backend: str | None) -> Any:
    """Make a call through the operator, which is what PyTorch's tracers record."""

    def settled(path: Path, symbol: Any) -> Any:
        # An integer may be an axis or a size, unless the function takes it at run time.
        pin = function._signature.pins.get(function._bind.names[path[0]])
        is_run_time = function._is_elementwise if pin is None else hasattr(pin, "is_float")
        return symbol if is_run_time and isinstance(symbol, torch.SymInt) else type(example(symbol))(symbol)

    symbols = dict(_symbols_in(values))
    values = tuple(replaced(values, symbols, itertools.starmap(settled, symbols.items())))
    symbols = dict(_symbols_in(values))
    results, structure = results_of(function, replaced(values, symbols, map(example, symbols.values())))
    paths, tensors = tensors_in(values)
    paths += symbols
    layouts = tuple((result.dtype, result.order) for result in results)
    call = _Call(function, replaced(values, paths, [None] * len(paths)), paths, backend, layouts)
    name = _NAMES.setdefault(identity(call), "") or f"{function.__name__} #{next(_SERIALS)} {layouts}"
    _NAMES[identity(call)], _CALLS[name] = name, call
    sizes = [size for result in results for size in result.shape]
    arrays = torch.ops.lanewise.call.default(name, tensors, list(symbols.values()), sizes)
    return map_leaves(lambda k: None if k is None else arrays[k], structure)


def _allocate(name: str, tensors: Sequence[Any], numbers: Sequence[int], sizes: Sequence[int]) -> list[Any]:
    rest, device = iter(sizes), tensors[0].device
    return [
        torch.empty_permuted([next(rest) for _ in order], order, dtype=dtype, device=device)
        for dtype, order in _CALLS[name].layouts
    ]


def _run(name: str, tensors: Sequence[Any], numbers: Sequence[int], sizes: Sequence[int]) -> list[Any]:
    """As `out`, the results that the graph counts on are checked against those that the function gives."""
    function, values, paths, backend, _ = _CALLS[name]
    results = _allocate(name, tensors, numbers, sizes)
    function._apply(tuple(replaced(values, paths, [*tensors, *numbers])), tuple(results), backend)
    return results


# `torch.library.custom_op` would add more to each call than the launch takes.
_LIBRARY = torch.library.Library("lanewise", "DEF")
_LIBRARY.define("call(str name, Tensor[] tensors, SymInt[] numbers, SymInt[] sizes) -> Tensor[]")
_LIBRARY.impl("call", torch.compiler.disable(_run), "CompositeExplicitAutograd")
torch.library.register_fake("lanewise::call", _allocate, lib=_LIBRARY)
