"""Python's questions about a variable whose value a computed number has decided."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.numpy_api.array import TracedArray
from lanewise.numpy_api.control import labels, numbers, text
from lanewise.numpy_api.control.scopes import context
from lanewise.numpy_api.spellings import refusal
from lanewise.numpy_api.stand_ins import classes_of, one_answer
from lanewise.runtime.call.signature import Symbolic
from lanewise.runtime.call.trees import leaves, map_leaves
from lanewise.runtime.plan.steps import IS_ASSIGNED

_BOOLS = frozenset[type]([bool]), frozenset[type]([np.bool_])


def require_bound(is_bound: Any, name: str) -> None:
    """Where that is known while tracing, Python raises for itself."""
    if numbers.is_traced(is_bound):
        text.defer(IS_ASSIGNED, _fail_unless, is_bound, name)


def _fail_unless(is_bound: bool, name: str) -> None:
    if not is_bound:
        raise UnboundLocalError(f"cannot access local variable '{name}' where it is not associated with a value")


def identical(a: Any, b: Any) -> Any:
    """Python's `is`."""
    if a is b or not classes_of(a) & classes_of(b):
        return a is b
    if issubclass(type(a), TracedArray) and issubclass(type(b), TracedArray):
        if a._cell.owner is not b._cell.owner and a._cell.sharers() & b._cell.sharers():
            raise refusal("A trace cannot tell whether these two arrays are one object.", "keep a flag that says so.")
    elif any(issubclass(type(x), Symbolic) and _is_a_value(x) for x in (a, b)):
        if classes_of(a) | classes_of(b) not in _BOOLS:
            raise refusal("`is` is asked of a number or a string that is not known yet.", "compare with `==`.")
        return numbers.on_host(bool, a == b)
    elif any(x is a or x is b for x in context().chosen):
        raise refusal(
            "A computed number has decided which object this is.", "keep a flag that says so, in place of `is`."
        )
    return False


def _is_a_value(x: Any) -> bool:
    return labels.kind_of(x) is not None or type(x) is text.Text


def is_instance(value: Any, classes: Any) -> bool:
    if not issubclass(type(value), Symbolic) or classes_of(value) == {value.__class__}:
        return isinstance(value, classes)
    return one_answer(value, lambda each: issubclass(each, classes))


def subject(value: Any) -> Any:
    """Of a `match` whose patterns ask for a class, True or False. Python tests those without asking the value."""

    def is_unclear(x: Any) -> bool:
        return issubclass(type(x), Symbolic) and _is_a_value(x) and classes_of(x) - {bool} != {x.__class__}

    def known(x: Any) -> Any:
        if is_unclear(x) and classes_of(x) != {bool}:
            raise refusal("`match` is given a value whose class a computed number decides.", "test it with `if`.")
        return bool(x) if is_unclear(x) else x

    return map_leaves(known, value) if any(map(is_unclear, leaves(value))) else value
