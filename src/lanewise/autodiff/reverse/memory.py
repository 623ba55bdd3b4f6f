"""The gradients of arrays and of scalar parameters, inside an adjoint.

A load adds to its element's gradient. An addition reads it, and a store takes it and leaves 0.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import reduce
from typing import NamedTuple

from lanewise.autodiff.forward import line_of
from lanewise.autodiff.reverse.accesses import Accesses
from lanewise.autodiff.reverse.activity import Place
from lanewise.autodiff.reverse.interface import Interface, Role
from lanewise.autodiff.reverse.replay import Replay
from lanewise.ir import Buffer, DType, Instr
from lanewise.ir.nodes import ACCESS_MODES, index_count, is_flat, may_be_outside
from lanewise.ir.retry import same_bits
from lanewise.ir.types import bool_, u32, u64

_MOST_SUMS = 16
_SCATTERS = 0x9E3779B1


class Sum(NamedTuple):
    """The gradient of a number that all invocations read. Atomics on one address would take turns."""

    operand: int
    indices: tuple[int, ...] | None = None
    """Of an array's element. One index may stand for several axes."""


class Request(NamedTuple):
    """Operands go by their numbers."""

    wanted: frozenset[int]
    given: frozenset[int]
    """The arrays that have a gradient after the launch."""
    owned: frozenset[Buffer]
    complexes: frozenset[int]
    sum_type: DType
    is_folded: bool
    """Whether the partial sums have fewer places than there are invocations."""


