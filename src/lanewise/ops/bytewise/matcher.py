"""Finding many patterns at once: sieve the text, count each chunk's matches, add the counts up, and then write."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise import lang as lw
from lanewise.backends.interface import HOST, Device
from lanewise.errors import ArgumentError
from lanewise.graph.functions.routines import TraceableRoutine
from lanewise.ops.bytewise import automaton, sieve, walk
from lanewise.ops.bytewise.samples import u8
from lanewise.ops.bytewise.source import Tiling, Words, dense_bytes, position_type, serial_options
from lanewise.ops.catalog.entries import Case
from lanewise.ops.catalog.registration import register
from lanewise.ops.prefix.counts import exclusive_scan
from lanewise.runtime import backends
from lanewise.runtime.arrays.own import OwnArray, placed
from lanewise.runtime.call.workspace import WorkArray, Workspace

_CHUNK_MARKS, _SERIAL_CHUNK_MARKS = 4, 32
_SHORT_TEXT = 1 << 16
"""Up to here a chunk is as short as it can be, so that there are enough of them."""
_LARGEST_SHARED_FILTER = 32 << 10


class Matcher:
    """Finds every occurrence of any of a list of patterns, overlapping ones included.

    `.count(data)` gives their number, and `.find(data)` their offsets and pattern ids, ordered by offset and then id.
    A pattern is bytes, or a str that stands for its UTF-8. Its id is its place in the list, and a duplicate matches
    under each of its ids. `ignore_case` applies to ASCII letters. Time is linear in the data plus the matches.
    Build a matcher once and use it often: it keeps its tables on each device that it has run on, and can be pickled.

    >>> matcher = ops.Matcher(["he", "she", "hers"])
    >>> matcher.count(b"ushers")
    3
    >>> matcher.find(b"ushers")
    (array([1, 2, 2]), array([1, 0, 2]))
    """

    def __init__(self, patterns: Iterable[bytes | str], ignore_case: bool = False) -> None:
        self._patterns, self._ignore_case = _checked(patterns), bool(ignore_case)
        keys = [pattern.lower() for pattern in self._patterns] if ignore_case else self._patterns
        self._longest = max(map(len, keys))
        self._probes, self._filter, self._reaches = sieve.build(keys, self._ignore_case)
        self._automaton = automaton.build(keys, self._ignore_case)
        self._placed: dict[Device, tuple[Any, ...]] = {}

    @property
    def patterns(self) -> tuple[bytes, ...]:
        """The patterns, by id."""
        return self._patterns

    @property
    def ignore_case(self) -> bool:
        return self._ignore_case

    def count(self, data: Any, *, backend: str | None = None) -> int:
        """The number of matches."""
        total: int = _count(self, data, backend=backend)
        return total

    def find(self, data: Any, *, out: Any = None, backend: str | None = None) -> tuple[Any, Any]:
        """The offset and the pattern id of every match, as two i64 arrays, ordered by offset and then by id."""
        starts, ids = _find(self, data, out=out, backend=backend)
        return starts, ids

    def __repr__(self) -> str:
        count = len(self._patterns)
        return f"<Matcher of {count:,} pattern{'s' * (count != 1)}{', ignoring case' * self._ignore_case}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_placed": {}}

    def _tables_on(self, device: Device) -> tuple[Any, ...]:
        """The sieve's two, and then the automaton's."""
        if device not in self._placed:
            tables = (self._filter, self._reaches, *self._automaton)
            self._placed[device] = tables if device == HOST else _for_any_stream(tables, device)
        return self._placed[device]


def _for_any_stream(tables: Sequence[NDArray[Any]], device: Device) -> tuple[OwnArray, ...]:
    """As views of one allocation, since WebGPU binds few."""
    whole = placed(np.concatenate([table.ravel() for table in tables]), device)
    whole._view.owner.mark_exported()
    backends.owner_of(device).finish(0, device)
    ends = itertools.accumulate(table.size for table in tables)
    return tuple(whole[end - table.size : end].reshape(table.shape) for table, end in zip(tables, ends, strict=True))


def _checked(patterns: Any) -> tuple[bytes, ...]:
    if isinstance(patterns, str | bytes | bytearray | memoryview) or not isinstance(patterns, Iterable):
        raise ArgumentError(
            f"The patterns of a Matcher are of type {type(patterns).__name__}.", 'pass a list, such as ["word"].'
        )
    result = tuple(_as_bytes(id, pattern) for id, pattern in enumerate(patterns))
    if not result:
        raise ArgumentError("A Matcher was given no patterns.", "pass at least one.")
    return result


def _as_bytes(id: int, pattern: Any) -> bytes:
    try:
        view = memoryview(pattern.encode() if isinstance(pattern, str) else pattern)
    except UnicodeEncodeError as error:
        raise ArgumentError(f"Pattern {id} has no UTF-8: {error}.", "pass it as bytes.") from None
    except (TypeError, ValueError):
        view = None
    if view is None or view.itemsize != 1:
        raise ArgumentError(f"Pattern {id} is of type {type(pattern).__name__}.", "pass bytes or a str.")
    if not view.nbytes:
        raise ArgumentError(f"Pattern {id} is empty, so it would match everywhere.", "leave it out.")
    return view.tobytes()


class _Counted(NamedTuple):
    arguments: tuple[Any, ...]
    options: dict[str, int]
    offsets: WorkArray
    total: int


def _counted(work: Workspace, matcher: Matcher, data: Any) -> _Counted:
    data, traits = dense_bytes(work, data), work.traits
    work.require_data()  # Before any table is placed.
    (filter, reaches, *tables), words = matcher._tables_on(work.device), Words.of(data)
    marks = work.empty(-(-words.end // sieve.MARK_BYTES), lw.u32)
    tiling = Tiling.of(work, words.array.size, sieve.UNROLL)
    fits = matcher._filter.nbytes <= min(_LARGEST_SHARED_FILTER, traits.shared_bytes)
    is_shared = fits and not traits.serial_workgroups
    work.launch(sieve.mark, words.array, filter, marks, tiling.rounds, matcher._probes, is_shared, **tiling.options)

    usual = _SERIAL_CHUNK_MARKS if traits.serial_workgroups else _CHUNK_MARKS
    chunk_marks = max(usual if data.size > _SHORT_TEXT else 1, -(-2 * matcher._longest // sieve.MARK_BYTES))
    counts = work.empty(-(-marks.size // chunk_marks), position_type(work))
    is_dense = len(matcher._automaton.dense) == len(matcher._automaton.fallback)
    text = (data, words.array, words.lead, reaches, marks, chunk_marks, matcher._longest)
    arguments = (text, tuple(tables), matcher._probes, is_dense)
    options = serial_options(work, counts.size)
    work.launch(walk.count_matches, *arguments, counts, **options)
    offsets = exclusive_scan(work, counts)
    return _Counted(arguments, options, offsets, int(offsets[-1]))


def count(work: Workspace, matcher: Matcher, data: Any) -> int:
    return _counted(work, matcher, data).total


def find(work: Workspace, matcher: Matcher, data: Any) -> tuple[WorkArray, WorkArray]:
    counted = _counted(work, matcher, data)
    starts, ids = work.results((counted.total, work.long), (counted.total, work.long))
    if counted.total:
        work.launch(walk.write_matches, *counted.arguments, counted.offsets, starts, ids, **counted.options)
    return starts, ids


_count, _find = TraceableRoutine(count), TraceableRoutine(find)


def _matches(data: Any, patterns: Any, ignore_case: bool = False, *, backend: str | None = None) -> tuple[Any, ...]:
    """What a `Matcher` finds and counts."""
    matcher = Matcher(patterns, ignore_case)
    return *matcher.find(data, backend=backend), matcher.count(data, backend=backend)


def _true_matches(data: NDArray[np.uint8], patterns: Sequence[bytes], ignore_case: bool = False) -> tuple[Any, ...]:
    text, *keys = (each.lower() if ignore_case else each for each in (data.tobytes(), *patterns))
    pairs = [(start, id) for start in range(len(text)) for id, key in enumerate(keys) if text.startswith(key, start)]
    return *np.array(pairs, np.int64).reshape(-1, 2).T, len(pairs)


def _searches(rng: np.random.Generator) -> Iterator[Case]:
    for size, shortest, ignore_case in itertools.product((0, 300, 2000), (1, 7), (False, True)):
        text = rng.choice(u8(b"abAB" if ignore_case else b"a\xff"), size + 100)
        patterns = [text[start:][: rng.integers(shortest, 12)].tobytes() for start in rng.integers(80, size=6)]
        yield Case((text[1 : size + 1],), kwargs={"patterns": patterns, "ignore_case": ignore_case})


register(
    "lanewise.bytes.Matcher",
    _matches,
    oracle=_true_matches,
    inputs=_searches,
    cases=[
        Case(
            (u8(b"xabcde"),),
            (np.array([1, 2, 3, 4], np.int64), np.array([0, 1, 2, 4], np.int64), 4),
            {"patterns": [b"abcd", b"bcd", b"cd", b"abcdz", b"d"]},
        )
    ],
    tier="library",
)
