"""The steps for a group that is a call."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.analysis.facts import ALIGNMENT
from lanewise.backends import layout
from lanewise.backends.interface import HOST, Device, View
from lanewise.errors import ArgumentError
from lanewise.graph.fusion.grouping import Group
from lanewise.graph.primitives import scalars
from lanewise.graph.primitives.launches import TOKEN
from lanewise.ir import DType
from lanewise.ir.types import index, weak_complex, weak_float
from lanewise.runtime.arrays import NUMPY, geometry, library_of
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.arrays.own import placed
from lanewise.runtime.call.routines import are_alike, recorder
from lanewise.runtime.call.trees import flatten
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.copying import copy_kernel, fill_kernel
from lanewise.runtime.plan.builder import PlanBuilder
from lanewise.runtime.plan.run import Known
from lanewise.runtime.plan.steps import ArrayType, HostCall, Launch, Move, Note, Operand, Step
from lanewise.runtime.plan.streams import is_in_step


def record_routine(builder: PlanBuilder, group: Group, note: Note) -> None:
    assert group.call is not None
    (name, kinds, body), operands = group.call.attr, [each.region for each in group.reads]
    work = recorder(name, body, builder, operands, note)
    targets = {each.node.attr: work.array(each.region) for each in group.roots}
    work.outs = [targets[k] for k in range(len(kinds))] if len(targets) == len(kinds) else []

    def into_targets(_: Workspace) -> None:
        results = list(flatten(body(work, *map(work.array, operands)), WorkArray).values())
        for k, target in targets.items():
            view, (own, number) = results[k]._view, (each._view.owner.number for each in (results[k], target))
            is_shared = sum(each._view.owner.number == own for each in results) > 1
            is_whole = own in work.allocated and not is_shared and are_alike(view, view.owner.view)
            if is_whole and number in builder.buffers:
                builder.rename(own, number)
            elif not are_alike(view, target._view):
                work.copy(results[k], target)

    work.run(into_targets)


def kernel_steps(group: Group, given: Sequence[Operand], note: Note) -> list[Step]:
    assert group.call is not None
    call, arrays, numbers = group.call.attr, iter(group.reads), iter(given)
    targets = {each.node.attr: each for each in group.roots}
    operands = [next(numbers) if arg.is_scalar else next(arrays).region for arg in group.call.args]
    for k in call.written:
        operands.insert(k, targets[k].region)
    launch = Launch(
        call.specialization, [operands[k] for k in call.slots], call.grid, note._replace(schedule="a kernel")
    )
    return [launch, Move([0], [targets[TOKEN].number])] if TOKEN in targets else [launch]


def host_call(group: Group, given: Sequence[Operand], note: Note) -> HostCall:
    assert group.call is not None
    callee, args = group.call.attr, group.call.args
    arrays, numbers = iter(group.reads), iter(given)
    operands = [next(numbers) if arg.is_scalar else next(arrays).region for arg in args]
    function = _Invocation(callee.function, tuple(arg.type if arg.is_scalar else None for arg in args))
    results = [each for each in group.roots if not each.node.is_scalar]
    conform = functools.partial(_conformed, callee.name, {each.node.attr: each.region.type for each in results})
    return HostCall(function, conform, operands, [each.number for each in results], note)


def remember(known: Known, function: Callable[..., Any], operands: Sequence[Any], results: Sequence[Any]) -> None:
    """Spare the call's plans from calling a Python function again."""
    known[_Invocation(function, ())] = results, [each for each in operands if library_of(each)]


class _Invocation:
    """It equals any other of the same call, in whichever plan, so that what one has given is known to the others."""

    def __init__(self, function: Callable[..., Any], scalar_types: Sequence[DType | None]) -> None:
        self._function, self._scalar_types = function, scalar_types

    def __hash__(self) -> int:
        return hash(self._function)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Invocation) and other._function is self._function

    def __call__(self, *operands: Any) -> tuple[Sequence[Any], list[Any]]:
        """What the function gives, and the arrays that it got."""
        pairs = list(zip(operands, self._scalar_types, strict=True))
        values = [each if dtype is None else _number(each, dtype) for each, dtype in pairs]
        return self._function(*values), [each for each, dtype in pairs if dtype is None]


def _number(bits: int, dtype: DType) -> Any:
    value = scalars.decode(bits, dtype)
    return value if dtype in (index, weak_float, weak_complex) else dtype(value)


def _conformed(
    name: str, kinds: dict[int, ArrayType], given: tuple[Sequence[Any], list[Any]], library: Library, device: Device
) -> list[Any]:
    results, operands = given
    if len(kinds) == 1 and library is NUMPY and _is_ready(first := results[min(kinds)], kinds[min(kinds)], operands):
        return [first]
    taken = [_view_of(name, each) for each in operands]
    arrays = []
    for k, kind in kinds.items():
        arrays.append(_conformed_array(name, results[k], kind, library, device, taken))
        taken.append(library.view(arrays[-1], name))
    return arrays


def _is_ready(array: Any, kind: ArrayType, operands: Sequence[Any]) -> bool:
    """A quick test for the usual result: a new NumPy array. A loop may make the call thousands of times."""
    if type(array) is not np.ndarray or array.dtype != kind.dtype.numpy or array.base is not None:
        return False
    is_apart = all(type(x) is np.ndarray and not np.may_share_memory(x, array) for x in operands)
    return is_apart and array.flags.carray and not array.ctypes.data % ALIGNMENT


def _view_of(name: str, array: Any) -> View:
    library = library_of(array)
    assert library is not None
    return library.view(array, f"a result of {name}")


def _conformed_array(
    name: str, array: Any, kind: ArrayType, library: Library, device: Device, taken: list[View]
) -> Any:
    """The array itself if it can serve as a buffer of the plan, and otherwise a copy."""
    view = None if array is None else _view_of(name, array)
    if view is not None and view.device != device:
        if view.device != HOST or view.shape:
            raise ArgumentError(
                f"`{name}` gave an array on {view.device}, where one on {device} was due.",
                "make its results on the device of its arguments.",
            )
        view = _view_of(name, array := placed(view.to_numpy().view(view.dtype.numpy), device))
    if view is not None and view.dtype is kind.dtype and type(library_of(array)) is type(library):
        is_plain = (
            view.writable and geometry.is_dense(view) and not view.address % ALIGNMENT and library.is_direct(view)
        )
        is_apart = not any(layout.may_overlap(view, each) for each in taken)
        if is_plain and is_apart and is_in_step(array, library.stream(device), device):
            return array
    copy = library.empty(kind.shape, kind.strides, kind.dtype, device)
    kernel, operands = (fill_kernel, (copy, kind.dtype(0))) if array is None else (copy_kernel, (array, copy))
    kernel(*operands, grid=math.prod(kind.shape), backend=device.kind)
    return copy
