"""How every command looks."""

from __future__ import annotations

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table


def console() -> Console:
    """Standard output. Names and messages are users' text, so nothing in them is read as markup."""
    output = Console(markup=False, highlight=False, emoji=False)
    if not output.is_terminal:
        output.width = 160  # A pipe has no width to wrap at.
    return output


def table(*columns: str | Column) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, header_style="bold", pad_edge=False, show_edge=False)


def number(header: str) -> Column:
    return Column(header, justify="right")


def progress() -> Progress:
    """A bar on standard error, at a terminal only."""
    errors = Console(stderr=True)
    return Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=errors,
        transient=True,
        disable=not errors.is_terminal,
    )
