"""Arrays that invocations update together.

Each is changed by one commutative operation, so any indices are allowed. Many give each element one owner or only
just fail to, which is where a compiler must choose rightly between a plain update and an atomic one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from random import Random

import numpy as np

from lanewise.ir import Buffer, DType, Instr
from lanewise.ir.types import bool_, f32, f64, i8, i16, index, u8, u16
from lanewise.testing.fuzz.accesses import Place
from lanewise.testing.fuzz.cases import Array
from lanewise.testing.fuzz.memory import ATOMIC_TYPES, COMMUTATIVE, Memory

_FORMS = ("anywhere", "anywhere", "affine", "affine", "tiles", "strides", "rows", "divmod", "folded")


class Tallies:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._v, self._b = memory, memory.values, memory.values.b
        self._launch = memory.values.launch
        self._buffers: dict[str, Buffer] = {}

    def touch(self, rng: Random) -> None:
        v, launch = self._v, self._launch
        name = f"tally{rng.randrange(1 if launch.dialect.is_narrow else 2)}"
        own = self._memory.rng_for(name)
        dtype, operation = self._kind(own)
        form, seed = own.choice(_FORMS), own.getrandbits(32)
        if name not in self._buffers:
            buffer = self._memory.parameter(own, name, dtype, self._shape(own, form, launch.invocations), "read_write")
            self._buffers[name] = buffer
            if dtype.is_float and isinstance(array := v.arguments[-1], Array):
                array.memory[:] = 0
        self._update(rng, self._buffers[name], operation, form, seed)

    def touch_shared(self, rng: Random) -> None:
        """For a place that the whole workgroup reaches together."""
        own, size = self._memory.rng_for("shared_tally"), min(math.prod(self._launch.workgroup), 64)
        dtype, operation = self._kind(own)
        form, seed = own.choice(_FORMS), own.getrandbits(32)
        if "shared" not in self._buffers:
            self._buffers["shared"] = self._b.shared("shared_tally", dtype, self._shape(own, form, size))
        buffer = self._buffers["shared"]
        self._update(rng, buffer, operation, form, seed)
        self._b.barrier()
        place = Place(buffer, [self._v.op("mod", self._v.rank(), buffer.size)], flat=True)
        self._v.offer(rng, self._memory.accesses.load(rng, place))
        self._b.barrier()

    def _kind(self, own: Random) -> tuple[DType, str]:
        dtype = self._v.dialect.fit(own.choice((*ATOMIC_TYPES * 2, f32, f64, i8, u8, i16, u16, bool_)))
        if dtype.is_float or dtype is bool_:
            return dtype, own.choice(("add", "add", "min", "max") if dtype.is_float else ("and", "or", "xor"))
        bitwise = COMMUTATIVE if dtype in ATOMIC_TYPES else ("and", "or", "xor")
        return dtype, own.choice(("add", "add", "add", "mul", *bitwise))

    def _shape(self, own: Random, form: str, count: int) -> tuple[int, ...]:
        if form == "anywhere":
            return own.choice(((1,), (7,), (64,), (300,), (4, 5)))
        return (count // 5 + 1, 7) if form == "divmod" else (count * own.choice((1, 2, 4)) + own.choice((0, 3)),)

    def _update(self, rng: Random, buffer: Buffer, operation: str, form: str, seed: int) -> None:
        v, dtype, accesses = self._v, buffer.dtype, self._memory.accesses
        # Floats add in any order to the same bits while the sums are small integers.
        is_float_sum = dtype.is_float and operation == "add"
        amount = v.cast(v.below(rng, 2), dtype) if is_float_sum else v.pick(rng, dtype.widened)
        if operation == "mul":
            amount = v.op("bit_or", amount, 1)  # Even factors would soon leave only zeros.
        if dtype is bool_ and operation == "xor":
            amount = v.op("bit_and", amount, 1)  # With other bits set, the order would matter.
        has_atomic = not dtype.is_narrow and dtype is not bool_ and operation != "mul"
        # The updates of one array mostly agree on the form of their indices, or none could be plain.
        with self._indices(Random(seed if rng.random() < 0.85 else rng.getrandbits(32)), rng, buffer, form) as indices:
            if operation in ("min", "max") or (has_atomic and rng.random() < (0.6 if form == "anywhere" else 0.1)):
                accesses.atomic(rng, operation, Place(buffer, indices), amount)
                return
            names = {"add": ("add", "add", "sub"), "mul": ("mul",)}.get(operation, (f"bit_{operation}",))
            accesses.update(rng, rng.choice(names), Place(buffer, indices), amount)
            v.features |= {f"update of a {buffer.space} tally", f"update by {form} indices"}

    @contextmanager
    def _indices(self, own: Random, rng: Random, buffer: Buffer, form: str) -> Iterator[Sequence[Instr]]:
        """The block to update in, which may be a loop, and the indices there."""
        v, b = self._v, self._b
        if form == "anywhere":
            yield self._memory.anywhere(rng, buffer, flat=False)
            return
        owner, count = self._owner(own, buffer, form == "tiles")
        if rng.random() < 0.15:
            owner = v.op("add", owner, rng.choice((1, -1, 2)))
        if form == "strides":
            step = self._near(own, count)
            if buffer.space == "global" and own.random() < 0.5:
                step = v.op("mul", b.group_count(), self._launch.workgroup[0] - own.choice((0, 0, 0, 1)))
            stop = v.op("minimum", b.length(buffer), v.op("add", owner, v.op("mul", step, 4)))
            is_long = own.random() < 0.5 and (step.constant or 0) * 8 >= count
            with b.for_(owner, b.length(buffer) if is_long else stop, step) as counter:
                yield [counter]
        elif form == "rows":
            width = own.randint(1, 4)
            pitch = self._near(own, width)
            with b.for_(b.const(0, index), self._near(own, width)) as counter:
                yield [v.op("add", v.op("mul", owner, pitch), counter)]
        elif form == "divmod":
            width = own.choice((5, 7))
            divisor = self._near(own, width)
            modulus = divisor if own.random() < 0.7 else self._near(own, width)
            yield [v.op("floor_div", owner, divisor), v.op("mod", owner, modulus)]
        elif form == "folded":
            name = own.choice(("floor_div", "mod", "shr", "bit_and", "bit_xor", "minimum", "cast"))
            narrowed = v.cast(v.cast(owner, u8), index)
            yield [narrowed if name == "cast" else v.op(name, owner, own.choice((1, 2, 5, 30)))]
        else:
            yield [v.op("mul", owner, self._near(own, own.choice((1, 1, 2))))]

    def _owner(self, own: Random, buffer: Buffer, by_tiles: bool) -> tuple[Instr, int]:
        """A number for each invocation, and how many there are. It may leave out an axis, or overlap its rows."""
        v, b, launch = self._v, self._b, self._launch
        owner, count = None, 1
        for axis in range(launch.axes):
            if buffer.space == "shared":
                digit, size = b.local_id(axis), launch.workgroup[axis]
            elif by_tiles:
                start = v.op("mul", b.group_id(axis), self._near(own, launch.workgroup[axis]))
                within = b.lane_id() if own.random() < 0.15 else b.local_id(axis)
                digit, size = v.op("add", start, within), launch.grid[axis]
            else:
                digit, size = b.global_id(axis), launch.grid[axis]
            if owner is None or own.random() < 0.75:
                owner = digit if owner is None else v.op("add", owner, v.op("mul", digit, self._near(own, count)))
                count *= size
        assert owner is not None
        return owner, count

    def _near(self, own: Random, number: int) -> Instr:
        """A constant or an argument that is this number, or just misses it."""
        number += own.choice((0, 0, 0, 0, -1, 1))
        if own.random() < 0.6:
            return self._b.const(number, index)
        return self._v.scalar(index, np.array([number], index.carrier))
