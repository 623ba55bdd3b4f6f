"""`lanewise::call`, the one operator that stands for every array function in a compiled graph, and for its gradient.

Its arguments spell out its results' shapes, dtypes and layouts. So a graph that comes from PyTorch's disk cache is
right for whichever function has that name in this process.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch

from lanewise.errors import ArgumentError
from lanewise.graph.functions.function import ArrayFunction
from lanewise.graph.grad.tape import Record, Taped
from lanewise.interop import autograd
from lanewise.interop.holding import held, identity, taken
from lanewise.interop.shapes import Result, example, like, results_of
from lanewise.runtime.call.function import apply, signature_of
from lanewise.runtime.call.signature import Convention
from lanewise.runtime.call.trees import Path, flatten, unflatten

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_MOST_RECORDS = 65_536
_TOKEN = Result([1], torch.uint8, (0,))


class _Forward:
    """A call whose last result, if it has a gradient, is a token: its address leads back to the call's own trace."""

    def __init__(self, function: ArrayFunction, values: Any, paths: list[Path], backend: str | None, has_token: bool):
        """`values` have None at each of `paths`: those of the tensors, and then those of the symbolic numbers."""
        self._held, self.paths, self.backend, self._has_token = held((function, values)), paths, backend, has_token
        self._by_sizes: dict[Hashable, Record | None] = {}
        """The one record that calls with these sizes have had, or None if they have had several."""
        self._by_token: dict[int, Record] = {}

    def run(self, tensors: Sequence[Any], numbers: Sequence[int], results: list[Any]) -> None:
        """As `out`, the results that the graph counts on are checked against those that the function gives."""
        function, values = taken(self._held)
        outs = tuple(results[: len(results) - self._has_token])
        _, made = apply(function, unflatten(values, self.paths, [*tensors, *numbers]), self.backend, outs)
        if made.write_back is not None:
            raise ArgumentError(
                f"`{function.__name__}` now changes Python's state, which it did not when it was compiled.",
                "make the call in a function under `torch.compiler.disable`.",
            )
        if self._has_token:
            if self._by_sizes.setdefault(key := _sizes(outs), made) is not made:
                self._by_sizes[key] = None
            if len(self._by_token) >= _MOST_RECORDS:
                self._by_token.clear()
            self._by_token[results[-1].data_ptr()] = made

    def record_of(self, sizes: Hashable, token: Any) -> Record:
        if (made := self._by_sizes.get(sizes) or self._by_token.get(token.data_ptr())) is None:
            raise ArgumentError(
                "A backward pass cannot tell which trace its forward call had, since what that reads has changed.",
                "pass what changes as an argument, or make the call under `torch.compiler.disable`.",
            )
        return made

    def values(self, operands: dict[Path, Any]) -> Any:
        return unflatten(taken(self._held)[1], operands, operands.values())


class _Backward(NamedTuple):
    """Its tensors are those at `paths`, the saved ones, the token and the gradients that are not None.

    Its numbers are those of the forward call, and then the sizes of that call's results.
    """

    forward: _Forward
    paths: tuple[Path, ...]
    number_paths: tuple[Path, ...]
    saved: int
    are_given: tuple[bool, ...]

    def run(self, tensors: Sequence[Any], numbers: Sequence[int], results: list[Any]) -> None:
        rest, count = iter(tensors), len(self.number_paths)
        operands = {path: next(rest) for path in self.paths} | dict(zip(self.number_paths, numbers, strict=False))
        saved, token = [next(rest) for _ in range(self.saved)], next(rest)
        gradients = tuple([next(rest) if is_given else None for is_given in self.are_given])
        made = self.forward.record_of(tuple(numbers[count:]), token)
        values = *made.needs(self.forward.values(operands), saved), gradients, tuple(range(len(results)))
        apply(made.backward, values, self.forward.backend, tuple(results))


class _Calls(dict[str, tuple[Any, Sequence[tuple[Any, tuple[int, ...]]]]]):
    """Each with the dtype of each result, and the order of its axes."""

    def __missing__(self, name: str) -> Any:
        raise ArgumentError(
            f"The graph calls `{name.partition(' ')[0]}`, a Lanewise function of another process.",
            "build the model in this process, and use torch.compile.",
        )


_CALLS = _Calls()
_NAMES: dict[Hashable, str] = {}
_SERIALS = itertools.count()


