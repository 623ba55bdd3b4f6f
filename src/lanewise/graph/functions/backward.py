"""What a framework's autograd and compiler need of an array function: its backward pass, and its results' shapes."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from lanewise.backends.interface import Device, View
from lanewise.graph.functions.function import ArrayFunction
from lanewise.graph.fusion.demand import Storage
from lanewise.graph.grad import reverse
from lanewise.graph.model.nodes import Graph
from lanewise.graph.trace import primitives
from lanewise.graph.trace.operands import lift
from lanewise.graph.trace.traced import Traced
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.call.signature import leaves, map_leaves, rebuilt

Path = tuple[Any, ...]
"""The indices and keys that lead to one of a call's values."""


def item_at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def replaced(values: Sequence[Any], paths: Iterable[Path], items: Iterable[Any]) -> list[Any]:
    """A call's values, with an item in the place of each path's."""
    changed = list(values)
    for path, item in zip(paths, items, strict=True):
        changed[path[0]] = item if len(path) == 1 else _with_item(changed[path[0]], path[1:], item)
    return changed


def _with_item(value: Any, path: Path, item: Any) -> Any:
    if not path:
        return item
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    return rebuilt(value, [_with_item(old, path[1:], item) if key == path[0] else old for key, old in pairs])


class Backward(ArrayFunction):
    """Takes a function's values and then a tuple with a gradient, or None, for each array that the function gives.

    It gives the gradient of the array at each path.
    """

    def __init__(self, function: ArrayFunction, paths: tuple[Path, ...]) -> None:
        self.__name__, self._function, self.paths = f"{function.__name__}_backward", function, paths
        self._is_elementwise = function._is_elementwise
        names = [*function._bind.names, "gradient"]
        while names[-1] in names[:-1]:
            names[-1] += "_"
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
        self._prepare(inspect.Signature(parameters), function._signature.pins, function._site)

    @classmethod
    def of(cls, function: ArrayFunction, paths: tuple[Path, ...]) -> ArrayFunction:
        return function._backwards.get(paths) or function._backwards.setdefault(paths, cls(function, paths))

    def _code(self) -> list[Any]:
        return self._function._code()

    def _trace(self, graph: Graph, values: Sequence[Any]) -> Any:
        variables = [reverse.variable(item_at(values, path)) for path in self.paths]
        result = self._function._trace(graph, replaced(values[:-1], self.paths, variables))
        arrays = [lift(graph, each) for each in leaves(result) if each is not None]
        seeds = [(array, seed) for array, seed in zip(arrays, values[-1], strict=True) if seed is not None]
        return tuple(
            primitives.full(graph, x.shape, 0, x.dtype) if gradient is None else gradient.astype(x.dtype)
            for x, gradient in zip(variables, reverse.gradients_of(variables, seeds), strict=True)
        )

    def _layouts(self, k: int, result: Traced, values: Sequence[Any]) -> list[tuple[int, ...]]:
        # Autograd would copy a gradient that is not laid out as its array is.
        return [item_at(values, self.paths[k]).node.layout, result.node.layout]


class Outline(NamedTuple):
    results: list[Storage]
    structure: Any
    """The function's result, with a position in `results` in place of each array."""
    captured: list[View]


def outline(function: ArrayFunction, values: Sequence[Any], library: Library, device: Device) -> Outline:
    """What a call would give if its arrays were of this library, on this device. None of their memory is read."""
    arguments = Arguments()
    function._signature.key(values, arguments)
    arguments.library, arguments.device, count = library, device, len(arguments.values)
    graph = Graph(arguments, Traced)
    try:
        traced = function._signature.as_arguments(values, graph, [])
        results, structure = function._results(graph, traced, None, 0)
    finally:
        graph.is_open = False
    positions = {storage.number: k for k, storage in enumerate(results)}
    captured = [each for each in arguments.values[count:] if isinstance(each, View)]
    return Outline(results, map_leaves(positions.get, structure), captured)
