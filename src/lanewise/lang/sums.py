"""Variables that start as a Python int and are only added to. They are 64 bits wide, whatever is added."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from lanewise.ir import DType, Instr
from lanewise.ir.types import i32, i64, index, u32, u64
from lanewise.lang.context import Context
from lanewise.lang.conversion import each, operand
from lanewise.lang.intervals import Intervals
from lanewise.lang.values import Scalar, Value, Vector, is_number, is_python_int, type_of, weak_int

_NOT_I64 = (i32, u32, index)


@dataclass(frozen=True, slots=True)
class Total:
    """Such a variable's value, on its way into `+` or `-`."""

    value: Value


def totals_in(function: ast.AST) -> set[ast.AST]:
    """The operands that stand for a running total: `acc` and `acc + a` in `acc = acc + a + b`.

    Other updates may follow the loop that adds, as `acc //= n` does. A hash's rely on the width, and rule it out.
    """
    totals: dict[str, list[tuple[ast.AST, list[ast.AST]]]] = defaultdict(list)
    others: dict[str, set[ast.AST]] = defaultdict(set)
    hashes = set()
    for target, value, loops in _assignments(function, (function,)):
        nodes = list(ast.walk(value))
        reads = [node for node in nodes if isinstance(node, ast.Name) and node.id == target.id]
        if reads == [value]:
            continue
        if len(reads) == 1 and (path := _path_of_additions(value, reads[0])):
            totals[target.id].append((loops[-1], path))
        elif reads:
            others[target.id].update(loops)
            if any(isinstance(node, ast.BitXor | ast.LShift) for node in nodes):
                hashes.add(target.id)
    return {
        node
        for name, additions in totals.items()
        if name not in hashes and not any(loop in others[name] for loop, _ in additions)
        for _, path in additions
        for node in path
    }


def _assignments(
    parent: ast.AST, loops: tuple[ast.AST, ...]
) -> Iterator[tuple[ast.Name, ast.expr, tuple[ast.AST, ...]]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            yield node.target, ast.BinOp(node.target, node.op, node.value), loops
        elif isinstance(node, ast.Assign):
            yield from ((*pair, loops) for target in node.targets for pair in _paired(target, node.value))
        elif isinstance(node, ast.stmt):
            yield from _assignments(node, (*loops, node) if isinstance(node, ast.For | ast.While) else loops)


def _paired(target: ast.expr, value: ast.expr) -> Iterator[tuple[ast.Name, ast.expr]]:
    if isinstance(value, ast.IfExp):
        for arm in (value.body, value.orelse):
            yield from _paired(target, arm)
    elif isinstance(target, ast.Name):
        yield target, value
    elif isinstance(target, ast.Tuple | ast.List):
        items = value.elts if isinstance(value, ast.Tuple | ast.List) else []
        for k, part in enumerate(target.elts):
            yield from _paired(part, items[k] if len(items) == len(target.elts) else value)


def _path_of_additions(value: ast.expr, read: ast.Name) -> list[ast.AST]:
    """The operands from `read` up to `value`, if there is nothing but `+` and `-` on the way."""
    parents = {child: node for node in ast.walk(value) for child in ast.iter_child_nodes(node)}
    path: list[ast.AST] = []
    node: ast.AST = read
    while node is not value:
        parent = parents[node]
        if not isinstance(parent, ast.BinOp) or not isinstance(parent.op, ast.Add | ast.Sub):
            return []
        path.append(node)
        node = parent
    return path


def is_only_added_to(ctx: Context, loop: Instr, top: Value, ends: list[Value]) -> bool:
    """Whether a loop only adds to a Python int, and adds narrower integers, in a way that the syntax does not show.

    `acc = step(k, acc)` is one. `top` is the variable where an iteration starts, and `ends` are its values at the end.
    """
    if not isinstance(top, Scalar) or not is_python_int(top) or not all(isinstance(end, Scalar) for end in ends):
        return False
    if any(end.dtype not in _NOT_I64 for end in ends):
        return False
    intervals = Intervals([loop], ctx.workgroup_size)
    behind = set(intervals.behind(end.instr for end in ends))
    carriers, terms = {top.instr}, list[Instr]()
    for instr in filter(behind.__contains__, intervals.instructions):
        if count := sum(each in carriers for each in intervals.operands(instr)):
            adds = instr.op in ("add", "sub") and count == 1
            if not (adds or instr.op in ("get", "select", "minimum", "maximum") or instr in ctx.implicit_casts):
                return False
            carriers.add(instr)
            terms += (arg.args[0] if arg.op == "cast" else arg for arg in instr.args if adds and arg not in carriers)
    return all(end.instr in carriers for end in ends) and any(term.type.bits < 64 for term in terms)


def add_to_total(ctx: Context, add: Callable[[Value, Value], Value], operands: tuple[Value, ...]) -> Value:
    """`+` or `-` of two operands, of which one is a `Total`."""
    plain = tuple(value.value if isinstance(value, Total) else value for value in operands)
    if not all(is_number(value) or isinstance(value, Vector) for value in plain):
        return add(*plain)
    order = 1 if isinstance(operands[0], Total) else -1

    def add_numbers(total: Value, term: Value) -> Value:
        dtype = _wider_type(ctx, total, term)
        if type_of(total) is i64 and type_of(term) is index and is_python_int(total):
            term = Scalar(operand(ctx, term, i64), i64)  # An `index` is 32 bits wide on some targets.
        result = add(*(Scalar(operand(ctx, total, dtype), dtype) if dtype else total, term)[::order])
        if (dtype or is_python_int(total)) and isinstance(result, Scalar) and result.dtype in (index, i64):
            result.is_python_int = True
            ctx.totals.update([result.instr] if dtype else [])
        return result

    return each(add_numbers, *plain[::order])


def _wider_type(ctx: Context, total: Value, term: Value) -> DType | None:
    """The type that the total must take first, if the usual rules would make the result narrower than 64 bits."""
    own, added = type_of(total), type_of(term)
    if not is_python_int(total) or added.is_float:
        return None
    if added is weak_int or isinstance(term, bool):
        grows = ctx.open_loops and (isinstance(total, Scalar) or isinstance(term, Scalar))
        return index if own is weak_int and grows else None
    if added.bits == 64:
        return u64 if own is i64 and added is u64 else None
    return i64
