"""LLVM IR as text. It is many times quicker than building llvmlite's objects."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from lanewise.ir.types import DType

TRUE, FALSE = "true", "false"


class Type(NamedTuple):
    """A scalar type or, with lanes, a vector of them."""

    element: str
    lanes: int = 0

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def suffix(self) -> str:
        """The type as an intrinsic's name spells it."""
        element = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.element, self.element)
        return f"v{self.lanes}{element}" if self.lanes else element

    def of(self, element: str) -> Type:
        return Type(element, self.lanes)

    def constant(self, value: float | str) -> Operand:
        """`value` in every lane."""
        text = value if isinstance(value, str) else _literal(value, self.element)
        return Operand(self, f"splat ({self.element} {text})" if self.lanes else text)


class Operand(NamedTuple):
    """A register or a constant. It prints with its type."""

    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def is_constant(self) -> bool:
        return self.name[0] not in "%@"


I1, I32, I64, PTR, VOID = map(Type, ("i1", "i32", "i64", "ptr", "void"))
YES, NO = Operand(I1, TRUE), Operand(I1, FALSE)


def _literal(value: float, element: str) -> str:
    if element == "i1":
        return TRUE if value else FALSE
    if element[0] == "i":
        return str(wrap(int(value), int(element[1:])))
    if math.isfinite(value):
        return f"{float(value):.17e}"
    return "0x" + struct.pack(">d", value).hex().upper()


def wrap(value: int, bits: int) -> int:
    """`value` as a signed integer of this width."""
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half


def element_of(dtype: DType) -> str:
    """The type that holds a value in a register. 16-bit floats are held as their bits."""
    if dtype.kind == "b":
        return "i1"
    if dtype.is_float and dtype.bits >= 32:
        return "float" if dtype.bits == 32 else "double"
    return f"i{dtype.bits}"


def listed(element: str, values: list[int]) -> Operand:
    """A vector of constants."""
    items = ", ".join(f"{element} {_literal(value, element)}" for value in values)
    return Operand(Type(element, len(values)), f"<{items}>")


def plain_name(name: str) -> str:
    """A user's name, reduced to what an identifier may hold."""
    return re.sub(r"[^A-Za-z0-9_]", "_", name)[:40]


def plain_text(text: str) -> str:
    """A user's text, reduced to one line of printable ASCII."""
    return ascii(text)[1:-1]


