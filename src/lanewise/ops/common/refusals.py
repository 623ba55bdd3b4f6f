"""The errors for an argument of the wrong kind, in the same words from every op."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.errors import ArgumentError
from lanewise.ir import DType
from lanewise.ir.types import FLOAT8S, FLOATS, INTEGERS


def either(items: Sequence[object]) -> str:
    return ", ".join(map(repr, items[:-1])) + f" or {items[-1]!r}"


def not_an_array(op: str, name: str, value: object) -> ArgumentError:
    found = "a tuple" if isinstance(value, tuple) else f"{value!r:.60}"
    return ArgumentError(f"The argument `{name}` of {op} is {found}, which is not an array.", "pass an array.")


def not_floats(op: str, name: str, found: DType | str) -> ArgumentError:
    return ArgumentError(
        f"{op} works on {either((*FLOAT8S, *FLOATS))}, and its argument `{name}` is {found}.",
        f"convert `{name}` to one of those types first.",
    )


def not_integers(op: str, name: str, found: DType) -> ArgumentError:
    return ArgumentError(
        f"The argument `{name}` of {op} is {found}, but it must hold integers.", f"pass an array of {either(INTEGERS)}."
    )
