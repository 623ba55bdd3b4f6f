"""Going through an array or a view along its first axis."""

from __future__ import annotations

from functools import partial

from lanewise.lang.chosen import Chosen
from lanewise.lang.context import Context
from lanewise.lang.indexing import get_item
from lanewise.lang.members import is_long
from lanewise.lang.records import Records
from lanewise.lang.values import ArrayValue, Items, Value, known
from lanewise.lang.views import View, as_view


def items_of(ctx: Context, value: Value, settles: bool = False) -> Items | None:
    """The items of an array or a view. With `settles`, a short view's count is a constant, so that a loop unrolls."""
    if isinstance(value, Chosen):
        return Items(value.value.shape[0], partial(get_item, ctx, value), True)
    if isinstance(value, ArrayValue) and value.axes:
        view = as_view(ctx, value)
        unrolls = settles and not has_long_items(value)
        return Items(
            known(view.shape[0], "A length") if unrolls else view.shape[0], partial(get_item, ctx, view), unrolls
        )
    if isinstance(value, Records) and value.axes:
        return Items(value.length(), value.item, False)
    return value if isinstance(value, Items) else None


def has_long_items(value: Value) -> bool:
    """Whether it has items that only a run-time loop can go through."""
    if isinstance(value, ArrayValue):
        return is_long(value) if isinstance(value, View) else value.axes > 0
    return isinstance(value, Items) and not value.unrolls
