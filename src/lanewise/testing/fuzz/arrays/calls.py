"""The calls of a function with writes: the same shapes and types each time, laid out and overlapping at random."""

from __future__ import annotations

import math
from dataclasses import replace
from random import Random
from typing import Any

from lanewise.ir import DType
from lanewise.ir.types import BY_NAME, as_dtype, f32
from lanewise.testing.fuzz.arrays.functions import Call
from lanewise.testing.fuzz.arrays.layouts import Buffer, Layout, Shape, overlapping, random_layout
from lanewise.testing.fuzz.dialects import Dialect

TYPES = ["f32"] * 24 + ["i32"] * 5 + ["f64", "f16", "i8"]
"""Mostly one type, because each type needs kernels of its own."""
_SMALL = [(5,), (6,), (8,), (12,), (24,), (4, 4), (4, 4), (6, 6), (3, 4), (4, 6), (6, 2)]
_LARGE = [(1030,), (4100,), (70001,), (72, 72), (130, 36), (264, 264)]
_RARE = [(2, 3, 4), (3, 3, 3), (1, 5), (4, 1), (1,), (), (0,), (3, 0)]


class Calls:
    def __init__(self, rng: Random, dialect: Dialect, for_gradients: bool, features: set[str]) -> None:
        self._rng, self._features, self._may_overlap = rng, features, not for_gradients
        (self.arrays,) = rng.choices(["NumPy", "lw.Array", "PyTorch"], [4, 3, 3] if for_gradients else [4, 5, 1])
        self.on_tensors = self.arrays == "PyTorch"
        shape = rng.choice(rng.choices([_SMALL, _LARGE, _RARE], [86, 7, 7])[0])
        shape = shape[:2] or (1,) if self.on_tensors else shape
        if math.prod(shape) > 1000:
            features.add("arguments: large")
        # PyTorch promotes in its own way, so functions of tensors keep to one type.
        types = [f32] if for_gradients or self.on_tensors else [dialect.fit(BY_NAME[name]) for name in TYPES]
        dtype = rng.choice(types)
        self._signature = [(shape, dtype)] + [
            (rng.choice([shape] * 5 + [shape[1:] or shape]), rng.choice([dtype] * 2 + [rng.choice(types)]))
            for _ in range(rng.choice([0, 1, 1, 1, 1, 2]))
        ]
        self.calls = [self._first()]
        for _ in range(rng.choice([0, 0, 0, 1, 1, 2])):
            self.calls.append(self._again(self.calls[-1]))

    def _layout(self, shape: Shape, dtype: DType) -> Layout:
        choices = (
            ["Fortran"] * 3 * (len(shape) > 1) + ["stepped"] * 3 + ["padded"] + ["reversed"] * (not self.on_tensors)
        )
        changes = [self._rng.choice(choices)] if shape and self._rng.random() < 0.3 else []
        self._features.update(f"layout: {change}" for change in changes)
        return random_layout(self._rng, shape, dtype, changes)

    def _beside(self, others: list[Layout], shape: Shape, dtype: DType, role: str) -> Layout:
        like = [each for each in others if each.buffer.dtype is dtype]
        if not (like and self._may_overlap and self._rng.random() < 0.6):
            return self._layout(shape, dtype)
        way, layout = overlapping(self._rng, self._rng.choice(like), shape, not self.on_tensors)
        self._features.add(f"overlap of {role}: {way}")
        return layout

    def _first(self, *kept: Layout) -> Call:
        layouts = list(kept)
        for shape, dtype in self._signature[len(kept) :]:
            layouts.append(self._beside(layouts, shape, dtype, "arguments"))
        return Call({f"x{k}": each for k, each in enumerate(layouts)} | {"s0": self._rng.choice([0.5, -2.0, 3.0])})

    def _again(self, call: Call) -> Call:
        """Strides often stay, so that only the addresses tell this call from the last."""
        layouts = [each for each in call.arguments.values() if isinstance(each, Layout)]
        buffers = {each.buffer: self._like(each.buffer) for each in layouts}
        same = [replace(each, buffer=buffers[each.buffer]) for each in layouts]
        way = self._rng.choice(["other data", "another overlap", "another overlap", "apart"])
        way = way if len(layouts) > 1 and self._may_overlap else "other data"
        self._features.add(f"called again: {way}")
        if way == "apart":
            return self._first(*(replace(each, buffer=self._like(each.buffer)) for each in layouts))
        return self._first(*(same if way == "other data" else same[:1]))

    def _like(self, buffer: Buffer) -> Buffer:
        return replace(buffer, seed=self._rng.getrandbits(24))

    def with_outs(self, results: list[Any]) -> list[Call]:
        calls = []
        for call in self.calls:
            free, outs = [each for each in call.arguments.values() if isinstance(each, Layout)], []
            for result in results:
                outs.append(self._beside(free, result.shape, as_dtype(result.dtype), "out"))
                free = [each for each in free if each.buffer != outs[-1].buffer]
            calls.append(replace(call, out=tuple(outs)))
        return calls
