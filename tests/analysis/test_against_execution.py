"""Every claim of the analyses, checked on the values that random programs really compute."""

import math

import numpy as np
import pytest
from support.index_programs import random_case

from lanewise.analysis.affine import linear_forms
from lanewise.analysis.lanes import across_run
from lanewise.analysis.ranges import value_ranges
from lanewise.ir import cooperates


def lane_groups(program, count, width):
    together = math.prod(program.workgroup_size) if cooperates(program) else count
    for group in range(0, count, together):
        for first in range(group, group + together, width):
            yield slice(first, min(first + width, group + together))


@pytest.mark.parametrize("seed", range(1000, 1080))
def test_claims_hold(seed):
    case = random_case(seed)
    program = case.lower()
    width = 32 if cooperates(program) else (4, 8, 32)[seed % 3]
    lanes = across_run(program, case.facts, width)
    ranges, forms = value_ranges(program, case.facts), linear_forms(program)
    latest = {}

    def check_stride(instr, mask, values):
        modulus, stride = 1 << instr.dtype.bits, lanes.stride(instr)
        for part in lane_groups(program, len(mask), width):
            firsts = {(int(values[part][k]) - int(k) * stride) % modulus for k in np.flatnonzero(mask[part])}
            assert len(firsts) <= 1
            assert all(first % lanes.alignment(instr) == 0 for first in firsts)

    def watch(instr, mask, values):
        if instr.op == "if" and instr not in lanes.divergent:
            for part in lane_groups(program, len(mask), width):
                assert len(set(values[part][mask[part]])) <= 1
        if instr.dtype is None:
            return
        if lanes.stride(instr) is not None:
            check_stride(instr, mask, values)
        if instr.dtype.is_integer:
            latest[instr] = values.astype(object)
            assert ranges[instr][0] <= int(values[mask].min()) <= int(values[mask].max()) <= ranges[instr][1]
            total = forms[instr].constant + sum(latest[term] * k for term, k in forms[instr].terms.items())
            assert not ((total - latest[instr]) % (1 << instr.dtype.bits))[mask].any()

    case.run_lowered(program, watch)
    assert latest
