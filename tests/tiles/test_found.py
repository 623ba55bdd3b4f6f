"""Faults that fuzzing found."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.analysis.facts import Facts
from lanewise.ir import walk
from lanewise.passes.tiles.ordering import order_accesses

SIZE = 256


def reversing(between):
    """Each invocation writes an element, and reads another's after `between`."""
    b = lw.Builder("reversing", workgroup_size=SIZE)
    x, out, shared = b.buffer("x", lw.i32, "read"), b.buffer("out", lw.i32, "write"), b.shared("s", lw.i32, SIZE)
    own = b.local_id()
    b.store(shared, own, b.load(x, own))
    between(b, x)
    b.store(out, own, b.load(shared, b.op("sub", b.const(SIZE - 1, lw.index), own)))
    return b.finish()


def load(b, x):
    b.tile_load(x, b.const(0, lw.index), (16,))


def load_in_a_map(b, x):
    b.tile_map((16,), lambda: b.load(x, b.tile_index()))


def load_in_a_loop(b, x):
    with b.for_(b.const(0, lw.index), b.const(2, lw.index)):
        load(b, x)


@pytest.mark.parametrize("between", [load, load_in_a_map, load_in_a_loop])
def test_an_access_to_an_unrelated_tile_orders_scalar_accesses(run, between):
    x, out = np.arange(SIZE, dtype=np.int32), np.zeros(SIZE, np.int32)
    run(lw.kernel(reversing(between)), x, out, groups=1)
    assert (out == x[::-1]).all()


def test_a_barrier_of_the_kernels_own_spares_the_tiles_one():
    def between(b, x):
        b.barrier()
        load_in_a_loop(b, x)

    program = reversing(between)
    ordered = order_accesses(program, Facts.typical(program))
    assert sum(instr.op == "barrier" for instr in walk(ordered.body)) == 1


def test_a_map_reads_what_other_invocations_wrote(run):
    b = lw.Builder("gathering", workgroup_size=SIZE)
    out, shared = b.buffer("out", lw.i32, "write"), b.shared("s", lw.i32, SIZE)
    own, last = b.local_id(), b.const(SIZE - 1, lw.index)
    b.store(shared, own, b.cast(own, lw.i32))
    tile = b.tile_map((SIZE,), lambda: b.load(shared, b.op("sub", last, b.tile_index())))
    b.store(shared, own, b.const(0, lw.i32))
    b.tile_store(out, b.const(0, lw.index), tile)
    found = np.zeros(SIZE, np.int32)
    run(lw.kernel(b.finish()), found, groups=1)
    assert (found == np.arange(SIZE)[::-1]).all()
