"""Python's garbage collector, kept out of the compiler's way."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: list[None] = []
"""An item for each pause that found the collector running."""


@contextmanager
def collector_paused() -> Iterator[None]:
    """Each pass makes a whole program, with no cycles. Scanning those again and again doubles a large compile."""
    was_enabled = gc.isenabled()
    if was_enabled:
        _pauses.append(None)
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
            del _pauses[-1:]


def _resume() -> None:
    """The thread that would have done so is not in a forked child."""
    if _pauses:
        gc.enable()
        _pauses.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume)
