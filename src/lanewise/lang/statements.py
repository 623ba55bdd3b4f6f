"""Statements."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from lanewise.ir import DType
from lanewise.lang.access import Member, get_item, resolved
from lanewise.lang.chosen import Chosen
from lanewise.lang.codes import Fault
from lanewise.lang.conversion import pinned
from lanewise.lang.exits import Target
from lanewise.lang.expressions import condition, destructure, evaluate
from lanewise.lang.frame import Action, Frame
from lanewise.lang.indexing import locate, with_item
from lanewise.lang.intrinsics.compile_time import unroll
from lanewise.lang.iteration import items_of
from lanewise.lang.joins import RESULT
from lanewise.lang.loops import run_time_loop, unrolled_loop
from lanewise.lang.lost_updates import lost_update
from lanewise.lang.matrices import as_small
from lanewise.lang.operators import operate, special_name
from lanewise.lang.records import Records
from lanewise.lang.structs.members import set_attribute
from lanewise.lang.structs.objects import fields_in
from lanewise.lang.structs.overloads import special
from lanewise.lang.sums import Total
from lanewise.lang.syntax import unsupported
from lanewise.lang.tiles import refuse_write, require_same_shape
from lanewise.lang.updates import update
from lanewise.lang.values import (
    ArrayValue,
    Range,
    Tile,
    Value,
    Vector,
    describe,
    elements_of,
    is_struct,
    known,
    type_of,
)
from lanewise.lang.view_writes import store, update_all, update_part
from lanewise.lang.views import View, view_at

_YIELDED = "<yielded>"
"""The variable in which a struct's `__iter__` gathers its items."""


def execute_all(frame: Frame, nodes: Sequence[ast.stmt]) -> None:
    for node in nodes:
        if not frame.is_live:
            break
        _execute(frame, node)


def _execute(frame: Frame, node: ast.stmt) -> None:
    frame.at(node)
    match node:
        case ast.Assign():
            value = evaluate(frame, node.value)
            for target in node.targets:
                _assign(frame, target, value)
        case ast.AugAssign():
            _update(frame, node)
        case ast.AnnAssign():
            if isinstance(node.target, ast.Name) and isinstance(pin := evaluate(frame, node.annotation), DType):
                frame.pins[node.target.id] = pin
            if node.value is not None:
                _assign(frame, node.target, evaluate(frame, node.value))
        case ast.Expr(value=ast.Yield(value=ast.expr() as item)) if _is_plain_iterator(frame, node):
            value = evaluate(frame, item)
            frame.variables[_YIELDED] = (*frame.variables.get(_YIELDED, ()), value)
        case ast.Expr():
            evaluate(frame, node.value)
        case ast.If():
            arms = partial(execute_all, frame, node.body), partial(execute_all, frame, node.orelse)
            frame.branch(condition(frame, node.test), *arms)
        case ast.For():
            _for(frame, node)
        case ast.While():
            _while(frame, node)
        case ast.Break() | ast.Continue():
            frame.exit_to(frame.loops[-1][isinstance(node, ast.Continue)])
        case ast.Return():
            value = node.value and evaluate(frame, node.value)
            frame.at(node)
            return_(frame, value)
        case ast.Assert():
            _assert(frame, node)
        case ast.Pass():
            pass
        case _:
            raise unsupported(node)


def _is_plain_iterator(frame: Frame, node: ast.stmt) -> bool:
    """Whether this is in the body of an `__iter__` itself, and not in a branch or a loop."""
    return frame.function.__name__ == "__iter__" and node in frame.function.source.tree.body


def return_(frame: Frame, value: Value) -> None:
    if frame.is_kernel and value is not None:
        raise Fault(
            "kernel-returns",
            f"A kernel cannot return a value, but this returns {describe(value)}.",
            "store it in an array argument, or use @lw.elementwise for a function from arrays to arrays.",
        )
    value = frame.variables.get(_YIELDED, value)
    frame.variables = {RESULT: value} | fields_in(frame.variables)
    frame.exit_to(frame.returns)


