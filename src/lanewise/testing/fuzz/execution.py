"""Runs a case on backends, and compares its error and all of its memory with the interpreter's.

It goes through the backends' own interface, so that a GPU sees the same alignment and margins as the host.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from lanewise.analysis.facts import Facts
from lanewise.backends import layout
from lanewise.backends.cpu import codegen, jit
from lanewise.backends.cpu.target import NAMED
from lanewise.backends.cuda import geometry, nvrtc
from lanewise.backends.cuda.generate import generate
from lanewise.backends.cuda.target import Target
from lanewise.backends.interface import HOST, Argument, Device, Grid, View
from lanewise.errors import ArgumentError, BoundsError, CompileError, Error
from lanewise.ir.nodes import has_tiles
from lanewise.ir.numerics import Values
from lanewise.ops.catalog.oracles import identical
from lanewise.passes.coarsen import Coarsening
from lanewise.runtime import backends
from lanewise.testing.fuzz import owners
from lanewise.testing.fuzz.cases import Array, Case
from lanewise.testing.fuzz.dialects import COMPILE_ONLY, OWNERS
from lanewise.validate import Validated, check

_ALIGNMENT = 64
_ERRORS = (BoundsError, ArgumentError)
_TILE_ARCHITECTURES = (90, 86, 75)
"""Each has its own code for tiles."""


class DeviceLost(Exception):
    """A failure after which this process can run nothing more on the GPU, and so cannot shrink it."""


class _Result(NamedTuple):
    memories: dict[Array, Values]
    error: Error | None


def disagreement(case: Case, names: Sequence[str], seen: set[str] | None = None) -> str | None:
    """What the first of these backends gets wrong, if any does. `seen` gains notes on the paths taken."""
    name, seen = "the validator", set() if seen is None else seen
    try:
        program = check(case.program)
        name, expected = "reference", _Result({}, None)
        if set(names) - set(COMPILE_ONLY):
            expected = _run(case, program, name, seen)
        if expected.error and not case.may_raise:
            return f"reference raised, and no instruction can fail:\n{expected.error}"
        for name in names:
            if name in COMPILE_ONLY:
                _compile(case, program, name, seen)
                continue
            with _unless_refused(name, seen):
                if difference := _difference(case, _run(case, program, name, seen), expected):
                    return f"{name} differs from the reference: {difference}"
    except Exception:
        problem = f"{name} failed:\n{traceback.format_exc()}"
        if name == "cuda" and not _gpu_answers():
            raise DeviceLost(problem) from None
        return problem
    return None


def _gpu_answers() -> bool:
    try:
        owner = backends.owner_of(Device("cuda"))
        owner.finish(0, owner.current_device())
    except Exception:
        return False
    return True


@contextmanager
def _unless_refused(name: str, seen: set[str]) -> Iterator[None]:
    """A device may have too little shared memory for a valid program's tiles."""
    try:
        yield
    except CompileError as error:
        if any(each.code != "too-much-memory" for each in error.diagnostics):
            raise
        seen.add(f"too much memory for {name}")


def _arrays(case: Case) -> list[Array]:
    return [argument for argument in case.arguments if isinstance(argument, Array)]


def _aligned_copy(memory: Values) -> Values:
    space = np.empty(memory.nbytes + _ALIGNMENT, np.uint8)
    copy = space[-space.ctypes.data % _ALIGNMENT :][: memory.nbytes].view(memory.dtype)
    copy[:] = memory
    return copy


def _bind(case: Case, addresses: dict[Array, int], device: Device) -> tuple[list[Argument], Facts]:
    arguments: list[Argument] = []
    layouts = []
    for given in case.arguments:
        if isinstance(given, Array):
            address = addresses[given] + given.start * given.dtype.itemsize
            original = View(address, given.dtype, given.shape, given.strides, device, True, None)
            view, known, _ = layout.describe(original)
            if has_tiles(case.program):
                known = layout.for_tiles(known, original)
            arguments.append(view)
            layouts.append(known._replace(huge=case.as_if_large and known.contiguous and device == HOST))
        else:
            arguments.append(int(given.view(f"u{given.itemsize}")[0]))
    facts = Facts(tuple(layouts), disjoint=len(addresses) == len(layouts), small=not case.as_if_large)
    return arguments, facts._replace(grid_axes=tuple(axis for axis, size in enumerate(case.grid) if size > 1))


