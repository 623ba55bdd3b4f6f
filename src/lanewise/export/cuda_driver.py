"""The CUDA driver from native code. It is opened at the first call, so a program links without it."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from lanewise.backends.cpu.writer import I32
from lanewise.errors import BackendError
from lanewise.export.code import Code, Module, Value, Variable, Word
from lanewise.export.statuses import Status

FUNCTIONS = """
    cuInit cuCtxGetCurrent cuCtxGetDevice cuCtxGetId cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuDeviceGet
    cuDevicePrimaryCtxRetain cuStreamGetCtx cuStreamCreate cuStreamDestroy_v2 cuStreamIsCapturing cuStreamSynchronize
    cuThreadExchangeStreamCaptureMode cuModuleLoadData cuModuleGetFunction cuFuncSetAttribute cuLaunchKernelEx
    cuTensorMapEncodeTiled cuMemAlloc_v2 cuMemAllocAsync cuMemAllocFromPoolAsync cuMemFreeAsync cuMemPoolCreate
    cuMemPoolSetAttribute cuMemHostAlloc cuMemHostGetDevicePointer_v2 cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2
    cuMemcpyDtoDAsync_v2
""".split()
"""By the names under which the library has them. To these, stream 0 is the default stream of the whole process."""
_STATUSES = {2: Status.OUT_OF_MEMORY, 209: Status.UNSUPPORTED_PROCESSOR}
"""For CUDA_ERROR_OUT_OF_MEMORY and CUDA_ERROR_NO_BINARY_FOR_GPU."""
_RTLD_NOW, _RELAXED = 2, 2


def write_loader(module: Module) -> None:
    """Define `@.open_driver`, which fills `@.driver` and says whether it could. The last word tells that it has."""
    code = Code(module)
    table = code.address_of(module.zeros(".driver", len(FUNCTIONS) + 1))
    is_open = table + 8 * len(FUNCTIONS)
    code.go_unless(code.peek(is_open) == 0, "leave")
    code.go_unless(library := code.external("dlopen", code.string("libcuda.so.1"), _RTLD_NOW), "leave")
    name = Variable(code)
    name.value = code.string("\0".join(FUNCTIONS))
    with code.each(len(FUNCTIONS)) as k:
        code.go_unless(address := code.external("dlsym", library, name.value), "leave")
        code.publish(table + 8 * k, address)
        name.value += code.external("strlen", name.value) + 1
    code.publish(is_open, code.invoke(code.get(table, FUNCTIONS.index("cuInit")), 0, result=I32) == 0)
    code.begin("leave")
    code.define(".open_driver", code.peek(is_open))


class Driver:
    def __init__(self, code: Code) -> None:
        self._code, self._answer, self._error = code, code.room(1), code.room(1)

    def attempt(self, name: str, *args: Value) -> Word:
        """Call one of the driver's functions, and give its error code."""
        code = self._code
        return code.invoke(code.peek(code.address_of("@.driver") + 8 * FUNCTIONS.index(name)), *args, result=I32)

    def report(self, name: str, error: Value) -> None:
        status: Value = Status.DRIVER_ERROR
        for number, own in _STATUSES.items():
            status = self._code.choose(error == number, own, status)
        self._code.report(status, functools.partial(_explain, name), self._code.fill(self._error, [error]), 1)

    def call(self, name: str, *args: Value, otherwise: str = "leave") -> None:
        with self._code.if_(error := self.attempt(name, *args)):
            self.report(name, error)
            self._code.jump(otherwise)

    def ask(self, name: str, *args: Value | None, otherwise: str = "leave") -> Word:
        """A call that leaves its answer at an address, which is the argument None, or else the first."""
        given = args if any(x is None for x in args) else (None, *args)
        self._code.put(self._answer, 0, 0)
        self.call(name, *(self._answer if x is None else x for x in given), otherwise=otherwise)
        return self._code.get(self._answer)

    @contextmanager
    def beside_capture(self) -> Iterator[str]:
        """For work on no stream, which must not spoil a graph that is being captured. Failures go to the label."""
        code, end = self._code, self._code.fresh("restore")
        self.call("cuThreadExchangeStreamCaptureMode", mode := code.record([_RELAXED]))
        yield end
        code.begin(end)
        self.attempt("cuThreadExchangeStreamCaptureMode", mode)


def _explain(name: str, words: Sequence[int]) -> NoReturn:
    raise BackendError(f"CUDA's {name} failed with error {words[0]}.", "look that number up in the list of CUresult.")
