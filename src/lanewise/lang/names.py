"""Names, and the attributes and items of what a kernel captures from Python."""

from __future__ import annotations

import ast
import builtins
import math
from functools import partial, reduce
from types import ModuleType
from typing import Any

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.ir import Instr
from lanewise.ir.types import BY_NUMPY_NAME, DType, as_dtype
from lanewise.lang import members, tiles
from lanewise.lang.arithmetic import apply
from lanewise.lang.captures import MISSING, cells_of, held_in
from lanewise.lang.chosen import Chosen
from lanewise.lang.codes import Fault
from lanewise.lang.constant_arrays import capture
from lanewise.lang.context import Context
from lanewise.lang.conversion import as_complex
from lanewise.lang.counterparts import counterpart
from lanewise.lang.frame import Frame
from lanewise.lang.function import Func, Intrinsic
from lanewise.lang.values import (
    ArrayValue,
    Complex,
    RunTime,
    Scalar,
    Tile,
    Unusable,
    Value,
    Vector,
    any_type_of,
    describe,
    element_of,
    ir_type,
    is_complex,
    is_named,
    is_number,
    type_of,
    with_elements,
)
from lanewise.lang.views import View, as_view
from lanewise.lang.virtual import VirtualArray, in_memory

_CONSTANT_MODULES = ("lanewise", "math", "cmath", "numpy")
_PLAIN = frozenset({int, bool, float, str, type(None), frozenset, Func, Intrinsic, ModuleType})
"""The commonest of the types that `adopt` leaves as they are."""


def look_up(frame: Frame, name: str) -> Value:
    if name in frame.variables:
        return usable(frame.variables[name])
    ctx, function = frame.ctx, frame.function.function
    code = function.__code__
    if name in code.co_freevars:
        cell = cells_of(function)[name]
        if (held := held_in(cell)) is not MISSING:
            if is_traced(held) and isinstance(held, float | complex):
                raise Fault(
                    "not-compile-time",
                    f"`{name}` is a number of a fused function, which is not known until the kernel runs.",
                    f"annotate the fused function's parameter, as in `{name}: lw.comptime`.",
                )
            return adopt(ctx, ctx.captures.watch(id(cell), partial(getattr, cell, "cell_contents")), name)
    if name in code.co_freevars or (name in code.co_varnames + code.co_cellvars and _is_assigned(frame, name)):
        raise Fault("unset-name", f"`{name}` is read before it is set.", f"set `{name}` above this line.")
    namespace = function.__globals__
    value = namespace.get(name, MISSING) if frame.function.is_library else ctx.captures.name(namespace, name)
    if value is MISSING and (value := getattr(builtins, name, MISSING)) is MISSING:
        fix = _suggestion(name, [*frame.variables, *namespace]) or "define it, or pass it as an argument."
        raise Fault("unknown-name", f"`{name}` is not defined.", fix)
    return adopt(ctx, value, name)


def is_traced(value: Any) -> bool:
    """Whether it stands for an array or a number of a fused function."""
    return hasattr(type(value), "__lanewise_read__")


def _is_assigned(frame: Frame, name: str) -> bool:
    """Whether a statement sets it. From Python 3.12, a comprehension's variables count among the locals too."""
    nodes = list(ast.walk(frame.function.source.tree))
    private = {part for node in nodes if isinstance(node, ast.comprehension) for part in ast.walk(node.target)}
    return any(
        isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store) and node not in private
        for node in nodes
    )


def usable(value: Value) -> Value:
    if isinstance(value, Unusable):
        raise value.fault
    return value


def _suggestion(name: str, candidates: list[str]) -> str | None:
    import difflib  # Only a mistake needs it.

    close = difflib.get_close_matches(name, candidates, 1)
    return f"did you mean `{close[0]}`?" if close else None


def adopt(ctx: Context, value: Any, name: str) -> Value:
    """A Python object as the kernel language sees it."""
    if type(value) in _PLAIN or isinstance(value, RunTime):
        return value
    if isinstance(value, np.generic) and value.dtype.name in BY_NUMPY_NAME:
        dtype = BY_NUMPY_NAME[value.dtype.name]
        if dtype.is_complex:
            return as_complex(ctx, complex(value.item()), dtype)
        return Scalar(ctx.const(float(value) if dtype.is_float else int(value), dtype), dtype)
    if isinstance(value, list):
        value = ctx.captures.watch(id(value), partial(tuple, value))
    elif isinstance(value, set):
        value = ctx.captures.watch(id(value), partial(frozenset, value))
    if isinstance(value, tuple):
        return with_elements(value, [adopt(ctx, element, name) for element in value])
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        try:
            return as_dtype(value)
        except ArgumentError as error:
            raise Fault("wrong-kind", error.message, error.fix) from None
    if type(value) in (np.ndarray, np.recarray, np.void, np.record) and value.dtype.names:
        from lanewise.lang.records import captured  # It is built on this module.

        return captured(ctx, value, name)
    if hasattr(type(value), "__dlpack__"):
        return capture(ctx, value, name)
    return value


