"""Many atomic updates at once, with the results of doing them one at a time in lane order."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lanewise.ir.numerics import Values

_UFUNCS: dict[str, np.ufunc] = {
    "atomic_add": np.add,
    "atomic_min": np.minimum,
    "atomic_max": np.maximum,
    "atomic_and": np.bitwise_and,
    "atomic_or": np.bitwise_or,
    "atomic_xor": np.bitwise_xor,
}


def apply(op: str, elements: Values, offsets: Values, operands: Sequence[Values]) -> Values:
    """Update `elements` at `offsets`, and return what each update found there.

    The updates of one element form a queue. Long queues are served one by one, and the short ones side by
    side, so n updates take about sqrt(n) NumPy calls however they collide.
    """
    order = offsets.argsort(kind="stable")
    targets, starts, lengths = np.unique(offsets[order], return_index=True, return_counts=True)
    old = np.empty(len(offsets), elements.dtype)
    is_long = lengths > math.isqrt(len(offsets))
    for target, start, length in zip(targets[is_long], starts[is_long], lengths[is_long], strict=True):
        queue = order[start : start + length]
        history = _history(op, elements[target : target + 1], [operand[queue] for operand in operands])
        old[queue], elements[target] = history[:-1], history[-1]
    waiting, turn = np.flatnonzero(~is_long), 0
    while len(waiting):
        served, places = order[starts[waiting] + turn], targets[waiting]
        old[served] = found = elements[places]
        elements[places] = _updated(op, found, [operand[served] for operand in operands])
        turn += 1
        waiting = waiting[lengths[waiting] > turn]
    return old


def _updated(op: str, found: Values, operands: Sequence[Values]) -> Values:
    if op == "atomic_cas":
        return np.where(found == operands[0], operands[1], found)
    return operands[0] if op == "atomic_exchange" else np.asarray(_UFUNCS[op](found, operands[0]))


def _history(op: str, first: Values, operands: Sequence[Values]) -> Values:
    """One element's value at first and after each update."""
    if op == "atomic_cas":
        history = first.tolist()
        for expected, value in zip(operands[0].tolist(), operands[1].tolist(), strict=True):
            history.append(value if history[-1] == expected else history[-1])
        return np.array(history, first.dtype)
    values = np.concatenate([first, operands[0]])
    return values if op == "atomic_exchange" else _UFUNCS[op].accumulate(values, dtype=first.dtype)
