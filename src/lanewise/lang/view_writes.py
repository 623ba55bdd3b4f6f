"""Writing to all the elements of a view. As in NumPy, the right side is broadcast, and is read first."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Sequence

from lanewise.ir import Instr
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.conversion import broadcast
from lanewise.lang.indexing import access, access_at, get_item
from lanewise.lang.matrices import as_small
from lanewise.lang.operators import operate
from lanewise.lang.sizes import SHORT, formula_of
from lanewise.lang.tiles import refuse_write
from lanewise.lang.updates import update
from lanewise.lang.values import ArrayValue, Value, Vector, describe, shaped
from lanewise.lang.views import View, as_view, view_at

Write = Callable[[tuple[Instr, ...], Value], object]
"""It takes the array's indices of an element, and the number for it."""


def store(ctx: Context, array: ArrayValue, key: Value, value: Value) -> None:
    """`array[key] = value`."""
    if (view := view_at(ctx, array, key)) is None:
        access(ctx, "store", array, key, value)
    else:
        _write_all(view, value, lambda place, number: access_at(ctx, "store", view, place, [number]))


def update_all(view: View, op: ast.operator, value: Value) -> None:
    """`view op= value`, with one atomic step for each element where other invocations can reach it."""
    ctx = view.ctx

    def in_private(place: tuple[Instr, ...], number: Value) -> None:
        access_at(ctx, "store", view, place, [operate(ctx, op, access_at(ctx, "load", view, place, []), number)])

    if isinstance(op, ast.MatMult):
        store(ctx, view, ..., operate(ctx, op, view, value))
    elif view.buffer.space == "local":
        _write_all(view, value, in_private)
    else:
        _write_all(view, value, lambda place, number: update(ctx, view, place, op, number))


def update_part(ctx: Context, array: ArrayValue, key: Value, op: ast.operator, value: Value) -> None:
    """The same for whatever `key` picks."""
    update_all(as_view(ctx, array).part(key if isinstance(key, tuple) else (key,)), op, value)


def atomic(ctx: Context, op: str, array: ArrayValue, key: Value, *values: Value) -> Value:
    """An atomic on an element, or on each element of a short view. It gives what was there."""
    if (view := view_at(ctx, array, key)) is None:
        return access(ctx, op, array, key, *values)
    if not view.kept:
        return access_at(ctx, op, view, view.origin, values)
    shape = view.settled()
    columns = [broadcast(as_small(ctx, value), shape) for value in values]
    places = [view.place([*map(ctx.const, at)]) for at in itertools.product(*map(range, shape))]
    return shaped([access_at(ctx, op, view, at, rest) for at, *rest in zip(places, *columns, strict=True)], shape)


def _write_all(view: View, value: Value, write: Write) -> None:
    ctx = view.ctx
    refuse_write(value, is_update=False)
    if view.is_raveled:
        raise Fault("bad-index", "`.flat` of a view takes one integer.", "write to the view itself.")
    if isinstance(value, ArrayValue) and value.axes and not _is_short(source := as_view(ctx, value), view):
        return _copy(view, source, write)
    value = as_small(ctx, value)
    own = value.shape if isinstance(value, Vector) else ()
    while len(own) > view.axes and own[0] == 1:
        own = own[1:]
    if len(own) > view.axes:
        message = (
            f"There are too many axes in {describe(value)} for it to be written to this part of `{view.buffer.name}`."
        )
        raise Fault("vector-width", message, "give both sides one shape.")
    counts: list[int | Instr] = []
    for k, (length, needed) in enumerate(zip(view.short_lengths(), (1,) * (view.axes - len(own)) + own, strict=True)):
        if needed > 1 and length != needed:
            if length is not None or (needed <= SHORT and formula_of(view.kept[k].length) is not None):
                found = f"more than {SHORT}" if length is None else length
                message = f"This part of `{view.buffer.name}` has {found} elements where the value has {needed}."
                raise Fault("vector-width", message, "give both sides one shape, or write a single number to all.")
            view.require_length(k, ctx.const(needed))
        counts.append(needed if needed > 1 else view.kept[k].length if length is None else length)

    def element(indices: Sequence[Instr]) -> None:
        number = value
        if isinstance(value, Vector):
            at = [
                where.constant if n > 1 else 0 for where, n in zip(indices[len(indices) - len(own) :], own, strict=True)
            ]
            number = get_item(ctx, value, (*[0] * (len(value.shape) - len(own)), *at))
        write(view.place(indices), number)

    return _for_each(ctx, counts, element)


