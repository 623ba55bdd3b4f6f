"""A plan's kernels on a GPU. The code holds their cubins, and loads them into each context that it is called in."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, NoReturn

from lanewise.analysis.facts import Facts
from lanewise.backends.cpu.writer import I32, VOID
from lanewise.backends.cuda.backend import require_few_parameters
from lanewise.backends.cuda.generate import Source
from lanewise.backends.cuda.geometry import MAX_BLOCKS
from lanewise.backends.cuda.kernel_interface import LOG_WORD
from lanewise.backends.cuda.machine_code import machine_code
from lanewise.backends.cuda.target import Target
from lanewise.backends.cuda.tiles import tensor_maps
from lanewise.backends.faults import decode
from lanewise.backends.interface import Device
from lanewise.export.code import Code, Module, Value, Variable
from lanewise.export.cuda_driver import Driver, write_loader
from lanewise.export.cuda_geometry import geometry
from lanewise.export.machine import MOST_READ_BYTES, Machine, Placed, block_words, status_of
from lanewise.export.statuses import Status
from lanewise.ir import Program
from lanewise.validate import Validated

_MAX_DYNAMIC_SHARED_SIZE_BYTES, _RELEASE_THRESHOLD, _DEVICEMAP, _NON_BLOCKING = 8, 4, 2, 1
_PINNED, _LOCATION_DEVICE, _POOL_PROPERTY_WORDS = 1, 1, 11
_KEPT_BYTES = 64 << 20
"""Beyond two calls' temporaries. A pool gives the system the rest at each wait."""
_ON_DEVICE, _NEXT_RECORD = LOG_WORD + 1, LOG_WORD + 2
"""A fault record is followed by its address for the GPU, and by the next one that is free."""
_MAP_WORDS = tensor_maps.BYTES // 8


class Gpu(NamedTuple):
    architecture: int
    target: Target
    units: int


class _Own(IntEnum):
    """The words that are kept for each context. Then come the kernels' functions, and the constants' addresses."""

    NEXT = 0
    CONTEXT_ID = 1
    POOL = 2
    LOCK = 3
    FREE_RECORDS = 4
    GRAPHS_RECORD = 5
    SIZE = 6


