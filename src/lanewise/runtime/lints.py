"""Warnings about valid kernels that are needlessly slow, or that a launch makes wrong."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.analysis.control import ControlEffects
from lanewise.analysis.lanes import across_workgroup
from lanewise.backends.interface import Argument, Grid, View
from lanewise.errors import Diagnostic, PerformanceWarning
from lanewise.ir import OPERATIONS, Block, Instr, Program, walk
from lanewise.ir.nodes import ATOMICS, SUBGROUP_OPS
from lanewise.ir.types import f64, index, weak_float
from lanewise.validate.origins import atomic_for, load_updated_by, sources

_NOT_ARITHMETIC = frozenset({"select", "neg", "abs", "copysign", "minimum", "maximum", "clamp"})
"""They pick an operand or set a sign."""
_OWN_POSITIONS = frozenset({"global_id", "local_id", "lane_id", "group_scan"}) | ATOMICS | SUBGROUP_OPS
"""What can tell the invocations of a workgroup apart."""
_IDS = ("group_id", "local_id")


def _warn(diagnostic: Diagnostic, category: type[Warning]) -> None:
    warnings.warn_explicit(diagnostic.render("warning"), category, diagnostic.file, diagnostic.line)


def warn_of_implicit_f64(program: Program) -> None:
    instructions = list(walk(program.body))
    arithmetic = [i for i in instructions if i.dtype is weak_float and i.op in OPERATIONS]
    arithmetic = [i for i in arithmetic if i.op not in _NOT_ARITHMETIC]
    if not arithmetic or any(each.dtype is f64 for each in (*program.params, *program.arrays, *instructions)):
        return
    lanes = across_workgroup(program)
    for instr in arithmetic:
        if lanes.stride(instr) != 0:
            diagnostic = Diagnostic(
                "implicit-f64",
                "Each invocation computes this in f64, as Python would, because no operand is a typed float.",
                "cast an operand, as in `lw.f32(i) * 0.5`. Write `lw.f64(i)` if f64 is what you want.",
                instr.site,
            )
            _warn(diagnostic, PerformanceWarning)
            return


class _Update(NamedTuple):
    """A store such as `out[0] += v`, which goes to one element for the whole workgroup."""

    store: Instr
    guards: tuple[Instr, ...]
    """The comparisons of a global id with a size that lead to it."""


class _ByGroup(NamedTuple):
    """An access whose index comes from `lw.group_id(axis)`."""

    access: Instr
    axis: int
    array_axis: int | None
    """The one with a row for each workgroup, or None for a store that a workgroup's invocations all make alike."""


class LaunchLints:
    """The mistakes that depend on the grid too. A program gets one warning at most."""

    def __init__(self, program: Program) -> None:
        self._program, self._has_warned = program, False
        instructions = list(walk(program.body))
        self._ops = {instr.op for instr in instructions}
        on_arguments = [i for i in instructions if i.op in ("load", "store") and i.ref.space == "global"]
        self._by_group = list(_by_group(on_arguments, self._ops))
        stores = [instr for instr in on_arguments if instr.op == "store" and instr.ref.access == "read_write"]
        # Most kernels index by position, and are spared the analysis.
        suspects = {
            store
            for store in stores
            if not any(source.op in _OWN_POSITIONS for where in store.args[:-1] for source in sources(where))
            and load_updated_by(store)
        }
        self._updates = list(_updates(program, suspects)) if suspects else []

    @property
    def reads_scalars(self) -> bool:
        """Whether another value of a scalar argument may yet bring a warning, which a replay would miss."""
        guards = (guard for update in self._updates for guard in update.guards)
        return not self._has_warned and any(guard.args[1].op == "param" for guard in guards)

    def warn(self, values: Sequence[Argument], grid: Grid, counts_groups: bool) -> None:
        if self._has_warned or 0 in grid or not (self._by_group or self._updates):
            return
        given: dict[object, Argument] = dict(zip(self._program.params, values, strict=True))
        found = None if counts_groups else self._grid_for_groups(given, grid)
        if found := found or self._racing_update(given, grid):
            _warn(found, RuntimeWarning)
            self._has_warned = True

    def _grid_for_groups(self, given: dict[object, Argument], grid: Grid) -> Diagnostic | None:
        for access, axis, array_axis in self._by_group:
            view = given[access.ref]
            assert isinstance(view, View)
            is_shared = min(grid[axis], self._program.workgroup_size[axis]) > 1
            if is_shared and (array_axis is None or view.shape[array_axis] == grid[axis]):
                return self._explain_groups(access, grid, axis)
        return None

    def _explain_groups(self, access: Instr, grid: Grid, axis: int) -> Diagnostic:
        last = (grid[axis] - 1) // self._program.workgroup_size[axis]
        counts = grid if grid[2] > 1 else grid[:2] if grid[1] > 1 else grid[0]
        fix = f"launch it with `groups={counts}` to run that many workgroups."
        if not self._ops & _OWN_POSITIONS:
            fix = (
                "use `lw.global_id` in place of `lw.group_id`. "
                f"Or launch it with `groups={counts}`, and share each workgroup's work out by `lw.local_id`."
            )
        message = f"`grid={counts}` counts invocations, not workgroups, so `lw.group_id({axis or ''})` stops at {last}."
        return Diagnostic("grid-for-groups", message, fix, access.site)

    def _racing_update(self, given: dict[object, Argument], grid: Grid) -> Diagnostic | None:
        for store, guards in self._updates:
            # Each workgroup may have an element of its own.
            rivals = list(map(min, grid, self._program.workgroup_size) if "group_id" in self._ops else grid)
            for guard in guards:
                position, size = guard.args
                rivals[position.attr] = min(rivals[position.attr], _size(size, given))
            if math.prod(rivals) > 1:
                return Diagnostic(
                    "racing-update",
                    f"Many invocations update one element of `{store.ref.name}` at once, so updates will be lost.",
                    f"use an atomic, as in {atomic_for(store)}, or let one invocation do it.",
                    store.site,
                )
        return None


