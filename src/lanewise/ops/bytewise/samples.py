"""Known answers and inputs for the ops on bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.ops.catalog.entries import Case, Inputs

_SIZES = (0, 1, 5, 127, 1025, 20_000, 2, 3, 16, 17, 4096)


def u8(data: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(data, np.uint8).copy()


def known(data: bytes, expected: Any, **kwargs: Any) -> Case:
    return Case((u8(data),), u8(expected) if isinstance(expected, bytes) else expected, kwargs)


def byte_inputs(make: Callable[[np.random.Generator, int], bytes] = lambda rng, size: rng.bytes(size)) -> Inputs:
    """What `make` gives for several sizes, at each alignment, and then reversed in memory."""

    def cases(rng: np.random.Generator) -> Iterator[Case]:
        for lead, size in enumerate(_SIZES):
            yield Case((u8(rng.bytes(lead) + make(rng, size))[lead:],))
        yield Case((u8(make(rng, 300)[::-1])[::-1],))

    return cases