def _is_short(source: View, target: View) -> bool:
    """Whether to read it whole. A slice that may be clipped is copied by a loop, unless that could overwrite it."""
    if source.axes > 2 or source.is_complex:
        return False
    if all(source.short_lengths()):
        return True
    has_widths = all(
        0 < (n or axis.width or 0) <= SHORT for n, axis in zip(source.short_lengths(), source.kept, strict=True)
    )
    may_overlap = source.buffer is target.buffer and not _are_parallel(target, source)
    is_single = all((n or axis.width) == 1 for n, axis in zip(source.short_lengths(), source.kept, strict=True))
    return has_widths and (all(target.short_lengths()) or may_overlap or is_single)


def _for_each(ctx: Context, counts: Sequence[int | Instr], body: Callable[[Sequence[Instr]], object]) -> None:
    """Unrolled where a count is an int."""

    def nest(indices: tuple[Instr, ...]) -> None:
        if len(indices) == len(counts):
            body(indices)
        elif isinstance(count := counts[len(indices)], int):
            for k in range(count):
                nest((*indices, ctx.const(k)))
        else:
            loop = ctx.control("for", ctx.const(0), count, ctx.const(1))
            with ctx.nested(loop.blocks[0]):
                nest((*indices, loop))

    nest(())


def _copy(target: View, source: View, write: Write) -> None:
    """Copy a view that is too long to hold, in an order that reads each element before it is overwritten."""
    ctx, extra = target.ctx, target.axes - source.axes
    if extra < 0 or source.is_raveled:
        message = f"The axes of {describe(source)} do not fit this part of `{target.buffer.name}`."
        raise Fault("vector-width", message, "give both sides one shape.")
    repeats = [length == 1 for length in source.short_lengths()]
    for k, axis in enumerate(source.kept):
        if not repeats[k]:
            target.require_length(extra + k, axis.length)
    is_shifted = target.flat == source.flat and not any(repeats) and _are_parallel(target, source)
    if source.buffer is target.buffer and not is_shifted:
        raise Fault(
            "bad-index",
            f"These two views of `{target.buffer.name}` may overlap, and are too long to be read first.",
            "copy through another array, such as one from `lw.local`, or write the loop in the order that you mean.",
        )
    if source.buffer is not target.buffer and source.buffer.space == target.buffer.space == "global":
        ctx.captures.sizes.copies.append((target.buffer, source.buffer, is_shifted))

    def directed(k: int, where: Instr) -> Instr:
        """Backwards if the target lies ahead of the source along this axis."""
        axis = target.kept[k]
        if not is_shifted or axis.source is None or (axis.is_whole and source.kept[k - extra].is_whole):
            return where
        ahead = ctx.op("mul", ctx.op("sub", target.origin[axis.source], source.origin[axis.source]), axis.step)
        mirrored = ctx.op("sub", ctx.op("sub", axis.length, ctx.const(1)), where)
        return ctx.op("select", ctx.op("gt", ahead, ctx.const(0)), mirrored, where)

    def element(counters: Sequence[Instr]) -> None:
        indices = [directed(k, where) for k, where in enumerate(counters)]
        at = [ctx.const(0) if is_one else where for where, is_one in zip(indices[extra:], repeats, strict=True)]
        write(target.place(indices), access_at(ctx, "load", source, source.place(at), []))

    _for_each(ctx, target.lengths, element)


def _are_parallel(target: View, source: View) -> bool:
    """Whether one is the other moved along, if they are of one array."""
    return (len(target.origin), target.axes) == (len(source.origin), source.axes) and all(
        a.source == b.source and a.step is b.step for a, b in zip(target.kept, source.kept, strict=True)
    )
