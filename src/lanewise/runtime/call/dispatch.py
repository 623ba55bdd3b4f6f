"""The dispatch cache: the quick way through a call that is like an earlier one.

A full call classifies its arguments, finds a plan for them and packs their description. If the next call's arrays
have the same types, shapes, strides and alignment, all of that stands, and only the *words* are new: the address of
each array and the bits of each scalar. So a full call leaves a *replay*: a straight-line function that tests as
much, and launches. Whatever is in doubt takes the full way, which also has the error messages.
"""

from __future__ import annotations

import functools
import struct
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from lanewise import options
from lanewise.analysis.facts import ALIGNMENT
from lanewise.backends import layout
from lanewise.backends.interface import HOST, Argument, View
from lanewise.backends.script import Script
from lanewise.ir import DType
from lanewise.ir.types import index, weak_float
from lanewise.lang.captures import fingerprint
from lanewise.lang.launch_limits import Limit
from lanewise.lang.records import Columns
from lanewise.lang.values import is_struct
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.call.arguments import encode_scalar
from lanewise.runtime.call.call import Call
from lanewise.runtime.call.signature import ArrayKind, Constant, ContainerKind, Kind, Symbolic
from lanewise.runtime.call.trees import pairs
from lanewise.runtime.plan.builder import Planned

MISSED = object()
_MOST_OUTLINES, _MOST_ALIKE = 2048, 12
_MOST_PAIRS = 256
"""With more pairs of arrays to keep apart, sorting the addresses is quicker than a test for each pair."""
_PLAIN = (int, bool, str, type(None))
"""Equal values of one of these types compile alike."""
_SCRIPT_NAMES = {
    "MISSED": MISSED,
    "backend_token": options.backend_token,
    "fingerprint": fingerprint,
    "encode": encode_scalar,
    "pack_float": struct.Struct("d").pack,
    "unpack_word": struct.Struct("Q").unpack,
}

Body = Callable[[Script, list[str], dict[int, str]], None]
"""Writes the rest of a replay, given its words and its arrays. That may return `MISSED`, having done nothing."""


class DispatchCache:
    """One function's replays. `call(values, settings)` gives a result, or `MISSED`."""

    def __init__(self) -> None:
        self.call: Callable[[Sequence[Any], Any], Any] = _miss
        """The replay that last served. It hands any other call to `_search`."""
        self._replays: dict[Hashable, list[Callable[..., Any]]] = {}

    def clear(self) -> None:
        self.call, self._replays = _miss, {}

    def _search(self, values: Sequence[Any], settings: Any) -> Any:
        try:
            alike = self._replays.get((settings, _outline(values)), ())
        except Exception:  # Whatever a strange argument raises, the full call says it better.
            return MISSED
        for replay in alike:
            if (result := replay(values, settings, _miss)) is not MISSED:
                self.call = replay
                return result
        return MISSED

    def learn(
        self,
        call: Call,
        settings: Hashable,
        body: Body,
        planned: Planned,
    ) -> None:
        """Remember a full call, whose other options are `settings`."""
        arguments = call.arguments
        are_direct = (each.quick_key and each.is_direct(arguments.view(k)) for k, (each, _) in arguments.arrays.items())
        if arguments.lists or not all(are_direct) or (planned.tells_arrays_apart and arguments.repeats()):
            return
        values, kinds = call.with_out()
        try:
            script, key = Script(), (settings, _outline(values))
        except LookupError:  # From a dict whose items are its attributes.
            return
        script.names |= _SCRIPT_NAMES | {"search": self._search}
        with script.block("try"):
            guard = _Guard(script, call, settings)
            guard.unpack("v", values, kinds)
            guard.require(*(each.test(script.bind) for each in planned.captures if not each.is_empty))
            for source in planned.sources:
                guard.fetch(source.fetch)
            guard.finish()
            guard.require(
                *_addresses_alike(script, guard.words, arguments.values, [*planned.plan.written, *planned.watched])
            )
            for number in planned.plan.written if planned.plan.has_user_atomics and arguments.device == HOST else ():
                library, array = arguments.arrays[number]
                guard.require(f"({library.quick_private.format(guard.arrays[number])}) == {library.is_private(array)}")
            if planned.tells_arrays_apart and guard.arrays:
                identities = ", ".join(f"id({name})" for name in guard.arrays.values())
                guard.require(f"len({{{identities}}}) == {len(guard.arrays)}")
            for positions, holds in planned.assumptions:
                guard.require(f"{script.bind(holds)}({', '.join(guard.words[k] for k in positions)})")
            guard.require(*(_within(script, guard.words, limit) for limit in arguments.limits))
        errors = "ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError"
        script.add(f"except ({errors}): return otherwise(v, settings)")
        body(script, guard.words, guard.arrays)
        if len(self._replays) >= _MOST_OUTLINES:
            self._replays = {}
        self.call = replay = script.function("v, settings, otherwise=search")
        self._replays[key] = [replay, *self._replays.get(key, ())][:_MOST_ALIKE]


