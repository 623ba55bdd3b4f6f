"""Scalar types."""

import numpy as np
import pytest

import lanewise as lw


@pytest.mark.parametrize("name", ["bool", "i8", "i64", "u16", "u32", "f16", "f64"])
def test_kind_is_numpys_letter(name):
    dtype = getattr(lw, name)
    assert dtype.kind == np.dtype(dtype).kind
