"""What `explain` returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lanewise.ir import Program
from lanewise.runtime.plan.steps import Branch, HostCall, Launch, Plan, Repeat, Step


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
    within: tuple[str, ...] = ()
    """The loops and branches that it is in, from the outermost."""

    def __str__(self) -> str:
        lines = [self.schedule + (f", grid {self.grid}" if self.grid else "")]
        for label, items in (
            ("runs in", self.within),
            ("computes", self.operations),
            ("reads", self.reads),
            ("writes", self.writes),
        ):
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
    return Explanation(function, backend, list(_kernels(plan.steps, ())), retraced)


def _kernels(steps: Sequence[Step], within: tuple[str, ...]) -> Iterator[ExplainedKernel]:
    for step in steps:
        match step:
            case Launch(specialization, _, grid, note):
                yield ExplainedKernel(specialization.program, grid, *note, within)
            case HostCall(note=note):
                yield ExplainedKernel(None, None, *note, within)
            case Repeat([int(count)], [body]):
                yield from _kernels(body, (*within, f"a loop of {count:,} turns"))
            case Repeat(_, [body]):
                yield from _kernels(body, (*within, "a loop whose end is computed"))
            case Branch(_, bodies):
                for body in bodies:
                    yield from _kernels(body, (*within, "a branch"))
