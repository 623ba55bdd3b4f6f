"""`lanewise check` and `lanewise emit`, and what they share with `lanewise run`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from lanewise import options
from lanewise.errors import ArgumentError
from lanewise.ir import Program, limits
from lanewise.ir.text import loads
from lanewise.runtime import backends
from lanewise.validate import check as validated

File = Annotated[str, typer.Argument(metavar="FILE", help="IR text, as lw.dumps writes it. `-` is standard input.")]
Dump = Annotated[bool, typer.Option("--dump", help="Print the IR after each pass to standard error.")]


def read_program(file: str) -> Program:
    enough = limits.TEXT_BYTES + 1  # To be refused for its size, if it must be.
    if file == "-":
        if sys.stdin is None:
            raise ArgumentError("Standard input is closed.", "pipe IR text in, or name a file in place of `-`.")
        return loads(sys.stdin.buffer.read(enough), "<stdin>")
    try:
        with Path(file).open("rb") as stream:
            return loads(stream.read(enough), file)
    except OSError as error:
        raise ArgumentError(
            f"{file} cannot be read: {error.strerror}.", "name a file of IR text, as lw.dumps(program) gives."
        ) from None


def check(file: File) -> None:
    """List the faults in a program."""
    program = validated(read_program(file)).program
    print(f"ok: {program.name}({', '.join(param.name for param in program.params)})")


def emit(
    file: File,
    target: Annotated[str, typer.Option(metavar="T", help=f"One of {', '.join(backends.SOURCE_TARGETS)}.")],
    dump: Dump = False,
) -> None:
    """Print the source text that a program compiles to. It needs no GPU."""
    with options.dumping(dump):
        print(backends.emit(read_program(file), target).rstrip("\n"))
