"""A native replay's machine code, in LLVM: one routine for all kernels, which reads a table of 64-bit words.

The table has, in order:

- the size of the argument block, and the block of an earlier call;
- the patterns of the values and of the settings, which put this call's words into a copy of that block;
- a count of distances, and for each two places in the block, a start and a length, modulo 2**64;
- a count of surroundings, and for each a function and a pattern;
- the kernel, and its number of units.

A pattern is a `Step`, a type, and the operands that `Step` lists. Apart from `Field`, Python is reached only through
its documented functions.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from lanewise.analysis.facts import ALIGNMENT
from lanewise.backends.cpu.writer import I1, I8, I32, I64, NO, PTR, VOID, YES, Operand, Type, Writer


class Step(IntEnum):
    SAME = 0
    """The object."""
    EQUAL = 1
    """The object."""
    ITEMS = 2
    """Their number, and a pattern for each."""
    INTEGER = 3
    """Its place in the block."""
    FLOAT = 4
    """Its place in the block."""
    ARRAY = 5
    """Its place in the block, dtype, flags, address modulo `ALIGNMENT` and rank, and each axis's extent and stride."""
    CONVERTED = 6
    """A function, and the pattern of its result."""


class Field(IntEnum):
    """Offsets in CPython's `PyObject`, and in NumPy's `PyArrayObject_fields`. `RANK` and `FLAGS` have 32 bits."""

    TYPE = 8
    DATA = 16
    RANK = 24
    SHAPE = 32
    STRIDES = 40
    DTYPE = 56
    FLAGS = 64


class Owned(IntEnum):
    """The first items of a replay's `__self__`, a tuple. The others keep alive what the table points to."""

    TABLE = 0
    FALLBACK = 1
    NONE = 2
    EXCEPTION = 3
    FAIL = 4
    """What raises the error of a block whose kernel did not finish."""


OWNS_DATA = 4
"""The one flag of an array that makes no difference."""
PYTHON_FUNCTIONS = {
    "PyBytes_AsString": PTR,
    "PyBytes_FromStringAndSize": PTR,
    "PyErr_Clear": VOID,
    "PyErr_ExceptionMatches": I32,
    "PyErr_Occurred": PTR,
    "PyEval_RestoreThread": VOID,
    "PyEval_SaveThread": PTR,
    "PyFloat_AsDouble": Type("double"),
    "PyLong_AsLongLongAndOverflow": I64,
    "PyObject_CallNoArgs": PTR,
    "PyObject_CallOneArg": PTR,
    "PyObject_RichCompareBool": I32,
    "PyObject_Vectorcall": PTR,
    "PyTuple_GetItem": PTR,
    "PyTuple_Size": I64,
    "Py_DecRef": VOID,
    "Py_IncRef": VOID,
}
"""With their results. The loader puts their addresses in `@python`, because LLVM aborts if it cannot find a symbol."""
_PY_EQ, _METH_FASTCALL = 2, 0x80
_NULL = Operand(PTR, "null")
_GLOBALS = f"""
@python = global [{len(PYTHON_FUNCTIONS)} x ptr] zeroinitializer
@name = private constant [7 x i8] c"replay\\00"
@method = global {{ptr, ptr, i32, ptr}} {{ptr @name, ptr @replay, i32 {_METH_FASTCALL}, ptr null}}
"""


def replay_module() -> str:
    out = _ReplayWriter()
    return "\n".join([_GLOBALS, out.match(), out.replay(), Writer.EPILOGUE])


