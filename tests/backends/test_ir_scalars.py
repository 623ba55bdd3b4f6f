"""Every exact operation and every cast, on every backend. A program holds many, so that few are compiled."""

import functools
import itertools

import numpy as np
import pytest
from support import scalars
from support.differences import FMA, WEAK_TYPES, differs, promised, skip_if_it_differs

import lanewise as lw
from lanewise.ir.types import STORAGE_TYPES, bool_, f32, f64, i32, i64, index, u32, u64, weak_float

PUBLIC_ROWS = [row for row in scalars.EXACT_ROWS if not row.lowered and row.name not in ("powi", "select")]
ARITHMETIC_TYPES = [i32, u32, i64, u64, f32, f64]


def meaning(backend, dtype):
    """The fixed type that `dtype` stands for."""
    return {index: i32, weak_float: f32}.get(dtype, dtype) if differs(backend, WEAK_TYPES) else dtype.concrete


def compute(backend, inputs, formulas):
    """Run `formulas(b, *values)` on each row of `inputs`, a list of (column, type). Gives its columns."""
    b = lw.Builder("scalars", workgroup_size=64)
    i = b.global_id()
    values = []
    for place, (_, dtype) in enumerate(inputs):
        loaded = b.load(b.buffer(f"x{place}", meaning(backend, dtype), access="read"), i)
        values.append(loaded if dtype is dtype.concrete else b.cast(loaded, dtype))
    results = formulas(b, *values)
    count = len(inputs[0][0])
    types = dict.fromkeys(meaning(backend, result.dtype) for result in results)
    buffers = {dtype: b.buffer(f"out_{dtype}", dtype, access="write", ndim=2) for dtype in types}
    outputs = {dtype: np.ones((len(results), count), dtype.numpy) for dtype in types}
    for place, result in enumerate(results):
        dtype = meaning(backend, result.dtype)
        stored = result if result.dtype is dtype else b.cast(result, dtype)
        b.store(buffers[dtype], (b.const(place, index), i), stored)
    arrays = [scalars.array(column, meaning(backend, dtype)) for column, dtype in inputs]
    lw.kernel(b.finish())(*arrays, *outputs.values(), grid=count, backend=backend)
    return [outputs[meaning(backend, result.dtype)][place] for place, result in enumerate(results)]


def check(backend, dtype, result, expected, label, *columns):
    """The columns of floats have the type `dtype`."""
    floats = [scalars.array(each, meaning(backend, dtype)) for each in columns if isinstance(each[0], float)]
    keep = promised(backend, np.array(expected, result.dtype), *floats)
    keep &= promised(backend, result) | (np.array(expected, result.dtype) != 0)  # An underflow may stop short of 0.
    expected, *columns = (list(itertools.compress(each, keep)) for each in (expected, *columns))
    scalars.assert_same(result[keep], expected, label, *columns)


@functools.cache
def oracle(name, dtype, *columns):
    return [scalars.apply(name, dtype, *case) for case in zip(*columns, strict=True)]


@pytest.mark.parametrize("dtype", [bool_, *ARITHMETIC_TYPES, index, weak_float], ids=str)
@pytest.mark.sample(host=1)
def test_exact_rows(backend, dtype):
    rows = [row for row in PUBLIC_ROWS if dtype in row.domain.dtypes]
    if dtype is f64 and differs(backend, FMA):
        rows = [row for row in rows if row.name != "fma"]
    columns = scalars.triples(meaning(backend, dtype))
    results = compute(
        backend,
        [(column, dtype) for column in columns],
        lambda b, *x: [b.op(row.name, *x[: len(row.operands)]) for row in rows],
    )
    for row, result in zip(rows, results, strict=True):
        operands = columns[: len(row.operands)]
        check(backend, dtype, result, oracle(row.name, meaning(backend, dtype), *operands), row.name, *operands)


@pytest.mark.parametrize("dtype", ARITHMETIC_TYPES, ids=str)
@pytest.mark.sample(host=5)
def test_a_constant_operand_changes_nothing(backend, dtype):
    """Constants invite rewrites, such as a shift for a division or `x` for `x + 0`."""
    if dtype.is_float:
        names, constants = "add sub mul div minimum maximum lt", [0.0, -0.0, 1.0, -1.0, 2.0, 3.0, np.nan]
    else:
        names = "sub mul floor_div mod shl shr rotl bit_and lt"
        constants = [scalars.wrap(value, dtype) for value in (0, 1, -1, 7, 8, dtype.bits, 2 ** (dtype.bits - 1))]
    column = tuple(scalars.edges(dtype))
    cases = [(name, value, 1) for name in names.split() for value in constants]
    cases += [(name, value, -1) for name in names.split() for value in constants[:2]]
    results = compute(
        backend,
        [(column, dtype)],
        lambda b, x: [b.op(name, *(x, b.const(value, dtype))[::order]) for name, value, order in cases],
    )
    for (name, value, order), result in zip(cases, results, strict=True):
        operands = (column, (value,) * len(column))[::order]
        expected = [scalars.apply(name, dtype, *case) for case in zip(*operands, strict=True)]
        check(backend, dtype, result, expected, name, *operands)


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
def test_fma_rounds_once_and_a_product_and_sum_twice(backend, dtype):
    columns = scalars.hard_fma_cases(dtype)
    fused, separate = compute(
        backend,
        [(column, dtype) for column in columns],
        lambda b, x, y, z: [b.fma(x, y, z), b.op("add", b.op("mul", x, y), z)],
    )
    products = tuple(oracle("mul", dtype, *columns[:2]))
    check(backend, dtype, separate, oracle("add", dtype, products, columns[2]), "mul, add", *columns, products)
    skip_if_it_differs(backend, FMA)
    check(backend, dtype, fused, oracle("fma", dtype, *columns), "fma", *columns)


