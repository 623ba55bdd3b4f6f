"""Python's questions about a variable whose value a computed number has decided."""

from __future__ import annotations

from typing import Any

from lanewise.numpy_api.array import TracedArray
from lanewise.numpy_api.control import numbers, text
from lanewise.numpy_api.spellings import refusal
from lanewise.runtime.plan.steps import IS_ASSIGNED


def require_bound(is_bound: Any, name: str) -> None:
    """Where that is known while tracing, Python raises for itself."""
    if numbers.is_traced(is_bound):
        text.defer(IS_ASSIGNED, _fail_unless, is_bound, name)


def _fail_unless(is_bound: bool, name: str) -> None:
    if not is_bound:
        raise UnboundLocalError(f"cannot access local variable '{name}' where it is not associated with a value")


def identical(a: Any, b: Any) -> bool:
    are_arrays = a is not b and issubclass(type(a), TracedArray) and issubclass(type(b), TracedArray)
    if are_arrays and a._cell.owner is not b._cell.owner and a._cell.sharers() & b._cell.sharers():
        raise refusal("A trace cannot tell whether these two arrays are one object.", "keep a flag that says so.")
    return a is b
