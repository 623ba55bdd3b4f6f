import itertools

import numpy as np
import pytest

from lanewise.analysis.affine import Linear, linear_forms
from lanewise.analysis.facts import SMALL_LIMIT, Facts
from lanewise.analysis.ranges import value_ranges
from lanewise.ir import OPERATIONS, Builder
from lanewise.ir.types import bool_, i32, index, u8, u32

BINARY = "add sub mul minimum maximum floor_div mod quot rem bit_and bit_or bit_xor shl shr".split()


@pytest.mark.parametrize("dtype", [i32, u32])
@pytest.mark.parametrize("op", BINARY)
def test_every_pair_of_operands_gives_a_result_in_range(op, dtype):
    spans = [(0, 0), (0, 5), (3, 9), (29, 34), (-7, -2), (-3, 4), (dtype.max - 3, dtype.max)]
    spans = [span for span in (*spans, (dtype.min, dtype.min + 2)) if span[0] >= dtype.min]
    b = Builder("k")
    flag = b.scalar("flag", bool_)
    values = {span: b.select(flag, *(b.const(end, dtype) for end in span)) for span in spans}
    results = {pair: b.op(op, *map(values.get, pair)) for pair in itertools.product(spans, spans)}
    program = b.finish()
    ranges = value_ranges(program, Facts.unknown(program))
    for pair, result in results.items():
        x, y = np.meshgrid(*(np.arange(low, high + 1).astype(dtype.carrier) for low, high in pair))
        with np.errstate(all="ignore"):
            actual = OPERATIONS[op].evaluate(x, y)
        assert ranges[result][0] <= int(actual.min()) <= int(actual.max()) <= ranges[result][1], pair


def test_known_ranges():
    b = Builder("k", 64)
    n = b.scalar("n", index)
    expected = {
        b.global_id(): (0, SMALL_LIMIT - 1),
        b.op("shl", b.local_id(), b.const(2, index)): (0, 252),
        b.cast(b.scalar("byte", u8), index): (0, 255),
        b.op("bit_and", n, b.const(15, index)): (0, 15),
        b.op("add", n, b.const(1, index)): (index.min, index.max),
    }
    with b.for_(b.const(0, index), b.const(1000, index), b.const(64, index)) as counter:
        expected[counter] = (0, 960)
    program = b.finish()
    ranges = value_ranges(program, Facts.typical(program))
    assert {value: ranges[value] for value in expected} == expected


def test_linear_forms_wrap_and_stop_at_a_widening_cast():
    b = Builder("k")
    x, y = b.scalar("x", u32), b.scalar("y", u32)
    total = b.op("sub", b.op("shl", b.op("add", x, b.const(u32.max, u32)), b.const(2, u32)), y)
    cancelled, wide = b.op("add", total, y), b.cast(total, index)
    forms = linear_forms(b.finish())
    assert forms[total] == Linear({x: 4, y: -1}, -4)
    assert forms[cancelled] == Linear({x: 4}, -4)
    assert forms[wide] == Linear({wide: 1}, 0)


def test_a_slot_is_bounded_only_if_no_loop_carries_it():
    b = Builder("k")
    zero, five = b.const(0, index), b.const(5, index)
    carried, chosen = b.var(zero), b.var(zero)
    with b.if_(b.scalar("flag", bool_)):
        b.set(chosen, five)
    with b.loop():
        values = b.get(carried), b.get(chosen)
        b.set(carried, b.op("add", values[0], five))
    program = b.finish()
    ranges = value_ranges(program, Facts.unknown(program))
    assert [ranges[value] for value in values] == [(index.min, index.max), (0, 5)]
