"""Subgroup operations, in the order of combination that the IR specifies."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from lanewise.ir import SUBGROUP_SIZE, numerics
from lanewise.ir.numerics import Values

_LANES = np.arange(SUBGROUP_SIZE)
_DISTANCES = (1, 2, 4, 8, 16)
_COMBINE: dict[str, Callable[[Values, Values], Values]] = {
    "subgroup_sum": np.add,
    "subgroup_min": numerics.minimum,
    "subgroup_max": numerics.maximum,
    "subgroup_any": np.logical_or,
    "subgroup_all": np.logical_and,
}


def apply(op: str, operands: Sequence[Values]) -> Values:
    """Each operand has an element for every lane of some whole subgroups."""
    x = operands[0].reshape(-1, SUBGROUP_SIZE)
    if op == "subgroup_shuffle":
        return np.take_along_axis(x, operands[1].reshape(x.shape) % SUBGROUP_SIZE, axis=1).reshape(-1)
    if op == "subgroup_ballot":
        return np.asarray((x.astype(np.int64) << _LANES).sum(axis=1), np.uint32).repeat(SUBGROUP_SIZE)
    if op == "subgroup_scan":
        x = x.copy()
        for distance in _DISTANCES:
            x[:, distance:] = x[:, :-distance] + x[:, distance:]
        return x.reshape(-1)
    # The butterfly leaves one value in every lane, since each step commutes. So follow the lower half alone.
    for distance in reversed(_DISTANCES):
        x = _COMBINE[op](x[:, :distance], x[:, distance:])
    return x.repeat(SUBGROUP_SIZE)
