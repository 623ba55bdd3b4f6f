"""Chooses registry entries, for the commands that list or test them."""

from __future__ import annotations

import importlib
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import typer

from lanewise.errors import ArgumentError, Error
from lanewise.ops.catalog.entries import OpEntry
from lanewise.ops.catalog.registration import registry

Patterns = Annotated[
    list[str] | None,
    typer.Argument(metavar="[OP]...", help="Ids, last names or globs, such as swiglu or 'lanewise.nn.*'."),
]
Modules = Annotated[
    list[str] | None,
    typer.Option("--import", metavar="MODULE", help="Import a module that registers ops of your own."),
]


def select(patterns: list[str] | None, modules: list[str] | None) -> list[OpEntry]:
    """The entries that match any pattern, in order of id. Without a pattern, all do."""
    for module in modules or ():
        _import(module)
    for pattern in patterns or ():
        if not any(_matches(id, pattern) for id in registry):
            raise ArgumentError(f"No op matches {pattern!r}.", "`lanewise ops` lists the ids.")
    return [registry[id] for id in sorted(registry) if any(_matches(id, p) for p in patterns or ["*"])]


def _matches(id: str, pattern: str) -> bool:
    return fnmatchcase(id, pattern) or fnmatchcase(id, f"*.{pattern}")


def _import(module: str) -> None:
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)  # As `python -m lanewise` has it already.
    try:
        importlib.import_module(module.removesuffix(".py"))
    except Error:
        raise
    except Exception as error:
        raise ArgumentError(
            f"Importing {module} raised {type(error).__name__}: {error}",
            "name a module that `import` finds from the current folder, such as mypackage.ops.",
        ) from None
