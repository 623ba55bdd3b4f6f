"""Fold, share and forward values, and flatten small branches, in one sweep.

These feed each other: a forwarded slot makes a condition constant, and a flattened branch leaves a slot's
value known. The sweep leaves what it has made unused for `dead_code`.
"""

from __future__ import annotations

from collections.abc import Hashable

from lanewise.analysis.control import ControlEffects, ends_in_jump
from lanewise.analysis.facts import Facts
from lanewise.ir import OPERATIONS, Block, Buffer, Instr, Program
from lanewise.ir.evaluate import fold
from lanewise.ir.instructions import JUMPS, PURE, SLOT_OPS
from lanewise.ir.nodes import written_arrays
from lanewise.ir.rewrite import Rewriter
from lanewise.passes.identities import simpler
from lanewise.passes.scopes import Scoped

FLATTEN_LIMIT = 16
"""How many cheap instructions are worth running on both arms to save a branch."""

_COMMUTATIVE = frozenset(name for name, row in OPERATIONS.items() if row.commutative)
_COSTLY = frozenset(name for name, row in OPERATIONS.items() if row.inexact) | {
    *("div", "sqrt", "powi", "floor_div", "mod", "quot", "rem")
}
_CHEAP = PURE - _COSTLY


def simplify(program: Program, facts: Facts) -> Program:
    return _Simplifier(program, facts).run()


def _unchanging_buffers(program: Program, facts: Facts) -> set[Buffer]:
    return set(program.buffers) - written_arrays(program) if facts.disjoint else set()


