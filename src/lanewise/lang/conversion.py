"""Numbers into IR values of a given type, and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from lanewise.ir import DType, Instr, limits, tiles
from lanewise.ir.types import bool_, i32, i64, index, u32, u64
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.promotion import WEAK, variable_type
from lanewise.lang.values import (
    Complex,
    Reference,
    Scalar,
    Tile,
    Value,
    Vector,
    a_value_of,
    as_number,
    held_shape,
    ir_type,
    is_compile_time,
    is_complex,
    is_struct,
    loaded,
    shaped,
    type_of,
)


def wrap(instr: Instr, dtype: DType | None = None) -> Value:
    """The value that `instr` computes. A constant with no type of its own becomes a Python number."""
    dtype = dtype or instr.type
    if instr.op == "const" and (dtype in WEAK or dtype is bool_):
        return instr.constant
    return Scalar(instr, dtype)


def operand(ctx: Context, value: Value, dtype: DType, role: Literal["operand", "store", "result"] = "operand") -> Instr:
    """A number as `dtype`, where a literal must fit. An `index` that may not fit is noted, to be checked at the end."""
    dtype = ir_type(dtype)
    if dtype.is_complex:
        raise Fault("wrong-kind", f"A real type is needed here, but this is {dtype}.", "keep each part by itself.")
    if not isinstance(value, Scalar):
        type_of(value)
        if dtype.is_integer and not dtype.min <= value <= dtype.max:
            raise literal_overflow(value, dtype)
        return ctx.const(value, dtype)
    instr = ctx.cast(value.instr, dtype)
    if value.instr.dtype is index and dtype.is_integer and dtype not in (index, i64):
        if instr.op != "const":
            ctx.implicit_casts[instr] = role
        elif role == "operand" and instr.constant != value.instr.constant:
            raise literal_overflow(value.instr.constant, dtype)
    elif role != "operand" and dtype.is_integer and dtype.bits < 32 and instr is not value.instr:
        if value.instr.op in ("add", "sub") and value.dtype is i32:
            ctx.narrowed_sums[value.instr] = dtype
    return instr


def as_complex(ctx: Context, value: Value, dtype: DType) -> Complex:
    """Any number as a complex type. A real one gets an imaginary part of +0, as in NumPy."""
    real, imag = (Scalar(operand(ctx, each, dtype.part), dtype.part) for each in parts_of(value))
    return Complex(real, imag)


def parts_of(value: Value) -> tuple[Value, Value]:
    value = as_number(value)
    return (value.real, value.imag) if is_complex(value) else (value, 0.0)


def literal_overflow(value: int, dtype: DType) -> Fault:
    return Fault(
        "literal-overflow",
        f"The integer {value if abs(value) < 2**128 else 'this large'} does not fit {dtype}, "
        "the type that it must take here.",
        f"use a wider type, or wrap it on purpose with `lw.{dtype}(...)`.",
    )


def _as_asked(ctx: Context, instr: Instr, dtype: DType) -> Instr:
    """A cast that the user wrote. It stays for now even if it changes nothing, as it says that wrapping is meant."""
    may_wrap = dtype in (i32, u32, u64) and instr.op not in ("const", "param", "load")
    return ctx.emit("cast", instr, dtype=dtype) if may_wrap else ctx.cast(instr, dtype)


def assigned(ctx: Context, value: Value, dtype: DType) -> Instr:
    """A number as a store converts it."""
    value = as_number(value)
    if dtype.is_integer and type_of(value).is_float:
        raise Fault(
            "needs-cast",
            f"Storing {a_value_of(type_of(value))} as {dtype} needs a cast.",
            f"truncate it with `lw.{dtype}(...)`, or use `//` if it comes from a division.",
        )
    return operand(ctx, value, dtype, "store")


def pinned(ctx: Context, value: Value, dtype: DType) -> Value:
    """A number or vector given to a variable or parameter that is annotated with a type."""
    if dtype.is_complex:
        return as_complex(ctx, value, dtype)
    return each(lambda element: Scalar(_as_asked(ctx, assigned(ctx, element, dtype), dtype), dtype), value)


def cast(ctx: Context, value: Value, dtype: DType) -> Value:
    """An explicit cast of a number or a vector."""
    if dtype.is_complex:
        return as_complex(ctx, value, dtype)
    if dtype is bool_ and is_complex(value):
        holds = truth(ctx, value)
        return holds if isinstance(holds, bool) else Scalar(holds, bool_)

    def convert(element: Value) -> Value:
        source = type_of(element)
        if isinstance(element, Scalar) or source.is_float:
            instr = _as_asked(ctx, operand(ctx, element, source), ir_type(dtype))
        else:
            instr = ctx.const(element, ir_type(dtype))
        return wrap(instr, dtype) if dtype in WEAK else Scalar(instr, dtype, is_cast=True)

    return each(convert, value)


def truth(ctx: Context, value: Value) -> Instr | bool:
    """Python's truth of a value: a bool where it is known at compile time."""
    value = as_number(value)
    if is_struct(value) and (type(value) in ctx.constructed or not is_compile_time(value)):
        return truth(ctx, ctx.overloaded("bool", value))
    if isinstance(value, tuple) or is_compile_time(value):
        return bool(ctx.captures.result(bool, value))
    if isinstance(value, Complex):
        instr = ctx.op("bit_or", ctx.cast(value.real.instr, bool_), ctx.cast(value.imag.instr, bool_))
    else:
        instr = ctx.cast(operand(ctx, value, type_of(value)), bool_)
    return bool(instr.attr) if instr.op == "const" else instr


