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
from lanewise.backends.interface import Argument, Device, Grid, Traits
from lanewise.backends.script import Script
from lanewise.ir import Program, limits
from lanewise.validate import Validated

_Kernel = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_SHORT_JOB = 120_000
"""In cycles. A shorter job gains less from other threads than it takes to wake them and move its data."""
_SHORT_CHUNK = 10_000
_CHUNKS_PER_THREAD = 32
"""Enough that uneven work, or a thread that starts late, leaves little to wait for at the end."""


class CpuExecutable:
    def __init__(self, program: Program, object_file: bytes, signature: Signature) -> None:
        self._library = jit.Library(object_file)
        self._address = self._library.address(signature.symbol)
        self._kernel = _Kernel(self._address)
        # Without declared parameters ctypes converts nothing, which saves a third of a short launch.
        self._brief_kernel = ctypes.CFUNCTYPE(None)(self._address)
        self._block, self._signature = ArgumentBlock(program), signature
        self._fail = functools.partial(status.raise_for, program, signature.header_words)
        self._unit, self._scratch_bytes = signature.unit, signature.scratch_bytes
        # With loops of unknown length, even two units may be worth sharing. Offering them costs little.
        cost = signature.cost or _SHORT_JOB
        self._short_job = max(_SHORT_JOB // cost, 1)
        self._short_chunk = max(_SHORT_CHUNK // cost, 1)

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
        polls = self._signature.polls or units > self._short_job
        return status.header(self._signature.header_words, pool.poll_address() if polls else 0)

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
        if (threads := min(options.threads(), units // self._short_chunk)) < self._signature.least_threads:
            return False
        chunk = max(units // (threads * _CHUNKS_PER_THREAD), self._short_chunk)
        chunk = max(chunk, min(self._signature.together, -(-units // threads)))
        return pool.share(self._address, block, units, chunk, threads, self._scratch_bytes)


class PrintingExecutable(CpuExecutable):
    """Each launch has a log of its own, which is shown however the launch ends."""

    def __init__(self, program: Program, object_file: bytes, signature: Signature) -> None:
        super().__init__(program, object_file, signature)
        self._program = program

    def _is_brief(self, units: int) -> bool:
        return False

    def _run(self, block: bytes, units: int) -> None:
        log, end = np.empty(print_log.WORDS, np.uint64), 8 * self._signature.header_words
        print_log.clear(log)
        try:
            super()._run(block[: end - 8] + log.ctypes.data.to_bytes(8, "little") + block[end:], units)
        finally:
            print_log.show(log, {0: self._program})


class CpuBackend:
    name = "cpu"
    memory = "cpu"

    def describe(self) -> list[str]:
        target = jit.current_target()
        return [f"{target.cpu} ({target.architecture}), {options.threads()} threads, {target.width} lanes"]

    def traits(self, device: Device) -> Traits:
        return Traits(
            serial_workgroups=True,
            vector_bytes=0,
            units=options.threads(),
            shared_bytes=limits.SHARED_BYTES,
            register_bytes=jit.current_target().register_bytes,
        )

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
