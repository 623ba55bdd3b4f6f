"""Many atomic updates at once, with the results of doing them one at a time in lane order."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lanewise.ir import OPERATIONS, Instr
from lanewise.ir.instructions import UPDATES
from lanewise.ir.numerics import Values, cast, maximum, minimum
from lanewise.ir.types import bool_

_UFUNCS: dict[str, np.ufunc] = {
    "atomic_add": np.add,
    "atomic_min": np.minimum,
    "atomic_max": np.maximum,
    "atomic_and": np.bitwise_and,
    "atomic_or": np.bitwise_or,
    "atomic_xor": np.bitwise_xor,
}


def apply(instr: Instr, elements: Values, offsets: Values, operands: Sequence[Values]) -> Values:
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
        history = _history(instr, elements[target : target + 1], [operand[queue] for operand in operands])
        old[queue], elements[target] = history[:-1], history[-1]
    waiting, turn = np.flatnonzero(~is_long), 0
    while len(waiting):
        served, places = order[starts[waiting] + turn], targets[waiting]
        old[served] = found = elements[places]
        elements[places] = _updated(instr, found, [operand[served] for operand in operands])
        turn += 1
        waiting = waiting[lengths[waiting] > turn]
    return old.view(np.uint8) != 0 if instr.ref.dtype is bool_ else old


def _updated(instr: Instr, found: Values, operands: Sequence[Values]) -> Values:
    family, _, name = instr.op.partition("_")
    dtype, wide = instr.ref.dtype, instr.value.type
    if dtype is bool_:
        found = found.view(np.uint8) != 0  # Memory may hold any byte.
    if name == "cas":
        bits = f"u{found.itemsize}"
        return np.where(found.view(bits) == operands[0].view(bits), operands[1], found)
    if name in ("min", "max") and dtype.is_float:
        return (minimum if name == "min" else maximum)(found, operands[0])
    if family == "atomic":
        return operands[0] if name == "exchange" else np.asarray(_UFUNCS[instr.op](found, operands[0]))
    evaluate = OPERATIONS[name].evaluate
    assert evaluate is not None
    return cast(evaluate(cast(found, dtype, wide), operands[0]), wide, dtype)


def _history(instr: Instr, first: Values, operands: Sequence[Values]) -> Values:
    """One element's value at first and after each update."""
    op, dtype = instr.op, instr.ref.dtype
    if op == "atomic_cas":
        history = first.tolist()
        for expected, value in zip(operands[0].tolist(), operands[1].tolist(), strict=True):
            history.append(value if history[-1] == expected else history[-1])
        return np.array(history, first.dtype)
    if op == "update_add" and (
        instr.value.dtype is dtype
        or (dtype.is_integer and instr.value.type.is_integer and instr.value.type.bits >= dtype.bits)
    ):
        op, operands = "atomic_add", [operands[0].astype(first.dtype)]
    if op in UPDATES:
        steps = [first]
        for turn in range(len(operands[0])):
            steps.append(_updated(instr, steps[-1], [operand[turn : turn + 1] for operand in operands]))
        return np.concatenate(steps)
    values = np.concatenate([first, operands[0]])
    if op == "atomic_exchange":
        return values
    running = _UFUNCS[op].accumulate(values, dtype=first.dtype)
    if op != "atomic_add" and dtype.is_float:  # NumPy leaves open which zero it keeps.
        signs = (np.logical_or if op == "atomic_min" else np.logical_and).accumulate(np.signbit(values))
        running = np.where(running == 0, np.where(signs, -0.0, 0.0).astype(first.dtype), running)
    return running
