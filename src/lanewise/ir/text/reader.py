"""Reads the text form: one pass over the lines, with a stack of open blocks and no recursion."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

from lanewise.errors import ArgumentError, Site
from lanewise.ir import limits, numerics
from lanewise.ir.instructions import CHECKS, DECLARED_TYPES, INSTRUCTIONS, Stage, in_stage
from lanewise.ir.nodes import Access, Block, Buffer, Instr, Parameter, Program, Space
from lanewise.ir.text.lines import Line, decode, refuse, shown, statements
from lanewise.ir.text.literals import read_literal
from lanewise.ir.text.migration import migrate
from lanewise.ir.text.writer import HEADER, MAGIC, VERSION
from lanewise.ir.tiles import TileType, tile_type
from lanewise.ir.types import BY_NAME, DType, index

T = TypeVar("T")

_DECLARATIONS = {
    "buffer": "buffer @x: f32 ndim 1 read_write",
    "scalar": "scalar @a: f32",
    "shared": "shared @tile: f32 shape (8, 8) zeroed",
    "local": "local @row: f32 shape (8) zeroed",
}
_KEYWORDS = (MAGIC, "kernel", *_DECLARATIONS, "region", "else", "end")
_INSTRUCTION_LINE = re.compile(rf"\n[^\S\n]*+(?!(?:{'|'.join(_KEYWORDS)})(?![-+.\w]))[%\w]")
_IDENTIFIER = re.compile(r"[^\W\d]\w*+")
_VALUE = re.compile(r"%[\w.]++")
_SUFFIX = re.compile(r"(?:\.[0-9]++)?")
_BLOCK_COUNTS = {name: INSTRUCTIONS[name].blocks for name in in_stage(Stage.VALID) if INSTRUCTIONS[name].blocks}
_INSTRUCTION_FIX = "write `%name: type = op[attribute] @array %operand, %operand`, less the parts that it lacks."


def loads(text: str | bytes, file: str | os.PathLike[str] = "<text>") -> Program:
    """The program that `text` describes. `file` is what diagnostics call it; nothing is opened or run.

    Damaged text raises `CompileError`. A program that is only ill-typed loads, and `lw.validate` lists its faults.

    >>> lw.loads("lanewise-ir 2\\nkernel idle workgroup_size (1, 1, 1)\\nend\\n")
    <Program idle()>
    """
    if not isinstance(text, str | bytes | bytearray | memoryview):
        raise ArgumentError(
            f"loads was given a {type(text).__name__}, which is neither str nor bytes.",
            "pass the text itself, as in lw.loads(path.read_bytes(), path).",
        )
    if not isinstance(file, str | os.PathLike):
        raise ArgumentError(f"`file` is of type {type(file).__name__}.", "pass a name or a path.")
    name = os.fsdecode(file)
    return _Reader(decode(text if isinstance(text, str) else bytes(text), name), name).program()


class _Open(NamedTuple):
    """A block that has not met its closing brace."""

    owner: Instr | None
    block: Block
    names: list[str]
    """The values that go out of sight with it."""


class _Reader:
    def __init__(self, text: str, file: str) -> None:
        self._text, self._file = text, file
        self._params: list[Buffer | Parameter] = []
        self._arrays: list[Buffer] = []
        self._declared: dict[tuple[str, str], Buffer | Parameter] = {}
        self._values: dict[str, Instr] = {}
        """The latest of each name, in sight or not: a use out of scope is the validator's to explain."""
        self._in_sight: set[str] = set()
        self._body: Block = []
        self._open = [_Open(None, self._body, [])]
        self._regions: tuple[str, ...] = ()

    def program(self) -> Program:
        lines = statements(self._text, self._file)
        if (line := next(lines, None)) is None:
            refuse("text-header", Site(self._file, 1), "The text is empty.", f"begin it with `{HEADER}`.")
        version = _header(line)
        self._count_instructions()
        kernel = line = _after(line, lines)
        name, size = _kernel(kernel)
        while not (line := _after(line, lines)).accept("end"):
            self._statement(line)
        self._end(line, next(lines, None))
        migrate(self._body, version)
        return Program(name, tuple(self._params), tuple(self._arrays), size, self._body, kernel.site())

    def _count_instructions(self) -> None:
        """Ahead of reading them, which takes far longer."""
        if match := next(itertools.islice(_INSTRUCTION_LINE.finditer(self._text), limits.INSTRUCTIONS, None), None):
            source = self._text[match.start() + 1 : match.end() + 200].partition("\n")[0]
            Line(source, self._file, self._text.count("\n", 0, match.end()) + 1).fail(
                "too-many-instructions",
                f"The program has more than {limits.INSTRUCTIONS:,} instructions, which is the limit.",
                "replace an unrolled loop with a run-time loop, or split the kernel.",
            )

    def _end(self, line: Line, following: Line | None) -> None:
        line.expect("", "write `end` alone on the last line.")
        if (owner := self._open[-1].owner) is not None:
            refuse("text-syntax", owner.site, f"This `{owner.op}` is never closed.", "add its `}` ahead of `end`.")
        if following is not None:
            following.unexpected("nothing after `end`", "keep one kernel in a file, with `end` as its last line.")

    def _statement(self, line: Line) -> None:
        if line.token in _DECLARATIONS:
            self._declaration(line)
        elif line.token == "}":
            self._close(line)
        elif line.accept("region"):
            fix = 'write the names outermost first, as in `region "a.b" > inner`.'
            self._regions = _separated(line, ">", lambda: _name(line, fix)) if line.token else ()
            line.expect("", fix)
        elif line.token == "else":
            line.unexpected("an instruction", "write `} else {` on one line.")
        elif line.token in _KEYWORDS:
            line.unexpected("an instruction", "keep one kernel in a file, with one header and one `kernel` line.")
        else:
            self._instruction(line)

    def _declaration(self, line: Line) -> None:
        if self._body:
            line.unexpected("an instruction", "move the declaration ahead of the first instruction.")
        kind = line.take()
        fix = f"write it as in `{_DECLARATIONS[kind]}`."
        key = _reference(line, fix)
        if earlier := self._declared.get(key):
            message = f"{shown(line.token)} is declared already, on line {earlier.site.line}."
            line.fail("text-name", message, "rename one of them.")
        line.take()
        line.expect(":", fix)
        name, dtype = key[0], _dtype(line)
        declared: Buffer | Parameter
        if kind == "scalar":
            self._params.append(declared := Parameter(name, dtype))
        elif kind == "buffer":
            line.expect("ndim", fix)
            ndim = _integer(line, fix)
            if line.token not in ("read", "write", "read_write"):
                line.unexpected("`read`, `write` or `read_write`", fix)
            self._params.append(declared := Buffer(name, dtype, ndim, cast(Access, line.take())))
        else:
            line.expect("shape", fix)
            shape, zeroed = _integers(line, fix), line.accept("zeroed")
            self._arrays.append(
                declared := Buffer(name, dtype, len(shape), "read_write", cast(Space, kind), shape, zeroed)
            )
        declared.site = line.site()
        self._declared[key] = declared
        line.expect("", fix)

    def _close(self, line: Line) -> None:
        owner, block, names = self._open.pop()
        if owner is None:
            line.fail("text-syntax", "This `}` closes nothing.", "remove it, or restore the line that opened it.")
        self._in_sight.difference_update(names)
        line.take()
        if line.token == "else":
            if block is owner.blocks[-1]:
                line.fail("text-syntax", "This `else` does not follow the first block of an `if`.", "remove it.")
            line.take()
            line.expect("{", "write `} else {`.")
            self._open.append(_Open(owner, owner.blocks[1], []))
        line.expect("", "put each statement on a line of its own.")

    def _instruction(self, line: Line) -> None:
        name, dtype = self._result(line) if line.token.startswith("%") else (None, None)
        if not _IDENTIFIER.fullmatch(line.token):
            line.unexpected("an instruction", _INSTRUCTION_FIX)
        if dtype is None and line.token in DECLARED_TYPES:
            fix = f"give it one, as in `%x: f32 = {line.token} ...`."
            line.fail("text-syntax", f"This `{line.token}` has no type.", fix)
        instr = Instr(line.take(), dtype=dtype)
        if instr.op == "const":
            if isinstance(dtype, TileType):
                line.fail("text-syntax", "A constant is never a tile.", "make the tile with a `tile_map`.")
            instr.attr = _literal(line, instr.type, "write the value after `const`.")
        else:
            self._operands(line, instr)
        if instr.op in _BLOCK_COUNTS:
            line.expect("{", "end the line with `{`, and close the block with `}` on a later one.")
            instr.blocks = tuple([] for _ in range(_BLOCK_COUNTS[instr.op]))
        instr.site = line.site(self._regions)
        line.expect("", _INSTRUCTION_FIX)
        self._open[-1].block.append(instr)
        if instr.blocks:
            if len(self._open) > limits.NESTED_BLOCKS:
                message = f"This block is nested more than {limits.NESTED_BLOCKS} deep, which is the limit."
                refuse("nesting-too-deep", instr.site, message, "combine nested conditions into one, or use select.")
            self._open.append(_Open(instr, instr.blocks[0], []))
        if name is not None:  # After its block has opened, since that is where a loop's counter is in sight.
            self._values[name] = instr
            self._in_sight.add(name)
            self._open[-1].names.append(name)

    def _result(self, line: Line) -> tuple[str, DType | None]:
        if not _VALUE.fullmatch(line.token):
            line.unexpected("a value's name", "write `%` and then letters, digits, `_` or `.`.")
        if line.token in self._in_sight:
            message = f"{shown(line.token)} is defined already, on line {self._values[line.token].site.line}."
            line.fail("text-name", message, "rename one of them. What changes needs `var`, `set` and `get`.")
        name = line.take()
        dtype = _dtype(line) if line.accept(":") else None
        if dtype is not None and line.accept("["):
            fix = "write a tile's type as in `f32[64, 128]`."
            dtype = tile_type(dtype, _separated(line, ",", lambda: _integer(line, fix)))
            line.expect("]", fix)
        line.expect("=", _INSTRUCTION_FIX)
        return name, dtype

    def _operands(self, line: Line, instr: Instr) -> None:
        if line.accept("["):
            instr.attr = _attribute(line, instr.op)
            line.expect("]", _INSTRUCTION_FIX)
        if line.token.startswith("@"):
            if (declared := self._declared.get(_reference(line, _INSTRUCTION_FIX))) is None:
                fix = "check its spelling, or declare it with `buffer`, `scalar`, `shared` or `local`."
                line.fail("text-name", f"{shown(line.token)} is not declared.", fix)
            line.take()
            instr.ref = declared
        if line.token not in ("", "{"):
            instr.args = _separated(line, ",", lambda: self._operand(line))

    def _operand(self, line: Line) -> Instr:
        if not _VALUE.fullmatch(line.token):
            line.unexpected("a value", "name one, such as %x. A number needs a `const` line, and a scalar `param`.")
        if line.token not in self._values:
            fix = "check its spelling, or define it on an earlier line."
            line.fail("text-name", f"{shown(line.token)} is not defined.", fix)
        return self._values[line.take()]


