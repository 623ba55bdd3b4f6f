"""Arrays whose elements several invocations multiply or divide, in an order that nobody knows.

A factor's slope is the product of the others. So a first launch finds, for each element, the product of the factors
that are not 0, and how many are. With those, each update is as good as an addition that has that slope.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from lanewise.autodiff.marks import MARK
from lanewise.autodiff.reverse.structure import Primal, tidied
from lanewise.ir import Buffer, Instr, walk
from lanewise.ir.instructions import ACCESSES, TILE_OPS
from lanewise.ir.nodes import index_count
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import i32

_PRODUCTS = ("update_mul", "update_div")


def shared_products(primal: Primal, owned: Collection[Buffer]) -> tuple[Buffer, ...]:
    """The arrays to which nothing else is done."""
    accesses = [instr for instr in walk(primal.program.body) if instr.op in ACCESSES | TILE_OPS]
    found = {x.ref for x in accesses} - {x.ref for x in accesses if x.op not in _PRODUCTS}
    return tuple(x for x in primal.program.buffers if x in found and x.dtype.is_float and x not in owned)


def counting(primal: Primal, arrays: Sequence[Buffer], first: int) -> Primal:
    """It takes two more operands for each array, from number `first` on: ones for products, and zeros for counts."""
    return _Products(primal, arrays, first, is_counting=True).finish()


def as_sums(primal: Primal, arrays: Sequence[Buffer], first: int) -> Primal:
    """It takes each array times its products, and the counts. The old array's gradient is left to be multiplied."""
    return _Products(primal, arrays, first, is_counting=False).finish()


class _Products(Rewriter):
    def __init__(self, primal: Primal, arrays: Sequence[Buffer], first: int, is_counting: bool) -> None:
        super().__init__(primal.program)
        self._is_counting, self._operands = is_counting, dict(primal.operands)
        self._beside: dict[Buffer, list[Buffer]] = {}
        for array in arrays:
            like = replace(array, access="read_write" if is_counting else "read")
            kinds = ("products", array.dtype.widened), ("zeros", i32)
            self._beside[array] = [replace(like, name=f"{array.name} {name}", dtype=dtype) for name, dtype in kinds]
        self._operands |= {x: k for k, x in enumerate((x for pair in self._beside.values() for x in pair), first)}

    def finish(self) -> Primal:
        return Primal(tidied(replace(self.run(), params=tuple(self._operands))), self._operands)

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if instr.op == MARK and self._is_counting:
            return args[0]
        if instr.op not in _PRODUCTS or instr.ref not in self._beside:
            return self.copy(instr, args)
        (products, zeros), indices, x = self._beside[instr.ref], args[: index_count(instr)], args[-1]
        zero, multiplies = self.const(0, x.type), instr.op == "update_mul"
        is_zero = self.op("eq", x, zero)
        if self._is_counting:
            if multiplies:
                self.emit("update_add", *indices, self.cast(is_zero, i32), attr=instr.attr, ref=zeros)
                x = self.op("select", is_zero, self.const(1, x.type), x)
            return self.emit(instr.op, *indices, x, attr=instr.attr, ref=products)
        whole, count = (self.emit("load", *indices, dtype=a.dtype, attr=instr.attr, ref=a) for a in (products, zeros))
        whole = self.cast(whole, x.type)
        others = self.op("div", whole if multiplies else self.op("neg", whole), x)
        if multiplies:
            others = self.op("select", is_zero, whole, others)
        own_zeros = self.cast(is_zero, i32) if multiplies else self.const(0, i32)
        slope = self.op("select", self.op("eq", count, own_zeros), others, zero)
        term = self.emit(MARK, x, x, slope, dtype=x.type, attr=False)
        return self.emit("update_add", *indices, term, attr=instr.attr, ref=instr.ref)
