"""`if` on a computed number. Both arms are traced from the same state, and what they leave is merged."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lanewise.errors import ArgumentError, Error
from lanewise.graph.trace.traced import Traced
from lanewise.numpy_api.control import text
from lanewise.numpy_api.control.exits import GOES_ON, Exit
from lanewise.numpy_api.control.late import Late
from lanewise.numpy_api.control.lists import Lists
from lanewise.numpy_api.control.merging import Arm, Merge
from lanewise.numpy_api.control.scopes import Scope, Site, context
from lanewise.numpy_api.control.snapshots import DEAD, Mismatch, Snapshot, containers_in, items_of
from lanewise.numpy_api.spellings import refusal


class Where(NamedTuple):
    """A loop or a branch in the source."""

    site: Site
    probes: Sequence[Callable[..., Any]]
    lists: Lists
    outer: Sequence[str] = ()
    """The variables of the functions around its own, which outlast the call."""

    def snapshot(self) -> Snapshot:
        return Snapshot(self.probes, self.lists, self.outer)

    def __str__(self) -> str:
        return f"at {self.site[0]}:{self.site[1]}"


class Undecided(Exception):
    """A branch on a counter cannot be merged. Its loop is traced again, for a stretch of turns that agree on it."""


@dataclass
class Path:
    """What a function's run has come to, beside its variables."""

    exit: Exit = GOES_ON
    value: Any = DEAD
    """What it returns."""
    either: Late | None = None
    """Where the value goes if it is the call's result, and its ways cannot be merged."""
    cleanups: int = 0
    """How many are still to run, which may read its variables after a `return`."""


class Fork:
    """A branch that is being traced. One arm is open from the start, and `switch` opens the other."""

    def __init__(self, path: Path, where: Where, condition: Traced) -> None:
        self._context, self._path, self._where, self._condition = context(), path, where, condition
        self._snapshot = where.snapshot()
        if self._snapshot.obstacle:
            raise self._failure(self._snapshot.obstacle)
        self._before = Arm([*self._snapshot.read(), path.value], {}, path.exit, self._context.token)
        self._scope = Scope(len(self._context.graph.nodes))
        self._context.scopes.append(self._scope)
        self._arms: dict[bool, Arm] = {}
        self.side = True

    def _failure(self, reason: str) -> Exception:
        control = self._context
        if self._tests_a_counter() and self._where.site not in control.decided:
            control.decided.add(self._where.site)
            return Undecided()
        return refusal(
            f"The branch {self._where} tests a computed number, so both of its ways are traced, and {reason}.",
            "move that out of the branch, or compute both values and choose with `np.where`.",
        )

    def _leave(self) -> None:
        path, control = self._path, self._context
        arm = Arm([*self._snapshot.read(), path.value], self._scope.undo(), path.exit, control.token)
        self._arms[self.side], arm.contents = arm, {id(x): items_of(x) for x in containers_in(arm.values)}
        control.graph.forget_since(self._scope.start)
        self._enter(self._before)
        if name := self._snapshot.restore_arrays():
            raise self._failure(f"it writes `{name}`, which is a real array")

    def _enter(self, arm: Arm) -> None:
        self._snapshot.write(arm.values[:-1])
        self._path.exit, self._path.value = arm.exit, arm.values[-1]
        self._context.effect = None if arm.effect.node.op == "literal" else arm.effect
        for cell, state in arm.cells.items():
            cell.change(state)

    def switch(self) -> None:
        """Go to the other arm, at its start or where it was left."""
        self._leave()
        self.side = not self.side
        if self.side in self._arms:
            self._enter(self._arms[self.side])

    @property
    def other(self) -> Exit:
        return self._arms[not self.side].exit

    def fail(self, error: Exception) -> None:
        """The open arm ends with an error, which the calls that take it are to raise."""
        text.raising(error)
        self._path.exit = Exit(frozenset())

    def discard(self) -> None:
        self._scope.undo()
        self._context.scopes.pop()
        self._enter(self._before)

    def close(self) -> None:
        self._leave()
        self._context.scopes.pop()
        arms, path = (self._arms[True], self._arms[False]), self._path
        merge = Merge(self._snapshot, self._scope, arms, path.either, path.cleanups > 0)
        try:
            makers = merge.makers(is_strict=self._can_be_decided())
        except Mismatch as mismatch:
            raise self._failure(str(mismatch)) from None
        results = merge.results(self._condition)
        self._enter(merge.finished(makers, results))
        merge.freeze_copies()

    def _tests_a_counter(self) -> bool:
        """Whether the condition follows from loops' counters, and otherwise only from the call's numbers."""
        node = self._condition.node
        return node.is_scalar and self._context.kinds_of_sources(node) - {"argument"} == {"counter"}

    def _can_be_decided(self) -> bool:
        """Whether its loop could be traced again, for stretches of turns that agree on the condition."""
        control = self._context
        is_open = self._where.site not in control.decided and all(x.count for x in control.scopes if x.counter)
        return is_open and self._tests_a_counter()


def is_users_error(error: BaseException | None) -> bool:
    """Whether the plain function would raise it too."""
    is_ours = isinstance(error, Error | Undecided | NameError | MemoryError | RecursionError)
    return isinstance(error, Exception) and not is_ours and context().tracing.refusal is None


def lost_error(error: NameError) -> ArgumentError | None:
    """For a variable that was read after a loop or a branch had left it without a value."""
    for _, name, why in reversed(context().lost.values()):
        if f"'{name}'" in str(error):
            fix = "give it the same shape and type every way, such as a number in place of None or of a string."
            return refusal(f"`{name}` is read where a computed number decides what it is: {why}.", fix)
    return None
