"""The text of each finding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.backends.debug.shadow import Kind
from lanewise.backends.debug.stamps import Invocation
from lanewise.backends.faults import action, out_of_bounds
from lanewise.errors import Diagnostic, SanitizerBoundsError, SanitizerError
from lanewise.ir import Instr
from lanewise.validate.origins import atomic_for, load_updated_by


class Event(NamedTuple):
    """One invocation's access to one element."""

    instr: Instr
    invocation: Invocation
    indices: tuple[int, ...] | None
    """As the instruction gives it, flat or not. None if it is unknown."""


class Reporter:
    def __init__(self, grid: Sequence[int], workgroup_size: Sequence[int]) -> None:
        self._grid = tuple(grid)
        self._axes = 1 + max(axis for axis in range(3) if axis == 0 or grid[axis] * workgroup_size[axis] > 1)

    def out_of_bounds(self, event: Event, shape: tuple[int, ...]) -> SanitizerBoundsError:
        subject = f"Invocation {self._name(event.invocation)}"
        return SanitizerBoundsError(out_of_bounds(event.instr, event.indices or (), shape, self._grid, subject))

    def unset(self, event: Event) -> SanitizerError:
        array = event.instr.ref
        message = f"Invocation {self._action(event)}, an element of {array.space} memory that nothing has written."
        then = ", with `lw.barrier()` after it" if array.space == "shared" else ""
        fix = f"write the element first{then}, or leave out `zeroed=False`."
        notes = [(f"`{array.name}` is declared here.", array.site)]
        return SanitizerError(Diagnostic("unset-memory", message, fix, event.instr.site), notes)

    def race(self, event: Event, other: Event) -> SanitizerError:
        array, kinds = event.instr.ref, {Kind.of(event.instr), Kind.of(other.instr)}
        together = event.invocation.group_id == other.invocation.group_id
        where = "within a workgroup" if together else "between workgroups"
        what = "read-write" if Kind.READ in kinds else "write-write"
        message = f"A {what} race on {array.space} memory, {where}. Invocation {self._action(event)}."
        note = f"Invocation {self._action(other)}"
        if other.instr.ref is not array:
            note += ", which is the same memory"
        note += ", and no barrier is between the two." if together else ", and nothing orders two workgroups."
        if other.instr.ref is not array:
            fix = f"pass arrays that do not overlap as `{other.instr.ref.name}` and `{array.name}`, such as a copy."
        elif update := _update_between(event.instr, other.instr):
            fix = f"make it one atomic step, as in {atomic_for(update)}, or let one invocation update each element."
        elif event.instr is other.instr or (kinds == {Kind.WRITE} and not together):
            fix = "let one invocation write each element, even if the values are equal, or use an atomic."
        elif together:
            fix = "put `lw.barrier()` between the two accesses. Subgroup and group operations order no memory."
        elif Kind.ATOMIC in kinds:
            fix = "make both accesses atomic, or move the plain one to another launch."
        else:
            fix = "write to a separate array, or split the kernel into two launches."
        return SanitizerError(Diagnostic("data-race", message, fix, event.instr.site), [(note, other.instr.site)])

    def _name(self, invocation: Invocation) -> str:
        global_id, group, local = (ids[0] if self._axes == 1 else ids[: self._axes] for ids in invocation)
        return f"{global_id} (workgroup {group}, local id {local})"

    def _action(self, event: Event) -> str:
        return f"{self._name(event.invocation)} {action(event.instr, event.indices)}"


def _update_between(a: Instr, b: Instr) -> Instr | None:
    """The store, if both accesses belong to one update such as `x[i] = x[i] + v`."""
    for store, other in ((a, b), (b, a)):
        if (load := load_updated_by(store)) and other in (load, store):
            return store
    return None
