"""A variable that holds a view where paths of control meet."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from lanewise.ir import Buffer, Instr
from lanewise.ir.types import i32, index
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.conversion import operand
from lanewise.lang.sizes import Formula, emitted, formula_of
from lanewise.lang.values import (
    ArrayValue,
    Matrix,
    Reference,
    Scalar,
    Value,
    Vector,
    describe,
    ir_type,
    is_number,
    loaded,
    shaped,
    type_of,
)
from lanewise.lang.views import Axis, View, as_view

_MOST_VIEWS = 8


@dataclass(eq=False, slots=True)
class Chosen(Reference):
    """One of some short views, or else a plain value, as `p` is after `p = x[i]` and `if c: p = p * 2`.

    It carries its numbers along, so that memory is read again only if something may have been written since.
    """

    ctx: Context
    which: Instr
    """A position in `views`, or -1."""
    views: tuple[View, ...]
    value: Vector
    writes: int
    loops: int
    """`ctx.writes` and `ctx.open_loops` when `value` was right."""

    def through(self, action: Callable[[View], object]) -> None:
        """Emit something for the view that it is, if it is one."""
        ctx = self.ctx
        for k, view in enumerate(self.views):
            with ctx.nested(ctx.control("if", ctx.op("eq", self.which, ctx.const(k, i32))).blocks[0]):
                action(view)

    def read(self) -> Vector:
        ctx, dtype = self.ctx, type_of(self.value.elements[0])
        if ctx.writes == self.writes and ctx.open_loops <= self.loops:
            return self.value
        slots = [ctx.var(operand(ctx, each, dtype)) for each in self.value.elements]

        def reload(view: View) -> None:
            for slot, element in zip(slots, view.read().elements, strict=True):
                ctx.set(slot, operand(ctx, element, dtype))

        self.through(reload)
        return self.value.like([Scalar(ctx.get(slot), dtype) for slot in slots])

    def items(self) -> Sequence[Value]:
        if not isinstance(self.value, Matrix):
            return self.read().elements
        return [self.part((k,), row) for k, row in enumerate(self.value.rows)]

    def part(self, keys: tuple[Value, ...], value: Vector) -> Chosen:
        """`value` is what the keys pick from its own."""
        return replace(self, views=tuple(view.part(keys) for view in self.views), value=value)


class _Outline(NamedTuple):
    """What views must share for one set of slots to hold them."""

    buffer: Buffer
    flat: bool
    is_complex: bool
    sources: tuple[int | None, ...]
    is_raveled: bool


def _outline(view: View) -> _Outline:
    return _Outline(view.buffer, view.flat, view.is_complex, tuple(axis.source for axis in view.kept), view.is_raveled)


def _integers(view: View) -> list[Instr]:
    return [*view.origin, *(each for axis in view.kept for each in (axis.step, axis.length))]


def _agreed(values: Sequence[Any]) -> Any:
    return values[0] if all(each == values[0] for each in values) else None


@dataclass(frozen=True)
class ViewForm:
    """Views of the same axes of one array. Their integers are in slots, except those that have one formula."""

    outline: _Outline
    formulas: tuple[Formula | None, ...]
    axes: tuple[tuple[bool, int | None], ...]

    @classmethod
    def of(cls, views: Sequence[View]) -> ViewForm:
        formulas = [_agreed([*map(formula_of, column)]) for column in zip(*map(_integers, views), strict=True)]
        columns = list(zip(*(view.kept for view in views), strict=True))
        for k, column in enumerate(columns):  # Lengths with different formulas may be one short length.
            if formulas[at := len(views[0].origin) + 2 * k + 1] is None:
                formulas[at] = _agreed([views[0].ctx.captures.sizes.short(axis.length) for axis in column])
        axes = [(all(a.is_whole for a in column), _agreed([a.width for a in column])) for column in columns]
        return cls(_outline(views[0]), tuple(formulas), tuple(axes))

    @property
    def parts(self) -> tuple[Any, ...]:
        return (index,) * self.formulas.count(None)

    def split(self, ctx: Context, value: Value) -> Value:
        if is_number(value):
            return value
        pairs = zip(_integers(as_view(ctx, value)), self.formulas, strict=True)
        return tuple(Scalar(instr, index) for instr, formula in pairs if formula is None)

    def build(self, ctx: Context, parts: Sequence[Value]) -> View:
        held, (buffer, flat, is_complex, sources, is_raveled) = iter(parts), self.outline
        integers = [next(held).instr if each is None else emitted(ctx, each) for each in self.formulas]
        count = len(integers) - 2 * len(sources)
        axes = zip(sources, integers[count::2], integers[count + 1 :: 2], self.axes, strict=True)
        kept = tuple(Axis(source, step, length, *rest) for source, step, length, rest in axes)
        return View(buffer, flat, is_complex, tuple(integers[:count]), kept, is_raveled, ctx=ctx)


@dataclass(frozen=True)
class ChosenForm:
    views: tuple[ViewForm, ...]
    value: Any

    @property
    def parts(self) -> tuple[Any, ...]:
        return i32, self.views, self.value

    def split(self, ctx: Context, value: Value) -> Value:
        outlines, views = [form.outline for form in self.views], list[Value]([0] * len(self.views))
        which = ctx.const(-1, i32)
        for k, view in enumerate(_views_in(value)):
            views[number := outlines.index(_outline(view))] = view
            own = ctx.const(number, i32)
            is_it = ctx.op("eq", value.which, ctx.const(k, i32)) if isinstance(value, Chosen) else None
            which = own if is_it is None else ctx.op("select", is_it, own, which)
        return Scalar(which, i32), tuple(views), loaded(value)

    def build(self, ctx: Context, parts: Sequence[Value]) -> Chosen:
        which, views, value = parts

        def with_lengths(view: View) -> View:
            axes = zip(view.kept, value.shape, strict=True)
            return replace(view, kept=tuple(axis._replace(length=ctx.const(n)) for axis, n in axes))

        return Chosen(ctx, which.instr, tuple(map(with_lengths, views)), value, ctx.writes, ctx.open_loops)


def _views_in(value: Value) -> Sequence[View]:
    return value.views if isinstance(value, Chosen) else [value] if isinstance(value, View) else []


def _stand_in(value: Value) -> Value:
    """A value of the type and shape that reading this gives."""
    if not isinstance(value, View):
        return value.value if isinstance(value, Chosen) else value
    shape, dtype = value.value_shape(), value.buffer.dtype
    return shaped([Scalar(Instr("load", dtype=ir_type(dtype)), dtype)] * (shape[0] * (*shape, 1)[1]), shape)


def reference_form(values: Sequence[Value], common_form: Callable[[Sequence[Value]], Any]) -> ViewForm | ChosenForm:
    """For values of which one at least is a `Reference`."""
    if all(isinstance(value, ArrayValue) for value in values):
        ctx = next(value.ctx for value in values if isinstance(value, View))
        with ctx.inside([]):
            views = [as_view(ctx, value) for value in values]
        if _agreed([*map(_outline, views)]):
            return ViewForm.of(views)
    groups: dict[_Outline, list[View]] = {}
    for view in (view for value in values for view in _views_in(value)):
        groups.setdefault(_outline(view), []).append(view)
    if len(groups) > _MOST_VIEWS:
        message = f"It may be {describe(next(iter(groups.values()))[0])}, or of too many other arrays."
        raise Fault("conflicting-values", message, "keep its numbers instead, with `.copy()`.")
    return ChosenForm(tuple(map(ViewForm.of, groups.values())), common_form([*map(_stand_in, values)]))


def holds_memory(value: Value) -> bool:
    return any(map(holds_memory, value)) if isinstance(value, tuple) else isinstance(value, ArrayValue | Reference)
