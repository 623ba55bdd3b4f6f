"""How arrays are bound. WebGPU forbids two bindings of a buffer that is written, so arguments may share one.

A binding is an array of *units*, each of one, two or four words. Storing part of a unit would race with the
neighbours, so the narrowest store decides the unit, and one narrower than a word needs atomics.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lanewise.errors import BackendError
from lanewise.ir import Buffer, DType, Instr, Program, walk
from lanewise.ir.instructions import ATOMICS, READERS, WRITERS
from lanewise.ir.types import i32, i64, u32, u64


class Binding(NamedTuple):
    name: str
    arrays: tuple[Buffer, ...]
    writable: bool
    words: int
    """In a unit."""
    atomic: DType | None
    """The type of its units, if they are atomic."""

    def declaration(self, number: int) -> str:
        unit = f"atomic<{self.atomic}>" if self.atomic else "u32" if self.words == 1 else f"vec{self.words}<u32>"
        access = "read_write" if self.writable else "read"
        return f"@group(0) @binding({number}) var<storage, {access}> {self.name}: array<{unit}>;"


def accesses_by_array(program: Program) -> dict[Buffer, list[Instr]]:
    found: dict[Buffer, list[Instr]] = {}
    for instr in walk(program.body):
        if instr.op in READERS or instr.op in WRITERS:
            found.setdefault(instr.ref, []).append(instr)
    return found


def is_indivisible(run: Instr) -> bool:
    """Whether a run is aligned, and either all of its elements are allowed or none."""
    return bool(run.attr.aligned) and len(set(run.args[2 : 2 + run.attr.count])) == 1


def atomic_type(accesses: Sequence[Instr]) -> DType | None:
    """The type in which most of these atomics are one instruction. None if there are none."""
    atomics = [access for access in accesses if access.op in ATOMICS]
    if not atomics:
        return None
    is_signed = any(each.op in ("atomic_min", "atomic_max") and each.type.is_signed for each in atomics)
    if any(
        each.type.bits == 64 and (each.ref.space == "global" or each.type is each.type.concrete) for each in atomics
    ):
        return i64 if is_signed else u64
    return i32 if is_signed else u32


def bind(name: str, arrays: Sequence[Buffer], accesses: Mapping[Buffer, Sequence[Instr]]) -> Binding:
    """The binding of arrays that lie in one buffer."""
    every = [access for array in arrays for access in accesses[array]]
    changes = [access for access in every if access.op in WRITERS]
    if not changes:
        return Binding(name, tuple(arrays), False, max(max(map(_bytes_moved, every)) // 4, 1), None)
    narrowest, atomic = min(map(_bytes_moved, changes)), atomic_type(changes)
    if atomic is None:
        return Binding(name, tuple(arrays), True, max(narrowest // 4, 1), u32 if narrowest < 4 else None)
    if atomic.bits == 64 and min(access.ref.dtype.itemsize for access in changes) < 8:
        raise BackendError(
            f"{' and '.join(f'`{array.name}`' for array in arrays)} lie in one buffer, where WebGPU cannot mix "
            "64-bit atomics with narrower writes.",
            "pass separate arrays.",
        )
    return Binding(name, tuple(arrays), True, atomic.bits // 32, atomic)


def _bytes_moved(access: Instr) -> int:
    is_run = access.op == "read_run" and access.attr.aligned
    count = access.attr.count if is_run or (access.op == "write_run" and is_indivisible(access)) else 1
    return int(count * access.ref.dtype.itemsize)
