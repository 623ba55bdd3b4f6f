"""A user's function, with its loops, branches and calls handed to Lanewise. On plain values it does what it did.

The statements stay in place, so variables keep their scopes. Each loop or branch gets a *probe*: a function that is
never called, and mentions all that the statement does. Its closure leads to the variables, and its code to other state.
"""

from __future__ import annotations
import __future__

import ast
import copy
import inspect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType
from typing import Any

from lanewise import parsing
from lanewise.numpy_api.control.assignments import assigned_by, blocks_of, doubtful_reads
from lanewise.numpy_api.control.lists import list_uses

RUNTIME = "__lanewise__"
_FRAME, _SCOPES = "__frame__", (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


def rewritten(code: CodeType, tree: ast.FunctionDef) -> CodeType:
    """The new code has one more free variable, `RUNTIME`."""
    is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
    statements = tree.body if is_generator else _with_flags(code, tree.body)
    rewriter = _Rewriter(code, statements, has_statements=not is_generator)
    body = rewriter.block(copy.deepcopy(statements))
    if rewriter.has_control:
        body = _filled(f"with {RUNTIME}.Frame() as {_FRAME}:\n BODY\nreturn {_FRAME}.value", tree, BODY=body)
    # A class of the same name mangles private names as the real one does.
    owner = next((x for x in code.co_qualname.split(".")[-2:-1] if x.isidentifier()), "_")
    variables = ", ".join(name for name in (RUNTIME, *code.co_freevars))
    text = f"class {owner}:\n def outer({variables}):\n  def __inner__({_parameters(code)}):\n   BODY"
    module = ast.fix_missing_locations(ast.Module(_filled(text, tree, BODY=body), []))
    made: CodeType = compile(
        module, code.co_filename, "exec", code.co_flags & __future__.annotations.compiler_flag, True
    )
    while made.co_name != "__inner__":
        made = next(each for each in made.co_consts if isinstance(each, CodeType))
    return made.replace(co_name=code.co_name, co_qualname=code.co_qualname)


def _with_flags(code: CodeType, body: list[ast.stmt]) -> list[ast.stmt]:
    """A variable that a computed number may leave unassigned gets a flag, which is tested where it is read."""
    body = copy.deepcopy(body)
    parameters = {name.strip("*") for name in _parameters(code).split(", ")}
    doubts = doubtful_reads(body, {*code.co_varnames, *code.co_cellvars} - parameters)
    flags = {name: f"__has_{name}__" for names in doubts.values() for name in names}

    def marks(names: Iterable[str], value: bool, place: ast.stmt) -> list[ast.stmt]:
        return [x for name in sorted(flags.keys() & {*names}) for x in _filled(f"{flags[name]} = {value}", place)]

    def flagged(statements: list[ast.stmt]) -> list[ast.stmt]:
        found: list[ast.stmt] = []
        for each in statements:
            for block in blocks_of(each):
                block[:] = flagged(block)
            if isinstance(each, ast.For):
                each.body[:0] = marks(assigned_by(each), True, each)
            for name in sorted(doubts.get(each, ())):
                found += _filled(f"{RUNTIME}.require_bound({flags[name]}, {name!r})", each)
            found += [each, *marks(() if isinstance(each, ast.For) else assigned_by(each), True, each)]
        return found

    return [*marks(flags, False, body[0]), *flagged(body)] if flags else body


def _parameters(code: CodeType) -> str:
    names = iter(code.co_varnames)
    listed, keywords = (list(itertools.islice(names, n)) for n in (code.co_argcount, code.co_kwonlyargcount))
    listed[code.co_posonlyargcount : code.co_posonlyargcount] = ["/"] * bool(code.co_posonlyargcount)
    listed += [f"*{next(names)}"] if code.co_flags & inspect.CO_VARARGS else ["*"] * bool(keywords)
    return ", ".join([*listed, *keywords, *([f"**{next(names)}"] if code.co_flags & inspect.CO_VARKEYWORDS else [])])


def _filled(text: str, place: ast.AST, **holes: Any) -> list[Any]:
    """The statements of `text`, at the first line of `place`. A name in capitals stands for the nodes given for it."""

    class Filler(ast.NodeTransformer):
        def visit_Expr(self, node: ast.Expr) -> Any:
            is_hole = isinstance(node.value, ast.Name) and isinstance(holes.get(node.value.id), list)
            return (holes[node.value.id] or ast.Pass()) if is_hole else self.generic_visit(node)  # type: ignore[attr-defined]

        def visit_Name(self, node: ast.Name) -> Any:
            return holes.get(node.id, node)

    module = parsing.parse(text)
    for node in ast.walk(module):
        ast.copy_location(node, place)
        if isinstance(place, ast.stmt) and hasattr(node, "end_lineno"):
            node.end_lineno, node.end_col_offset = place.lineno, place.col_offset  # type: ignore[attr-defined]
    return list(Filler().visit(module).body)


def _expression(text: str, place: ast.AST, **holes: Any) -> Any:
    return _filled(f"({text},)", place, **holes)[0].value.elts[0]


def _walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (each for node in nodes for each in ast.walk(node))


def _has_jump(node: ast.AST) -> bool:
    return any(isinstance(x, ast.Break | ast.Continue | ast.Return) for x in ast.walk(node))


def _can_wait(node: ast.AST) -> bool:
    """Whether an expression means the same inside a lambda."""
    is_bound = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
    return not any(isinstance(x, is_bound) or getattr(x, "id", "") in ("super", "locals") for x in ast.walk(node))


def _chain(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        return (start := _chain(node.value)) and f"{start}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _name_bound_by(node: ast.AST) -> str | None:
    """Of the nodes that hold it as a string."""
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    is_named = isinstance(node, ast.FunctionDef | ast.ClassDef | ast.ExceptHandler | ast.MatchAs | ast.MatchStar)
    return getattr(node, "name" if is_named else "rest", None)


def _mentions(nodes: Sequence[ast.AST], first_line: int = 0) -> str:
    """Statements that read and assign the same names and attributes."""
    found = [each for each in _walk(nodes) if getattr(each, "lineno", -1) >= first_line]
    inner = {id(each.value) for each in found if isinstance(each, ast.Attribute)}
    chains = {_chain(each) or "0" for each in found if id(each) not in inner}
    chains = {each for each in chains if not each.startswith(RUNTIME)} | {"0"}
    chains |= set(filter(None, map(_name_bound_by, found)))
    attributes = [each for each in found if isinstance(each, ast.Attribute)]
    others = {f"(0).{x.attr}" + " = 0" * (not isinstance(x.ctx, ast.Load)) for x in attributes}
    return "; ".join([f"({', '.join(sorted(chains))},)", *sorted(others)])


class _Rewriter(ast.NodeTransformer):
    def __init__(self, code: CodeType, body: list[ast.stmt], has_statements: bool) -> None:
        self._code, self._body, self._has_statements = code, body, has_statements
        self._numbers, self._loops = itertools.count(), list[tuple[str, ast.stmt]]()
        self.has_control = False

    def block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        found = (self.visit(each) for each in statements)
        return [one for each in found for one in (each if isinstance(each, list) else [each])]

    def visit(self, node: Any) -> Any:
        if isinstance(node, _SCOPES):  # It may be a kernel. Any other is rewritten when it is called.
            return node
        is_left = isinstance(node, ast.stmt) and not self._has_statements
        return self.generic_visit(node) if is_left else super().visit(node)

    def _probed(self, node: ast.stmt, kind: str, arguments: str, **holes: Any) -> tuple[str, list[ast.stmt]]:
        """The statements that make the object for a loop or a branch. After a jump, it may enclose what follows too."""
        self.has_control, name = True, f"__{kind}{next(self._numbers)}__"
        jumps = {type(each) for each in ast.walk(node)}
        own: Sequence[ast.AST] = [node]
        if isinstance(node, ast.If | ast.With | ast.Try) and self._loops and jumps & {ast.Break, ast.Continue}:
            own = [self._loops[-1][1]]
        rest = _mentions(own)
        if ast.Return in jumps:
            rest = _mentions(self._body, (self._loops[0][1] if self._loops else node).lineno)
        site = self._code.co_filename, node.lineno, node.col_offset
        given = f"{site!r}, __probe__, {list_uses(self._body, own)!r}, {arguments}"
        text = f"def __probe__(): {rest}\n{name} = {RUNTIME}.{kind}({_FRAME}, {given})"
        return name, _filled(text, node, **holes)

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        name, start = self._probed(node, "If", "TEST", TEST=self.visit(copy.deepcopy(node.test)))
        text = f"if {name}.first():\n with {name}: FIRST\nif {name}.second():\n with {name}: SECOND\n{name}.end()"
        return start + _filled(text, node, FIRST=self.block(node.body), SECOND=self.block(node.orelse))

    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        text = f"if __debug__ and not TEST: raise AssertionError({'MESSAGE' if node.msg else ''})"
        return self.block(_filled(text, node, TEST=node.test, MESSAGE=node.msg))

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        name, start = self._probed(node, "Loop", "ITEMS", ITEMS=self._sequence(copy.deepcopy(node.iter)))
        return start + self._loop(node, name, f"for TARGET in {name}:\n with {name}: BODY", TARGET=node.target)

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        name, start = self._probed(node, "Loop", "None")
        text = f"for __tests__ in {name}:\n with {name}:\n  if __tests__: {name}.test(TEST)\n  else: BODY"
        return start + self._loop(node, name, text, TEST=self.visit(copy.deepcopy(node.test)))

    def _loop(self, node: ast.For | ast.While, name: str, text: str, **holes: Any) -> list[ast.stmt]:
        self._loops.append((name, node))
        body = self.block(copy.deepcopy(node.body))
        self._loops.pop()
        if not node.orelse:
            return _filled(f"{text}\n{name}.end()", node, BODY=body, **holes)
        rest = self.block(_filled("if __unbroken__: REST", node.orelse[0], REST=node.orelse))
        return _filled(f"{text}\n__unbroken__ = {name}.end()", node, BODY=body, **holes) + rest

    def _sequence(self, node: ast.expr) -> Any:
        if not isinstance(node, ast.Call) or any(isinstance(each, ast.Starred) for each in node.args):
            return self.visit(node)
        function = _expression(f"{RUNTIME}.sequence_maker(FUNCTION)", node, FUNCTION=self.visit(node.func))
        is_wrapper = _chain(node.func) in ("enumerate", "zip", "reversed")
        args = [self._sequence(each) if is_wrapper else self.visit(each) for each in node.args]
        return ast.copy_location(ast.Call(function, args, list(map(self.visit, node.keywords))), node)

    def visit_Break(self, node: ast.Break | ast.Continue) -> list[ast.stmt]:
        return [*_filled(f"{self._loops[-1][0]}.jump({isinstance(node, ast.Break)})", node), node]

    visit_Continue = visit_Break

    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        self.has_control = True
        value = self.visit(node.value) if node.value else ast.Constant(None)
        return _filled(f"return {_FRAME}.returning(VALUE)", node, VALUE=value)

    def visit_Try(self, node: ast.Try) -> Any:
        if node.finalbody and _has_jump(node):
            name, start = self._probed(node, "Cleanup", "True")
            inner = copy.deepcopy(node)
            final, inner.finalbody = inner.finalbody, []
            blocks = {"BODY": self.block([inner] if inner.handlers else inner.body), "FINAL": self.block(final)}
            return start + _filled(f"try:\n with {name}: BODY\nfinally: FINAL\n{name}.end()", node, **blocks)
        self.generic_visit(node)
        if node.handlers:  # A bare `except` would take a jump for an error.
            node.handlers[:0] = _filled(f"try: pass\nexcept {RUNTIME}.Jump: raise", node)[0].handlers
        return node

    def visit_With(self, node: ast.With) -> Any:
        if not _has_jump(node):
            return self.generic_visit(node)
        name, start = self._probed(node, "Cleanup", "False")
        self.generic_visit(node := copy.deepcopy(node))
        for item in node.items:
            item.context_expr = _expression(f"{name}.manager(MANAGER)", node, MANAGER=item.context_expr)
        node.body = _filled(f"with {name}: BODY", node, BODY=node.body)
        return [*start, node, *_filled(f"{name}.end()", node)]

    def visit_Match(self, node: ast.Match) -> ast.AST:
        self.generic_visit(node)
        patterns = _walk(case.pattern for case in node.cases)
        if any(
            isinstance(x, ast.MatchClass) or (isinstance(x, ast.MatchSingleton) and x.value is not None)
            for x in patterns
        ):
            node.subject = _expression(f"{RUNTIME}.subject(VALUE)", node, VALUE=node.subject)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if (_chain(node.func) or "").startswith(RUNTIME):
            return node
        node.func = _expression(f"{RUNTIME}.callee(FUNCTION)", node, FUNCTION=node.func)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load) and not isinstance(node.slice, ast.Constant | ast.Slice):
            node.value = _expression(f"{RUNTIME}.table(VALUE)", node, VALUE=node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        can_wait = _can_wait(node.body) and _can_wait(node.orelse)
        self.generic_visit(node)
        text = f"{RUNTIME}.choose(TEST, lambda _: FIRST, lambda _: SECOND)".replace(" _:", " __test__:")
        return _expression(text, node, TEST=node.test, FIRST=node.body, SECOND=node.orelse) if can_wait else node

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        can_wait = all(map(_can_wait, node.values[1:]))
        self.generic_visit(node)
        arms = ["lambda __test__: REST", "lambda __test__: __test__"][:: 1 if isinstance(node.op, ast.And) else -1]
        result = node.values[-1]
        for value in reversed(node.values[:-1]):
            result = _expression(f"{RUNTIME}.choose(TEST, {', '.join(arms)})", node, TEST=value, REST=result)
        return result if can_wait else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        return _expression(f"{RUNTIME}.negated(X)", node, X=node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Compare(self, node: ast.Compare) -> Any:
        is_identity = len(node.ops) == 1 and isinstance(node.ops[0], ast.Is | ast.IsNot)
        if is_identity and not (isinstance(right := node.comparators[0], ast.Constant) and right.value is None):
            text = f"{RUNTIME}.identical(LEFT, RIGHT)"
            text = f"{RUNTIME}.negated({text})" if isinstance(node.ops[0], ast.IsNot) else text
            return _expression(text, node, LEFT=self.visit(node.left), RIGHT=self.visit(node.comparators[0]))
        if len(node.ops) == 1 or not all(map(_can_wait, node.comparators)):
            return self.generic_visit(node)
        middle = ast.copy_location(ast.Name(f"__middle{next(self._numbers)}__", ast.Load()), node)
        first = ast.copy_location(ast.Compare(ast.Name("__left__", ast.Load()), node.ops[:1], [middle]), node)
        rest = ast.copy_location(ast.Compare(middle, node.ops[1:], node.comparators[1:]), node)
        both = self.visit(ast.copy_location(ast.BoolOp(ast.And(), [first, rest]), node))
        operands = {"LEFT": self.visit(node.left), "MIDDLE": self.visit(node.comparators[0])}
        return _expression(f"(lambda __left__, {middle.id}: BOTH)(LEFT, MIDDLE)", node, BOTH=both, **operands)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        parts = []
        for each in node.values:
            if isinstance(each, ast.FormattedValue):
                spec = self.visit(each.format_spec) if each.format_spec else ast.Constant("")
                text = f"{RUNTIME}.formatted(VALUE, {each.conversion}, SPEC)"
                each = _expression(text, node, VALUE=self.visit(each.value), SPEC=spec)
            parts.append(each)
        return _expression(f"{RUNTIME}.joined(PARTS)", node, PARTS=ast.Tuple(parts, ast.Load()))

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        if isinstance(node.op, ast.Mod) and isinstance(getattr(node.left, "value", None), str):
            return _expression(f"{RUNTIME}.interpolated(TEXT, VALUES)", node, TEXT=node.left, VALUES=node.right)
        return node