class Memory:
    def __init__(
        self, out: Replay, interface: Interface, request: Request, accesses: Accesses, active: Collection[Place]
    ) -> None:
        self._out, self._interface, self._request, self._accesses = out, interface, request, accesses
        self._active, self._start = active, out.block
        self.sums: dict[Sum, Instr] = {}

    def _gradient(self, array: Buffer) -> Buffer:
        if array.space == "global":
            return self._interface.beside("gradient", array, array.dtype.widened)
        if array not in self._out.gradients:
            name = f"{array.name}_gradient"
            self._out.gradients[array] = self._out.declare(array, name=name, dtype=array.dtype.widened, zeroed=True)
        return self._out.gradients[array]

    def _access(self, op: str, like: Instr, array: Buffer, *values: Instr) -> Instr:
        """Emit an access to `array`, at the element that the kernel's own access `like` reaches."""
        indices = (self._out.values[each] for each in like.args[: index_count(like)])
        mode, has_value = ACCESS_MODES[is_flat(like), may_be_outside(like)], op not in ("store", "update_add")
        return self._out.emit(op, *indices, *values, dtype=array.dtype if has_value else None, attr=mode, ref=array)

    def _is_wanted(self, array: Buffer) -> bool:
        return self._interface.operands.get(array) in self._request.wanted

    def add(self, load: Instr, gradient: Instr, sees_writes: bool) -> None:
        out, array = self._out, load.ref
        if array.space == "global" and not (sees_writes or self._is_wanted(array)):
            return
        indices = tuple(each.constant for each in load.args[: index_count(load)])
        if array.space == "global" and None not in indices and not self._accesses.writes[array]:
            key = Sum(self._interface.operands[array], indices)
            if key.operand not in self._request.complexes and (key in self.sums or len(self.sums) < _MOST_SUMS):
                self.add_to_sum(key, gradient)
                return
        target = self._gradient(array)
        if array.space == "local":
            self._access("store", load, target, out.op("add", self._access("load", load, target), gradient))
        else:
            self._access("update_add", load, target, gradient)

    def is_inside(self, access: Instr) -> Instr:
        out, array, tests = self._out, access.ref, list[Instr]()
        extents = [out.const(n) for n in array.shape] or [out.extent(array, axis) for axis in range(array.ndim)]
        if is_flat(access):
            extents = [reduce(lambda a, b: out.op("mul", a, b), extents, out.const(1))]
        for position, extent in zip(map(out.values.__getitem__, access.args), extents, strict=False):
            tests += out.op("ge", position, out.const(0)), out.op("lt", position, extent)
        return reduce(lambda a, b: out.op("bit_and", a, b), tests, out.const(True, bool_))

    def read(self, addition: Instr) -> Instr:
        return self._access("load", addition, self._gradient(addition.ref))

    def take(self, store: Instr) -> Instr:
        array, accesses = store.ref, self._accesses
        writes = accesses.writes[array]
        if array.space == "local" or array in self._request.owned or not any(x.value in self._active for x in writes):
            is_unseen = array.space == "global" and not (self._is_wanted(array) or accesses.follows_a_write(store))
            return self.read(store) if is_unseen else self._take_alone(store)
        is_read = bool(accesses.loads[array]) or any(write.op != "store" for write in writes)
        if array.space == "shared" or (is_read and accesses.has_barriers):
            return self._take_if_first(store)
        return self._take_if_claimed(store, is_read)

    def _take_alone(self, store: Instr) -> Instr:
        gradient = self.read(store)
        self._access("store", store, self._gradient(store.ref), self._out.const(0, gradient.type))
        return gradient

    def _take_if_first(self, store: Instr) -> Instr:
        """Between two barriers, all that store to one element store the same value. One of them gets its gradient."""
        out, target = self._out, self._gradient(store.ref)
        zero = out.const(0, target.dtype)
        seen = self._access("update_cas", store, target, zero, zero)
        is_first = same_bits(out, self._access("update_cas", store, target, seen, zero), seen)
        return out.op("select", is_first, seen, zero)

    def _take_if_claimed(self, store: Instr, is_read: bool) -> Instr:
        """The first invocation to come claims an element. That is as good as the last to store, if they agree."""
        out, array, interface = self._out, store.ref, self._interface
        nobody = out.const(0, u32)

        def is_same(kind: Buffer, own: Instr) -> tuple[Instr, Instr]:
            found = self._access("atomic_cas", store, kind, nobody, own)
            return out.op("eq", found, own), out.op("bit_or", out.op("eq", found, own), out.op("eq", found, nobody))

        me = out.cast(out.op("add", interface.rank(out)[0], out.const(1)), u32)
        was_mine, is_mine = is_same(interface.beside("claims", array, u32), me)
        is_sound, what = is_mine, "update, or store and load,"
        if not is_read:
            agrees = is_same(interface.beside("digests", array, u32), self._digest(out.values[store.value]))[1]
            is_sound, what = out.op("bit_or", was_mine, agrees), "store different values to"
        message = f"`{out.program.name}` has no derivative: several invocations {what} one element of `{array.name}`"
        out.require(is_sound, f"{message}{line_of(store)}.", "let one invocation write it, or add to it with `+=`.")
        gradient = out.var(out.const(0, array.dtype.widened))
        with out.inside(out.control("if", is_mine).blocks[0]):
            out.set(gradient, self._take_alone(store))
        return out.get(gradient)

    def _digest(self, value: Instr) -> Instr:
        """32 bits that are not all 0."""
        out, wide = self._out, self._out.cast(value, value.type.widened)
        bits = out.emit("bitcast", wide, dtype=wide.type.unsigned)
        if bits.type is u64:
            high = out.op("mul", out.cast(out.op("shr", bits, out.const(32, u64)), u32), out.const(_SCATTERS, u32))
            bits = out.op("bit_xor", out.cast(bits, u32), high)
        return out.op("maximum", bits, out.const(1, u32))

    def add_to_sum(self, key: Sum, gradient: Instr) -> None:
        out, dtype = self._out, self._request.sum_type
        if key not in self.sums:
            with out.inside(declaration := list[Instr]()):
                self.sums[key] = out.var(out.const(0, dtype))
            self._start[:0] = declaration
        out.set(self.sums[key], out.op("add", out.get(self.sums[key]), out.cast(gradient, dtype)))

    def store_sums(self) -> Sequence[Sum]:
        """Give them in the order of their rows."""
        out, is_folded = self._out, self._request.is_folded
        partials = self._interface.array(Role("partials"), "partials", self._request.sum_type, 4)
        for row, slot in enumerate(self.sums.values()):
            place = [out.position("global_id", axis) for axis in (2, 1, 0)]
            if is_folded:
                place = [out.op("mod", x, out.extent(partials, axis)) for axis, x in enumerate(place, 1)]
            out.emit("update_add" if is_folded else "store", out.const(row), *place, out.get(slot), ref=partials)
        return list(self.sums)
