"""Updates of a vector that were meant for the one that it was copied from.

`force += pull` in a helper changes the caller's array if `force` is a view, as in NumPy. A vector is a value, so there
it changes only the helper's own. If nothing reads that afterwards, the update is surely a mistake.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from lanewise.lang.codes import Fault


def lost_updates_in(function: ast.AST) -> set[ast.Name]:
    """The `v` of each `v += d`, `v[k] = s` or `v.x = s`, where `v` came from elsewhere and is not read again."""
    borrowed, updates = _borrowed(function), list(_updates(function, ()))
    reads = [node for node in ast.walk(function) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    lost = set()
    for name, statement, loops in updates:
        if name.id not in borrowed:
            continue
        # The next turn of a loop sees the update, unless that loop gives the name its next value.
        binds = [k for k, loop in enumerate(loops) if isinstance(loop, ast.For) and name.id in _names(loop.target)]
        start = (*loops[max(binds, default=-1) + 1 :], statement)[0]
        own = {node for other, each, _ in updates if other.id == name.id for node in _only_updating(each, name.id)}
        if not any(read.id == name.id and read not in own and _place(read) >= _place(start) for read in reads):
            lost.add(name)
    return lost


def lost_update(name: str) -> Fault:
    return Fault(
        "lost-update",
        f"This changes only `{name}`, which is not read again. A vector or a matrix is a value, so `{name}` is a copy.",
        f"return `{name}` from a helper, or write to where it came from, as in `m[k] *= 2`.",
    )


def _place(node: ast.expr | ast.stmt) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _names(target: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(target) if isinstance(node, ast.Name)}


def _borrowed(function: ast.AST) -> set[str]:
    """The parameters, the variables of loops, and the names given to a part of something."""
    names = set[str]()
    for node in ast.walk(function):
        match node:
            case ast.arg():
                names.add(node.arg)
            case ast.For():
                names |= _names(node.target)
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Attribute() | ast.Subscript()):
                names.add(name)
    return names


def _targets(statement: ast.AST) -> list[ast.expr]:
    if isinstance(statement, ast.Assign):
        return [part for each in statement.targets for part in getattr(each, "elts", [each])]
    return [statement.target] if isinstance(statement, ast.AugAssign) else []


def _root(target: ast.expr) -> ast.expr:
    return _root(target.value) if isinstance(target, ast.Attribute | ast.Subscript) else target


def _only_updating(statement: ast.stmt, name: str) -> list[ast.AST]:
    """A statement's nodes, if it changes nothing but this variable."""
    return list(ast.walk(statement)) if all(_names(_root(each)) == {name} for each in _targets(statement)) else []


def _updates(parent: ast.AST, loops: tuple[ast.stmt, ...]) -> Iterator[tuple[ast.Name, ast.stmt, tuple[ast.stmt, ...]]]:
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, ast.stmt):
            continue
        for target in _targets(node):
            if isinstance(root := _root(target), ast.Name) and (root is not target or isinstance(node, ast.AugAssign)):
                yield root, node, loops
        yield from _updates(node, (*loops, node) if isinstance(node, ast.For | ast.While) else loops)
