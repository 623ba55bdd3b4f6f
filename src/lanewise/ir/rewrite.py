"""The base of a pass that rebuilds a program, instruction by instruction."""

from __future__ import annotations

from lanewise.ir.emitter import Emitter
from lanewise.ir.nodes import Block, Instr, Program


class Rewriter(Emitter):
    """Copies a program. A subclass overrides `rewrite` to emit something else for some instructions."""

    def __init__(self, program: Program) -> None:
        super().__init__(program.workgroup_size)
        self.program = program
        self.arrays = list(program.arrays)
        self.values: dict[Instr, Instr] = {}
        """What stands for each value of the old program in the new one."""

    def run(self) -> Program:
        self.visit(self.program.body)
        return self.finish_like(self.program)

    def visit(self, block: Block) -> None:
        """Rewrite an old block's instructions into the current block. A block may be visited many times."""
        values = self.values
        for instr in block:
            self.site = instr.site
            value = self.rewrite(instr, tuple([values[arg] for arg in instr.args]))
            if value is not None:
                values[instr] = value

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr | None:
        """Emit what replaces `instr`, whose operands are now `args`, and return its value if it has one."""
        return self.copy(instr, args)

    def control_like(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        """`instr` with new operands and empty blocks."""
        blocks = tuple[Block, ...]([] for _ in instr.blocks)
        dtype = args[0].dtype if instr.op == "for" else instr.dtype
        return self.append(Instr(instr.op, args, dtype, instr.attr, None, blocks, self.site))

    def copy(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        """Emit `instr` with new operands, and visit its blocks."""
        if not instr.blocks:
            return self.append(Instr(instr.op, args, instr.dtype, instr.attr, instr.ref, (), self.site))
        control = self.values[instr] = self.control_like(instr, args)
        for old, new in zip(instr.blocks, control.blocks, strict=True):
            with self.inside(new):
                self.visit(old)
        return control
