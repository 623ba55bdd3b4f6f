"""A loop's turns, from the last to the first.

Many loops only add things up, and going back through a turn needs nothing from the turns before it. Otherwise the state
that it needs is kept on a stack of checkpoints in local arrays. While the turns that are left fit the stack, each gets
a place. Until then a place goes to the turn half way, so each of n turns runs about 1 + log2(n / places) / 2 times.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from lanewise.analysis.lanes import across_workgroup
from lanewise.autodiff.reverse.activity import target_of
from lanewise.autodiff.reverse.forwarding import counts_of
from lanewise.autodiff.reverse.replay import Replay, State
from lanewise.autodiff.reverse.structure import is_effect, turn_of
from lanewise.ir import Block, Buffer, Instr, walk
from lanewise.ir.instructions import COLLECTIVES, LOADS
from lanewise.ir.types import index
from lanewise.passes.dead_code import needed_by

_STACK_BYTES, _FEWEST_PLACES, _MOST_PLACES = 4096, 12, 64


def counted(out: Replay, loop: Instr) -> Instr:
    """Run a loop forwards, and give its number of turns."""
    out.visit([loop])
    copy = out.block[-1]
    if (counts := counts_of(loop)) is not None:
        return out.const(max(-((counts.start - counts.stop) // counts.step), 0))
    if loop.op == "for" and loop.step.constant == 1 and len(turn_of(loop)) == len(loop.blocks[0]):
        length = out.op("sub", out.cast(copy.stop, index), out.cast(copy.start, index))
        return out.op("select", out.op("gt", copy.stop, copy.start), length, out.const(0))
    out.block.pop()
    turns = out.var(out.const(0))
    with out.inside(start := list[Instr]()):
        out.set(turns, out.op("add", out.get(turns), out.const(1)))
    copy.blocks[0][:0] = start
    out.block.append(copy)
    return out.get(turns)


def only_adds(out: Replay, loop: Instr) -> bool:
    """Whether it is a `for` that runs to its end, and carries nothing but sums that no turn looks at."""
    if loop.op != "for" or len(turn_of(loop)) < len(loop.blocks[0]):
        return False
    changed, instrs = out.touched(loop).changed, list(walk([loop]))
    uses = Counter(arg for instr in instrs for arg in instr.args)
    pending = {instr for instr in instrs if instr.op == "get" and instr.slot in changed}
    for block in (block for instr in instrs for block in instr.blocks):
        for k, instr in enumerate(block):
            if instr.op == "set" and instr.slot in changed:
                olds = [x for x in instr.value.args if x in pending and x.slot is instr.slot and x in block]
                if instr.value.op != "add" or len(olds) != 1 or uses[olds[0]] + uses[instr.value] != 2:
                    return False
                if any(x.op == "set" and x.slot is instr.slot for x in walk(block[block.index(olds[0]) : k])):
                    return False
                pending.remove(olds[0])
    return not pending and not any(isinstance(place, Buffer) for place in changed)


class LoopReversal:
    def __init__(self, out: Replay, loop: Instr, entry: State, count: Instr) -> None:
        self._out, self._loop, self._entry, self._count = out, loop, entry, count
        self._changed, self._bounds = out.touched(loop).changed, [out.values[arg] for arg in loop.args]
        self._is_collective = any(instr.op in COLLECTIVES for instr in walk([loop]))
        self._arrays = {x: out.declare(x) for x in self._changed if isinstance(x, Buffer)}
        self._stacks: dict[Any, Buffer] = {}

    def run(self, backwards: Callable[[Block], None]) -> None:
        """`backwards` emits the pass over a block, from the state at its start."""
        out, body = self._out, list[Instr]()
        turns = self._range(out.const(0), self._count)
        with out.inside(turns.blocks[0]):
            turn = out.op("sub", out.op("sub", self._count, out.const(1)), turns)
        with out.inside(body):
            state = out.resume(self._entry | self._arrays)
            self._set_counter(turn)
            backwards(turn_of(self._loop))
        own, gradients = set(walk(body)), set(out.gradients.values())
        effects = (x for x in own if is_effect(x) or target_of(x) in gradients or (x.op == "set" and x.slot not in own))
        if needed := self._needed(body, state, effects):
            self._restore_into(turns, turn, state, needed)
        turns.blocks[0].extend(body)
        out.append(turns)

    def _range(self, start: Instr, stop: Instr) -> Instr:
        """A `for` that is in no block yet."""
        return Instr("for", (start, stop, self._out.const(1)), index, blocks=([],), site=self._loop.site)

    def _set_counter(self, turn: Instr) -> None:
        if self._bounds:
            out, (start, _, step) = self._out, self._bounds
            out.values[self._loop] = out.op("add", start, out.op("mul", out.cast(turn, start.type), step))

    def _needed(self, block: Block, state: State, roots: Iterable[Instr]) -> list[Any]:
        live = needed_by(roots, replace(self._out.program, body=block))
        loaded = {instr.ref for instr in live if instr.op in LOADS}
        return [place for place in self._changed if state[place] in live or state[place] in loaded]

    def _restore_into(self, turns: Instr, turn: Instr, state: State, needed: list[Any]) -> None:
        """Begin each backward turn with code that finds its state."""
        out, setup = self._out, list[Instr]()
        with out.inside(setup):
            running = out.resume(self._entry | self._arrays)
            advance = self._range(self._count, self._count)
        with out.inside(advance.blocks[0]):
            self._set_counter(advance)
            out.visit(turn_of(self._loop))
        targets = {running[place] for place in needed}
        roots = [x for x in walk(advance.blocks[0]) if target_of(x) in targets]
        kept = list(dict.fromkeys(needed + self._needed(advance.blocks[0], running, roots)))
        size = sum(x.size * x.dtype.itemsize if isinstance(x, Buffer) else x.type.itemsize for x in kept)
        places = min(max(_STACK_BYTES // size, _FEWEST_PLACES), _MOST_PLACES)
        out.block.extend(setup)
        for array in (x for x in kept if isinstance(x, Buffer)):
            out.copy_elements(self._entry[array], running[array], array.size)
        fits = self._count.op == "const" and self._count.constant <= places
        places = max(self._count.constant, 1) if fits else places
        for x in kept:
            name, length = (x.name, x.size) if isinstance(x, Buffer) else (x.attr or "variable", 1)
            like = Buffer(f"{name}_checkpoints", x.dtype, space="local", shape=(places * length,), site=x.site)
            self._stacks[x] = out.declare(like)
        if fits:
            self._keep_all(advance, running, turns, turn)
        else:
            self._keep_some(advance, running, turns, turn, places)
        with out.inside(turns.blocks[0]):
            for slot in (x for x in kept if isinstance(x, Instr)):
                state[slot].args = (out.get(running[slot]),)

    def _keep_all(self, advance: Instr, running: State, turns: Instr, turn: Instr) -> None:
        out = self._out
        with out.inside(saving := list[Instr]()):
            self._save(running, advance)
        advance.blocks[0][:0] = saving
        advance.args = out.const(0), self._count, advance.step
        out.append(advance)
        with out.inside(turns.blocks[0]):
            self._restore(running, turn)

    def _keep_some(self, advance: Instr, running: State, turns: Instr, turn: Instr, places: int) -> None:
        """The top of the stack is never past the turn that is wanted, and the last place is only for that turn."""
        out = self._out
        numbers = out.declare(Buffer("turn_checkpoints", index, space="local", shape=(places,)))
        zero, one = out.const(0), out.const(1)
        top = out.var(zero)
        out.emit("store", zero, zero, ref=numbers)
        self._save(running, zero)
        with out.inside(turns.blocks[0]):
            self._restore(running, place := out.get(top))
            reached = out.var(self._agreed(out.emit("load", place, dtype=index, ref=numbers)))
            with out.inside(out.control("loop").blocks[0]):
                left = out.op("sub", turn, start := out.get(reached))
                with out.inside(out.control("if", out.op("le", left, zero)).blocks[0]):
                    out.emit("break")
                room = out.op("sub", out.const(places), place := out.op("add", out.get(top), one))
                leap = out.op("select", out.op("eq", room, one), left, out.op("shr", out.op("add", left, one), one))
                stop = out.op("add", start, out.op("select", out.op("le", left, room), one, leap))
                advance.args = start, stop, one
                out.append(advance)
                self._save(running, place)
                out.emit("store", place, stop, ref=numbers)
                out.set(reached, stop)
                out.set(top, place)
            out.set(top, out.op("sub", out.get(top), one))

    def _save(self, running: State, place: Instr) -> None:
        out = self._out
        for x, stack in self._stacks.items():
            if isinstance(x, Buffer):
                out.copy_elements(running[x], stack, x.size, to=out.op("mul", place, out.const(x.size)))
            else:
                out.emit("store", place, out.get(running[x]), ref=stack)

    def _restore(self, running: State, place: Instr) -> None:
        out, lanes = self._out, across_workgroup(self._out.program) if self._is_collective else None
        for x, stack in self._stacks.items():
            if isinstance(x, Buffer):
                out.copy_elements(stack, running[x], x.size, start=out.op("mul", place, out.const(x.size)))
            else:
                value = out.emit("load", place, dtype=stack.dtype, ref=stack)
                out.set(running[x], self._agreed(value) if lanes and lanes.stride(x) == 0 else value)

    def _agreed(self, value: Instr) -> Instr:
        """A value that the workgroup shares, which it must be seen to if it steers the way to a barrier."""
        return self._out.collective("group_broadcast", value) if self._is_collective else value
