"""What NVRTC makes of the 8-bit floats. No GPU is needed."""

import re

import pytest

from lanewise.analysis.facts import Facts
from lanewise.backends import cuda
from lanewise.backends.cuda import nvrtc
from lanewise.ir import Builder
from lanewise.ir.types import FLOAT8S, f32
from lanewise.validate import check


@pytest.mark.parametrize("architecture", [75, 80, 89, 90])
@pytest.mark.parametrize("dtype", FLOAT8S, ids=str)
@pytest.mark.sample(2)
def test_casts_use_the_hardware_and_accesses_merge(dtype, architecture):
    b = Builder("square")
    x, out = b.buffer("x", dtype, access="read"), b.buffer("out", dtype, access="write")
    value = b.cast(b.load(x, b.global_id()), f32)
    b.store(out, b.global_id(), b.cast(b.op("mul", value, value), dtype))
    program = b.finish()
    source = cuda.emit(check(program), Facts.typical(program))
    ptx = nvrtc.compile_ptx(source, architecture)
    assert (f"cvt.rn.satfinite.{dtype.name[2:]}x2.f32" in ptx) == (architecture >= 89)
    assert all(re.search(rf"{op}\.global\S*\.v4\.\w32", ptx) for op in ("ld", "st"))
    assert cuda.compile_cubin(source, architecture).startswith(b"\x7fELF")