def _assign(frame: Frame, whole: ast.expr, value: Value) -> None:
    for target, part in destructure(frame, whole, value):
        frame.at(target)
        if isinstance(target, ast.Name):
            if isinstance(frame.variables.get(target.id), Vector) and target in frame.function._lost_updates:
                raise lost_update(target.id)
            pin = frame.pins.get(target.id)
            frame.variables[target.id] = pinned(frame.ctx, part, pin) if pin else part
        elif (place := _place(frame, target)) is not None:
            _set_item(frame, target, place, part)
        else:
            raise unsupported(target)


class _Place(NamedTuple):
    """`owner[key]`. A vector or a matrix is a value, so `rebind` puts a changed copy where the owner came from."""

    owner: Value
    key: Value
    rebind: Callable[[Value], None] | None


def _place(frame: Frame, node: ast.expr) -> _Place | None:
    """What a subscript or an attribute stands for."""
    if not isinstance(node, ast.Subscript | ast.Attribute):
        return None
    rebind: Callable[[Value], None] | None
    if outer := _place(frame, node.value):
        frame.at(node.value)
        owner, rebind = get_item(frame.ctx, outer.owner, outer.key), partial(_put_back, frame, node.value, outer)
    else:
        owner = evaluate(frame, node.value)
        rebind = partial(_assign, frame, node.value) if isinstance(node.value, ast.Name) else None
    key = evaluate(frame, node.slice) if isinstance(node, ast.Subscript) else Member(node.attr)
    frame.at(node)
    return _Place(*resolved(owner, key), rebind)


def _put_back(frame: Frame, target: ast.expr, place: _Place, value: Value) -> None:
    """Change the owner's own numbers. Any memory that it stands for has been written."""
    if isinstance(place.owner, Chosen) and place.rebind and not isinstance(place.key, Member):
        place.rebind(with_item(frame.ctx, place.owner, place.key, value.value if isinstance(value, Chosen) else value))
    else:
        _set_item(frame, target, place, value)


def _set_item(frame: Frame, target: ast.expr, place: _Place, value: Value) -> None:
    frame.at(target)
    ctx, (owner, key, rebind) = frame.ctx, place
    if isinstance(owner, Records) and not isinstance(key, Member):
        for column, indices, part in owner.item(key).stores_of(value):
            store(ctx, column, indices, part)
    elif isinstance(key, Member):
        set_attribute(ctx, owner, key.name, value)
    elif special(ctx, "setitem", owner, key, value) is not NotImplemented:
        pass
    elif isinstance(owner, ArrayValue):
        store(ctx, owner, key, value)
    elif isinstance(owner, Vector | Chosen) and rebind:
        value = as_small(ctx, value)
        if isinstance(owner, Chosen):
            owner.through(lambda view: store(ctx, view, key, value))
        rebind(with_item(ctx, owner, key, value))
    elif isinstance(owner, tuple):
        raise Fault(
            "wrong-kind",
            "An item of a list or a tuple cannot be set: in a kernel, neither can change.",
            f"make it an array of this invocation's own, as in `lw.local(lw.f32, {len(owner) or 'n'})`.",
        )
    else:
        raise Fault(
            "wrong-kind",
            f"An item of {describe(owner)} cannot be set.",
            "make a new tile, as in `t = lw.select(lw.tile_index(t.shape, 0) == 0, 1, t)`."
            if isinstance(owner, Tile)
            else "use an array, from an argument or `lw.local`, or a vector that a variable holds.",
        )


