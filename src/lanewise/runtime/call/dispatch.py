"""The quick way through a call that is like an earlier one.

A full call classifies its arguments, finds code for them and packs their description. If the next call's arrays
have the same types, shapes, strides and alignment, all of that stands, and only the *words* are new: the address of
each array and the bits of each scalar. So a full call leaves a *replay*: a straight-line function that tests as
much, and launches. Whatever is in doubt takes the full way, which also has the error messages.

A replay of a short CPU kernel on NumPy arrays that has served many calls gets a native one in front of it, which
makes the same tests in machine code.
"""

from __future__ import annotations

import itertools
import struct
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from lanewise import options
from lanewise.analysis.facts import ALIGNMENT
from lanewise.backends.interface import Argument, View
from lanewise.backends.patterns import CallPattern, Distance, NativeMaker
from lanewise.backends.script import Script
from lanewise.ir import DType
from lanewise.ir.types import index, weak_float
from lanewise.lang.captures import Captures, fingerprint
from lanewise.lang.launch_limits import Limit
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.call.arguments import Arguments, encode_scalar
from lanewise.runtime.call_patterns import Role, distances, has_pattern, pattern_of_call

MISSED = object()
HOT = 1000
"""The calls that a replay serves before it gets a native one. Loading the first takes as long as that many."""
_MOST_OUTLINES, _MOST_ALIKE = 2048, 12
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

Body = Callable[[Script, list[str], list[str]], None]
"""Writes the rest of a replay, given its words and its arrays. That may return `MISSED`, having done nothing."""


class DispatchCache:
    """One function's replays. `call(values, settings)` gives a result, or `MISSED`."""

    def __init__(self) -> None:
        self.call: Callable[[Sequence[Any], Any], Any] = _miss
        """The replay that last served. It hands any other call to `_search`."""
        self._replays: dict[Hashable, list[Callable[..., Any]]] = {}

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
        values: tuple[Any, ...],
        roles: tuple[Role, ...],
        settings: Hashable,
        arguments: Arguments,
        written: Iterable[int],
        captures: Sequence[Captures],
        body: Body,
        native: NativeMaker | None = None,
    ) -> None:
        """Remember a full call. `written` are positions in `arguments.values`, and `settings` its other options.

        `native` makes something that does all that `body` does on NumPy arrays.
        """
        views = [value for value in arguments.values if isinstance(value, View)]
        pairs = zip(arguments.arrays, views, strict=True)
        if not all(library.quick_key and library.is_direct(view) for (library, _), view in pairs):
            return
        if not _has_only_tuples(values, roles):
            return
        script, key = Script(), (settings, _outline(values))
        apart = list(distances(arguments.values, written))
        script.names |= _SCRIPT_NAMES | {"search": self._search}
        with script.block("try"):
            guard = _Guard(script, values, roles, settings)
            guard.require(*_addresses_alike(script, guard.words, arguments.values, apart))
            guard.require(*(_within(script, guard.words, limit) for limit in arguments.limits))
            guard.require(*(_unchanged(script, each) for each in captures if not each.is_empty))
        script.add("except (ArithmeticError, RuntimeError, TypeError, ValueError): return otherwise(v, settings)")
        body(script, guard.words, guard.arrays)
        if native and has_pattern(arguments):
            pattern = pattern_of_call(values, roles, settings, arguments, apart, captures)
            promote = script.bind(partial(self._promote, key, native, pattern))
            script.add(f"if next({script.bind(itertools.count(1))}) == {HOT}: {promote}(itself())")
        if len(self._replays) >= _MOST_OUTLINES:
            self._replays = {}
        replay = script.function("v, settings, otherwise=search")
        script.names["itself"] = weakref.ref(replay)
        self.call = replay
        self._replays[key] = [replay, *self._replays.get(key, ())][:_MOST_ALIKE]

    def _promote(self, key: Hashable, native: NativeMaker, pattern: CallPattern, replay: Callable[..., Any]) -> None:
        if (quicker := native(pattern, replay)) and (alike := self._replays.get(key)):
            self.call, self._replays[key] = quicker, [quicker if each is replay else each for each in alike]


def _miss(values: Sequence[Any], settings: Any) -> Any:
    return MISSED


