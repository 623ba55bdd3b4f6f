"""How a test excuses what the contract lets a backend do differently."""

from contextlib import contextmanager

import pytest

import lanewise as lw
from lanewise.testing.differences import Difference, differences

WEAK_TYPES, FMA, SUBNORMALS = Difference.WEAK_TYPES, Difference.FMA, Difference.SUBNORMALS


def differs(backend, difference):
    return difference in differences(backend)


def skip_if_it_differs(backend, *kinds):
    for difference in kinds:
        if differs(backend, difference):
            pytest.skip(f"on {backend}, {difference.value}")


@contextmanager
def skipping_past_adapter_limits():
    """For a test that means to use more of something than every WebGPU adapter has."""
    try:
        yield
    except lw.BackendError as error:
        if "this WebGPU adapter allows" not in str(error) and "this WebGPU adapter binds" not in str(error):
            raise
        pytest.skip(str(error))
