"""Tells a kernel when no other thread can be applying atomics, so that a load and a store will do for each.

A locked instruction takes several times as long, even with nobody to contend with. A launch that the pool shares always
needs them, and so does one on memory that another process may have. Any other needs them only while some thread of
the process is in another launch, on what may be the same array.

One word counts the threads that are in such kernels. A thread that finds it at 0 marks it as its own, and those
that come later wait until it leaves, which it does at every poll. After that they all use locks.

The library's kernels stay out of this, as no op promises anything to two calls that write one array.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lanewise.analysis.facts import Facts
from lanewise.backends.cpu.status import Word
from lanewise.backends.cpu.writer import I1, I64, NO, PTR, Operand, Type, Writer
from lanewise.ir import Instr, Program, walk
from lanewise.ir.instructions import ATOMICS
from lanewise.ir.nodes import only_reads

_TAKEN = 1 << 32


def may_lock(instr: Instr) -> bool:
    return instr.op in ATOMICS and instr.ref.space == "global" and not only_reads(instr)


def may_skip_locks(program: Program, facts: Facts) -> bool:
    return facts.private or program.bounds != "checked"


class Turnstile:
    def __init__(self, out: Writer, block: Operand, program: Program, facts: Facts) -> None:
        self._out, self._block = out, block
        can_skip = may_skip_locks(program, facts) and any(map(may_lock, walk(program.body)))
        self._is_used = can_skip and program.bounds == "checked"
        self._is_alone = out.alloca(I1, "alone") if can_skip else None

    def is_alone(self) -> Operand:
        return NO if self._is_alone is None else self._out.load(I1, self._is_alone)

    def enter(self) -> None:
        if self._is_alone is None:
            return
        out = self._out
        is_unshared = out.compare("eq", out.load(I64, out.offset(self._block, "i64", int(Word.IS_SHARED))), 0)
        out.store(is_unshared, self._is_alone)
        if not self._is_used:
            return
        count, wait, inside = self._count(), out.fresh("wait"), out.fresh("inside")
        with out.when(is_unshared):
            swap = out.let(Type("{i64, i1}"), f"cmpxchg {count}, i64 0, i64 {_TAKEN} acquire monotonic")
            out.store(out.let(I1, f"extractvalue {swap}, 1"), self._is_alone)
        out.require(out.negate(self.is_alone()), inside)
        out.let(I64, f"atomicrmw add {count}, i64 1 monotonic")
        out.begin(wait)
        out.branch(out.compare("ult", out.let(I64, f"load atomic i64, {count} acquire, align 8"), _TAKEN), inside, wait)
        out.begin(inside)

    def leave(self) -> None:
        if self._is_used:
            share = self._out.select(self.is_alone(), I64.constant(_TAKEN), I64.constant(1))
            self._out.let(I64, f"atomicrmw sub {self._count()}, {share} release")

    @contextmanager
    def outside(self) -> Iterator[None]:
        """For a poll, in which a signal's handler may launch a kernel or fork."""
        self.leave()
        yield
        self.enter()

    def _count(self) -> Operand:
        return self._out.load(PTR, self._out.offset(self._block, "i64", int(Word.TURNSTILE)))
