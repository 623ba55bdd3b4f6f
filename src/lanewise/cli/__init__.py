"""The `lanewise` command. It exits with 0 on success, 1 on a finding and 2 on bad usage."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import typer

from lanewise.cli import conform, demo, devices, ops
from lanewise.errors import Error

app = typer.Typer(
    help="Compute kernels written once in Python, for CUDA and the CPU.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (demo.demo, devices.devices, ops.ops, conform.conform):
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit."""
    try:
        app(arguments, prog_name="lanewise")
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
