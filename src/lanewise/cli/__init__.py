"""The `lanewise` command. It exits with 0 on success, 1 on a finding and 2 on bad usage."""

from __future__ import annotations

import io
import sys
from collections.abc import Sequence

import typer

from lanewise.cli import cache, conform, demo, devices, export, ops, programs, run
from lanewise.errors import CompileError, Error, SanitizerError

FAULTS_SHOWN = 100

app = typer.Typer(
    help="Compute kernels written once in Python, for CUDA and the CPU.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    devices.devices,
    ops.ops,
    cache.cache,
    conform.conform,
    programs.check,
    programs.emit,
    export.export,
    run.run,
):
    # An example such as -1.5 is no option.
    app.command(context_settings={"ignore_unknown_options": command is export.export})(command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Users' names may not fit the terminal's encoding.
    try:
        app(arguments, prog_name="lanewise")
    except CompileError as error:
        print(*error.diagnostics[:FAULTS_SHOWN], sep="\n\n", file=sys.stderr)
        if (more := len(error.diagnostics) - FAULTS_SHOWN) > 0:
            print(f"\nand {more:,} more, which lw.validate lists", file=sys.stderr)
        sys.exit(1)
    except SanitizerError as error:
        print(error, file=sys.stderr)
        sys.exit(1)
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
