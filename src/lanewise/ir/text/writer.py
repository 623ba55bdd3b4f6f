"""Writes the text form. Ill-typed and lowered programs print too, since those are the ones people debug."""

from __future__ import annotations

import json
from collections import Counter

from lanewise.errors import ArgumentError
from lanewise.ir.nodes import Block, Buffer, Instr, Parameter, Program, walk
from lanewise.ir.text.literals import write_literal

MAGIC = "lanewise-ir"
VERSION = 2
HEADER = f"{MAGIC} {VERSION}"
_MOST_INDENT = 32
"""Past this, blanks alone could take a valid program over the limit on the size of text."""


def dumps(program: Program) -> str:
    """The program as text. Equal programs give equal text, and `lw.loads` reads it back.

    >>> lw.dumps(lw.Builder("idle", workgroup_size=64).finish()).splitlines()
    ['lanewise-ir 2', 'kernel idle workgroup_size (64, 1, 1)', '', 'end']
    """
    if not isinstance(program, Program):
        raise ArgumentError(
            f"dumps was given a {type(program).__name__}, which is not a Program.",
            "pass the result of Builder.finish(), or of kernel.program(*args).",
        )
    return "\n".join(_Writer(program).lines) + "\nend\n"


def _quote(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else _string(name)


def _string(name: str) -> str:
    # JSON leaves some line breaks and invisible characters as they are.
    text = json.dumps(name, ensure_ascii=False)
    return "".join(character if character.isprintable() else json.dumps(character)[1:-1] for character in text)


def _numbers(values: tuple[int, ...]) -> str:
    return f"({', '.join(map(str, values))})"


def _attribute(attr: object) -> str:
    if isinstance(attr, tuple | list):
        return ", ".join(_string(item) if isinstance(item, str) else str(item) for item in attr)
    return _quote(attr) if isinstance(attr, str) else str(attr)


class _Writer:
    def __init__(self, program: Program) -> None:
        self._names: dict[Buffer | Parameter, str] = {}
        self._times_named: Counter[str] = Counter()
        self._numbers: dict[Instr, int] = {}
        self._used = {arg for instr in walk(program.body) for arg in instr.args}
        self._regions: tuple[str, ...] = ()
        self.lines = [
            HEADER,
            f"kernel {_quote(program.name)} workgroup_size {_numbers(program.workgroup_size)}",
        ]
        self.lines += [*map(self._declaration, (*program.params, *program.arrays)), ""]
        self._body(program.body)

    def _name(self, declared: Buffer | Parameter) -> str:
        if declared not in self._names:
            self._times_named[declared.name] += 1
            count = self._times_named[declared.name]
            self._names[declared] = f"@{_quote(declared.name)}" + (f".{count}" if count > 1 else "")
        return self._names[declared]

    def _value(self, instr: Instr) -> str:
        return f"%{self._numbers.setdefault(instr, len(self._numbers))}"

    def _declaration(self, declared: Buffer | Parameter) -> str:
        head = f"{self._name(declared)}: {declared.dtype}"
        if isinstance(declared, Parameter):
            return f"scalar {head}"
        if declared.space == "global":
            return f"buffer {head} ndim {declared.ndim} {declared.access}"
        return f"{declared.space} {head} shape {_numbers(declared.shape)}" + " zeroed" * declared.zeroed

    def _body(self, body: Block) -> None:
        """No recursion: a program that nests too deeply to be valid still prints."""
        pending: list[tuple[Instr | str, str]] = [(instr, "") for instr in reversed(body)]
        while pending:
            item, indent = pending.pop()
            if isinstance(item, str):
                self.lines.append(indent + item)
                continue
            if item.site.regions != self._regions:
                self._regions = item.site.regions
                self.lines.append(f"{indent}region {' > '.join(map(_quote, self._regions))}".rstrip())
            self.lines.append(indent + self._instruction(item))
            closer = "}"
            for position, block in reversed(list(enumerate(item.blocks))):
                if block or position == 0:
                    pending.append((closer, indent))
                    pending += [(inner, (indent + "  ")[:_MOST_INDENT]) for inner in reversed(block)]
                    closer = "} else {"

    def _instruction(self, instr: Instr) -> str:
        words = []
        if instr.dtype is not None or instr in self._used:
            words.append(f"{self._value(instr)}{f': {instr.dtype}' if instr.dtype else ''} =")
        if instr.op == "const":
            words.append(f"const {write_literal(instr.attr, instr.type)}")
        else:
            words.append(instr.op if instr.attr is None else f"{instr.op}[{_attribute(instr.attr)}]")
        if instr.ref is not None:
            words.append(self._name(instr.ref))
        if instr.args:
            words.append(", ".join(map(self._value, instr.args)))
        return " ".join(words) + " {" * bool(instr.blocks)
