"""The library on 8-bit floats."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support.float8 import assert_same, each_float8, every_value, rounded, wide

import lanewise as lw
from lanewise import ops
from lanewise.ops.graphs.sparse import Csr

FAMILIES = ("lanewise.nn.", "lanewise.reduce.", "lanewise.parallel.")
NAMES = [
    name for name in lw.registry if name.startswith(FAMILIES) and not name.endswith(("bincount", "matmul", "attention"))
]


def is_half(value):
    return isinstance(value, np.ndarray) and value.dtype in (np.float16, lw.bf16.numpy)


def case_in(entry, dtype):
    """One of the op's own cases of 16-bit floats, with `dtype` in their place: the first that is not tiny."""

    def convert(value):
        return rounded(value, dtype) if is_half(value) else value

    inputs = entry.inputs(np.random.default_rng(0))
    case = next(each for each in inputs if any(is_half(x) and x.size >= 32 for x in each.args))
    kwargs = {name: convert(value) for name, value in case.kwargs.items()}
    return replace(case, args=tuple(map(convert, case.args)), kwargs=kwargs)


@pytest.mark.parametrize("name", NAMES)
@each_float8
@pytest.mark.sample(host=3)
def test_an_op_agrees_with_its_oracle(backend, dtype, name):
    entry = lw.registry[name]
    case = case_in(entry, dtype)
    report = lw.conform(replace(entry, inputs=lambda _: [case], cases=[], laws=[]), backend)
    assert not report.failures and report.checks["oracle"] == 1


@each_float8
@pytest.mark.sample(host=1)
def test_every_value_is_sorted(backend, dtype):
    x = np.random.default_rng(0).permutation(every_value(dtype))
    order = np.argsort(wide(x), kind="stable")
    assert ops.argsort(x, backend=backend).tolist() == order.tolist()
    values, _ = ops.top_k(x, 12, backend=backend)
    assert_same(values, x[order[::-1][:12]])


def test_an_identity_need_not_fit_the_type(backend):
    x = rounded([-448, -448, 3], lw.f8e4m3)
    assert_same(ops.max(x[:2], backend=backend), x[0, ...])
    assert ops.argmax(x[:2], backend=backend) == 0
    assert_same(ops.scan(lambda a, b: max(a, b), x, -math.inf, backend=backend), x)
    assert_same(ops.softmax(x[:2], backend=backend), rounded([0.5, 0.5], lw.f8e4m3))


@each_float8
def test_sums_are_rounded_once(backend, dtype):
    """In 8 bits a sum of ones would stop at 16 or at 8."""
    ones, zeros = rounded(np.ones(600), dtype), np.zeros(600, np.int32)
    assert_same(ops.cumsum(ones, backend=backend), rounded(np.arange(1, 601), dtype))
    row = Csr(np.int32([0, 100]), zeros[:100], ones[:100], (1, 1))
    assert_same(ops.spmv(row, ones[:1], backend=backend), rounded([100], dtype))


@each_float8
def test_dequantize_gives_the_type(backend, dtype):
    codes = np.arange(-128, 128).astype(np.int8)
    assert_same(ops.dequantize(codes, np.float32([5]), dtype=dtype, backend=backend), rounded(codes * 5.0, dtype))
