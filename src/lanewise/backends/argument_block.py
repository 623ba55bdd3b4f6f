"""How the CPU's and CUDA's kernels receive their arguments."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence

from lanewise.backends.interface import Argument, Grid, View
from lanewise.backends.script import Script
from lanewise.ir import Buffer, Program

_format = functools.lru_cache(maxsize=1024)(struct.Struct)


class ArgumentBlock:
    """The arguments of a native kernel, as little-endian 64-bit words.

    The three grid sizes come first. Then each array has its address, its extents and its strides, and each
    scalar has its bit pattern, zero-extended.
    """

    def __init__(self, program: Program) -> None:
        self.first_word: dict[object, int] = {}
        """Where each parameter's words begin."""
        layout = "qqq"
        for param in program.params:
            self.first_word[param] = len(layout)
            layout += "Q" + "qq" * param.ndim if isinstance(param, Buffer) else "Q"
        self.words = len(layout)
        self._pack = struct.Struct("<" + layout).pack

    def pack(self, arguments: Sequence[Argument], grid: Grid) -> bytes:
        words = [*grid]
        for argument in arguments:
            if isinstance(argument, View):
                words += (argument.address, *argument.shape, *argument.strides)
            else:
                words.append(argument)
        return self._pack(*words)

    def sizes(self, words: Sequence[int]) -> list[int]:
        """The grid in a packed block, and then each array's extents."""
        arrays = ((first, param.ndim) for param, first in self.first_word.items() if isinstance(param, Buffer))
        return [*words[:3], *(extent for first, ndim in arrays for extent in words[first + 1 : first + 1 + ndim])]

    def packing(
        self, script: Script, arguments: Sequence[Argument], grid: Grid, words: Sequence[str], header: bytes = b""
    ) -> tuple[struct.Struct, str]:
        """A format and the items that pack these arguments again, after `header`, with a new first word for each."""
        block = header + self.pack(arguments, grid)
        starts = [len(header) + 8 * word for word in self.first_word.values()]
        fixed = [block[low:high] for low, high in zip([0, *(at + 8 for at in starts)], [*starts, None], strict=True)]
        items = [item for part, word in zip(fixed, [*words, ""], strict=True) for item in (script.bind(part), word)]
        return _format("<" + "Q".join(f"{len(part)}s" for part in fixed)), ", ".join(items[:-1])
