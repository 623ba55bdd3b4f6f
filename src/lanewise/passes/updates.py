"""Turn each `x[k] op= v` into a load and a store where the element is the invocation's own, and else into atomics."""

from __future__ import annotations

from lanewise.analysis.facts import Facts
from lanewise.ir import Buffer, Instr, Program, walk
from lanewise.ir.instructions import UPDATES
from lanewise.ir.nodes import ACCESS_MODES, index_count, is_flat
from lanewise.ir.retry import retry_until_swapped, same_bits
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import u32
from lanewise.passes.expansion import Native
from lanewise.passes.ownership import Ownership

_ATOMIC_FORMS = {"add": "add", "sub": "add", "bit_and": "and", "bit_or": "or", "bit_xor": "xor"}


def has_updates(program: Program) -> bool:
    return any(instr.op in UPDATES for instr in walk(program.body))


def lower_updates(program: Program, facts: Facts, native: Native) -> Program:
    """For a program whose checks are explicit, so that what is emitted here need not report."""
    return _Updates(program, facts, native).run()


class _Updates(Rewriter):
    def __init__(self, program: Program, facts: Facts, native: Native) -> None:
        super().__init__(program)
        self._native = native
        ownership = Ownership(program, facts, self)
        updated: dict[Buffer, None] = {instr.ref: None for instr in walk(program.body) if instr.op in UPDATES}
        self._is_own = {array: ownership.test(array) for array in updated}

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr | None:
        if instr.op not in UPDATES:
            return self.copy(instr, args)
        is_own, count = self._is_own[instr.ref], index_count(instr)
        indices, operands = args[:count], args[count:]
        if isinstance(is_own, bool):
            return (self._plain if is_own else self._atomic)(instr, indices, operands)
        old = self.var(self.const(0, instr.ref.dtype))
        for arm, emit in zip(self.control("if", is_own).blocks, (self._plain, self._atomic), strict=True):
            with self.inside(arm):
                if (value := emit(instr, indices, operands)) is not None:
                    self.set(old, value)
        return self.get(old) if instr.dtype else None

    def _access(self, op: str, update: Instr, *args: Instr) -> Instr:
        dtype = None if op == "store" else update.ref.dtype
        return self.emit(op, *args, dtype=dtype, attr=ACCESS_MODES[is_flat(update), True], ref=update.ref)

    def _computed(self, update: Instr, old: Instr, x: Instr) -> Instr:
        return self.cast(self.op(update.op.removeprefix("update_"), self.cast(old, x.type), x), old.type)

    def _plain(self, update: Instr, indices: tuple[Instr, ...], operands: tuple[Instr, ...]) -> Instr | None:
        old = self._access("load", update, *indices)
        if update.op != "update_cas":
            self._access("store", update, *indices, self._computed(update, old, operands[0]))
            return None
        self._access("store", update, *indices, self.op("select", same_bits(self, old, operands[0]), operands[1], old))
        return old

    def _atomic(self, update: Instr, indices: tuple[Instr, ...], operands: tuple[Instr, ...]) -> Instr | None:
        if update.op == "update_cas":
            return self._access("atomic_cas", update, *indices, *operands)
        (x,), dtype, name = operands, update.ref.dtype, update.op.removeprefix("update_")
        # The low bits of these integer operations depend on the operands' low bits alone.
        keeps_result = x.type.concrete is dtype.concrete or (
            dtype.is_integer and x.type.is_integer and x.type.bits >= dtype.bits
        )
        if name in _ATOMIC_FORMS and keeps_result and dtype.kind != "b":
            op = f"atomic_{_ATOMIC_FORMS[name]}"
            if self._native(Instr(op, dtype=dtype, ref=update.ref)):
                self._access(op, update, *indices, self.cast(self.op("neg", x) if name == "sub" else x, dtype))
                return None
        self._retry(update, indices, x)
        return None

    def _retry(self, update: Instr, indices: tuple[Instr, ...], x: Instr) -> None:
        def attempt(old: Instr) -> Instr:
            return self._access("atomic_cas", update, *indices, old, self._computed(update, old, x))

        guess = self._access("load", update, *indices)
        if not self._native(Instr("back_off")):
            retry_until_swapped(self, guess, attempt)
            return
        failures = self.var(self.const(0, u32))

        def after_a_pause(found: Instr) -> Instr:
            """With a GPU's threads all retrying at once, each success would take as long as all their attempts."""
            self.emit("back_off", count := self.get(failures))
            self.set(failures, self.op("add", count, self.const(1, u32)))
            return self._access("atomic_cas", update, *indices, found, found)

        retry_until_swapped(self, guess, attempt, after_a_pause)
