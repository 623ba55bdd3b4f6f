"""Runs an adjoint that reads tapes. Their length is known only at run time, so this is a call from the plan."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from lanewise.autodiff.reverse import Adjoint, Finished, Role
from lanewise.backends.interface import Grid
from lanewise.graph import primitives
from lanewise.graph.trace.traced import Traced
from lanewise.ir import Buffer
from lanewise.ir.types import u32
from lanewise.runtime.call.binding import positional_signature
from lanewise.runtime.call.function import apply
from lanewise.runtime.call.routines import Routine
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.complex_arguments import as_reals
from lanewise.runtime.kernels.kernel import ProgramKernel

_TAPE_BYTES = 64 << 20
"""For a batch of invocations. A batch has at least one, or one workgroup if they cooperate."""


class _Program:
    def __init__(self, finished: Finished) -> None:
        self.roles, self._kernel = finished.roles, ProgramKernel(finished.program)
        self._workgroup_size = finished.program.workgroup_size
        params = zip(self.roles, finished.program.params, strict=True)
        self.written = [role for role, param in params if isinstance(param, Buffer) and param.access != "read"]

    def launch(self, work: Workspace, grid: Grid, values: Mapping[Role, Any]) -> None:
        args, size = [_as_floats(values[role]) for role in self.roles], self._workgroup_size
        if any(count % each for count, each in zip(grid, size, strict=True)):
            work.launch(self._kernel, *args, grid=grid)
        else:
            work.launch(self._kernel, *args, groups=tuple(n // each for n, each in zip(grid, size, strict=True)))


def _as_floats(value: Any) -> Any:
    return WorkArray(as_reals([value._view], ())[0]) if isinstance(value, WorkArray) else value  # type: ignore[arg-type]


class TapedAdjoint:
    def __init__(self, adjoint: Adjoint) -> None:
        assert adjoint.recorder is not None
        self._name = adjoint.kernel.program.name
        self._recorder, self._adjoint = _Program(adjoint.recorder), _Program(adjoint.kernel)
        self._unit = math.prod(adjoint.kernel.program.workgroup_size) if adjoint.by_groups else 1
        roles = dict.fromkeys(self._adjoint.roles + self._recorder.roles)
        self._tapes = [role for role in roles if role.kind == "tape"]
        self.roles = tuple(role for role in roles if role.kind not in ("tape", "batch", "longest"))
        """What the graph passes."""

        def body(work: Workspace, grid: Grid, *values: Any) -> tuple[WorkArray, ...]:
            return self._run(work, grid, dict(zip(self.roles, values, strict=True)))

        names = ["work", "invocations", *(f"operand{k}" for k in range(len(self.roles)))]
        body.__signature__, body.__name__ = positional_signature(names), self._name  # type: ignore[attr-defined]
        self._routine = Routine(body)

    def traced(self, grid: Grid, values: Sequence[Traced]) -> dict[int, Traced]:
        """The new value of each operand that is written."""
        backend = values[0].graph.tracing.call.backend_name
        written = [self.roles.index(role) for role in self._adjoint.written]

        def run(*given: Any) -> Any:
            return apply(self._routine, (grid, *given), backend)

        kinds = [(values[k].shape, values[k].dtype) for k in written]
        return dict(zip(written, primitives.call_host(self._name, run, values, kinds), strict=True))

    def _run(self, work: Workspace, grid: Grid, values: dict[Role, Any]) -> tuple[WorkArray, ...]:
        count, first, end = math.prod(grid), Role("batch", 0), Role("batch", 1)
        changed = [role for role in self._recorder.written if role.kind == "value"]
        values |= {role: values[role].copy() for role in self._adjoint.written}
        values |= {role: work.empty((1, 0), role.of.concrete) for role in self._tapes}
        values |= {first: 0, end: count, Role("longest"): work.zeros(1, u32)}
        self._recorder.launch(work, grid, values | {role: values[role].copy() for role in changed})
        length = max(int(work.read(values[Role("longest")])[0]), 1)
        units = _TAPE_BYTES // (length * self._unit * sum(role.of.itemsize for role in self._tapes))
        batch = min(max(units, 1) * self._unit, count)
        values |= {role: work.empty((length, batch), role.of.concrete) for role in self._tapes}
        copies = {role: values[role].copy() for role in changed}
        for start in range(0, count, batch):
            values |= {first: start, end: start + batch}
            self._recorder.launch(work, grid, values | copies)
            self._adjoint.launch(work, grid, values)
        return tuple(values[role] for role in self._adjoint.written)
