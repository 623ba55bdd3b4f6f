"""Replace what a backend lacks with the prelude's functions, so that each is written only once."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from lanewise import lang, prelude
from lanewise.errors import InternalError
from lanewise.ir import OPERATIONS, Block, Emitter, Instr, Program, walk
from lanewise.ir.instructions import COLLECTIVES, GROUP_OPS, SUBGROUP_OPS
from lanewise.ir.nodes import MathMode
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import f32

Native = Callable[[Instr], bool]
"""Whether a backend does an instruction itself. It is asked about table rows, casts, collectives and atomics."""

_OPTIONAL = frozenset(OPERATIONS) | SUBGROUP_OPS | GROUP_OPS | {"cast"}
_MAX_DEPTH = 16


def expand(program: Program, native: Native) -> Program:
    """Expand every instruction that is not native, and every portable f32 function."""
    if all(_stays(instr, native) for instr in walk(program.body)):
        return program
    return _Expander(program, native).run()


def _stays(instr: Instr, native: Native) -> bool:
    if instr.op not in _OPTIONAL:
        return True
    if instr.attr == "portable" and instr.dtype is f32 and OPERATIONS[instr.op].inexact:
        return False
    return native(instr)


class _Template(NamedTuple):
    """A prelude function, compiled for stand-in operands."""

    operands: tuple[Instr, ...]
    body: Block
    result: Instr


class Inliner(Rewriter):
    """A rewriter that can put a prelude function in an instruction's place."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._templates: dict[Hashable, _Template] = {}
        self._depth = 0

    def inline(self, instr: Instr, args: tuple[Instr, ...], find: Callable[[Instr], Any]) -> Instr | None:
        """Emit and rewrite the function that `find` gives for `instr`, or return None if it gives none."""
        # The prelude is written for fixed widths, but a collective only moves its operand about.
        keep_types = instr.op in COLLECTIVES
        operands = tuple(_stand_in(arg, keep_types) for arg in args)
        dtype = instr.type if keep_types else instr.type.concrete
        function = find(Instr(instr.op, operands, dtype, instr.attr, site=self.site))
        if function is None:
            return None
        if self._depth == _MAX_DEPTH:
            raise InternalError(f"The prelude's function for {instr.op} expands without end.")
        template = self._template(function, operands, "portable" if instr.attr == "portable" else "accurate")
        for operand, arg in zip(template.operands, args, strict=True):
            is_const = operand.op == "const"
            self.values[operand] = self.copy(operand, ()) if is_const else self.cast(arg, operand.type)
        site = self.site
        for inner in walk(template.body):
            inner.site = site
        self._depth += 1
        self.visit(template.body)
        self._depth -= 1
        return self.cast(self.values[template.result], instr.type)

    def _template(self, function: Any, operands: tuple[Instr, ...], math: MathMode) -> _Template:
        key = (function, math, *((operand.dtype, operand.attr) for operand in operands))
        if (template := self._templates.get(key)) is None:
            emitter = Emitter(self.workgroup_size, math)
            emitter.site = self.site
            result = lang.inline(emitter, function, operands)
            template = _Template(operands, emitter.block, result)
            self.arrays += emitter.arrays
            if not emitter.arrays:  # Each use needs arrays of its own.
                self._templates[key] = template
        return template


def _stand_in(arg: Instr, keep_type: bool) -> Instr:
    dtype = arg.type if keep_type else arg.type.concrete
    return Instr("const", (), dtype, arg.attr) if arg.op == "const" else Instr("param", (), dtype)


class _Expander(Inliner):
    def __init__(self, program: Program, native: Native) -> None:
        super().__init__(program)
        self._native = native

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if instr.op not in _OPTIONAL:
            return self.copy(instr, args)
        rebuilt = Instr(instr.op, args, instr.dtype, instr.attr, None, (), self.site)
        if _stays(rebuilt, self._native):
            return self.append(rebuilt)
        if (value := self.inline(instr, args, prelude.expansion)) is None:
            types = ", ".join(str(arg.dtype) for arg in args)
            raise InternalError(f"Neither the backend nor the prelude has {instr.op}({types}) -> {instr.dtype}.")
        return value