def _outline(values: Sequence[Any]) -> Hashable:
    """It only narrows the search. Each replay makes sure for itself."""
    return tuple([_outline(each) if isinstance(each, tuple) else getattr(each, "shape", None) for each in values])


def _has_only_tuples(value: Any, role: Role) -> bool:
    if isinstance(role, tuple):
        return isinstance(value, tuple) and all(map(_has_only_tuples, value, role))
    return not isinstance(value, list | dict)


class _Guard:
    """Writes the tests that a call's values are like these, and the reading of its words."""

    def __init__(self, script: Script, values: tuple[Any, ...], roles: tuple[Role, ...], settings: Hashable) -> None:
        self._script = script
        self.words: list[str] = []
        self.arrays: list[str] = []
        self._by_library: dict[Library, dict[str, Any]] = {}
        self._tests = [f"settings == {script.bind(settings)}"]
        self._tests.append(f"backend_token() == {script.bind(options.backend_token())}")
        self._reads: list[str] = []
        self._unpack("v", values, roles)
        self.require(*self._tests, *(each.quick_test(script, arrays) for each, arrays in self._by_library.items()))
        for line in self._reads:
            script.add(line)

    def require(self, *tests: str) -> None:
        if tests:
            self._script.add(f"if not ({' and '.join(tests)}): return otherwise(v, settings)")

    def _unpack(self, v: str, values: tuple[Any, ...], roles: tuple[Role, ...]) -> None:
        """A tuple of another length raises `ValueError`."""
        names = [f"{v}_{k}" for k in range(len(roles))]
        self._script.add(f"[{', '.join(names)}] = {v}")
        self.require(*(f"type({n}) is {self._script.bind(type(x))}" for n, x in zip(names, values, strict=True)))
        for name, value, role in zip(names, values, roles, strict=True):
            if isinstance(role, tuple):
                self._unpack(name, value, role)
            elif role is not None:
                self._read(name, value, role)
            elif type(value) not in _PLAIN:
                self._tests.append(f"fingerprint({name}) == {self._script.bind(fingerprint(value))}")
            elif value is not None:
                self._tests.append(f"{name} == {self._script.bind(value)}")

    def _read(self, v: str, value: Any, role: Library | DType) -> None:
        self.words.append(word := f"{v}_word")
        if isinstance(role, Library):
            self._script.names |= role.quick_names()
            self._by_library.setdefault(role, {})[v] = value
            self.arrays.append(v)
            self._reads.append(f"{word} = {role.quick_address.format(v)}")
        elif type(value) is float and role is weak_float:
            self._reads.append(f"[{word}] = unpack_word(pack_float({v}))")
        else:
            quick = f"{v} if 0 <= {v} <= {index.max} else " if type(value) is int and role is index else ""
            self._reads.append(f"{word} = {quick}encode('', {v}, {self._script.bind(role)})")


def _addresses_alike(
    script: Script, words: Sequence[str], values: Sequence[Argument], apart: Iterable[Distance]
) -> Iterator[str]:
    """Arrays must be aligned as before, and overlap exactly as before or not at all."""
    for word, value in zip(words, values, strict=True):
        if isinstance(value, View):
            yield f"{word} and {word} % {ALIGNMENT} == {value.address % ALIGNMENT}"
    for a, b, overlap, low, high in apart:
        if overlap:
            yield f"{words[a]} - {words[b]} == {script.bind(low)}"
        else:
            yield f"not {script.bind(low)} < {words[a]} - {words[b]} < {script.bind(high)}"


def _within(script: Script, words: Sequence[str], limit: Limit) -> str:
    listed, (low, high) = ", ".join(words[k] for k in limit.positions), limit.allowed
    if limit.value.op != "param" or not low <= 0 <= high:
        return f"{script.bind(limit.holds)}({listed})"
    return f"({listed} <= {min(high, index.max)} or {listed} >= {2**64 + max(low, index.min)})"


def _unchanged(script: Script, captures: Captures) -> str:
    test, names = f"{script.bind(captures.unchanged)}()", captures.only_names()
    same = (f"{script.bind(space.get)}({script.bind(name)}) is {script.bind(value)}" for space, name, value in names)
    return f"({' and '.join(same)} or {test})" if names else test