def require(ctx: Context, condition: Value, message: str, fix: str) -> None:
    """An error where Python has one: now if the condition is known to be false, and otherwise as the kernel runs."""
    holds = truth(ctx, condition)
    if holds is False:
        raise Fault("compile-time-error", message, fix)
    if holds is not True:
        ctx.require(holds, message, fix)


def vector(ctx: Context, elements: tuple[Value, ...]) -> Vector:
    require_width(len(elements))
    return Vector(in_one_type(ctx, elements))


def in_one_type(ctx: Context, numbers: Sequence[Value]) -> tuple[Value, ...]:
    numbers = [*map(as_number, numbers)]
    dtype = variable_type(map(type_of, numbers))
    return tuple(v if type_of(v) is dtype else wrap(operand(ctx, v, dtype), dtype) for v in numbers)


def require_width(width: int) -> int:
    if not 1 <= width <= limits.VECTOR_WIDTH:
        raise Fault(
            "vector-width",
            f"A vector has 1 to {limits.VECTOR_WIDTH} elements, not {width}.",
            "use several vectors, or an array from `lw.local`.",
        )
    return width


def on_elements(function: Callable[..., Value], operands: Sequence[Value]) -> Value:
    """The tile, or the tuple of tiles, of what a function gives for each element. Other operands are passed whole."""
    given = [value for value in operands if isinstance(value, Tile)]
    ctx, shapes = given[0].ctx, [tile.shape for tile in given]
    if (shape := tiles.broadcast(shapes)) is None:
        raise Fault(
            "tile-shapes",
            f"Tiles of the shapes {' and '.join(map(str, shapes))} do not broadcast.",
            "give them one shape. A row (C,) and a column (R, 1) combine with (R, C), and `v[:, None]` makes a column.",
        )

    def element(value: Value) -> Value:
        is_tile = isinstance(value, Tile)
        return Scalar(ctx.tile_get(value.instr), value.dtype, stored_as=value.stored_as) if is_tile else value

    return make_tile(ctx, shape, lambda: function(*map(element, operands)))


def make_tile(ctx: Context, shape: tuple[int, ...], element: Callable[[], Value]) -> Value:
    """A `tile_map`. For a tuple there is one for each item, so `element` runs again."""
    instr, arrays = Instr("tile_map", blocks=([],), site=ctx.site), len(ctx.arrays)
    ctx.open_loops += 1  # Each element needs its local arrays zeroed.
    with ctx.nested(instr.blocks[0]):
        value = element()
        if not isinstance(value, tuple):
            dtype = type_of(value)
            ctx.emit("tile_yield", operand(ctx, value, dtype))
    ctx.open_loops -= 1
    if isinstance(value, tuple):
        del ctx.arrays[arrays:]
        return tuple(make_tile(ctx, shape, lambda k=k: element()[k]) for k in range(len(value)))  # type: ignore[misc]
    instr.dtype = tiles.tile_type(ir_type(dtype), held_shape(shape))
    return Tile(ctx, ctx.append(instr), dtype, getattr(value, "stored_as", None), shape[0] == 1)


def each(function: Callable[..., Value], *operands: Value) -> Value:
    """Apply a function of numbers, element by element if an operand is a vector, a matrix, a short view or a tile."""
    operands = tuple(map(as_number, operands))
    if not any(isinstance(value, Tile | Vector | Reference) for value in operands):
        return function(*operands)
    if any(isinstance(value, Tile) for value in operands):
        return on_elements(function, operands)
    operands = tuple(map(loaded, operands))
    shapes = [value.shape for value in operands if isinstance(value, Vector)]
    shape = tuple(max(own[k] for own in shapes if len(own) >= -k) for k in range(-max(map(len, shapes)), 0))
    return shaped([*map(function, *(broadcast(value, shape) for value in operands))], shape)


def broadcast(value: Value, shape: tuple[int, ...]) -> Sequence[Value]:
    """The elements of a number, a vector or a matrix that is stretched to `shape`, as in NumPy."""
    rows, columns = (1, *shape)[-2:]
    if not isinstance(value, Vector):
        return (value,) * (rows * columns)
    own_rows, own_columns = (1, *value.shape)[-2:]
    if own_rows not in (1, rows) or own_columns not in (1, columns):
        message = f"The shapes {value.shape} and {shape} cannot be combined."
        if rows == own_rows == 1:
            message = (
                f"Vectors of {min(own_columns, columns)} and {max(own_columns, columns)} elements cannot be combined."
            )
        raise Fault("vector-width", message, "give both the same width. A single number combines with any vector.")
    return [value.elements[i % own_rows * own_columns + j % own_columns] for i in range(rows) for j in range(columns)]
