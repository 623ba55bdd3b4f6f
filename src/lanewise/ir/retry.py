"""The compare-and-swap loop, which makes any change to an element one step."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.ir.emitter import Emitter
from lanewise.ir.nodes import Instr


def same_bits(emitter: Emitter, a: Instr, b: Instr) -> Instr:
    """Unlike `eq`, it tells the two zeros apart, and finds a NaN equal to itself."""
    if a.type.is_float:
        a, b = (emitter.emit("bitcast", x, dtype=x.type.unsigned) for x in (a, b))
    return emitter.op("eq", emitter.cast(a, a.type.widened), emitter.cast(b, b.type.widened))


def retry_until_swapped(
    emitter: Emitter,
    guess: Instr,
    attempt: Callable[[Instr], Instr],
    next_guess: Callable[[Instr], Instr] = lambda found: found,
) -> None:
    """`attempt(old)` emits a compare-and-swap that expects `old`, and returns what that found."""
    slot = emitter.var(guess)
    with emitter.inside(emitter.control("loop").blocks[0]):
        old = emitter.get(slot)
        found = attempt(old)
        with emitter.inside(emitter.control("if", same_bits(emitter, found, old)).blocks[0]):
            emitter.emit("break")
        emitter.set(slot, next_guess(found))
