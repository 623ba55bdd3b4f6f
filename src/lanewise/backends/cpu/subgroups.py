"""Subgroup operations. A subgroup is one vector, and all of its lanes are on."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise.backends.cpu.arithmetic import spell
from lanewise.backends.cpu.values import Simd, Value, affine, varying
from lanewise.backends.cpu.writer import I32, Operand, Type, listed
from lanewise.ir import OPERATIONS, SUBGROUP_SIZE, Instr, numerics
from lanewise.ir.numerics import Values

_LANES = range(SUBGROUP_SIZE)
_REDUCTIONS = {"subgroup_sum": "add", "subgroup_min": "minimum", "subgroup_max": "maximum"}
_PATTERN_DEPTH = 5


def subgroup_operation(simd: Simd, instr: Instr, args: Sequence[Value]) -> Value:
    out, dtype, x = simd.out, instr.type, simd.vector(args[0])
    match instr.op:
        case "subgroup_any":
            return affine(dtype, simd.any(x))
        case "subgroup_all":
            return affine(dtype, simd.all(x))
        case "subgroup_ballot":
            return affine(dtype, simd.bits(x))
        case "subgroup_shuffle":
            return _shuffle(simd, instr, *args)
        case "subgroup_scan":
            for distance in (1, 2, 4, 8, 16):
                earlier = out.shuffle(x, [max(lane - distance, 0) for lane in _LANES])
                added = spell(out, "add", dtype, dtype, [earlier, x])
                x = out.select(listed("i1", [lane >= distance for lane in _LANES]), added, x)
            return varying(dtype, x)
    # The operations commute, so lane 0's half of each butterfly gives what every lane would get.
    for half in (16, 8, 4, 2, 1):
        halves = [out.shuffle(x, list(range(start, start + half))) for start in (0, half)]
        x = spell(out, _REDUCTIONS[instr.op], dtype, dtype, halves)
    return affine(dtype, out.extract(x, 0))


def _shuffle(simd: Simd, instr: Instr, value: Value, source: Value) -> Value:
    out, dtype, x = simd.out, value.dtype, simd.vector(value)
    if value.is_uniform:
        return value
    if source.is_uniform:
        return affine(dtype, out.extract(x, out.binary("and", source.base, SUBGROUP_SIZE - 1)))
    if (pattern := _pattern(instr.lane, _PATTERN_DEPTH)) is not None:
        return varying(dtype, out.shuffle(x, [int(lane) % SUBGROUP_SIZE for lane in pattern]))
    is_bool = dtype.kind == "b"
    data = out.convert("sext", x, "i32") if is_bool else x
    lanes = out.binary("and", simd.low_half(source), SUBGROUP_SIZE - 1)
    result = _permute(simd, data, lanes)
    return varying(dtype, out.compare("ne", result, 0) if is_bool else result)


def _permute(simd: Simd, data: Operand, lanes: Operand) -> Operand:
    out, element = simd.out, data.type.element
    if simd.target.has_mask_registers and element in ("i32", "float"):
        halves = list(_LANES[:16]), list(_LANES[16:])
        low, high = (out.shuffle(out.convert("bitcast", data, "i32"), half) for half in halves)
        first, second = (
            out.call(Type(I32.element, 16), "llvm.x86.avx512.vpermi2var.d.512", low, out.shuffle(lanes, half), high)
            for half in halves
        )
        return out.convert("bitcast", out.shuffle(first, list(_LANES), second), element)
    item, source = simd.reader("items", data), simd.reader("offsets", lanes)
    results = simd.tray("results", data.type)
    simd.every_lane(lambda lane: out.store(item(source(lane)), out.offset(results, element, lane)))
    return out.load(data.type, results, 1)


def _pattern(instr: Instr, depth: int) -> Values | None:
    """What each lane holds, if a short integer expression in `lane_id` decides that."""
    if instr.op == "lane_id":
        return np.arange(SUBGROUP_SIZE, dtype=np.int64)
    if instr.op == "const":
        return numerics.from_bits(instr.attr, instr.type).repeat(SUBGROUP_SIZE)
    evaluate = OPERATIONS[instr.op].evaluate if instr.op in OPERATIONS else None
    if depth == 0 or instr.type.is_float or not (evaluate or instr.op == "cast"):
        return None
    operands = [pattern for arg in instr.args if (pattern := _pattern(arg, depth - 1)) is not None]
    if len(operands) < len(instr.args):
        return None
    with np.errstate(all="ignore"):
        return evaluate(*operands) if evaluate else numerics.cast(operands[0], instr.args[0].type, instr.type)
