"""Accesses that cannot race.

An input is only read. In any other array here each element has one owner, who alone touches it, except in a phase
between two barriers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from random import Random
from typing import NamedTuple

from lanewise.ir import OPERATIONS, Buffer, DType, Instr
from lanewise.ir.instructions import UPDATE_OPERATIONS
from lanewise.ir.nodes import Access
from lanewise.ir.types import i32, i64, index, u32, u64
from lanewise.testing.fuzz import data
from lanewise.testing.fuzz.accesses import Accesses, Place
from lanewise.testing.fuzz.values import Values

COMMUTATIVE = ("add", "min", "max", "and", "or", "xor")
ATOMIC_TYPES = (i32, u32, i64, u64)


class Owned(NamedTuple):
    """An array that gives each invocation `share` elements."""

    buffers: tuple[Buffer, ...]
    """More than one are views of the same elements."""
    pattern: str
    share: int
    shift: int


class Memory:
    """Arrays are declared at their first use, each from a seed of its own."""

    def __init__(self, launch: data.Launch, seed: int) -> None:
        self.values = Values(launch, self.load_input)
        self.accesses = Accesses(self.values)
        self._launch, self._seed, self._b = launch, seed, self.values.b
        # With a tally, the summary and the checksums, a narrow dialect leaves the backend one of WebGPU's 8 bindings.
        self._inputs, self._outputs = (2, 2) if launch.dialect.is_narrow else (4, 3)
        self._buffers: dict[str, tuple[Buffer, tuple[int, ...]]] = {}
        self._owned: dict[str, Owned] = {}
        self._phase = "own"
        """What may be done to shared memory: "own", "read", or the name of an atomic."""

    def rng_for(self, name: str) -> Random:
        return Random(f"{self._seed} {name}")

    def parameter(self, rng: Random, name: str, dtype: DType, shape: tuple[int, ...], access: Access) -> Buffer:
        array, layout = data.array(rng, dtype, shape, self._launch, access != "read")
        self.values.arguments.append(array)
        self.values.features.add(f"{layout} array")
        buffer = self._b.buffer(name, dtype, access, len(shape))
        self.accesses.shapes[buffer] = shape
        return buffer

    def _near(self, rng: Random, extent: int) -> int:
        """An extent that fits, or falls a little short or long."""
        return max(extent + rng.choice((0, 0, 0, 0, -1, -5, 3, 16)), 1)

    def _input(self, number: int) -> tuple[Buffer, tuple[int, ...]]:
        name, launch = f"in{number}", self._launch
        if name not in self._buffers:
            rng = self.rng_for(name)
            columns, *outer = launch.grid[: launch.axes]
            shape: tuple[int, ...] = (*reversed(outer), self._near(rng, columns * rng.choice((1, 1, 1, 2, 4))))
            if rng.random() < 0.3:
                small = tuple(rng.randint(1, 9) for _ in range(rng.randint(1, 4)))
                shape = rng.choice(((launch.invocations,), (columns,), small, small, small, (0,), (3, 0), ()))
            self._buffers[name] = self.parameter(rng, name, launch.storage[number % 3], shape, "read"), shape
        return self._buffers[name]

    def _index(self, rng: Random, extent: int, position: Callable[[], Instr], uniform: bool = False) -> Instr:
        """Any index, mostly in range."""
        v, lot = self.values, rng.random()
        if uniform or lot < 0.08:
            if rng.random() < 0.5:
                return self._b.const(rng.randint(0, extent), index)
            return v.below(rng, extent + 1, uniform=True)
        if lot < (0.9 if self._launch.style == "streaming" else 0.55):
            place, scale = position(), rng.choice((1, 1, 1, 1, 1, 1, 2, 4, 3, -1))
            place = place if scale == 1 else v.op("mul", place, scale)
            shift = rng.choice((0, 0, 0, 0, 1, -1, 4, -33)) + (extent - 1 if scale < 0 else 0)
            place = v.op("add", place, shift) if shift else place
            return v.op("clamp", place, 0, max(extent - 1, 0)) if rng.random() < 0.15 else place
        v.features.add("data-dependent index")
        if rng.random() < 0.6:
            return v.op("sub", v.below(rng, extent + 2), 1) if rng.random() < 0.5 else v.below(rng, max(extent, 1))
        # Added to a position, since a negative constant is refused.
        return v.op("add", v.pick(rng, index), v.position(rng, rng.random() < 0.5))

    def anywhere(self, rng: Random, buffer: Buffer, flat: bool, uniform: bool = False) -> list[Instr]:
        v, shape = self.values, self.accesses.shapes.get(buffer, buffer.shape)
        if flat:
            return [self._index(rng, math.prod(shape), lambda: v.linear(v.global_ids(), self._launch.grid), uniform)]
        return [
            self._index(rng, extent, partial(self._b.global_id, min(len(shape) - 1 - axis, 2)), uniform)
            for axis, extent in enumerate(shape)
        ]

    def load_input(self, rng: Random, uniform: bool) -> Instr:
        (buffer, shape), flat = self._input(rng.randrange(self._inputs)), rng.random() < 0.2
        if shape and rng.random() < 0.05:
            return self._b.length(buffer, rng.randrange(len(shape)))
        places = self.anywhere(rng, buffer, flat, uniform)
        if places and not flat and all(shape) and rng.random() < 0.15:
            places = [self.values.op("mod", each, self._b.length(buffer, axis)) for axis, each in enumerate(places)]
        return self.accesses.load(rng, Place(buffer, places, flat), uniform)

    def load_stream(self, rng: Random, dtype: DType, trip: Instr | None = None) -> Instr:
        """Neighbours load neighbours, from further along on each trip of a loop."""
        v, launch, name = self.values, self._launch, "once" if trip is None else "stream"
        if launch.dialect.is_narrow:  # It has no binding to spare.
            return v.cast(self.load_input(rng, False), v.dialect.fit(dtype))
        if name not in self._buffers:
            own = self.rng_for(name)
            extents = (self._near(own, launch.invocations * (1 if trip is None else 4)),)
            self._buffers[name] = self.parameter(own, name, dtype, extents, "read"), extents
        place = v.linear(v.global_ids(), launch.grid)
        place = place if trip is None else v.op("add", place, v.op("mul", trip, launch.invocations))
        buffer = self._buffers[name][0]
        return v.cast(self._b.load(buffer, place, self._b.const(0, buffer.dtype)), dtype)

    def read(self, rng: Random) -> None:
        uniform = rng.random() < 0.15
        value = self.load_input(rng, uniform)
        if rng.random() < 0.85:  # An unused load must report all the same.
            self.values.offer(rng, value, uniform)

    def read_run(self, rng: Random) -> None:
        """Neighbouring elements, which a backend may load at once."""
        v, (buffer, shape) = self.values, self._input(rng.randrange(self._inputs))
        width, flat = rng.choice((2, 2, 3, 4, 4)), not shape or rng.random() < 0.2
        *outer, first = self.anywhere(rng, buffer, flat)
        if rng.random() < 0.6:
            first = v.op("mul", self._b.global_id(), width)
        v.features.add("run of accesses")
        alike = rng.getrandbits(32)
        for k in range(width):
            v.offer(rng, self.accesses.load(Random(alike), Place(buffer, [*outer, v.op("add", first, k)], flat)))

    def _output(self, name: str) -> Owned:
        if name not in self._owned:
            rng, launch = self.rng_for(name), self._launch
            total, (columns, *outer) = launch.invocations, launch.grid[: launch.axes]
            pattern = rng.choice(("grid", "grid", "grid", "line", "line", "flat", "backwards", "planes", "rows", "xor"))
            share, shift = rng.choice((1, 1, 1, 2, 3, 4)), rng.choice((0, 0, 0, 0, 0, 1, -1, 4))
            shape = {
                "grid": (*reversed(outer), self._near(rng, columns * share)),
                "flat": (total * share // 6 + 1, 2, 3),
                "planes": (share, self._near(rng, total)),
                "rows": (self._near(rng, total), share),
            }.get(pattern, (self._near(rng, total * share),))
            buffers = [self.parameter(rng, name, rng.choice(launch.storage), shape, "read_write")]
            if rng.random() < 0.15:
                self.values.arguments.append(self.values.arguments[-1])
                self.values.features.add("aliased arrays")
                buffers.append(self._b.buffer(f"{name}_alias", buffers[0].dtype, "read_write", len(shape)))
                self.accesses.shapes[buffers[1]] = shape
            self._owned[name] = Owned(tuple(buffers), pattern, share, shift)
        return self._owned[name]

    def _shared(self, number: int) -> Owned:
        name = f"shared{number}"
        if name not in self._owned:
            rng, total = self.rng_for(name), math.prod(self._launch.workgroup)
            pattern, share = rng.choice(("line", "line", "backwards", "planes", "rows", "xor")), rng.choice((1, 2, 4))
            line = (self._near(rng, total * share),)
            shape = {"planes": (share, total), "rows": (total, share)}.get(pattern, line)
            dtype = self._launch.dialect.fit(rng.choice(self._launch.storage if number else ATOMIC_TYPES))
            buffer = self._b.shared(name, dtype, shape)
            self._owned[name] = Owned((buffer,), pattern, share, rng.choice((0, 0, 0, 1, -1)))
            self.values.features.add("shared memory")
        return self._owned[name]

    def _place(self, owned: Owned, part: Instr | int, ids: list[Instr]) -> list[Instr]:
        """The indices of one part of the share of the invocation at `ids`. No two owners get the same."""
        v, launch = self.values, self._launch
        sizes = launch.workgroup if owned.buffers[0].space == "shared" else launch.grid
        owner = ids[0] if owned.pattern == "grid" else v.linear(ids, sizes)
        if owned.pattern in ("planes", "rows"):
            part = part if isinstance(part, Instr) else self._b.const(part, index)
            return [part, owner] if owned.pattern == "planes" else [owner, part]
        if owned.pattern == "backwards":
            owner = v.op("sub", self._b.const(math.prod(sizes) - 1, index), owner)
        elif owned.pattern == "xor":
            owner = v.op("bit_xor", owner, 5)
        place = v.op("add", v.op("add", v.op("mul", owner, owned.share), part), owned.shift)
        return [*reversed(ids[1:]), place] if owned.pattern == "grid" else [place]

    def touch_output(self, rng: Random) -> None:
        owned, ids = self._output(f"out{rng.randrange(self._outputs)}"), self.values.global_ids()
        if self._phase != "read":
            self._touch(rng, owned, ids)
            return
        v, width = self.values, self._launch.workgroup[0]
        ids[0] = v.op("add", v.op("mul", self._b.group_id(), width), v.below(rng, width))
        places = self._place(owned, rng.randrange(owned.share), ids)
        v.offer(rng, self.accesses.load(rng, Place(rng.choice(owned.buffers), places, owned.pattern == "flat")))

    def store_output(self, rng: Random, value: Instr) -> None:
        if self._phase != "read":
            v, owned = self.values, self._output(f"out{rng.randrange(self._outputs)}")
            places = self._place(owned, rng.randrange(owned.share), v.global_ids())
            place = Place(owned.buffers[0], places, owned.pattern == "flat")
            self.accesses.store(rng, place, v.cast(value, place.buffer.dtype))

    def store_summary(self, rng: Random, value: Instr | None = None) -> None:
        """One invocation stores for its workgroup, so the place is the same in every lane."""
        v, launch, own = self.values, self._launch, self.rng_for("summary")
        counts = [-(-size // step) for size, step in zip(launch.grid, launch.workgroup, strict=True)]
        leader, dtype = own.choice((0, 0, 0, 1, 31)) % math.prod(launch.workgroup), own.choice(launch.storage)
        if "summary" not in self._buffers:
            extents = (self._near(own, math.prod(counts)),)
            self._buffers["summary"] = self.parameter(own, "summary", dtype, extents, "read_write"), extents
            v.features.add("store by one invocation")
        value = v.pick(rng, dtype) if value is None else v.cast(value, dtype)
        place = v.linear([self._b.group_id(axis) for axis in range(launch.axes)], counts)
        with self._b.if_(v.election(rng, leader)):
            self.accesses.store(rng, Place(self._buffers["summary"][0], [place]), value)

    def touch_shared(self, rng: Random) -> None:
        v, owned = self.values, self._shared(rng.randrange(2) if self._phase in ("own", "read") else 0)
        (buffer,) = owned.buffers
        if self._phase == "own":
            self._touch(rng, owned, [self._b.local_id(axis) for axis in range(self._launch.axes)])
            return
        flat = self._phase == "read" and rng.random() < 0.3
        places = [self._index(rng, extent, v.rank) for extent in ((buffer.size,) if flat else buffer.shape)]
        if self._phase == "read":
            v.offer(rng, self.accesses.load(rng, Place(buffer, places, flat)))
        else:
            self.accesses.atomic(rng, self._phase, Place(buffer, places), v.pick(rng, buffer.dtype))

    def _touch(self, rng: Random, owned: Owned, ids: list[Instr]) -> None:
        """An invocation's own elements, where even the order of atomics is fixed."""
        v, dtype, flat = self.values, owned.buffers[0].dtype, owned.pattern == "flat"
        action = rng.choice(("store", "store", "store", "load", "rewrite", "update", "update", "atomic"))
        accesses, lot, alike = self.accesses, rng.random(), rng.getrandbits(32)
        parts: list[Instr | int] = [rng.randrange(owned.share)]
        if lot < 0.4 and owned.share > 1:
            v.features.add("run of accesses")
            parts = list(range(owned.share))
        elif lot > 0.85:
            parts = [v.below(rng, owned.share + (owned.pattern in ("planes", "rows")))]
        for part in parts:
            place = Place(rng.choice(owned.buffers), self._place(owned, part, ids), flat)
            if action == "update":
                self._update(rng, Random(alike), place)
                continue
            if action == "atomic" and not dtype.is_narrow and not flat:
                name = rng.choice(("add", "min", "max") if dtype.is_float else (*COMMUTATIVE, "exchange", "cas", "cas"))
                operands = [v.pick(rng, dtype)]
                if name == "cas":
                    operands.insert(0, accesses.load(rng, place) if rng.random() < 0.5 else v.pick(rng, dtype))
                v.offer(rng, accesses.atomic(rng, name, place, *operands))
                continue
            if action != "store":
                v.offer(rng, accesses.load(Random(alike), place))
            if action != "load":
                accesses.store(Random(alike), place._replace(buffer=rng.choice(owned.buffers)), v.pick(rng, dtype))

    def _update(self, rng: Random, manner: Random, place: Place) -> None:
        """`x[k] op= v` on an own element, which allows any operation, in any type."""
        v, dtype = self.values, place.buffer.dtype.widened
        if not v.dialect.is_narrow and rng.random() < 0.25:
            dtype = rng.choice(self._launch.computed)
        rows = [OPERATIONS[name] for name in UPDATE_OPERATIONS]
        names = [row.name for row in rows if dtype in row.domain.dtypes and v.dialect.is_exact(row, dtype)]
        if v.dialect.is_narrow and dtype.is_float:
            names = ["add", "sub"]  # Nothing tames the result, and products could underflow.
        self.accesses.update(manner, rng.choice(names), place, v.pick(rng, dtype))
        v.features.add("update of an own element")

    def touch_local(self, rng: Random) -> None:
        v, name = self.values, f"local{rng.choice((0, 0, 1))}"
        if name not in self._buffers:
            own = self.rng_for(name)
            extents = own.choice(((1,), (3,), (4,), (8,), (2, 3), (2, 2, 2), (40,)))
            self._buffers[name] = self._b.local(name, own.choice(self._launch.storage), extents), extents
            v.features.add("local array")
        buffer, shape = self._buffers[name]
        for stores in (True, False):
            flat, uniform = rng.random() < 0.25, rng.random() < 0.4
            sizes = (buffer.size,) if flat else shape
            places = [self._index(rng, size, partial(v.below, rng, size), uniform) for size in sizes]
            if stores:
                self.accesses.store(rng, Place(buffer, places, flat), v.pick(rng, buffer.dtype))
            else:
                v.offer(rng, self.accesses.load(rng, Place(buffer, places, flat)))

    @contextmanager
    def phase(self, rng: Random) -> Iterator[None]:
        """Between barriers, the workgroup reads each other's elements or tallies in shared memory."""
        outer, inner = self._phase, rng.choice(("read", "read", rng.choice(COMMUTATIVE)))
        ids = [self._b.local_id(axis) for axis in range(self._launch.axes)]
        if outer == "own":
            for number in rng.choice(((0,), (1,), (0, 1))):
                owned = self._shared(number)
                value = self.values.pick(rng, owned.buffers[0].dtype)
                place = Place(owned.buffers[0], self._place(owned, rng.randrange(owned.share), ids))
                self.accesses.store(rng, place, value)
        self._b.barrier()
        self._phase = inner
        self.touch_shared(rng)
        yield
        self._b.barrier()
        self._phase = outer
        if inner != "read" and outer == "own":
            owned = self._shared(0)
            self.values.offer(rng, self.accesses.load(rng, Place(owned.buffers[0], self._place(owned, 0, ids))))

    def store_checksum(self) -> None:
        v, launch = self.values, self._launch
        own, shape = self.rng_for("checksums"), launch.grid[: launch.axes][::-1]
        buffer = self.parameter(own, "checksums", u32, shape, "write")
        self.accesses.store(own, Place(buffer, v.global_ids()[::-1]), v.checksum())
