"""Subgroup and workgroup operations. The order in which they combine values is part of their meaning."""

from __future__ import annotations

import functools

from lanewise import lang as lw
from lanewise.lang.function import Func, as_written
from lanewise.lang.structs.flat import flat, has_fields, on_flat, unflat

LANES = lw.SUBGROUP_SIZE
TREE_REGION = "lw.group_reduce"
"""Marks barriers and arrays that are inlined into a kernel but are not its own, for the debug backend."""


@lw.func
def _add(a: lw.Value, b: lw.Value) -> lw.Value:
    return a + b


@lw.func
def _butterfly(combine: lw.Value, x: lw.Value) -> lw.Value:
    for distance in (16, 8, 4, 2, 1):
        x = combine(x, lw.subgroup_shuffle(x, lw.lane_id() ^ distance))
    return x


@lw.func
def subgroup_sum(x: lw.Value) -> lw.Value:
    return _butterfly(_add, x)


@lw.func
def subgroup_min(x: lw.Value) -> lw.Value:
    return _butterfly(lw.minimum, x)


@lw.func
def subgroup_max(x: lw.Value) -> lw.Value:
    return _butterfly(lw.maximum, x)


@lw.func
def subgroup_scan(x: lw.Value) -> lw.Value:
    for distance in (1, 2, 4, 8, 16):
        x = lw.select(lw.lane_id() >= distance, lw.subgroup_shuffle(x, lw.lane_id() - distance) + x, x)
    return x


@lw.func
def subgroup_any(x: lw.Value) -> lw.Value:
    return lw.subgroup_ballot(x) != 0


@lw.func
def subgroup_all(x: lw.Value) -> lw.Value:
    return lw.subgroup_ballot(not x) == 0


@lw.func
def place_in_group() -> lw.Value:
    """This invocation's rank in its workgroup, axis 0 fastest, and the workgroup's size."""
    rank, size = lw.local_id(0), lw.workgroup_size(0)
    for axis in (1, 2):
        if lw.workgroup_size(axis) > 1:
            rank += lw.local_id(axis) * size
            size *= lw.workgroup_size(axis)
    return rank, size


@lw.func
def _one_per_subgroup(x: lw.Value, source_lane: lw.Value, padding: lw.Value) -> lw.Value:
    """In lane k of every subgroup, the `x` of subgroup k."""
    rank, size = place_in_group()
    partials = lw.shared(x.dtype, size // LANES, zeroed=False)
    if lw.lane_id() == source_lane:
        partials[rank // LANES] = x
    lw.barrier()
    gathered = lw.load(partials, lw.lane_id(), fill=padding)
    lw.barrier()  # A loop may come here again.
    return gathered


@functools.partial(Func, region=TREE_REGION)
def _tree(combine: lw.Value, values: lw.Value, rank: lw.Value, count: lw.Value) -> lw.Value:
    """At rank 0, the tuples of the first `count` ranks combined: neighbours, then neighbouring pairs, and so on.

    Other invocations get values of no use. A negative rank takes no part.
    """
    arrays = [lw.shared(value.dtype, count, zeroed=False) for value in values]
    for level in lw.unroll(range((count - 1).bit_length())):
        distance = 1 << level
        if rank >= 0 and rank % (2 * distance) == distance:
            for array, value in zip(arrays, values, strict=True):
                array[rank] = value
        lw.barrier()
        if rank >= 0 and rank % (2 * distance) == 0 and rank + distance < count:
            values = _combined(combine, values, [array[rank + distance] for array in arrays])
    return values


@lw.func
def _combined(combine: lw.Value, left: lw.Value, right: lw.Value) -> lw.Value:
    results = (combine(left[0], right[0]),) if len(left) == 1 else combine(left, right)
    return [old.dtype(new) for old, new in zip(left, results, strict=True)]


@as_written()
def group_reduce(fn: lw.Value, value: lw.Value) -> lw.Value:
    """Combine the workgroup's values with an associative `fn(left, right)`. Every invocation gets the result.

    `value` is a number, a struct or a tuple of two or more. Neighbours combine first, then their pairs, and so on.

    >>> @lw.func
    ... def times(left, right):
    ...     return left * right
    >>> @lw.kernel(workgroup_size=4)
    ... def product(x):
    ...     x[lw.global_id()] = lw.group_reduce(times, x[lw.global_id()])
    >>> x = np.array([1, 2, 3, 4])
    >>> product(x, grid=4)
    >>> x
    array([24, 24, 24, 24])
    """
    if has_fields(value):
        return unflat(group_reduce(on_flat(fn, value), flat(value)), value)
    values: lw.Value = value if isinstance(value, tuple) else (value,)
    results = (fn(value, value),) if len(values) == 1 else fn(value, value)
    values = [result.dtype(each) for result, each in zip(results, values, strict=True)]
    rank, count = place_in_group()
    if count % LANES == 0:
        for distance in (1, 2, 4, 8, 16):
            values = _combined(fn, values, [lw.subgroup_shuffle(v, lw.lane_id() + distance) for v in values])
        rank, count = lw.select(lw.lane_id() == 0, rank // LANES, -1), count // LANES
    values = [lw.group_broadcast(each) for each in _tree(fn, values, rank, count)]
    return values if isinstance(value, tuple) else values[0]


@lw.func
def _by_subgroups(combine: lw.Value, across_lanes: lw.Value, x: lw.Value, padding: lw.Value) -> lw.Value:
    size = place_in_group()[1]
    if size % LANES:
        return group_reduce(combine, x)
    x = across_lanes(x)
    return x if size == LANES else across_lanes(_one_per_subgroup(x, 0, x if padding is None else padding))


@lw.func
def group_sum(x: lw.Value) -> lw.Value:
    return _by_subgroups(_add, lw.subgroup_sum, x, -0.0 if x.dtype.is_float else 0)


@lw.func
def group_min(x: lw.Value) -> lw.Value:
    return _by_subgroups(lw.minimum, lw.subgroup_min, x, None)


@lw.func
def group_max(x: lw.Value) -> lw.Value:
    return _by_subgroups(lw.maximum, lw.subgroup_max, x, None)


@lw.func
def group_scan(x: lw.Value) -> lw.Value:
    rank, size = place_in_group()
    if size % LANES == 0:
        x = lw.subgroup_scan(x)
        if size == LANES:
            return x
        totals = lw.subgroup_scan(_one_per_subgroup(x, LANES - 1, 0))
        return lw.select(rank >= LANES, lw.subgroup_shuffle(totals, rank // LANES - 1) + x, x)
    sums = lw.shared(x.dtype, size, zeroed=False)
    for level in lw.unroll(range((size - 1).bit_length())):
        sums[rank] = x
        lw.barrier()
        if rank >= 1 << level:
            x = sums[rank - (1 << level)] + x
        lw.barrier()
    return x


@lw.func
def group_broadcast(x: lw.Value) -> lw.Value:
    rank, size = place_in_group()
    if size == LANES:
        return lw.subgroup_shuffle(x, 0)
    first = lw.shared(x.dtype, 1, zeroed=False)
    if rank == 0:
        first[0] = x
    lw.barrier()
    x = first[0]
    lw.barrier()
    return x
