"""What an expression stands for while a kernel is compiled.

A compile-time value is the Python object itself. The classes here are the others. A tuple may hold both.
"""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from lanewise.ir import Buffer, DType, Instr
from lanewise.ir.instructions import POSITIONS
from lanewise.ir.types import bool_, index, weak_complex, weak_float
from lanewise.lang.codes import Fault

Value: TypeAlias = Any

weak_int = DType("int", "i", 64)
"""The type of integer literals and of what is computed from them alone. In the IR it is `index`."""


def ir_type(dtype: DType) -> DType:
    return index if dtype is weak_int else dtype


class RunTime:
    """The base of what has no value until the kernel runs."""

    __slots__ = ()


@dataclass(eq=False, slots=True)
class Scalar(RunTime):
    instr: Instr
    dtype: DType
    is_cast: bool = False
    """The user asked for this type by name, so an elementwise function's result keeps it."""
    is_python_int: bool = False
    """It is a Python int argument, or a sum that started as a Python int."""
    stored_as: DType | None = None
    """The 8- or 16-bit type of the values that this i32 has the bits of, as `a ^ b` does."""


@dataclass(eq=False, slots=True)
class Length(Scalar):
    """A view's length. Where a compile-time value is needed, the kernel is compiled for it if it is short."""

    settle: Callable[[Instr], int | None] = field(kw_only=True)


@dataclass(eq=False, slots=True)
class Complex(RunTime):
    """Two floats of one type. Code that knows nothing of it refuses it, since it is no `is_number`."""

    real: Scalar
    imag: Scalar

    @property
    def dtype(self) -> DType:
        return self.real.dtype.paired


@dataclass(eq=False, slots=True)
class Vector(RunTime):
    elements: tuple[Value, ...]
    """Numbers of one type."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.elements),)

    def like(self, elements: Sequence[Value]) -> Vector:
        """Other elements in the same shape."""
        return shaped(elements, self.shape)


@dataclass(eq=False, slots=True)
class Matrix(Vector):
    """A small matrix, whose elements are in row-major order."""

    columns: int

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.elements) // self.columns, self.columns

    @property
    def rows(self) -> tuple[Vector, ...]:
        return tuple(Vector(self.elements[k : k + self.columns]) for k in range(0, len(self.elements), self.columns))


def shaped(elements: Sequence[Value], shape: Sequence[int]) -> Vector:
    return Matrix(tuple(elements), shape[1]) if len(shape) == 2 else Vector(tuple(elements))


class Reference(RunTime):
    """The base of what stands for a part of an array, and is read each time that it is used as a value."""

    __slots__ = ()

    def read(self) -> Vector:
        raise NotImplementedError

    def items(self) -> Sequence[Value]:
        """The items along its first axis."""
        raise NotImplementedError


def loaded(value: Value) -> Value:
    return value.read() if isinstance(value, Reference) else value


@dataclass(eq=False, slots=True)
class Tile(RunTime):
    ctx: Any
    """The compilation that it belongs to, in which functions of its elements are emitted."""
    instr: Instr
    dtype: DType
    """Of its elements."""
    stored_as: DType | None = None
    """As for a `Scalar`."""
    has_unit_axis: bool = False
    """It is a row with the shape (1, C), as `keepdims` leaves one. The IR has only (C,), whose `.T` is no column."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (1,) * self.has_unit_axis + self.instr.tile.shape


def held_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A tile's shape in the IR."""
    return shape[1:] if shape[0] == 1 else shape


@dataclass(eq=False, slots=True)
class ArrayValue(RunTime):
    buffer: Buffer
    flat: bool = False
    is_complex: bool = False
    """Then `buffer` holds floats, and has one more axis, for the two parts."""

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype.paired if self.is_complex else self.buffer.dtype

    @property
    def axes(self) -> int:
        """As the kernel's source counts them, without `.flat`."""
        return self.buffer.ndim - self.is_complex


@dataclass(eq=False, slots=True)
class Single(ArrayValue):
    """An array with no axes. As in NumPy, it also acts as its element, which is read at each use."""

    read: Callable[[], Value] = field(kw_only=True)


def as_number(value: Value) -> Value:
    return value.read() if type(value) is Single else value


class Compound(RunTime):
    """A dataclass that a kernel has made or been given, a structured array or a record."""

    kind: Any

    @abstractmethod
    def described(self) -> str: ...

    @abstractmethod
    def items(self) -> Sequence[Value]:
        """What unpacking it gives."""

    def is_constant(self) -> bool:
        return False


