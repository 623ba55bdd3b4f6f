"""Kernels that a GPU backend coarsens or merges, each with arguments that reach its edges."""

from typing import NamedTuple

import numpy as np

from lanewise import lang as lw
from lanewise.analysis.facts import Facts, Layout
from lanewise.backends import reference
from lanewise.backends.interface import HOST, View
from lanewise.ir import Buffer, numerics
from lanewise.ir.types import as_dtype
from lanewise.lang.compiler import compile_kernel
from lanewise.validate import check


@lw.func
def guarded_add(x, y, out):
    i = lw.global_id()
    if i < len(out):
        out[i] = x[i] + y[i]


@lw.func
def early_return(x, out):
    i = lw.global_id()
    if i >= len(out):
        return
    out[i] = x[i] * 2


@lw.func
def convert(x, out):
    i = lw.global_id()
    lw.store(out, i, out.dtype(lw.load(x, i, fill=0)), skip_outside=True)


@lw.func
def add_rows(x, row, column, out):
    j, i = lw.global_id(0), lw.global_id(1)
    out[i, j] = x[i, j] + row[j] + column[i]


@lw.func
def stencil(x, out):
    j, i = lw.global_id(0), lw.global_id(1)
    if 0 < i < x.shape[0] - 1 and 0 < j < x.shape[1] - 1:
        out[i, j] = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1] - 4 * x[i, j]


@lw.func
def edges_first(x, out):
    i = lw.global_id()
    if i == 0 or i == len(x) - 1:
        out[i] = 7
    else:
        lw.store(out, i, lw.load(x, i - 1, fill=0) - lw.load(x, i + 1, fill=0), skip_outside=True)


@lw.func
def halvings(x, out):
    i = lw.global_id()
    value, count = abs(lw.load(x, i, fill=0)), lw.i32(0)
    while value > 1:
        value, count = value / 2, count + 1
    lw.store(out, i, count, skip_outside=True)


@lw.func
def keep_positive(x, out):
    i = lw.global_id()
    if i < len(x) and x[i] > 0:
        out[i] = x[i]


@lw.func
def reverse(x, out):
    i = lw.global_id()
    lw.store(out, i, lw.load(x, len(x) - 1 - i, fill=0), skip_outside=True)


@lw.func
def swap_pairs(x):
    i = lw.global_id()
    first, second = lw.load(x, 2 * i, fill=0), lw.load(x, 2 * i + 1, fill=0)
    lw.store(x, 2 * i, second, skip_outside=True)
    lw.store(x, 2 * i + 1, first + lw.load(x, 2 * i, fill=0), skip_outside=True)


@lw.func
def below_row_maximum(x, out):
    row, t = lw.group_id(), lw.local_id()
    left = lw.f32(lw.load(x, (row, 8 * t), width=8, fill=-1000.0))
    most = left[0]
    for k in lw.unroll(range(8)):
        most = max(most, left[k])
    right = lw.f32(lw.load(x, (row, 8 * t + 512), width=8, fill=-1000.0))
    for k in lw.unroll(range(8)):
        most = max(most, right[k])
    most = lw.group_max(most)
    lw.store(out, (row, 8 * t), left - most, skip_outside=True)
    lw.store(out, (row, 8 * t + 512), right - most, skip_outside=True)


@lw.func
def copy_in_a_loop(x, out):
    for start in range(4 * lw.global_id() - 4, len(x) + 8, 256):
        lw.store(out, start, lw.load(x, start, width=4, fill=1), skip_outside=True)


class Operand(NamedTuple):
    """A view of random data that starts `skip` elements after a multiple of 16 bytes."""

    dtype: object
    shape: tuple
    skip: int = 0
    pitch: int = 0

    @property
    def strides(self):
        return (self.pitch or self.shape[1], 1) if len(self.shape) == 2 else (1,)

    @property
    def layout(self):
        starts = (self.skip, *self.strides[:-1])
        return Layout(1, not self.pitch, all(start * self.dtype.itemsize % 16 == 0 for start in starts))

    def memory(self, rng):
        """The view's elements with a margin, in which a stray write would show."""
        values = rng.normal(0, 40, self.skip + self.shape[0] * self.strides[0] + 64)
        values[rng.random(len(values)) < 0.2] = 0
        return numerics.cast(values, as_dtype("f64"), self.dtype)

    def view(self, address, device):
        start = address + self.skip * self.dtype.itemsize
        return View(start, self.dtype, self.shape, self.strides, device, True, None)