def attribute(ctx: Context, owner: Value, name: str) -> Value:
    if isinstance(owner, Vector | View | Chosen):
        return members.attribute(ctx, owner, name)
    if isinstance(owner, ArrayValue):
        return _array_attribute(ctx, owner, name)
    if isinstance(owner, Tile):
        return tiles.attribute(ctx, owner, name)
    if name == "dtype" and is_number(owner):
        return ir_type(type_of(owner))
    if name == "dtype" and is_complex(owner):
        return any_type_of(owner)
    if isinstance(owner, Scalar | Complex) and name in ("real", "imag", "conjugate"):
        return _complex_attribute(ctx, owner, name)
    if isinstance(owner, Scalar | Complex):
        fix = (
            "it has only `.dtype`, `.real`, `.imag` and `.conjugate()`. "
            "Math is written as functions, as in `lw.exp(v)`, and casts as `lw.f32(v)`."
        )
    elif not hasattr(owner, name):
        fix = _instead_of(owner, name)
    elif _cannot_change(owner, name):
        return adopt(ctx, getattr(owner, name), name)
    else:
        return adopt(ctx, ctx.captures.watch((id(owner), name), partial(getattr, owner, name)), name)
    raise Fault("unknown-attribute", f"There is no `.{name}` on {describe(owner)}.", fix)


def _complex_attribute(ctx: Context, number: Scalar | Complex, name: str) -> Value:
    """As in Python, a real number has these too."""
    if name == "conjugate":
        return Intrinsic(lambda ctx: apply(ctx, "conjugate", number) if is_complex(number) else number, name)
    if isinstance(number, Complex):
        return getattr(number, name)
    return number if name == "real" else Scalar(ctx.const(0, ir_type(number.dtype)), number.dtype)


def _instead_of(owner: Value, name: str) -> str:
    if is_named(owner):
        return f"its fields are {', '.join(owner._fields)}."
    if isinstance(owner, tuple) and hasattr(list, name):
        return "in a kernel a list is a tuple, which cannot change. Make a new one, as in `items += [v]`."
    if type(owner) is tuple:
        return "index or unpack it. A named tuple keeps its fields only if its class is the same on every path."
    if isinstance(owner, ModuleType) and owner.__name__ == "lanewise" and (fix := counterpart(name)):
        return fix
    return _suggestion(name, dir(owner)) or "check the spelling."


def _cannot_change(owner: Value, name: str) -> bool:
    if isinstance(owner, ModuleType):
        return owner.__name__.partition(".")[0] in _CONSTANT_MODULES
    return name in owner._fields if is_named(owner) else isinstance(owner, DType | int | float | complex | str | tuple)


def _array_attribute(ctx: Context, array: ArrayValue, name: str) -> Value:
    match name:
        case "dtype":
            return array.dtype
        case "ndim":
            return 1 if array.flat else array.axes
        case "flat":
            return ArrayValue(in_memory(array).buffer, True, array.is_complex)
        case "T" if array.axes > 1:
            return as_view(ctx, array).transposed()
        case "shape":
            return shape_of(ctx, array)
        case "size" if isinstance(array, VirtualArray):
            return _extent(reduce(partial(ctx.op, "mul"), array.extents(ctx), ctx.const(1)))
        case "size":
            return shape_of(ctx, ArrayValue(array.buffer, True, array.is_complex))[0]
    raise Fault(
        "unknown-attribute",
        f"There is no `.{name}` on {describe(array)}.",
        f"take it of an element, as in `{element_of(array)}.{name}`."
        if name in ("real", "imag", "conjugate")
        else "in a kernel an array has `.shape`, `.size`, `.ndim`, `.dtype` and `.flat`.",
    )


def _extent(instr: Instr) -> Value:
    return instr.constant if instr.op == "const" else Scalar(instr, instr.type)


def shape_of(ctx: Context, array: ArrayValue) -> tuple[Value, ...]:
    if isinstance(array, View):
        return array.shape
    if isinstance(array, VirtualArray):
        return tuple(map(_extent, array.extents(ctx)))
    buffer = array.buffer
    if buffer.space != "global" or array.axes == 0:
        shape = buffer.shape[: array.axes]
        return (math.prod(shape),) if array.flat else shape
    extents = [ctx.extent(buffer, axis) for axis in range(array.axes)]
    while array.flat and len(extents) > 1:
        extents[:2] = [ctx.op("mul", *extents[:2])]
    return tuple(Scalar(extent, extent.type) for extent in extents)
