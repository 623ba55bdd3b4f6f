"""Python's parser, made safe for threads."""

from __future__ import annotations

import ast


def parse(text: str) -> ast.Module:
    """Some releases of Python 3.11 and 3.12 fail if a collection lets other code parse meanwhile, so this retries."""
    while True:
        try:
            return ast.parse(text)
        except SystemError as error:
            if "recursion depth mismatch" not in str(error):
                raise


def literal(text: str) -> object:
    (statement,) = parse(text).body
    assert isinstance(statement, ast.Expr)
    return ast.literal_eval(statement.value)
