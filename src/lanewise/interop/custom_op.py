"""A call as an operator in one of PyTorch's graphs, and its gradient as another.

An operator's arguments spell out its results' shapes, dtypes and layouts. So a graph that comes from PyTorch's disk
cache is right for whichever function has that name in this process. An export has a name that any process can read.
"""

from __future__ import annotations

import itertools
import threading
import uuid
import weakref
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from lanewise.errors import ArgumentError
from lanewise.graph.batching import Batched
from lanewise.graph.functions.function import ArrayFunction
from lanewise.graph.grad.tape import Backward, Record, Taped
from lanewise.interop import autograd, saved
from lanewise.interop.holding import held, identity, taken
from lanewise.interop.operators import CALL, FUNCTION
from lanewise.interop.shapes import Result, example, is_exporting, like, results_of
from lanewise.private_apis import for_torch_compile, torch_internals
from lanewise.runtime.arrays.pytorch import refuse_tangent
from lanewise.runtime.call.function import WrongOut, apply_by_name, signature_of
from lanewise.runtime.call.signature import Convention
from lanewise.runtime.call.trees import Path, flatten, unflatten

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_MOST_RECORDS = 65_536
_TOKEN = Result([1], torch.uint8, (0,))
_INTERNALS = torch_internals(torch)
Layouts = Sequence[tuple[Any, tuple[int, ...]]]
"""The dtype of each result, and the order of its axes."""


class _Tracer(threading.local):
    is_compile = False


_tracer = _Tracer()


@contextmanager
def compiling(is_compile: bool) -> Iterator[None]:
    """Says whether the graph is torch.compile's. That guards its functions, and takes their gradients in advance."""
    outer, _tracer.is_compile = _tracer.is_compile, is_compile
    try:
        yield
    finally:
        _tracer.is_compile = outer


class _Site(NamedTuple):
    """All of a call but its operands."""

    function: ArrayFunction
    values: Any
    """With None at each of `paths`: those of the tensors, and then those of the symbolic numbers."""
    paths: tuple[Path, ...]
    wanted: tuple[Path, ...]
    backend: str | None
    autocast: Any


