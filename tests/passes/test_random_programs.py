"""Lowering changes no result: random programs against the reference interpreter, which shares no pass."""

import numpy as np
import pytest
from support.index_programs import random_case


@pytest.mark.parametrize("seed", range(120))
def test_lowered_program_matches_the_reference(seed):
    case = random_case(seed)
    np.testing.assert_array_equal(case.run_lowered(case.lower()), case.run_reference())