def _after(line: Line, lines: Iterator[Line]) -> Line:
    if (following := next(lines, None)) is None:
        fix = "get the whole file again, or add `end` if nothing is missing."
        line.fail("text-truncated", "The text stops here, with no `end` line.", fix)
    return following


def _header(line: Line) -> int:
    """The format's version."""
    fix = f"pass text from lw.dumps, or begin it with `{HEADER}`."
    if not line.accept(MAGIC):
        line.fail("text-header", f"This is not Lanewise IR text, which begins with `{MAGIC}`.", fix)
    if line.token not in map(str, range(1, VERSION + 1)):
        if re.fullmatch(r"[1-9][0-9]*+", line.token):
            message = f"The text is in format {shown(line.token)}, and this release reads formats up to {VERSION}."
            line.fail("text-version", message, "upgrade Lanewise: run `pip install .` in a newer clone of it.")
        line.fail("text-header", f"Expected the format's version, but found {shown(line.token)}.", fix)
    version = int(line.take())
    line.expect("", "write the header on a line of its own.")
    return version


def _kernel(line: Line) -> tuple[str, tuple[int, int, int]]:
    fix = "write it as in `kernel scale workgroup_size (64, 1, 1)`."
    line.expect("kernel", fix)
    name = _name(line, fix)
    line.expect("workgroup_size", fix)
    start, sizes = line.start, _integers(line, fix)
    if not 1 <= len(sizes) <= 3:
        line.fail("text-syntax", f"A workgroup has one to three sizes, and this has {len(sizes)}.", fix, start)
    line.expect("", fix)
    x, y, z = (*sizes, 1, 1)[:3]
    return name, (x, y, z)


