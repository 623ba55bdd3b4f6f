"""Random programs, compiled for each x86 level that this machine runs, against the interpreter."""

import random
from contextlib import contextmanager

import numpy as np
import pytest
from support.index_programs import random_case

from lanewise.analysis.facts import Facts
from lanewise.backends import cpu, reference
from lanewise.backends.cpu import jit
from lanewise.backends.cpu.codegen import generate
from lanewise.backends.cpu.target import NAMED
from lanewise.backends.interface import HOST, View
from lanewise.ir import Builder
from lanewise.ir.types import bool_, f32, f64, i16, i32, i64, index, u8, u32
from lanewise.validate import check

SIZES = [(32, 1, 1), (64, 1, 1), (96, 1, 1), (8, 4, 2), (32, 2, 1), (40, 1, 1), (5, 3, 3), (7, 1, 1)]
STRIDES = [1, 1, 1, -1, 0, 2, 3, 4, -2, 7]


def results(backend, program, facts, arrays, grid):
    arrays = [a if b.access == "read" else a.copy() for a, b in zip(arrays, program.buffers, strict=True)]
    views = [
        View(a.ctypes.data, b.dtype, a.shape, tuple(s // a.itemsize for s in a.strides), HOST, True, a)
        for a, b in zip(arrays, program.buffers, strict=True)
    ]
    backend.open().compile(check(program), facts, HOST).launch(views, grid, 0)
    return arrays


def assert_same(program, facts, arrays, grid):
    pairs = zip(*(results(backend, program, facts, arrays, grid) for backend in (cpu, reference)), strict=True)
    for found, expected in pairs:
        np.testing.assert_array_equal(found, expected)


class Cooperating:
    """A race-free program with barriers in loops and branches, collectives, atomics and spaced accesses."""

    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        size = rng.choice(SIZES)
        self.count = size[0] * size[1] * size[2]
        b = self.b = Builder("cooperating", size)
        self.inputs = [b.buffer(f"in_{dtype}", dtype, "read") for dtype in (i32, u8, i16, i64, f32, bool_)]
        self.out, self.totals = b.buffer("out", i64, ndim=2), b.buffer("totals", i32)
        self.spaced = b.buffer("spaced", rng.choice([u8, i32, i64]), ndim=2)
        self.tile, self.bins = b.shared("tile", i32, self.count), b.shared("bins", i32, 8)
        self.registers, self.local = b.local("registers", i32, 3), b.local("local", i32, 5)
        plane = self.op("add", b.local_id(1), self.op("mul", b.local_id(2), size[1]))
        self.me = self.op("add", b.local_id(0), self.op("mul", plane, size[0]))
        self.shared_values = [b.group_id(), b.length(self.inputs[0]), b.const(3, index)]
        self.values = [self.me, b.lane_id(), b.global_id(), *self.shared_values]
        self.slots = [b.var(self.value()), b.var(b.const(1, index))]
        self.block(10, 0, is_joint=True, in_loop=False)
        for slot in self.slots:
            self.observe(b.get(slot))
        data = np.random.default_rng(seed).integers(-5, 60, rng.choice([20, 150, 900]))
        arrays = [data.astype(buffer.dtype.numpy) for buffer in self.inputs]
        arrays += [np.zeros((3, self.count), np.int64), np.zeros(6, np.int32)]
        arrays.append(np.zeros((3, rng.choice([50, 800])), self.spaced.dtype.numpy))
        program = b.finish()
        facts = Facts.typical(program) if rng.random() < 0.8 else Facts.unknown(program)
        self.case = program, facts, arrays, (size[0] * 3, size[1], size[2])

    def op(self, name, a, b):
        return self.b.op(name, a, self.b.const(b, a.dtype) if isinstance(b, int) else b)

    def value(self, dtype=index):
        return self.b.cast(self.rng.choice(self.values[-3:] if self.rng.random() < 0.5 else self.values), dtype)

    def load(self, array, at):
        return self.b.load(array, at, fill=self.b.const(0, array.dtype))

    def observe(self, value):
        b, at = self.b, (self.b.group_id(), self.me)
        b.store(self.out, at, self.op("add", self.op("mul", b.load(self.out, at), 31), b.cast(value, i64)))

    def keep(self, value):
        self.values.append(self.b.cast(value, index))
        if self.rng.random() < 0.6:
            self.observe(value)

    def condition(self, is_joint):
        x = self.rng.choice(self.shared_values) if is_joint else self.value()
        return self.op(self.rng.choice(["lt", "ge", "ne"]), x, self.rng.choice([1, 2, 20, 32, 50]))

    def spaced_index(self, strides):
        stride = self.rng.choice(strides)
        return self.op("add", self.op("mul", self.me, stride), self.rng.choice([-1, 0, 5] if stride > 0 else [140]))

    @contextmanager
    def scope(self):
        before = self.values[:], self.shared_values[:], self.slots[:]
        yield
        self.values, self.shared_values, self.slots = before

    def block(self, count, depth, is_joint, in_loop):
        for _ in range(count):
            roll = self.rng.random()
            if roll < 0.3 and depth < 3:
                self.control(depth, is_joint, in_loop)
            elif roll < 0.55 and is_joint:
                self.cooperate()
            else:
                self.work()

    def control(self, depth, is_joint, in_loop):
        b, rng = self.b, self.rng
        stays_joint = is_joint and rng.random() < 0.6
        if in_loop and rng.random() < 0.3:
            with b.if_(self.condition(is_joint)), self.scope():
                self.work()
                rng.choice([b.break_, b.continue_])()
        elif rng.random() < 0.5:
            for arm in (lambda: b.if_(self.condition(stays_joint)), b.else_):
                with arm(), self.scope():
                    self.block(rng.randrange(4), depth + 1, stays_joint, in_loop and stays_joint == is_joint)
        else:
            step = 1 if stays_joint else rng.choice([32, 50, -40])
            start = b.const(0, index) if stays_joint else self.me
            stop = self.op("bit_and", rng.choice(self.shared_values), 3)
            if not stays_joint:
                stop = self.op("mul", stop, 48 if step > 0 else -30)
            with b.for_(start, stop, b.const(step, index)) as counter, self.scope():
                self.values.append(counter)
                if stays_joint:
                    self.shared_values.append(counter)
                self.block(4, depth + 1, stays_joint, in_loop=True)

    def cooperate(self):
        b, rng, roll = self.b, self.rng, self.rng.randrange(4)
        if roll < 2 and self.count % 32 == 0:
            name, x = (
                rng.choice(["sum", "min", "max", "scan", "ballot", "all", "shuffle", "shuffle"]),
                self.value(i32),
            )
            lane = rng.choice([self.value(), self.op("bit_xor", b.lane_id(), 5)])
            args = [self.condition(False)] if name in ("ballot", "all") else [x, lane][: 1 + (name == "shuffle")]
            self.keep(b.op(f"subgroup_{name}", *args))
            return
        if roll == 2:
            b.atomic("add", self.bins, self.op("bit_and", self.value(), 15), self.value(i32), skip_outside=True)
        else:
            b.store(self.tile, self.me, self.value(i32))
        b.barrier()
        self.keep(self.load(self.bins if roll == 2 else self.tile, rng.choice([self.value(), b.group_id()])))
        b.barrier()

    def work(self):
        b, rng = self.b, self.rng
        match rng.randrange(9):
            case 0 | 1:
                self.keep(self.load(rng.choice(self.inputs), rng.choice([self.value(), self.spaced_index(STRIDES)])))
            case 2:
                slot = rng.choice(self.slots)
                b.set(slot, self.op("add", b.get(slot), self.value()))
                self.keep(b.get(rng.choice(self.slots)))
            case 3:
                b.store(self.registers, b.const(rng.randrange(3), index), self.value(i32))
                self.keep(b.load(self.registers, b.const(rng.randrange(3), index)))
            case 4:
                b.store(self.local, self.op("bit_and", self.value(), 7), self.value(i32), skip_outside=True)
                self.keep(b.load(self.local, self.op("bit_and", self.value(), 3)))
            case 5:
                b.atomic("add", self.totals, self.op("bit_and", self.value(), 7), self.value(i32), skip_outside=True)
            case 6:
                if not hasattr(self, "own_element"):
                    self.own_element = rng.choice([s for s in STRIDES if s]), rng.choice([-1, 0, 140])
                at = self.op("add", self.op("mul", self.me, self.own_element[0]), self.own_element[1])
                b.store(self.spaced, (b.group_id(), at), self.value(self.spaced.dtype), skip_outside=True)
            case _:
                name = rng.choice(["add", "sub", "minimum", "maximum", "floor_div", "mod", "shr", "bit_and"])
                dtype = rng.choice([index, index, i32, u32])
                self.keep(self.op(name, self.value(dtype), rng.choice([self.value(dtype), 5, 40, 63])))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.sample(2)
def test_divergent_programs(processor, seed):
    case = random_case(seed)
    assert_same(case.program, case.facts, case.arrays, case.grid)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.sample(2)
def test_cooperating_programs(processor, seed):
    assert_same(*Cooperating(seed).case)


@pytest.mark.parametrize("dtype", [f32, f64])
def test_fma_rounds_once_even_where_the_c_library_must_do_it(processor, dtype):
    b = Builder("square_error")
    x, i = b.buffer("x", dtype), b.global_id()
    value = b.load(x, i)
    b.store(x, i, b.fma(value, value, b.const(-1, dtype)))
    program, tiny = b.finish(), 2.0 ** (-13 if dtype is f32 else -27)
    (found,) = results(cpu, program, Facts.typical(program), [np.full(40, 1 + tiny, dtype.numpy)], (40, 1, 1))
    assert found.tolist() == [2 * tiny + tiny**2] * 40


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.sample(1)
def test_the_same_generator_serves_arm(seed):
    program, facts, *_ = Cooperating(seed).case
    text, _ = generate(check(program), facts, NAMED["generic"])
    object_file = jit.compile_object(text, NAMED["generic"])
    assert object_file[:4] != b"\x7fELF" or int.from_bytes(object_file[18:20], "little") == 183  # EM_AARCH64
    assert "x86" not in text
