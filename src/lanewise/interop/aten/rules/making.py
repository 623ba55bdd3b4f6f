"""Operators that make a tensor from numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.graph import primitives
from lanewise.graph.primitives import views
from lanewise.graph.trace.traced import Traced
from lanewise.interop.aten.numbers import converted
from lanewise.interop.aten.table import Wanted, Work, rule


@rule("full", Work.NONE)
def full(wanted: Wanted, shape: Sequence[int], value: Any, *_: Any) -> Traced:
    return views.broadcast_to(converted(wanted.graph, value, wanted.dtype), tuple(shape))


rule("scalar_tensor", Work.NONE)(lambda wanted, value, *_: full(wanted, (), value))
rule("empty.memory_format empty_strided empty_permuted", Work.NONE)(lambda wanted, shape, *_: full(wanted, shape, 0))
rule("full_like fill.Scalar fill.Tensor")(lambda wanted, x, value, *_: full(wanted, x.shape, value))


@rule("prims.iota", Work.NONE)
def _iota(wanted: Wanted, length: int, start: int, step: int, *_: Any) -> Traced:
    counted = primitives.iota(wanted.graph, (length,))
    return (counted if step == 1 else counted * step) + start
