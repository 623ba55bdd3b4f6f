"""Expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from lanewise.ir import Instr
from lanewise.lang.access import attribute, get_item
from lanewise.lang.codes import Fault
from lanewise.lang.conversion import truth, wrap
from lanewise.lang.frame import Frame
from lanewise.lang.joins import RESULT, Variables
from lanewise.lang.names import look_up, usable
from lanewise.lang.operators import at_compile_time, logical_not, operate
from lanewise.lang.structs.objects import fields_in
from lanewise.lang.sums import Total
from lanewise.lang.syntax import unsupported
from lanewise.lang.values import ArrayValue, Scalar, Text, Value, elements_of, is_compile_time, known
from lanewise.lang.views import as_view

Thunk = Callable[[], Value]


def evaluate(frame: Frame, node: ast.expr) -> Value:
    ctx = frame.ctx
    match node:
        case ast.Name():
            if node.id not in frame.variables:
                frame.at(node)
            try:
                value = look_up(frame, node.id)
            except Fault:
                frame.at(node)
                raise
            # A name that is both read and set is the target of an augmented assignment.
            return _as_operand(frame, node, value) if isinstance(node.ctx, ast.Store) else value
        case ast.Constant():
            return node.value
        case ast.BinOp():
            return _binary(frame, node)
        case ast.Call():
            return _call(frame, node)
        case ast.Attribute():
            owner = evaluate(frame, node.value)
            frame.at(node)
            return attribute(ctx, owner, node.attr)
        case ast.Subscript():
            owner, key = evaluate(frame, node.value), evaluate(frame, node.slice)
            frame.at(node)
            return get_item(ctx, owner, key)
        case ast.UnaryOp(op=ast.Not()):
            return logical_not(ctx, _as_value(condition(frame, node.operand)))
        case ast.UnaryOp():
            value = evaluate(frame, node.operand)
            frame.at(node)
            return operate(ctx, node.op, value)
        case ast.Compare():
            return _compare(frame, node, evaluate(frame, node.left), 0)
        case ast.BoolOp():
            return _short_circuit(frame, node, lambda operand: evaluate(frame, operand))
        case ast.IfExp():
            test = condition(frame, node.test)
            frame.at(node)
            return choose(frame, test, lambda: evaluate(frame, node.body), lambda: evaluate(frame, node.orelse))
        case ast.Tuple() | ast.List():
            return _unpacked(frame, node.elts)
        case ast.Slice():
            return slice(*(part and evaluate(frame, part) for part in (node.lower, node.upper, node.step)))
        case ast.ListComp() | ast.GeneratorExp():
            return tuple(_evaluate_in(frame, scope, node.elt) for scope in _scopes(frame, node.generators))
        case ast.JoinedStr():
            pieces = tuple(evaluate(frame, part) for part in node.values)
            return "".join(pieces) if is_compile_time(pieces) else Text(pieces)
        case ast.FormattedValue():
            return _formatted(frame, node)
    frame.at(node)
    raise unsupported(node)


def condition(frame: Frame, node: ast.expr) -> Instr | bool:
    """An expression of which only the truth matters, so the operands of `and` and `or` need no common type."""
    if isinstance(node, ast.BoolOp):
        value = _short_circuit(frame, node, partial(_truth_of, frame))
    else:
        value = evaluate(frame, node)
    frame.at(node)
    return truth(frame.ctx, value)


def _as_value(test: Instr | bool) -> Value:
    return test if isinstance(test, bool) else wrap(test)


def _binary(frame: Frame, node: ast.expr) -> Value:
    chain = []  # A long sum nests to the left, deeper than Python could recurse.
    while isinstance(node, ast.BinOp):
        chain.append(node)
        node = node.left
    value = evaluate(frame, node)
    for link in reversed(chain):
        right = evaluate(frame, link.right)
        frame.at(link)
        value = operate(frame.ctx, link.op, _as_operand(frame, link.left, value), _as_operand(frame, link.right, right))
    return value


def _as_operand(frame: Frame, node: ast.expr, value: Value) -> Value:
    return Total(value) if node in frame.function._totals else value


def choose(frame: Frame, test: Instr | bool, if_true: Thunk, if_false: Thunk) -> Value:
    def run(arm: Thunk) -> None:
        value = arm()  # It may replace `frame.variables`.
        frame.variables[RESULT] = value

    frame.branch(test, lambda: run(if_true), lambda: run(if_false))
    return usable(frame.variables.pop(RESULT))


def _short_circuit(frame: Frame, node: ast.BoolOp, value_of: Callable[[ast.expr], Value]) -> Value:
    value = value_of(node.values[0])
    for operand in node.values[1:]:
        frame.at(node)
        arms: list[Thunk] = [lambda operand=operand: value_of(operand), lambda value=value: value]  # type: ignore[misc]
        value = choose(frame, truth(frame.ctx, value), *(arms if isinstance(node.op, ast.And) else arms[::-1]))
    return value


def _compare(frame: Frame, node: ast.Compare, left: Value, link: int) -> Value:
    right = evaluate(frame, node.comparators[link])
    frame.at(node)
    holds = operate(frame.ctx, node.ops[link], left, right)
    if link + 1 == len(node.ops):
        return holds
    return choose(frame, truth(frame.ctx, holds), lambda: _compare(frame, node, right, link + 1), lambda: False)


def _unpacked(frame: Frame, nodes: Sequence[ast.expr]) -> tuple[Value, ...]:
    values: list[Value] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            values += sequence(frame, node.value)
        else:
            values.append(evaluate(frame, node))
    return tuple(values)


def sequence(frame: Frame, node: ast.expr) -> Sequence[Value]:
    value = evaluate(frame, node)
    frame.at(node)
    return frame.ctx.unrolled(elements_of(value))


def _call(frame: Frame, node: ast.Call) -> Value:
    callee = evaluate(frame, node.func)
    match node:
        case ast.Call(args=[ast.GeneratorExp() as generator], keywords=[]) if callee is any or callee is all:
            return _quantify(frame, generator, callee is any)
    args = _unpacked(frame, node.args)
    kwargs = {}
    for keyword in node.keywords:
        if keyword.arg is None:
            frame.at(keyword.value)
            raise unsupported(keyword)
        kwargs[keyword.arg] = evaluate(frame, keyword.value)
    frame.at(node)
    return frame.ctx.call(callee, *args, **kwargs)


def _scopes(frame: Frame, clauses: Sequence[ast.comprehension], bound: Variables | None = None) -> Iterator[Variables]:
    """A comprehension's own variables, for each of its elements."""
    if not clauses:
        yield bound or {}
        return
    for item in frame.ctx.unrolled(elements_of(_evaluate_in(frame, bound or {}, clauses[0].iter))):
        scope = dict(bound or {})
        for target, value in destructure(frame, clauses[0].target, item):
            if not isinstance(target, ast.Name):
                raise unsupported(target)
            scope[target.id] = value
        tests = (_evaluate_in(frame, scope, test, _truth_of) for test in clauses[0].ifs)
        if all(known(test, "A comprehension's `if`") for test in tests):
            yield from _scopes(frame, clauses[1:], scope)


