"""The kernel that adds up the chunks of a long inner axis, and runs the epilogue."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise import lang as lw
from lanewise.ir import SUBGROUP_SIZE
from lanewise.runtime.call.recorder import Recorder
from lanewise.runtime.call.workspace import WorkArray
from lanewise.templates.compensation import add_compensated
from lanewise.templates.products.jobs import Epilogue, Order, Template, launch_on
from lanewise.templates.products.pieces import finish
from lanewise.templates.splicing import size

_INVOCATIONS = 256


def add_chunks(work: Recorder, partials: Sequence[WorkArray], top: int, epilogue: Epilogue) -> None:
    """`partials` has an array of shape (flat batch x chunks, rows, N) for each product, for its rows from `top` on."""
    (count, rows, columns), batch = partials[0].shape, epilogue.domain.outer
    chunks = count // batch
    # A long dot product would leave all the work to one invocation.
    team = SUBGROUP_SIZE if columns == 1 and chunks > SUBGROUP_SIZE else 1
    template = Template(_add, (_INVOCATIONS, 1, 1), "the sum of a matrix product's chunks", team)
    groups = -(-batch * rows * columns * team // _INVOCATIONS), 1, 1
    factors, order = [[(x, False)] for x in partials], Order(partials[0].dtype, 1)
    launch_on(work, factors, epilogue, order, template, groups, chunks=chunks, height=rows, bottom=top + rows)


@lw.func
def _add(partials: Any, outs: Any, order: Any, team: Any) -> None:
    (count, _, columns), height = outs[0].shape, size("height")
    own, member = divmod(lw.global_id(), team)
    # A spare team repeats the last element, so that all of them reach the subgroup's sum.
    rest, column = divmod(min(own, count * height * columns - 1), columns)
    number, row = divmod(rest, height)
    totals = [_total(x.array, number, row, column, member, team) for (x,) in partials]
    if own < count * height * columns and member == 0:
        finish(outs, number, size("bottom") - height + row, column, totals)


@lw.func
def _total(partials: Any, number: Any, row: Any, column: Any, member: Any, team: Any) -> Any:
    total = lost = partials.dtype(0)
    for chunk in range(member, size("chunks"), team):
        total, lost = add_compensated(total, lost, partials[number * size("chunks") + chunk, row, column])
    return total if team == 1 else lw.subgroup_sum(total)
