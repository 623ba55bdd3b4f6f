"""Where paths of control meet: one value from the values that a variable has on each path."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from lanewise.ir import Block, DType, Instr
from lanewise.ir.tiles import tile_type
from lanewise.ir.types import i32, i64, index
from lanewise.lang.captures import fingerprint
from lanewise.lang.chosen import ChosenForm, ViewForm, reference_form
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.conversion import operand, parts_of
from lanewise.lang.narrow_bits import narrow_type
from lanewise.lang.promotion import variable_type
from lanewise.lang.structs.objects import Field, Origins, Snapshot, Snapshots, Struct, unset_field
from lanewise.lang.tiles import common_shape, converted
from lanewise.lang.values import (
    ArrayValue,
    Complex,
    Reference,
    Scalar,
    Single,
    Tile,
    Unusable,
    Value,
    Vector,
    any_type_of,
    as_number,
    describe,
    held_shape,
    ir_type,
    is_compile_time,
    is_complex,
    is_named,
    is_number,
    is_python_int,
    shaped,
    type_of,
)

Variables = dict[Any, Value]
"""By their names. A field that has been set on a dataclass is under a `Field`."""


@dataclass(frozen=True)
class VectorForm:
    element: DType | BitsForm
    shape: tuple[int, ...]


@dataclass(frozen=True)
class TileForm:
    element: DType
    shape: tuple[int, ...]


@dataclass(frozen=True)
class BitsForm:
    """An i32 that has the bits of 8- or 16-bit values on every path."""

    stored_as: DType


@dataclass(frozen=True)
class NamedForm:
    """A named tuple of one class on every path."""

    kind: Any
    parts: tuple[Form, ...]


@dataclass(frozen=True)
class StructForm:
    """A dataclass of one class, or a record of one array, on every path."""

    kind: Any
    names: tuple[str, ...]
    parts: tuple[Form, ...]
    origins: Origins


@dataclass(frozen=True)
class Fixed:
    """The same on every path, and needing no slot."""

    value: Value


Form: TypeAlias = (
    "DType | BitsForm | VectorForm | TileForm | NamedForm | StructForm | ViewForm | ChosenForm | Fixed"
    " | tuple[Form, ...]"
)
"""What slots a variable needs."""


def form_of(name: str, values: Sequence[Value], keep_constants: bool) -> Form:
    """The form that holds all of `values`. If none does, it is a fixed `Unusable`."""
    for value in values:
        if isinstance(value, Unusable):
            return Fixed(value)
    try:
        return _common_form(values, keep_constants)
    except Fault as fault:
        message = f"{name} differs between the paths that lead here. {fault.message}"
        return Fixed(Unusable(Fault("conflicting-values", message, fault.fix)))


def _common_form(values: Sequence[Value], keep_constants: bool) -> Form:
    first = values[0]
    if all(isinstance(value, Snapshot) and value.kind == first.kind for value in values):
        return _struct_form(values, keep_constants)
    if any(is_number(value) or is_complex(value) for value in values):
        values = [Scalar(Instr("var"), x.dtype) if type(x) is Single and not x.is_complex else x for x in values]
    if any(isinstance(value, Reference) for value in values):
        if not keep_constants and all(value is first for value in values):
            return Fixed(first)  # It was made before the loop, which only writes through it.
        return reference_form(values, lambda plain: _common_form(plain, keep_constants))
    if keep_constants and all(_same_constant(first, value) for value in values):
        return Fixed(first)
    if any(map(is_complex, values)) and all(is_number(value) or is_complex(value) for value in values):
        return variable_type(map(any_type_of, values))
    if all(is_number(value) or isinstance(value, Vector) for value in values):
        numbers = [value.elements[0] if isinstance(value, Vector) else value for value in values]
        dtype: DType | BitsForm = variable_type(map(type_of, numbers))
        if dtype is index and any(type_of(number) is i64 and is_python_int(number) for number in numbers):
            dtype = i64  # A total stays 64 bits wide on a target whose `index` is not.
        # A loop that starts from a literal does not say how wide it is.
        if dtype is i32 and (keep_constants or isinstance(numbers[0], Scalar)) and (narrow := narrow_type(numbers)):
            dtype = BitsForm(narrow)
        shapes = {value.shape for value in values if isinstance(value, Vector)}
        if len(shapes) <= 1:
            return VectorForm(dtype, *shapes) if shapes else dtype
    elif all(is_number(value) or isinstance(value, Tile) for value in values):
        shape = common_shape([value for value in values if isinstance(value, Tile)])
        return TileForm(variable_type(v.dtype if isinstance(v, Tile) else type_of(v) for v in values), shape)
    elif all(isinstance(value, tuple) and len(value) == len(first) for value in values):
        parts = tuple(_common_form(column, keep_constants) for column in zip(*values, strict=True))
        return NamedForm(type(first), parts) if is_named(first) and len(set(map(type, values))) == 1 else parts
    elif all(_same_constant(first, value) for value in values):
        return Fixed(first)
    kinds = list(dict.fromkeys(map(describe, values)))
    raise Fault(
        "conflicting-values",
        f"It is {kinds[0]} on one, and {kinds[-1]} on another.",
        "give it numbers, tiles of one shape, or vectors or tuples of one length, on every path. Arrays and other "
        "compile-time values cannot be chosen at run time: use each inside its own branch.",
    )


def _struct_form(values: Sequence[Snapshot], keep_constants: bool) -> Form:
    kind, source = values[0].kind, values[0].source
    if source is not None and all(each.source is source or _same_constant(source, each.source) for each in values):
        return Fixed(source)
    names = tuple(dict.fromkeys(name for each in values for name in each.parts))
    # A field that cannot be merged is a mistake only if it is read.
    columns = ([each.parts[n] if n in each.parts else unset_field(kind, n) for each in values] for n in names)
    parts = tuple(form_of(f"`.{n}`", column, keep_constants) for n, column in zip(names, columns, strict=True))
    return StructForm(kind, names, parts, frozenset().union(*(each.origins for each in values)))


def _same_constant(a: Value, b: Value) -> bool:
    if isinstance(a, ArrayValue) and isinstance(b, ArrayValue):
        return a.buffer is b.buffer and a.flat == b.flat
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return a.instr is b.instr and a.instr.op == "const"
    return is_compile_time((a, b)) and (a is b or fingerprint(a) == fingerprint(b))


class Slots:
    """The IR variables that hold one value of the language."""

    def __init__(self, ctx: Context, form: Form, name: str | None) -> None:
        self.stored_as = None
        if isinstance(form, BitsForm):
            self.stored_as, form = form.stored_as, i32
        self.is_complex = isinstance(form, DType) and form.is_complex
        if isinstance(form, DType) and form.is_complex:
            form = form.part, form.part
        self.ctx, self.form = ctx, form
        self.last_read: Value = None
        if isinstance(form, DType):
            self.slot = Instr("var", dtype=ir_type(form), attr=name, site=ctx.site)
        elif isinstance(form, TileForm):
            held = tile_type(ir_type(form.element), held_shape(form.shape))
            self.slot = Instr("var", dtype=held, attr=name, site=ctx.site)
        parts = (form.element,) * math.prod(form.shape) if isinstance(form, VectorForm) else form
        parts = parts.parts if isinstance(parts, NamedForm | StructForm | ViewForm | ChosenForm) else parts
        self.parts = [Slots(ctx, part, name) for part in parts] if isinstance(parts, tuple) else []

    def _leaves(self, value: Value) -> Iterator[tuple[Slots, Value]]:
        """Each slot with its part of `value`. A single number fills them all."""
        if isinstance(self.form, DType | TileForm):
            yield self, value
        if isinstance(self.form, ViewForm | ChosenForm):
            value = self.form.split(self.ctx, value)
        elements = parts_of(value) if self.is_complex else value.elements if isinstance(value, Vector) else value
        if isinstance(value, Snapshot) and isinstance(self.form, StructForm):
            elements = tuple(map(value.parts.get, self.form.names))
        for k, part in enumerate(self.parts):
            yield from part._leaves(elements[k] if isinstance(elements, tuple) else value)

    def _held(self, value: Value) -> Instr:
        if isinstance(self.form, TileForm):
            return converted(self.ctx, value, self.form.element, held_shape(self.form.shape))
        assert isinstance(self.form, DType)
        return operand(self.ctx, as_number(value), self.form)

    def declare(self, initial: Value = 0) -> None:
        for leaf, value in self._leaves(initial):
            leaf.slot.args = (leaf._held(value),)
            self.ctx.append(leaf.slot)

    def write(self, whole: Value) -> None:
        for leaf, value in self._leaves(whole):
            if value is not leaf.last_read:
                self.ctx.set(leaf.slot, leaf._held(value))

    def read(self) -> Value:
        if isinstance(self.form, Fixed):
            return self.form.value
        if isinstance(self.form, DType):
            self.last_read = Scalar(self.ctx.get(self.slot), self.form, stored_as=self.stored_as)
            return self.last_read
        if isinstance(self.form, TileForm):
            self.last_read = Tile(self.ctx, self.ctx.get(self.slot), self.form.element, None, self.form.shape[0] == 1)
            return self.last_read
        elements = tuple(part.read() for part in self.parts)
        if self.is_complex:
            return Complex(*elements)
        if isinstance(self.form, StructForm):
            kind, fields = self.form.kind, dict(zip(self.form.names, elements, strict=True))
            return Struct(self.ctx, kind, fields, self.form.origins, True) if isinstance(kind, type) else kind(elements)
        if isinstance(self.form, NamedForm):
            return self.form.kind._make(elements)
        if isinstance(self.form, ViewForm | ChosenForm):
            return self.form.build(self.ctx, elements)
        return shaped(elements, self.form.shape) if isinstance(self.form, VectorForm) else elements


RESULT = "<result>"
"""The variable that carries a function's or a conditional expression's value."""


def unset(name: str) -> Unusable:
    return Unusable(
        Fault(
            "unset-name",
            f"`{name}` may not be set here: not every path to this line gives it a value.",
            f"set `{name}` before the branch or loop that assigns it.",
        )
    )


@dataclass
class Path:
    """One way to a meeting point: the block that ends it, and the variables there."""

    block: Block
    variables: Variables


def value_in(variables: Variables, name: Any) -> Value:
    if type(name) is Field:
        return name.value_in(variables)
    return variables[name] if name in variables else unset(name)


def slot_name(name: Any) -> str | None:
    return name.name if type(name) is Field else None if name == RESULT else name


def join(ctx: Context, construct: Instr, paths: Sequence[Path], visible: Variables, snapshots: Snapshots) -> Variables:
    """Emit `construct`, out of which `paths` lead, and return the variables after it.

    `visible` has the values that were made before the construct, and so need no slot to get out of it.
    """
    variables: Variables = {}
    merged: dict[Any, tuple[Slots, list[Value]]] = {}
    for name in filter(snapshots.is_older, dict.fromkeys(name for path in paths for name in path.variables)):
        values = [value_in(path.variables, name) for path in paths]
        if name in visible and all(value is visible[name] for value in values):
            variables[name] = values[0]
            continue
        values = [snapshots.take(value, path.variables, (name,)) for value, path in zip(values, paths, strict=True)]
        form = form_of("The result" if name == RESULT else f"`{name}`", values, keep_constants=True)
        slots = Slots(ctx, form, slot_name(name))
        slots.declare()
        merged[name] = slots, values
        for path, value in zip(paths, values, strict=True):
            with ctx.inside(path.block):
                slots.write(value)
    ctx.append(construct)
    for name, (slots, values) in merged.items():
        variables[name] = slots.read()
        _keep_casts(variables[name], values)
        keep_python_int(variables[name], values)
    return variables


def keep_python_int(merged: Value, values: Sequence[Value]) -> None:
    if isinstance(merged, Scalar) and merged.dtype in (index, i64):
        merged.is_python_int = all(is_number(value) and is_python_int(value) for value in values)


def _keep_casts(merged: Value, values: Sequence[Value]) -> None:
    if isinstance(merged, Scalar):
        computed = [value for value in values if isinstance(value, Scalar)]
        merged.is_cast = bool(computed) and all(value.is_cast for value in computed)
    elif isinstance(merged, Struct) and merged.is_merged and any(each.source is not merged for each in values):
        for name, field in merged.fields.items():
            if not isinstance(field, Unusable):
                _keep_casts(field, [each.parts[name] for each in values])
    elif isinstance(merged, tuple):
        for element, column in zip(merged, zip(*values, strict=True), strict=True):
            _keep_casts(element, column)
