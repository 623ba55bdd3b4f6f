"""What a launch must know about compiled code."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.backends.interface import Grid


class Signature(NamedTuple):
    """It is plain data, to be stored beside the object file."""

    symbol: str
    unit: Grid
    """The invocations in a unit."""
    scratch_bytes: int
    cost: int | None
    """Roughly the cycles that a unit takes, or None if run-time values decide that."""
    header_words: int
    polls: bool
    """Whether even one unit may call the pool's `poll`."""
    together: int
    """How many neighbouring units run best in one call."""
    least_threads: int
    """Fewer than these, but for one alone, lose more to locks than they gain. At least 2."""
    prints: bool
    """Whether the header's last word must be the address of a `print_log`."""
