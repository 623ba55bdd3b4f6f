"""What `explain` returns."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from lanewise.graph.fusion.demand import Storage
from lanewise.graph.fusion.planning import Plan, Stage
from lanewise.ir import Program


@dataclass(frozen=True)
class Launch:
    """One kernel of a fused function. Its strings are for people to read, and their wording may change."""

    program: Program | None
    """None for a function that runs kernels of its own, such as one from `lw.custom_vjp`."""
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
    kernels: list[Launch]

    def __repr__(self) -> str:
        count = len(self.kernels)
        header = f"{self.function}: {count} kernel{'s' * (count != 1)} on {self.backend}"
        return "\n".join([header, *(f"kernel {k}: {launch}" for k, launch in enumerate(self.kernels, 1))])


def explain(function: str, plan: Plan) -> Explanation:
    return Explanation(function, plan.backend.name, [_launch(plan, k) for k in range(len(plan.stages))])


def _launch(plan: Plan, number: int) -> Launch:
    stage = plan.stages[number]
    group, kernel = stage.group, stage.kernel
    reasons = [
        f"{each.name} is stored first, because {plan.reasons[each]}" for each in group.reads if each in plan.reasons
    ]
    if number and not reasons:
        reasons = [_apart(stage, plan.stages[number - 1])]
    arrays = _described(group.reads), _described(group.roots)
    if kernel is None:
        assert group.call is not None
        return Launch(None, None, "a call", (group.call.attr.name,), *arrays, tuple(reasons))
    nodes = sorted({want.node for want in group.demand().uses}, key=lambda node: node.serial)
    names = (
        node.regions[-1] if node.regions else (node.attr.reducer if node.op == "partial" else node.attr).name
        for node in nodes
        if node.op in ("apply", "reduce", "partial")
    )
    schedule = kernel.schedule.describe() + (", with sums down the columns" if group.space.across else "")
    return Launch(
        kernel.specialization.program, kernel.grid, schedule, tuple(dict.fromkeys(names)), *arrays, tuple(reasons)
    )


def _apart(stage: Stage, previous: Stage) -> str:
    if stage.kernel is None or previous.kernel is None:
        return "a function that runs kernels of its own fuses with nothing"
    own, other = (_extent(each) for each in (stage, previous))
    if own == other:
        return "the kernel before it is full, or has its elements in another order"
    return f"it ranges over {own}, and the kernel before it over {other}"


def _extent(stage: Stage) -> str:
    outer, columns, inner, _ = stage.group.space.domain
    if columns == 1:
        return f"{outer * inner} elements"
    return f"{outer * inner} rows of {columns}" + (f" that lie {inner} apart" if inner > 1 else "")


def _described(storages: Iterable[Storage]) -> tuple[str, ...]:
    in_order = sorted(storages, key=lambda storage: storage.number)
    return tuple(f"{each.name} {each.node.dtype}{list(each.node.shape)}" for each in in_order)
