"""A checked program, its compiled variants, and one launch of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from lanewise.analysis.facts import SMALL_LIMIT, Facts
from lanewise.backends import layout
from lanewise.backends.interface import Argument, Backend, Device, Executable, Grid, Repeatable, View
from lanewise.backends.patterns import NativeMaker
from lanewise.backends.script import Script
from lanewise.errors import ArgumentError
from lanewise.ir import Buffer, Program, cooperates, walk
from lanewise.ir.instructions import UPDATES
from lanewise.ir.nodes import Bounds
from lanewise.lang.captures import Captures
from lanewise.locks import cached_property, new_lock
from lanewise.runtime import backends, staging
from lanewise.runtime.arrays.host import Converted
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.collector import collector_paused
from lanewise.runtime.kernels.launch_rules import LaunchRules
from lanewise.runtime.plan.streams import in_order, writing_in_order
from lanewise.validate import check


def require_writable(view: View, name: str) -> None:
    if isinstance(view.owner, Converted):
        raise ArgumentError(
            f"`{name}` is written, but it is {view.owner.reason}, so it cannot be written in place.",
            "pass an aligned array in the machine's byte order, and copy from that.",
        )
    if not view.writable:
        raise ArgumentError(
            f"`{name}` is written, but it is read-only.",
            "pass a writable array, such as a copy or one from `lw.empty`. A JAX array never is.",
        )
    if layout.overlaps_itself(view):
        raise ArgumentError(
            f"`{name}` is written, but its elements share memory, as a broadcast view's do.",
            "pass an array whose elements are separate, such as a copy.",
        )


class Launched(NamedTuple):
    """A launch that was made on the caller's own memory, and can be repeated. It keeps no array alive."""

    executable: Repeatable
    values: Sequence[Argument]
    grid: Grid

    def write(self, script: Script, words: Sequence[str], stream: str) -> None:
        self.executable.write_launch(script, self.values, self.grid, words, stream)

    def native_maker(self) -> NativeMaker | None:
        find = getattr(self.executable, "native_maker", None)
        return find(self.values, self.grid) if find else None


def write_marks(script: Script, arguments: Arguments, arrays: Sequence[str], written: Iterable[int]) -> None:
    """Write the calls of `mark_written`. `written` are positions in `arguments.arrays`."""
    for k in written:
        if (library := arguments.arrays[k][0]).quick_mark:
            script.names |= library.quick_names()
            script.add(library.quick_mark.format(arrays[k]))


class Specialization:
    """A program for one set of argument types. It is compiled anew for each backend and set of facts."""

    def __init__(
        self, program: Program, captures: Captures | None = None, bounds: Bounds = "checked", most_registers: int = 0
    ) -> None:
        self.program, self.validated = program, check(replace(program, bounds=bounds, most_registers=most_registers))
        self.captures = captures or Captures()
        self.cooperates = cooperates(program)
        self._has_updates = any(instr.op in UPDATES for instr in walk(program.body))
        self._positions = [k for k, param in enumerate(program.params) if isinstance(param, Buffer)]
        self._written = [k for k, buffer in enumerate(program.buffers) if buffer.access != "read"]
        self._executables: dict[tuple[Backend, Device, Facts], Executable] = {}
        self._compiling = new_lock()

    @cached_property
    def rules(self) -> LaunchRules:
        return LaunchRules(self.program)

    @property
    def written(self) -> list[int]:
        """The positions of the parameters that are written."""
        return [self._positions[k] for k in self._written]

    def launch(self, arguments: Arguments, grid: Grid, backend_name: str | None) -> Launched | None:
        """Check the arrays that are written, and run. The result is for `write_replay`, if there can be one."""
        backend = backends.choose(arguments.device, backend_name)
        for k in self._written:
            position = self._positions[k]
            require_writable(arguments.values[position], self.program.params[position].name)  # type: ignore[arg-type]
        with in_order(arguments):
            launched = self.run(arguments.values, grid, backend, arguments.device, arguments.stream)
        for k in self._written:
            library, array = arguments.arrays[k]
            library.mark_written(array)
        return launched

    def write_replay(
        self, launched: Launched, arguments: Arguments, script: Script, words: list[str], arrays: list[str]
    ) -> None:
        with writing_in_order(script, arguments) as stream:
            launched.write(script, words, stream)
        write_marks(script, arguments, arrays, self._written)

    def run(
        self, values: Sequence[Argument], grid: Grid, backend: Backend, device: Device, stream: int
    ) -> Launched | None:
        """Run on arguments that are known to be good. Host arrays go to the backend's device and back."""
        if 0 in grid:
            return None
        views: list[View] = [values[k] for k in self._positions]  # type: ignore[misc]
        if backend.memory == device.kind:
            return self._run_in_place(values, views, grid, backend, device, stream)
        owner = backends.owner_of(Device(backend.memory))
        device = owner.current_device()
        copies = staging.upload_all(views, owner, device)
        self._run_in_place(values, copies, grid, backend, device, 0)
        for k in self._written:
            staging.download(copies[k], views[k], owner)
        if not self._written:
            owner.finish(0, device)  # A call on host arrays raises its own errors.
        return None

    def _run_in_place(
        self,
        values: Sequence[Argument],
        views: list[View],
        grid: Grid,
        backend: Backend,
        device: Device,
        stream: int,
    ) -> Launched | None:
        values, layouts, small = list(values), [], max(grid) < SMALL_LIMIT
        for position, view in zip(self._positions, views, strict=True):
            values[position], described, is_small = layout.describe(view)
            layouts.append(described)
            small = small and is_small
        facts = Facts(tuple(layouts), self._are_disjoint(views), small)
        if self._has_updates:  # No other program is worth compiling again for this.
            facts = facts._replace(grid_axes=tuple(axis for axis in range(3) if grid[axis] > 1))
        key = backend, device, facts
        if key not in self._executables:
            with self._compiling, collector_paused():
                if key not in self._executables:
                    self._executables[key] = backend.compile(self.validated, facts, device)
        executable = self._executables[key]
        executable.launch(values, grid, stream)
        if not hasattr(executable, "write_launch"):
            return None
        for position, view in zip(self._positions, views, strict=True):
            strides = cast(View, values[position]).strides
            values[position] = View(view.address, view.dtype, view.shape, strides, device, False, None)
        return Launched(cast(Repeatable, executable), values, grid)

    def _are_disjoint(self, views: list[View]) -> bool:
        spans = list(map(layout.span, views))
        return not any(
            other != k and low < spans[k][1] and spans[k][0] < high
            for k in self._written
            for other, (low, high) in enumerate(spans)
        )
