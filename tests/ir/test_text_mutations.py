"""Only `lw.Error` comes out of damaged text, and whatever validates compiles and runs."""

import pytest
from support.mutations import exercise, mutant


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.sample(1)
def test_mutants(seed):
    exercise(mutant(seed, steps=40))
