"""A plan's kernels on the CPU."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Sequence
from typing import NoReturn

from lanewise.analysis.facts import Facts
from lanewise.backends.cpu import status
from lanewise.backends.cpu.backend import CpuBackend, CpuExecutable, sharing_limits
from lanewise.backends.cpu.signature import Signature
from lanewise.backends.cpu.target import Target
from lanewise.backends.interface import HOST
from lanewise.export import processor, threads
from lanewise.export.code import Code, Module, Value, Variable, whole
from lanewise.export.machine import Machine, Placed, block_words, status_of
from lanewise.export.statuses import Status
from lanewise.export.threads import PAGE, STATE, Field
from lanewise.ir import Program
from lanewise.ir.sizes import round_up
from lanewise.validate import Validated


class _Cpu(Machine):
    device = HOST

    def __init__(self, module: Module, target: Target) -> None:
        super().__init__(module)
        self.target = target
        self._signatures: list[Signature] = []
        self._constants: list[str] = []
        threads.write_support(module, target)

    def _kernel(self, number: int) -> Value:
        raise NotImplementedError

    def embed(self, contents: bytes) -> int:
        self._constants.append(self.module.data(contents))
        return len(self._constants) - 1

    def enter(self, code: Code, stream: Value, usual_bytes: int) -> None:
        self._code, self._memory = code, Variable(code)
        self._blocks = functools.cache(lambda bits: code.room(1 << bits))

    def allocate(self, size: Value) -> Value:
        """Each thread's scratch memory comes first."""
        code, step = self._code, max(map(_scratch_step, self._signatures), default=0)
        scratch = step and step * code.invoke("@.threads")
        with code.if_(total := scratch + size):
            self._memory.value = code.invoke("@.take", total)
            code.fail_if(self._memory.value == 0, Status.OUT_OF_MEMORY)
        return self._memory.value + scratch

    def constant(self, number: int) -> Value:
        return self._code.address_of(self._constants[number])

    def launch(self, number: int, arguments: Sequence[Placed | Value], grid: Sequence[Value]) -> None:
        code, signature, program = self._code, self._signatures[number], self.programs[number]
        header: list[Value] = [status.State.RUNNING, code.address_of("@.poll"), threads.field(code, Field.TURNSTILE)]
        words = [*header, *[0] * (signature.header_words - len(header)), *block_words(arguments, grid)]
        block, (x, y, z) = code.fill(self._blocks(len(words).bit_length()), words), signature.unit
        units = whole(grid[0], x) * (grid[1] // y) * (grid[2] // z)
        sharing = *sharing_limits(signature), signature.least_threads, signature.together
        scratch = self._memory.value, _scratch_step(signature)
        code.invoke("@.launch", self._kernel(number), block, units, *sharing, *scratch)
        if signature.header_words > status.Word.DETAILS:
            with code.if_(code.get(block, status.Word.STATE)):
                failed = status_of(code, program, code.get(block, status.Word.DETAILS))
                code.report(failed, functools.partial(_explain, program, signature.header_words), block, len(words))
                code.jump("leave")

    def copy(self, target: Value, source: Value, size: Value) -> None:
        self._code.external("memcpy", target, source, size)

    def read(self, address: Value, size: Value) -> Value:
        return address

    def leave(self) -> None:
        with self._code.if_(self._memory.value):
            self._code.invoke("@.give", self._memory.value)


def _scratch_step(signature: Signature) -> int:
    return round_up(signature.scratch_bytes, PAGE)


def _explain(program: Program, header_words: int, words: Sequence[int]) -> NoReturn:
    status.raise_for(program, header_words, struct.pack(f"<{len(words)}q", *words))


class LinkedCpu(_Cpu):
    """For an object file. `kernels` has the text of each, and the name that it is called by."""

    def __init__(self, module: Module, target: Target) -> None:
        super().__init__(module, target)
        self.kernels: dict[str, str] = {}
        module.zeros(STATE, Field.SIZE, "linkonce_odr hidden")
        processor.write_test(module, target)

    def _compile(self, program: Validated, facts: Facts) -> None:
        from lanewise.backends.cpu.codegen import generate  # Slow to import.

        text, signature = generate(program, facts, self.target)
        name = f"{signature.symbol}.{len(self.kernels)}"
        self.kernels[name] = text.replace(f"define void @{signature.symbol}(", f"define void @{name}(")
        self.module.parts.append(f"declare void @{name}(ptr, ptr, i64, i64)")
        self._signatures.append(signature._replace(symbol=name))

    def _kernel(self, number: int) -> Value:
        return self._code.address_of(f"@{self._signatures[number].symbol}")

    def enter(self, code: Code, stream: Value, usual_bytes: int) -> None:
        super().enter(code, stream, usual_bytes)
        code.fail_if(code.invoke("@.is_supported") == 0, Status.UNSUPPORTED_PROCESSOR)


class LoadedCpu(_Cpu):
    """For this process. Its kernels are the backend's, from the disk cache, and `@kernels` is to have `addresses`."""

    def __init__(self, module: Module, target: Target) -> None:
        super().__init__(module, target)
        self._executables: list[CpuExecutable] = []
        module.parts.append(f"@{STATE} = external global i64")

    def _compile(self, program: Validated, facts: Facts) -> None:
        self._executables.append(CpuBackend().compile(program, facts, HOST))
        self._signatures.append(self._executables[-1].signature)

    def _kernel(self, number: int) -> Value:
        return self._code.get(self._code.address_of("@kernels"), number)

    def enter(self, code: Code, stream: Value, usual_bytes: int) -> None:
        super().enter(code, stream, usual_bytes)
        self.module.zeros("kernels", len(self._executables) + 1, "")

    @property
    def addresses(self) -> list[int]:
        return [each.address for each in self._executables]


@functools.cache
def state_address() -> int:
    """The address of the state that this process's code shares. Workers read it to the end, so it is never freed."""
    allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(("calloc", ctypes.CDLL(None)))
    if not (address := allocate(8 * Field.SIZE + PAGE, 1)):
        raise MemoryError
    return int(round_up(address, PAGE))
