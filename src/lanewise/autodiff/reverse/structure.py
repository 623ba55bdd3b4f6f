"""A kernel in the form that is differentiated."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from lanewise.analysis.control import ControlEffects, ends_in_jump
from lanewise.analysis.facts import Facts
from lanewise.ir import Block, Buffer, Instr, Parameter, Program, walk
from lanewise.ir.instructions import CHECKS, JUMPS, LOOPS, WRITERS
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import bool_
from lanewise.passes.dead_code import sliced
from lanewise.passes.simplification import simplify

Param = Buffer | Parameter


class Primal(NamedTuple):
    program: Program
    """It neither prints nor checks. A loop's only jump is a `break` at the very end of its body."""
    operands: Mapping[Param, int]


def prepared(program: Program, slots: Sequence[int]) -> Primal:
    """`slots` has the operand of each parameter. Those of one operand become one."""
    firsts: dict[int, Param] = {}
    for param, k in zip(program.params, slots, strict=True):
        firsts.setdefault(k, param)
    for param, k in zip(program.params, slots, strict=True):
        if isinstance(first := firsts[k], Buffer) and isinstance(param, Buffer) and first.access != param.access:
            firsts[k] = replace(first, access="read_write")
    merged = {param: firsts[k] for param, k in zip(program.params, slots, strict=True)}
    structured = _Structuring(replace(program, params=tuple(firsts.values())), merged).run()
    return Primal(tidied(structured), {param: k for k, param in firsts.items()})


def turn_of(loop: Instr) -> Block:
    """A loop's body, without the test that ends it."""
    (body,) = loop.blocks
    leaves = body and (body[-1].op == "break" or (body[-1].op == "if" and ends_in_jump(body[-1].blocks[0])))
    return body[:-1] if leaves else body


def is_effect(instr: Instr) -> bool:
    return instr.op in ("barrier", "check") or (instr.op in WRITERS and instr.ref.space == "global")


def tidied(program: Program) -> Program:
    program = simplify(program, Facts.unknown(program))
    return sliced(program, filter(is_effect, walk(program.body)))


class _Structuring(Rewriter):
    """What a jump would skip goes under a condition, so that each turn of a loop is a plain block."""

    def __init__(self, program: Program, merged: Mapping[Param, Param]) -> None:
        super().__init__(program)
        self._merged, self._effects = merged, ControlEffects(program.body)
        self._flags: list[tuple[Instr, Instr]] = []
        """For each open loop, whether this turn goes on, and whether it is the last."""

    def visit(self, block: Block) -> None:
        for position, instr in enumerate(block):
            self.site = instr.site
            if instr.op in JUMPS:
                goes_on, is_last = self._flags[-1]
                self.set(goes_on, self.const(False, bool_))
                self.set(is_last, self.const(instr.op == "break", bool_))
                return
            if instr in self._effects.leaves:
                self._branch(instr, block[position + 1 :])
                return
            super().visit([instr])

    def _branch(self, instr: Instr, rest: Block) -> None:
        branch, takes_rest = self.control("if", self.values[instr.condition]), any(map(ends_in_jump, instr.blocks))
        for old, new in zip(instr.blocks, branch.blocks, strict=True):
            with self.inside(new):
                self.visit(old + rest if takes_rest and not ends_in_jump(old) else old)
        if rest and not takes_rest:
            with self.inside(self.control("if", self.get(self._flags[-1][0])).blocks[0]):
                self.visit(rest)

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr | None:
        if instr.op == "print" or instr.op in CHECKS:
            return None
        if instr.ref in self._merged:
            return self.append(replace(instr, args=args, ref=self._merged[instr.ref]))
        if instr.op not in LOOPS or not (jumps := {jump.op for jump in self._effects.jumps[instr]}):
            return self.copy(instr, args)
        if instr.op == "loop" and jumps == {"break"} and ends_in_jump(instr.blocks[0]):  # As early returns make.
            self._turn(instr.blocks[0])
            return None
        loop = self.values[instr] = self.control_like(instr, args)
        with self.inside(loop.blocks[0]):
            is_last = self._turn(instr.blocks[0])
            if "break" in jumps:
                with self.inside(self.control("if", self.get(is_last)).blocks[0]):
                    self.emit("break")
        return loop

    def _turn(self, body: Block) -> Instr:
        self._flags.append((self.var(self.const(True, bool_)), self.var(self.const(False, bool_))))
        self.visit(body)
        return self._flags.pop()[1]
