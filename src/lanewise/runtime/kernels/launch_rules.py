"""The mistakes that a valid kernel has only on some grids. They are refused before the launch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.backends.interface import Argument, Grid, View
from lanewise.errors import CompileError, Diagnostic
from lanewise.ir import Instr, Program, walk
from lanewise.ir.instructions import ATOMICS, SUBGROUP_OPS
from lanewise.ir.nodes import index_count, is_flat
from lanewise.runtime.kernels.races import Races
from lanewise.validate.origins import atomic_for, sources

_OWN_POSITIONS = frozenset({"global_id", "local_id", "lane_id", "group_scan"}) | ATOMICS | SUBGROUP_OPS
"""What can tell the invocations of a workgroup apart."""
_IDS = ("group_id", "local_id")


class _ByGroup(NamedTuple):
    """An access whose index comes from `lw.group_id(axis)`."""

    access: Instr
    axis: int
    array_axis: int | None
    """The one with a row for each workgroup, or None for a store that a workgroup's invocations all make alike."""


class LaunchRules:
    def __init__(self, program: Program) -> None:
        self._program = program
        instructions = list(walk(program.body))
        self._ops = {instr.op for instr in instructions}
        on_arguments = [i for i in instructions if i.op in ("load", "store") and i.ref.space == "global"]
        self._by_group = list(_by_group(on_arguments, self._ops))
        self._races = Races(program)

    def check(self, values: Sequence[Argument], grid: Grid, counts_groups: bool, finds_races: bool = False) -> bool:
        """Raise for a mistake. Otherwise, say whether other values of the scalar arguments are as good.

        `finds_races` says that the backend will find a race itself, and say more about it.
        """
        if 0 in grid:
            return True
        given: dict[object, Argument] = dict(zip(self._program.params, values, strict=True))
        if not counts_groups and (found := self._grid_for_groups(given, grid)):
            raise CompileError([found])
        if finds_races:
            return True
        store, holds_for_others = self._races.search(given, grid)
        if store is not None:
            message = f"Several invocations read and write one element of `{store.ref.name}`, so updates would be lost."
            fix = f"make it one atomic step, as in {atomic_for(store)}, or let one invocation do it."
            raise CompileError([Diagnostic("racing-update", message, fix, store.site)])
        return holds_for_others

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
        elif not any(count % size for count, size in zip(grid, self._program.workgroup_size, strict=True)):
            fix += " If these invocations are what you meant, give their number of workgroups as `groups`."
        message = f"`grid={counts}` counts invocations, not workgroups, so `lw.group_id({axis or ''})` stops at {last}."
        return Diagnostic("grid-for-groups", message, fix, access.site)


def _by_group(accesses: Sequence[Instr], ops: set[str]) -> Iterator[_ByGroup]:
    """The indices that are in doubt if the launch has a `grid`."""
    if "group_id" not in ops or "global_id" in ops:
        return
    indices = [
        (access, k, {(source.op, source.attr) for source in sources(where) if source.op in _IDS})
        for access in accesses
        for k, where in enumerate(access.args[: index_count(access)])
    ]
    # A kernel that makes its own global id, or steps by the number of groups, may well have `grid` as an extent.
    by_hand = {axis for *_, ids in indices for op, axis in ids if op == "group_id" and ("local_id", axis) in ids}
    for access, k, ids in indices:
        is_row = access.args[k].op == "group_id" and access.ref.ndim > 1 and not is_flat(access)
        for axis in sorted(axis for op, axis in ids if op == "group_id"):
            if access.op == "store" and not ops & _OWN_POSITIONS:
                yield _ByGroup(access, axis, None)
            elif is_row and axis not in by_hand and "group_count" not in ops:
                yield _ByGroup(access, axis, k)
