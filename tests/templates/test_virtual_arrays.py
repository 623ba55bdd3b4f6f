"""Kernel code that is handed virtual arrays does its work with a formula's steps spliced in."""

import numpy as np
import pytest
from support.fusion import assert_same, whole

import lanewise as lw
from lanewise.ir import walk
from lanewise.ir.fragment import Fragment
from lanewise.ir.nodes import NOWHERE
from lanewise.lang.virtual import NeedsMemory
from lanewise.templates.formula import CHUNK, COLUMN, INNER, OUTER, Formula, Slot, Step, Write
from lanewise.templates.splicing import PLANE, Splicer


def fragment(operands, body):
    return Fragment.build("step", [lw.f32] * operands, body)


def positions(*axes):
    return [Step("position", dtype=lw.index, attr=axis) for axis in axes]


def applied(function, *args, number):
    """Step `number` applies the function, and the next one is its result."""
    return Step("apply", args, attr=function), Step("result", (number,), lw.f32, 0)


def launch(built, arrays, sizes, backend, **grid):
    lw.kernel(built.program)(*arrays, *(sizes[name] for name in built.sizes), backend=backend, **grid)


INCREMENT = fragment(1, lambda out, x: out.op("add", x, out.const(1, lw.f32)))
BIASED_RELU = fragment(2, lambda out, x, bias: out.op("maximum", out.op("add", x, bias), out.const(0, lw.f32)))
LINEAR = Formula(
    "linear",
    NOWHERE,
    (Slot("x", lw.f32, 3), Slot("w", lw.f32, 2), Slot("bias", lw.f32, 1), Slot("out", lw.f32, 3, written=True)),
    (
        *positions(CHUNK, OUTER, COLUMN, INNER),
        Step("read", (0, 1, 2), lw.f32, 0),
        *applied(INCREMENT, 4, number=5),  # 6: the left operand.
        Step("read", (3, 2), lw.f32, 1),  # 7: the right one, transposed and broadcast.
        Step("given", dtype=lw.f32),  # 8: their product.
        Step("read", (3,), lw.f32, 2),
        *applied(BIASED_RELU, 8, 9, number=10),
    ),
    (Write(3, (0, 1, 3), 11),),
)
BATCH, ROWS, DEPTH, COLUMNS = 2, 5, 21, 70


@lw.func
def product(a, b, out):
    batch, i, j = lw.global_id(2), lw.global_id(1), lw.global_id()
    total = lw.f32(0)
    for k in range(32):
        total += lw.load(a, (batch, i, k), fill=0) * lw.load(b, (batch, k, j), fill=1)
    out[batch, i, j] = total


def test_a_kernel_gains_a_prologue_and_an_epilogue(backend):
    """The loop overhangs the operands, and what fills them must not go through the prologue."""
    splicer = Splicer(LINEAR, (64, 1, 1), wide=False)
    a, b = splicer.array(6, (CHUNK, OUTER, COLUMN)), splicer.array(7, (CHUNK, COLUMN, INNER))
    built = splicer.compile(product, a, b, splicer.array(8, (CHUNK, OUTER, INNER), LINEAR.writes))
    x, w, bias = whole(BATCH, ROWS, DEPTH), whole(COLUMNS, DEPTH, seed=1), whole(COLUMNS, seed=2)
    out = np.empty((BATCH, ROWS, COLUMNS), np.float32)
    sizes = {"chunks": BATCH, "outer": ROWS, "columns": DEPTH, "inner": COLUMNS}
    launch(built, (x, w, bias, out), sizes, backend, grid=(COLUMNS, ROWS, BATCH))
    assert_same(out, np.maximum((x + 1) @ w.T + bias, 0))


AROUND = Formula(
    "around",
    NOWHERE,
    (Slot("x", lw.f32, 2), Slot("out", lw.f32, 2, written=True)),
    (
        *positions(OUTER, INNER),
        Step("read", (0, 1), lw.f32, 0),
        *applied(INCREMENT, 2, number=3),
        Step("given", dtype=lw.f32),
        *applied(INCREMENT, 5, number=6),
    ),
    (Write(1, (0, 1), 7),),
)


def between_increments(template):
    """The template's `a` is `x + 1`, and one more than what it writes is stored."""
    splicer = Splicer(AROUND, (32, 1, 1), wide=False)
    return splicer.compile(lw.func(template), splicer.array(4, PLANE), splicer.array(5, PLANE, AROUND.writes))


def vectors(a, out):
    for first in range(0, a.shape[1], 4):
        lw.store(out, (lw.global_id(), first), lw.load(a, (lw.global_id(), first), 4)[::-1])


def overhanging(a, out):
    for first in range(-2, a.shape[1], 4):
        lw.store(out, (lw.global_id(), first), lw.load(a, (lw.global_id(), first + 1), 4, fill=50), skip_outside=True)


def attributes(a, out):
    for j in range(out.shape[-1]):
        out[lw.global_id(), j] = a.dtype(a.size * 100 + len(a) * 10 + a.ndim) + a[-1, j]


def first_read_in_a_branch(a, out):
    i = lw.global_id()
    for j in range(out.shape[1]):
        extra = a[i, j] if j % 2 else 0
        out[i, j] = a[i, j] + extra


def written_twice(a, out):
    i = lw.global_id()
    for j in range(out.shape[1]):
        out[i, j] = 0
        out[i, j] = a[i, j]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (vectors, lambda a: a.reshape(3, 2, 4)[..., ::-1].reshape(3, 8)),
        (overhanging, lambda a: np.pad(a[:, 1:], ((0, 0), (0, 1)), constant_values=50)),
        (attributes, lambda a: np.tile(2432 + a[-1], (3, 1))),
        (written_twice, lambda a: a),
        (first_read_in_a_branch, lambda a: a * np.tile(np.float32([1, 2]), 4)),
    ],
    ids=lambda value: value.__name__.strip("<>"),
)
def test_it_is_used_like_any_array(template, expected, backend):
    x, out = whole(3, 8), np.empty((3, 8), np.float32)
    launch(between_increments(template), (x, out), {"outer": 3, "inner": 8}, backend, grid=3)
    assert_same(out, expected(x + 1) + 1)


def test_an_element_is_computed_once():
    def squares(a, out):
        i, j = lw.global_id(1), lw.global_id()
        out[i, j] = a[i, j] * a[i, j]

    assert [instr.op for instr in walk(between_increments(squares).program.body)].count("load") == 1


def atomic(a, out):
    lw.atomic_add(out, (0, 0), a[0, 0])


def update(a, out):
    out[0, 0] += a[0, 0]


def flat(a, out):
    out.flat[0] = a[0, 0]


@pytest.mark.parametrize("template", [atomic, update, flat])
def test_it_declines_what_needs_memory(template):
    with pytest.raises(NeedsMemory) as caught:
        between_increments(template)
    assert caught.value.array.buffer.name == "step5"
