"""NumPy's structured arrays. A kernel gets one plain array for each field, and a record is an index into them all."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.ir.types import BY_NUMPY_NAME, index
from lanewise.lang import indexing, names
from lanewise.lang.chosen import Chosen
from lanewise.lang.codes import Fault
from lanewise.lang.constant_arrays import constant_array, watch
from lanewise.lang.context import Context
from lanewise.lang.function import Intrinsic
from lanewise.lang.slices import position
from lanewise.lang.structs import members
from lanewise.lang.structs.objects import Joinable, Struct, new_origins
from lanewise.lang.values import (
    ArrayValue,
    Scalar,
    Value,
    as_number,
    describe,
    is_named,
    is_number,
    is_struct,
    loaded,
    type_of,
)
from lanewise.lang.views import View


def is_supported(dtype: np.dtype[Any]) -> bool:
    return dtype.base.names is not None or dtype.base.name in BY_NUMPY_NAME


@dataclasses.dataclass(frozen=True)
class Columns:
    """A structured array, taken apart. A field that no kernel can use is the text of its dtype."""

    ndim: int
    fields: dict[str, Any]

    @staticmethod
    def of(array: Any) -> Columns:
        plain, dtype = np.asarray(array), array.dtype
        return Columns(plain.ndim, {f: plain[f] if is_supported(dtype[f]) else str(dtype[f].base) for f in dtype.names})


class _Copy:
    """The base of the dataclasses that a record's `.copy()` gives."""


@functools.lru_cache(maxsize=256)
def _copy_class(fields: tuple[str, ...]) -> type:
    try:
        kind = dataclasses.make_dataclass("record", fields, bases=(_Copy,))
    except TypeError as error:
        raise Fault("wrong-kind", f"This record cannot be copied. {error}.", "copy its fields one by one.") from None
    kind.__module__ = "numpy"
    return kind


def is_copied_record(value: Value) -> bool:
    return isinstance(value, Struct) and issubclass(value.kind, _Copy)


class _Kind(NamedTuple):
    whole: Records
    count: int  # type: ignore[assignment]

    def __call__(self, indices: Sequence[Value]) -> Records:
        return self.whole.at(indices)


