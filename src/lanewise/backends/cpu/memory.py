"""Reads and writes. A lane that is off, or not allowed, touches no memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lanewise.backends.cpu.operate import both, operate
from lanewise.backends.cpu.runs import element_at
from lanewise.backends.cpu.values import Runs, Simd, Source, Value, affine, constant, varying
from lanewise.backends.cpu.writer import I32, I64, NO, PTR, VOID, YES, Operand, Type, element_of, listed
from lanewise.ir import Buffer
from lanewise.ir.types import bool_, index

CACHE_LINE = 64
ZEROS = Operand(PTR, "@zeros")
"""Eight bytes that a scalar read takes its 0 from, so that it needs no branch."""
_MAX_STRIDE = 4
"""Up to here, loading whole runs and shuffling them beats a gather."""
_STREAM_ALIGNMENT = 16
_PREFETCH_BYTES = 2048


class BoundBuffer(NamedTuple):
    buffer: Buffer
    address: Operand
    small: bool
    """Whether every element's offset fits an i32."""
    streamed: bool = False
    """Whether whole runs are stored past the cache."""
    is_fixed: bool = False
    """Whether nothing writes to it during the launch."""


def stored_element(buffer: Buffer) -> str:
    return "i8" if buffer.dtype is bool_ else element_of(buffer.dtype)


