"""PyTorch's autograd, compiler, tracers and transforms.

This file fills in the hooks, and loads the rest only once torch is imported.
"""

from __future__ import annotations

import functools
import importlib
import sys
from typing import Any

from lanewise import hooks
from lanewise.private_apis import EXPORT_READER
from lanewise.runtime.call.dispatch import MISSED


@functools.cache
def _modes() -> Any:
    return importlib.import_module("lanewise.interop.modes")


def _record(function: Any, values: tuple[Any, ...], out: Any, backend: str | None) -> Any:
    return MISSED if sys.modules.get("torch") is None else _modes().record(function, values, out, backend)


def _compile(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # torch.compile carries out an import statement as it reads it, so this works in a process's first call.
    from lanewise.interop.capture import capture

    return capture(function, args, kwargs)


class _BeforeAnExportIsRead:
    """`torch.export.load` needs the operators, though Lanewise may be imported before torch. It finds no module."""

    @staticmethod
    def find_spec(name: str, *_: Any) -> None:
        if name == EXPORT_READER:
            importlib.import_module("lanewise.interop.operators")


def _for_jax(module: str, *args: Any) -> Any:
    return importlib.import_module(f"lanewise.interop.jax.{module}").call(*args)


hooks.record, hooks.compile = _record, _compile
hooks.transform, hooks.transform_custom = (functools.partial(_for_jax, each) for each in ("calls", "custom"))
if EXPORT_READER in sys.modules:
    _BeforeAnExportIsRead.find_spec(EXPORT_READER)
else:
    sys.meta_path.insert(0, _BeforeAnExportIsRead())
