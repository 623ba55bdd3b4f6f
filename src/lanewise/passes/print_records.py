"""Turn each `print` into a `record` of numbers, from which the host makes the text. See `backends/print_log.py`."""

from __future__ import annotations

from lanewise.ir import Instr, Program, walk
from lanewise.ir.prints import prints_of
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import u64


def has_records(program: Program) -> bool:
    return any(instr.op == "record" for instr in walk(program.body))


def record_prints(program: Program) -> Program:
    """For a program that still has all its prints, in their order."""
    prints = prints_of(program)
    return _Recorder(program, prints).run() if prints else program


class _Recorder(Rewriter):
    def __init__(self, program: Program, prints: list[Instr]) -> None:
        super().__init__(program)
        self._numbers = {instr: number for number, instr in enumerate(prints, 1)}

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if instr.op != "print":
            return self.copy(instr, args)
        ids = [self.position("global_id", axis) for axis in range(3)]
        return self.emit("record", self.const(self._numbers[instr], u64), *map(self._word, (*ids, *args)))

    def _word(self, value: Instr) -> Instr:
        if value.type.is_float:
            value = self.emit("bitcast", self.cast(value, value.type.concrete), dtype=value.type.unsigned)
        return self.cast(value, u64)
