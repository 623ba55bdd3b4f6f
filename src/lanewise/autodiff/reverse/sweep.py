"""The backward pass over a block.

The block first runs forwards, which leaves all its values in sight, and notes the state before each branch and loop.
Then its instructions are taken from the last to the first. A branch or a loop starts again from its state, and is
treated in the same way. Most of what runs forwards turns out not to be needed, and is dropped afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from lanewise.autodiff.forward import math_of
from lanewise.autodiff.marks import MARK, slopes_of
from lanewise.autodiff.reverse.accesses import Accesses
from lanewise.autodiff.reverse.activity import ADDITIONS, Place, refusal, target_of
from lanewise.autodiff.reverse.collectives import Collectives
from lanewise.autodiff.reverse.interface import Interface
from lanewise.autodiff.reverse.loops import LoopReversal, counted, only_adds
from lanewise.autodiff.reverse.memory import Memory, Request, Sum
from lanewise.autodiff.reverse.replay import Replay, State
from lanewise.autodiff.rules import DERIVATIVES, Gated, Term
from lanewise.ir import Block, Buffer, Instr, Program, walk
from lanewise.ir.instructions import COLLECTIVES, LOADS, LOOPS


class Sweep:
    def __init__(
        self,
        program: Program,
        interface: Interface,
        request: Request,
        active: Collection[Place],
        forwarded: Collection[Buffer],
        local: Collection[Buffer],
        keeps_marks: bool,
    ) -> None:
        self._accesses, self._active, self._forwarded = Accesses(program), active, forwarded
        self._out = Replay(program, local, self._sees_writes, keeps_marks)
        self._operands, self._collectives = interface.operands, Collectives(self._out)
        self._memory = Memory(self._out, interface, request, self._accesses, active)
        self._keeps_barriers = any(x.space != "local" and x in active for x, y in self._accesses.writes.items() if y)
        self._pending: dict[Instr, Instr] = {}
        """The gradient so far of each value of the blocks that are open."""
        self._totals: dict[Instr, Instr] = {}
        """A slot for the gradient of each slot, and of each value that an inner block adds to."""

    def run(self) -> tuple[Program, list[Sum]]:
        out = self._out
        self._backwards(out.program.body)
        sums = list(self._memory.store_sums())
        return out.finish_like(out.program), sums

    def _sees_writes(self, load: Instr) -> bool:
        array = load.ref
        return array.space != "global" or (array not in self._forwarded and self._accesses.follows_a_write(load))

    def _has_work(self, control: Instr) -> bool:
        return any(
            target_of(x) in self._active or (x.op == "barrier" and self._keeps_barriers) for x in walk([control])
        )

    def _has_any_order(self, loop: Instr) -> bool:
        """Such a loop keeps its own order, from which the passes can tell whose an element is."""
        return only_adds(self._out, loop) and self._accesses.keeps_turns_apart(loop)

    def _backwards(self, block: Block) -> None:
        out, states, counts = self._out, dict[Instr, State](), dict[Instr, Instr]()
        for position, instr in enumerate(block):
            out.site, out.math = instr.site, "accurate"
            if instr.blocks and self._has_work(instr):
                states[instr] = out.snapshot(instr, block[position:])
            if instr in states and instr.op in LOOPS and not self._has_any_order(instr):
                counts[instr] = counted(out, instr)
            else:
                out.visit([instr])
            if instr.op == "var" and instr in self._active:
                self._totals[instr] = out.var(self._zero(instr))
        for instr in reversed(block):
            out.site, out.math = instr.site, math_of(instr)
            if instr in states:
                self._control(instr, states[instr], counts.get(instr))
            elif not instr.blocks:
                self._step(instr)

    def _zero(self, like: Instr) -> Instr:
        return self._out.const(-0.0, like.type.widened)  # Adding this one changes nothing, so compilers drop it.

    def _control(self, control: Instr, state: State, count: Instr | None) -> None:
        out, inner = self._out, dict.fromkeys(walk([control]))
        used = dict.fromkeys(arg for instr in inner for arg in instr.args if arg not in inner)
        outer = [value for value in used if value in self._active and value not in self._totals]
        for value in outer:
            self._totals[value] = out.var(self._pending.pop(value) if value in self._pending else self._zero(value))
        if count is not None:
            LoopReversal(out, control, state, count).run(self._backwards)
        else:
            again = out.values[control] = out.control_like(control, tuple(out.values[x] for x in control.args))
            for old, new in zip(control.blocks, again.blocks, strict=True):
                with out.inside(new):
                    out.resume(state)
                    self._backwards(old)
        for value in outer:
            self._pending[value] = out.get(self._totals.pop(value))

    def _add(self, place: Instr, gradient: Instr) -> None:
        if place not in self._active:
            return
        out, gradient = self._out, self._out.cast(gradient, place.type.widened)
        if (total := self._totals.get(place)) is not None:
            out.set(total, out.op("add", out.get(total), gradient))
        else:
            known = self._pending.get(place)
            self._pending[place] = gradient if known is None else out.op("add", known, gradient)

    def _step(self, instr: Instr) -> None:
        out, active = self._out, self._active
        if instr.op == "barrier" and self._keeps_barriers:
            out.emit("barrier")
        elif instr.op == "var" and instr in active:
            self._add(instr.value, out.get(self._totals.pop(instr)))
        elif instr.op == "set" and instr.slot in active:
            gradient = out.get(self._totals[instr.slot])
            out.set(self._totals[instr.slot], self._zero(instr.slot))
            self._add(instr.value, gradient)
        elif instr.op == "store" and instr.ref in active:
            self._add(instr.value, self._memory.take(instr))
        elif instr.op in ADDITIONS and instr.ref in active:
            gradient = self._memory.read(instr)
            self._add(instr.value, out.op("neg", gradient) if instr.op == "update_sub" else gradient)
        elif instr in self._pending:
            self._pull(instr, self._pending.pop(instr))

    def _pull(self, instr: Instr, gradient: Instr) -> None:
        """Pass a value's gradient back to what the value was made of."""
        out = self._out
        if instr.op in ("get", "cast"):
            self._add(instr.args[0], gradient)
        elif instr.op == "param":
            self._memory.add_to_sum(Sum(self._operands[instr.ref]), gradient)
        elif instr.op in LOADS:
            if instr.ref in self._active:
                self._memory.add(instr, gradient, self._sees_writes(instr))
            if instr.op == "load_or":
                self._add(instr.fill, out.op("select", self._memory.is_inside(instr), self._zero(instr), gradient))
        elif instr.op == "select":
            condition, zero = out.values[instr.args[0]], self._zero(instr)
            self._add(instr.args[1], out.op("select", condition, gradient, zero))
            self._add(instr.args[2], out.op("select", condition, zero, gradient))
        elif instr.op in COLLECTIVES:
            self._add(instr.value, self._collectives.pulled(instr, gradient))
        elif instr.op == MARK or instr.op in DERIVATIVES:
            slopes = slopes_of(instr, [Term(out, out.values[x]) for x in (instr, *instr.args)])
            for arg, slope in zip(instr.args, slopes, strict=True):
                if slope is not None and arg in self._active:
                    self._add(arg, self._times(gradient, slope))
        else:
            raise refusal(out.program, instr, f"a gradient flows through `{instr.op}`")

    def _times(self, gradient: Instr, slope: Any) -> Instr:
        """A gradient of 0 may be a branch not taken, or an element that nothing uses. It stays 0 beside infinity."""
        out, dtype = self._out, gradient.type
        if isinstance(slope, int):
            return gradient if slope == 1 else out.op("neg", gradient)
        factor = out.cast((slope.slope if isinstance(slope, Gated) else slope).instr, dtype)
        product, zero = out.op("mul", gradient, factor), out.const(0, dtype)
        if factor.constant and math.isfinite(factor.constant):
            return product
        is_void = out.op("eq", gradient, zero)
        if isinstance(slope, Gated):
            is_void = out.op("bit_or", is_void, out.op("eq", factor, zero))
        value = out.op("select", is_void, zero, product)
        # A gradient that merely passes through 0 keeps its own derivative.
        return (
            out.emit(MARK, value, product, out.const(1, dtype), dtype=dtype, attr=False) if out.keeps_marks else value
        )