class _Forward:
    """A call whose last result, if it has a gradient, is a token: its address leads back to the call's own trace."""

    def __init__(self, site: _Site, is_kept: bool, text: str | None = None) -> None:
        """Only torch.compile knows to drop a graph whose function is gone. `text` is the name in an export."""
        self._held, self._site, self._text = held(site[:2]), site._replace(function=None, values=None), text  # type: ignore[arg-type]
        self.kept, self.backend = site if is_kept else None, site.backend
        self._by_sizes: dict[Hashable, Record | None] = {}
        """The one record that calls with these sizes have had, or None if they have had several."""
        self._by_token: dict[int, Record] = {}
        self._verified: weakref.WeakSet[Record] = weakref.WeakSet()

    def run(self, tensors: Sequence[Any], numbers: Sequence[int], results: list[Any]) -> None:
        """As `out`, the results that the graph counts on are checked against those that the function gives."""
        wanted = self._site.wanted
        outs = tuple(results[: len(results) - bool(wanted)])
        _, made = self._call(autograd.with_gradients_on if wanted else apply_by_name, tensors, numbers, outs)
        if wanted:
            self._note(made, outs, results[-1])

    def called(self, tensors: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
        """The same results from a call like a user's, which autograd and the transforms see."""
        arrays, made = self._call(apply_by_name, tensors, numbers, None)
        if not self._site.wanted:
            return list(arrays)
        token = tensors[0].new_empty(_TOKEN.shape, dtype=_TOKEN.dtype)
        if not (_INTERNALS.is_hollow(token) or _INTERNALS.is_transformed(token)):
            self._note(made, arrays, token)
        return [*arrays, token]

    def _call(self, how: Any, tensors: Sequence[Any], numbers: Sequence[Any], outs: Any) -> tuple[Any, Record]:
        (function, values), site = taken(self._held), self._site
        given = unflatten(values, site.paths, [*tensors, *numbers])
        with autograd.autocast_as(tensors[0], site.autocast):
            arrays, made = how(Taped.of(function, site.wanted), given, site.backend, outs)
        if made.write_back is not None:
            raise ArgumentError(
                f"`{function.__name__}` now changes Python's state, which it did not when it was compiled.",
                "make the call in a function under `torch.compiler.disable`.",
            )
        if self._text is not None and made not in self._verified:  # Any change to the function makes a new trace.
            saved.require_same(self._text, (function, values))
            self._verified.add(made)
        return arrays, made

    def _note(self, made: Record, arrays: Sequence[Any], token: Any) -> None:
        if self._by_sizes.setdefault(key := _sizes(arrays), made) is not made:
            self._by_sizes[key] = None
        if len(self._by_token) >= _MOST_RECORDS:
            self._by_token.clear()
        self._by_token[token.data_ptr()] = made

    def record_of(self, sizes: Hashable, token: Any) -> Record:
        if (made := self._by_sizes.get(sizes) or self._by_token.get(token.data_ptr())) is None:
            raise ArgumentError(
                "A backward pass cannot tell which trace its forward call had, since what that reads has changed.",
                "pass what changes as an argument, or make the call under `torch.compiler.disable`.",
            )
        return made

    def values(self, operands: dict[Path, Any]) -> Any:
        return unflatten(taken(self._held)[1], operands, operands.values())

    @property
    def count(self) -> int:
        """The number of tensors that need gradients."""
        return len(self._site.wanted)


class _Backward(NamedTuple):
    """Its tensors are those at `paths`, the saved ones, the token and the gradients that are not None.

    Its numbers are those of the forward call, and then the sizes of that call's results.
    """

    forward: _Forward
    paths: tuple[Path, ...]
    number_paths: tuple[Path, ...]
    saved: int
    are_given: tuple[bool, ...]

    def run(self, tensors: Sequence[Any], numbers: Sequence[int], results: list[Any] | None) -> Any:
        rest, count = iter(tensors), len(self.number_paths)
        operands = {path: next(rest) for path in self.paths} | dict(zip(self.number_paths, numbers, strict=False))
        saved, token = [next(rest) for _ in range(self.saved)], next(rest)
        gradients = tuple([next(rest) if is_given else None for is_given in self.are_given])
        made = self.forward.record_of(tuple(numbers[count:]), token)
        values = *made.needs(self.forward.values(operands), saved), gradients, tuple(range(self.forward.count))
        return apply_by_name(made.backward, values, self.forward.backend, results and tuple(results))

    def called(self, tensors: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
        return list(self.run(tensors, numbers, None))


class _Calls(dict[str, tuple[Any, Layouts]]):
    def __missing__(self, name: str) -> Any:
        if not saved.is_saved(name):
            raise ArgumentError(
                f"The graph calls `{name.partition(' ')[0]}`, a Lanewise function of another process.",
                "build the model in this process, or save it with torch.export.",
            )
        (function, values), (paths, backend, autocast, layouts) = saved.read(name)
        self[name] = _Forward(_Site(function, values, paths, (), backend, autocast), True, name), layouts
        return self[name]


_CALLS = _Calls()
_NAMES: dict[Hashable, str] = {}
_SERIALS = itertools.count()


def _sizes(arrays: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([size for array in arrays for size in array.shape])


def _with_symbols_settled(function: ArrayFunction, values: Any) -> tuple[Any, dict[Path, Any], dict[Path, Any]]:
    """The values, the symbols that are left in them with the floats first, and the integers that may decide a shape."""
    signature = signature_of(function)

    def is_run_time(path: Path) -> bool:
        pin = signature.pins.get(signature.names[path[0]])
        return signature.convention is Convention.ELEMENTWISE if pin is None else hasattr(pin, "is_float")

    def settled(symbol: Any) -> Any:
        if isinstance(symbol, torch.SymFloat) and not _tracer.is_compile:  # No other tracer can trace again.
            return float(symbol) if symbol.node.expr.is_number else symbol
        # The operator's integers have 64 bits and a sign, which a seed may not fit.
        fits = isinstance(symbol, torch.SymInt) and not symbol.node.expr.is_number
        fits = fits and (abs(example(symbol)) < 2**62 if is_exporting() else symbol < 2**63)
        return symbol if fits else type(example(symbol))(symbol)

    symbols = flatten(values, _SYMBOLS)
    values = unflatten(values, symbols, map(settled, symbols.values()))
    floats, integers = flatten(values, torch.SymFloat), flatten(values, torch.SymInt)
    return values, floats | integers, {path: x for path, x in integers.items() if not is_run_time(path)}


def emit(function: ArrayFunction, values: tuple[Any, ...], backend: str | None) -> Any:
    """Make a call through an operator, which is what PyTorch's tracers record."""
    (values, symbols, integers), tensors = _with_symbols_settled(function, values), flatten(values, torch.Tensor)
    for path, tensor in tensors.items():
        refuse_tangent(torch, tensor, signature_of(function).names[path[0]])
    if len({each.is_meta for each in tensors.values()}) > 1:
        raise ArgumentError(f"Only some tensors of `{function.__name__}` are meta ones.", "put them all on one device.")
    # An export's graph lies above autograd, so there the operator has the gradient.
    is_export = not _tracer.is_compile and (is_exporting() or _INTERNALS.is_before_dispatch())
    is_taped = torch.is_grad_enabled() and not is_export
    wanted = {path: each for path, each in tensors.items() if each.requires_grad and is_taped}
    paths, operands = (*tensors, *symbols), list(tensors.values())
    blank, autocast = unflatten(values, paths, [None] * len(paths)), autograd.autocast_of(operands[0])
    site = _Site(function, blank, paths, tuple(wanted), backend, autocast)
    with autograd.autocast_as(operands[0], autocast):
        examples = unflatten(values, symbols, map(example, symbols.values()))
        results, made = results_of(Taped.of(function, site.wanted), examples, integers)
    operator, results = CALL if _tracer.is_compile else FUNCTION, results + [_TOKEN] * bool(wanted)
    if is_export and not isinstance(function, (Taped, Batched, Backward)):
        name = saved.text_of(function.__name__, site[:2], (paths, backend, autocast, _layouts(results)))
        _CALLS[name] = _Forward(site, True, name), _layouts(results)
    else:
        name = _name_of(function.__name__, identity(site), _Forward(site, False), results)
        if not _tracer.is_compile and get_proxy_mode() is not None:
            _CALLS[name][0].kept = site
    if not wanted:
        arrays = _emitted(operator, name, operands, [*symbols.values()], results)
        return autograd.delivered(function, made, values, arrays)
    with torch.no_grad():
        arrays = _emitted(operator, name, operands, [*symbols.values()], results)
    forward, written = _CALLS[name][0], {each.path for each, *_ in made.writes}
    kept = {path: each for path, each in tensors.items() if path not in written}
    numbers, gradient_types = [*symbols.values(), *_sizes(arrays[:-1])], list(map(like, wanted.values()))

    def pull(saved: Sequence[Any], gradients: tuple[Any, ...]) -> Any:
        given = [each for each in gradients[:-1] if each is not None]
        backward = _Backward(forward, (*kept,), (*symbols,), made.saved, tuple(x is not None for x in gradients[:-1]))
        name = _name_of(f"{function.__name__}_backward", backward, backward, gradient_types)
        return _emitted(operator, name, [*saved, *given], numbers, gradient_types)

    arrays = autograd.joined(function, made, list(kept.values()), arrays, made.saved + 1, wanted, pull)
    return autograd.delivered(function, made, values, arrays)


def _layouts(results: Sequence[Result]) -> Layouts:
    return tuple((result.dtype, result.order) for result in results)


def _name_of(title: str, key: Hashable, call: Any, results: Sequence[Result]) -> str:
    """The name of the first call that had this key. Only torch.compile may meet it again in another process."""
    layouts, is_compile = _layouts(results), _tracer.is_compile
    if (name := _NAMES.get((key, layouts, is_compile))) is None:
        serial = next(_SERIALS) if is_compile else uuid.uuid4().hex
        name = _NAMES[key, layouts, is_compile] = f"{title} #{serial} {layouts}"
        _CALLS[name] = call, layouts
    return name


def _emitted(
    operator: Any, name: str, tensors: Sequence[Any], numbers: Sequence[Any], results: Sequence[Result]
) -> Any:
    count = sum(isinstance(each, torch.SymFloat) for each in numbers)
    sizes = [size for result in results for size in result.shape]
    return operator(name, tensors, numbers[count:], sizes, *[numbers[:count]] * bool(count))


def allocate(name: str, tensors: Sequence[Any], numbers: Any, sizes: Sequence[int], floats: Any = None) -> list[Any]:
    rest, device = iter(sizes), tensors[0].device
    return [
        torch.empty_permuted([next(rest) for _ in order], order, dtype=dtype, device=device)
        for dtype, order in _CALLS[name][1]
    ]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def run(name: str, tensors: Sequence[Any], numbers: Any, sizes: Sequence[int], floats: Any = None) -> list[Any]:
    results = allocate(name, tensors, numbers, sizes)
    try:
        _CALLS[name][0].run(tensors, floats + numbers if floats else numbers, results)
    except WrongOut as error:
        raise _unforeseen(name, error.due) from None
    return results


@torch.compiler.disable  # type: ignore[untyped-decorator]
def called(name: str, tensors: Sequence[Any], numbers: Any, sizes: Sequence[Any], floats: Any = None) -> list[Any]:
    call, layouts = _CALLS[name]
    arrays: list[Any] = call.called(tensors, floats + numbers if floats else numbers)
    if _sizes(arrays) != tuple(sizes) or [each.dtype for each in arrays] != [dtype for dtype, _ in layouts]:
        raise _unforeseen(name, [(each.dtype, each.shape) for each in arrays])
    return arrays


def _unforeseen(name: str, results: Sequence[tuple[Any, Sequence[int]]]) -> ArgumentError:
    found = ", ".join(f"{dtype}{list(shape)}" for dtype, shape in results)
    return ArgumentError(
        f"`{name.partition(' ')[0]}` gives {found}, where the graph counts on another shape or dtype.",
        "give torch.compile `dynamic=False`. Or trace or export the program again, with tensors like these.",
    )


def with_gradient(name: str, tensors: Sequence[Any], numbers: Any, sizes: Sequence[Any], floats: Any = None) -> Any:
    for tensor in tensors:
        refuse_tangent(torch, tensor, f"an argument of {name.partition(' ')[0]}")
    if not autograd.need_gradients(tensors):
        with for_torch_compile("below_autograd")():
            return FUNCTION(name, tensors, numbers, sizes, floats)
    # Taping could fix an export's sizes, and a backward pass knows its forward call only if that was real.
    if is_exporting() or (isinstance(_CALLS[name][0], _Backward) and any(map(_INTERNALS.is_hollow, tensors))):
        return list(_Untaped.apply((name, numbers, sizes, floats), *tensors))
    return called(name, tensors, numbers, sizes, floats)


class _Untaped(torch.autograd.Function):  # type: ignore[misc]
    """While a graph is made, it only tells which results need gradients."""

    @staticmethod
    def forward(ctx: Any, call: Any, *tensors: Any) -> tuple[Any, ...]:
        name, *rest = ctx.call = call
        return tuple(FUNCTION(name, tensors, *rest))

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        raise ArgumentError(
            f"The gradient of `{ctx.call[0].partition(' ')[0]}` cannot be taken while this graph is made.",
            "trace the forward pass, and call `backward()` on what the program gives for real tensors.",
        )
