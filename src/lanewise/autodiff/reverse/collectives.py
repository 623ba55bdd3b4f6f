"""The gradient of a collective's operand, from that of its result. Each is made of collectives too."""

from __future__ import annotations

import math

from lanewise.autodiff.reverse.replay import Replay
from lanewise.ir import SUBGROUP_SIZE, Buffer, DType, Instr
from lanewise.passes.positions import flat_local_id


class Collectives:
    def __init__(self, out: Replay) -> None:
        self._out, self._size = out, math.prod(out.workgroup_size)
        self._mailboxes: dict[DType, Buffer] = {}

    def pulled(self, instr: Instr, gradient: Instr) -> Instr:
        out, (scope, name) = self._out, instr.op.split("_")
        zero, me = out.const(0, gradient.type), flat_local_id(out)

        def total(x: Instr) -> Instr:
            return out.collective(f"{scope}_sum", x)

        def mirrored(x: Instr) -> Instr:
            other = out.op("sub", out.const(self._size - 1), me)
            return self._sent(x, other) if scope == "group" else out.collective("subgroup_shuffle", x, other)

        match name:
            case "sum":
                return total(gradient)
            case "scan":
                return mirrored(out.collective(instr.op, mirrored(gradient)))
            case "broadcast":
                return out.op("select", out.op("eq", me, out.const(0)), total(gradient), zero)
            case "shuffle":
                lane = out.op("bit_and", out.values[instr.lane], out.const(SUBGROUP_SIZE - 1))
                return self._sent(gradient, out.op("add", out.op("sub", me, out.position("lane_id")), lane))
        # Those that tie for a minimum or a maximum share its gradient evenly.
        wins = out.op("eq", out.values[instr.value], out.values[instr])
        return out.op("select", wins, out.op("div", total(gradient), total(out.cast(wins, gradient.type))), zero)

    def _sent(self, value: Instr, to: Instr) -> Instr:
        """The sum of what the workgroup's invocations send to this one."""
        out, dtype = self._out, value.type
        if dtype not in self._mailboxes:
            self._mailboxes[dtype] = out.declare(Buffer("sent", dtype, space="shared", shape=(self._size,)))
        boxes, me = self._mailboxes[dtype], flat_local_id(out)
        out.emit("store", me, out.const(0, dtype), ref=boxes)
        out.emit("barrier")
        out.emit("update_add", to, value, ref=boxes)
        out.emit("barrier")
        return out.emit("load", me, dtype=dtype, ref=boxes)
