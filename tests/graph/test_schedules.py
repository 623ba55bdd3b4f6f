"""Each way of sharing out a kernel's work gives exact answers, without a race or a stray access."""

import numpy as np
import pytest
from support.fusion import BF16, assert_as_numpy, assert_same, normal, whole

import lanewise as lw
from lanewise import ops
from lanewise.backends.cuda import emit, nvrtc
from lanewise.graph.fusion import emission
from lanewise.numpy_api.stand_ins import StandIn
from lanewise.runtime.kernels.specialization import Specialization
from lanewise.templates.map import Map
from lanewise.templates.rows import Rows
from lanewise.templates.shifted_rows import ShiftedRows
from lanewise.templates.staged import Staged
from lanewise.templates.tiles import Tiles
from lanewise.testing.fuzz.arrays.functions import names_for_numpy, names_for_tracing


def along(axis):
    def function(x):
        shifted = x - x.max(axis=axis, keepdims=True)
        total = shifted.sum(axis=axis, keepdims=True)
        return shifted * 2 + total, total, x.argmax(axis=axis)

    return function


NARROW = whole(20003, seed=1).astype(np.float16)


def weighted(x):
    """The first row is aligned whatever the others are."""
    return (x - (x * x[0]).sum(axis=1, keepdims=True)) + NARROW