def _by_group(accesses: Sequence[Instr], ops: set[str]) -> Iterator[_ByGroup]:
    """The indices that are in doubt if the launch has a `grid`."""
    if "group_id" not in ops or "global_id" in ops:
        return
    indices = [
        (access, k, {(source.op, source.attr) for source in sources(where) if source.op in _IDS})
        for access in accesses
        for k, where in enumerate(access.args[: 1 if access.attr == "flat" else access.ref.ndim])
    ]
    # A kernel that makes its own global id, or steps by the number of groups, may well have `grid` as an extent.
    by_hand = {axis for *_, ids in indices for op, axis in ids if op == "group_id" and ("local_id", axis) in ids}
    for access, k, ids in indices:
        is_row = access.args[k].op == "group_id" and access.ref.ndim > 1 and access.attr != "flat"
        for axis in sorted(axis for op, axis in ids if op == "group_id"):
            if access.op == "store" and not ops & _OWN_POSITIONS:
                yield _ByGroup(access, axis, None)
            elif is_row and axis not in by_hand and "group_count" not in ops:
                yield _ByGroup(access, axis, k)


def _updates(program: Program, suspects: set[Instr]) -> Iterator[_Update]:
    """Those that every invocation reaches, but for any that a test such as `i < n` leaves out.

    Any other test ends the search, even one that all invocations answer alike: it may choose between a plain update
    for a launch of one, and an atomic.
    """
    lanes, jumping = across_workgroup(program), ControlEffects(program.body).leaves

    def search(block: Block, guards: tuple[Instr, ...]) -> Iterator[_Update]:
        for instr in block:
            if instr in suspects and all(lanes.stride(where) == 0 for where in instr.args[:-1]):
                yield _Update(instr, guards)
            elif instr.op != "if" and instr not in lanes.divergent:
                for inner in instr.blocks:
                    yield from search(inner, guards)
            elif instr.op == "if" and _is_guard(test := instr.args[0]):
                yield from search(instr.blocks[test.op == "ge"], (*guards, test))
            if instr in jumping:
                return

    return search(program.body, ())


def _is_guard(test: Instr) -> bool:
    if test.op not in ("lt", "ge") or test.args[0].op != "global_id":
        return False
    size = test.args[1]
    return size.op in ("const", "param") or (size.op == "extent" and size.ref.space == "global")


def _size(size: Instr, given: dict[object, Argument]) -> int:
    if size.op == "const":
        return max(int(size.constant), 0)
    value = given[size.ref]
    return value.shape[size.attr] if isinstance(value, View) else value if value <= index.max else 0
