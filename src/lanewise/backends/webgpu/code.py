"""The lines of a function's body."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext


class Code:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.deepest = self._depth = 1
        self._temporaries = 0

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    def name(self) -> str:
        self._temporaries += 1
        return f"v{self._temporaries}"

    def let(self, expression: str) -> str:
        self.line(f"let {(name := self.name())} = {expression};")
        return name

    def var(self, expression: str, name: str | None = None) -> str:
        self.line(f"var {(name := name or self.name())} = {expression};")
        return name

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        if header == "else":
            self.lines[-1] += " else {"
        else:
            self.line(f"{header} {{")
        self._depth += 1
        self.deepest = max(self.deepest, self._depth)
        yield
        self._depth -= 1
        self.line("}")

    def when(self, condition: str) -> AbstractContextManager[None]:
        return nullcontext() if condition == "true" else self.block(f"if {condition}")
