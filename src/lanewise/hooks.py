"""Where a call reaches up to a framework that records or compiles it. `lanewise.interop` fills these in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lanewise.private_apis import read_by_dynamo_as

record: Callable[[Any, tuple[Any, ...], Any, str | None], Any]
"""`record(function, values, out, backend)` makes a call whose arrays need gradients, or else gives `MISSED`."""
compile: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
"""`compile(function, args, kwargs)` stands in for a call while `is_compiling()`."""
transform: Callable[[Any, tuple[Any, ...], Any, str | None], Any]
"""`transform(function, values, out, backend)` makes a call on JAX's tracers."""
transform_custom: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
"""`transform_custom(function, args, kwargs)` does so for a `lw.custom_vjp`."""


def _yes() -> bool:
    return True


# Asking torch would take several times as long, in every call, and torch may not be imported yet.
@read_by_dynamo_as(_yes)
def is_compiling() -> bool:
    """Whether torch.compile is reading the caller's code. It reads `_yes` in place of this, and nothing else does."""
    return False