class Case(NamedTuple):
    function: object
    operands: tuple
    grid: tuple

    def program(self):
        names = self.function.__wrapped__.__code__.co_varnames
        buffers = {n: Buffer(n, a.dtype, len(a.shape)) for n, a in zip(names, self.operands, strict=False)}
        return check(compile_kernel(self.function, buffers, (64, 1, 1))[0])

    def facts(self, known=True):
        return Facts(tuple(operand.layout for operand in self.operands), disjoint=known, small=known)

    def memories(self):
        rng = np.random.default_rng(0)
        return [operand.memory(rng) for operand in self.operands]

    def expected(self):
        memories = self.memories()
        views = [a.view(m.ctypes.data, HOST) for a, m in zip(self.operands, memories, strict=True)]
        reference.open().compile(self.program(), self.facts(), HOST).launch(views, self.grid, 0)
        return memories


def _map(function, *dtypes, skip=0, size=2501, grid=2600):
    return Case(function, tuple(Operand(dtype, (size,), skip) for dtype in dtypes), (grid, 1, 1))


def _images(function, dtype, shape, grid, pitch=0):
    return Case(function, (Operand(dtype, shape, pitch=pitch),) * 2, grid)


def _rows(rows, columns):
    table = Operand(lw.bf16, (rows, columns))
    vectors = Operand(lw.f32, (columns,)), Operand(lw.bf16, (rows,))
    return Case(add_rows, (table, *vectors, table), (columns, rows, 1))


CASES = {
    "add f32": _map(guarded_add, lw.f32, lw.f32, lw.f32),
    "add bf16": _map(guarded_add, lw.bf16, lw.bf16, lw.bf16),
    "add f16, a short grid": _map(guarded_add, lw.f16, lw.f16, lw.f16, grid=1203),
    "add i64": _map(guarded_add, lw.i64, lw.i64, lw.i64),
    "add bytes": _map(guarded_add, lw.i8, lw.u8, lw.u8),
    "add unaligned": _map(guarded_add, lw.bf16, lw.bf16, lw.bf16, skip=3),
    "early return": _map(early_return, lw.f32, lw.f32),
    "widen": _map(convert, lw.bf16, lw.f32),
    "narrow": _map(convert, lw.f64, lw.f16),
    "to bool": _map(convert, lw.i16, lw.bool),
    "from bool": _map(convert, lw.bool, lw.u8),
    "short rows": _rows(70, 24),
    "odd rows": _rows(3, 1501),
    "stencil": _images(stencil, lw.f32, (9, 300), (310, 9, 1)),
    "stencil, odd width": _images(stencil, lw.f32, (5, 777), (777, 6, 1)),
    "stencil, padded rows": _images(stencil, lw.bf16, (5, 77), (77, 5, 1), pitch=80),
    "edges first": _map(edges_first, lw.i32, lw.i32),
    "divergent loop": _map(halvings, lw.f32, lw.i32),
    "divergent store": _map(keep_positive, lw.f32, lw.f32),
    "reverse": _map(reverse, lw.u16, lw.u16),
    "pairs in place": _map(swap_pairs, lw.i32, grid=1300),
    "row in registers": _images(below_row_maximum, lw.bf16, (3, 1000), (256, 1, 1)),
    "odd row in registers": _images(below_row_maximum, lw.bf16, (9, 1003), (576, 1, 1)),
    "f32 row in registers": _images(below_row_maximum, lw.f32, (3, 701), (192, 1, 1), pitch=704),
    "vectors in a loop": _map(copy_in_a_loop, lw.u8, lw.u8, grid=64),
}
