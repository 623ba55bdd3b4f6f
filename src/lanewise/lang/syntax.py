"""What to say about the Python that kernels do not have."""

from __future__ import annotations

import ast

from lanewise.lang.codes import Fault

_NO_EXCEPTIONS = "kernels have no exceptions. Write a status to an array, and check it after the launch."
_OUTER_STATE = "a kernel cannot change Python's variables. Write the value to an array argument."
_DEFINE_OUTSIDE = "define it outside the kernel, with @lw.func."
_USE_A_TUPLE = "use a tuple, or an array from `lw.local`."
_UNSUPPORTED: dict[type[ast.AST], tuple[str, str]] = {
    ast.Try: ("`try`", _NO_EXCEPTIONS),
    ast.Raise: ("`raise`", _NO_EXCEPTIONS),
    ast.Global: ("`global`", _OUTER_STATE),
    ast.Nonlocal: ("`nonlocal`", _OUTER_STATE),
    ast.FunctionDef: ("A nested `def`", _DEFINE_OUTSIDE),
    ast.Lambda: ("`lambda`", _DEFINE_OUTSIDE),
    ast.ClassDef: ("`class`", "define a dataclass or a named tuple outside the kernel."),
    ast.Import: ("`import`", "import at the top of the file."),
    ast.ImportFrom: ("`import`", "import at the top of the file."),
    ast.With: ("`with`", "remove it: a kernel holds nothing that needs closing."),
    ast.Delete: ("`del`", "remove it: an unused variable costs nothing."),
    ast.Match: ("`match`", "use `if` and `elif`."),
    ast.NamedExpr: ("`:=`", "assign on a line of its own."),
    ast.Dict: ("A dict", _USE_A_TUPLE),
    ast.DictComp: ("A dict", _USE_A_TUPLE),
    ast.Set: ("A set", _USE_A_TUPLE),
    ast.SetComp: ("A set", _USE_A_TUPLE),
    ast.Yield: ("`yield`", "write the results to an array."),
    ast.keyword: ("`**` in a call", "name each keyword argument."),
}


def unsupported(node: ast.AST) -> Fault:
    what, fix = _UNSUPPORTED.get(type(node), ("This syntax", "rewrite it with assignments, `if`, `for` and `while`."))
    return Fault("unsupported-syntax", f"{what} is not part of the kernel language.", fix)
