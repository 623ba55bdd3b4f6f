"""The code with which a kernel, or the pool, reads and sets a launch's status words."""

from __future__ import annotations

from lanewise.backends.cpu.status import State, Word
from lanewise.backends.cpu.writer import I1, PTR, Operand, Type, Writer


def word(out: Writer, block: Operand, place: int) -> Operand:
    return out.offset(block, "i64", int(place))


def call_poll(out: Writer, block: Operand) -> Operand:
    """Whether the launch must stop."""
    return out.let(I1, f"call zeroext i1 {out.load(PTR, word(out, block, Word.POLL)).name}({block})")


def claim(out: Writer, block: Operand, state: State) -> Operand:
    """Set the state, and say whether this thread was the first to."""
    swap = f"cmpxchg {block}, i64 {State.RUNNING.value}, i64 {state.value} monotonic monotonic"
    return out.let(I1, f"extractvalue {out.let(Type('{i64, i1}'), swap)}, 1")