class _Simplifier(Rewriter):
    def __init__(self, program: Program, facts: Facts) -> None:
        super().__init__(program)
        self._effects = ControlEffects(program.body)
        self._unchanging = _unchanging_buffers(program, facts)
        self._leaves: dict[Hashable, Instr] = {}
        """The values without operands. They open the program, so that every block shares them."""
        self._computed: Scoped[Hashable, Instr] = Scoped()
        self._contents: Scoped[Instr, Instr] = Scoped()
        """What each slot is known to hold."""
        self._costs: dict[Instr, int] = {}
        self._speculating = False
        """Whether this is an arm of a flattened branch, where a `set` changes only `_contents`."""

    def run(self) -> Program:
        self.visit(self.program.body)
        self.block[:0] = self._leaves.values()
        return self.finish_like(self.program)

    def visit(self, block: Block) -> None:
        values = self.values
        for instr in block:
            self.site = instr.site
            value = self.rewrite(instr, tuple([values[arg] for arg in instr.args]))
            if value is not None:
                values[instr] = value
            if (instr.blocks or instr.op in JUMPS) and ends_in_jump(self.block):
                return

    def append(self, instr: Instr) -> Instr:
        op, args = instr.op, instr.args
        if op not in PURE and not (op == "read" and instr.ref in self._unchanging):
            return super().append(instr)
        if not args:
            return self._leaf(instr)
        if args[0].op == "const":
            if (bits := fold(instr)) is not None:
                return self.emit("const", dtype=instr.dtype, attr=bits)
            if op in _COMMUTATIVE:
                args = instr.args = args[::-1]
        key = (op, frozenset(args) if op in _COMMUTATIVE else args, instr.dtype, instr.attr, instr.ref)
        if (value := self._computed.get(key)) is None:
            value = simpler(self, instr) or super().append(instr)
            self._computed.put(key, value)
        return value

    def _leaf(self, instr: Instr) -> Instr:
        if instr.op == "local_id" and self.workgroup_size[instr.attr] == 1:
            return self.const(0)
        if instr.op == "extent" and instr.ref.space != "global":
            return self.const(instr.ref.shape[instr.attr])
        instr.site = self.program.site  # It belongs to no one line or region now.
        return self._leaves.setdefault((instr.op, instr.dtype, instr.attr, instr.ref), instr)

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr | None:
        op = instr.op
        if op in PURE:
            return self.copy(instr, args)
        if op == "get":
            return self._content(args[0])
        if op == "var":
            slot = self.copy(instr, args)
            self._contents.put(slot, args[0])
            return slot
        if op == "set":
            self._assign(*args)
        elif op == "if":
            self._branch(instr, args[0])
        elif instr.blocks:
            self._loop(instr, args)
        elif op == "require":
            self._require(instr, args)
        elif (op in ("read", "write") or instr.attr == "offset") and self.values[instr.allowed].constant is False:
            return self.values[instr.fill] if op == "read" else None if op == "write" else self.const(0, instr.type)
        else:
            return self.copy(instr, args)
        return None

    def _require(self, instr: Instr, args: tuple[Instr, ...]) -> None:
        """Only an invocation's first error is reported, so a test that has been required before is not needed."""
        allowed = self.values[instr.allowed]
        key = "require", allowed
        if allowed.constant is not True and self._computed.get(key) is None:
            self._computed.put(key, self.copy(instr, args))

    def _content(self, slot: Instr) -> Instr:
        if (value := self._contents.get(slot)) is None:
            value = self.get(slot)
            self._contents.put(slot, value)
        return value

    def _assign(self, slot: Instr, value: Instr) -> None:
        if self._contents.get(slot) is not value:
            self._contents.put(slot, value)
            if not self._speculating:
                self.set(slot, value)

    def _assigned(self, control: Instr) -> list[Instr]:
        return [self.values[slot] for slot in self._effects.assigned[control]]

    def _fill(self, new: Block, old: Block) -> None:
        with self.inside(new), self._computed.scope(), self._contents.scope():
            self.visit(old)

    def _branch(self, instr: Instr, condition: Instr) -> None:
        if condition.op == "const":
            self.visit(instr.blocks[0 if condition.attr else 1])
            return
        if self._cost(instr) <= FLATTEN_LIMIT:
            self._flatten(instr, condition)
            return
        arms = instr.blocks
        if not arms[0]:
            condition, arms = self.op("logical_not", condition), arms[::-1]
        branch = self.control("if", condition)
        for new, old in zip(branch.blocks, arms, strict=True):
            self._fill(new, old)
        for slot in self._assigned(instr):
            self._contents.put(slot, None)

    def _cost(self, branch: Instr) -> int:
        """The instructions that both arms and their selects come to. Past the limit if any cannot be run."""
        if branch not in self._costs:
            cost = len(self._effects.assigned[branch])
            for instr in (*branch.blocks[0], *branch.blocks[1]):
                if instr.op == "if":
                    cost += self._cost(instr)
                elif instr.op in _CHEAP:
                    cost += bool(instr.args)
                elif instr.op not in SLOT_OPS:
                    cost += FLATTEN_LIMIT + 1
                if cost > FLATTEN_LIMIT:
                    break
            self._costs[branch] = cost
        return self._costs[branch]

    def _flatten(self, branch: Instr, condition: Instr) -> None:
        slots = self._assigned(branch)
        for slot in slots:
            self._content(slot)
        outcomes = []
        was_speculating, self._speculating = self._speculating, True
        for arm in branch.blocks:
            with self._contents.scope():
                self.visit(arm)
                outcomes.append([self._content(slot) for slot in slots])
        self._speculating, self.site = was_speculating, branch.site
        for slot, yes, no in zip(slots, *outcomes, strict=True):
            self._assign(slot, self.op("select", condition, yes, no))

    def _loop(self, instr: Instr, args: tuple[Instr, ...]) -> None:
        (body,), jumps = instr.blocks, self._effects.jumps[instr]
        if args and all(arg.op == "const" for arg in args):
            start, stop, step = (arg.constant for arg in args)
            trips = len(range(start, stop, step)[:2]) if step else 0
            if trips == 0:
                return
            if trips == 1 and not jumps:
                self.values[instr] = args[0]
                self.visit(body)
                return
        for slot in self._assigned(instr):
            self._contents.put(slot, None)
        loop = self.values[instr] = self.control_like(instr, args)
        self._fill(loop.blocks[0], body)
