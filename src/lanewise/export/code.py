"""Host code as LLVM text. Every integer and address is a 64-bit `Word`, and one that is known stays a Python int."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import numpy as np

from lanewise.backends.cpu.writer import I1, I32, I64, NO, PTR, VOID, YES, Operand, Type, Writer, wrap
from lanewise.export.statuses import Status

Explain = Callable[[Sequence[int]], object]
"""Raises the error that Python would have, given the words that the code left at a failure."""
_ESCAPES = np.frombuffer("".join(f"\\{k:02x}" for k in range(256)).encode(), np.uint8).reshape(256, 3)
_ATTRIBUTES = {"x86_64": '"target-cpu"="x86-64" "target-features"="+sse2"'}
"""Host code runs before the processor is known to be good, so it uses only what all have."""


def _binary(op: str, is_reflected: bool = False) -> Callable[[Word, Value], Word]:
    def method(self: Word, other: Value) -> Word:
        code, operands = self.code, (other, self) if is_reflected else (self, other)
        return Word(code, code.binary(op, *map(code.operand, operands)))

    return method


def _comparison(predicate: str) -> Callable[[Word, Value], Word]:
    def method(self: Word, other: Value) -> Word:
        return self.code.word(self.code.compare(predicate, self.operand, self.code.operand(other)))

    return method


class Word:
    """It is signed, but `//`, `%` and `>>` are for what is not negative. A comparison gives 0 or 1."""

    def __init__(self, code: Code, operand: Operand) -> None:
        self.code, self.operand = code, operand

    __add__, __sub__, __mul__, __floordiv__ = _binary("add"), _binary("sub"), _binary("mul"), _binary("udiv")
    __mod__, __lshift__, __rshift__ = _binary("urem"), _binary("shl"), _binary("lshr")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __radd__, __rsub__, __rmul__ = _binary("add", True), _binary("sub", True), _binary("mul", True)
    __rfloordiv__, __rmod__ = _binary("udiv", True), _binary("urem", True)
    __rand__, __ror__ = _binary("and", True), _binary("or", True)
    __lt__, __le__, __gt__, __ge__ = _comparison("slt"), _comparison("sle"), _comparison("sgt"), _comparison("sge")

    def __eq__(self, other: Value) -> Word:  # type: ignore[override]
        return _comparison("eq")(self, other)

    def __ne__(self, other: Value) -> Word:  # type: ignore[override]
        return _comparison("ne")(self, other)

    def __bool__(self) -> NoReturn:
        raise TypeError("A word is known only at run time.")


Value = Word | int


def whole(size: Value, step: Value) -> Value:
    """How many steps cover a size."""
    return (size + step - 1) // step


class Variable:
    """A 64-bit variable of the generated function. It starts at 0."""

    def __init__(self, code: Code) -> None:
        self._code, self._place = code, code.alloca(I64, "variable", is_zeroed=True)

    @property
    def value(self) -> Value:
        return Word(self._code, self._code.load(I64, self._place))

    @value.setter
    def value(self, value: Value) -> None:
        self._code.store(self._code.operand(value), self._place)


class Module:
    """An LLVM module. With `explains`, a failure calls the address in `@explain`, with its place in `failures`."""

    def __init__(self, architecture: str, explains: bool = False) -> None:
        self.architecture, self.explains = architecture, explains
        self.parts = ["@explain = global i64 0"] if explains else []
        self.declared: set[str] = set()
        self.failures: list[tuple[Explain, int]] = []
        """Each with its number of words."""
        self._data: dict[bytes, str] = {}

    def data(self, contents: bytes) -> str:
        if contents not in self._data:
            name = self._data[contents] = f"@.data{len(self._data)}"
            text = _ESCAPES[np.frombuffer(contents, np.uint8)].tobytes().decode()
            alignment = 64 if len(contents) > 512 else 16
            self.parts.append(f'{name} = private constant [{len(contents)} x i8] c"{text}", align {alignment}')
        return self._data[contents]

    def zeros(self, name: str, words: int, linkage: str = "internal") -> str:
        self.parts.append(f"@{name} = {linkage} global [{words} x i64] zeroinitializer, align 128")
        return f"@{name}"

    @property
    def attributes(self) -> str:
        return f'nounwind "no-builtins" {_ATTRIBUTES.get(self.architecture, "")}'

    def text(self) -> str:
        return "\n".join([*self.parts, Writer.EPILOGUE])


class Code(Writer):
    """One function. A failure sets `status`, and goes to the label `leave`."""

    def __init__(self, module: Module) -> None:
        super().__init__()
        self.module, self._declared = module, module.declared
        self.status = Variable(self)
        self.message: Value = 0
        """Where an explanation goes."""
        self._parameters: list[Operand] = []

    def parameter(self, type: Type = I64) -> Operand:
        self._parameters.append(Operand(type, f"%parameter{len(self._parameters)}"))
        return self._parameters[-1]

    def parameters(self, count: int) -> list[Word]:
        return [self.word(self.parameter()) for _ in range(count)]

    def define(self, name: str, result: Value = 0, type: Type = I64, linkage: str = "internal") -> None:
        self.do(f"ret {self.convert('trunc', self.operand(result), type.element)}")
        self.is_open = False
        self.begin("never")
        header = f"define {linkage} {type} @{name}({', '.join(map(str, self._parameters))}) {self.module.attributes}"
        self.module.parts.append(self.finish(header).replace("ret void", "unreachable"))

    def operand(self, value: Value) -> Operand:
        return value.operand if isinstance(value, Word) else I64.constant(int(value))

    def word(self, operand: Operand) -> Word:
        return Word(self, self.convert("ptrtoint" if operand.type == PTR else "zext", operand, "i64"))

    def pointer(self, address: Value) -> Operand:
        return self.convert("inttoptr", self.operand(address), "ptr")

    def address_of(self, symbol: str) -> Word:
        return self.word(Operand(PTR, symbol))

    def string(self, text: str) -> Word:
        return self.address_of(self.module.data(text.encode() + b"\0"))

    def table(self, words: Sequence[int]) -> Word:
        return self.address_of(self.module.data(np.array([wrap(x, 64) for x in words], "<i8").tobytes()))

    def room(self, words: int) -> Word:
        """The address of new room on the stack, at a multiple of 64 bytes. Any block of the function may use it."""
        place = self.alloca(Type(f"[{max(words, 1)} x i64]"), "room")
        self._entry.append(f"  {place.name}.address = ptrtoint {place} to i64")
        return Word(self, Operand(I64, f"{place.name}.address"))

    def get(self, address: Value, k: Value = 0, size: int = 8) -> Word:
        """The unsigned number of `size` bytes that is `k` of those past an address."""
        return self.word(self.load(Type(f"i{8 * size}"), self.pointer(address + size * k), 1))

    def put(self, address: Value, k: Value, value: Value, size: int = 8) -> None:
        self.store(self.convert("trunc", self.operand(value), f"i{8 * size}"), self.pointer(address + size * k), 1)

    def fill(self, address: Value, words: Sequence[Value]) -> Value:
        """A long run of stores would be slow to compile, so what is known is copied from a table."""
        if len(words) > 8:
            known = self.table([0 if isinstance(x, Word) else x for x in words])
            self.external("memcpy", address, known, 8 * len(words))
        for k, each in enumerate(words):
            if isinstance(each, Word) or len(words) <= 8:
                self.put(address, k, each)
        return address

    def record(self, words: Sequence[Value]) -> Value:
        return self.fill(self.room(len(words)), words)

    def atomic(self, op: str, address: Value, value: Value) -> Word:
        return self.word(self.let(I64, f"atomicrmw {op} {self.pointer(address)}, {self.operand(value)} seq_cst"))

    def peek(self, address: Value) -> Word:
        return self.word(self.let(I64, f"load atomic i64, {self.pointer(address)} acquire, align 8"))

    def publish(self, address: Value, value: Value) -> None:
        self.do(f"store atomic {self.operand(value)}, {self.pointer(address)} release, align 8")

    def external(self, name: str, *args: Value, result: Type = I64) -> Word:
        """A function of the C library. On the machines that we know, each integer argument has a word to itself."""
        return self._result(self.call(result, name, *map(self.operand, args)))

    def invoke(self, callee: Value | str, *args: Value | Operand, result: Type = I64) -> Word:
        """A function at an address, or one of this module by its symbol."""
        operands = tuple(each if isinstance(each, Operand) else self.operand(each) for each in args)
        return self._result(
            self._call(result, callee if isinstance(callee, str) else self.pointer(callee).name, operands)
        )

    def _result(self, given: Operand) -> Word:
        return self.word(I32.constant(0) if given.type == VOID else given)

    def flag(self, value: Value) -> Operand:
        return self.compare("ne", value.operand, 0) if isinstance(value, Word) else YES if value else NO

    def choose(self, condition: Value, first: Value, second: Value) -> Value:
        if not isinstance(condition, Word):
            return first if condition else second
        return Word(self, self.select(self.flag(condition), self.operand(first), self.operand(second)))

    def least(self, *values: Value) -> Value:
        return functools.reduce(lambda a, b: self.choose(a < b, a, b), values)

    def most(self, *values: Value) -> Value:
        return functools.reduce(lambda a, b: self.choose(a > b, a, b), values)

    @contextmanager
    def if_(self, condition: Value) -> Iterator[None]:
        with self.when(self.flag(condition)):
            yield

    def go_unless(self, condition: Value, label: str) -> None:
        self.require(self.flag(condition), label)

    @contextmanager
    def each(self, stop: Value, step: int = 1) -> Iterator[Value]:
        """A loop from 0 to an unsigned stop."""
        if not isinstance(stop, Word) and 0 < stop <= step:
            yield 0
            return
        counter, head, end = Variable(self), self.fresh("each"), self.fresh("end")
        counter.value = 0
        self.begin(head)
        now = counter.value
        self.require(self.compare("ult", self.operand(now), self.operand(stop)), end)
        yield now
        counter.value = now + step
        self.jump(head)
        self.begin(end)

    def report(self, status: Value, explain: Explain | None = None, words: Value = 0, count: int = 0) -> None:
        """`explain` gets `count` words from the address `words`."""
        self.status.value = status
        if explain is not None and self.module.explains:
            self.invoke(self.get(self.address_of("@explain")), len(self.module.failures), words, self.message)
            self.module.failures.append((explain, count))

    def fail_if(
        self, condition: Value, status: Status | Word, explain: Explain | None = None, words: Sequence[Value] = ()
    ) -> None:
        if isinstance(condition, Word) or condition:
            with self.if_(condition):
                self.report(status, explain, self.record(words) if words and self.module.explains else 0, len(words))
                self.jump("leave")

    def overflowing(self, op: str, a: Value, b: Value) -> tuple[Word, Word]:
        """The result of a signed `add` or `mul`, and whether it wrapped."""
        pair = self.call(Type("{i64, i1}"), f"llvm.s{op}.with.overflow.i64", self.operand(a), self.operand(b))
        return self.word(self.let(I64, f"extractvalue {pair}, 0")), self.word(self.let(I1, f"extractvalue {pair}, 1"))
