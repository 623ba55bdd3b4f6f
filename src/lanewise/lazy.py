"""Public names whose modules are imported on first use, so that a program pays only for what it calls."""

from __future__ import annotations

import importlib
from typing import Any


def export(namespace: dict[str, Any], names_by_module: dict[str, str]) -> None:
    """Give a package, by its globals, these names from its own modules. The names are separated by blanks.

    Type checkers need the same imports under `if TYPE_CHECKING`.
    """
    package = namespace["__name__"]
    homes = {name: f"{package}.{module}" for module, names in names_by_module.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = namespace[name] = getattr(importlib.import_module(homes[name]), name)
        return value

    namespace["__getattr__"], namespace["__dir__"] = find, lambda: sorted({*namespace, *homes})
