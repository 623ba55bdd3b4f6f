"""A routine: an array function made of hand-written kernels.

    @Routine
    def doubled(work: Workspace, x: WorkArray) -> WorkArray:
        result = work.result(x.shape, x.dtype)
        work.launch(double, x, result, grid=x.size)
        return result

    doubled(tensor, out=None, backend=None)

Each argument that is an array of any library, a buffer or a list of numbers arrives as a `WorkArray`, where the kernels
will run. Other arguments arrive as they are. The function returns a value or a tuple of them, and each `WorkArray`
there becomes the caller's kind of array. A routine that reads nothing back records its launches into a plan, its own
or that of the fused function around it. Any other is run as it goes, at every call.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

from lanewise.backends import layout
from lanewise.backends.interface import Backend, View
from lanewise.errors import InternalError
from lanewise.runtime.arrays import geometry
from lanewise.runtime.arrays.own import OWN, OwnArray
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.call.call import Call
from lanewise.runtime.call.eager import Eager
from lanewise.runtime.call.function import Function, check_outs, execute
from lanewise.runtime.call.recorder import NeedsData, Recorder
from lanewise.runtime.call.signature import ArrayKind, Convention
from lanewise.runtime.call.trees import flatten, unflatten
from lanewise.runtime.call.workspace import WorkArray, Workspace, work_array
from lanewise.runtime.plan.builder import PlanBuilder, Planned, type_of
from lanewise.runtime.plan.run import Memory
from lanewise.runtime.plan.steps import Note, Region, Result
from lanewise.runtime.plan.streams import in_order

Bound = Callable[..., Any]
"""A routine's body with all its arguments but the workspace and the arrays."""


class Routine(Function):
    """`body(work, ...)` as a function that takes `out=` and `backend=`. Other routines may call `body` itself."""

    def __init__(self, body: Callable[..., Any]) -> None:
        functools.update_wrapper(self, body, updated=())
        self.body, parameters = body, list(inspect.signature(body).parameters.values())[1:]
        self.__signature__ = inspect.Signature(parameters)
        self._prepare(self.__signature__, {}, Convention.ROUTINE)
        self._positional = sum(each.kind is not each.KEYWORD_ONLY for each in parameters)
        self._needed_data = False
        """In the last call. Then the next one will too, most likely, and recording it would be time lost."""

    def __repr__(self) -> str:
        return f"<lanewise function {self.__name__}>"

    def __reduce__(self) -> str:
        return self.__name__

    def _bound(self, values: Sequence[Any], are_arrays: Sequence[bool]) -> Bound:
        paths = [(k,) for k, is_array in enumerate(are_arrays) if is_array]
        fixed, count = unflatten(tuple(values), paths, [None] * len(paths)), self._positional

        def body(work: Workspace, *arrays: Any) -> Any:
            full = unflatten(fixed, paths, arrays)
            return self.body(work, *full[:count], **dict(zip(self._bind.names[count:], full[count:], strict=True)))

        return body

    def _execute(self, call: Call) -> Any:
        are_arrays = [isinstance(kind, ArrayKind) for kind in call.kinds]
        body, staged = self._bound(call.values, are_arrays), call.arguments.staged_for(call.backend)
        count = sum(are_arrays)
        if not self._needed_data:
            with contextlib.suppress(NeedsData):
                builder = PlanBuilder(staged, call.backend)
                regions = [Region(k, 0, type_of(staged.view(k))) for k in range(len(staged.values))]
                work = recorder(self.__name__, body, builder, regions[:count], Note())
                returned, written = work.run(_to_the_end, body, list(map(work.array, regions)), staged)
                plan = builder.finish(_as_results(returned, lambda view: view.owner.number), written)
                is_plain = all(
                    is_array or isinstance(x, Hashable) for x, is_array in zip(call.values, are_arrays, strict=True)
                )
                planned = Planned(plan, list(builder.captures.values()), (), is_plain)
                return execute(call, staged, planned, self._dispatch, call.backend_name)
        eager, memory = Eager(self.__name__, staged, call.backend), Memory(staged)
        with in_order(staged):
            arrays = [work_array(staged.view(k), k) for k in range(len(staged.values))]
            returned, written = eager.run(_to_the_end, body, arrays, staged)
        self._needed_data = eager.needed_data

        def number(view: View) -> int:
            if view.owner.array is None:
                return int(view.owner.number)
            memory.hold(len(memory.values), view.owner.array)
            return len(memory.values) - 1

        return memory.deliver(_as_results(returned, number), written)


def recorder(name: str, body: Bound, builder: PlanBuilder, operands: Sequence[Region], note: Note) -> Recorder:
    return Recorder(name, builder, operands, functools.partial(_raise_its_error, name, body, builder.backend), note)


def _raise_its_error(name: str, body: Bound, backend: Backend, *views: View) -> NoReturn:
    arguments = Arguments()
    for view in views:
        arguments.add_array(name, OwnArray(view), OWN)
    Eager(name, arguments, backend).run(body, *map(work_array, views))
    raise InternalError(f"A check of `{name}` failed once, and then passed.")


def are_alike(a: View, b: View) -> bool:
    has_same_order = a.strides == b.strides or (geometry.is_dense(a) and geometry.is_dense(b))
    return has_same_order and (a.address, a.shape, a.dtype) == (b.address, b.shape, b.dtype)


def _as_results(returned: Any, number: Callable[[View], int]) -> Any:
    arrays = flatten(returned, WorkArray)
    return unflatten(returned, arrays, [Result(number(each._view)) for each in arrays.values()])


def _to_the_end(work: Workspace, body: Bound, arrays: list[WorkArray], arguments: Arguments) -> tuple[Any, list[int]]:
    """Run the body, and bring each result into a whole array: one of `out`, a new one or an argument that it updated.

    The second item has the numbers of the arguments that are written.
    """
    count = len(arrays) - len(arguments.outs)
    inputs, outs = arrays[:count], arrays[count:]
    if all(out.is_dense and not any(layout.may_overlap(out._view, x._view) for x in inputs) for out in outs):
        work.outs = outs
    returned = body(work, *inputs)
    results = flatten(returned, WorkArray)
    if outs:
        check_outs(work.name, arguments, [(each.dtype, each.shape) for each in results.values()])
        for result, out in zip(results.values(), outs, strict=True):
            if not are_alike(result._view, out._view):
                work.copy(work.apart(result, out), out)
    wholes = outs or [_whole(work, result, count) for result in results.values()]
    return unflatten(returned, results, wholes), [each._view.owner.number for each in (*work.updated, *outs)]


def _whole(work: Workspace, result: WorkArray, inputs: int) -> WorkArray:
    whole = result._view.owner
    is_new = whole.array is not None or whole.number >= inputs
    is_ready = any(result is each for each in work.updated) or (is_new and are_alike(result._view, whole.view))
    return result if is_ready else result.copy()
