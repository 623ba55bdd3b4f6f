"""The faults that the fuzzer has found."""

import numpy as np

import lanewise as lw


def test_a_narrow_cast_of_a_position_in_coarsened_code(backend):
    b = lw.Builder("ramp")
    out, i = b.buffer("out", lw.u8, "write"), b.global_id()
    b.store(out, i, b.cast(b.op("mul", i, b.const(9, lw.index)), lw.u8))
    program, result = b.finish(), np.zeros(1 << 21, np.uint8)
    assert lw.emit(program, "cuda")
    lw.kernel(program)(result, grid=len(result), backend=backend)
    np.testing.assert_array_equal(result, np.arange(len(result)) * 9 % 256)
