"""Python's `sum` and its like, on a view whose length is not known at compile time."""

from __future__ import annotations

from lanewise.lang.function import func
from lanewise.lang.values import Value


@func
def total(items: Value, start: Value) -> Value:
    for item in items:
        start = start + item
    return start


@func
def extreme(items: Value, better: Value) -> Value:
    best = items[0]
    for item in items:
        best = better(best, item)
    return best


@func
def has(items: Value, truth: Value) -> Value:
    for item in items:
        if bool(item) == truth:
            return True
    return False


@func
def dot(a: Value, b: Value) -> Value:
    result = 0
    for k in range(len(a)):
        result = result + a[k] * b[k]
    return result
