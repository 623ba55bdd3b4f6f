"""What a gradient flows through: the values, slots and arrays that move with an input, and that a result moves with."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from lanewise.analysis.reachability import reached
from lanewise.autodiff.forward import BY_HAND, flows, line_of
from lanewise.errors import ArgumentError
from lanewise.ir import Buffer, Instr, Parameter, Program, walk
from lanewise.ir.instructions import ATOMICS, COLLECTIVES, READERS, TILE_OPS, WRITERS
from lanewise.ir.nodes import index_count
from lanewise.ir.types import bool_

Place = Instr | Buffer | Parameter
ADDITIONS = ("update_add", "update_sub", "atomic_add")
_TILES = Instr("tiles")
"""Stands for every tile and every element of one."""


def refusal(program: Program, instr: Instr, what: str, fix: str = BY_HAND) -> ArgumentError:
    return ArgumentError(f"The kernel `{program.name}` has no derivative: {what}{line_of(instr)}.", fix)


def spelling(access: Instr) -> str:
    return f"an update of `{access.ref.name}`" if access.op.startswith("update") else f"`{access.op}`"


def target_of(instr: Instr) -> Place:
    """The slot or the array that an instruction changes, or else the instruction."""
    return instr.slot if instr.op == "set" else instr.ref if instr.op in WRITERS else instr


def active_places(program: Program, wanted: Iterable[Place], given: Iterable[Place]) -> set[Place]:
    later, earlier = defaultdict[Place, list[Place]](list), defaultdict[Place, list[Place]](list)
    for instr in walk(program.body):
        for before, after in _flows(instr):
            later[before].append(after)
            earlier[after].append(before)
    active = reached(wanted, later.__getitem__).keys() & reached(given, earlier.__getitem__)
    # A bitcast is blamed last, since it may only serve an atomic.
    for instr in sorted(walk(program.body), key=lambda each: each.op == "bitcast") if active else ():
        _require_derivative(program, instr, active)
    return active


def _flows(instr: Instr) -> Iterator[tuple[Place, Place]]:
    if instr.op in TILE_OPS:
        yield from ((source, _TILES) for source in (*instr.args, *[instr.ref] * (instr.op in READERS)))
        yield _TILES, instr.ref if instr.op in WRITERS else instr
    elif instr.op == "param":
        yield instr.ref, instr
    elif instr.op in WRITERS:
        for value in instr.args[index_count(instr) :]:
            if instr.ref.dtype.is_float or not value.type.is_float:
                yield value, instr.ref
        if instr.dtype is not None:
            yield instr.ref, instr
    elif instr.op in COLLECTIVES:
        if instr.args and instr.value.dtype is not bool_:
            yield instr.value, instr
    else:
        yield from flows(instr)


def _require_derivative(program: Program, instr: Instr, active: set[Place]) -> None:
    if instr.op in TILE_OPS:
        raise refusal(program, instr, f"it has tiles, as in `{instr.op}`", "write its gradient with `lw.custom_vjp`.")
    if instr.op == "bitcast" and instr in active:
        raise refusal(program, instr, "a gradient flows through `bitcast`")
    if instr.op == "update_cas" and instr.ref in active:
        what = f"a gradient flows through {spelling(instr)} that is not `+=`, `-=`, `*=` or `/=`"
        raise refusal(program, instr, what, "write it as `x[k] = f(x[k])`.")
    if instr.op in ATOMICS and instr.op not in ADDITIONS and instr.ref in active:
        raise refusal(program, instr, f"a gradient flows through `{instr.op}`")
    if instr.op in ATOMICS and instr in active:
        fix = "load the element in a later launch, or write the gradient with `lw.custom_vjp`."
        raise refusal(program, instr, f"a gradient flows through the value that `{instr.op}` returns", fix)
