"""`lanewise ops`."""

from __future__ import annotations

from rich.text import Text

from lanewise.cli import terminal
from lanewise.cli.selection import Modules, Patterns, select


def ops(patterns: Patterns = None, modules: Modules = None) -> None:
    """List the registered ops, with their tolerances and laws."""
    output = terminal.console()
    for entry in select(patterns, modules):
        output.print(Text.assemble((entry.id, "bold cyan"), entry.signature), soft_wrap=True)
        if entry.summary:
            output.print(f"    {entry.summary}", soft_wrap=True)
        facts = [f"{entry.tier}, version {entry.version}", f"tolerance: {entry.tolerance}"]
        if entry.laws:
            facts.append(f"laws: {', '.join(map(str, entry.laws))}")
        output.print(f"    {'; '.join(facts)}", style="dim", soft_wrap=True)
