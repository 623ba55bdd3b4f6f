"""`lanewise conform`."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Annotated

import typer
from rich.text import Text

from lanewise import options, testing
from lanewise.cli import terminal
from lanewise.cli.selection import Modules, Patterns, select
from lanewise.ir.types import FLOATS
from lanewise.runtime import backends

FAILURES_SHOWN = 5


def conform(
    patterns: Patterns = None,
    backend: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Test this backend. The default is LANEWISE_BACKEND, or every one."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the reports as JSON.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="Choose other random inputs.")] = 0,
    modules: Modules = None,
) -> None:
    """Test the ops against their known answers, oracles and laws."""
    entries = select(patterns, modules)
    chosen = options.backend()
    names = list(dict.fromkeys(backend or ([chosen] if chosen else backends.backends())))
    for name in names:
        backends.get(name)
    reports = []
    with terminal.progress() as progress:
        task = progress.add_task("", total=len(names) * len(entries))
        for name in names:
            for entry in entries:
                progress.update(task, description=f"{entry.id} on {name}")
                reports.append(testing.conform(entry, name, seed=seed))
                progress.advance(task)
    if as_json:
        details = [{**asdict(report), "passed": report.passed} for report in reports]
        print(json.dumps({"passed": all(reports), "seed": seed, "reports": details}, indent=2))
    else:
        _show(reports)
    raise typer.Exit(0 if all(reports) else 1)


def _show(reports: list[testing.Report]) -> None:
    output = terminal.console()
    table = terminal.table("Op", "Backend", *map(terminal.number, ["Checks", *map(str, FLOATS)]), "")
    for report in reports:
        errors = (report.worst_ulps.get(dtype.name) for dtype in FLOATS)
        table.add_row(
            report.id,
            report.backend,
            str(sum(report.checks.values())),
            *("" if ulps is None else f"{ulps:.3g}" for ulps in errors),
            Text("ok", "green") if report else Text("FAIL", "bold red"),
        )
    output.print(table)
    output.print("Under each dtype: the largest error against the oracle, in ULPs.", style="dim")
    failed = [report for report in reports if not report]
    for report in failed:
        output.print(f"\n{report.id} on {report.backend}", style="bold red")
        for failure in report.failures[:FAILURES_SHOWN]:
            output.print(f"  {failure}", soft_wrap=True)
        if len(report.failures) > FAILURES_SHOWN:
            output.print(f"  and {len(report.failures) - FAILURES_SHOWN} more, which --json lists")
    output.print(f"\n{len(reports) - len(failed)} passed, {len(failed)} failed", style="bold")
