"""Public names whose modules are imported on first use, so that a program pays only for what it calls."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any


def export(
    namespace: dict[str, Any], names_by_module: dict[str, str], fix_for: Callable[[str], str | None] | None = None
) -> list[str]:
    """Give a package, by its globals, these names from its own modules, and list them. Blanks separate the names.

    Type checkers need a stub, or the same imports under `if TYPE_CHECKING`. `dir` shows no name that `__all__` lacks.
    `fix_for` may have advice about a name that is missing.
    """
    package = namespace["__name__"]
    homes = {name: f"{package}.{module}" for module, names in names_by_module.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in homes:
            fix = fix_for and fix_for(name)
            raise AttributeError(f"module {package!r} has no attribute {name!r}" + (f".\nFix: {fix}" if fix else ""))
        value = namespace[name] = getattr(importlib.import_module(homes[name]), name)
        return value

    def public_names() -> list[str]:
        return [*namespace["__all__"], *(name for name in namespace if name.startswith("__"))]

    namespace["__getattr__"], namespace["__dir__"] = find, public_names
    return sorted(homes)
