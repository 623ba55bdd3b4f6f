"""Shows a program between passes, when LANEWISE_DUMP asks for that."""

from __future__ import annotations

import sys

from lanewise import options
from lanewise.ir import Program
from lanewise.ir.text import dumps


def dump(stage: str, program: Program) -> Program:
    """Print `program` to standard error under the comment `stage`, if dumping is on. Return it."""
    if options.dump():
        sys.stderr.write(f"# {stage}\n{dumps(program)}\n")
    return program