def _miss(values: Sequence[Any], settings: Any) -> Any:
    return MISSED


def _outline(values: Sequence[Any]) -> Hashable:
    """It only narrows the search. Each replay makes sure for itself."""
    real = (each for each in values if not isinstance(each, Symbolic))
    return tuple([_outline(each) if isinstance(each, tuple) else _shape(each) for each in real])


def _shape(value: Any) -> Hashable:
    shape = getattr(value, "shape", None)
    return shape if isinstance(shape, tuple) and not is_struct(value) else None


class _Guard:
    """Writes the tests that a call's values are like those of `call`, and the reading of its words."""

    def __init__(self, script: Script, call: Call, settings: Hashable) -> None:
        self._script, self._arguments = script, call.arguments
        self.words: list[str] = []
        self.arrays: dict[int, str] = {}
        self._by_library: dict[Library, dict[str, Any]] = {}
        self._tests = [f"settings == {script.bind(settings)}"]
        self._tests.append(f"backend_token() == {script.bind(options.backend_token())}")
        self._reads: list[str] = []

    def require(self, *tests: str) -> None:
        if tests:
            self._script.add(f"if not ({' and '.join(tests)}): return otherwise(v, settings)")

    def unpack(self, v: str, container: Any, kinds: tuple[Kind, ...]) -> None:
        """A container of another length raises `ValueError`."""
        names, values = [f"{v}_{k}" for k in range(len(kinds))], [item for _, item in pairs(container)]
        if isinstance(container, dict):
            self._tests.append(f"tuple({v}) == {self._script.bind(tuple(container))}")
        self._script.add(f"[{', '.join(names)}] = {self._items(v, container)}")
        self.require(*(f"type({n}) is {self._script.bind(type(x))}" for n, x in zip(names, values, strict=True)))
        for name, value, kind in zip(names, values, kinds, strict=True):
            if isinstance(kind, ContainerKind) and kind.type is Columns:
                self._tests.append(f"{name}.dtype.names == {self._script.bind(kind.keys)}")
                self.unpack(name, Columns.of(value), kind.items)
            elif isinstance(kind, tuple | ContainerKind):
                self.unpack(name, value, kind if isinstance(kind, tuple) else kind.items)
            elif isinstance(kind, ArrayKind):
                self._read_array(name)
            elif not isinstance(kind, Constant):
                self._read_scalar(name, value, kind)
            elif isinstance(kind.fingerprint, weakref.ref):
                self._tests.append(f"{name} is {self._script.bind(kind.fingerprint)}()")
            elif type(value) not in _PLAIN:
                self._tests.append(f"fingerprint({name}) == {self._script.bind(kind.fingerprint)}")
            elif value is not None:
                self._tests.append(f"{name} == {self._script.bind(value)}")

    def _items(self, v: str, container: Any) -> str:
        script = self._script
        if isinstance(container, tuple | list | dict):
            return f"{v}{'.values()' * isinstance(container, dict)}"
        if type(container) is Columns:  # A replay's kernel has not used the fields that kernels cannot.
            plain = script.let(f"{script.bind(np.asarray)}({v})")
            items = (script.bind(x) if isinstance(x, str) else f"{plain}[{k!r}]" for k, x in pairs(container))
        else:
            if hasattr(container, "__dict__"):
                self._tests.append(f"len({v}.__dict__) == {len(vars(container))}")
            items = (f"{v}.{k}" if k.isidentifier() else f"getattr({v}, {k!r})" for k, _ in pairs(container))
        return f"[{', '.join(items)}]"

    def fetch(self, fetch: Callable[[], Any]) -> None:
        script, (_, array) = self._script, self._arguments.arrays[len(self.words)]
        name = script.let(f"{script.bind(fetch)}()")
        self._tests.append(f"type({name}) is {script.bind(type(array))}")
        self._read_array(name)

    def finish(self) -> None:
        self.require(*self._tests, *(each.quick_test(self._script, xs) for each, xs in self._by_library.items()))
        for line in self._reads:
            self._script.add(line)

    def _read_array(self, v: str) -> None:
        library, array = self._arguments.arrays[number := len(self.words)]
        self._script.names |= library.quick_names()
        self._by_library.setdefault(library, {})[v] = array
        self.arrays[number] = v
        self.words.append(f"{v}_word")
        self._reads.append(f"{v}_word = {library.quick_address.format(v)}")

    def _read_scalar(self, v: str, value: Any, dtype: DType) -> None:
        self.words.append(word := f"{v}_word")
        if type(value) is float and dtype is weak_float:
            self._reads.append(f"[{word}] = unpack_word(pack_float({v}))")
        else:
            quick = f"{v} if 0 <= {v} <= {index.max} else " if type(value) is int and dtype is index else ""
            self._reads.append(f"{word} = {quick}encode('', {v}, {self._script.bind(dtype)})")


