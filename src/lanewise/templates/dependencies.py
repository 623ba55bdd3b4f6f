"""Which steps of a formula depend on which, and so in which pass along a row each can be computed."""

from __future__ import annotations

from collections.abc import Container, Iterable

from lanewise.analysis.reachability import reached
from lanewise.templates.formula import COLUMN, OUTER, Formula, Write


class Dependencies:
    """Which steps differ along a row, and how many passes over the row must come before each."""

    def __init__(self, formula: Formula) -> None:
        self.steps = steps = formula.steps
        self.varies: list[bool] = []
        self.phase: list[int] = []
        self.by_row: list[bool] = []
        """Whether a step differs from row to row."""
        for step in steps:
            is_row = step.op == "position" and step.attr == OUTER
            self.by_row.append(is_row or any(self.by_row[arg] for arg in step.args))
            is_column = step.op == "position" and step.attr == COLUMN
            self.varies.append(is_column or (step.op != "reduce" and any(self.varies[arg] for arg in step.args)))
            self.phase.append(max((self.phase[arg] for arg in step.args), default=0) + (step.op == "reduce"))
        self.row_reads = [k for k, step in enumerate(steps) if step.op == "read" and self.varies[k] and self.by_row[k]]
        """The reads of a row's own elements. Unlike weights, they are in no cache."""
        self.element_writes = [write for write in formula.writes if any(self.varies[k] for k in write.indices)]
        self.row_writes = [write for write in formula.writes if write not in self.element_writes]
        self.reductions: list[list[int]] = [[] for _ in range(max(self.phase, default=0))]
        """The `reduce` steps of each pass."""
        for k, step in enumerate(steps):
            if step.op == "reduce":
                self.reductions[self.phase[k] - 1].append(k)
        self.roots = [[arg for k in reductions for arg in steps[k].args] for reductions in self.reductions]
        """What each pass must compute for every column."""
        # Storing only in the last pass lets a result replace an input that the earlier passes read.
        stored = operands_of([*self.element_writes, *(each.write for each in formula.across)])
        if stored and max(self.phase[k] for k in stored) == len(self.roots):
            self.reductions.append([])
            self.roots.append([])
        if stored:
            self.roots[-1] += stored

    def needed(self, roots: Iterable[int], known: Container[int]) -> list[int]:
        """The steps that lead from those that are `known` to `roots`, in order."""
        found = reached(roots, lambda k: () if k in known else self.steps[k].args)
        return sorted(k for k in found if k not in known)

    def following(self, first: int) -> set[int]:
        """A step, and all that depend on it."""
        found = {first}
        for k in range(first + 1, len(self.steps)):
            if not found.isdisjoint(self.steps[k].args):
                found.add(k)
        return found


def operands_of(writes: Iterable[Write]) -> list[int]:
    return [k for write in writes for k in (*write.indices, write.value)]
