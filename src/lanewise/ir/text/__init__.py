"""A program as text, one statement a line. docs/ir.md is the format's specification, and a promise to users.

    lanewise-ir 2
    kernel scale workgroup_size (64, 1, 1)
    buffer @x: f32 ndim 1 read_write

    %0: index = global_id[0]
    %1: f32 = load @x %0
    %2: f32 = add %1, %1
    store @x %0, %2
    end

The reader checks form only. Types, scopes and everything else are the validator's, which trusts nothing here.
"""

from lanewise.ir.text.codes import CODES
from lanewise.ir.text.reader import loads
from lanewise.ir.text.writer import HEADER, dumps

__all__ = ["CODES", "HEADER", "dumps", "loads"]