def in_cells(x):
    return x.reshape(-1, 2, x.shape[1] // 2, 2).max(axis=(1, 3))


def joined(x):
    return np.concatenate([x[:, :3] * 2, x], axis=1)


def across(x):
    return x - x.sum(axis=1, keepdims=True), (x * x).sum(axis=0)


def ordered(x):
    names = names_for_tracing() if isinstance(x, StandIn) else names_for_numpy()
    return names["last_nonzero"](x.astype(np.int32) // 7, 1)


def turned(x):
    return x + x.reshape(x.shape[::-1]).T


def rows(condition):
    return lambda plan: isinstance(plan, Rows) and condition(plan)


def shifted(condition):
    return lambda plan: isinstance(plan, ShiftedRows) and condition(plan)


CASES = {
    "short rows": (along(1), (300, 5), lambda plan: isinstance(plan, Staged)),
    "short rows with padding": (along(1), (131, 32), lambda plan: isinstance(plan, Staged)),
    "short rows, joined": (joined, (150, 7), lambda plan: isinstance(plan, Staged)),
    "short columns": (along(0), (12, 100), lambda plan: isinstance(plan, Map)),
    "cells": (in_cells, (10, 38), lambda plan: isinstance(plan, Map)),
    "down the columns": (along(0), (70, 100), rows(lambda plan: plan.abreast == 32 and plan.held)),
    "a middle axis": (along(1), (3, 200, 5), rows(lambda plan: plan.abreast == 5 and plan.held)),
    "a long middle axis": (along(1), (2, 5001, 3), rows(lambda plan: plan.team > 16 and not plan.held)),
    "few rows down the columns": (along(1), (37, 9, 13), rows(lambda plan: plan.abreast == 13 and plan.teams > 1)),
    "several teams": (along(1), (37, 128), rows(lambda plan: plan.teams > 1)),
    "held": (along(1), (3, 4096), rows(lambda plan: plan.held and plan.team > 32 and not plan.ragged)),
    "ragged": (along(1), (3, 1001), rows(lambda plan: plan.held and plan.ragged)),
    "stash": (along(1), (2, 20000), rows(lambda plan: plan.stash and not plan.overflows)),
    "odd stash": (along(1), (9, 20001), shifted(lambda plan: plan.rows.stash)),
    "overflowing stash": (along(1), (2, 100_004), rows(lambda plan: plan.overflows)),
    "odd overflowing stash": (along(1), (3, 100_003), shifted(lambda plan: plan.rows.overflows)),
    "odd, just over a round": (along(1), (8, 16385), shifted(lambda plan: True)),
    "odd with weights": (weighted, (9, 20003), shifted(lambda plan: len(plan.realigned) == 2)),
    "chunked": (along(None), (3, 100_003), rows(lambda plan: plan.chunked and plan.team > 1)),
    "chunked down the columns": (along(0), (1001, 40), rows(lambda plan: plan.chunked and plan.abreast > 1)),
    "across": (across, (601, 100), rows(lambda plan: plan.capacity and not plan.stash)),
    "across long rows": (across, (520, 1500), rows(lambda plan: plan.capacity and plan.team > 32)),
    "ordered": (ordered, (5, 1001), rows(lambda plan: plan.team > 1)),
    "ordered in chunks": (ordered, (1, 300_001), rows(lambda plan: plan.chunked)),
    "tiles": (turned, (70, 130), lambda plan: isinstance(plan, Tiles)),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sample(host=5)
def test_exact_answers(name, backend):
    function, shape, _ = CASES[name]
    assert_as_numpy(function, whole(*shape), backend=backend)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sample(4)
def test_the_case_reaches_its_schedule_and_is_clean(name, monkeypatch):
    function, shape, is_meant = CASES[name]
    x, kernels, instantiate = whole(*shape), [], emission.instantiate
    monkeypatch.setattr(emission, "instantiate", lambda *args: kernels.append(instantiate(*args)) or kernels[-1])
    assert_same(lw.fuse(function)(x, backend="debug"), function(x))
    schedules = [kernel.schedule for kernel in kernels]
    assert any(map(is_meant, schedules)), schedules


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sample(1)
def test_nvrtc_compiles_it(name, monkeypatch):
    try:
        nvrtc.version()
    except lw.BackendError:
        pytest.skip("needs the cuda extra")
    function, shape, _ = CASES[name]
    launched, run = [], Specialization.run

    def record(self, *args):
        run(self, *args)
        launched.extend((self.validated, facts) for _, _, facts in self._executables)

    monkeypatch.setattr(Specialization, "run", record)
    lw.fuse(function)(whole(*shape), backend="reference")
    assert launched
    for program, facts in launched:
        assert nvrtc.compile_cubin(emit(program, facts), 90)


@pytest.mark.parametrize(
    "name",
    [
        "short rows",
        "short columns",
        "a middle axis",
        "several teams",
        "ragged",
        "odd stash",
        "overflowing stash",
        "chunked",
    ],
)
@pytest.mark.sample(host=2)
def test_in_place(name, backend):
    function, shape, _ = CASES[name]
    for where in {backend, "debug" if backend == "reference" else backend}:
        x = whole(*shape)
        expected = function(x)[0]
        lw.fuse(lambda x: function(x)[0])(x, out=x, backend=where)
        assert_same(x, expected)


@pytest.mark.parametrize("length", [7, 100, 4097, 20001])
@pytest.mark.parametrize("dtype", [np.float32, BF16], ids=["f32", "bf16"])
def test_a_rows_bits_depend_on_nothing_but_the_row(length, dtype, backend):
    x = normal(5, length + 1, dtype=dtype)[:, 1:]
    wide = lw.fuse(lambda x: x.astype(lw.f32).sum(axis=1))
    busy = lw.fuse(lambda x: (x.astype(lw.f32).sum(axis=1), ops.softmax(x)))
    expected = wide(x, backend=backend)
    assert_same(wide(x[3:4].copy(), backend=backend), expected[3:4])
    assert_same(busy(x.copy(), backend=backend)[0], expected)


@pytest.mark.parametrize("length", [16385, 20002, 70001])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, BF16], ids=["f32", "f64", "bf16"])
@pytest.mark.sample(host=1)
def test_a_long_odd_row_has_the_same_bits_at_every_alignment(length, dtype, backend):
    row, weight, bias = (normal(3, length, dtype=dtype)[k].copy() for k in range(3))

    @lw.fuse
    def function(x, weight, bias):
        return (x.astype(lw.f32) ** 2).sum(axis=1), x.argmax(axis=1), ops.layer_norm(x, weight, bias)

    squares, places, normed = function(np.tile(row, (8, 1)), weight, bias, backend=backend)
    for result in (squares, places, normed):
        assert_same(result, np.repeat(result[:1], 8, axis=0))
    alone = lw.fuse(lambda x: (x.astype(lw.f32) ** 2).sum(axis=1))
    assert_same(alone(row[None], backend=backend), squares[:1])
    row, weight, bias = (each.astype(np.float64) for each in (row, weight, bias))
    assert places[0] == row.argmax()
    np.testing.assert_allclose(squares[0], (row**2).sum(), rtol=1e-6)
    expected, step = (row - row.mean()) / np.sqrt(row.var() + 1e-5) * weight + bias, 2**-8 if dtype == BF16 else 1e-6
    np.testing.assert_allclose(normed[0].astype(np.float64), expected, rtol=step, atol=2e-6)


@pytest.mark.parametrize("rows", [1, 3])
def test_a_long_odd_row_is_replaced_without_a_race_after_a_call_at_other_alignments(rows):
    centred = lw.fuse(lambda x: x - x.max(axis=1, keepdims=True))
    memory = normal(2, rows, 16400)
    first = -memory.ctypes.data % 16 // memory.itemsize
    x, out = memory[0, :, first : first + 16385], memory[1, :, first + 1 : first + 16386]
    expected = x - x.max(axis=1, keepdims=True)
    assert_same(centred(x, out=out, backend="debug"), expected)
    assert_same(centred(x, out=x, backend="debug"), expected)


def test_unaligned_rows_right_after_aligned_ones(backend):
    sums, x = lw.fuse(lambda x: x.sum(axis=1)), np.arange(21).reshape(3, 7)
    assert sums(x[:, 1:].copy(), backend=backend).tolist() == [21, 63, 105]
    assert sums(x[:, 1:], backend=backend).tolist() == [21, 63, 105]


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 40), ()])
def test_empty_arrays_and_those_without_axes(shape, backend):
    def function(x):
        return x * 2, x.sum(), (x + 1).sum(axis=-1 if shape else None), x - x.sum(), x.T.reshape(1, x.size)

    assert_as_numpy(function, whole(*shape), backend=backend)
