"""How accesses are written: single elements, atomics, and runs of elements that move as one vector.

A run of 32- or 64-bit elements is one of CUDA's vector types. Narrower elements stay packed in 32-bit words.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.backends.cuda.helpers import FLOAT_BITS
from lanewise.backends.cuda.spellings import c_type
from lanewise.ir import DType, Instr
from lanewise.ir.nodes import only_reads
from lanewise.ir.types import bool_
from lanewise.passes.merge import Run

_VECTORS = {
    "i32": "int",
    "u32": "uint",
    "i64": "longlong",
    "u64": "ulonglong",
    "f32": "float",
    "f64": "double",
}
_ATOMICS = {"atomic_exchange": "atomicExch", "atomic_cas": "atomicCAS"}


def guarded(allowed: str, value: str, other: str) -> str:
    return value if allowed == "true" else f"{allowed} ? {value} : {other}"


def guarded_statement(allowed: str, statement: str) -> str:
    return statement if allowed == "true" else f"if ({allowed}) {statement}"


def atomic(instr: Instr, element: str, operands: Sequence[str]) -> str:
    """A call that updates `element` and gives its old value."""
    dtype = instr.type.concrete
    if only_reads(instr):
        return f"(*(volatile {c_type(dtype)}*)&{element})"
    if dtype.is_narrow:
        start = f"&{element}, {(1 << 8 * dtype.itemsize) - 1:#x}u, {', '.join(operands)}"
        if instr.op == "atomic_add":  # Only an update makes one, so its value is never used.
            return f"lw_add_part({start})"
        return f"{c_type(dtype)}(lw_cas_part({start}, {str(dtype is bool_).lower()}))"
    if instr.op == "atomic_cas" and dtype.is_float:
        to_bits, from_bits = FLOAT_BITS[dtype.name]
        bits = ", ".join(f"{to_bits}({operand})" for operand in operands)
        return f"{from_bits}(atomicCAS(({dtype.unsigned}*)&{element}, {bits}))"
    name = _ATOMICS.get(instr.op) or "atomic" + instr.op.removeprefix("atomic_").title()
    if dtype.is_float and (instr.op != "atomic_add" or (dtype.name == "f32" and instr.ref.space == "global")):
        name = f"lw_{instr.op}"
    if dtype.name == "i64" and instr.op not in ("atomic_min", "atomic_max"):
        return f"(i64){name}((u64*)&{element}, {', '.join(operands)})"
    return f"{name}(&{element}, {', '.join(operands)})"


def vector_type(dtype: DType, count: int) -> str:
    return f"uint{count * dtype.itemsize // 4}" if dtype.is_narrow else f"{_VECTORS[c_type(dtype)]}{count}"


def element_of(vector: str, dtype: DType, position: int) -> str:
    if not dtype.is_narrow:
        return f"{vector}.{'xyzw'[position]}"
    word, shift = divmod(position * dtype.bits, 32)
    bits = f"{vector}.{'xyzw'[word]}" + (f" >> {shift}" if shift else "")
    return f"bool(u8({bits}))" if dtype is bool_ else f"{dtype}({bits})"


def vector_of(dtype: DType, elements: Sequence[str], pack: str = "lw_pack") -> str:
    """A vector of these elements. `pack` makes one word out of narrow ones."""
    fields = list(elements)
    if dtype.is_narrow:
        step = 4 // dtype.itemsize
        fields = [f"{pack}({', '.join(elements[k : k + step])})" for k in range(0, len(elements), step)]
    separator = "\n    " if sum(map(len, fields)) > 70 else ""
    return f"make_{vector_type(dtype, len(elements))}({separator}{(',' + (separator or ' ')).join(fields)})"


class RunAccess:
    """The statements of one `read_run` or `write_run`, whose elements are held in the variable `vector`."""

    def __init__(self, instr: Instr, vector: str, array: str, offset: str, whole: str) -> None:
        run: Run = instr.attr
        self._dtype: DType = instr.ref.dtype
        self._vector = vector
        self._type = vector_type(self._dtype, run.count)
        self._address = f"&{array}[{offset}]"
        self._elements = [f"{array}[{offset} + {k}]" for k in range(run.count)]
        self._test = whole
        if not run.aligned:
            size = self._dtype.itemsize
            aligned = f"lw_is_aligned({array}, {offset}, {size}, {size * run.count})"
            self._test = aligned if whole == "true" else f"{whole} && {aligned}"

    def read(self, allowed: Sequence[str], others: Sequence[str]) -> str:
        whole = f"*(const {self._type}*){self._address}"
        if self._test == "true":
            return f"const {self._type} {self._vector} = {whole};"
        pieces = vector_of(self._dtype, list(map(guarded, allowed, self._elements, others)))
        return (
            f"{self._type} {self._vector};\nif ({self._test}) {self._vector} = {whole};\n"
            f"else {self._vector} = {pieces};"
        )

    def write(self, allowed: Sequence[str], value: str) -> str:
        define = f"const {self._type} {self._vector} = {value};"
        whole = f"*({self._type}*){self._address} = {self._vector};"
        if self._test == "true":
            return f"{define}\n{whole}"
        pieces = "".join(
            f"    {guarded_statement(ok, f'{element} = {element_of(self._vector, self._dtype, k)};')}\n"
            for k, (ok, element) in enumerate(zip(allowed, self._elements, strict=True))
        )
        return f"{define}\nif ({self._test}) {whole}\nelse {{\n{pieces}}}"
