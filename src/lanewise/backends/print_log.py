"""Where compiled kernels leave what they print, as 64-bit words, and how that becomes text.

A record is a tag, the invocation's three ids, and the bits of each value. The tag has the kernel's number above the
print's, and is never 0. An invocation claims room by one atomic addition, so records are never mixed. Of those that
find no room, the first leaves a 0, which ends the log.
"""

from __future__ import annotations

import itertools
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from numpy.typing import NDArray

from lanewise.ir import Program
from lanewise.ir.prints import printed, prints_of

CLAIMED, DROPPED, FIRST = range(3)
"""The places of two counts, of words and of records, and of the first record."""
CAPACITY = 1 << 20
"""The words that records may take."""
WORDS = FIRST + CAPACITY + 1
KERNEL_SHIFT = 32
_HEAD = 4

_is_silenced = ContextVar("is_silenced", default=False)


@contextmanager
def silenced() -> Iterator[None]:
    """For launches that the user did not ask for."""
    token = _is_silenced.set(True)
    try:
        yield
    finally:
        _is_silenced.reset(token)


def clear(log: NDArray[np.uint64]) -> None:
    log[:FIRST] = 0


def show(log: NDArray[np.uint64], programs: Mapping[int, Program]) -> None:
    """Write out a log that no kernel is still adding to, and clear it. `programs` has each kernel by its number."""
    claimed, dropped = log[:FIRST].tolist()
    words = log[FIRST : FIRST + min(claimed, CAPACITY)].copy()
    clear(log)
    if not claimed or _is_silenced.get():
        return
    text = "".join(_texts(words, programs))
    if dropped:
        text += "" if text.endswith("\n") else "\n"
        text += (
            f"Lanewise: {dropped} more lines were dropped, because a launch can print only {8 * CAPACITY >> 20} MiB "
            "of numbers. Print under a test, such as `if lw.global_id() < 10:`.\n"
        )
    print(text, end="", file=sys.stdout)


def _texts(words: NDArray[np.uint64], programs: Mapping[int, Program]) -> Iterator[str]:
    listed, at = words.tolist(), 0
    while at < len(listed) and listed[at]:
        kernel = listed[at] >> KERNEL_SHIFT
        prints = dict(enumerate(prints_of(programs[kernel]), (kernel << KERNEL_SHIFT) + 1))
        starts: defaultdict[int, list[int]] = defaultdict(list)
        while at < len(listed) and (tag := listed[at]) in prints:
            starts[tag].append(at)
            at += _HEAD + len(prints[tag].args)
        assert starts, "a record names a print that its kernel lacks"
        texts: list[str] = []
        for tag, places in starts.items():
            columns = (words[_HEAD + k :][places] for k in range(len(prints[tag].args)))
            operands = [
                column.astype(f"u{arg.type.itemsize}").view(arg.type.carrier)
                for arg, column in zip(prints[tag].args, columns, strict=True)
            ]
            with np.errstate(all="ignore"):
                texts += printed(prints[tag], operands, len(places))
        found = np.array([*itertools.chain(*starts.values())])
        yield from map(texts.__getitem__, _order(words, found, programs[kernel]))


def _order(words: NDArray[np.uint64], starts: NDArray[np.int64], program: Program) -> list[int]:
    """The order of the records: by workgroup, then by local id, and each invocation's own as it made them."""
    places = [np.divmod(words[starts + 1 + axis], size) for axis, size in enumerate(program.workgroup_size)]
    groups, local_ids = zip(*places, strict=True)
    return np.lexsort((starts, *local_ids, *groups)).tolist()  # type: ignore[no-any-return]