def _update(frame: Frame, node: ast.AugAssign) -> None:
    ctx, op = frame.ctx, node.op

    def right_side() -> Value:
        right = evaluate(frame, node.value)
        frame.at(node)
        return right

    def combined(old: Value, right: Value) -> Value:
        held = old.value if isinstance(old, Total) else old
        if is_struct(held) and (new := ctx.overloaded(f"i{special_name(op)}", held, right)) is not NotImplemented:
            return new
        new = operate(ctx, op, old, right)
        require_same_shape(ctx, held, new)
        return new

    place = _place(frame, node.target)
    frame.at(node.target)
    if place is None or isinstance(place.key, Member):
        old = evaluate(frame, node.target) if place is None else get_item(ctx, place.owner, place.key)
        rebind = (
            partial(_assign, frame, node.target) if place is None else partial(_set_item, frame, node.target, place)
        )
        held = old.value if isinstance(old, Total) else old
        if isinstance(held, View):
            return update_all(held, op, right_side())
        if isinstance(held, ArrayValue):
            type_of(held)  # Refuses it, since the index was probably forgotten.
        if not isinstance(held, Chosen):
            return rebind(combined(old, right_side()))
        place = _Place(held, ..., rebind)
    owner, key, _ = place
    if isinstance(owner, Chosen):
        right = as_small(ctx, right_side())
        new = combined(get_item(ctx, owner.value, key), right)
        owner.through(lambda view: update_part(ctx, view, key, op, right))
        return _put_back(frame, node.target, place, new)
    if isinstance(owner, ArrayValue) and (view := view_at(ctx, owner, key)) is not None:
        return update_all(view, op, right_side())
    if isinstance(owner, ArrayValue) and owner.buffer.space != "local":
        refuse_write(*key if isinstance(key, tuple) else (key,), is_update=True)
        indices, right = locate(ctx, owner, key), right_side()
        refuse_write(right, is_update=True)
        return update(ctx, owner, indices, op, right)
    return _set_item(frame, node.target, place, combined(get_item(ctx, owner, key), right_side()))


def _assert(frame: Frame, node: ast.Assert) -> None:
    holds = condition(frame, node.test)
    if not isinstance(holds, bool):
        raise Fault(
            "not-compile-time",
            "`assert` checks compile-time values only, and this one is known at run time.",
            "check it in Python before the launch, or write a status to an array.",
        )
    if not holds:
        reason = known(evaluate(frame, node.msg), "An assertion's message") if node.msg else ast.unparse(node.test)
        frame.at(node.test)
        raise Fault("failed-assertion", f"An assertion failed: {reason}", "pass arguments for which it holds.")


def _for(frame: Frame, node: ast.For) -> None:
    items = evaluate(frame, node.iter)
    frame.at(node.iter)

    def iteration(item: Value) -> None:
        _assign(frame, node.target, item)
        execute_all(frame, node.body)

    otherwise = partial(execute_all, frame, node.orelse)
    if isinstance(items, range | Range):
        bounds = Range(items.start, items.stop, items.step)
        run_time_loop(frame, node, bounds, iteration, otherwise if node.orelse else None)
    elif (lazy := items_of(frame.ctx, items)) is not None:

        def at(counter: Value) -> None:
            frame.at(node.iter)
            iteration(lazy.at(counter))

        if lazy.unrolls:
            unrolled_loop(frame, (partial(at, k) for k in range(lazy.count)), otherwise)
        else:
            run_time_loop(frame, node, Range(0, lazy.count, 1), at, otherwise if node.orelse else None)
    else:
        unrolled_loop(frame, (partial(iteration, item) for item in frame.ctx.unrolled(elements_of(items))), otherwise)


def _while(frame: Frame, node: ast.While) -> None:
    """`while lw.unroll(test)` unrolls for as long as the test is known at compile time."""
    ctx, test = frame.ctx, node.test
    body, otherwise = partial(execute_all, frame, node.body), partial(execute_all, frame, node.orelse)
    peels = isinstance(test, ast.Call) and len(test.args) == 1 and evaluate(frame, test.func) is unroll
    if peels and isinstance(test, ast.Call):
        test = test.args[0]

    def iteration(end: Target) -> None:
        frame.branch(condition(frame, test), lambda: None, partial(frame.exit_to, end))
        body()

    def remaining() -> None:
        frame.at(node.test)
        run_time_loop(frame, node, None, iteration, otherwise if node.orelse else None)

    def known_test() -> bool | None:
        before, frame.variables = frame.variables, dict(frame.variables)
        with ctx.inside([]):
            holds = condition(frame, test)
        is_pure = all(before.get(key) is value for key, value in fields_in(frame.variables).items())
        frame.variables = before
        return holds if isinstance(holds, bool) and is_pure else None

    def peeled() -> Iterator[Action]:
        while known_test():
            ctx.unrolled((None,))
            yield body

    if peels:
        unrolled_loop(frame, peeled(), lambda: otherwise() if known_test() is False else remaining())
    else:
        remaining()
