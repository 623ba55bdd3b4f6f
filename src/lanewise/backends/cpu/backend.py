"""Compiling and launching."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence

import numpy as np

from lanewise import cache, options
from lanewise.analysis.facts import Facts
from lanewise.backends import print_log, stored
from lanewise.backends.argument_block import ArgumentBlock
from lanewise.backends.cpu import jit, pool, status
from lanewise.backends.cpu.signature import Signature
from lanewise.backends.cpu.stopwatch import CpuStopwatch
from lanewise.backends.cpu.target import Target
from lanewise.backends.interface import Argument, Device, Grid, Traits
from lanewise.backends.script import Script
from lanewise.ir import Program, limits
from lanewise.validate import Validated

_Kernel = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_SHORT_JOB = 120_000
"""In cycles. A shorter job gains less from other threads than it takes to wake them and move its data."""
_SHORT_CHUNK = 10_000
CHUNKS_PER_THREAD = 32
"""Enough that uneven work, or a thread that starts late, leaves little to wait for at the end."""


def sharing_limits(signature: Signature) -> tuple[int, int]:
    """The most units that one thread keeps to itself, and the fewest that another takes."""
    # With loops of unknown length, even two units may be worth sharing. Offering them costs little.
    cost = signature.cost or _SHORT_JOB
    return max(_SHORT_JOB // cost, 1), max(_SHORT_CHUNK // cost, 1)


class CpuExecutable:
    def __init__(self, program: Program, object_file: bytes, signature: Signature) -> None:
        self._library = jit.Library(object_file)
        self.address = self._library.address(signature.symbol)
        self._kernel = _Kernel(self.address)
        # Without declared parameters ctypes converts nothing, which saves a third of a short launch.
        self._brief_kernel = ctypes.CFUNCTYPE(None)(self.address)
        self._block, self.signature = ArgumentBlock(program), signature
        self._fail = functools.partial(status.raise_for, program, signature.header_words)
        self._unit, self._scratch_bytes = signature.unit, signature.scratch_bytes
        self._short_job, self._short_chunk = sharing_limits(signature)

    def launch(self, arguments: Sequence[Argument], grid: Grid, stream: int) -> None:
        units = self._units(grid)
        self._run(self._header(units) + self._block.pack(arguments, grid), units)

    def write_launch(
        self, script: Script, arguments: Sequence[Argument], grid: Grid, words: Sequence[str], stream: str
    ) -> None:
        units = self._units(grid)
        layout, items = self._block.packing(script, arguments, grid, words, self._header(units))
        block = f"{script.bind(layout.pack)}({items})"
        script.bind(self)  # The code lives as long as this does.
        if not self._is_brief(units):
            script.add(f"{script.bind(self._run)}({block}, {script.bind(units)})")
        else:
            first, stop = (script.bind(ctypes.c_int64.from_param(number)) for number in (0, units))
            script.add(f"{script.bind(self._brief_kernel)}(block := {block}, None, {first}, {stop})")
            script.add(f"if block[0]: {script.bind(self._fail)}(block)")

    def _header(self, units: int) -> bytes:
        """A short launch never polls, and so need not load the pool's code."""
        polls = self.signature.polls or units > self._short_job
        return status.header(self.signature.header_words, pool.poll_address() if polls else 0)

    def _is_brief(self, units: int) -> bool:
        """Whether a launch is one call of the kernel, with no threads and no scratch memory."""
        return units <= self._short_job and not self._scratch_bytes

    def _units(self, grid: Grid) -> int:
        x, y, z = self._unit
        return -(-grid[0] // x) * (grid[1] // y) * (grid[2] // z)

    def _run(self, block: bytes, units: int) -> None:
        if not (units > self._short_job and self._share(block, units)):
            if self._scratch_bytes:
                memory = pool.scratch.take(self._scratch_bytes)
                self._kernel(block, memory.address, 0, units)
                pool.scratch.spare = memory
            else:
                self._kernel(block, None, 0, units)
        if block[0]:
            self._fail(block)

    def _share(self, block: bytes, units: int) -> bool:
        if (threads := min(options.threads(), units // self._short_chunk)) < self.signature.least_threads:
            return False
        chunk = max(units // (threads * CHUNKS_PER_THREAD), self._short_chunk)
        chunk = max(chunk, min(self.signature.together, -(-units // threads)))
        return pool.share(self.address, block, units, chunk, threads, self._scratch_bytes)


class PrintingExecutable(CpuExecutable):
    """Each launch has a log of its own, which is shown however the launch ends."""

    def __init__(self, program: Program, object_file: bytes, signature: Signature) -> None:
        super().__init__(program, object_file, signature)
        self._program = program

    def _is_brief(self, units: int) -> bool:
        return False

    def _run(self, block: bytes, units: int) -> None:
        log, end = np.empty(print_log.WORDS, np.uint64), 8 * self.signature.header_words
        print_log.clear(log)
        try:
            super()._run(block[: end - 8] + log.ctypes.data.to_bytes(8, "little") + block[end:], units)
        finally:
            print_log.show(log, {0: self._program})


def traits_for(target: Target) -> Traits:
    return Traits(
        serial_workgroups=True,
        vector_bytes=0,
        units=options.threads(),
        shared_bytes=limits.SHARED_BYTES,
        register_bytes=target.register_bytes,
    )


class CpuBackend:
    name = "cpu"
    memory = "cpu"

    def describe(self) -> list[str]:
        target = jit.current_target()
        return [f"{target.cpu} ({target.architecture}), {options.threads()} threads, {target.width} lanes"]

    def traits(self, device: Device) -> Traits:
        return traits_for(jit.current_target())

    def stopwatch(self, device: Device, stream: int) -> CpuStopwatch:
        return CpuStopwatch()

    def compile(self, program: Validated, facts: Facts, device: Device) -> CpuExecutable:
        target = jit.current_target()

        def build() -> cache.Entry:
            from lanewise.backends.cpu.codegen import generate  # Slow to import, and not needed with a warm cache.

            text, signature = generate(program, facts, target)
            return cache.Entry(tuple(signature), jit.compile_object(text, target))

        entry = stored.load_or_build(build, self.name, jit.identity(target), facts, stored.content(program.program))
        signature = Signature(*entry.details)
        return (PrintingExecutable if signature.prints else CpuExecutable)(program.program, entry.data, signature)