class Cuda(Machine):
    """A call whose kernels can fail takes a fault record of its own, and waits for them, so that its status is true.

    In a graph capture it cannot. All graphs share a record, which the next call outside a capture reports.
    """

    device = Device("cuda")

    def __init__(self, module: Module, gpu: Gpu) -> None:
        super().__init__(module)
        self._gpu, self._constants = gpu, list[bytes]()
        self._kernels: list[tuple[Source, bytes]] = []
        write_loader(module)

    def _compile(self, program: Validated, facts: Facts) -> None:
        require_few_parameters(program.program)
        self._kernels.append(machine_code(program, facts, self._gpu.architecture, self._gpu.target))

    def embed(self, contents: bytes) -> int:
        self._constants.append(contents)
        return len(self._constants) - 1

    def enter(self, code: Code, stream: Value, usual_bytes: int) -> None:
        self._code, self._stream, self._driver = code, stream, Driver(code)
        self._state, self._memory, self._record, self._is_pushed, self._is_capturing = (
            Variable(code) for _ in range(5)
        )
        self._reports = any(source.reports for source, _ in self._kernels)
        self._host, self._configuration = code.room(MOST_READ_BYTES // 8), code.room(7)
        self._map, self._about_map = code.room(_MAP_WORDS), [code.room(tensor_maps.MOST_AXES) for _ in range(4)]
        self._rooms = functools.cache(lambda bits: (code.room(1 << bits), code.room(1 << bits)))
        code.fail_if(code.invoke("@.open_driver") == 0, Status.DRIVER_ERROR)
        self._find_state(self._driver.ask("cuCtxGetId", self._enter_context(), None), usual_bytes)
        self._is_capturing.value = self._driver.ask("cuStreamIsCapturing", stream, None)
        if self._reports:
            self._take_record()

    def _enter_context(self) -> Value:
        """The stream's. For a default stream that is the thread's, or else the first GPU's, as in CUDA's runtime."""
        code, driver, context = self._code, self._driver, Variable(self._code)
        context.value = current = driver.ask("cuCtxGetCurrent")
        with code.if_(self._stream > 2):
            context.value = driver.ask("cuStreamGetCtx", self._stream, None)
        with code.if_(context.value == 0):
            context.value = driver.ask("cuDevicePrimaryCtxRetain", driver.ask("cuDeviceGet", 0))
        with code.if_(context.value != current):
            driver.call("cuCtxPushCurrent_v2", context.value)
            self._is_pushed.value = 1
        return context.value

    def _find_state(self, context_id: Value, usual_bytes: int) -> None:
        """The list only grows. Two threads that both miss each add a state, and either serves."""
        code, state, head = self._code, self._state, self._code.address_of(self.module.zeros(".contexts", 1))
        state.value = code.peek(head)
        code.begin("search")
        with code.if_(state.value):
            code.go_unless(code.get(state.value, _Own.CONTEXT_ID) != context_id, "found")
            state.value = code.get(state.value, _Own.NEXT)
            code.jump("search")
        with self._driver.beside_capture() as failed:
            state.value = code.external("calloc", _Own.SIZE + len(self._kernels) + len(self._constants), 8)
            with code.if_(state.value == 0):
                code.report(Status.OUT_OF_MEMORY)
                code.jump(failed)
            self._load(usual_bytes, failed)
        with code.if_(code.status.value):
            code.external("free", state.value, result=VOID)
            code.jump("leave")
        code.put(state.value, _Own.CONTEXT_ID, context_id)
        self._lock(lock := code.address_of(self.module.zeros(".contexts_lock", 1)))
        code.put(state.value, _Own.NEXT, code.peek(head))
        code.publish(head, state.value)
        code.publish(lock, 0)
        code.begin("found")

    def _load(self, usual_bytes: int, failed: str) -> None:
        code, state = self._code, self._state.value
        call = functools.partial(self._driver.call, otherwise=failed)
        ask = functools.partial(self._driver.ask, otherwise=failed)
        for k, (source, cubin) in enumerate(self._kernels):
            module = ask("cuModuleLoadData", code.address_of(self.module.data(cubin)))
            code.put(state, _Own.SIZE + k, function := ask("cuModuleGetFunction", module, code.string(source.entry)))
            if source.dynamic_bytes:
                call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, source.dynamic_bytes)
        if self._constants:  # On a stream of their own, since the caller's may be in a capture.
            stream = ask("cuStreamCreate", _NON_BLOCKING)
            for k, contents in enumerate(self._constants, _Own.SIZE + len(self._kernels)):
                code.put(state, k, address := ask("cuMemAlloc_v2", max(len(contents), 1)))
                call(
                    "cuMemcpyHtoDAsync_v2", address, code.address_of(self.module.data(contents)), len(contents), stream
                )
            call("cuStreamSynchronize", stream)
            call("cuStreamDestroy_v2", stream)
        if usual_bytes:
            location = _LOCATION_DEVICE | ask("cuCtxGetDevice") << 32
            properties: list[Value] = [_PINNED, location, *[0] * (_POOL_PROPERTY_WORDS - 2)]
            code.put(state, _Own.POOL, pool := ask("cuMemPoolCreate", code.record(properties)))
            call("cuMemPoolSetAttribute", pool, _RELEASE_THRESHOLD, code.record([2 * usual_bytes + _KEPT_BYTES]))
        if self._reports:
            code.put(state, _Own.GRAPHS_RECORD, self._new_record(failed))

    def _new_record(self, failed: str) -> Value:
        host = self._driver.ask("cuMemHostAlloc", 8 * (_NEXT_RECORD + 1), _DEVICEMAP, otherwise=failed)
        self._code.put(host, _ON_DEVICE, self._driver.ask("cuMemHostGetDevicePointer_v2", host, 0, otherwise=failed))
        self._code.put(host, 0, 0)
        return host

    def _lock(self, address: Value) -> None:
        code = self._code
        code.begin(again := code.fresh("lock"))
        with code.if_(code.atomic("xchg", address, 1)):
            code.external("sched_yield", result=I32)
            code.jump(again)

    def _take_record(self) -> None:
        code, state, record = self._code, self._state.value, self._record
        graphs = code.get(state, _Own.GRAPHS_RECORD)
        with code.if_(self._is_capturing.value):
            record.value = graphs
            code.jump("recorded")
        with code.if_(code.peek(graphs)):
            self._driver.call("cuStreamSynchronize", self._stream)
            self._report(graphs)
            code.publish(graphs, 0)
            code.jump("leave")
        self._lock(lock := state + 8 * _Own.LOCK)
        record.value = code.get(state, _Own.FREE_RECORDS)
        with code.if_(record.value):
            code.put(state, _Own.FREE_RECORDS, code.get(record.value, _NEXT_RECORD))
        code.publish(lock, 0)
        with code.if_(record.value == 0):
            with self._driver.beside_capture() as failed:
                record.value = self._new_record(failed)
            code.go_unless(record.value, "leave")
        code.begin("recorded")

    def _report(self, record: Value) -> None:
        code, kernel = self._code, self._code.peek(record)
        status: Value = Status.OUT_OF_BOUNDS
        for k, program in enumerate(self.programs, 1):
            status = code.choose(kernel == k, status_of(code, program, code.get(record, 1)), status)
        code.report(status, functools.partial(_explain, self.programs), record, LOG_WORD)

    def allocate(self, size: Value) -> Value:
        code, ask = self._code, self._driver.ask
        with code.if_(size):
            with code.if_(pool := code.get(self._state.value, _Own.POOL)):
                self._memory.value = ask("cuMemAllocFromPoolAsync", size, pool, self._stream)
            with code.if_(pool == 0):
                self._memory.value = ask("cuMemAllocAsync", size, self._stream)
        return self._memory.value

    def constant(self, number: int) -> Value:
        return self._code.get(self._state.value, _Own.SIZE + len(self._kernels) + number)

    def launch(self, number: int, arguments: Sequence[Placed | Value], grid: Sequence[Value]) -> None:
        code, source = self._code, self._kernels[number][0]
        shape = geometry(code, source, self.programs[number].workgroup_size, grid, self._gpu.units)
        reporting: list[Value] = [code.get(self._record.value, _ON_DEVICE), number + 1] if source.reports else []
        words: list[Value] = [0, 0, 0, shape.coarse, *reporting, *block_words(arguments, grid)]
        block, pointers = self._rooms((len(words) + _MAP_WORDS * len(source.tensor_maps)).bit_length())
        code.fill(block, words)
        with code.each(len(words) + 1) as k:  # The driver copies from each as many bytes as its parameter has.
            code.put(pointers, k, block + 8 * k)
        for k, each in enumerate(source.tensor_maps):
            self._encode(each, arguments[each.parameter])
            code.external("memcpy", block + 8 * (len(words) + _MAP_WORDS * k), self._map, tensor_maps.BYTES)
        function, totals = code.get(self._state.value, _Own.SIZE + number), shape.blocks
        with code.each(totals[0], MAX_BLOCKS[0]) as x, code.each(totals[1], MAX_BLOCKS[1]) as y:
            with code.each(totals[2], MAX_BLOCKS[2]) as z:
                code.fill(block, first := (x, y, z))
                blocks = (code.least(n - at, most) for n, at, most in zip(totals, first, MAX_BLOCKS, strict=True))
                sizes = [*blocks, *shape.threads, source.dynamic_bytes]
                code.fill(self._configuration, [*_packed(sizes), self._stream, 0, 0])
                self._driver.call("cuLaunchKernelEx", self._configuration, function, pointers, 0)

    def _encode(self, kind: tensor_maps.TensorMap, array: Placed | Value) -> None:
        assert isinstance(array, Placed)
        code, about = self._code, kind.arguments(array.shape, array.strides, self._code.choose)
        lists = about.extents, about.pitches, _packed(about.box), _packed([1] * len(about.box))
        tables = [code.fill(room, words) for room, words in zip(self._about_map, lists, strict=True)]
        head = self._map, about.data_type, len(about.extents), array.address
        self._driver.call("cuTensorMapEncodeTiled", *head, *tables, 0, about.swizzle, about.promotion, 0)

    def copy(self, target: Value, source: Value, size: Value) -> None:
        self._driver.call("cuMemcpyDtoDAsync_v2", target, source, size, self._stream)

    def read(self, address: Value, size: Value) -> Value:
        code = self._code
        code.fail_if(self._is_capturing.value, Status.CAPTURING)
        self._driver.call("cuMemcpyDtoHAsync_v2", self._host, address, size, self._stream)
        self._driver.call("cuStreamSynchronize", self._stream)
        if self._reports:  # What a failed kernel leaves might keep a loop going for ever.
            code.go_unless(code.peek(self._record.value) == 0, "leave")
        return self._host

    def leave(self) -> None:
        code, driver, record = self._code, self._driver, self._record.value
        with code.if_(self._memory.value):
            self._note("cuMemFreeAsync", self._memory.value, self._stream)
        with code.if_((record != 0) & (self._is_capturing.value == 0)):
            self._note("cuStreamSynchronize", self._stream)
            with code.if_((code.peek(record) != 0) & (code.status.value == 0)):
                self._report(record)
            code.put(record, 0, 0)
            self._lock(lock := self._state.value + 8 * _Own.LOCK)
            code.put(record, _NEXT_RECORD, code.get(self._state.value, _Own.FREE_RECORDS))
            code.put(self._state.value, _Own.FREE_RECORDS, record)
            code.publish(lock, 0)
        with code.if_(self._is_pushed.value):
            driver.attempt("cuCtxPopCurrent_v2", self._host)

    def _note(self, name: str, *args: Value) -> None:
        """A call after which the code goes on, and whose failure counts if it is the first."""
        error = self._driver.attempt(name, *args)
        with self._code.if_((error != 0) & (self._code.status.value == 0)):
            self._driver.report(name, error)


def _packed(halves: Sequence[Value]) -> list[Value]:
    """32-bit numbers as words."""
    return [low | high << 32 for low, high in zip(halves[::2], [*halves[1::2], 0], strict=False)]


def _explain(programs: Sequence[Program], words: Sequence[int]) -> NoReturn:
    raise decode(programs[words[0] - 1], words[1:])
