"""Brings a program that was read from an older format up to date, with the meaning that it had."""

from __future__ import annotations

from lanewise.ir.instructions import ATOMICS
from lanewise.ir.nodes import ACCESS_MODES, Block, is_flat, walk

_SKIPPED_IN_FORMAT_1 = ATOMICS | {"load", "store"}


def migrate(body: Block, version: int) -> None:
    """No instruction is added, so a program at a limit on size still loads."""
    if version < 2:
        # Outside its array a load or an atomic gave 0 and a store did nothing. That must now be asked for.
        for instr in walk(body):
            if instr.op in _SKIPPED_IN_FORMAT_1 and instr.attr in (None, "flat"):
                instr.attr = ACCESS_MODES[is_flat(instr), True]
