"""PyTorch's autograd and compiler. This file fills in the hooks, and loads the rest only once torch is imported."""

from __future__ import annotations

import functools
import importlib
import sys
from typing import Any

from lanewise import hooks
from lanewise.runtime.call.dispatch import MISSED


@functools.cache
def _autograd() -> Any:
    return importlib.import_module("lanewise.interop.autograd")


def _record(function: Any, values: tuple[Any, ...], out: Any, backend: str | None) -> Any:
    return MISSED if sys.modules.get("torch") is None else _autograd().record(function, values, out, backend)


def _compile(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # torch.compile carries out an import statement as it reads it, so this works in a process's first call.
    from lanewise.interop.capture import capture

    return capture(function, args, kwargs)


hooks.record, hooks.compile = _record, _compile
