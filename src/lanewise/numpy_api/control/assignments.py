"""Where a function reads a variable that it has not surely assigned."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence

_LAZY = ast.IfExp | ast.BoolOp | ast.Lambda | ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp
_FOLLOWED = ast.If | ast.For | ast.While | ast.With | ast.Try


def blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    if not isinstance(statement, _FOLLOWED):
        return []
    blocks = (getattr(statement, name, []) for name in ("body", "orelse", "finalbody"))
    return [*blocks, *(each.body for each in getattr(statement, "handlers", ()))]


def _targets(statement: ast.stmt) -> list[ast.Name]:
    match statement:
        case ast.Assign(targets):
            pass
        case ast.For(target) | ast.AugAssign(target) | ast.AnnAssign(target, _, ast.expr()):
            targets = [target]
        case _:
            return []
    return [x for each in targets for x in ast.walk(each) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)]


def assigned_by(statement: ast.stmt) -> set[str]:
    return {each.id for each in _targets(statement)}


def _statements(block: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for each in block:
        yield each
        for inner in blocks_of(each):
            yield from _statements(inner)


def _reads(node: ast.AST) -> Iterator[str]:
    """The names that a statement surely reads, before any statement inside it runs."""
    match node:
        case ast.Name(name, ast.Load()):
            yield name
        case ast.AugAssign(ast.Name(name), _, value):
            yield from (name, *_reads(value))
        case ast.IfExp(first) | ast.BoolOp(_, [first, *_]) | ast.Assert(first):
            yield from _reads(first)
        case _ if not isinstance(node, _LAZY):
            inner = (x for x in ast.iter_child_nodes(node) if not isinstance(x, ast.stmt | ast.ExceptHandler))
            yield from (name for each in inner for name in _reads(each))


def doubtful_reads(body: Sequence[ast.stmt], variables: Collection[str]) -> dict[ast.stmt, set[str]]:
    """For each statement, the variables it may read unset, of those that only assignments and `for` loops bind."""
    plain = [name for each in _statements(body) for name in _targets(each)]
    known, others = set(map(id, plain)), set[str]()
    for node in (each for statement in body for each in ast.walk(statement)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load) and id(node) not in known:
            others.add(node.id)
        others.update(filter(None, [getattr(node, "name", None), getattr(node, "asname", None)]))
        others.update(node.names if isinstance(node, ast.Nonlocal) else ())
    watched, found = {each.id for each in plain if each.id in variables} - others, dict[ast.stmt, set[str]]()

    def unsure_after(block: Sequence[ast.stmt], unsure: set[str]) -> set[str]:
        for each in block:
            if names := unsure.intersection(_reads(each)):
                found[each] = names
            unsure = unsure - names
            if isinstance(each, ast.Return | ast.Raise | ast.Break | ast.Continue):
                return set()
            if isinstance(each, ast.If):
                unsure = unsure_after(each.body, unsure) | unsure_after(each.orelse, unsure)
            elif isinstance(each, ast.With):
                unsure = unsure_after(each.body, unsure)
            elif blocks := blocks_of(each):
                unsure_after(blocks[0], unsure - assigned_by(each))
                for rest in blocks[1:]:
                    unsure_after(rest, unsure)
            else:
                unsure = unsure - assigned_by(each)
        return unsure

    unsure_after(body, watched)
    return found
