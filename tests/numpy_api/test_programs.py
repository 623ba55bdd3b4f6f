"""Programs that were written for NumPy alone give NumPy's results under `lw.fuse`, unchanged."""

import pytest
from program_cases import CASES, assert_agree, for_lanewise, fresh, outcome

import lanewise as lw


@pytest.mark.sample(4, host=1)
@pytest.mark.parametrize("name", CASES)
def test_a_program_agrees_with_numpy_and_is_traced_once(name, backend):
    plain, arguments = CASES[name].function, CASES[name].arguments("tiny")
    copies = fresh(arguments)
    expected = outcome(plain(*copies), copies)
    fused, arguments = lw.fuse(plain), for_lanewise(arguments)
    for _ in range(2):  # The second call runs the plan that the first left, with its buffers.
        copies = fresh(arguments)
        assert_agree(outcome(fused(*copies, backend=backend), copies), expected)
    assert fused.explain(*fresh(arguments)).retraced is None