def _compile(case: Case, program: Validated, name: str, seen: set[str]) -> None:
    _, facts = _bind(case, dict.fromkeys(_arrays(case), 0), HOST if name == "aarch64" else Device("cuda"))
    if name == "aarch64":
        jit.compile_object(codegen.generate(program, facts, NAMED["generic"])[0], NAMED["generic"])
        return
    for target in map(Target.of, _TILE_ARCHITECTURES if has_tiles(case.program) else (90,)):
        with _unless_refused(f"sm_{target.architecture}", seen):
            source = generate(program, facts, target)
            assert source.shared_bytes <= target.shared_bytes, f"{source.shared_bytes:,} shared bytes for {target}"
            nvrtc.compile_cubin(source.text, target.architecture)


def _run(case: Case, program: Validated, name: str, seen: set[str]) -> _Result:
    backend = backends.get("debug" if name == OWNERS else name)
    memories = {array: _aligned_copy(array.memory) for array in _arrays(case)}
    if backend.memory == "cpu":
        arguments, facts = _bind(case, {array: memory.ctypes.data for array, memory in memories.items()}, HOST)
        is_audit = name == OWNERS
        executable = (
            owners.audited(program.program, facts, case.grid) if is_audit else backend.compile(program, facts, HOST)
        )
        return _Result(memories, _raised(lambda: executable.launch(arguments, case.grid, 0), seen))
    owner = backends.owner_of(Device(backend.memory))
    device = owner.current_device()
    copies = {array: owner.allocate(memory.nbytes, device, 0) for array, memory in memories.items()}
    for array, memory in memories.items():
        owner.upload(copies[array].address, memory.ctypes.data, memory.nbytes, device, 0)
    arguments, facts = _bind(case, {array: copy.address for array, copy in copies.items()}, device)

    def launch_and_wait() -> None:
        executable.launch(arguments, case.grid, 0)
        owner.finish(0, device)

    with _crowding(case.as_if_crowded, seen):
        executable = backend.compile(program, facts, device)
        error = _raised(launch_and_wait, seen)
    for array, memory in memories.items():
        owner.download(memory.ctypes.data, copies[array].address, memory.nbytes, device, 0)
    return _Result(memories, error)


def _raised(launch: Callable[[], None], seen: set[str]) -> Error | None:
    try:
        launch()
    except _ERRORS as error:
        seen.update(f"raises {kind.__name__}" for kind in _ERRORS if isinstance(error, kind))
        return error
    return None


@contextmanager
def _crowding(crowded: bool, seen: set[str]) -> Iterator[None]:
    """CUDA coarsens only a grid that fills the GPU, and any grid fills one with no multiprocessors."""
    choose = geometry.of_invocations

    def of_invocations(grid: Grid, coarsening: Coarsening, units: int, *rest: Any) -> geometry.Geometry:
        chosen = choose(grid, coarsening, 0 if crowded else units, *rest)
        if chosen.coarse:
            seen.add("coarsened launch")
        return chosen

    with mock.patch.object(geometry, "of_invocations", of_invocations):
        yield


def _difference(case: Case, got: _Result, expected: _Result) -> str | None:
    if any(isinstance(got.error, kind) != isinstance(expected.error, kind) for kind in _ERRORS):
        found, wanted = (f"{type(error).__name__}: {error}" if error else "nothing" for _, error in (got, expected))
        return f"it raises {found}\nand should raise {wanted}"
    if expected.error:
        # What an error leaves in the arrays that are written is unspecified. All other memory must be as it was.
        expected = _Result({array: array.memory.copy() for array in _arrays(case)}, None)
        for buffer, array in zip(case.program.buffers, _arrays(case), strict=True):
            if buffer.access != "read":
                expected.memories[array][array.offsets()] = got.memories[array][array.offsets()]
    return _memory_difference(case, got.memories, expected.memories)


def _memory_difference(case: Case, got: dict[Array, Values], expected: dict[Array, Values]) -> str | None:
    for buffer, array in zip(case.program.buffers, _arrays(case), strict=True):
        if got[array].tobytes() == expected[array].tobytes():
            continue
        found, wanted = (memory[array].view(array.dtype.numpy) for memory in (got, expected))
        if not array.dtype.is_float:
            # As bytes, a bool that is neither 0 nor 1 shows.
            found, wanted = (each.view(np.uint8) if each.dtype == bool else each for each in (found, wanted))
        with np.errstate(all="ignore"):
            wrong = np.flatnonzero(~identical(found, wanted))
        if len(wrong):
            first, places = wrong[0], np.argwhere(array.offsets() == wrong[0])
            where = f"{buffer.name}{places[0].tolist()}" if len(places) else f"element {first} around {buffer.name}"
            return f"{where} is {found[first]}, and should be {wanted[first]} ({len(wrong)} are wrong)."
    return None
