"""What an operator needs in order to repeat an earlier call, without loading the tracer."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from lanewise.ir import DType
from lanewise.ir.types import INTEGERS, index, u32, u64
from lanewise.runtime.call.dispatch import DispatchCache

REPLAYS: defaultdict[Any, DispatchCache] = defaultdict(DispatchCache)
"""By function, for the calls in which every argument is positional, and is an array or a run-time number."""

RUN_TIME_INTEGERS: defaultdict[DType, range] = defaultdict(lambda: range(index.min, index.max + 1))
"""Those that may meet an array of a type as run-time numbers. The trace has to see any other, to refuse it."""
RUN_TIME_INTEGERS.update({each: range(each.min, each.max + 1) for each in INTEGERS})
# Python's integers are compared in the target's widest signed type, which may be no wider than these.
RUN_TIME_INTEGERS.update({each: range(each.signed.max + 1) for each in (u32, u64)})

FIXED_EXPONENTS = (-1, 0, 0.5, 1, 2, 3)
"""A trace that sees one of these makes the power cheap, and exact where NumPy's is."""
