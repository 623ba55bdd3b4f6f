"""Random race-free programs that are heavy in neighbouring accesses, guards and overwrites.

None raises: only an access that the sizes keep inside its array is plain.
"""

import random

from support.streaming_kernels import Case, Operand

from lanewise.ir import Builder
from lanewise.ir.types import bf16, f32, f64, i16, i32, i64, index, u8, u32
from lanewise.validate import check


class RandomCase(Case):
    def program(self):
        return self.function


def random_case(seed):
    rng = random.Random(seed)
    columns, rows, owned = rng.choice([96, 531, 1100]), rng.choice([1, 3]), rng.choice([1, 1, 1, 2, 4, 8])
    operands = []
    for _ in range(4):
        length = columns * owned + rng.choice([0, 0, -9, 5])
        pitch = -(-length // 16) * 16 if rng.random() < 0.8 else 0
        dtype = rng.choice([u8, i16, bf16, i32, f32, i64, f64])
        operands.append(Operand(dtype, (rows, length), rng.choice([0, 0, 0, 1]), pitch))
    program = _Generator(rng, operands, owned, columns).b.finish()
    return RandomCase(check(program), tuple(operands), (columns, rows, 1))


class _Generator:
    """Two arrays are only read. In each of the other two, an invocation has `owned` elements to itself."""

    def __init__(self, rng, operands, owned, columns):
        b = self.b = Builder("random")
        self.rng, self.owned = rng, owned
        self.arrays = [b.buffer(f"a{k}", operand.dtype, ndim=2) for k, operand in enumerate(operands)]
        self.spare = {a: each.shape[1] - columns * owned for a, each in zip(self.arrays, operands, strict=True)}
        self.column, self.row = b.global_id(0), b.global_id(1)
        self.total = b.var(b.const(1, i32))
        self.statements(rng.randrange(3, 9), depth=0)
        self.store()

    def place(self, shift, scale=None):
        b = self.b
        start = b.op("mul", self.column, b.const(scale or self.owned, index))
        return b.op("add", start, b.const(shift, index))

    def condition(self):
        b, rng, roll = self.b, self.rng, self.rng.random()
        if roll < 0.25:
            return b.op(rng.choice(["bit_and", "bit_or"]), self.condition(), self.condition())
        if roll < 0.35:
            return b.op("lt", b.get(self.total), b.const(0, i32))
        dtype = rng.choice([index, index, i32, u32])
        value = self.place(rng.choice([0, 1, -3, -70, 2**31 - 50]), rng.choice([1, 1, -1, 3]))
        limit = rng.choice([b.length(self.arrays[0], 1), b.const(rng.choice([0, 41, -41]), index), self.row])
        pair = [b.cast(side, dtype) for side in rng.sample([value, limit], 2)]
        return b.op(rng.choice(["lt", "le", "gt", "ge", "eq", "ne"]), *pair)

    def load(self, offset):
        b, rng, array = self.b, self.rng, self.rng.choice(self.arrays)
        shifts, prefers_plain = list(range(self.owned)), rng.random() < 0.6
        if array in self.arrays[:2]:
            first = rng.choice([0, 0, -1, 1, -8])
            shifts = list(range(first, first + rng.choice([1, 3, self.owned])))
        if rng.random() < 0.3:
            rng.shuffle(shifts)
        for shift in shifts:
            column = self.place(shift)
            is_inside = 0 <= shift < self.owned + self.spare[array]
            if offset is not None and array in self.arrays[:2]:
                column, is_inside = b.op("add", column, offset), False
            fill = None if is_inside and prefers_plain else b.const(3, array.dtype)
            value = b.cast(b.load(array, (self.row, column), fill), i32)
            b.set(self.total, b.op("add", b.op("mul", b.get(self.total), b.const(31, i32)), value))

    def store(self):
        b, array = self.b, self.rng.choice(self.arrays[2:])
        skips = self.spare[array] < 0 or self.rng.random() < 0.3
        for shift in self.rng.sample(range(self.owned), self.owned - (self.rng.random() < 0.1)):
            value = b.cast(b.op("add", b.get(self.total), b.const(shift, i32)), array.dtype)
            b.store(array, (self.row, self.place(shift)), value, skip_outside=skips)

    def statements(self, count, depth, offset=None):
        b, rng = self.b, self.rng
        for _ in range(count):
            roll = rng.randrange(10 if depth < 2 else 6)
            if roll < 4:
                self.load(offset)
            elif roll < 6:
                self.store()
            elif roll < 9:
                with b.if_(self.condition()):
                    self.statements(rng.randrange(4), depth + 1, offset)
                with b.else_():
                    self.statements(rng.randrange(2), depth + 1, offset)
            else:
                with b.for_(*(b.const(bound, index) for bound in (0, 20, rng.choice([7, 8])))) as counter:
                    if rng.random() < 0.5:
                        with b.if_(self.condition()):
                            b.break_()
                    self.statements(2, depth + 1, counter)
