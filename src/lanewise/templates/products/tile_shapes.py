"""The rule that gives a product its tiles: of those that registers and shared memory allow, the quickest by a model.

A step along the inner axis takes as long as the slower of its arithmetic and its loads. Large tiles load least for
their arithmetic, and small ones leave fewest multiprocessors idle in the last wave. No shape changes the order of a
sum, so the choice may depend on the number of rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from lanewise.backends import layout
from lanewise.backends.interface import Traits
from lanewise.ir import SUBGROUP_SIZE, DType
from lanewise.ir.tiles import SIDE
from lanewise.ir.types import FLOAT8S, f64
from lanewise.runtime.call.workspace import WorkArray
from lanewise.templates.products.coded import Coded
from lanewise.templates.products.jobs import Job, is_turned
from lanewise.templates.products.repacking import uses_tensor_cores

_LINE, _SECTOR = 128, 32
"""In bytes. The copy engine fetches up to a line at a time, and at half speed unless that starts at a sector."""
_SUM_BYTES = 512
"""What an invocation's registers hold beside the operands, in a workgroup of up to eight subgroups."""
_PAIR = 16
"""A workgroup of so many subgroups takes two of Hopper's multiprocessors, which load each right operand once."""
_FEWEST_STAGES, _SMALL_STAGE = 2, 24 << 10

# Times, in multiply-adds of 16-bit floats by a multiprocessor's warpgroups.
_LINE_TIME, _STEP_TIME, _PAIR_TIME = 3400, 2.5e5, 2.5e6
_EPILOGUE_TIME = 64
"""For each element."""
_DECODING_TIME = 2000
"""For each quantised weight. It is far slower than a load, so tall tiles pay."""
_BY_SUBGROUPS, _DOUBLES, _BY_ELEMENTS = 2, 16, 18
"""For one multiply-add by other means."""
_OUTSIDE, _UNALIGNED = 2, 2.3
"""The copy engine takes so many times as long for a line of zeros, and for one that starts inside a sector."""
_CONTENTION = 0.45
"""The part of the quicker of arithmetic and loads that the slower does not hide."""


class Shape(NamedTuple):
    rows: int
    columns: int
    depth: int
    subgroups: int
    dtype: DType
    """Of the factors."""
    has_spans: bool
    is_persistent: bool = False
    """Whether a workgroup takes one tile after another, and loads for the next while it finishes the last."""

    @property
    def units(self) -> int:
        """How many multiprocessors a workgroup takes."""
        return 2 if self.subgroups == _PAIR else 1


def choose(job: Job, dtype: DType, traits: Traits, groups: int = 0) -> Shape:
    """The rows may be in this many `groups` of unknown sizes, each of which starts a new tile."""
    model = _Model(job, dtype, traits, groups)
    if traits.serial_workgroups:
        return Shape(64, 64, 64, 1, dtype, model.has_spans)
    shape = min(model.shapes(), key=model.time)
    # Small workgroups share a multiprocessor if there are enough of them.
    is_alone = shape.subgroups >= 8 or model.tiles(shape) <= traits.units
    return shape._replace(is_persistent=traits.has_tensor_cores and is_alone)