@dataclass(eq=False, slots=True)
class Range(RunTime):
    start: Value
    stop: Value
    step: Value


@dataclass(eq=False, slots=True)
class Items(RunTime):
    """The items of a view, or what `enumerate` and `zip` give for one. Each is read when a loop gets to it."""

    count: Value
    at: Callable[[Value], Value]
    unrolls: bool
    """Then `count` is a small Python int."""


@dataclass(eq=False, slots=True)
class Text(RunTime):
    """An f-string with run-time values in it."""

    pieces: tuple[Value, ...]
    spec: str = ""
    """The format of the numbers in it."""


@dataclass(eq=False, slots=True)
class Unrolled:
    """What `lw.unroll` returns."""

    value: Value


@dataclass(eq=False, slots=True)
class Unusable:
    """Held by a variable that it would be a mistake to read. Setting it again is no mistake."""

    fault: Fault


def is_number(value: Value) -> bool:
    return isinstance(value, Scalar | int | float)


def is_complex(value: Value) -> bool:
    return isinstance(value, Complex | complex)


def any_type_of(value: Value) -> DType:
    """The type of a number that may be complex."""
    return value.dtype if isinstance(value, Complex) else weak_complex if isinstance(value, complex) else type_of(value)


def is_python_int(number: Value) -> bool:
    return type_of(number) is weak_int or (isinstance(number, Scalar) and number.is_python_int)


def is_named(value: Value) -> bool:
    """Whether it is a named tuple."""
    return isinstance(value, tuple) and hasattr(value, "_make")


def tuple_like(model: Any, items: Iterable[Value]) -> tuple[Value, ...]:
    """A tuple of these items, which is of the class of `model` if that is a named tuple."""
    return model._make(items) if is_named(model) else tuple(items)


def with_elements(old: tuple[Value, ...], items: Sequence[Value]) -> tuple[Value, ...]:
    """A tuple like `old` with these items. It is `old` itself if they are the ones that it has."""
    return old if all(map(operator.is_, items, old)) else tuple_like(old, items)


def is_struct_class(kind: Any) -> bool:
    """Whether it is a user's dataclass or named tuple."""
    if not isinstance(kind, type) or not hasattr(kind, "_make" if issubclass(kind, tuple) else "__dataclass_fields__"):
        return False
    return not kind.__module__.startswith("lanewise.")


def is_struct(value: Value) -> bool:
    if isinstance(value, RunTime):
        return isinstance(value, Compound) and isinstance(value.kind, type)
    return not isinstance(value, int | float) and is_struct_class(type(value))


def is_compile_time(value: Value) -> bool:
    return all(map(is_compile_time, value)) if isinstance(value, tuple) else not isinstance(value, RunTime)


def type_of(value: Value) -> DType:
    """The type of a number."""
    if isinstance(value, Scalar):
        return value.dtype
    if isinstance(value, int | float):
        return bool_ if isinstance(value, bool) else weak_int if isinstance(value, int) else weak_float
    if is_complex(value):
        fix = "use its `.real`, its `.imag` or its `abs`."
        raise Fault("wrong-kind", f"A real number is needed here, but this is {describe(value)}.", fix)
    if isinstance(value, Reference):
        fix = "give one index an axis to get an element, as in `x[i, j]`, or combine them with `sum`, `any` or `all`."
    elif isinstance(value, ArrayValue):
        fix = f"index it to get an element, as in `{element_of(value)}`."
        fix += f" If it is short, `{value.buffer.name}[:]` acts as a vector or a matrix." * (0 < value.axes <= 2)
    elif isinstance(value, Vector):
        fix = "take one element with `v[k]`, or combine them with `sum`, `any` or `all`."
    elif isinstance(value, Tile):
        fix = (
            "join tests with `&`, `|` and `~`, as in `(0 < t) & (t < 1)`, and choose elements with `lw.select`. "
            "`t.any()` and `t.sum()` give one number."
        )
    elif value is None:
        fix = "a helper gives None unless it returns a value."
    else:
        fix = call_it(value) or "use a number here."
    raise Fault("wrong-kind", f"A number is needed here, but this is {describe(value)}.", fix)


def element_of(array: ArrayValue) -> str:
    """How to read one."""
    name, axes = array.buffer.name, array.axes
    if isinstance(array, Reference):
        return f"view[{', '.join('ijklmn'[:axes])}]"
    return f"{name}.flat[i]" if array.flat or axes > 4 else f"{name}[{', '.join('ijkl'[:axes]) or '()'}]"


