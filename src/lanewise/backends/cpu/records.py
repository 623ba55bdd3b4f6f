"""The code that adds the active lanes' records to a launch's `print_log`."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.backends.cpu.values import Simd, Value
from lanewise.backends.cpu.writer import I64, Operand
from lanewise.backends.print_log import CAPACITY, CLAIMED, DROPPED, FIRST


def record(simd: Simd, log: Operand, words: Sequence[Value], mask: Value) -> None:
    out, bits = simd.out, simd.bits(simd.vector(mask))

    def count_up(place: int, amount: Operand) -> Operand:
        return out.let(I64, f"atomicrmw add {out.offset(log, 'i64', place)}, {amount} monotonic")

    lanes = out.convert("zext", out.intrinsic("ctpop", bits), "i64")
    at = count_up(CLAIMED, size := out.binary("mul", lanes, len(words)))
    first = out.offset(log, "i64", out.binary("add", at, FIRST))

    def write() -> None:
        readers = [simd.reader(f"printed{k}", x.base if x.is_uniform else simd.vector(x)) for k, x in enumerate(words)]
        with simd.active_lanes(bits) as lane:
            below = out.binary("sub", out.binary("shl", I64.constant(1), lane), 1)
            earlier = out.intrinsic("ctpop", out.binary("and", out.convert("zext", bits, "i64"), below))
            own = out.offset(first, "i64", out.binary("mul", earlier, len(words)))
            for k, read in enumerate(readers):
                out.store(read(lane), out.offset(own, "i64", k))

    def drop() -> None:
        count_up(DROPPED, lanes)
        with out.when(out.compare("ule", at, CAPACITY)):
            out.store(I64.constant(0), first)

    with out.when(out.compare("ne", bits, 0)):
        simd.choose(out.compare("ule", out.binary("add", at, size), CAPACITY), write, drop)
