"""What `explain` returns."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.ir import Program
from lanewise.runtime.plan.steps import HostCall, Launch, Plan


@dataclass(frozen=True)
class ExplainedKernel:
    """One kernel of a fused function. Its strings are for people to read, and their wording may change."""

    program: Program | None
    """None for a Python function that runs kernels of its own, such as one from `lw.custom_vjp`."""
    grid: tuple[int, int, int] | None
    schedule: str
    operations: tuple[str, ...]
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    reasons: tuple[str, ...]
    """Why it is not part of an earlier kernel. The first has none."""

    def __str__(self) -> str:
        lines = [self.schedule + (f", grid {self.grid}" if self.grid else "")]
        for label, items in (("computes", self.operations), ("reads", self.reads), ("writes", self.writes)):
            lines += [f"  {label} {', '.join(items)}"] if items else []
        return "\n".join([*lines, *(f"  boundary: {reason}" for reason in self.reasons)])


@dataclass(frozen=True, repr=False)
class Explanation:
    """The kernels that a call launches, in order. Print it to see why each boundary is there."""

    function: str
    backend: str
    kernels: list[ExplainedKernel]
    retraced: str | None = None
    """Why the function is traced at every call, if it is."""

    def __repr__(self) -> str:
        count = len(self.kernels)
        lines = [f"{self.function}: {count} kernel{'s' * (count != 1)} on {self.backend}"]
        lines += [f"It is traced at every call, because {self.retraced}."] if self.retraced else []
        return "\n".join([*lines, *(f"kernel {k}: {launch}" for k, launch in enumerate(self.kernels, 1))])


def explain(function: str, backend: str, plan: Plan, retraced: str | None) -> Explanation:
    kernels = [
        ExplainedKernel(step.specialization.program, step.grid, *step.note)
        if isinstance(step, Launch)
        else ExplainedKernel(None, None, *step.note)
        for step in plan.steps
        if isinstance(step, Launch | HostCall)
    ]
    return Explanation(function, backend, kernels, retraced)
