"""Code holds the elements of the arrays that it captures, so it would not see a write to them in the same call."""

from __future__ import annotations

import itertools

import numpy as np

from lanewise.backends import layout
from lanewise.backends.interface import HOST
from lanewise.errors import ArgumentError
from lanewise.runtime.arrays.host import Converted
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.plan.builder import Assumption, Planned


def apart_from_captured(planned: Planned, arguments: Arguments) -> Planned:
    """Refuse a call that writes one, and have its replays make sure too."""
    captured = [np.asarray(array) for each in planned.captures for array in each.arrays.values()]
    if not captured or arguments.device != HOST:
        return planned
    assumptions = list(planned.assumptions)
    for array, k in itertools.product(captured, planned.plan.written):
        view = arguments.view(k)
        own = view.owner.original.owner if isinstance(view.owner, Converted) else view.to_numpy()
        if layout.arrays_may_overlap(own, array):
            raise ArgumentError(
                f"`{arguments.names[k]}` is written, but it shares memory with an array that a kernel captures.",
                "pass the captured array as an argument, or capture a copy.",
            )
        (low, high), (start, stop) = layout.span(view), np.lib.array_utils.byte_bounds(array)
        meeting = range(start - (high - view.address) + 1, stop - (low - view.address))
        assumptions.append(Assumption((k,), lambda address, meeting=meeting: address not in meeting))
    return planned._replace(assumptions=assumptions)
