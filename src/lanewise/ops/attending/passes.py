"""The passes of attention as steps of a trace. Each is a call of its own, so that a plan drops those it needs not."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.model.index_maps import Shape, memory_order
from lanewise.graph.primitives import views
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.ops.attending import backward, decoding, forward, masks
from lanewise.ops.attending.backward import Saved
from lanewise.ops.attending.scores import Form, Inputs
from lanewise.runtime.call.workspace import WorkArray, Workspace

_ROW_ALIGNMENT = 4
"""What the queries' statistics are padded to, so that a kernel can load several at once."""
_ENOUGH_KEYS = 1 << 16
"""With fewer in all, a GPU is filled by giving a key's gradient to a workgroup for each of several heads."""

Result = tuple[Shape, DType, Sequence[int]]
"""A shape, a type, and the order of the axes in memory."""


def attended(x: Inputs, form: Form) -> Traced:
    """For checked, traced inputs, none of which is empty. The mask is one that broadcasts."""
    out, statistics = forward_pass(x, form)
    moving = [x.q, x.k, x.v, *[x.mask] * (x.mask is not None and x.mask.dtype.is_float)]

    def gradients(gradient: Traced) -> list[Traced]:
        gradient = gradient.astype(out.dtype)
        found = backward_pass(x, form, gradient, out, statistics, len(moving) > 3)
        return [primitives.with_derivative([each], [*moving, gradient], _refuse_second)[0] for each in found]

    return primitives.with_derivative([out], moving, gradients)[0]


def statistics_rows(x: Inputs) -> int:
    queries: int = x.q.shape[2]
    return queries + -queries % _ROW_ALIGNMENT


def forward_pass(x: Inputs, form: Form) -> list[Traced]:
    """The result, and the statistics that `forward.forward` describes."""
    (batch, heads, queries, _), wide = x.q.shape, x.q.dtype.widened
    way = decoding.decode if queries <= decoding.MOST_QUERIES else forward.forward

    def run(work: Workspace, x: Inputs, out: WorkArray, statistics: WorkArray) -> None:
        way(work, x, form, out, statistics[..., :queries, None])

    results = [_like(x.q, (*x.q.shape[:3], x.v.shape[3])), ((2, batch, heads, statistics_rows(x)), wide, range(4))]
    return _call("attention", run, x if way is decoding.decode else masks.with_runs(x, form, masks.KEYS), [], results)


def backward_pass(
    x: Inputs, form: Form, gradient: Traced, out: Traced, statistics: Traced, with_mask: bool
) -> list[Traced]:
    """The gradients of `q`, `k` and `v`, and perhaps of the mask."""
    queries = out.shape[2]

    def find_means(work: Workspace, _: None, gradient: WorkArray, out: WorkArray, means: WorkArray) -> None:
        backward.find_means(work, form, gradient, out, means[..., :queries])

    rows = statistics.shape[1:], statistics.dtype, range(3)
    (means,) = _call("attention_backward", find_means, None, [gradient, out], [rows])
    return _gradients(x, form._replace(is_backward=True), Saved(gradient, statistics, means), with_mask)


def _refuse_second(_: Traced) -> NoReturn:
    raise ArgumentError(
        "`ops.attention` has no second derivative.",
        "write `ops.softmax(q @ k.mT * scale) @ v`, which has one but stores the scores.",
    )


def _gradients(x: Inputs, form: Form, saved: Saved, with_mask: bool) -> list[Traced]:
    (batch, heads, queries, _), (_, kv_heads, keys, _), wide = x.q.shape, x.k.shape, x.q.dtype.widened

    def call(launch: Callable[..., None], *results: Result) -> list[Traced]:
        def run(work: Workspace, x: Inputs, gradient: WorkArray, *others: WorkArray) -> None:
            launch(work, x, form, Saved(gradient, *(each[..., :queries] for each in others[:2])), *others[2:])

        outlined = masks.with_runs(x, form, masks.QUERIES if launch is backward.by_keys else masks.KEYS)
        return _call("attention_backward", run, outlined, saved, results)

    def of_scores(work: Workspace, x: Inputs, form: Form, saved: Saved, dscores: WorkArray) -> None:
        backward.by_queries(work, x, form, saved, None, work.fill(dscores, 0))

    found = call(backward.by_queries, _like(x.q, x.q.shape))
    group = heads // kv_heads
    ways = next(
        n for n in range(1, group + 1) if n == group or (not group % n and n * x.k.size >= _ENOUGH_KEYS * x.k.shape[3])
    )
    if ways == 1:
        found += call(backward.by_keys, _like(x.k, x.k.shape), _like(x.v, x.v.shape))
    else:
        shares = call(
            backward.by_keys, *(((batch, kv_heads * ways, keys, y.shape[3]), wide, range(4)) for y in (x.k, x.v))
        )
        found += [
            _total(each.reshape(batch, kv_heads, ways, keys, -1), [2], y)
            for each, y in zip(shares, x[1:3], strict=True)
        ]
    if with_mask:
        (dscores,) = call(of_scores, ((batch, heads, queries, keys), wide, range(4)))
        repeated = tuple(axis for axis in range(4) if x.mask.shape[axis] == 1)
        found.append(_total(dscores, repeated, x.mask))
    return found


def _total(parts: Traced, axes: Sequence[int], operand: Traced) -> Traced:
    return primitives.combined("add", parts, axes).reshape(operand.shape).astype(operand.dtype)


def _like(x: Traced, shape: Shape) -> Result:
    """A model that keeps a token's heads together gets its result that way too."""
    order = [axis for axis in memory_order(x.shape, [x.node.layout]) if axis != 3]
    return shape, x.dtype, [*order, 3]


def _call(
    name: str, run: Callable[..., None], x: Inputs | None, others: Sequence[Traced], results: Sequence[Result]
) -> list[Traced]:
    """`run(work, x, *others, *results)`, with arrays for all that is traced."""
    traced = {field: each for field, each in x._asdict().items() if isinstance(each, Traced)} if x else {}
    fixed, fields = x and x._replace(**dict.fromkeys(traced)), list(traced)
    kinds = [(tuple(shape[axis] for axis in order), dtype) for shape, dtype, order in results]
    orders = [[list(order).index(axis) for axis in range(len(shape))] for shape, _, order in results]

    def body(work: Workspace, *operands: WorkArray) -> list[WorkArray]:
        given, stored = fixed and fixed._replace(**dict(zip(fields, operands, strict=False))), work.results(*kinds)
        if given and given.mask is not None:
            given = given._replace(
                mask=given.mask.broadcast_to((*given.q.shape[:2], given.mask.shape[2], given.k.shape[2]))
            )
        turned: list[Any] = [each.transpose(order) for each, order in zip(stored, orders, strict=True)]
        run(work, given, *operands[len(fields) :], *turned)
        return stored

    stored = primitives.call_routine(name, body, [*traced.values(), *others], kinds)
    return [views.transpose(each, order) for each, order in zip(stored, orders, strict=True)]
