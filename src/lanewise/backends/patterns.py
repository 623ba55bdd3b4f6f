"""What a call must look like for a native replay to serve it, and where in the call each word is.

A pattern matches only objects of exactly its `type`. `word` is the position of a parameter of the program.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np


class Same(NamedTuple):
    """This very object."""

    value: Any


class Equal(NamedTuple):
    """An equal object of the same type."""

    value: int | str | bytes


class Items(NamedTuple):
    """A plain tuple, item by item."""

    items: Sequence[Pattern]


class Number(NamedTuple):
    """A Python float, or a Python int that fits 64 signed bits. Its bits are a word."""

    type: type[int | float]
    word: int


class NumPyArray(NamedTuple):
    """A plain NumPy array with this very dtype object. Its address is a word."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    flags: int
    misalignment: int
    """The address modulo `ALIGNMENT`."""
    word: int


class Converted(NamedTuple):
    """An object that `function` turns into something that matches `result`."""

    type: type
    function: Callable[[Any], Any]
    result: Pattern


Pattern: TypeAlias = Same | Equal | Items | Number | NumPyArray | Converted


class Distance(NamedTuple):
    """One address less another must be `low` if the arrays overlap, and otherwise not between `low` and `high`."""

    word: int
    other: int
    overlap: bool
    low: int
    high: int


class CallPattern(NamedTuple):
    values: Pattern
    settings: Pattern
    distances: Sequence[Distance]
    surroundings: Sequence[tuple[Callable[[], Any], Pattern]]
    """Functions that read something else that matters, each with what it must give."""


NativeMaker: TypeAlias = Callable[[CallPattern, Callable[..., Any]], Callable[..., Any] | None]
"""Given a pattern and a replay in Python, it makes a quicker one that passes on what it does not match, if it can."""
