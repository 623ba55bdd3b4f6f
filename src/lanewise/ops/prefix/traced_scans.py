"""A scan as a step of a trace, and its gradient.

With `y[i] = fn(y[i - 1], x[i])`, all that reaches `y[i]` is `t[i] = gradient[i] + J[i + 1].T @ t[i + 1]`, where `J` is
the Jacobian of `fn` by its left operand. Those are affine maps, so `t` is one more scan, from the other end.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from lanewise import lang as lw
from lanewise.graph import primitives
from lanewise.graph.model.nodes import Gradient
from lanewise.graph.primitives import leaves, maps
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType, Emitter, Instr
from lanewise.ir.fragment import Fragment
from lanewise.lang import conversion
from lanewise.lang.context import Context
from lanewise.lang.function import Intrinsic
from lanewise.lang.values import Scalar, Value
from lanewise.ops.prefix import scans
from lanewise.runtime.call.workspace import WorkArray, Workspace

Entry = tuple[int, int]
"""A row and a column of a matrix."""


def scan(
    combine: Fragment, identities: Sequence[float], arrays: Sequence[Traced], dtypes: Sequence[DType | None]
) -> tuple[Traced, ...]:
    """Along the middle axis of arrays of one shape (outer, length, inner), with a result for each dtype but None.

    `combine` takes the numbers of the left element, and then those of the right. No result that is kept may depend on
    the left operand of one that is not.
    """
    shape, kept = arrays[0].shape, [k for k, dtype in enumerate(dtypes) if dtype]
    kinds = [(shape, dtype) for dtype in dtypes if dtype]
    fn, identity = _in_kernels(combine), tuple(t(x) for t, x in zip(combine.dtypes, identities, strict=True))

    def body(work: Workspace, *operands: WorkArray) -> tuple[WorkArray, ...]:
        made = dict(zip(kept, work.results(*kinds), strict=True))
        scans.scan(work, fn, identity, operands, tuple(map(made.get, range(len(operands)))))
        return tuple(made.values())

    def backward(*gradients: Traced | None) -> list[Traced | None]:
        known = dict(zip(kept, results, strict=True))
        scanned = [known.get(k, x) for k, x in enumerate(arrays)]
        given = {k: each for k, each in zip(kept, gradients, strict=True) if each is not None}
        return _gradients(combine, arrays, scanned, given) if given else [None] * len(arrays)

    results = primitives.with_derivative(primitives.call_routine("scan", body, arrays, kinds), arrays, backward)
    return results


@functools.lru_cache(maxsize=256)
def _in_kernels(combine: Fragment) -> Intrinsic:
    def fn(ctx: Context, left: Value, right: Value) -> Value:
        pairs = zip((*left, *right), combine.dtypes * 2, strict=True)
        results = combine.splice(ctx, [conversion.operand(ctx, *pair) for pair in pairs])
        return tuple(Scalar(each, each.type) for each in results)

    return Intrinsic(fn)


def _gradients(
    combine: Fragment, arrays: Sequence[Traced], scanned: Sequence[Traced], given: dict[int, Traced]
) -> list[Traced | None]:
    count, position = len(arrays), leaves.positions(arrays[0], 1)
    floats = [k for k, x in enumerate(arrays) if x.dtype.is_float]
    following = [*scanned, *(primitives.take(x, position + 1, 1) for x in arrays)]
    slopes, reached = dict[Entry, Traced](), list(given)
    for k in reached:  # It grows, but only by the results that those with a gradient depend on.
        one = Gradient(primitives.full(position.graph, arrays[0].shape, 1, combine.dtypes[k]))
        for j, slope in maps.gradients(combine, following, {k: one}, floats).items():
            slopes[j, k] = lw.select(position == position.size - 1, 0.0, slope.value)
            reached += [] if j in reached else [j]
    totals = _from_the_end(slopes, given, {k: combine.dtypes[k] for k in sorted(reached)})
    preceding = [*(primitives.take(y, position - 1, 1) for y in scanned), *arrays]
    # A result that nothing uses has a gradient of 0, which must stay 0 beside an infinite slope.
    incoming = {k: Gradient(total, is_gated=True) for k, total in totals.items()}
    found = maps.gradients(combine, preceding, incoming, [count + k for k in floats])
    # The first result is the first element itself. The identity may be a point at which `fn` has no slope.
    return [
        lw.select(position == 0, totals.get(k, 0.0), found[count + k].value if count + k in found else 0.0)
        if k in totals or count + k in found
        else None
        for k in range(count)
    ]


def _from_the_end(slopes: dict[Entry, Traced], given: dict[int, Traced], types: dict[int, DType]) -> dict[int, Any]:
    """Solves `t[i] = given[i] + slopes[i] @ t[i + 1]`. What is left out of either is 0."""
    like, dtype = next(iter(given.values())), max(types.values(), key=lambda each: each.bits)
    entries = {*slopes, *((k, k) for k in types)}
    for via, row, column in itertools.product(types, repeat=3):  # A product of such matrices may fill in.
        if (row, via) in entries and (via, column) in entries:
            entries.add((row, column))
    ordered, zeros = tuple(sorted(entries)), primitives.full(like.graph, like.shape, 0, dtype)
    arrays = [*(slopes.get(entry, zeros) for entry in ordered), *(given.get(k, zeros) for k in types)]
    identities = [*(float(row == column) for row, column in ordered), *[0.0] * len(types)]
    dtypes = [*[None] * len(ordered), *[dtype] * len(types)]
    totals = scan(_composition(ordered, dtype), identities, [x[:, ::-1] for x in arrays], dtypes)
    return {k: total[:, ::-1].astype(types[k]) for k, total in zip(types, totals, strict=True)}


@functools.lru_cache(maxsize=256)
def _composition(entries: tuple[Entry, ...], dtype: DType) -> Fragment:
    """One affine map after another. Each is these entries of its matrix, and then its offsets, which are column -1."""
    places = [*entries, *((row, -1) for row, column in entries if row == column)]

    def body(out: Emitter, *operands: Instr) -> list[Instr]:
        first, second = (dict(zip(places, operands[at:], strict=False)) for at in (0, len(places)))

        def entry(row: int, column: int) -> Instr:
            pairs = [(second[own, k], first[k, column]) for own, k in entries if own == row and (k, column) in first]
            total = second[row, -1] if column < 0 else out.op("mul", *pairs.pop())
            for pair in pairs:
                total = out.op("fma", *pair, total)
            return total

        return [entry(*place) for place in places]

    return Fragment.build("compose", [dtype] * (2 * len(places)), body)
