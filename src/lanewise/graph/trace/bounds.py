"""Indices that come from the user's data: kernels test them, and raise `BoundsError` for one that is outside."""

from __future__ import annotations

import functools

from lanewise.graph import primitives
from lanewise.graph.primitives import literal, views
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType, Emitter, Instr
from lanewise.ir.fragment import Fragment
from lanewise.ir.types import bool_, i32, index


def require_inside(out: Emitter, given: Instr, extent: Instr, name: str, advice: str) -> None:
    """For an integer of any type. `name` says what it indexes."""
    position = out.cast(given, index)
    if given.type.bits == 64 and given.type is not index:
        # Where `index` has 32 bits, the cast can bring it into range. The greatest index stands in for it there.
        wraps = out.op("ne", _is_inside(out, position, extent), _is_inside(out, given, extent))
        position = out.op("select", wraps, out.const(i32.max), position)
    out.require_index(position, extent, name, advice)


def _is_inside(out: Emitter, given: Instr, extent: Instr) -> Instr:
    is_natural = out.op("ge", given, out.const(0, given.type))
    return out.op("bit_and", is_natural, out.op("lt", given, out.cast(extent, given.type)))


@functools.cache
def _check(dtype: DType, name: str, advice: str) -> Fragment:
    def body(out: Emitter, given: Instr, extent: Instr, is_exempt: Instr) -> Instr:
        with out.inside(out.control("if", is_exempt).blocks[1]):
            require_inside(out, given, extent, name, advice)
        return given

    return Fragment.build("check", (dtype, index, bool_), body)


def checked(indices: Traced, extent: int, name: str, advice: str, exempt: Traced | None = None) -> Traced:
    """The same indices. A kernel that uses one raises unless `0 <= index < extent` or it is exempt."""
    graph = indices.graph
    exempt = primitives.constants(graph, _NEVER)[0] if exempt is None else exempt
    (same,) = primitives.apply(_check(indices.dtype, name, advice), (indices, literal(graph, extent, index), exempt))
    graph.checks[same.node] = views.broadcast_to(indices, same.shape).node
    return same


_NEVER = Fragment.build("false", (), lambda out: out.const(False, bool_))


@functools.cache
def _first(dtype: DType, other: DType) -> Fragment:
    return Fragment.build("after", (dtype, other), lambda out, value, _: value)


def after(values: Traced, other: Traced) -> Traced:
    """The same values. Whatever computes them, or their gradient, computes `other` first.

    That makes sure that `checked` indices are tested: `take` has no use for an index into one slice, or equal ones.
    """
    if values.dtype.is_complex:
        return primitives.complexes.by_parts(lambda part: after(part, other), values)
    results = primitives.apply(_first(values.dtype, other.dtype), (values, other))
    return primitives.with_derivative(results, [values], lambda gradient: (after(gradient, other),))[0]
