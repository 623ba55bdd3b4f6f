"""Random race-free programs that are heavy in what the passes reason about: indices, guards and slots.

None raises: an access that could be outside its array has a fill, skips, or stands behind a guard.
"""

import random
from contextlib import contextmanager, nullcontext
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from support.masked_machine import MaskedMachine

from lanewise import passes
from lanewise.analysis.facts import Facts, Layout
from lanewise.backends import reference
from lanewise.backends.interface import HOST, View
from lanewise.ir import Builder, Program
from lanewise.ir.types import bool_, i8, i32, i64, index, u8, u32, u64
from lanewise.validate import check

TYPES = (index, index, index, i32, u32, u64)
CONSTANTS = (0, 1, 1, 2, 3, 4, 5, 6, 7, 8, 31, 32, 63, 64, 96, -1, -2, -32, 2**31 - 1, 2**31 - 20, 2**63 - 9)
BINARY = "add add add sub mul floor_div mod shl shr bit_and bit_or bit_xor minimum maximum".split()
COMPARISONS = "lt lt le gt ge eq ne".split()
RESULTS = 6


class Case(NamedTuple):
    program: Program
    arrays: tuple
    grid: tuple
    facts: Facts

    def lower(self):
        return passes.lower(check(self.program), self.facts, lambda instr: True)

    def run_lowered(self, lowered, watch=None):
        """The last array, which is the output, after the launch."""
        arrays = (*self.arrays[:-1], self.arrays[-1].copy())
        MaskedMachine(lowered, dict(zip(lowered.buffers, arrays, strict=True)), self.grid, watch).run()
        return arrays[-1]

    def run_reference(self):
        arrays = (*self.arrays[:-1], self.arrays[-1].copy())
        views = [
            View(a.ctypes.data, b.dtype, a.shape, tuple(s // a.itemsize for s in a.strides), HOST, True, a)
            for a, b in zip(arrays, self.program.buffers, strict=True)
        ]
        reference.open().compile(check(self.program), self.facts, HOST).launch(views, self.grid, 0)
        return arrays[-1]


def random_case(seed):
    rng = random.Random(seed)
    size = rng.choice([(64, 1), (32, 2), (24, 1), (8, 4), (1, 3)])
    shares = rng.random() < 0.3
    grid = (size[0] * 2, size[1], 1) if shares else (rng.choice([5, 64, 75]), rng.choice([1, 2]), 1)
    data = np.random.default_rng(seed).integers(-3, 40, (12, 80), dtype=np.int32)
    line, table = data[0, : rng.choice([0, 7, 70])], data[1 : rng.choice([1, 6]), : rng.choice([0, 9, 9])]
    dense = rng.random() < 0.5
    line, table = (line, table.copy()) if dense else (line[::-1], table.T)
    layouts = (Layout(1, True) if dense else Layout(),) * 2 + (Layout(1, True),)
    facts = Facts(layouts, disjoint=rng.random() < 0.7, small=rng.random() < 0.7)
    out = np.zeros((grid[1], grid[0], RESULTS), np.int64)
    return Case(_Generator(rng, size, shares).program, (line, table, out), grid, facts)


class _Generator:
    def __init__(self, rng, size, shares):
        self.rng = rng
        b = self.b = Builder("random", size)
        self.line, self.table = b.buffer("line", i32, "read"), b.buffer("table", i32, "read", ndim=2)
        self.out = b.buffer("out", i64, ndim=3)
        self.local = b.local("local", i32, rng.choice([4, 200]))
        self.readable = [self.line, self.line, self.table, self.local]
        self.place = (b.global_id(1), b.global_id(0))
        self.values = [*self.place, b.global_id(), b.local_id(), b.lane_id(), b.length(self.line)]
        self.values += [b.group_id(), b.local_id(1), b.group_count(), b.length(self.table, 1)]
        self.slots = [b.var(self.value(dtype)) for dtype in (index, i32, bool_)]
        if shares:
            tile = b.shared("tile", i32, (rng.choice([3, 40]), rng.choice([8, 64])))
            b.store(tile, (b.local_id(1), b.local_id(0)), self.value(i32), skip_outside=True)
            b.barrier()
            self.readable.append(tile)
        self.statements(14, depth=0, in_loop=False)
        for slot in self.slots:
            self.observe(b.get(slot))
        self.program = b.finish()

    def observe(self, value):
        b, at = self.b, (*self.place, self.b.const(self.rng.randrange(RESULTS), index))
        mixed = b.op("mul", b.load(self.out, at), b.const(31, i64))
        b.store(self.out, at, b.op("add", mixed, b.cast(value, i64)))

    def constant(self, dtype, choices=CONSTANTS):
        return self.b.const(self.rng.choice([c for c in choices if dtype.min <= c <= dtype.max]), dtype)

    def value(self, dtype):
        if dtype is bool_:
            return self.condition()
        value = self.rng.choice(self.values[-4:] if self.rng.random() < 0.5 else self.values)
        if self.rng.random() < 0.2:
            value = self.b.op("add", value, self.constant(value.dtype, (-1, 1, 2)))
        return value if value.dtype is dtype else self.b.cast(value, dtype)

    def operand(self, dtype):
        return self.constant(dtype) if self.rng.random() < 0.6 else self.value(dtype)

    def condition(self):
        b, roll = self.b, self.rng.random()
        if roll < 0.25:
            return b.op(self.rng.choice(["bit_and", "bit_or"]), self.condition(), self.condition())
        if roll < 0.35:
            return b.op("logical_not", self.condition())
        dtype = index if roll < 0.6 else self.rng.choice(TYPES)
        limit = b.length(self.line) if roll < 0.6 else self.operand(dtype)
        return b.op(self.rng.choice(COMPARISONS), self.value(dtype), limit)

    def is_inside(self, array, at, flat=False):
        b, extents = self.b, [self.b.length(array, axis) for axis in range(array.ndim)]
        extents = [reduce(partial(b.op, "mul"), extents)] if flat else extents
        tests = [b.op("ge", i, b.const(0, index)) for i in at] + list(map(partial(b.op, "lt"), at, extents))
        return reduce(partial(b.op, "bit_and"), tests)

    def expression(self):
        b, rng, dtype = self.b, self.rng, self.rng.choice(TYPES)
        match rng.randrange(10):
            case 0 | 1:
                array, flat = rng.choice(self.readable), rng.random() < 0.3
                at = [self.value(index) for _ in range(1 if flat else array.ndim)]
                if rng.random() < 0.6:
                    return b.load(array, at, self.constant(i32), flat)
                loaded = b.var(self.constant(i32))
                with b.if_(self.is_inside(array, at, flat)):
                    b.set(loaded, b.load(array, at, flat=flat))
                return b.get(loaded)
            case 2:
                return b.cast(b.get(rng.choice(self.slots)), dtype)
            case 3:
                return b.select(self.condition(), self.value(dtype), self.operand(dtype))
            case 4:
                unary = b.op(rng.choice(["neg", "abs", "sign", "bit_not", "clz"]), self.value(dtype))
                return b.cast(b.cast(unary, rng.choice([i8, u8, bool_, *TYPES])), dtype)
        return b.op(rng.choice(BINARY), self.value(dtype), self.operand(dtype))

    @contextmanager
    def scope(self):
        values, slots = self.values[:], self.slots[:]
        yield
        self.values, self.slots = values, slots

    def statements(self, count, depth, in_loop):
        b, rng = self.b, self.rng
        for _ in range(count):
            roll = rng.randrange(16 if depth < 3 else 12)
            if roll < 6:
                self.values.append(self.expression())
                if rng.random() < 0.5:
                    self.observe(self.values[-1])
            elif roll < 9:
                slot = rng.choice(self.slots)
                b.set(slot, self.value(slot.dtype))
            elif roll == 9:
                self.slots.append(b.var(self.operand(rng.choice(TYPES))))
            elif roll == 10:
                at, skips = self.value(index), rng.random() < 0.6
                with nullcontext() if skips else b.if_(self.is_inside(self.local, [at])):
                    b.store(self.local, at, self.value(i32), skip_outside=skips)
            elif roll == 11 and in_loop:
                self.jump()
            elif roll == 15:
                self.loop(depth)
            elif roll > 11:
                with b.if_(self.condition()), self.scope():
                    self.statements(rng.randrange(4), depth + 1, in_loop)
                with b.else_(), self.scope():
                    self.statements(rng.randrange(3), depth + 1, in_loop)

    def loop(self, depth):
        b, rng, dtype = self.b, self.rng, self.rng.choice(TYPES)
        if rng.random() < 0.2:  # How an early return may look.
            with b.loop(), self.scope():
                self.statements(5, depth + 1, in_loop=False)
                with b.if_(self.condition()), self.scope():
                    self.statements(1, depth + 2, in_loop=False)
                    b.break_()
                self.statements(2, depth + 1, in_loop=False)
                b.break_()
            return
        start, stop = (
            self.operand(dtype),
            rng.choice([self.operand(dtype), b.cast(b.length(self.line), dtype)]),
        )
        step = self.constant(dtype, (1, 1, 3, 32, -1, 0)) if rng.random() < 0.8 else self.value(dtype)
        trips = b.var(b.const(0, i32))
        with b.for_(start, stop, step) as counter, self.scope():
            b.set(trips, b.op("add", b.get(trips), b.const(1, i32)))
            with b.if_(b.op("gt", b.get(trips), b.const(4, i32))):
                b.break_()
            self.values += [b.get(trips), counter]
            self.statements(2, depth + 1, in_loop=True)
            self.jump()
            self.statements(3, depth + 1, in_loop=True)
        self.observe(b.get(trips))

    def jump(self):
        with self.b.if_(self.condition()):
            self.rng.choice([self.b.break_, self.b.continue_])()
