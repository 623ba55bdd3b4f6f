"""An adjoint has the arrays as they were before the launch. So what an invocation writes and loads again is kept in
variables, one for each place that it writes.

That works where those places are few, and do not change from one turn of a loop to the next.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import reduce
from typing import NamedTuple

from lanewise.autodiff.reverse.accesses import Accesses, indices_of
from lanewise.autodiff.reverse.activity import ADDITIONS, Place
from lanewise.autodiff.reverse.structure import tidied, turn_of
from lanewise.ir import Buffer, Emitter, Instr, Program
from lanewise.ir.instructions import ACCESSES, LOADS, UPDATES
from lanewise.ir.nodes import index_count, may_be_outside
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import bool_
from lanewise.passes.unrolling import unrolled

_MOST_PLACES = 40


def without_products(program: Program, active: Collection[Place]) -> Program:
    """`x[k] *= v` and its kind as a load and a store, where a gradient flows through it."""
    return _Splitting(program, active).run()


def forwarded(program: Program) -> tuple[Program, set[Buffer]]:
    """The same kernel, and the arrays whose loads now matter only where they see no write."""
    accesses = Accesses(program)
    arrays = [x for x in program.buffers if any(map(accesses.follows_a_write, accesses.loads[x]))]
    if accesses.has_barriers or not arrays:
        return program, set()
    if short := {loop for array in arrays for loop in _short_loops(accesses, array)}:
        accesses = Accesses(program := tidied(unrolled(program, {loop: counts_of(loop) for loop in short})))
    chosen = [array for array in arrays if _can_forward(accesses, array)]
    return tidied(_Forwarding(program, accesses, chosen).run()), set(chosen)


def counts_of(loop: Instr) -> range | None:
    """The values of a loop's counter, if they are constants."""
    bounds = [arg.constant for arg in loop.args]
    if not bounds or None in bounds or len(turn_of(loop)) < len(loop.blocks[0]):
        return None
    return range(*bounds) if bounds[2] else range(0)


def _short_loops(accesses: Accesses, array: Buffer) -> set[Instr]:
    """The loops, as over a vector's or a matrix's elements, that leave each write with one place once unrolled."""
    loops, places = set[Instr](), 0
    for write in accesses.writes[array]:
        around = () if accesses.steady.issuperset(indices_of(write)) else accesses.loops[write]
        counts = {loop: each[: _MOST_PLACES + 1] for loop in around if (each := counts_of(loop)) is not None}
        loops.update(counts)
        places += math.prod(map(len, counts.values()))
    return loops if places <= _MOST_PLACES else set()


def _can_forward(accesses: Accesses, array: Buffer) -> bool:
    writes = accesses.writes[array]
    return (
        len(set(map(indices_of, writes))) <= _MOST_PLACES
        and len(set(map(index_count, writes + accesses.loads[array]))) == 1
        and all(write.dtype is None or write.op == "atomic_add" for write in writes)
        and all(accesses.steady.issuperset(indices_of(write)) and not may_be_outside(write) for write in writes)
    )


def _updated(out: Emitter, update: Instr, old: Instr, x: Instr) -> Instr:
    dtype = x.type.widened
    return out.cast(out.op(update.op.split("_", 1)[1], out.cast(old, dtype), out.cast(x, dtype)), old.type)


class _Splitting(Rewriter):
    def __init__(self, program: Program, active: Collection[Place]) -> None:
        super().__init__(program)
        self._active = active

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if instr.op not in UPDATES or instr.op in ADDITIONS or instr.ref not in self._active:
            return self.copy(instr, args)
        old = self.emit("load", *args[:-1], dtype=instr.ref.dtype, attr=instr.attr, ref=instr.ref)
        return self.emit("store", *args[:-1], _updated(self, instr, old, args[-1]), attr=instr.attr, ref=instr.ref)


class _Place(NamedTuple):
    """One of the writes that go there, and slots."""

    write: Instr
    is_written: Instr
    indices: list[Instr]
    value: Instr


class _Forwarding(Rewriter):
    def __init__(self, program: Program, accesses: Accesses, arrays: Collection[Buffer]) -> None:
        super().__init__(program)
        self._accesses = accesses
        self._places = {x: {indices_of(each): self._place(each) for each in accesses.writes[x]} for x in arrays}

    def _place(self, write: Instr) -> _Place:
        indices = [self.var(self.const(0)) for _ in indices_of(write)]
        return _Place(write, self.var(self.const(False, bool_)), indices, self.var(self.const(0, write.ref.dtype)))

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if instr.op not in ACCESSES or instr.ref not in self._places:
            return self.copy(instr, args)
        places, indices = self._places[instr.ref], args[: index_count(instr)]
        near = [each for each in places.values() if not self._accesses.are_apart(each.write, instr)]
        hits = [(place, self._holds(place, instr, indices)) for place in near]

        def latest(loaded: Instr) -> Instr:
            return reduce(lambda value, hit: self.op("select", hit[1], self.get(hit[0].value), value), hits, loaded)

        if instr.op in LOADS:
            return latest(self.copy(instr, args))
        value, own = args[-1], places[indices_of(instr)]
        if instr.op != "store":
            old = self.emit("load", *indices, dtype=instr.ref.dtype, attr=instr.attr, ref=instr.ref)
            value = _updated(self, instr, latest(old), value)
        for place, is_hit in hits:
            self.set(place.value, value if place is own else self.op("select", is_hit, value, self.get(place.value)))
        for slot, new in zip((own.is_written, *own.indices), (self.const(True, bool_), *indices), strict=True):
            self.set(slot, new)
        return self.copy(instr, args)

    def _holds(self, place: _Place, access: Instr, indices: tuple[Instr, ...]) -> Instr:
        holds = self.get(place.is_written)
        for slot, new, a, b in zip(place.indices, indices, indices_of(place.write), indices_of(access), strict=True):
            holds = holds if a is b else self.op("bit_and", holds, self.op("eq", self.get(slot), new))
        return holds