class _ReplayWriter(Writer):
    """In both functions `%cursor` points to the table's next word, and a failed test goes to `miss`."""

    _CURSOR, _BLOCK = Operand(PTR, "%cursor"), Operand(PTR, "%block")

    def replay(self) -> str:
        """`replay(values, settings, ...)` launches and gives None, or passes its arguments on to the fallback."""
        owner, args, count = Operand(PTR, "%owner"), Operand(PTR, "%args"), Operand(I64, "%count")

        def owned(item: Owned) -> Operand:
            return self._python("PyTuple_GetItem", owner, I64.constant(item))

        self.do("%cursor = alloca ptr")
        self.store(self._python("PyBytes_AsString", owned(Owned.TABLE)), self._CURSOR)
        size = self._next()
        self.do(f"%block = alloca i64, {size}, align 16")  # Each call's own, as threads share the table.
        with self._times(size) as k:
            self.store(self._next(), self.offset(self._BLOCK, "i64", k))
        self._expect(self.compare("sge", count, 2))
        for position in range(2):
            self._expect(self._matches(self.load(PTR, self.offset(args, "ptr", position))))
        with self._times(self._next()):
            distance = self.binary("sub", self.load(I64, self._place()), self.load(I64, self._place()))
            self._expect(self.compare("ule", self.binary("sub", distance, self._next()), self._next()))
        with self._times(self._next()):
            self._expect_result(self._python("PyObject_CallNoArgs", self._next(PTR)))
        kernel, units = self._next(PTR), self._next()
        thread = self._python("PyEval_SaveThread")
        self.do(f"call void {kernel.name}({self._BLOCK}, ptr null, i64 0, {units})")
        self._python("PyEval_RestoreThread", thread)
        with self.when(self.compare("ne", self.load(I64, self._BLOCK), 0)):
            block = self._python("PyBytes_FromStringAndSize", self._BLOCK, self.binary("mul", size, 8))
            with self.when(self._is_not(block, _NULL)):
                self._python("PyObject_CallOneArg", owned(Owned.FAIL), block)
                self._python("Py_DecRef", block)
            self._return(_NULL)
        self._python("Py_IncRef", none := owned(Owned.NONE))
        self._return(none)

        self.begin("miss")
        with self.when(self._is_not(self._python("PyErr_Occurred"), _NULL)):
            # The fallback meets an error again, and knows what to do. An interrupt comes only once.
            with self.when(self.compare("eq", self._python("PyErr_ExceptionMatches", owned(Owned.EXCEPTION)), 0)):
                self._return(_NULL)
            self._python("PyErr_Clear")
        result = self._python("PyObject_Vectorcall", owned(Owned.FALLBACK), args, count, _NULL)
        return self._finish(result, f"define ptr @replay({owner}, {args}, {count})")

    def match(self) -> str:
        """Whether an object matches the pattern at the cursor, which it moves past that."""
        x, overflow = Operand(PTR, "%object"), self.alloca(I32, "overflow")
        step = self._next()
        self._expect_next(self._field(x, Field.TYPE))
        cases = " ".join(f"i64 {each.value}, label %{each.name}" for each in Step)
        self.do(f"switch {step}, label %miss [{cases}]")
        self.is_open = False
        with self._case(Step.SAME):
            self._expect_next(self.convert("ptrtoint", x, "i64"))
        with self._case(Step.EQUAL):
            is_equal = self._python("PyObject_RichCompareBool", x, self._next(PTR), I32.constant(_PY_EQ))
            self._expect(self.compare("eq", is_equal, 1))
        with self._case(Step.ITEMS):
            self._expect_next(count := self._python("PyTuple_Size", x))
            with self._times(count) as k:
                self._expect(self._matches(self._python("PyTuple_GetItem", x, k)))
        with self._case(Step.INTEGER):
            self.store(self._python("PyLong_AsLongLongAndOverflow", x, overflow), self._place())
            self._expect(self.compare("eq", self.load(I32, overflow), 0))
        with self._case(Step.FLOAT):
            self.store(self._python("PyFloat_AsDouble", x), self._place())
        with self._case(Step.ARRAY):
            self._match_array(x)
        with self._case(Step.CONVERTED):
            self._expect_result(self._python("PyObject_CallOneArg", self._next(PTR), x))
        self.begin("miss")
        return self._finish(NO, f"define internal i1 @match({x}, {self._CURSOR}, {self._BLOCK})")

    def _match_array(self, x: Operand) -> None:
        address = self._field(x, Field.DATA)
        self._expect(self.compare("ne", address, 0))
        self.store(address, self._place())
        flags, rank = (self.convert("sext", self._field(x, each, I32), "i64") for each in (Field.FLAGS, Field.RANK))
        self._expect_next(self._field(x, Field.DTYPE))
        self._expect_next(self.binary("and", flags, ~OWNS_DATA))
        self._expect_next(self.binary("urem", address, ALIGNMENT))
        self._expect_next(rank)
        with self._times(rank) as axis:
            for field in Field.SHAPE, Field.STRIDES:
                self._expect_next(self.load(I64, self.offset(self._field(x, field, PTR), "i64", axis)))

    def _expect_result(self, result: Operand) -> None:
        """Match what a call gave: a new reference, or null for an exception."""
        self._expect(self._is_not(result, _NULL))
        matches = self._matches(result)
        self._python("Py_DecRef", result)
        self._expect(matches)

    def _matches(self, x: Operand) -> Operand:
        return self.let(I1, f"call i1 @match({x}, {self._CURSOR}, {self._BLOCK})")

    def _next(self, type: Type = I64) -> Operand:
        here = self.load(PTR, self._CURSOR)
        self.store(self.offset(here, "i64", 1), self._CURSOR)
        return self.load(type, here)

    def _place(self) -> Operand:
        return self.offset(self._BLOCK, "i64", self._next())

    def _field(self, x: Operand, field: Field, type: Type = I64) -> Operand:
        return self.load(type, self.offset(x, I8.element, field))

    def _expect(self, condition: Operand) -> None:
        self.require(condition, "miss", likely=True)

    def _expect_next(self, word: Operand) -> None:
        self._expect(self.compare("eq", word, self._next()))

    def _is_not(self, a: Operand, b: Operand) -> Operand:
        return self.let(I1, f"icmp ne {a}, {b.name}")

    def _python(self, name: str, *args: Operand) -> Operand:
        return self.call_listed("@python", PYTHON_FUNCTIONS, name, *args)

    @contextmanager
    def _times(self, count: Operand) -> Iterator[Operand]:
        with self.when(self.compare("ne", count, 0)), self.count(I64.constant(0), count, "each") as k:
            yield k

    @contextmanager
    def _case(self, step: Step) -> Iterator[None]:
        self.begin(step.name)
        yield
        self._return(YES)

    def _return(self, result: Operand) -> None:
        self.do(f"ret {result}")
        self.is_open = False

    def _finish(self, result: Operand, header: str) -> str:
        return self.finish(f"{header} nounwind").replace("ret void", f"ret {result}")
