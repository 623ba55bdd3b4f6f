"""What conformance excuses on a device without subnormals, and what it still does not."""

import numpy as np

from lanewise.testing.differences import differences, flush_subnormals, with_underflow_undone


def test_the_host_backends_are_excused_nothing():
    assert not differences("cpu") and not differences("reference") and not differences("debug")


def test_only_subnormals_of_the_computing_type_are_flushed():
    single, half = np.array([-1e-40, 2e-38, np.nan], np.float32), np.array([1e-7], np.float16)
    assert not flush_subnormals([half, np.array([1])]) and half[0] > 0
    assert flush_subnormals([single]) and repr(single[:2].tolist()) == repr([-0.0, float(np.float32(2e-38))])


def test_only_errors_the_size_of_a_lost_subnormal_are_undone():
    x = np.array([1, 1e10, 1, np.inf, 1, 1], np.float32)
    expected = np.array([1e-39, 1e-29, 1e-29, 5, 0.0, 1], np.float32)
    got = np.array([0, 0, 0, 4, -0.0, np.nan], np.float32)
    undone = with_underflow_undone(got, expected, [x])
    assert undone.tobytes() == np.concatenate([expected[:2], got[2:]]).tobytes()