@pytest.mark.parametrize("exponent_type", [i32, u32, i64, u64], ids=str)
@pytest.mark.sample(host=2)
def test_powi(backend, exponent_type):
    powers = [scalars.wrap(n, exponent_type) for n in (0, 1, 2, 5, 39, -1, -2, -149, 2**24 + 1)]
    powers += [exponent_type.min, exponent_type.max]
    bases = {
        dtype: [scalars.cast(x, dtype) for x in (-0.0, 1, -1, 2, 3, -7, 1.1, np.nan, np.inf) for _ in powers]
        for dtype in ARITHMETIC_TYPES
    }
    exponents = tuple(powers * 9)
    results = compute(
        backend,
        [(exponents, exponent_type), *((column, dtype) for dtype, column in bases.items())],
        lambda b, n, *xs: [b.op("powi", x, n) for x in xs],
    )
    for (dtype, column), result in zip(bases.items(), results, strict=True):
        expected = oracle("powi", dtype, tuple(column), exponents)
        check(backend, dtype, result, expected, f"{dtype} powi", column, exponents)


@pytest.mark.parametrize("source", [*STORAGE_TYPES, index], ids=str)
@pytest.mark.sample(host=4)
def test_casts(backend, source):
    column = scalars.cast_inputs(meaning(backend, source))
    targets = [*STORAGE_TYPES, index, weak_float]
    results = compute(backend, [(column, source)], lambda b, x: [b.cast(x, target) for target in targets])
    for target, result in zip(targets, results, strict=True):
        fixed = meaning(backend, target)
        check(backend, source, result, [scalars.cast(value, fixed) for value in column], f"to {target}", column)


def test_bitcasts(backend):
    sources = [lw.u8, lw.u16, u32, u64]
    columns = {dtype: (scalars.edges(dtype) + scalars.random_values(dtype, 99))[:99] for dtype in sources}
    targets = [dtype for dtype in STORAGE_TYPES if dtype is not bool_]

    def formulas(b, *xs):
        there = [b.bitcast(xs[sources.index(target.unsigned)], target) for target in targets]
        return there + [b.bitcast(x, x.dtype.signed) for x in there]

    results = compute(backend, [(column, dtype) for dtype, column in columns.items()], formulas)
    for target, result in zip(targets + [target.signed for target in targets], results, strict=True):
        bits = columns[target.unsigned]
        scalars.assert_same(result, [scalars.from_bits(x, target) for x in bits], f"to {target}", bits)


def test_select_and_constants_in_every_type(backend):
    flags = scalars.random_values(bool_, 70)
    columns = {dtype: scalars.random_values(dtype, 70, seed=5) for dtype in STORAGE_TYPES}
    constants = {dtype: scalars.edges(dtype)[-2] for dtype in STORAGE_TYPES}
    results = compute(
        backend,
        [(flags, bool_), *((column, dtype) for dtype, column in columns.items())],
        lambda b, flag, *xs: [b.select(flag, x, b.const(constants[x.dtype], x.dtype)) for x in xs],
    )
    for (dtype, column), result in zip(columns.items(), results, strict=True):
        expected = [x if flag else constants[dtype] for flag, x in zip(flags, column, strict=True)]
        scalars.assert_same(result, expected, f"{dtype} select", flags, column)


def test_scalar_parameters_in_every_type(backend):
    b = lw.Builder("scalar_parameters")
    for dtype in STORAGE_TYPES:
        b.store(b.buffer(f"out_{dtype}", dtype, access="write"), b.global_id(), b.scalar(f"x_{dtype}", dtype))
    kernel = lw.kernel(b.finish())
    for seed in range(3):
        values = [scalars.random_values(dtype, 1, seed)[0] for dtype in STORAGE_TYPES]
        outputs = [np.zeros(3, dtype.numpy) for dtype in STORAGE_TYPES]
        kernel(*(x for pair in zip(outputs, values, strict=True) for x in pair), grid=3, backend=backend)
        for dtype, output, value in zip(STORAGE_TYPES, outputs, values, strict=True):
            scalars.assert_same(output, [value] * 3, str(dtype))


def test_the_low_half_of_a_float_converted_to_64_bits(backend):
    column = [2.0**32, 2.0**32 + 512, 2.0**40 + 2**20, 5.0]
    results = compute(backend, [(column, f32)], lambda b, x: [b.cast(b.cast(x, wide), u32) for wide in (i64, u64)])
    assert [result.tolist() for result in results] == [[0, 512, 2**20, 5]] * 2