def _sizes(arrays: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([size for array in arrays for size in array.shape])


def emit(function: ArrayFunction, values: tuple[Any, ...], backend: str | None) -> Any:
    """Make a call through the operator, which is what PyTorch's tracers record."""
    signature, tensors = signature_of(function), flatten(values, torch.Tensor)

    def settled(path: Path, symbol: Any) -> Any:
        # An integer may be an axis or a size, unless the function takes it at run time.
        pin = signature.pins.get(signature.names[path[0]])
        is_run_time = signature.convention is Convention.ELEMENTWISE if pin is None else hasattr(pin, "is_float")
        # The operator's integers have 64 bits and a sign, which a seed may not fit.
        fits = is_run_time and isinstance(symbol, torch.SymInt) and symbol < 2**63
        return symbol if fits else type(example(symbol))(symbol)

    symbols = flatten(values, _SYMBOLS)
    values = unflatten(values, symbols, itertools.starmap(settled, symbols.items()))
    symbols = flatten(values, _SYMBOLS)
    wanted = {path: each for path, each in tensors.items() if each.requires_grad and torch.is_grad_enabled()}
    taped = Taped.of(function, tuple(wanted))
    results, made = results_of(taped, unflatten(values, symbols, map(example, symbols.values())))
    paths = [*tensors, *symbols]
    blank = unflatten(values, paths, [None] * len(paths))
    forward = _Forward(taped, blank, paths, backend, bool(wanted))
    operands = list(flatten(autograd.detached(values, wanted), torch.Tensor).values())
    key = identity((taped, blank, paths, backend))
    forward, arrays = _call(
        function.__name__, key, forward, operands, [*symbols.values()], results + [_TOKEN] * bool(wanted)
    )
    if wanted:
        written = {each.path for each, *_ in made.writes}
        kept = {path: each for path, each in tensors.items() if path not in written}
        numbers, gradient_types = [*symbols.values(), *_sizes(arrays[:-1])], list(map(like, wanted.values()))

        def pull(saved: Sequence[Any], gradients: tuple[Any, ...]) -> Any:
            given = [each for each in gradients[:-1] if each is not None]
            backward = _Backward(
                forward, (*kept,), (*symbols,), made.saved, tuple(x is not None for x in gradients[:-1])
            )
            return _call(
                f"{function.__name__}_backward", backward, backward, [*saved, *given], numbers, gradient_types
            )[1]

        arrays = autograd.joined(function, made, list(kept.values()), arrays, made.saved + 1, wanted, pull)
    return autograd.delivered(function, made, values, arrays)


def _call(
    title: str, key: Hashable, call: Any, tensors: Sequence[Any], numbers: Sequence[Any], results: Sequence[Result]
) -> tuple[Any, Sequence[Any]]:
    """The first call that was made with this key, and the operator's results."""
    layouts = tuple((result.dtype, result.order) for result in results)
    if (name := _NAMES.get((key, layouts))) is None:
        name = _NAMES[key, layouts] = f"{title} #{next(_SERIALS)} {layouts}"
        _CALLS[name] = call, layouts
    sizes = [size for result in results for size in result.shape]
    return _CALLS[name][0], torch.ops.lanewise.call.default(name, tensors, numbers, sizes)


def _allocate(name: str, tensors: Sequence[Any], numbers: Sequence[int], sizes: Sequence[int]) -> list[Any]:
    rest, device = iter(sizes), tensors[0].device
    return [
        torch.empty_permuted([next(rest) for _ in order], order, dtype=dtype, device=device)
        for dtype, order in _CALLS[name][1]
    ]


def _run(name: str, tensors: Sequence[Any], numbers: Sequence[int], sizes: Sequence[int]) -> list[Any]:
    results = _allocate(name, tensors, numbers, sizes)
    _CALLS[name][0].run(tensors, numbers, results)
    return results


# `torch.library.custom_op` would add more to each call than the launch takes.
_LIBRARY = torch.library.Library("lanewise", "DEF")
_LIBRARY.define("call(str name, Tensor[] tensors, SymInt[] numbers, SymInt[] sizes) -> Tensor[]")
_LIBRARY.impl("call", torch.compiler.disable(_run), "CompositeExplicitAutograd")
torch.library.register_fake("lanewise::call", _allocate, lib=_LIBRARY)
