"""A kernel that is launched on a fused function's arrays becomes a step of the plan."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from lanewise.backends import layout
from lanewise.backends.interface import HOST, Grid, View
from lanewise.errors import ArgumentError
from lanewise.graph.model.index_maps import Window
from lanewise.graph.primitives import calls, launches, scalars, updates, views
from lanewise.graph.trace import operators
from lanewise.graph.trace.operands import lift, read
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType, walk
from lanewise.ir.types import bool_, index, u8, weak_complex, weak_float
from lanewise.lang.launch_limits import Limit
from lanewise.numpy_api.array import TracedArray, array
from lanewise.numpy_api.cells import Cell
from lanewise.numpy_api.control.scopes import context
from lanewise.numpy_api.spellings import REAL_TARGET_FIX, refusal
from lanewise.numpy_api.stand_ins import NDARRAY
from lanewise.runtime.arrays.fields import FIELD
from lanewise.runtime.arrays.own import OWN
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.call.call import Call
from lanewise.runtime.call.signature import Convention, Leaf, Signature, Symbolic
from lanewise.runtime.call.trees import rebuilt
from lanewise.runtime.kernels.complex_arguments import as_reals
from lanewise.runtime.kernels.kernel import Kernel
from lanewise.runtime.kernels.specialization import Specialization

Place = tuple[Cell, tuple[views.Step, ...]]
_SAMPLES = {bool_: True, index: 1, weak_float: 1.0, weak_complex: 1j}
_FIRST_ADDRESS, _GAP = 1 << 60, 1 << 48


class _WithStandIns(Signature):
    def _role(self, name: str, value: Any, pin: Any) -> Any:
        if not isinstance(value, Symbolic):
            return super()._role(name, value, pin)
        return super()._role(name, _placeholder(value, 0), pin)


def _placeholder(value: Any, k: int) -> Any:
    """A real value of the same type, which the kernel is compiled for. An array has no memory."""
    x = read(value)
    if not issubclass(type(value), TracedArray):
        return _SAMPLES[x.dtype] if x.dtype in _SAMPLES.keys() else x.dtype(1)
    return OWN.wrap(View(_FIRST_ADDRESS + k * _GAP, x.dtype, x.shape, layout.dense_strides(x.shape), HOST, True, None))


def launch(kernel: Kernel, values: Sequence[Any], options: Mapping[str, Any]) -> None:
    control, given = context(), list[Any]()
    slots: list[int] = []

    def real(leaf: Leaf) -> Any:
        is_traced = isinstance(leaf.value, Symbolic)
        if leaf.role is None:
            return leaf.value._known(f"`{leaf.name}`, a compile-time argument") if is_traced else leaf.value
        given.append(leaf.value)
        if is_traced and isinstance(leaf.role, DType) and issubclass(type(leaf.value), TracedArray):
            return leaf.role(1)
        k = slots[len(given) - 1] if slots else len(given)
        return _placeholder(leaf.value, k) if is_traced or not isinstance(leaf.role, DType) else leaf.value

    def joined(leaf: Leaf) -> Leaf:
        """A real array is a constant of the trace."""
        is_real = leaf.role is not None and not isinstance(leaf.role, DType) and not isinstance(leaf.value, Symbolic)
        return leaf._replace(value=_constant(leaf)) if is_real else leaf

    signature = _WithStandIns(kernel._signature.names, kernel._signature.pins, Convention.KERNEL)

    def prepared() -> tuple[Call, Specialization, Grid]:
        given.clear()
        return kernel._prepare(tuple(signature.walk(values, lambda leaf: real(joined(leaf)), rebuilt)), **options)

    call, specialization, grid = prepared()
    slots = _slots(given, call.arguments, specialization.written)
    if len(set(slots)) < len(slots):  # It may matter to the kernel that two arrays are one.
        call, specialization, grid = prepared()
    if control.tracing.is_taped and control.scopes:
        launches.require_repeatable(specialization)
    control.graph.depend_on(specialization.captures)
    if not any(isinstance(x, Symbolic) and not hasattr(x, "_cell") and read(x).dtype.is_integer for x in given):
        arguments = as_reals(call.arguments.values, specialization.complex_scalars)
        specialization.rules.check(arguments, grid, options["groups"] is not None)
    operands = _operands(call.arguments, given, specialization.program.params, specialization.captures.limits)
    if not all(grid):
        return
    kept = sorted(set(slots))
    prints = any(instr.op == "print" for instr in walk(specialization.program.body))
    token = control.token if prints or not specialization.written else None
    results = launches.launch(specialization, grid, [operands[k] for k in kept], list(map(kept.index, slots)), token)
    for k, value in results.items():
        if k == launches.TOKEN:
            control.effect = value
        else:
            given[kept[k]]._write(value, is_by_kernel=True)


def _constant(leaf: Leaf) -> TracedArray:
    read_only = "it is a real array", REAL_TARGET_FIX
    if leaf.role is FIELD:
        read_only = (
            f"it is `{leaf.name}`, a field of a structured array, which a fused function can only read",
            "pass the function a named tuple of the fields, or launch the kernel outside it.",
        )
    return array(lift(context().graph, leaf.value), None, NDARRAY, read_only)


def _operands(
    arguments: Arguments, given: Sequence[Any], params: Sequence[Any], limits: Sequence[Limit]
) -> list[Traced]:
    """The host has each scalar, and checks it as a launch does."""
    graph, found = context().graph, list[Traced]()
    for k, value in enumerate(given):
        if k in arguments.arrays:
            is_unset = value._cell.is_unset and not context().is_older(value._cell)
            found.append(views.unset(read(value)) if is_unset else read(value))
            continue
        x = calls.fetched(lift(graph, value))
        dtype = x.dtype if x.dtype.is_complex else params[k].dtype
        if dtype.is_integer and x.dtype.is_inexact:
            raise ArgumentError(f"`{arguments.names[k]}` must be {dtype}, but is a float.", "convert it with `int`.")
        found.append(operators.astype(operators.fitted(x, dtype), dtype))
    for limit in (each for each in limits if each.is_of_scalars):
        found[limit.positions[0]] = scalars.within(limit, [found[k] for k in limit.positions])
    return found


def _slots(given: Sequence[Any], arguments: Arguments, written: Sequence[int]) -> list[int]:
    """For each argument, the first that is the same. Any others must be apart from those that are written."""
    for k in written:
        given[k]._cell.prepare_write()
    slots, places = list(range(len(given))), {k: given[k]._cell.place_of(given[k]._steps) for k in arguments.arrays}
    for j, k in itertools.combinations(arguments.arrays, 2):
        count = (j in written) + (k in written)
        if places[j] == places[k]:
            slots[k] = slots[j]
        elif count and given[j].size and given[k].size and _may_meet(places[j], places[k], count > 1):
            raise refusal(
                f"`{arguments.names[j]}` and `{arguments.names[k]}` may share memory, and the kernel writes one.",
                "pass the whole array once, or pass a `.copy()` of the one that is read.",
            )
    return slots


def _may_meet(first: Place, second: Place, is_doubt_enough: bool) -> bool:
    """Where one is only read and a trace cannot tell, it is read as it was before the launch."""
    (cell, steps), (other, its_steps) = first, second
    if cell is not other:
        return is_doubt_enough and other.owner in cell.sharers()
    whole = cell.read()
    shifts = updates.shifts_of(steps), updates.shifts_of(its_steps)
    if any(shifts):
        return is_doubt_enough and not (all(shifts) and _are_other_rows(shifts[0][0], shifts[1][0], whole.size))
    seen = []
    for each in (steps, its_steps):
        shape = each[-1].shape if each else whole.shape
        if (window := views.window_of(each) if each else Window(0, layout.dense_strides(shape))) is None:
            return True
        seen.append(View(_GAP + window.offset, u8, shape, window.strides, HOST, True, None))
    return layout.may_overlap(*seen)


def _are_other_rows(first: views.Shift, second: views.Shift, size: int) -> bool:
    distance = scalars.affine(first.by).plus(scalars.affine(second.by), -1)
    are_rows = first[1:] == second[1:] and first.limit * first.stride == size
    return are_rows and bool(distance.constant) and not distance.terms
