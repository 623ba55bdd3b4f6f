"""Views: what a partial index or a slice gives. As in NumPy, one reads and writes its array at the time of each use."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import NamedTuple

from lanewise.ir import Instr
from lanewise.ir.nodes import ACCESS_MODES
from lanewise.ir.types import index
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.sizes import SHORT, formula_of
from lanewise.lang.slices import counts_from_end, plus, position, run_of, times
from lanewise.lang.values import ArrayValue, Length, Reference, Scalar, Value, Vector, describe, shaped
from lanewise.lang.virtual import VirtualArray, in_memory

_BY_LOOP = "go through its elements with `for k in range(len(view))`"


class Axis(NamedTuple):
    source: int | None
    """The array's axis that it runs along. One that `None` added has none."""
    step: Instr
    length: Instr
    is_whole: bool = False
    """It is the array's axis as it stands, so the array's own bounds test is enough."""
    width: int | None = None
    """As for a `Run`."""


@dataclass(eq=False, slots=True)
class View(ArrayValue, Reference):
    """`flat` and `is_complex` are those of the array."""

    ctx: Context = field(kw_only=True)
    origin: tuple[Instr, ...] = ()
    """The array's indices of its first element."""
    kept: tuple[Axis, ...] = ()
    is_raveled: bool = False
    """It is `.flat` of a view with several axes."""

    @property
    def axes(self) -> int:
        return 1 if self.is_raveled else len(self.kept)

    @property
    def lengths(self) -> list[Instr]:
        lengths = [axis.length for axis in self.kept]
        return [reduce(partial(times, self.ctx), lengths)] if self.is_raveled else lengths

    @property
    def shape(self) -> tuple[Value, ...]:
        settle = self.ctx.captures.sizes.short
        return tuple(n.constant if n.op == "const" else Length(n, index, settle=settle) for n in self.lengths)

    def short_lengths(self) -> list[int | None]:
        """For each axis, its length if that is short and the same for all invocations."""
        return [self.ctx.captures.sizes.short(length) for length in self.lengths]

    def value_shape(self) -> tuple[int, ...]:
        """The shape that it has as a vector or a matrix. `read` checks what this takes on trust."""
        if self.is_complex:
            raise Fault("wrong-kind", "A vector cannot hold complex numbers.", f"{_BY_LOOP}.")
        if self.axes > 2 or self.is_raveled:
            message = f"Only a view with one or two axes acts as a value, and this is {describe(self)}."
            raise Fault("vector-width", message, f"index it further, or {_BY_LOOP}.")
        shape = []
        for axis, length in zip(self.kept, self.short_lengths(), strict=True):
            varies = formula_of(axis.length) is None
            length = axis.width if varies else length
            if length is None or not 1 <= length <= SHORT:
                found = "is empty" if length == 0 else "is longer"
                found = "has a length that is known only at run time" if varies and length is None else found
                raise Fault(
                    "vector-width",
                    f"A view acts as a vector or a matrix if its axes are 1 to {SHORT} long, "
                    f"but this one of `{self.buffer.name}` {found}.",
                    f"give one index an axis to get a number, as in `{self.buffer.name}[row, column]`, use "
                    f"`{self.buffer.name}.flat[i]`, or {_BY_LOOP}. A slice such as `k : k + 3` is short. "
                    "For a block that a whole workgroup shares, use `lw.tile_load`.",
                )
            shape.append(length)
        return tuple(shape)

    def require_length(self, axis: int, length: Instr) -> None:
        message = f"This view of `{self.buffer.name}` does not have the length that is needed here."
        fix = "give both sides one shape. A slice is cut short at the ends of its array, as in NumPy."
        holds = self.ctx.op("eq", self.kept[axis].length, length)
        if holds.constant is False:
            raise Fault("vector-width", message, fix)
        self.ctx.require(holds, message, fix)

    def settled(self) -> tuple[int, ...]:
        """`value_shape`, made sure of."""
        shape = self.value_shape()
        for k, length in enumerate(self.short_lengths()):
            if length is None:
                self.require_length(k, self.ctx.const(shape[k]))
        return shape

    def read(self) -> Vector:
        ctx, shape, dtype, mode = self.ctx, self.settled(), self.buffer.dtype, ACCESS_MODES[self.flat, False]
        places = [self.place([*map(ctx.const, at)]) for at in itertools.product(*map(range, shape))]
        loads = (ctx.emit("load", *place, dtype=dtype, attr=mode, ref=self.buffer) for place in places)
        return shaped([Scalar(load, dtype) for load in loads], shape)

    def items(self) -> Sequence[Value]:
        if self.axes == 1:
            return self.read().elements
        count = replace(self, kept=self.kept[:1], is_complex=False).settled()[0]
        return [self.part((k,)) for k in range(count)]

    def transposed(self) -> View:
        return self if self.axes == 1 else replace(self, kept=self.kept[::-1])

    def place(self, indices: Sequence[Instr]) -> tuple[Instr, ...]:
        """The array's indices of an element that is known to be in the view."""
        ctx, place = self.ctx, list(self.origin)
        for axis, where in zip(self.kept, indices, strict=True):
            if axis.source is not None:
                place[axis.source] = plus(ctx, place[axis.source], times(ctx, where, axis.step))
        return tuple(place)

    def checked_place(self, indices: Sequence[Instr], may_be_outside: bool) -> tuple[Instr, ...]:
        """The same for any element. With `may_be_outside`, one outside the view is outside the array too."""
        ctx, tests = self.ctx, list[Instr]()
        wholes = [False] if self.is_raveled else [axis.is_whole for axis in self.kept]
        for k, (where, length, is_whole) in enumerate(zip(indices, self.lengths, wholes, strict=True)):
            if may_be_outside and not is_whole:
                tests += ctx.op("ge", where, ctx.const(0)), ctx.op("lt", where, length)
            elif not is_whole:
                self._require_inside(k, where, length)
        if may_be_outside:
            self.require_origin()
        place = self.place(self._unraveled(indices[0]) if self.is_raveled else indices)
        if not tests:
            return place
        return ctx.op("select", reduce(partial(ctx.op, "bit_and"), tests), place[0], ctx.const(-1)), *place[1:]

    def require_origin(self) -> None:
        """Test the integers that made the view, where no access will."""
        for k, extent in enumerate(extents_of(self.ctx, ArrayValue(self.buffer, self.flat, self.is_complex))):
            if all(axis.source != k for axis in self.kept):
                self.ctx.require_index(self.origin[k], extent, f"axis {k} of `{self.buffer.name}`")

    def _require_inside(self, axis: int, where: Instr, length: Instr) -> None:
        self.ctx.require_index(where, length, f"axis {axis} of " * (self.axes > 1) + describe(self))

    def _unraveled(self, where: Instr) -> list[Instr]:
        indices = []
        for axis in self.kept[:0:-1]:
            indices.append(self.ctx.op("mod", where, axis.length))
            where = self.ctx.op("floor_div", where, axis.length)
        return [where, *indices[::-1]]

    def part(self, keys: tuple[Value, ...]) -> View:
        """What these keys pick. It may have no axes left."""
        if self.is_raveled:
            raise Fault("bad-index", "`.flat` of a view takes one integer.", "slice the view itself.")
        ctx, kept, firsts = self.ctx, list[Axis](), list[Instr]()
        for key in spelled_out(keys, self.axes, describe(self)):
            if key is None:
                kept.append(Axis(None, ctx.const(0), ctx.const(1)))
                continue
            axis = self.kept[len(firsts)]
            if not isinstance(key, slice):
                first = position(ctx, key)
                first = ctx.op("add", first, axis.length) if counts_from_end(key, first) else first
                if not axis.is_whole:
                    self._require_inside(len(firsts), first, axis.length)
            elif key == slice(None):
                first = ctx.const(0)
                kept.append(axis)
            else:
                first, step, length, width = run_of(ctx, key, axis.length)
                if axis.width and all(isinstance(bound, int | None) for bound in (key.start, key.stop, key.step)):
                    width = len(range(axis.width)[key]) or None
                kept.append(Axis(axis.source, times(ctx, axis.step, step), length, width=width))
            firsts.append(first)
        return replace(self, origin=self.place(firsts), kept=tuple(kept))


