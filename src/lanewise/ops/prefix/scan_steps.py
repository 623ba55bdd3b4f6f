"""What the scans' kernels are made of. An array of rows that has only one may come without its first axis."""

from __future__ import annotations

from lanewise import lang as lw

LANES = lw.SUBGROUP_SIZE


@lw.func
def add(left: lw.Value, right: lw.Value) -> lw.Value:
    return left + right


@lw.func
def load_run(x: lw.Value, row: lw.Value, first: lw.Value, width: lw.Value) -> lw.Value:
    return lw.load(x, first if x.ndim == 1 else (row, first), width, fill=x.dtype(0))


@lw.func
def load_runs(x: lw.Value, row: lw.Value, first: lw.Value, width: lw.Value, count: lw.Value) -> lw.Value:
    """A subgroup's next `count` vectors for each lane. One test stands for them all, so no branch parts the loads."""
    step = LANES * width
    if 0 <= first and first + ((count - 1) * step + width - 1) < x.shape[x.ndim - 1] and (x.ndim == 1 or row < len(x)):
        runs = [load_run(x, row, first + k * step, width) for k in range(count)]
    else:
        runs = [load_run(x, row, first + k * step, width) for k in range(count)]
    return runs


@lw.func
def store_run(x: lw.Value, row: lw.Value, first: lw.Value, values: lw.Value) -> None:
    """Store those of the values that fall inside."""
    length = x.shape[x.ndim - 1]
    if row < (1 if x.ndim == 1 else len(x)):
        if first + len(values) <= length:
            lw.store(x, first if x.ndim == 1 else (row, first), values)
        else:
            for k in lw.unroll(range(len(values) - 1)):
                if first + k < length:
                    lw.store(x, first + k if x.ndim == 1 else (row, first + k), values[k])


@lw.func
def scan_lanes(fn: lw.Value, value: lw.Value, team: lw.Value) -> lw.Value:
    """An inclusive scan within each team of neighbouring lanes."""
    for level in lw.unroll(range((team - 1).bit_length())):
        earlier = lw.subgroup_shuffle(value, lw.lane_id() - (1 << level))
        value = lw.select(lw.lane_id() % team >= 1 << level, value.dtype(fn(earlier, value)), value)
    return value


@lw.func
def scan_run(fn: lw.Value, carry: lw.Value, values: lw.Value, team: lw.Value) -> lw.Value:
    """Each lane of a team has a vector. Gives their scan, which goes on from `carry`, and the next carry."""
    dtype, lane = carry.dtype, lw.lane_id()
    for k in lw.unroll(range(1, len(values))):
        values[k] = dtype(fn(values[k - 1], values[k]))
    within = scan_lanes(fn, values[len(values) - 1], team)
    upto = dtype(fn(carry, within))
    before = lw.select(lane % team == 0, carry, lw.subgroup_shuffle(upto, lane - 1))
    for k in lw.unroll(range(len(values) - 1)):
        values[k] = dtype(fn(before, values[k]))
    values[len(values) - 1] = upto
    return values, dtype(fn(carry, lw.subgroup_shuffle(within, LANES - 1 if team == LANES else lane | (team - 1))))
