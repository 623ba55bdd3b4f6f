"""The quick way through a call that is like an earlier one.

A full call classifies its arguments, finds code for them and packs their description. If the next call's arrays
have the same types, shapes, strides and alignment, all of that stands, and only the *words* are new: the address of
each array and the bits of each scalar. Whatever is in doubt takes the full way, which also has the error messages.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from lanewise import options
from lanewise.analysis.facts import ALIGNMENT
from lanewise.backends.interface import Argument, View
from lanewise.ir import DType
from lanewise.ir.types import index, weak_float
from lanewise.lang.captures import Captures, fingerprint
from lanewise.runtime import layout
from lanewise.runtime.arguments import Arguments, encode_scalar
from lanewise.runtime.arrays.library import Library

MISSED = object()
_MOST_REPLAYS = 2048
_MOST_READERS = 8
_PLAIN = (int, bool, str, type(None), DType)
"""Equal values of one of these types compile alike."""

Role: TypeAlias = "Library | DType | tuple[Role, ...] | None"
"""What a value is: an array of a library, a run-time scalar of a type, a tuple, or a compile-time value."""
Shape: TypeAlias = "tuple[type, Library | DType | tuple[Shape, ...] | None]"
Run = Callable[[list[int], list[Any]], Any]
"""Makes a call from its words and its arrays. It may give `MISSED`, having done nothing."""


class Replay(NamedTuple):
    run: Run
    unchanged: Callable[[], bool] | None
    apart: Sequence[tuple[int, int, int, int]]
    """Two words, and the open range in which their difference must not lie, or their arrays would overlap."""
    together: Sequence[tuple[int, int, int]]
    """Two words of arrays that did overlap, and their difference."""


class Shortcuts:
    """One function's replays. `call(values, options)` gives a result, or `MISSED`."""

    def __init__(self) -> None:
        self.call: Callable[[Sequence[Any], Hashable], Any] = _miss
        self._readers: dict[Shape, tuple[Callable[..., Any], dict[Hashable, Replay]]] = {}

    def learn(
        self,
        values: tuple[Any, ...],
        roles: tuple[Role, ...],
        settings: Hashable,
        arguments: Arguments,
        written: Iterable[int],
        captures: Sequence[Captures],
        run: Run,
    ) -> None:
        """Remember a full call. `written` are positions in `arguments.values`, and `settings` its other options."""
        views = [value for value in arguments.values if isinstance(value, View)]
        libraries = [library for library, _ in arguments.arrays]
        if not all(
            library.quick_key and library.is_direct(view) for library, view in zip(libraries, views, strict=True)
        ):
            return
        shape = _shape_of(values, roles)
        if shape is None:
            return
        if shape not in self._readers:
            if len(self._readers) >= _MOST_READERS:
                self._readers, self.call = {}, _miss
            replays: dict[Hashable, Replay] = {}
            key_of, self.call = _compile(shape)(replays, self.call)
            self._readers[shape] = key_of, replays
        key_of, replays = self._readers[shape]
        if len(replays) >= _MOST_REPLAYS:
            replays.clear()
        checks = [each.unchanged for each in captures if not each.is_empty]
        unchanged = checks[0] if len(checks) == 1 else (lambda: all(check() for check in checks)) if checks else None
        replays[key_of(values, settings)] = Replay(run, unchanged, *_distances(arguments.values, written))


def _miss(values: Sequence[Any], settings: Hashable) -> Any:
    return MISSED


def _as_before(words: list[int], together: Sequence[tuple[int, int, int]]) -> bool:
    return all(words[a] - words[b] == distance for a, b, distance in together)


def _distances(values: Sequence[Argument], written: Iterable[int]) -> tuple[list[Any], list[Any]]:
    spans = {k: (value.address, *layout.span(value)) for k, value in enumerate(values) if isinstance(value, View)}
    apart, together = [], []
    for a, b in {(min(k, other), max(k, other)) for k in written for other in spans if other != k}:
        (first, low, high), (second, other_low, other_high) = spans[a], spans[b]
        if low < other_high and other_low < high:
            together.append((a, b, first - second))
        else:
            apart.append((a, b, other_low - high + first - second, other_high - low + first - second))
    return apart, together


def _shape_of(value: Any, role: Role) -> Shape | None:
    if not isinstance(role, tuple):
        return None if isinstance(value, list | dict) else (type(value), role)
    parts = [_shape_of(*pair) for pair in zip(value, role, strict=True)] if isinstance(value, tuple) else [None]
    return None if None in parts else (type(value), tuple(part for part in parts if part))


_TEMPLATE = """
def make(replays, otherwise):
    def key_of(v, settings):
        {reads}
        return {key}

    def call(v, settings):
        try:
            {guarded_reads}
            replay = replays.get({key})
        except (ArithmeticError, RuntimeError, TypeError, ValueError):
            return MISSED
        if replay is None{any_null}:
            return MISSED
        run, unchanged, apart, together = replay
        words = [{words}]
        for a, b, low, high in apart:
            if low < words[a] - words[b] < high:
                return MISSED
        if together and not as_before(words, together):
            return MISSED
        return run(words, [{arrays}]) if unchanged is None or unchanged() else MISSED

    return key_of, call
"""


@functools.lru_cache(maxsize=1024)
def _compile(shape: Shape) -> Callable[..., Any]:
    """Write out the reading of such values, because a loop over them would cost more than the launch.

    No text of the user's gets into the source.
    """
    names: dict[str, Any] = {"MISSED": MISSED, "backend": options.backend_token, "fingerprint": fingerprint}
    names |= {
        "as_before": _as_before,
        "encode": encode_scalar,
        "pack": struct.Struct("d").pack,
        "unpack": struct.Struct("Q").unpack,
    }
    lines: list[str] = []
    key, words, arrays = ["settings", "backend()"], [], []

    def visit(v: str, kind: type, role: Any) -> None:
        names[f"{v}_type"], names[f"{v}_role"] = kind, role
        if isinstance(role, tuple):
            lines.append(f"if type({v}) is not {v}_type or len({v}) != {len(role)}: return otherwise(v, settings)")
            lines.append(f"[{', '.join(f'{v}_{k}' for k in range(len(role)))}] = {v}")
            for k, part in enumerate(role):
                visit(f"{v}_{k}", *part)
            return
        lines.append(f"if type({v}) is not {v}_type: return otherwise(v, settings)")
        if role is None:
            key.append(v if kind in _PLAIN else f"fingerprint({v})")
            return
        words.append(f"{v}_word")
        if isinstance(role, Library):
            names.update(role.quick_names())
            lines.append(f"{v}_word = {role.quick_address.format(v)}")
            key.extend([role.quick_key.format(v), f"{v}_word & {ALIGNMENT - 1}"])
            arrays.append(v)
        elif (kind, role) == (float, weak_float):
            lines.append(f"[{v}_word] = unpack(pack({v}))")
        else:
            quick = f"{v} if 0 <= {v} <= {index.max} else " if (kind, role) == (int, index) else ""
            lines.append(f"{v}_word = {quick}encode('', {v}, {v}_role)")

    visit("v", *shape)
    source = _TEMPLATE.format(
        reads="\n        ".join(lines),
        guarded_reads="\n            ".join(lines),
        key=f"({', '.join(key)})",
        any_null="".join(f" or not {v}_word" for v in arrays),
        words=", ".join(words),
        arrays=", ".join(arrays),
    )
    exec(compile(source, "<lanewise shortcut>", "exec"), names)
    return names["make"]  # type: ignore[no-any-return]
