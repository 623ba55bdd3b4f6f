"""A Python function that is written line by line, where loops and calls would cost more than the work itself."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any


class Script:
    """Every value comes in through `bind`. So no text of the user's gets into the source, and many share one source."""

    def __init__(self) -> None:
        self.names: dict[str, Any] = {}
        """The function's globals."""
        self._lines: list[str] = []
        self._depth = 1

    def bind(self, value: Any) -> str:
        """An expression for this object."""
        name = f"c{len(self.names)}"
        self.names[name] = value
        return name

    def add(self, line: str) -> None:
        self._lines.append("    " * self._depth + line)

    def let(self, expression: str) -> str:
        """A new variable that holds the expression's value."""
        name = f"t{len(self._lines)}"
        self.add(f"{name} = {expression}")
        return name

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.add(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    def function(self, parameters: str) -> Callable[..., Any]:
        exec(_compiled("\n".join([f"def script({parameters}):", *self._lines])), self.names)
        return self.names.pop("script")  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=1024)
def _compiled(source: str) -> CodeType:
    return compile(source, "<lanewise script>", "exec")
