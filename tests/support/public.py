"""The exported names, and the docstrings that an editor shows for them."""

import ast
import doctest
import functools
import inspect
import itertools
from pathlib import Path

import lanewise as lw
from lanewise import ops

EXPORTS = {f"lw.{name}": (lw, name) for name in lw.__all__} | {f"ops.{name}": (ops, name) for name in ops.__all__}
_HOMES_OF_CONSTANTS = ("ir/public_types.py", "ir/nodes.py")


def exported(label):
    return getattr(*EXPORTS[label])


@functools.cache
def _constants_docstrings():
    """A string after an assignment is a docstring to editors, though Python drops it."""
    found = {}
    for file in _HOMES_OF_CONSTANTS:
        statements = ast.parse((Path(lw.__file__).parent / file).read_text("utf-8")).body
        for pair in itertools.pairwise(statements):
            match pair:
                case ast.Assign([ast.Name(name)]), ast.Expr(ast.Constant(str(text))):
                    found[name] = text
    return found


def docstring_of(label):
    value = exported(label)
    if isinstance(value, lw.DType | int):
        return _constants_docstrings().get(EXPORTS[label][1], "")
    return inspect.cleandoc(value.__doc__ or "")


def examples_of(label):
    """A doctest for an export, and one for each of its members that has examples."""
    value, texts = exported(label), {label: docstring_of(label)}
    if isinstance(value, type):
        members = {name: each for name, each in vars(value).items() if callable(each) or isinstance(each, property)}
        texts |= {f"{label}.{name}": inspect.getdoc(each) or "" for name, each in members.items()}
    tests = (doctest.DocTestParser().get_doctest(text, {}, name, None, 0) for name, text in texts.items())
    return [test for test in tests if test.examples]
