"""Which lists a function only appends to. Their lengths need not be known while a loop is traced."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence

Lists = Mapping[str, tuple[int, bool]]


def list_uses(body: Sequence[ast.stmt], part: Sequence[ast.AST]) -> Lists:
    """For each of the function's own lists to which `part` appends: how many of its last items the function reads, and
    whether `part` does no more than that."""
    uses = _uses(part)
    appended = {name for name, kinds in uses.items() if "append" in kinds}
    everywhere = _uses(body) if appended else {}
    own = (name for name in sorted(appended) if "made" in everywhere[name] and "other" not in everywhere[name])
    return {name: _reads(everywhere[name], uses[name]) for name in own}


def _reads(everywhere: set[str | int], here: set[str | int]) -> tuple[int, bool]:
    depths = {each for each in everywhere if isinstance(each, int)}
    return max(depths, default=0), here - depths == {"append"}


def _uses(nodes: Sequence[ast.AST]) -> dict[str, set[str | int]]:
    """An integer is a read so far from the end. "other" is what may give the list another name."""
    kinds: dict[int, str | int] = {}
    found: dict[str, set[str | int]] = {}
    for node in (each for root in nodes for each in ast.walk(root)):
        match node:
            case ast.Call(ast.Attribute(ast.Name() as name, "append"), [_]):
                kinds[id(name)] = "append"
            case ast.Subscript(ast.Name() as name, ast.UnaryOp(ast.USub(), ast.Constant(int(depth))), ast.Load()):
                kinds[id(name)] = depth
            case ast.Assign([target], value):
                kinds |= dict.fromkeys(map(id, _given_lists(target, value)), "made")
            case ast.Call(_, operands) | ast.Return(ast.Tuple(operands) | ast.Dict(_, operands)):
                kinds |= dict.fromkeys(map(id, operands), "read")
            case ast.Return(operand) | ast.Subscript(operand) | ast.For(_, operand) | ast.comprehension(_, operand):
                kinds[id(operand)] = "read"
            case ast.Name(variable):
                found.setdefault(variable, set()).add(kinds.get(id(node), "other"))
    return found


def _given_lists(target: ast.expr, value: ast.expr) -> list[ast.expr]:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        return [each for pair in zip(target.elts, value.elts, strict=False) for each in _given_lists(*pair)]
    return [target] if isinstance(value, ast.List | ast.ListComp) else []
