"""From CUDA source to machine code. It needs the `cuda` or `cuda12` extra, but no GPU and no driver."""

from __future__ import annotations

import importlib
from functools import cache
from typing import Any

from lanewise.errors import BackendError, InternalError

INSTALL_FIX = 'run `pip install ".[cuda]"` in your clone of Lanewise, or `pip install ".[cuda12]"` for CUDA 12.'
CUDA_12_FIX = 'run `pip uninstall nvidia-cuda-nvrtc`, and then `pip install ".[cuda12]"` in your clone of Lanewise.'
"""CUDA 12's bindings may load NVRTC 13 where both are installed."""
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true", "-w")
_OLDEST = 12, 6
"""The assembler of 12.4 can give a tensor core's constant operand from a register that it never set."""
_VOLTA = 70
"""NVRTC 12 knows older GPUs. Their threads cannot wait for each other, and their kernels take few parameters."""


@cache
def _api() -> Any:
    try:
        api = importlib.import_module("cuda.bindings.nvrtc")
        api.nvrtcVersion()  # The first call loads the library.
    except (ImportError, OSError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise BackendError(f"NVRTC, which compiles CUDA code, cannot be loaded: {reason}", INSTALL_FIX) from None
    return api


def _checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status:
        raise InternalError(f"NVRTC failed with {status.name}.")
    return values[0] if len(values) == 1 else tuple(values)


def version() -> tuple[int, int]:
    major, minor = _checked(_api().nvrtcVersion())
    return major, minor


@cache
def architectures() -> list[int]:
    """Those that both NVRTC and the generated code allow."""
    return [each for each in _checked(_api().nvrtcGetSupportedArchs()) if each >= _VOLTA]


def require_support(architecture: int) -> None:
    if (found := version()) < _OLDEST:
        raise BackendError(
            f"NVRTC {found[0]}.{found[1]} is too old: it compiles some kernels wrongly.",
            f'run `pip install "nvidia-cuda-nvrtc-cu12>={_OLDEST[0]}.{_OLDEST[1]}"`.',
        )
    if architecture in architectures():
        return
    if architecture < _VOLTA:
        fix = f'use backend="cpu", or a GPU of sm_{min(architectures())} or later.'
    elif architecture < min(architectures()):
        fix = CUDA_12_FIX
    else:
        fix = f"upgrade nvidia-cuda-nvrtc{'-cu12' * (version()[0] == 12)}."
    major, minor = version()
    raise BackendError(f"With NVRTC {major}.{minor}, Lanewise cannot compile for a GPU of sm_{architecture}.", fix)


@cache
def identity() -> tuple[object, ...]:
    """All that shapes a cubin apart from its source and architecture, as part of a cache key.

    `version` leaves out the patch level. The comment that opens any PTX has it, and the build's number.
    """
    ptx = compile_ptx("", min(architectures()))
    return version(), [line for line in ptx.splitlines() if line.startswith("//")], OPTIONS


def compile_cubin(source: str, architecture: int) -> bytes:
    """Machine code for a compute capability such as 90."""
    return _compile(source, architecture, "CUBIN")


def assembler_report(source: str, architecture: int) -> str:
    """What ptxas says of the code: its registers, its spills, and any `wgmma` that it had to serialise."""
    return _compile(source, architecture, "ProgramLog", "--ptxas-options=-v").decode(errors="replace")


def compile_ptx(source: str, architecture: int) -> str:
    return _compile(source, architecture, "PTX").rstrip(b"\0").decode()


def _compile(source: str, architecture: int, product: str, *more: str) -> bytes:
    api = _api()
    require_support(architecture)
    name = "sm_90a" if architecture == 90 else f"sm_{architecture}"  # Only that has wgmma.
    options = [option.encode() for option in (f"--gpu-architecture={name}", *OPTIONS, *more)]
    program = _checked(api.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        (status,) = api.nvrtcCompileProgram(program, len(options), options)
        if not status:
            return _fetch(program, product)
        log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status == api.nvrtcResult.NVRTC_ERROR_BUILTIN_OPERATION_FAILURE:
            raise BackendError(f"NVRTC is not completely installed: {log}", INSTALL_FIX)
        raise InternalError(f"NVRTC refused generated code with {status.name}:\n{log}")
    finally:
        _checked(api.nvrtcDestroyProgram(program))


def _fetch(program: Any, product: str) -> bytes:
    api = _api()
    data = bytearray(_checked(getattr(api, f"nvrtcGet{product}Size")(program)))
    _checked(getattr(api, f"nvrtcGet{product}")(program, data))
    return bytes(data)