class Access:
    """One access to an array, by the lanes of `mask` that are `allowed`."""

    def __init__(self, simd: Simd, array: BoundBuffer, offset: Value, allowed: Value, mask: Value) -> None:
        self.simd, self.out, self.array = simd, simd.out, array
        self.dtype, self.element = array.buffer.dtype, stored_element(array.buffer)
        self.type = Type(self.element, simd.width)
        self.align = self.dtype.itemsize
        self._is_own_row = array.buffer.space == "local" and offset.is_uniform and allowed.is_uniform
        """Whether the lanes that are off have elements there too, which nobody else can touch."""
        if array.buffer.space == "local":
            # The lanes' copies of an element lie side by side, so that a uniform index is one vector.
            row = operate(simd, "mul", index, offset, constant(index, simd.width))
            offset = operate(simd, "add", index, row, affine(index, I64.constant(0), 1))
        self.offset, self.allowed, self.mask = offset, allowed, mask

    def read(self, other: Value) -> Value:
        simd, out = self.simd, self.out
        if self.offset.is_uniform and self.allowed.is_uniform:
            loaded = affine(self.dtype, self._decode(self._load_if(self.allowed.base)))
            is_zero = other.is_uniform and other.base == other.base.type.constant(0)
            if is_zero or self.allowed.holds == YES:
                return loaded
            return operate(simd, "select", self.dtype, self.allowed, loaded, other)

        if self._is_own_row:
            row = simd.choose(self.allowed.base, self._load_run, lambda: self._encode(simd.vector(other)))
            assert row is not None
            return varying(self.dtype, self._decode(row))

        def general() -> Operand:
            active, fill = self._active(), self._encode(simd.vector(other))
            if self.offset.is_uniform:
                return out.select(active, out.splat(self._load_if(simd.any(active)), simd.width), fill)
            if self._is_masked_run and self.offset.is_affine:
                return self._masked_load(active, fill)
            return self._gather(active, fill)

        def usual() -> Operand:
            if self._keeps_mask:
                return self._masked_load(simd.vector(self.mask), self.type.constant(0))
            return self._load_run()

        if (runs := self.offset.runs) and (runs.step in (0, 1) or len(set(runs.firsts)) == 1):
            is_whole = out.both(self.allowed.holds, self.mask.holds)
            if is_whole != NO:
                result = simd.choose(is_whole, lambda: self._load_runs(runs), general)
                assert result is not None
                return varying(self.dtype, self._decode(result))
        limit = _MAX_STRIDE if simd.target.has_gather(self.dtype.bits) else 2 * _MAX_STRIDE
        is_plain = self._is_plain() if abs(self.offset.stride) <= limit else NO
        result = simd.choose(is_plain, usual, general)
        assert result is not None
        value = varying(self.dtype, self._decode(result))
        is_dense = self.offset.stride == 1 and is_plain != NO and not self._keeps_mask
        if is_dense and self.array.is_fixed and self.dtype.is_integer:
            value.source = Source(is_plain, self._load_lane)
        return value

    def prefetch(self) -> None:
        """Ask for what later runs of lanes will read. A prefetch never faults, wherever it points."""
        for ahead in range(0, self.simd.width * self.align * self.offset.stride, CACHE_LINE):
            address = self._first((_PREFETCH_BYTES + ahead) // self.align)
            self.out.call(VOID, "llvm.prefetch.p0", address, *map(I32.constant, (0, 3, 1)))

    def prefetch_row(self, stride: Operand) -> None:
        """Ask for the same lanes of the next row, into the second-level cache: the first holds this row."""
        for ahead in range(0, self.simd.width * self.align, CACHE_LINE):
            address = self.out.offset(self._first(ahead // self.align), self.element, stride)
            self.out.call(VOID, "llvm.prefetch.p0", address, *map(I32.constant, (0, 2, 1)))

    def write(self, value: Value) -> None:
        simd, out, stride = self.simd, self.out, self.offset.stride
        if self.offset.is_uniform:
            active, end = both(simd, self.mask, self.allowed), out.fresh("end")
            if self.allowed.holds != YES:
                simd.require_any(active, end)
            out.store(self._encode(simd.pick(value, active)), self._first(), self.align)
            out.begin(end)
            return

        if self._is_own_row:
            with out.when(self.allowed.base):
                self._store_run(out.select(simd.vector(self.mask), self._encode(simd.vector(value)), self._load_run()))
            return

        def general() -> None:
            active, data = self._active(), self._encode(simd.vector(value))
            if self._is_masked_run and self.offset.is_affine:
                self._masked_store(data, self._first(), active)
            elif simd.target.has_gather(self.dtype.bits):
                pointers = self._pointers()
                name = f"llvm.masked.scatter.{self.type.suffix}.{pointers.type.suffix}"
                out.call(VOID, name, data, pointers, I32.constant(self.align), active)
            else:
                item = simd.reader("items", data)
                self._each(active, lambda lane, pointer: out.store(item(lane), pointer, self.align))

        def usual() -> None:
            data = self._encode(simd.vector(value))
            if self._keeps_mask:
                self._masked_store(data, self._first(), simd.vector(self.mask))
            else:
                self._store_run(data)

        is_whole = out.both(self.allowed.holds, self.mask.holds)
        if (runs := self.offset.runs) and runs.step == 1 and is_whole != NO:
            simd.choose(is_whole, lambda: self._store_runs(runs, self._encode(simd.vector(value))), general)
            return
        has_run = abs(stride) == 1 or (1 < stride <= _MAX_STRIDE and simd.target.has_mask_registers)
        simd.choose(self._is_plain() if has_run else NO, usual, general)

    @property
    def _is_masked_run(self) -> bool:
        return self.offset.stride == 1 and self.simd.target.has_masked_access(self.dtype.bits)

    @property
    def _keeps_mask(self) -> bool:
        """Whether the usual path applies the mask: it depends on data, and masking costs little."""
        return self.mask.when == NO and self._is_masked_run and self.simd.target.has_mask_registers

    def _is_plain(self) -> Operand:
        """The flag that says that the offsets are a ramp, and that no lane needs testing."""
        simd, flags = self.simd, [self.offset.when]
        if self.offset.when == NO or (self.allowed.when == NO and self._is_masked_run and self.offset.is_affine):
            return NO
        for mask in (self.allowed,) if self._keeps_mask else (self.allowed, self.mask):
            flags.append(simd.all(simd.vector(mask)) if mask.when == NO else mask.holds)
        return self.out.both(*flags)

    def _active(self) -> Operand:
        return self.simd.vector(both(self.simd, self.mask, self.allowed))

    def _encode(self, x: Operand) -> Operand:
        return self.out.convert("zext", x, self.element)

    def _decode(self, x: Operand) -> Operand:
        return self.out.compare("ne", x, 0) if self.dtype is bool_ else x

    def _first(self, skip: int = 0) -> Operand:
        """The address of lane 0's element, or of the one `skip` past it."""
        offset = self.out.binary("add", self.offset.base, skip) if skip else self.offset.base
        return self.out.offset(self.array.address, self.element, offset)

    def _load_if(self, flag: Operand) -> Operand:
        return self.out.load(Type(self.element), self.out.select(flag, self._first(), ZEROS), self.align)

    def _load_lane(self, lane: Operand) -> Operand:
        return self.out.load(Type(self.element), self.out.offset(self._first(), self.element, lane), self.align)

    def _load_run(self) -> Operand:
        """Load from the lowest lane's element to the highest's, and keep the lanes' own."""
        out, width, stride = self.out, self.simd.width, self.offset.stride
        if stride == 0:
            return out.splat(self._load_if(YES), width)
        wanted = [lane * stride for lane in range(width)]
        result = None
        for part in range(abs(stride)):
            start = min(min(wanted) + part * width, max(wanted) + 1 - width)
            run = out.load(self.type, self._first(start), self.align)
            if stride == 1:
                return run
            lanes = [width + at - start if 0 <= at - start < width else k for k, at in enumerate(wanted)]
            result = out.shuffle(result or run, lanes, run)
        assert result is not None
        return result

    def _load_runs(self, runs: Runs) -> Operand:
        out, length = self.out, self.simd.width // len(runs.firsts)

        def load(first: Operand, count: int, lanes: int) -> Operand:
            pointer = out.offset(self.array.address, self.element, element_at(out, first, runs.step, count))
            return out.load(Type(self.element, lanes), pointer, self.align)

        def load_run(first: Operand) -> Operand:
            if runs.step == 0:
                return out.splat(load(first, 0, 0), length)
            return load(first, 0, length) if runs.step == 1 else out.joined([load(first, k, 1) for k in range(length)])

        loaded = {first: load_run(first) for first in dict.fromkeys(runs.firsts)}
        return out.joined([loaded[first] for first in runs.firsts])

    def _store_runs(self, runs: Runs, data: Operand) -> None:
        out, length = self.out, self.simd.width // len(runs.firsts)
        for number, first in enumerate(runs.firsts):
            run = out.shuffle(data, list(range(number * length, (number + 1) * length)))
            out.store(run, out.offset(self.array.address, self.element, first), self.align)

    def _store_run(self, data: Operand) -> None:
        out, width, stride = self.out, self.simd.width, self.offset.stride
        if stride == 1 and self.array.streamed and width * self.align >= _STREAM_ALIGNMENT:
            first = self._first()
            misalignment = out.binary("and", out.convert("ptrtoint", first, "i64"), _STREAM_ALIGNMENT - 1)
            self.simd.choose(
                out.compare("eq", misalignment, 0),
                lambda: out.do(f"store {data}, {first}, align {_STREAM_ALIGNMENT}, !nontemporal !{{i32 1}}"),
                lambda: out.store(data, first, self.align),
            )
        elif stride == 1:
            out.store(data, self._first(), self.align)
        elif stride == -1:
            out.store(out.shuffle(data, list(range(width))[::-1]), self._first(1 - width), self.align)
        else:
            for start in range(0, stride * width, width):
                places = range(start, start + width)
                spread = out.shuffle(data, [place // stride for place in places])
                own = listed("i1", [place % stride == 0 for place in places])
                self._masked_store(spread, self._first(start), own)

    def _masked_load(self, active: Operand, fill: Operand) -> Operand:
        name = f"llvm.masked.load.{self.type.suffix}.p0"
        active = active if self.simd.target.has_mask_registers else self._opaque(active)
        return self.out.call(self.type, name, self._first(), I32.constant(self.align), active, fill)

    def _opaque(self, mask: Operand) -> Operand:
        """The same mask, of which LLVM knows nothing.

        AVX2 tests only the signs of a mask, so LLVM may turn a part that it knows to be off into the constant 1. It
        then takes any constant but 0 for on, and loads that whole part.
        """
        out, wide = self.out, self.out.convert("sext", mask, f"i{self.dtype.bits}")
        floats = out.bitcast(wide, wide.type.of("float" if self.dtype.bits == 32 else "double"))
        return out.compare("slt", out.bitcast(out.intrinsic("arithmetic.fence", floats), wide.type), 0)

    def _masked_store(self, data: Operand, pointer: Operand, active: Operand) -> None:
        name = f"llvm.masked.store.{self.type.suffix}.p0"
        self.out.call(VOID, name, data, pointer, I32.constant(self.align), active)

    def _offsets(self) -> Operand:
        return self.simd.low_half(self.offset) if self.array.small else self.simd.vector(self.offset)

    def _pointers(self) -> Operand:
        return self.out.offset(self.array.address, self.element, self._offsets())

    def _gather(self, active: Operand, fill: Operand) -> Operand:
        simd, out = self.simd, self.out
        if simd.target.has_gather(self.dtype.bits):
            pointers = self._pointers()
            name = f"llvm.masked.gather.{self.type.suffix}.{pointers.type.suffix}"
            return out.call(self.type, name, pointers, I32.constant(self.align), active, fill)

        def every() -> Operand:
            # With few instructions and no stores between them, more of the loads can miss the cache at once.
            vector = fill
            offset = simd.reader("offsets", self._offsets())
            for lane in range(simd.width):
                pointer = out.offset(self.array.address, self.element, offset(I64.constant(lane)))
                item = out.load(Type(self.element), pointer, self.align)
                vector = out.let(self.type, f"insertelement {vector}, {item}, i32 {lane}")
            return vector

        def some() -> Operand:
            results = simd.tray("results", fill)

            def visit(lane: Operand, pointer: Operand) -> None:
                item = out.load(Type(self.element), pointer, self.align)
                out.store(item, out.offset(results, self.element, lane))

            self._each(active, visit, is_hot=not is_scattered)
            return out.load(self.type, results, 1)

        is_scattered = self.offset.when == NO
        on = both(simd, self.mask, self.allowed)
        result = simd.choose((simd.all(active) if on.when == NO else on.holds) if is_scattered else NO, every, some)
        assert result is not None
        return result

    def _each(self, active: Operand, visit: Callable[[Operand, Operand], None], is_hot: bool = True) -> None:
        """Visit each active lane and its element's address."""
        simd, out = self.simd, self.out
        offset = simd.reader("offsets", self.offset.base if self.offset.is_uniform else self._offsets())

        def at(lane: Operand) -> None:
            visit(lane, out.offset(self.array.address, self.element, offset(lane)))

        # A run of neighbours comes here only at an edge, so it gets the small loop alone.
        simd.each_lane(active, at, is_hot and not (self.offset.when != NO and abs(self.offset.stride) == 1))
