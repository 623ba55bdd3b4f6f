"""Going through an array or a view along its first axis."""

from __future__ import annotations

from functools import partial

from lanewise.lang.context import Context
from lanewise.lang.indexing import get_item
from lanewise.lang.members import is_long
from lanewise.lang.values import ArrayValue, Items, Value
from lanewise.lang.views import View, as_view


def items_of(ctx: Context, value: Value) -> Items | None:
    """Those of an array or a view, each of which is read when a loop gets to it."""
    if isinstance(value, ArrayValue) and value.axes:
        view = as_view(ctx, value)
        return Items(view.shape[0], partial(get_item, ctx, view))
    return value if isinstance(value, Items) else None


def long_items(ctx: Context, value: Value) -> Items | None:
    """The same, unless it is a view that is short enough to unroll."""
    return None if isinstance(value, View) and not is_long(value) else items_of(ctx, value)
