"""From an operation to a call of its native code. One that needs Python, or another platform, gets a callback."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
import warnings
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from lanewise.backends.interface import HOST
from lanewise.errors import ArgumentError, PerformanceWarning
from lanewise.export.body import Interface
from lanewise.export.cuda import Gpu
from lanewise.export.statuses import NeedsPython
from lanewise.export.xla import Handler
from lanewise.graph.model.trace import Trace
from lanewise.interop.ahead import Ahead, on_host
from lanewise.interop.jax.values import abstract, carried
from lanewise.ir import DType, numerics
from lanewise.ir.types import u8
from lanewise.locks import new_lock
from lanewise.runtime import backends
from lanewise.runtime.arrays import NUMPY
from lanewise.runtime.call.arguments import Arguments, encode_scalar
from lanewise.runtime.plan.run import run
from lanewise.runtime.plan.steps import ArrayType, Compute, Fetch, Meaning, Plan, Region, Scalar, Step

_WORD = 1 << 64
_FIRST_SPARE_NUMBER = 1 << 24
"""Past any that a plan has."""


@dataclass(frozen=True)
class Operation:
    """Its operands are the call's arrays and the numbers that are `fetched`, in the call's order."""

    ahead: Ahead
    fetched: tuple[tuple[int, DType], ...]
    """The scalars that come as arrays with no axes, and the types of those."""
    backend: str | None

    @property
    def operands(self) -> list[int]:
        return sorted([*self.ahead.arguments.arrays, *dict(self.fetched)])

    @property
    def scalars(self) -> list[int]:
        return [k for k in self.ahead.scalars if k not in dict(self.fetched)]

    @property
    def results(self) -> list[jax.ShapeDtypeStruct]:
        return [abstract(x.node.shape, x.node.type.concrete) for x in self.ahead.outputs.values()]

    def __repr__(self) -> str:
        return self.ahead.name


class _Target(NamedTuple):
    name: str
    constants: list[Any]
    workspace_bytes: int


_targets: weakref.WeakKeyDictionary[Trace, dict[Any, _Target]] = weakref.WeakKeyDictionary()
_handlers: dict[tuple[str, str], Handler] = {}
"""XLA never forgets one."""
_registering = new_lock()


def lower(platform: str | None, *operands: Any, operation: Operation, bits: Sequence[int]) -> list[Any]:
    try:
        if platform is None or operation.backend not in (None, platform) or sys.platform != "linux":
            raise NeedsPython("native code serves only the cpu and cuda backends on Linux, each on its own device", "")
        known, key = _targets.setdefault(operation.ahead.trace, {}), (platform, operation.fetched)
        target = known.get(key) or known.setdefault(key, _registered(operation, platform))
    except NeedsPython as error:
        if operation.backend is None:
            message = f"JAX returns to Python at each call of `{operation.ahead.name}`, because {error.reason}."
            warnings.warn(message, PerformanceWarning, stacklevel=2)
        return list(jax.pure_callback(_Callback(operation, bits), operation.results, *operands))
    results = operation.results
    workspace = [abstract([target.workspace_bytes], u8)] * bool(target.workspace_bytes)
    words = np.array([*(word for each in bits for word in (each % _WORD, each // _WORD)), 0], np.uint64)
    native = jax.ffi.ffi_call(target.name, [*results, *workspace])
    return list(native(*operands, *target.constants, scalars=words))[: len(results)]


def _registered(operation: Operation, platform: str) -> _Target:
    ahead = operation.ahead
    owner: Any = backends.get(platform)
    device = HOST if platform == "cpu" else owner.current_device()
    plan = ahead.plan(owner.traits(device))
    constants = {k: on_host(view).reshape(-1).view(np.uint8) for k, view in plan.constants.items()}
    sizes, fetched, steps = dict[int, int](), dict(operation.fetched), list[Step]()
    for k in operation.operands:
        if k in fetched:
            sizes[_FIRST_SPARE_NUMBER + k] = fetched[k].itemsize
            steps += _fetching(ahead.arguments.names[k], k, fetched[k], ahead.scalars[k])
        else:
            sizes |= ahead.sizes([k])
    interface = Interface(sizes | {k: x.nbytes for k, x in constants.items()}, ahead.regions(plan), {})
    gpu = None if platform == "cpu" else Gpu(*owner.compiles_for(device))
    handler = Handler(replace(plan, steps=[*steps, *plan.steps]), interface, operation.scalars, gpu, _ffi_version())
    # By content, since JAX's cache on disk knows a handler only by its name.
    name = f"lanewise_{re.sub('[^A-Za-z0-9]+', '_', ahead.name)[:40]}_{handler.key[:32]}"
    with _registering:
        if (name, platform) not in _handlers:
            capsule = jax.ffi.pycapsule(ctypes.CFUNCTYPE(None)(handler.load()))
            jax.ffi.register_ffi_target(name, capsule, "cpu" if gpu is None else "CUDA")
            _handlers[name, platform] = handler
    return _Target(name, list(constants.values()), handler.workspace_bytes)


def _fetching(name: str, number: int, given: DType, due: DType) -> list[Step]:
    def fitted(value: Any) -> Any:
        if due.is_integer and not due.min <= value <= due.max:
            raise ArgumentError(f"`{name}` is out of the range of {due}.", "pass a number that fits.")
        return value

    def on_bits(bits: int) -> int:
        return encode_scalar(name, numerics.decode(bits, given), due)

    fetch = Fetch([Region(_FIRST_SPARE_NUMBER + number, 0, ArrayType(given, (), ()))], number)
    return [fetch, Compute(on_bits, [Scalar(number)], number, Meaning(fitted, None, None, [given], due))]


@functools.cache
def _ffi_version() -> tuple[int, int]:
    """XLA accepts a handler only if that names a version near its own."""
    with open(os.path.join(jax.ffi.include_dir(), "xla", "ffi", "api", "c_api.h"), encoding="utf-8") as file:
        found = dict(re.findall(r"#define XLA_FFI_API_(MAJOR|MINOR) (\d+)", file.read()))
    if found.get("MAJOR") != "0":
        raise NeedsPython("this JAX has an FFI that Lanewise does not know", "")
    return 0, int(found["MINOR"])


class _Callback:
    """It runs the same trace, on NumPy arrays."""

    def __init__(self, operation: Operation, bits: Sequence[int]) -> None:
        self._operation, self._bits = operation, dict(zip(operation.scalars, bits, strict=True))
        self._backend = backends.get("cpu" if operation.backend in (None, "cuda", "webgpu") else operation.backend)
        self._plan: Plan = operation.ahead.plan(self._backend.traits(HOST))
        self._functions = [each() for each in operation.ahead.trace.graph.borrowed]

    def __call__(self, *operands: Any) -> list[Any]:
        ahead, arguments = self._operation.ahead, Arguments()
        given = dict(zip(self._operation.operands, map(np.asarray, operands), strict=True))
        for k, name in enumerate(ahead.arguments.names):
            if k not in ahead.scalars:
                view = ahead.arguments.view(k)  # A copy is aligned, and the function's steps may keep it.
                arguments.add_array(name, given[k].flatten().view(view.dtype.numpy).reshape(view.shape), NUMPY)
            else:
                arguments.names.append(name)
                arguments.values.append(
                    encode_scalar(name, given[k].item(), ahead.scalars[k]) if k in given else self._bits[k]
                )
        results = zip(run(self._plan, arguments, self._backend)[0], ahead.outputs.values(), strict=True)
        return [carried(np.asarray(array), x.node.type.concrete) for array, x in results]
