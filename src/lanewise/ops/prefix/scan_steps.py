"""What the scans' kernels are made of.

An *element* is a tuple with a number from each of the arrays that are scanned together, and a *run* is a tuple of
neighbouring elements. `fn` gives an element for two. An array of one row may come without its first axis.
"""

from __future__ import annotations

from lanewise import lang as lw

LANES = lw.SUBGROUP_SIZE


@lw.func
def add(left: lw.Value, right: lw.Value) -> lw.Value:
    return (left[0] + right[0],)


@lw.func
def chosen(condition: lw.Value, first: lw.Value, second: lw.Value) -> lw.Value:
    return [lw.select(condition, a, b) for a, b in zip(first, second, strict=True)]


@lw.func
def shuffled(element: lw.Value, lane: lw.Value) -> lw.Value:
    return [lw.subgroup_shuffle(each, lane) for each in element]


@lw.func
def load(arrays: lw.Value, place: lw.Value, identity: lw.Value) -> lw.Value:
    return [like.dtype(x[place]) for x, like in zip(arrays, identity, strict=True)]


@lw.func
def store(arrays: lw.Value, place: lw.Value, element: lw.Value) -> None:
    """None stands for an array that is not wanted."""
    for k in lw.unroll(range(len(arrays))):
        if arrays[k] is not None:
            arrays[k][place] = element[k]


@lw.func
def load_run(arrays: lw.Value, row: lw.Value, first: lw.Value, width: lw.Value, identity: lw.Value) -> lw.Value:
    vectors = [lw.load(x, first if x.ndim == 1 else (row, first), width, fill=x.dtype(0)) for x in arrays]
    return [[like.dtype(each[k]) for each, like in zip(vectors, identity, strict=True)] for k in range(width)]


@lw.func
def load_runs(
    arrays: lw.Value, row: lw.Value, first: lw.Value, width: lw.Value, count: lw.Value, identity: lw.Value
) -> lw.Value:
    """A subgroup's next `count` runs for each lane. One test stands for them all, so no branch parts the loads."""
    x, step = arrays[0], LANES * width
    stored = [each.dtype(0) for each in arrays]  # Narrow numbers are widened once all have been asked for.
    if 0 <= first and first + ((count - 1) * step + width - 1) < x.shape[x.ndim - 1] and (x.ndim == 1 or row < len(x)):
        runs = [load_run(arrays, row, first + k * step, width, stored) for k in range(count)]
    else:
        runs = [load_run(arrays, row, first + k * step, width, stored) for k in range(count)]
    return [[[like.dtype(v) for v, like in zip(each, identity, strict=True)] for each in run] for run in runs]


@lw.func
def store_run(arrays: lw.Value, row: lw.Value, first: lw.Value, run: lw.Value) -> None:
    """Store those of the elements that fall inside."""
    for n in lw.unroll(range(len(arrays))):
        if arrays[n] is not None:
            _store_vector(arrays[n], row, first, lw.vector(*[element[n] for element in run]))


@lw.func
def _store_vector(x: lw.Value, row: lw.Value, first: lw.Value, values: lw.Value) -> None:
    length = x.shape[x.ndim - 1]
    if row < (1 if x.ndim == 1 else len(x)):
        if first + len(values) <= length:
            lw.store(x, first if x.ndim == 1 else (row, first), values)
        else:
            for k in lw.unroll(range(len(values) - 1)):
                if first + k < length:
                    lw.store(x, first + k if x.ndim == 1 else (row, first + k), values[k])


@lw.func
def scan_lanes(fn: lw.Value, element: lw.Value, team: lw.Value) -> lw.Value:
    """An inclusive scan within each team of neighbouring lanes."""
    for level in lw.unroll(range((team - 1).bit_length())):
        earlier = shuffled(element, lw.lane_id() - (1 << level))
        element = chosen(lw.lane_id() % team >= 1 << level, fn(earlier, element), element)
    return element


@lw.func
def scan_run(fn: lw.Value, carry: lw.Value, run: lw.Value, team: lw.Value) -> lw.Value:
    """Each lane of a team has a run. Gives their scan, which goes on from `carry`, and the next carry."""
    lane, own = lw.lane_id(), run[:1]
    for k in lw.unroll(range(1, len(run))):
        own = (*own, fn(own[k - 1], run[k]))
    within = scan_lanes(fn, own[len(run) - 1], team)
    upto = fn(carry, within)
    before = chosen(lane % team == 0, carry, shuffled(upto, lane - 1))
    scanned = (*[fn(before, each) for each in own[: len(run) - 1]], upto)
    return scanned, fn(carry, shuffled(within, LANES - 1 if team == LANES else lane | (team - 1)))
