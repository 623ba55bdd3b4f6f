"""A `with` or a `finally` that a `break`, a `continue` or a `return` leaves.

A jump that only some calls make is held back, so that the cleanup is traced once, for the calls of every way.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from lanewise.numpy_api.control.exits import GOES_ON, Exit
from lanewise.numpy_api.control.frames import Frame
from lanewise.numpy_api.control.lists import Lists
from lanewise.numpy_api.control.scopes import Jump, Site
from lanewise.numpy_api.control.snapshots import DEAD
from lanewise.numpy_api.state import purity


class Cleanup:
    """It encloses the block that comes before the cleanup. `end` comes after the cleanup."""

    def __init__(self, frame: Frame, site: Site, probe: Callable[[], Any], lists: Lists, runs_users_code: bool) -> None:
        self._frame, self._where, self._runs_users_code = frame, frame.where(site, probe, lists), runs_users_code
        self._held: tuple[Exit, Any] | None = None

    def manager(self, manager: Any) -> Any:
        """A library's own, such as `np.errstate`, changes nothing that is traced when it ends."""
        kind = type(manager)
        is_wrapper = kind.__module__ == "contextlib" and kind not in (contextlib.nullcontext, contextlib.suppress)
        self._runs_users_code |= is_wrapper or not purity.is_library_class(kind)
        return manager

    def __enter__(self) -> None:
        self._depth = len(self._frame.forks)
        self._frame.cleanups += self._runs_users_code

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        frame = self._frame
        try:
            if not (self._runs_users_code and frame.settle(self._depth, error)):
                return False
        finally:
            frame.cleanups -= self._runs_users_code
        self._held, frame.exit, frame.value = (frame.exit, frame.value), GOES_ON, DEAD
        return True

    def end(self) -> None:
        if self._held is not None:
            frame = self._frame
            frame.exit, frame.value = self._held
            if not frame.exit.may_go_on:
                raise Jump
            frame.go_on(self._where)
