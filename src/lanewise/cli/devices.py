"""`lanewise devices`."""

from __future__ import annotations

from rich.text import Text

from lanewise.cli import terminal
from lanewise.errors import BackendError
from lanewise.runtime import backends


def devices() -> None:
    """List each backend's devices, or why it cannot be used here."""
    table = terminal.table("Backend", "Devices")
    for name in backends.NAMES:
        try:
            table.add_row(Text(name, "bold green"), "\n".join(backends.get(name).describe()))
        except BackendError as error:
            table.add_row(name, f"Not usable. {error}", style="dim")
    terminal.console().print(table)
