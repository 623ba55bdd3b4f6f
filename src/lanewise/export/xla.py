"""A plan as a handler of XLA's FFI, loaded into this process. The layouts are those of jaxlib's `xla/ffi/api/c_api.h`.

A call has the plan's arrays as operands, and one attribute: an array with two words for each scalar. On a GPU, one
more result has the temporary arrays, since XLA holds most of the memory there.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from lanewise import cache
from lanewise.backends import stored
from lanewise.backends.cpu import jit
from lanewise.backends.cpu.writer import I64
from lanewise.errors import Error
from lanewise.export.bits import Bits
from lanewise.export.body import Body, Interface
from lanewise.export.code import Code, Module, Value, Variable
from lanewise.export.cpu import LoadedCpu, state_address
from lanewise.export.cuda import Cuda, Gpu
from lanewise.export.statuses import MESSAGES, Status
from lanewise.export.threads import STATE
from lanewise.runtime.plan.steps import Plan

# Each is the number of a word in its struct.
_FRAME_EXTENSION, _FRAME_API, _FRAME_CONTEXT, _FRAME_OPERANDS, _FRAME_RESULTS, _FRAME_ATTRIBUTES = 1, 2, 3, 9, 14, 20
_EXTENSION_TYPE, _EXTENSION_METADATA, _BUFFER_DATA, _ARRAY_DATA = 1, 3, 3, 2
_API_ERROR_CREATE, _API_STREAM_GET = 6, 10
_IS_METADATA, _VERSION_BYTES = 1, 24
_CODES = {Status.OUT_OF_BOUNDS: 11, Status.OUT_OF_MEMORY: 8, Status.DRIVER_ERROR: 13, Status.UNSUPPORTED_PROCESSOR: 13}
_INVALID_ARGUMENT = 3
_MESSAGE_BYTES = 4096
_Explainer = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)


class Handler:
    """`version` is that of the FFI. Its `key` is equal for handlers that do the same, in any process."""

    def __init__(
        self, plan: Plan, interface: Interface, scalars: Sequence[int], gpu: Gpu | None, version: tuple[int, int]
    ) -> None:
        self._target = jit.current_target()
        module = Module(self._target.architecture, explains=True)
        self._machine = LoadedCpu(module, self._target) if gpu is None else Cuda(module, gpu)
        body = Body(plan, interface, self._machine)
        self.workspace_bytes = 0 if gpu is None else body.temporary_bytes
        code = Code(module)
        table, words, stream, workspace, code.message = code.parameters(5)
        numbers = {number: Bits(code.get(words, 2 * k), code.get(words, 2 * k + 1)) for k, number in enumerate(scalars)}
        body.write(code, table, numbers, stream, workspace if self.workspace_bytes else None)
        code.define(".run", code.status.value)
        results = len(interface.results) + bool(self.workspace_bytes)
        _write_entry(Code(module), len(interface.arrays), results, gpu is not None, version)
        self._text, self._failures = module.text(), module.failures
        self.key = cache.key_of(self._text, self._machine.identity)

    def load(self) -> int:
        """The handler's address, which is good for as long as this object lives."""

        def build() -> cache.Entry:
            return cache.Entry(None, jit.compile_object(self._text, self._target))

        entry = stored.load_or_build(build, "handler", jit.identity(self._target), self._text)
        library = jit.Library(entry.data, {STATE: state_address()})
        self._explainer = _Explainer(self._explain)
        ctypes.c_void_p.from_address(library.address("explain")).value = ctypes.cast(
            self._explainer, ctypes.c_void_p
        ).value
        if isinstance(self._machine, LoadedCpu):
            addresses = self._machine.addresses
            (ctypes.c_int64 * len(addresses)).from_address(library.address("kernels"))[:] = [*addresses]
        address, self._text = library.address("handle"), ""
        library.keep_forever()
        return address

    def _explain(self, number: int, words: int, message: int) -> int:
        """Word the error of a call that has failed. No other call comes back to Python."""
        explain, count = self._failures[number]
        try:
            explain(list((ctypes.c_int64 * count).from_address(words)) if count else [])
        except Exception as error:
            kind = next(each for each in type(error).__mro__ if each.__name__[0] != "_").__name__
            text = f"{'lw.' * isinstance(error, Error)}{kind}: {error}".encode(errors="replace")[: _MESSAGE_BYTES - 1]
            text = text.decode(errors="ignore").encode() + b"\0"
            ctypes.memmove(message, text, len(text))
        return 0


def _write_entry(code: Code, operands: int, results: int, has_stream: bool, version: tuple[int, int]) -> None:
    (frame,), error = code.parameters(1), Variable(code)
    with code.if_(extension := code.get(frame, _FRAME_EXTENSION)):
        with code.if_(code.get(extension + 8 * _EXTENSION_TYPE, 0, 4) == _IS_METADATA):
            metadata = code.get(extension, _EXTENSION_METADATA)
            code.fill(metadata + 8, [_VERSION_BYTES, 0, version[0] | version[1] << 32])
            code.put(metadata + 8 + _VERSION_BYTES, 0, 0, 4)  # It has no traits.
            code.jump("leave")
    api, table = code.get(frame, _FRAME_API), code.record([0] * (operands + results + 1))
    for place, first, count in (_FRAME_OPERANDS, 0, operands), (_FRAME_RESULTS, operands, results):
        with code.each(count) as k:
            code.put(table, first + k, code.get(code.get(code.get(frame, place), k), _BUFFER_DATA))
    stream: Value = 0
    if has_stream:
        request = code.record([32, 0, code.get(frame, _FRAME_CONTEXT), 0])
        error.value = code.invoke(code.get(api, _API_STREAM_GET), request)
        code.go_unless(error.value == 0, "leave")
        stream = code.get(request, 3)
    words = code.get(code.get(code.get(frame, _FRAME_ATTRIBUTES)), _ARRAY_DATA)
    code.put(message := code.room(_MESSAGE_BYTES // 8), 0, 0)
    status = code.invoke("@.run", table, words, stream, code.get(table, operands + max(results - 1, 0)), message)
    with code.if_(status):
        text: Value = message
        kind: Value = _INVALID_ARGUMENT
        for each, about in MESSAGES.items():
            is_plain = (status == each) & (code.get(message, 0, 1) == 0)
            text = code.choose(is_plain, code.string(f"A function of Lanewise failed: {about}."), text)
            kind = code.choose(status == each, _CODES.get(each, _INVALID_ARGUMENT), kind)
        error.value = code.invoke(code.get(api, _API_ERROR_CREATE), code.record([28, 0, text, kind]))
    code.begin("leave")
    code.define("handle", error.value, I64, linkage="")
