"""`owner.name` and `owner[key]`, sent on by the kind of their owner."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.lang import indexing, names
from lanewise.lang.context import Context
from lanewise.lang.members import component
from lanewise.lang.records import Records, is_copied_record
from lanewise.lang.structs import functions, members
from lanewise.lang.values import Value, as_number, is_struct, is_struct_class


@dataclass(frozen=True)
class Member:
    """The key that stands for `.name`, where a target may be an attribute or an item."""

    name: str


def attribute(ctx: Context, owner: Value, name: str) -> Value:
    if isinstance(owner, Records):
        return owner.attribute(name)
    if is_struct(owner) or is_struct_class(owner) or isinstance(owner, members.Super):
        return members.attribute(ctx, owner, name)
    k = component(owner, name)
    return names.attribute(ctx, owner, name) if k is None else indexing.get_item(ctx, owner, k)


def resolved(owner: Value, key: Value) -> tuple[Value, Value]:
    """An owner and a key to write through. A record's field is an item of that field's own array."""
    name = key.name if isinstance(key, Member) else key
    if isinstance(owner, Records) and owner.is_field(name) and (name is key or name not in owner.own_attributes()):
        return owner.place(name)
    if isinstance(key, Member):
        return owner, key if (k := component(owner, name)) is None else k
    return owner, Member(key) if is_copied_record(owner) and isinstance(key, str) else key


def get_item(ctx: Context, owner: Value, key: Value) -> Value:
    if isinstance(key := as_number(key), Member):
        return attribute(ctx, owner, key.name)
    if isinstance(owner, Records):
        return owner.item(key)
    if is_copied_record(owner) and isinstance(key, str):
        return attribute(ctx, owner, key)
    found = functions.item(ctx, owner, key)
    return indexing.get_item(ctx, owner, key) if found is NotImplemented else found
