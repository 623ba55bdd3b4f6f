"""More live values than a processor has registers.

A compiler takes its last registers, and spills, only then. On AVX-512, 32 lanes of four 64-bit values fill the 16
registers that older encodings can name, and eight values fill all 32.
"""

from __future__ import annotations

from functools import reduce
from random import Random

from lanewise.ir import Instr
from lanewise.ir.types import bool_, f32, f64, i8, i32, i64, u64
from lanewise.testing.fuzz.memory import Memory


class Accumulators:
    """Slots that a loop updates side by side, with masks that it carries from one trip to the next."""

    def __init__(self, memory: Memory, rng: Random) -> None:
        v = self._v = memory.values
        self._stream = memory.load_stream
        self._dtype = dtype = v.dialect.fit(rng.choice((i64, i64, i64, u64, f64, f64, i32, f32)))
        count = rng.choice((4, 5, 5, 5, 6, 7, 8, 9)) * 64 // dtype.bits
        self._slots = [v.b.var(v.constant(rng, dtype)) for _ in range(count)]
        masks = 0 if v.launch.style == "reducing" and rng.random() < 0.8 else rng.randint(0, 3)
        self._masks = [v.b.var(v.compare(rng, False)) for _ in range(masks)]
        self._kept: list[Instr] = []
        v.features.add("register pressure")

    def accumulate(self, rng: Random, trip: Instr) -> None:
        """One trip. Each slot takes in a new value or its neighbour, so that none can be computed from the others."""
        v, b = self._v, self._v.b
        term = previous = v.tamed(self._stream(rng, self._dtype, trip))
        for slot in self._slots:
            name = rng.choice(("add", "add", "sub", "maximum" if self._dtype.is_float else "bit_xor"))
            old = b.get(slot)
            b.set(slot, v.tamed(v.op(name, old, previous)))
            previous = rng.choice((old, old, term))
        for mask in self._masks:
            if rng.random() < 0.5:
                with b.if_(b.get(mask)):
                    b.set(slot := rng.choice(self._slots), v.tamed(v.op("add", b.get(slot), term)))
            test = v.op(rng.choice(("lt", "ge")), term, b.get(rng.choice(self._slots)))
            b.set(mask, rng.choice((test, v.op(rng.choice(("bit_and", "bit_or", "bit_xor")), b.get(mask), test))))

    def total(self) -> Instr:
        return reduce(lambda x, y: self._v.tamed(self._v.op("add", x, y)), map(self._v.b.get, self._slots))

    def guard(self, rng: Random) -> Instr:
        """A condition to store under: a carried mask, or one that is made while the slots are alive."""
        v, lot = self._v, rng.random()
        if lot < 0.3 and self._masks:
            return v.b.get(rng.choice(self._masks))
        if lot > 0.85:
            return v.pick(rng, bool_)
        # The bytes outlive the test, so its operand needs a register of its own.
        self._kept.append(loaded := self._stream(rng, i8))
        return v.sign_test(v.op("add", v.cast(loaded, i32), v.cast(v.b.lane_id(), i32)))

    def release(self) -> None:
        """Use every slot, which keeps them all alive up to here."""
        for value in (*map(self._v.b.get, (*self._slots, *self._masks)), *self._kept):
            self._v.observe(value)
