"""The buffer in which shaders say that something went wrong. The next wait reads it.

Word 0 is the watchdog's. Word 1 is set by the first kernel that fails. That kernel's number and the operands of its
`report` follow, each as two words.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.backends.webgpu.code import Code
from lanewise.backends.webgpu.spellings import held_as
from lanewise.backends.webgpu.target import STANDARD
from lanewise.ir import Instr

NAME = "lw_status"
HEADER_BYTES = 8
BYTES = 2 * STANDARD.parameter_bytes + 1024
"""Every extent is a word of the parameter block."""


def declaration(binding: int) -> str:
    return f"@group(0) @binding({binding}) var<storage, read_write> {NAME}: array<atomic<u32>>;"


def write_report(code: Code, kernel: str, values: Sequence[Instr], texts: Sequence[str]) -> None:
    with code.block(f"if atomicExchange(&{NAME}[1], 1u) == 0u"):
        words = [kernel, "0u"]
        for value, text in zip(values, texts, strict=True):
            words += f"u32({text})", f"u32({text} >> {min(held_as(value.type).bits - 1, 32)}u)"
        for place, word in enumerate(words, 2):
            code.line(f"atomicStore(&{NAME}[{place}], {word});")
