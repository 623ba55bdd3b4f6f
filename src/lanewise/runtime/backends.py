"""Finding a backend by name, or by where the arrays live."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import cast

from lanewise import options
from lanewise.analysis.facts import Facts
from lanewise.backends.interface import Backend, Device, DeviceBackend, Traits
from lanewise.errors import ArgumentError, BackendError
from lanewise.ir import Program
from lanewise.locks import new_lock
from lanewise.runtime.collector import collector_paused
from lanewise.validate import check

NAMES = ("cpu", "cuda", "webgpu", "reference", "debug")
"""Each is a package in `lanewise.backends`."""
SOURCE_TARGETS = {"cuda": "cuda", "llvm": "cpu", "wgsl": "webgpu"}

_opened: dict[str, Backend] = {}
_opening = new_lock()
_lost_in_fork: set[str] = set()
"""The device backends that a parent process opened. This one cannot use them, so it has queued nothing there."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        after_in_child=lambda: _lost_in_fork.update(name for name, each in _opened.items() if each.memory != "cpu")
    )


def get(name: str) -> Backend:
    if not isinstance(name, str) or name not in NAMES:
        raise ArgumentError(f"There is no backend called {name!r}.", f"use one of {', '.join(NAMES)}.")
    if name not in _opened:
        with _opening:
            if name not in _opened:
                _opened[name] = importlib.import_module(f"lanewise.backends.{name}").open()
    return _opened[name]


def owner_of(device: Device) -> DeviceBackend:
    return cast(DeviceBackend, get(device.kind))


def synchronize() -> None:
    """Wait for the work queued on each backend's current device. Reading a result waits by itself.

    >>> y = ops.relu(lw.asarray([-1.0, 2.0]))
    >>> lw.synchronize()  # As before stopping a timer.
    >>> y.tolist()
    [0.0, 2.0]
    """
    for name, backend in list(_opened.items()):
        if backend.memory != "cpu" and name not in _lost_in_fork:
            owner = owner_of(Device(backend.memory))
            owner.synchronize(owner.current_device())


def choose(device: Device, requested: str | None) -> Backend:
    """The backend for arrays on `device`. Only host arrays can be sent elsewhere."""
    if device.kind == "cpu":
        return get((options.backend() or "cpu") if requested is None else requested)
    backend = get(device.kind if requested is None else requested)
    if backend.memory != device.kind:
        raise ArgumentError(
            f"The arrays are on {device}, which the {backend.name} backend cannot reach.",
            "leave out `backend=`, or copy the arrays to the host first.",
        )
    return backend


def traits_of(backend: Backend, device: Device) -> Traits:
    """The traits of the device that would run work on arrays that are on `device`."""
    is_staged = backend.memory != device.kind
    return backend.traits(cast(DeviceBackend, backend).current_device() if is_staged else device)


def backends() -> list[str]:
    """The names of the backends that this process can use.

    >>> "cpu" in lw.backends()
    True
    """
    usable = []
    for name in NAMES:
        try:
            get(name)
        except BackendError:
            continue
        usable.append(name)
    return [name for name in usable if name not in _lost_in_fork]


@collector_paused()
def emit(program: Program, target: str) -> str:
    """A program's source text for "cuda", "llvm" or "wgsl", as compiled for separate, dense, aligned arrays.

    It needs no GPU.

    >>> "__global__" in lw.emit(lw.Builder("nothing").finish(), "cuda")
    True
    """
    if not isinstance(target, str) or target not in SOURCE_TARGETS:
        raise ArgumentError(f"There is no target called {target!r}.", f"use one of {', '.join(SOURCE_TARGETS)}.")
    validated = check(program)
    write: Callable[..., str] = importlib.import_module(f"lanewise.backends.{SOURCE_TARGETS[target]}").emit
    return write(validated, Facts.typical(program))