def _separated(line: Line, separator: str, item: Callable[[], T]) -> tuple[T, ...]:
    items = [item()]
    while line.accept(separator):
        items.append(item())
    return tuple(items)


def _split_name(line: Line, text: str) -> tuple[str | None, str]:
    """The name that `text` begins with, if it does, and the rest."""
    if text.startswith('"'):
        return line.string(text)
    match = _IDENTIFIER.match(text)
    return (match[0], text[match.end() :]) if match else (None, text)


def _name(line: Line, fix: str) -> str:
    name, rest = _split_name(line, line.token)
    if name is None or rest:
        line.unexpected("an identifier or a string in double quotes", fix)
    line.take()
    return name


def _reference(line: Line, fix: str) -> tuple[str, str]:
    """The next token's name, and the suffix that tells it from others of that name. The token is not taken."""
    name, suffix = _split_name(line, line.token[1:]) if line.token.startswith("@") else (None, "")
    if name is None or not _SUFFIX.fullmatch(suffix):
        line.unexpected('a name such as @x or @"any text"', fix)
    return name, suffix


def _dtype(line: Line) -> DType:
    if line.token not in BY_NAME:
        line.unexpected("a type", f"use one of {', '.join(BY_NAME)}.")
    return BY_NAME[line.take()]


def _literal(line: Line, dtype: DType, fix: str) -> int:
    if not (line.token[:1].isalnum() or line.token.startswith(("-", "+", "."))):
        line.unexpected("a number", fix)
    start, text = line.start, line.take()
    if text == "nan" and line.accept("("):
        text += f"({line.take()})"
        line.expect(")", "write it as in nan(0x7fc00000).")
    try:
        return read_literal(text, dtype)
    except ArgumentError as error:
        line.fail("text-literal", error.message, error.fix, start)


def _integer(line: Line, fix: str) -> int:
    return int(numerics.decode(_literal(line, index, fix), index))


def _integers(line: Line, fix: str) -> tuple[int, ...]:
    line.expect("(", fix)
    values = []
    while not line.accept(")"):
        values.append(_integer(line, fix))
        if line.token != ")":
            line.expect(",", fix)
    return tuple(values)


def _attribute(line: Line, op: str) -> Any:
    if op == "print":
        fix = 'give the text around each value, as in `print["x is ", "\\n"] %x`.'
        return _separated(line, ",", lambda: _name(line, fix))
    if op in CHECKS:
        return _separated(line, ",", lambda: _name(line, 'give two texts, as in `check["message", "fix"] %holds`.'))
    if line.token[:1].isdigit() or line.token.startswith(("-", "+")):
        return _integer(line, _INSTRUCTION_FIX)
    return _name(line, _INSTRUCTION_FIX)
