"""An array function made of hand-written kernels.

    @Routine
    def doubled(work: Workspace, x: WorkArray) -> WorkArray:
        result = work.result(x.shape, x.dtype)
        work.launch(double, x, result, grid=x.size)
        return result

    doubled(tensor, out=None, backend=None)

Each argument that is an array of any library, a buffer or a list of numbers arrives as a `WorkArray`, where
the kernels will run. Other arguments arrive as they are. The function returns a value or a tuple of them, and each
`WorkArray` there becomes the caller's kind of array. A call that read nothing back is replayed without running the
function, for equal shapes and equal other arguments.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

from lanewise import hooks
from lanewise.analysis.facts import ALIGNMENT
from lanewise.backends.interface import HOST, Device, View
from lanewise.backends.layout import dense_strides
from lanewise.backends.script import Script
from lanewise.errors import ArgumentError
from lanewise.hooks import is_compiling
from lanewise.runtime import backends, staging
from lanewise.runtime.arrays import geometry, library_of
from lanewise.runtime.arrays.host import Converted
from lanewise.runtime.call.arguments import Arguments, Binder, as_array
from lanewise.runtime.call.dispatch import MISSED, DispatchCache
from lanewise.runtime.call.outputs import Outputs
from lanewise.runtime.call.workspace import Block, Recording, WorkArray, Workspace, current, work_array
from lanewise.runtime.kernels.specialization import Launched, write_marks
from lanewise.runtime.plan.streams import in_order, writing_in_order


def inside(work: Workspace, function: Callable[..., Any], *args: Any) -> Any:
    outer, current.work = current.__dict__.get("work"), work
    try:
        return function(*args)
    finally:
        current.__dict__["work"] = outer


class Routine:
    """`body(work, ...)` as a function that takes `out=` and `backend=`. Other routines may call `body` itself."""

    __name__: str

    def __init__(self, body: Callable[..., Any]) -> None:
        functools.update_wrapper(self, body, updated=())
        self.body, parameters = body, list(inspect.signature(body).parameters.values())[1:]
        self.__signature__ = inspect.Signature(parameters)
        self._bind, self._dispatch = Binder(self.__name__, self.__signature__, ("out", "backend")), DispatchCache()
        self._positional = sum(each.kind is not each.KEYWORD_ONLY for each in parameters)
        self._was_repeatable = True
        """Recording keeps launches from their own shortcuts, so it is not tried after a call that read."""

    def __repr__(self) -> str:
        return f"<lanewise function {self.__name__}>"

    def __reduce__(self) -> str:
        return self.__name__

    def __call__(self, /, *args: Any, out: Any = None, backend: str | None = None, **kwargs: Any) -> Any:
        if is_compiling():
            return hooks.compile(self, args, {**kwargs, "out": out, "backend": backend})
        values = self._bind(args, kwargs) if kwargs or len(args) != self._bind.plain_count else args
        result = self._dispatch.call(values if out is None else (*values, out), backend)
        return self._full_call(values, out, backend) if result is MISSED else result

    def _run_body(self, work: Workspace, values: Sequence[Any]) -> Any:
        count = self._positional
        return self.body(work, *values[:count], **dict(zip(self._bind.names[count:], values[count:], strict=True)))

    def _full_call(self, values: tuple[Any, ...], out: Any, backend: str | None) -> Any:
        arguments, given = Arguments(), list(map(as_array, self._bind.names, values))
        roles = list(map(library_of, given))
        inputs = [
            arguments.add_array(name, value, role)
            for name, value, role in zip(self._bind.names, given, roles, strict=True)
            if role is not None
        ]
        outputs, device = Outputs(arguments, out), arguments.device
        chosen = backends.choose(device, backend)
        work = Workspace(self.__name__, chosen, arguments.library, device, backends.traits_of(chosen, device))
        work.arguments = [*inputs, *outputs.views]
        work.lists = {name for name, value in zip(self._bind.names, values, strict=True) if type(value) is list}
        if self._was_repeatable and not work.is_staged and arguments.library.quick_key:
            work.recording = Recording()
        if work.is_staged:
            inputs = staging.upload_all(inputs, backends.owner_of(work.device), work.device)
        parts = iter([work_array(view, number=k) for k, view in enumerate(inputs)])
        given = [value if role is None else next(parts) for value, role in zip(given, roles, strict=True)]
        if all(work.can_write_directly(view, inputs) for view in outputs.views):
            work.outs = [work_array(view, number=k) for k, view in enumerate(outputs.views, len(inputs))]
        ending = _Ending(work, arguments, None if out is None else outputs.views)
        with in_order(arguments):
            result = inside(work, lambda: ending.deliver(self._run_body(work, given)))
        self._was_repeatable = work.is_repeatable
        is_plain = all(role or isinstance(value, Hashable) for value, role in zip(values, roles, strict=True))
        if work.recording is not None and is_plain and not work.lists:
            out_roles = tuple(map(library_of, out)) if isinstance(out, tuple) else library_of(out)
            call = (values, tuple(roles)) if out is None else ((*values, out), (*roles, out_roles))
            captures = list(work.recording.captures.values())
            self._dispatch.learn(*call, backend, arguments, ending.written, captures, ending.write_replay)
        return result


def _are_alike(a: View, b: View) -> bool:
    has_same_order = a.strides == b.strides or (geometry.is_dense(a) and geometry.is_dense(b))
    return has_same_order and (a.address, a.shape, a.dtype) == (b.address, b.shape, b.dtype)


class _Ending:
    """Turns what a routine returned into what its caller gets."""

    def __init__(self, work: Workspace, arguments: Arguments, outs: list[View] | None) -> None:
        self._work, self._arguments, self._outs = work, arguments, outs
        self.written: list[int] = []
        """The numbers of the arguments that were written."""
        self._numbers: list[int] = []
        """Of the blocks that are the results."""
        self._returned: Any = None

    def deliver(self, returned: Any) -> Any:
        work, arguments = self._work, self._arguments
        items = returned if isinstance(returned, tuple) else (returned,)
        parts = [each for each in items if isinstance(each, WorkArray)]
        self._check_outs(parts)
        for part in work.updated:
            self._write(part, part._view.owner.number)
        if self._outs is None:
            arrays = iter([self._array_for(part) for part in parts])
        else:
            self._numbers = list(range(len(work.arguments) - len(parts), len(work.arguments)))
            arrays = iter([self._write(*pair) for pair in zip(parts, self._numbers, strict=True)])
        for number in self.written:
            library, array = arguments.arrays[number]
            library.mark_written(array)
        self._returned = returned
        results = [next(arrays) if isinstance(each, WorkArray) else each for each in items]
        return tuple(results) if isinstance(returned, tuple) else results[0]

    def _check_outs(self, parts: list[WorkArray]) -> None:
        name, outs = self._work.name, self._outs
        if outs is None:
            return
        if len(outs) != len(parts):
            raise ArgumentError(
                f"`out` has {len(outs)} array{'s' * (len(outs) != 1)}, but `{name}` gives {len(parts)}.",
                "pass an array for each result, in a tuple if there are several.",
            )
        for out, part in zip(outs, parts, strict=True):
            if out.dtype is not part.dtype:
                raise ArgumentError(
                    f"`out` has dtype {out.dtype}, but `{name}` gives {part.dtype} for these arguments.",
                    f"pass an `out` of dtype {part.dtype}.",
                )
            if out.shape != part.shape:
                raise ArgumentError(
                    f"`out` has shape {out.shape}, but the result has shape {part.shape}.",
                    "pass an `out` of that shape.",
                )

    def _write(self, part: WorkArray, number: int) -> Any:
        """Bring an array into one of the caller's, unless it is there."""
        work, target = self._work, self._work.arguments[number]
        array = self._arguments.arrays[number][1]
        if isinstance(target.owner, Converted):
            target.owner.write(work.read(part))
        elif work.is_staged:
            staging.download(part._view, target, backends.owner_of(work.device))
        elif not _are_alike(part._view, target):
            whole = work_array(target, number=number)
            work.copy(work.apart(part, whole), whole)
        self.written.append(number)
        return array

    def _array_for(self, part: WorkArray) -> Any:
        work, library = self._work, self._arguments.library
        view, block = part._view, cast(Block, part._view.owner)
        if any(part is each for each in work.updated):
            self._numbers.append(block.number)
            return self._arguments.arrays[block.number][1]
        if work.is_staged:
            array = library.empty(view.shape, dense_strides(view.shape), view.dtype, HOST)
            staging.download(view, library.view(array, "result"), backends.owner_of(work.device))
            return library.finish(array)
        if block.array is None or not _are_alike(view, block.whole):
            block = part.copy()._view.owner
        self._numbers.append(block.number)
        return library.finish(block.array)

    def write_replay(self, script: Script, words: list[str], arrays: list[str]) -> None:
        recording, library = cast(Recording, self._work.recording), self._arguments.library
        device: Device = self._work.device
        words, arrays = list(words), list(arrays)
        script.names |= library.quick_names()
        for shape, dtype in recording.allocations:
            make = script.bind(library.allocator(shape, dense_strides(shape), dtype, device))
            with script.block("try"):
                arrays.append(script.let(f"{make}()"))
            # The full call frees what it can, and has the error message.
            script.add("except (MemoryError, RuntimeError): return MISSED")
            words.append(script.let(library.quick_address.format(arrays[-1])))
            script.add(f"if {words[-1]} % {ALIGNMENT}: return MISSED")
        with writing_in_order(script, self._arguments) as stream:
            for step, values in recording.steps:
                spelled = [
                    script.bind(v) if isinstance(v, int) else f"{words[v[0]]} + {script.bind(v[1])}" for v in values
                ]
                if isinstance(step, Launched):
                    step.write(script, spelled, stream)
                else:
                    script.add(f"if not {script.bind(step)}({spelled[0]}, {stream}): return MISSED")
            script.add("pass")
        write_marks(script, self._arguments, arrays, self.written)
        numbers, is_tuple = iter(self._numbers), isinstance(self._returned, tuple)
        items = self._returned if is_tuple else (self._returned,)
        results = [arrays[next(numbers)] if isinstance(each, WorkArray) else script.bind(each) for each in items]
        script.add(f"return ({', '.join(results)}{',' * is_tuple})")
