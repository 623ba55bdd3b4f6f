"""Statements."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import partial

from lanewise.ir import DType
from lanewise.lang.codes import Fault
from lanewise.lang.conversion import pinned
from lanewise.lang.exits import Target
from lanewise.lang.expressions import condition, destructure, evaluate
from lanewise.lang.frame import Action, Frame
from lanewise.lang.indexing import access, get_item, locate, with_element
from lanewise.lang.intrinsics.compile_time import unroll
from lanewise.lang.joins import RESULT
from lanewise.lang.loops import run_time_loop, unrolled_loop
from lanewise.lang.operators import operate
from lanewise.lang.sums import Total
from lanewise.lang.syntax import unsupported
from lanewise.lang.tiles import refuse_write, require_same_shape
from lanewise.lang.updates import update
from lanewise.lang.values import ArrayValue, Range, Tile, Value, Vector, describe, elements_of, known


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


def return_(frame: Frame, value: Value) -> None:
    if frame.is_kernel and value is not None:
        raise Fault(
            "kernel-returns",
            f"A kernel cannot return a value, but this returns {describe(value)}.",
            "store it in an array argument, or use @lw.elementwise for a function from arrays to arrays.",
        )
    frame.variables = {RESULT: value}
    frame.exit_to(frame.returns)


def _assign(frame: Frame, whole: ast.expr, value: Value) -> None:
    for target, part in destructure(frame, whole, value):
        frame.at(target)
        if isinstance(target, ast.Name):
            pin = frame.pins.get(target.id)
            frame.variables[target.id] = pinned(frame.ctx, part, pin) if pin else part
        elif isinstance(target, ast.Subscript):
            _set_item(frame, target, evaluate(frame, target.value), evaluate(frame, target.slice), part)
        else:
            raise unsupported(target)


def _set_item(frame: Frame, target: ast.Subscript, owner: Value, key: Value, value: Value) -> None:
    frame.at(target)
    if isinstance(owner, ArrayValue):
        access(frame.ctx, "store", owner, key, value)
    elif isinstance(owner, Vector) and isinstance(target.value, ast.Name):
        _assign(frame, target.value, with_element(frame.ctx, owner, key, value))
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
    def combined(old: Value) -> Value:
        right = evaluate(frame, node.value)
        frame.at(node)
        new = operate(frame.ctx, node.op, old, right)
        require_same_shape(frame.ctx, old.value if isinstance(old, Total) else old, new)
        return new

    if isinstance(node.target, ast.Subscript):
        owner, key = evaluate(frame, node.target.value), evaluate(frame, node.target.slice)
        frame.at(node.target)
        if isinstance(owner, ArrayValue) and owner.buffer.space != "local":
            refuse_write(*key if isinstance(key, tuple) else (key,), is_update=True)
            indices, right = locate(frame.ctx, owner, key), evaluate(frame, node.value)
            frame.at(node)
            refuse_write(right, is_update=True)
            update(frame.ctx, owner, indices, node.op, right)
        else:
            _set_item(frame, node.target, owner, key, combined(get_item(frame.ctx, owner, key)))
    else:
        _assign(frame, node.target, combined(evaluate(frame, node.target)))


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
        with ctx.inside([]):
            holds = condition(frame, test)
        return holds if isinstance(holds, bool) else None

    def peeled() -> Iterator[Action]:
        while known_test():
            ctx.unrolled((None,))
            yield body

    if peels:
        unrolled_loop(frame, peeled(), lambda: otherwise() if known_test() is False else remaining())
    else:
        remaining()