def _truth_of(frame: Frame, node: ast.expr) -> Value:
    return _as_value(condition(frame, node))


def _evaluate_in(
    frame: Frame, scope: Variables, node: ast.expr, how: Callable[[Frame, ast.expr], Value] = evaluate
) -> Value:
    outer, frame.variables = frame.variables, frame.variables | scope
    value = how(frame, node)
    frame.variables = outer | fields_in(frame.variables)
    frame.at(node)
    return value


def _quantify(frame: Frame, node: ast.GeneratorExp, decisive: bool) -> Value:
    """`any` or `all`. As in Python, the elements after a decisive one are not evaluated, and so cannot fail."""
    found: Value = not decisive
    for scope in _scopes(frame, node.generators):
        arms: list[Thunk] = [lambda: decisive, partial(_evaluate_in, frame, scope, node.elt, _truth_of)]
        found = choose(frame, truth(frame.ctx, found), *(arms if decisive else arms[::-1]))
        if found is decisive:
            break
    return found


def destructure(frame: Frame, target: ast.expr, value: Value) -> list[tuple[ast.expr, Value]]:
    """Pair each name or subscript in an assignment's target with its part of `value`."""
    if not isinstance(target, ast.Tuple | ast.List):
        return [(target, value)]
    frame.at(target)
    value = as_view(frame.ctx, value) if isinstance(value, ArrayValue) and value.axes else value
    targets, items = list(target.elts), list(frame.ctx.unrolled(elements_of(value)))
    for k, each in enumerate(targets):
        if isinstance(each, ast.Starred) and len(items) >= len(targets) - 1:
            stop = len(items) - (len(targets) - k - 1)
            targets[k], items[k:stop] = each.value, [tuple(items[k:stop])]
    if len(items) != len(targets):
        raise Fault(
            "bad-unpacking",
            f"There are {len(targets)} targets for {len(items)} values.",
            "give each value one target.",
        )
    return [pair for each, item in zip(targets, items, strict=True) for pair in destructure(frame, each, item)]


def _formatted(frame: Frame, node: ast.FormattedValue) -> Value:
    value = evaluate(frame, node.value)
    if node.format_spec is None and not is_compile_time(value):
        return value
    spec = known(evaluate(frame, node.format_spec), "A format") if node.format_spec else ""
    is_known = is_compile_time(value) or (isinstance(value, Scalar) and value.instr.op == "const")
    if not is_known and not isinstance(value, Text):
        if node.conversion != -1:
            frame.at(node.value)
            raise Fault("bad-call", "A run-time number takes a conversion or a format, not both.", "leave out the `!`.")
        return Text((value,), spec)
    value = known(value, "A value with a format")
    return at_compile_time(format, repr(value) if node.conversion == ord("r") else value, spec)