def _addresses_alike(
    script: Script, words: Sequence[str], values: Sequence[Argument], written: Sequence[int]
) -> Iterator[str]:
    """Arrays must be aligned as before. One that is written must overlap the others as before, or not at all."""
    spans = {k: (value.address, *layout.span(value)) for k, value in enumerate(values) if isinstance(value, View)}
    for k, (address, _, _) in spans.items():
        yield f"{words[k]} and {words[k]} % {ALIGNMENT} == {address % ALIGNMENT}"
    if len(written) * len(spans) > _MOST_PAIRS:
        changing = set(written)
        extents = [(low - address, high - address, k in changing) for k, (address, low, high) in spans.items()]
        if _are_apart(extents, *(address for address, _, _ in spans.values())):
            yield f"{script.bind(functools.partial(_are_apart, extents))}({', '.join(words[k] for k in spans)})"
            return
    for a, b in sorted({(min(k, other), max(k, other)) for k in written for other in spans if other != k}):
        (first, low, high), (second, other_low, other_high) = spans[a], spans[b]
        now, distance = first - second, f"{words[a]} - {words[b]}"
        if low < other_high and other_low < high:
            yield f"{distance} == {script.bind(now)}"
        else:
            yield f"not {script.bind(now + other_low - high)} < {distance} < {script.bind(now + other_high - low)}"


def _are_apart(extents: Sequence[tuple[int, int, bool]], *addresses: int) -> bool:
    """Whether no written array meets another. Each has its bytes' range about its address, and if it is written."""
    spans = [(at + low, at + high, is_written) for at, (low, high, is_written) in zip(addresses, extents, strict=True)]
    end = written_end = 0
    for low, high, is_written in sorted(spans):
        if low < (end if is_written else written_end):
            return False
        if high > end:
            end = high
        if is_written:
            written_end = high
    return True


def _within(script: Script, words: Sequence[str], limit: Limit) -> str:
    listed, (low, high) = ", ".join(words[k] for k in limit.positions), limit.allowed
    if limit.value.op != "param" or not low <= 0 <= high:
        return f"{script.bind(limit.holds)}({listed})"
    return f"({listed} <= {min(high, index.max)} or {listed} >= {2**64 + max(low, index.min)})"
