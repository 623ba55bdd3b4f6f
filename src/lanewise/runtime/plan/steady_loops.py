"""Finds the loops whose turns all make the same launches, which a device can then repeat with no help from the host."""

from __future__ import annotations

import itertools

from lanewise.runtime.plan.steps import Launch, Repeat, Scalar, Swap

_FEWEST_LAUNCHES, _MOST_LAUNCHES = 12, 400
"""In a round. Handing a round to the device costs about two launches, and describing it some ten times its own."""
FEWEST_ROUNDS = 10


def turns_in_a_round(loop: Repeat) -> int:
    """After so many turns, swapped buffers are back in their places. It is 0 if the turns differ."""
    (body,) = loop.bodies
    launches = [step for step in body if isinstance(step, Launch)]
    has_counter = any(isinstance(x, Scalar) and x.number == loop.counter for step in launches for x in step.operands)
    if len(loop.operands) > 1 or has_counter or not launches or not all(isinstance(x, Launch | Swap) for x in body):
        return 0
    swaps = [[x.number for x in step.operands] for step in body if isinstance(step, Swap)]
    places = {number: number for number in itertools.chain(*swaps)}
    for turns in range(1, _MOST_LAUNCHES // len(launches) + 1):
        for a, b in swaps:
            places[a], places[b] = places[b], places[a]
        if turns * len(launches) >= _FEWEST_LAUNCHES and all(a == b for a, b in places.items()):
            return turns
    return 0
