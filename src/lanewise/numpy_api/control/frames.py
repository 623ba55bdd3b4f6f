"""One call of a rewritten function, and its `if` statements.

Where one arm of a computed branch jumps away, the other stays open, and what follows is traced inside it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from lanewise.graph.trace.traced import Traced
from lanewise.lang.captures import MISSING
from lanewise.numpy_api.control.branches import Fork, Path, Where, is_users_error, lost_error
from lanewise.numpy_api.control.exits import GOES_ON, Exit, Way
from lanewise.numpy_api.control.late import Late
from lanewise.numpy_api.control.lists import Lists
from lanewise.numpy_api.control.numbers import truth
from lanewise.numpy_api.control.scopes import Jump, Site, context
from lanewise.numpy_api.control.snapshots import DEAD


class Frame(Path):
    def __init__(self) -> None:
        super().__init__()
        self._code = sys._getframe(1).f_code
        if (control := context()).outermost is self._code:
            control.outermost, self.either = None, Late()
        self.forks: list[Fork] = []
        self.trials = 0
        """How many of its loops are being traced once for many turns."""

    def where(self, site: Site, probe: Callable[[], Any], lists: Lists) -> Where:
        return Where(site, [probe], lists, self._code.co_freevars)

    def __enter__(self) -> Frame:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        if isinstance(error, NameError) and (found := lost_error(error)) is not None:
            self.settle(0, found)
            raise found from None
        if (error is None and self.value is DEAD) or (error is None and self.forks):
            self.exit, self.value = Exit.of(Way.RETURNS), None
        is_settled = self.settle(0, error)
        if is_settled and not self.exit.ways:
            raise _AlwaysRaises("Every way through the function raises.")
        return is_settled

    def returning(self, value: Any) -> Any:
        if not (self.forks or self.trials):
            return value
        self.exit, self.value = Exit.of(Way.RETURNS), value
        raise Jump

    def settle(self, depth: int, error: BaseException | None) -> bool:
        """Close the branches that are open beyond this many. Whether that has dealt with the error, if there is one."""
        if len(self.forks) > depth and is_users_error(error):
            self.forks[-1].fail(error)  # type: ignore[arg-type]
        elif error is not None and not isinstance(error, Jump):
            self.discard(depth)
            return False
        try:
            while len(self.forks) > depth:
                self.forks.pop().close()
        except BaseException:
            self.discard(depth)
            raise
        return True

    def discard(self, depth: int) -> None:
        while len(self.forks) > depth:
            self.forks.pop().discard()

    def go_on(self, where: Where) -> None:
        """Trace what follows for the runs that have not jumped away."""
        if self.exit.code is not None and self.exit.may_go_on:
            gone = self.exit.ways - {Way.GOES_ON}
            self.forks.append(fork := Fork(self, where, self.exit.goes_on(context().graph)))
            fork.side, self.exit = False, Exit(gone, self.exit.code if len(gone) > 1 else None)
            fork.switch()
            self.exit, self.value = GOES_ON, DEAD


class _AlwaysRaises(ValueError):
    """No call comes to this, as one of the plan's earlier steps has raised."""


def decided(site: Site, value: Any) -> Traced | bool:
    """A test of the call's own numbers is decided now, and other numbers get another trace."""
    found = truth(value)
    if isinstance(found, bool) or not found.node.is_scalar:
        return found
    control = context()
    kinds = control.kinds_of_sources(found.node)
    is_known = kinds <= ({"argument", "counter"} if site in control.decided else {"argument"})
    return bool(control.value_of(found)) if is_known else found


class If:
    def __init__(self, frame: Frame, site: Site, probe: Callable[[], Any], lists: Lists, test: Any) -> None:
        self._frame, self._where, self._test = frame, frame.where(site, probe, lists), decided(site, test)

    def first(self) -> bool:
        if not isinstance(self._test, bool):
            self._frame.forks.append(Fork(self._frame, self._where, self._test))
            self._depth = len(self._frame.forks)
        return self._test is not False

    def second(self) -> bool:
        if not isinstance(self._test, bool):
            self._frame.forks[-1].switch()
        return self._test is not True

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        frame = self._frame
        if isinstance(self._test, bool):
            return False
        if len(frame.forks) == self._depth and is_users_error(error):
            frame.forks[-1].fail(error)  # type: ignore[arg-type]
            return True
        is_settled = False
        try:
            is_settled = frame.settle(self._depth, error)
        finally:
            frame.discard(self._depth - (not is_settled))
        return is_settled

    def end(self) -> None:
        if isinstance(self._test, bool):
            return
        frame, fork = self._frame, self._frame.forks[-1]
        exits = {False: frame.exit, True: fork.other}
        staying = [side for side, exit in exits.items() if exit.ways == GOES_ON.ways]
        if len(staying) == 1 and (other := exits[not staying[0]]).ways and not other.may_go_on:
            if staying[0]:
                fork.switch()
            return
        frame.forks.pop().close()
        if not frame.exit.may_go_on:
            raise Jump
        frame.go_on(self._where)


def choose(test: Any, first: Callable[[Any], Any], second: Callable[[Any], Any]) -> Any:
    """A conditional expression, `and` or `or`. Each arm gets what was tested."""
    site = first.__code__.co_filename, first.__code__.co_firstlineno, -1
    if isinstance(found := decided(site, test), bool):
        return (first if found else second)(test)
    fork = Fork(path := Path(), Where(site, [_nothing, first, second], {}), found)
    for arm in (first, second):
        try:
            path.value = arm(test)
        except BaseException as error:
            if not is_users_error(error):
                fork.discard()
                raise
            fork.fail(error)  # type: ignore[arg-type]
        fork.switch() if arm is first else fork.close()
    if path.value is DEAD or path.value is MISSING:
        raise _AlwaysRaises("Both ways raise.")
    return path.value


def _nothing() -> None:
    """The probe of an expression, which assigns no variable."""