def type_name(dtype: DType) -> str:
    """For a message. `float` alone would read as one of the types that an array can have."""
    return f"Python {dtype}" if dtype in (weak_float, weak_int, weak_complex) else str(dtype)


def a_value_of(dtype: DType) -> str:
    return f"a {type_name(dtype)}" if dtype in (weak_float, weak_int, weak_complex) else f"a value of type {dtype}"


def describe(value: Value) -> str:
    """A phrase for an error message."""
    match value:
        case Scalar() | Complex():
            return a_value_of(value.dtype)
        case Matrix():
            return f"a {value.shape[0]} x {value.columns} matrix of {type_name(type_of(value.elements[0]))}"
        case Reference():
            return f"a view of `{value.buffer.name}`" if isinstance(value, ArrayValue) else "a view or a vector"
        case Items():
            return "the items of a view"
        case Vector():
            return f"a vector of {len(value.elements)} {type_name(type_of(value.elements[0]))}"
        case Tile():
            return f"a tile of {type_name(value.dtype)} with the shape {value.shape}"
        case ArrayValue():
            return f"the array `{value.buffer.name}`"
        case tuple() if is_named(value):
            return f"the named tuple `{type(value).__name__}`"
        case tuple():
            return f"a tuple of {len(value)}"
        case Range() | range():
            return "a range"
        case Compound():
            return value.described()
        case Text():
            return "a string"
        case None | int() | float() | complex() | str():
            return f"`{value!r:.60}`"
        case DType():
            return f"the type {value}"
    name = getattr(value, "__name__", None)
    return f"`{name}`" if isinstance(name, str) else f"an object of type {type(value).__name__}"


def call_it(value: Value) -> str | None:
    """The fix for a function that stands where its result was meant, as in `i = lw.global_id`."""
    name = getattr(value, "__name__", None)
    return f"call it, as in `{name}(...)`." if callable(value) and isinstance(name, str) else None


def known(value: Value, what: str) -> Value:
    """The Python value of something that must be known at compile time."""
    if isinstance(value, Scalar) and value.instr.op == "const":
        return value.instr.constant
    if isinstance(value, Length) and (length := value.settle(value.instr)) is not None:
        return length
    if isinstance(value, Complex) and value.real.instr.op == value.imag.instr.op == "const":
        return complex(value.real.instr.constant, value.imag.instr.constant)
    if isinstance(value, tuple):
        return tuple(known(element, what) for element in value)
    if isinstance(value, RunTime) and not (isinstance(value, Compound) and value.is_constant()):
        raise Fault(
            "not-compile-time",
            f"{what} must be known at compile time, but this is {describe(value)} that is known only at run time.",
            "use a literal, a captured constant, a parameter annotated `lw.comptime`, "
            "or the variable of a loop over `lw.unroll(range(n))`.",
        )
    return value


def known_int(value: Value, what: str) -> int:
    number = known(value, what)
    if not isinstance(number, int):
        raise Fault("wrong-kind", f"{what} must be an integer, but is {describe(number)}.", "use an integer.")
    return number


def elements_of(value: Value) -> Sequence[Value]:
    """The items of something whose length is known at compile time."""
    if isinstance(value, Unrolled):
        value = value.value
    if isinstance(value, Vector):
        return value.rows if isinstance(value, Matrix) else value.elements
    if isinstance(value, Reference | Compound):
        return value.items()
    if isinstance(value, Items) and value.unrolls:
        return [*map(value.at, range(value.count))]
    if isinstance(value, tuple | range | str | bytes):
        return value
    if isinstance(value, Range):
        start, stop, step = (
            known_int(bound, "A bound of an unrolled range") for bound in (value.start, value.stop, value.step)
        )
        if step == 0:
            raise Fault("compile-time-error", "The step of this range is 0.", "use another step.")
        return range(start, stop, step)
    fix = "loop over its indices: `for k in range(len(x))`." if isinstance(value, ArrayValue) else "use one of those."
    if isinstance(value, Items):
        fix = "go through them with a `for` statement."
    if isinstance(value, Tile):
        fix = "a tile has methods such as `t.sum()` and `t.max(axis=1)`, `t.shape` for its sizes, and `a @ b`."
    if isinstance(value, Scalar) and (op := value.instr.op) in POSITIONS:
        fix = f"ask for one axis at a time, as in `column, row = lw.{op}(0), lw.{op}(1)`."
    raise Fault("wrong-kind", f"A tuple, a vector or a range is needed here, but this is {describe(value)}.", fix)
