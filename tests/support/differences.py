"""How a test excuses the documented ways in which a backend may differ."""

from contextlib import contextmanager

import numpy as np
import pytest

import lanewise as lw
from lanewise.ops.catalog.oracles import widen
from lanewise.testing.differences import Difference, differences, least_normal

WEAK_TYPES, FMA, SUBNORMALS = Difference.WEAK_TYPES, Difference.FMA, Difference.SUBNORMALS


def differs(backend, difference):
    return difference in differences(backend)


def skip_if_it_differs(backend, *kinds):
    for difference in kinds:
        if differs(backend, difference):
            pytest.skip(f"on {backend}, {difference.value}")


def promised(backend, *arrays):
    """Where a case, with its operands and its answer in these arrays, has no subnormal that the backend may drop."""
    keep = np.ones(np.broadcast_shapes(*(array.shape for array in arrays)), bool)
    for array in filter(least_normal, arrays) if differs(backend, SUBNORMALS) else ():
        # The least normal number may be a rounded subnormal. The stand-in for an f64 fma has far smaller terms.
        reach = 2.0**106 if array.dtype == np.float64 and differs(backend, FMA) else 1
        with np.errstate(invalid="ignore"):
            size = abs(widen(array))
        keep &= ~((size > 0) & (size <= least_normal(array) * reach))
    return keep


def only_promised(backend, *arrays):
    """The arrays, at those places."""
    keep = promised(backend, *arrays)
    return [np.broadcast_to(array, keep.shape)[keep] for array in arrays]


@contextmanager
def skipping_past_adapter_limits():
    """For a test that means to use more of something than every WebGPU adapter has."""
    try:
        yield
    except lw.BackendError as error:
        if "this WebGPU adapter allows" not in str(error) and "this WebGPU adapter binds" not in str(error):
            raise
        pytest.skip(str(error))