class Writer:
    """Writes functions, one at a time."""

    EPILOGUE = '!0 = !{!"branch_weights", i32 2000, i32 1}\n'
    """What every module ends with."""

    def __init__(self) -> None:
        self._declared: set[str] = set()
        self._start_function()

    def _start_function(self) -> None:
        self.label = "start"
        """The block being written."""
        self.is_open = True
        """False after a jump, until the next label."""
        self._entry: list[str] = []
        self._lines = ["start:"]
        self._declarations: dict[str, None] = {}
        self._count = 0

    def fresh(self, hint: str) -> str:
        self._count += 1
        return f"{hint}.{self._count}"

    def comment(self, text: str) -> None:
        self._lines.append(f"  ; {plain_text(text)}")

    def do(self, text: str) -> None:
        self._lines.append(f"  {text}")

    def let(self, type: Type, text: str, hint: str = "v") -> Operand:
        name = "%" + self.fresh(hint)
        self._lines.append(f"  {name} = {text}")
        return Operand(type, name)

    def alloca(self, type: Type, hint: str, is_zeroed: bool = False) -> Operand:
        name = "%" + self.fresh(hint)
        self._entry.append(f"  {name} = alloca {type}, align 64")
        if is_zeroed:
            self._entry.append(f"  store {type} zeroinitializer, ptr {name}")
        return Operand(PTR, name)

    def binary(self, op: str, a: Operand, b: Operand | float) -> Operand:
        other = b if isinstance(b, Operand) else a.type.constant(b)
        return self.let(a.type, f"{op} {a}, {other.name}")

    def compare(self, predicate: str, a: Operand, b: Operand | float) -> Operand:
        other = b if isinstance(b, Operand) else a.type.constant(b)
        op = "icmp" if a.type.element[0] == "i" else "fcmp"
        return self.let(a.type.of("i1"), f"{op} {predicate} {a}, {other.name}")

    def select(self, condition: Operand, a: Operand, b: Operand) -> Operand:
        if condition in (YES, NO):
            return a if condition == YES else b
        return self.let(a.type, f"select {condition}, {a}, {b}")

    def convert(self, op: str, x: Operand, element: str) -> Operand:
        type = x.type.of(element)
        return x if type == x.type else self.let(type, f"{op} {x} to {type}")

    def bitcast(self, x: Operand, type: Type) -> Operand:
        return x if type == x.type else self.let(type, f"bitcast {x} to {type}")

    def both(self, *flags: Operand) -> Operand:
        """The conjunction of scalar flags. Constants fold, so that callers can leave out dead paths."""
        if NO in flags:
            return NO
        result = YES
        for flag in dict.fromkeys(flags):
            if flag != YES:
                result = flag if result == YES else self.binary("and", result, flag)
        return result

    def either(self, a: Operand, b: Operand) -> Operand:
        if YES in (a, b):
            return YES
        return b if a == NO else a if b == NO else self.binary("or", a, b)

    def negate(self, flag: Operand) -> Operand:
        return NO if flag == YES else YES if flag == NO else self.binary("xor", flag, 1)

    def splat(self, x: Operand, lanes: int) -> Operand:
        type = Type(x.type.element, lanes)
        if x.is_constant:
            return type.constant(x.name)
        one = self.let(type, f"insertelement {type} poison, {x}, i32 0")
        return self.let(type, f"shufflevector {one}, {type} poison, <{lanes} x i32> zeroinitializer")

    def extract(self, x: Operand, lane: Operand | int) -> Operand:
        position = lane if isinstance(lane, Operand) else I32.constant(lane)
        return self.let(Type(x.type.element), f"extractelement {x}, {position}")

    def shuffle(self, a: Operand, lanes: list[int], b: Operand | None = None) -> Operand:
        return self.let(Type(a.type.element, len(lanes)), f"shufflevector {a}, {b or a}, {listed('i32', lanes)}")

    def joined(self, parts: list[Operand]) -> Operand:
        """Vectors of one type, end to end. Their number is a power of two."""
        while len(parts) > 1:
            lanes = list(range(2 * parts[0].type.lanes))
            parts = [self.shuffle(low, lanes, high) for low, high in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    def offset(self, pointer: Operand, element: str, count: Operand | int) -> Operand:
        """The address `count` elements on. It may be anywhere, so it is not marked `inbounds`."""
        index = count if isinstance(count, Operand) else I64.constant(count)
        return self.let(index.type.of("ptr"), f"getelementptr {element}, {pointer}, {index}")

    def load(self, type: Type, pointer: Operand, align: int = 0, hint: str = "v") -> Operand:
        return self.let(type, f"load {type}, {pointer}" + (f", align {align}" if align else ""), hint)

    def store(self, x: Operand, pointer: Operand, align: int = 0) -> None:
        self.do(f"store {x}, {pointer}" + (f", align {align}" if align else ""))

    def call(self, type: Type, name: str, *args: Operand) -> Operand:
        """Call an intrinsic, declaring it."""
        self._declarations[f"declare {type} @{name}({', '.join(str(arg.type) for arg in args)})"] = None
        return self._call(type, f"@{name}", args)

    def call_listed(self, table: str, functions: Mapping[str, Type], name: str, *args: Operand) -> Operand:
        """Call one of `functions`, whose addresses are in the global `table`. Each is given with its result's type."""
        address = self.load(PTR, self.offset(Operand(PTR, table), "ptr", list(functions).index(name)))
        return self._call(functions[name], address.name, args)

    def _call(self, type: Type, callee: str, args: tuple[Operand, ...]) -> Operand:
        text = f"call {type} {callee}({', '.join(map(str, args))})"
        if type != VOID:
            return self.let(type, text)
        self.do(text)
        return Operand(VOID, "")

    def intrinsic(self, name: str, *args: Operand) -> Operand:
        """Call an intrinsic that has its first operand's type."""
        return self.call(args[0].type, f"llvm.{name}.{args[0].type.suffix}", *args)

    def phi(self, *incoming: tuple[Operand, str]) -> Operand:
        type = incoming[0][0].type
        return self.let(type, f"phi {type} " + ", ".join(f"[{x.name}, %{label}]" for x, label in incoming))

    def jump(self, label: str) -> None:
        if self.is_open:
            self.do(f"br label %{label}")
            self.is_open = False

    def branch(self, condition: Operand, yes: str, no: str, likely: bool = False) -> None:
        self.do(f"br {condition}, label %{yes}, label %{no}" + (", !prof !0" if likely else ""))
        self.is_open = False

    def begin(self, label: str) -> None:
        """Start a block. An open one falls through to it."""
        self.jump(label)
        self._lines.append(f"{label}:")
        self.label, self.is_open = label, True

    def require(self, condition: Operand, otherwise: str, likely: bool = False) -> None:
        """Carry on if `condition`, and else go to a label."""
        if condition != YES:
            following = self.fresh("then")
            self.branch(condition, following, otherwise, likely)
            self.begin(following)

    @contextmanager
    def when(self, condition: Operand) -> Iterator[None]:
        end = self.fresh("end")
        self.require(condition, end)
        yield
        self.begin(end)

    @contextmanager
    def count(self, start: Operand, stop: Operand, hint: str, step: int = 1) -> Iterator[Operand]:
        """A loop from `start` to `stop`, which is at least one whole step away."""
        before, head, latch, end = self.label, self.fresh(hint), self.fresh("next"), self.fresh("end")
        following = Operand(start.type, "%" + self.fresh("v"))
        self.begin(head)
        counter = self.phi((start, before), (following, latch))
        yield counter
        self.begin(latch)
        self.do(f"{following.name} = add {counter}, {step}")
        self.branch(self.compare("ne", following, stop), head, end)
        self.begin(end)

    @contextmanager
    def count_to(self, start: Operand, last: Operand, hint: str, step: int) -> Iterator[Operand]:
        """A loop from `start` to `last` inclusive, whose final step may be short."""
        before, head, latch, end = self.label, self.fresh(hint), self.fresh("next"), self.fresh("end")
        following = Operand(start.type, "%" + self.fresh("v"))
        self.begin(head)
        unclipped = self.phi((start, before), (following, latch))
        yield self.intrinsic("smin", unclipped, last)
        self.begin(latch)
        self.do(f"{following.name} = add {unclipped}, {step}")
        self.branch(self.compare("slt", unclipped, last), head, end)
        self.begin(end)

    def finish(self, header: str) -> str:
        """The function, and what it refers to."""
        self.do("ret void")
        body = ["entry:", *self._entry, "  br label %start", *self._lines]
        declarations = [line for line in self._declarations if line not in self._declared]
        self._declared.update(declarations)
        self._start_function()
        return "\n".join([f"{header} {{", *body, "}", "", *declarations, ""])