class _Model:
    def __init__(self, job: Job, dtype: DType, traits: Traits, groups: int = 0) -> None:
        self._job, self._dtype, self._traits, self._groups = job, dtype, traits, groups
        self.has_spans = job.order.span < (job.order.chunk or job.depth)
        sides = zip(*job.products, strict=True)
        self._operands = [list({(x._view.address, x.strides): x for x in side}.values()) for side in sides]
        self._has_fragments = uses_tensor_cores(job, traits) and dtype is not f64
        self._has_warpgroups = traits.has_warpgroups and self._has_fragments

    def shapes(self) -> Iterator[Shape]:
        traits, dtype = self._traits, self._dtype
        heights = [(SIDE * subgroups, subgroups) for subgroups in (1, 2, 3, 4, 8)]
        widths = [16, 32, 64, 128] if self._has_fragments or dtype is f64 else [16, 32, 48, 64]
        if self._has_warpgroups:
            # fp8's sums are those of one instruction, whatever the number of rows.
            heights = [*heights[3 * (dtype in FLOAT8S) :], (192, 12), *[(256, _PAIR)] * self._is_copied_by_engine()]
            heights += [(256, 8)] * isinstance(self._operands[1][0], Coded)
            widths += range(96, 257, 32)
        else:
            heights += [(128, 4), (256, 8), (192, 4), (256, 4)]
        for (rows, subgroups), columns in ((height, width) for height in heights for width in widths):
            is_allowed = subgroups * SUBGROUP_SIZE <= traits.largest_workgroup
            if is_allowed and self._sums_fit(rows * columns, subgroups) and (depth := self._depth(rows, columns)):
                yield Shape(rows, columns, depth, subgroups, dtype, self.has_spans)

    def _is_copied_by_engine(self) -> bool:
        arrays = [x for side in self._operands for x in side]
        if any(isinstance(x, Coded) for x in arrays):
            return False
        return all(layout.copy_axis(x._view) and x.dtype.bits == self._dtype.bits and x.ndim <= 5 for x in arrays)

    def _sums_fit(self, elements: int, subgroups: int) -> bool:
        # Spans need a second set of sums, and so does fp8's instruction. Then there are no registers to spare.
        both = 4 / 3 if self._traits.has_warpgroups or (subgroups <= 4 and self._traits.has_tensor_cores) else 2
        sets = len(self._job.products) * (both if self.has_spans or self._dtype in FLOAT8S else 1)
        room = _SUM_BYTES * (3 / 4 if subgroups == 12 else 1 if self._traits.has_tensor_cores else 1 / 2)
        return elements * self._job.order.dtype.itemsize * sets <= room * subgroups * SUBGROUP_SIZE

    def _depth(self, rows: int, columns: int) -> int:
        """A line of each row, or more if the tile is small, or less if memory or the inner axis is short. Or 0."""
        size, least = self._dtype.itemsize, 2 * SIDE if self._dtype.bits == 8 else SIDE
        each = (rows * len(self._operands[0]) + columns * len(self._operands[1])) * size
        depth = _LINE // size
        if not self._traits.has_tensor_cores:
            return least * 2
        if self._dtype in FLOAT8S:  # Its sums join the total after each step.
            return depth
        while 2 * depth * each <= _SMALL_STAGE and depth * size < 4 * _LINE:
            depth *= 2
        while depth > least and depth // 2 >= self._job.depth:
            depth //= 2
        while depth >= least and _FEWEST_STAGES * depth * each + 2048 > self._traits.shared_bytes:
            depth //= 2
        return depth * (depth >= least)

    def tiles(self, shape: Shape) -> int:
        across, down, batch = self._job.tiles(shape.rows, shape.columns)
        return across * max(down + self._groups // 2, self._groups) * batch

    def time(self, shape: Shape) -> float:
        job, (_, rows, columns, _) = self._job, self._job.epilogue.domain
        waves = -(-self.tiles(shape) // (self._traits.units // shape.units))
        own = shape.rows * shape.columns * len(job.products) / shape.units
        arithmetic = own * shape.depth * self._multiply_add(shape, waves)
        lefts = [self._lines(x, not is_turned(x), shape, shape.rows, rows, waves) for x in self._operands[0]]
        rights = [self._lines(x, is_turned(x), shape, shape.columns, columns, waves) for x in self._operands[1]]
        # Each of a pair asks for half of every operand, and receives all of a right one.
        asked = sum(requests for _, requests in lefts + rights) / shape.units
        received = sum(lines for lines, _ in lefts) / shape.units + sum(lines for lines, _ in rights)
        loads = max(asked, received) * _LINE_TIME
        step = max(arithmetic, loads) + min(arithmetic, loads) * _CONTENTION + _STEP_TIME
        steps = -(-min(job.order.chunk or job.depth, job.depth) // shape.depth)
        return waves * (steps * step + own * _EPILOGUE_TIME) + _PAIR_TIME * (shape.units - 1)

    def _multiply_add(self, shape: Shape, waves: int) -> float:
        width = self._dtype.itemsize / 2
        if self._has_warpgroups and shape.rows % 64 == 0:
            return width * (1.05 if shape.subgroups == 12 else 1)  # Three warpgroups get in each other's way.
        each = _BY_SUBGROUPS * width if self._has_fragments else _DOUBLES if self._dtype is f64 else _BY_ELEMENTS
        # A subgroup loads its rows and all the columns for itself, and it takes four to use a multiprocessor.
        loading = 4 * shape.subgroups / shape.rows + 4 / shape.columns
        return each * (1 + loading) * max(4 / (shape.subgroups * waves), 1)

    def _lines(
        self, x: WorkArray, along_k: bool, shape: Shape, side: int, extent: int, waves: int
    ) -> tuple[float, float]:
        """How many lines one step's tile of an operand has, and what it costs to ask for them."""
        if isinstance(x, Coded):
            return 0, side * shape.depth * _DECODING_TIME / _LINE_TIME
        size, pitch = self._dtype.itemsize, x.strides[-1 if is_turned(x) else -2] * x.dtype.itemsize
        each = shape.depth * size / math.gcd((shape.depth if along_k else side) * size, _LINE)
        # A single wave waits for its last tile.
        outside = -extent % side / (-(-extent // side) if waves > 1 else 1)
        return side * each, ((side - outside) * (_UNALIGNED if pitch % _SECTOR else 1) + outside * _OUTSIDE) * each