class Records(Joinable):
    """A structured array with its first axes indexed. With all of them, it is a record. Either is a view."""

    def __init__(self, ctx: Context, name: str, columns: Columns, whole: Records | None = None, *indices: Value):
        super().__init__(ctx)
        self.name, self.columns, self.indices = name, columns, indices
        self.kind = _Kind(whole or self, len(indices))
        self.axes = columns.ndim - len(indices)

    def at(self, indices: Sequence[Value]) -> Records:
        return Records(self.ctx, self.name, self.columns, self.kind.whole, *indices) if indices else self

    def described(self) -> str:
        return f"the structured array `{self.name}`" if self.axes else f"a record of `{self.name}`"

    def parts(self, variables: Mapping[Any, Value]) -> dict[str, Value]:
        return {str(axis): where for axis, where in enumerate(self.indices)}

    def items(self) -> Sequence[Value]:
        if self.axes:
            fix = f"loop over its indices: `for k in range(len({self.name}))`."
            raise Fault("wrong-kind", f"A tuple or a record is needed here, but this is {self.described()}.", fix)
        return [self.item(name) for name in self.columns.fields]

    def length(self) -> Value:
        return self.shape()[0] if self.axes else len(self.columns.fields)

    def shape(self) -> tuple[Value, ...]:
        column = next((each for each in self.columns.fields.values() if not isinstance(each, str)), None)
        if column is None:
            raise Fault("wrong-kind", f"`{self.name}` has no field of numbers.", "pass an array that has.")
        shape = column.shape() if isinstance(column, Records) else names.shape_of(self.ctx, column)
        return shape[len(self.indices) : self.columns.ndim]

    def is_field(self, key: Value) -> bool:
        """Whether a subscript names a field. A record's fields also have numbers."""
        return isinstance(key, str) or (not self.axes and type(key) is int)

    def column(self, key: str | int) -> Value:
        """A field of the whole array."""
        fields = self.columns.fields
        name = list(fields)[key] if isinstance(key, int) and -len(fields) <= key < len(fields) else key
        if name not in fields:
            fix = f"its fields are {', '.join(fields)}."
            raise Fault("unknown-attribute", f"There is no field `{name}` in {self.described()}.", fix)
        if isinstance(column := fields[name], str):
            raise Fault(
                "wrong-kind",
                f"The field `{name}` of `{self.name}` has dtype {column}, which kernels do not have.",
                "use its fields one by one, and keep what the kernel needs of this one as numbers.",
            )
        return column

    def place(self, key: str | int) -> tuple[Value, Value]:
        """An array and a subscript that stand for a field."""
        return self.column(key), self.indices

    def attribute(self, name: str) -> Value:
        if name not in self.own_attributes():
            return self.item(name)
        if name == "copy":
            return Intrinsic(lambda ctx: self._copied(), name)
        return (
            self.axes if name == "ndim" else self.shape() if name == "shape" else self.ctx.call(math.prod, self.shape())
        )

    def own_attributes(self) -> set[str]:
        """As in `np.recarray`, those of an array come before its fields."""
        return (
            {"shape", "ndim", "size"} if self.axes else {"shape", "ndim", "size", "copy"} - self.columns.fields.keys()
        )

    def _copied(self) -> Struct:
        if self.axes:
            raise Fault("wrong-kind", f"A kernel cannot copy {self.described()}.", "copy one record at a time.")
        values = (each._copied() if isinstance(each, Records) else loaded(each) for each in self.items())
        kind = _copy_class(tuple(self.columns.fields))
        return Struct(self.ctx, kind, dict(zip(self.columns.fields, values, strict=True)), new_origins(kind))

    def item(self, key: Value) -> Value:
        if not self.is_field(key):
            return self.at((*self.indices, *self._located(key if isinstance(key, tuple) else (key,))))
        column = self.column(key)
        if isinstance(column, Records):
            return column.at(self.indices)
        return indexing.get_item(self.ctx, column, self.indices) if self.indices or not self.axes else column

    def _located(self, keys: tuple[Value, ...]) -> list[Value]:
        keys = tuple(map(as_number, keys))
        if len(keys) > self.axes or not all(is_number(each) for each in keys):
            raise Fault(
                "bad-index",
                f"`{self.name}` takes a field's name or {self.axes} integers here, "
                f"but got {', '.join('a slice' if isinstance(k, slice) else describe(k) for k in keys)}.",
                f'take a field first, as in `{self.name}["{next(iter(self.columns.fields))}"]`: that is a plain array.',
            )
        found = []
        for axis, key in enumerate(keys):
            where: Value = Scalar(position(self.ctx, key), index)
            if where.instr.op == "const" and where.instr.constant < 0 and type_of(key).is_signed:
                length = position(self.ctx, self.shape()[axis])
                where = Scalar(self.ctx.op("add", where.instr, length), index)
            found.append(where)
        return found

    def stores_of(self, value: Value) -> list[tuple[ArrayValue, Value, Value]]:
        """The array, the subscript and the value of each store that `record = value` is."""
        stores: list[tuple[ArrayValue, Value, Value]] = []
        for name, part in self._paired_with(value):
            column = self.column(name)
            stores += self.item(name).stores_of(part) if isinstance(column, Records) else [(column, self.indices, part)]
        for k, (_, _, part) in enumerate(stores):
            read = {
                view.buffer for view in (part.views if isinstance(part, Chosen) else [part]) if isinstance(view, View)
            }
            if changed := next((column for column, _, _ in stores[:k] if column.buffer in read), None):
                message = (
                    f"A field is given a view of `{changed.buffer.name}`, which this same assignment changes first."
                )
                raise Fault("wrong-kind", message, "give it the view's `.copy()`, to store the old numbers.")
        return stores

    def _paired_with(self, value: Value) -> list[tuple[str, Value]]:
        """Each field of a record, with what `record = value` stores there."""
        fields = list(self.columns.fields)
        if self.axes:
            fix = "set one record or one field at a time."
            raise Fault("wrong-kind", f"All of {self.described()} cannot be set at once.", fix)
        if is_number(value):
            return [(name, value) for name in fields]
        own = value._fields if is_named(value) else ()
        if is_struct(value) and not is_named(value):
            own = [field.name for field in dataclasses.fields(members.class_of(value))]
            if sorted(own) == sorted(fields):
                return [(name, members.attribute(self.ctx, value, name)) for name in fields]
        elif isinstance(value, tuple | Records):
            items = value.items() if isinstance(value, Records) else value
            # NumPy goes by position, which is surely a mistake where the names say otherwise.
            if len(items) == len(fields) and all(a == b or a not in fields for a, b in zip(own, fields, strict=False)):
                return list(zip(fields, items, strict=True))
        raise Fault(
            "wrong-kind",
            f"A record of `{self.name}` has the fields {', '.join(fields)}, but this is {describe(value)}"
            f"{' with ' * bool(own)}{', '.join(own)}.",
            "store a record, a dataclass with those fields, or a tuple of them in that order.",
        )


def captured(ctx: Context, whole: Any, name: str) -> Any:
    """A small structured array, or a record, from outside the kernel."""

    def constant(array: Any, name: str) -> Value:
        if isinstance(array, str):
            return array
        if array.dtype.names is None:
            return constant_array(ctx, array, name)
        fields = {field: constant(each, f"{name}.{field}") for field, each in Columns.of(array).fields.items()}
        return Records(ctx, name, Columns(array.ndim, fields))

    watch(ctx, whole, name)
    made = ctx.made_once(lambda array: constant(array, name), whole, "constant")
    made.born = -1  # It is made of constants, which every path can see.
    return made
