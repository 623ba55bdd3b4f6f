"""A Python function's source text and syntax tree."""

from __future__ import annotations

import ast
import inspect
import os
import tokenize
from collections.abc import Hashable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from lanewise import parsing
from lanewise.errors import CompileError, Diagnostic, Site
from lanewise.lang.versions import Version, identity_of, main_script, nested_in, versions_of
from lanewise.locks import cached_property

CARRIED = "__lanewise_source__"
"""The attribute in which a pickled function brings its source along."""


class Carried(NamedTuple):
    first_line: int
    lines: list[str]
    tree: ast.FunctionDef
    annotation_globals: dict[str, Any]
    """Python never evaluates a local variable's annotation, so a pickler does not see these being used."""


Texts = dict[Hashable, Carried]
RECEIVED: Texts = {}
"""The plain functions' texts that have come with pickles, by their code's identity. They serve where no file does."""


def _has_annotations(tree: ast.FunctionDef) -> bool:
    """A local variable's annotation leaves no trace in the code, so an edit of it cannot be ruled out."""
    return any(isinstance(node, ast.AnnAssign) for node in ast.walk(tree))


def _definition(root: ast.AST, code: CodeType) -> ast.FunctionDef | None:
    """The one under `root` that gave this code. A lambda becomes a def with one return."""
    if code.co_name != "<lambda>":
        named = (node for node in ast.walk(root) if isinstance(node, ast.FunctionDef) and node.name == code.co_name)
        return next(
            (x for x in named if min([x.lineno, *(y.lineno for y in x.decorator_list)]) == code.co_firstlineno), None
        )
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    found = None
    for node in ast.walk(root):
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
            begin = node.lineno, node.col_offset
            end = node.end_lineno or 0, node.end_col_offset or 0
            if all(begin <= start and stop <= end for start, stop in spans):
                found = node
    if found is None:
        return None
    definition = parsing.parse("def _(): pass").body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.body = [ast.copy_location(ast.Return(found.body), found.body)]
    return ast.copy_location(definition, found)


class Source:
    """The text that the function's code was compiled from, although its file may have been edited since."""

    def __init__(self, function: FunctionType) -> None:
        self.code = function.__code__
        self.file, self.is_received = self.code.co_filename, False
        carried: Carried | None = function.__dict__.get(CARRIED)
        if carried is not None and carried.first_line == self.code.co_firstlineno:
            self.lines, self.tree = carried.lines, carried.tree
            function.__globals__.update(carried.annotation_globals | function.__globals__)
        else:
            self._versions = versions_of(function)
            self.lines = self._versions[0].lines

    def to_carry(self, namespace: dict[str, Any]) -> Carried:
        """What a process without the file needs. The rest of the file stays behind."""
        return self._cut(self.tree, self.code.co_firstlineno, namespace)

    def texts_within(self, code: CodeType) -> Texts:
        """Those of the functions that this one defines. `code` is its own, or was compiled from its tree."""
        found = ((each, _definition(self.tree, each)) for each in nested_in(code))
        return {identity_of(each): self._cut(tree, each.co_firstlineno, {}) for each, tree in found if tree}

    def _cut(self, tree: ast.FunctionDef, first: int, namespace: dict[str, Any]) -> Carried:
        annotations = (node.annotation for node in ast.walk(tree) if isinstance(node, ast.AnnAssign))
        names = {node.id for annotation in annotations for node in ast.walk(annotation) if isinstance(node, ast.Name)}
        lines = ["\n"] * (first - 1) + self.lines[first - 1 : tree.end_lineno]
        return Carried(first, lines, tree, {name: namespace[name] for name in sorted(names) if name in namespace})

    @cached_property
    def tree(self) -> ast.FunctionDef:
        """The definition, with the file's line numbers."""
        if tree := self._from(self._versions):
            return tree
        if received := RECEIVED.get(identity_of(self.code)):
            self.lines, self.is_received = received.lines, True
            return received.tree
        if not os.path.isfile(self.file) and (tree := self._from(main_script())):
            return tree
        name = self.code.co_name
        if any(version.lines for version in self._versions):
            message = f"The source text of `{name}` is not what Python compiled: {self.file} has changed since."
            fix = "restart the program, reload the module with `importlib.reload`, or run the cell again."
        else:
            message = f"Python kept no source text for `{name}`, so it cannot be compiled."
            fix = (
                "define it in a .py file or a notebook cell. For generated text, write it to a file and run "
                "`exec(compile(text, path, 'exec'))`, or build the program with lw.Builder."
            )
        raise CompileError([Diagnostic("no-source", message, fix, Site(self.file, self.code.co_firstlineno))])

    def _from(self, versions: list[Version]) -> ast.FunctionDef | None:
        for version in versions:
            if version.gave(self.code):
                self.lines = version.lines
                if (tree := self._parse()) is not None and not (version.is_edited and _has_annotations(tree)):
                    return tree
        return None

    def _parse(self) -> ast.FunctionDef | None:
        try:
            if self.code.co_name == "<lambda>":
                return _definition(parsing.parse("".join(self.lines)), self.code)
            return self._parse_def()
        except (SyntaxError, IndexError, tokenize.TokenError):
            return None

    def _parse_def(self) -> ast.FunctionDef | None:
        first = self.code.co_firstlineno
        try:
            return self._parse_block(self.lines[first - 1 : self._likely_end()])
        except SyntaxError:  # The tokenizer is sure, but starting it takes longer than compiling a kernel.
            return self._parse_block(inspect.getblock(self.lines[first - 1 :]))

    def _likely_end(self) -> int:
        """The last line of code, and those after it that are indented more than the definition."""
        heading = self.lines[self.code.co_firstlineno - 1]
        margin = len(heading) - len(heading.lstrip()) + 1
        end = max(last or 0 for _, last, _, _ in self.code.co_positions())
        while end < len(self.lines) and not self.lines[end][:margin].strip():
            end += 1
        return end

    def _parse_block(self, block: list[str]) -> ast.FunctionDef | None:
        first = self.code.co_firstlineno
        if block[0][0] in " \t":  # An `if` above it keeps the columns as they are.
            wrapper = parsing.parse("\n" * (first - 2) + "if 1:\n" + "".join(block)).body[0]
            node = wrapper.body[0] if isinstance(wrapper, ast.If) else None
        else:
            node = parsing.parse("\n" * (first - 1) + "".join(block)).body[0]
        return node if isinstance(node, ast.FunctionDef) and node.name == self.code.co_name else None

    def site(self, node: ast.stmt | ast.expr, caller: Site | None, regions: tuple[str, ...]) -> Site:
        text = self.lines[node.lineno - 1]
        start = node.col_offset
        stop = node.end_col_offset if node.end_lineno == node.lineno else None
        if not text.isascii():  # The parser counts bytes.
            encoded = text.encode()
            start, stop = len(encoded[:start].decode()), len(encoded[:stop].decode())
        width = (stop or len(text)) - start
        return Site(self.file, node.lineno, text, start, width, self.code.co_name, caller, regions)