def spelled_out(keys: tuple[Value, ...], axes: int, name: str) -> tuple[Value, ...]:
    """The keys of a subscript, with a whole slice for each axis that is left out."""
    gaps = [k for k, key in enumerate(keys) if key is ...]
    count = sum(key is not None and key is not ... for key in keys)
    if count > axes or len(gaps) > 1:
        message = f"There are too many indices for {name}, which has {axes} {'axis' if axes == 1 else 'axes'}."
        raise Fault("bad-index", message, "give at most one index an axis, and at most one `...`.")
    at = gaps[0] if gaps else len(keys)
    return (*keys[:at], *[slice(None)] * (axes - count), *keys[at + 1 :])


def extents_of(ctx: Context, array: ArrayValue) -> Sequence[Instr]:
    """An array's extents: one for each index that it takes."""
    if isinstance(array, View):
        return array.lengths
    if isinstance(array, VirtualArray):
        return array.extents(ctx)
    buffer = array.buffer
    extents = [
        ctx.extent(buffer, k) if buffer.space == "global" else ctx.const(buffer.shape[k]) for k in range(array.axes)
    ]
    return [reduce(partial(times, ctx), extents, ctx.const(1))] if array.flat else extents


def as_view(ctx: Context, array: ArrayValue) -> View:
    if isinstance(array, View):
        return array
    kept = tuple(Axis(k, ctx.const(1), n, is_whole=True) for k, n in enumerate(extents_of(ctx, in_memory(array))))
    return View(array.buffer, array.flat, array.is_complex, (ctx.const(0),) * len(kept), kept, ctx=ctx)


def rank(array: ArrayValue) -> int:
    """How many indices an element has."""
    return 1 if array.flat and not isinstance(array, View) else array.axes


def view_at(ctx: Context, array: ArrayValue, key: Value) -> View | None:
    """What a subscript gives, unless that is one element."""
    keys = key if isinstance(key, tuple) else (key,)
    if len(keys) >= rank(array) and not any(each is None or each is ... or isinstance(each, slice) for each in keys):
        return None
    return as_view(ctx, array).part(keys)
