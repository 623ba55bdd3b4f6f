"""A checked program, its compiled variants, and one launch of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from lanewise.analysis.facts import SMALL_LIMIT, Facts
from lanewise.backends import layout
from lanewise.backends.interface import Argument, Backend, Device, Executable, Grid, InRounds, Repeatable, View
from lanewise.backends.script import Script
from lanewise.errors import ArgumentError
from lanewise.ir import Buffer, Instr, Program, cooperates, walk
from lanewise.ir.instructions import ATOMICS, UPDATES
from lanewise.ir.nodes import Bounds, has_tiles
from lanewise.ir.rewrite import Rewriter
from lanewise.lang.captures import Captures
from lanewise.locks import cached_property, new_lock
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.collector import collector_paused
from lanewise.runtime.kernels.complex_arguments import ComplexScalars, as_reals, split_words
from lanewise.runtime.kernels.launch_rules import LaunchRules
from lanewise.validate import check


class Launched(NamedTuple):
    """A launch that was made on the caller's own memory, and can be repeated. It keeps no array alive."""

    executable: Repeatable
    values: Sequence[Argument]
    grid: Grid
    complex_scalars: ComplexScalars = ()

    def write(self, script: Script, words: Sequence[str], stream: str) -> None:
        words = split_words(words, self.complex_scalars)
        self.executable.write_launch(script, self.values, self.grid, words, stream)

    def write_in_round(self, script: Script, words: Sequence[str], launches: str) -> None:
        words = split_words(words, self.complex_scalars)
        cast(InRounds, self.executable).write_in_round(script, self.values, self.grid, words, launches)


class _Silencing(Rewriter):
    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr | None:
        return None if instr.op == "print" else self.copy(instr, args)


class Specialization:
    """A program for one set of argument types. It is compiled anew for each backend and set of facts."""

    def __init__(
        self, program: Program, captures: Captures | None = None, bounds: Bounds = "checked", most_registers: int = 0
    ) -> None:
        self.program, self.validated = program, check(replace(program, bounds=bounds, most_registers=most_registers))
        self.captures = captures or Captures()
        self.complex_scalars: ComplexScalars = ()
        self.compile_again: Callable[[], Program] | None = None
        """For differentiation, which needs the marks that `program` was made without."""
        self.cooperates = cooperates(program)
        self._has_updates = any(instr.op in UPDATES for instr in walk(program.body))
        self.has_user_atomics = bounds == "checked" and any(x.op in ATOMICS | UPDATES for x in walk(program.body))
        self._has_tiles = has_tiles(program)
        self._positions = [k for k, param in enumerate(program.params) if isinstance(param, Buffer)]
        self._written = [k for k, buffer in enumerate(program.buffers) if buffer.access != "read"]
        self._executables: dict[tuple[Backend, Device, Facts], Executable] = {}
        self._compiling = new_lock()

    @cached_property
    def rules(self) -> LaunchRules:
        return LaunchRules(self.program)

    @cached_property
    def silent(self) -> Specialization:
        """The same kernel without its prints."""
        made = Specialization(_Silencing(self.program).run(), self.captures)
        made.complex_scalars = self.complex_scalars
        return made

    @property
    def written(self) -> list[int]:
        """The positions of the parameters that are written."""
        return [self._positions[k] for k in self._written]

    @property
    def is_new(self) -> bool:
        """Whether it has no machine code yet."""
        return not self._executables

    def run(
        self,
        values: Sequence[Argument],
        grid: Grid,
        backend: Backend,
        device: Device,
        stream: int,
        private: bool = False,
    ) -> Launched | None:
        """Launch on arguments that are known to be good. The result is for a replay, if there can be one."""
        return self._made_ready(values, grid, backend, device, private, stream)

    def prepare(
        self, values: Sequence[Argument], grid: Grid, backend: Backend, device: Device, private: bool
    ) -> Launched | None:
        """`run` without the launch."""
        return self._made_ready(values, grid, backend, device, private, None)

    def _made_ready(
        self,
        values: Sequence[Argument],
        grid: Grid,
        backend: Backend,
        device: Device,
        private: bool,
        stream: int | None,
    ) -> Launched | None:
        values, facts = self.describe(values, grid)
        executable = self.compile(backend, device, facts._replace(private=private and self.has_user_atomics))
        if stream is not None:
            executable.launch(values, grid, stream)
        if not hasattr(executable, "write_launch"):
            return None
        for position in self._positions:
            values[position] = replace(cast(View, values[position]), owner=None)
        return Launched(cast(Repeatable, executable), values, grid, self.complex_scalars)

    def describe(self, values: Sequence[Argument], grid: Grid) -> tuple[list[Argument], Facts]:
        """The arguments as a launch takes them, and what it may be compiled for. No memory is read."""
        values = as_reals(values, self.complex_scalars)
        regular, layouts, small = list(values), [], max(grid) < SMALL_LIMIT
        views: list[View] = [values[k] for k in self._positions]  # type: ignore[misc]
        for position, view in zip(self._positions, views, strict=True):
            regular[position], described, is_small = layout.describe(view)
            if self._has_tiles:
                described = layout.for_tiles(described, view)
            layouts.append(described)
            small = small and is_small
        facts = Facts(tuple(layouts), self._are_disjoint(views), small)
        if self._has_updates:  # No other program is worth compiling again for this.
            facts = facts._replace(grid_axes=tuple(axis for axis in range(3) if grid[axis] > 1))
        return regular, facts

    def compile(self, backend: Backend, device: Device, facts: Facts) -> Executable:
        key = backend, device, facts
        if key not in self._executables:
            with self._compiling, collector_paused():
                if key not in self._executables:
                    self._executables[key] = backend.compile(self.validated, facts, device)
        return self._executables[key]

    def _are_disjoint(self, views: list[View]) -> bool:
        spans = list(map(layout.span, views))
        return not any(
            other != k and low < spans[k][1] and spans[k][0] < high
            for k in self._written
            for other, (low, high) in enumerate(spans)
        )


def require_copies_apart(specialization: Specialization, arguments: Arguments) -> None:
    """A loop that copies one long view to another cannot read the whole of it first, as NumPy would."""
    for target, source, may_be_one in specialization.captures.sizes.copies:
        a, b = (arguments.view(specialization.program.params.index(each)) for each in (target, source))
        is_one = (a.address, a.dtype, a.strides) == (b.address, b.dtype, b.strides)
        if not (is_one and may_be_one) and layout.may_overlap(a, b):
            raise ArgumentError(
                f"`{target.name}` and `{source.name}` share memory, and the kernel copies a long view between them.",
                f"pass a copy of `{source.name}`, or write the loop in the order that you mean.",
            )
