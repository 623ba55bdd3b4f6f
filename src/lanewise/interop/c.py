"""`lw.export`: a function or a kernel as an object file and a header, for programs that have no Python."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lanewise import options
from lanewise.backends.cpu import backend as cpu
from lanewise.backends.cpu import jit
from lanewise.backends.cpu import target as targets
from lanewise.backends.cuda.backend import traits_for
from lanewise.backends.cuda.target import HOPPER, Target
from lanewise.backends.interface import View
from lanewise.errors import ArgumentError, BackendError
from lanewise.export import c, header
from lanewise.export.body import Interface
from lanewise.export.cuda import Gpu
from lanewise.export.statuses import NeedsPython
from lanewise.graph.functions.custom import CustomVjp
from lanewise.graph.functions.function import ArrayFunction
from lanewise.interop.ahead import Ahead, CallAhead, as_array_function, on_host
from lanewise.ir import DType, Program
from lanewise.numpy_api import sparse
from lanewise.numpy_api.fuse import Method, fuse
from lanewise.numpy_api.outputs import as_items, as_number
from lanewise.runtime import backends
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.call.binding import name_of
from lanewise.runtime.call.function import bind
from lanewise.runtime.call.signature import Leaf
from lanewise.runtime.call.trees import leaves
from lanewise.runtime.kernels.complex_arguments import as_reals
from lanewise.runtime.kernels.kernel import Kernel, kernel
from lanewise.runtime.kernels.tuning import Autotuned
from lanewise.runtime.plan.builder import type_of
from lanewise.runtime.plan.steps import ArrayType, Region

_USUAL_UNITS = {75: 40, 80: 108, 86: 84, 89: 128, 90: 132, 100: 148}
"""The multiprocessors of a common GPU of each architecture. Another number costs some speed, and nothing else."""


class Exported(NamedTuple):
    """What `lw.export` has written."""

    name: str
    """Of the C function."""
    object: Path
    header: Path


def export(
    function: Any,
    /,
    *args: Any,
    path: str | os.PathLike[str],
    backend: str = "cpu",
    processor: str | None = None,
    shared_memory: bool = False,
    **kwargs: Any,
) -> Exported:
    """Write a function or a kernel as `NAME.o` and `NAME.h`, which need no Python. The arguments are examples.

    `path` is `folder/NAME`, or a folder in which the files take the function's name. `processor` is a level such as
    "x86-64-v3", or for `backend="cuda"` an architecture such as "sm_90". It is this machine's, unless it is given.
    Pass `shared_memory=True` if other processes apply atomics to the same arrays.

    >>> import tempfile
    >>> @lw.fuse
    ... def scaled(x, gain):
    ...     return x * gain
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     made = lw.export(scaled, np.ones(4, np.float32), 2.0, path=folder)
    ...     print(*(line for line in made.header.read_text().splitlines() if line.startswith("int ")))
    int scaled(const float *x, double gain, float *result);
    """
    if sys.platform != "linux":
        raise BackendError("Exports are written on Linux, and for Linux.", "run this on Linux.")
    function, args = _as_exportable(function, args)
    stem = _stem(path, function.__name__)
    name, (target, gpu) = header.function_name(stem.name), _processors(backend, processor)
    write = functools.partial(c.Function, name, target, gpu)
    try:
        with _without_gradients():
            if isinstance(function, Kernel):
                files = _kernel(function, args, kwargs, write, not shared_memory)
            else:
                traits = cpu.traits_for(target) if gpu is None else traits_for(gpu.units, gpu.target)
                files = _function(function, args, kwargs, write, traits, not shared_memory)
    except NeedsPython as error:
        raise ArgumentError(f"`{function.__name__}` cannot be exported, because {error.reason}.", error.fix) from None
    made = Exported(name, Path(f"{stem}.o"), Path(f"{stem}.h"))
    _save({made.object: files.object, made.header: files.header.encode()})
    return made


def _as_exportable(function: Any, args: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    if isinstance(function, Method):
        return function.func, (*function.args, *args)
    if isinstance(function, Autotuned):
        raise ArgumentError(
            f"`{function.__name__}` chooses its config by timing, which an export cannot.",
            f"launch it once, and then export `{function.__name__}.kernel` with `**{function.__name__}.best_config`.",
        )
    if isinstance(function, CustomVjp):
        forward = function._forward
        return _as_exportable((lambda *given: forward(*given)[0]) if function._saves else forward, args)
    function = kernel(function) if isinstance(function, Program) else as_array_function(function)
    if isinstance(function, Kernel | ArrayFunction):
        return function, args
    if not callable(function):
        raise ArgumentError(
            f"A {type(function).__name__} cannot be exported.", "pass a kernel, or a function of arrays, first."
        )
    try:
        return fuse(function), args
    except ArgumentError:  # It has a parameter such as `out`, as NumPy's own functions do.
        pass

    def call(*x: Any) -> Any:
        return function(*x)

    call.__name__ = name_of(function)
    return fuse(call), args


def _without_gradients() -> Any:
    """A model's parameters are exported as they are now."""
    return sys.modules["torch"].no_grad() if sys.modules.get("torch") else contextlib.nullcontext()


def _stem(path: Any, name: str) -> Path:
    if not isinstance(path, str | os.PathLike) or not isinstance(text := os.fspath(path), str) or not text:
        raise ArgumentError(f"`path` is {path!r}.", 'pass a folder, or a name in one, such as "build/softmax".')
    if text.endswith(os.sep) or os.path.isdir(text):
        return Path(text) / header.function_name(name)
    return Path(text).with_suffix("") if Path(text).suffix in (".o", ".h") else Path(text)


def _processors(backend: str, name: str | None) -> tuple[targets.Target, Gpu | None]:
    """The host's, and the GPU if there is to be one."""
    if backend not in ("cpu", "cuda"):
        raise ArgumentError(f"There is no export for the backend {backend!r}.", 'use "cpu" or "cuda".')
    own = jit.current_target()
    levels = [x for x in targets.NAMED.values() if x.architecture == own.architecture and x.features <= own.features]
    if not levels:
        raise BackendError(f"There is no export for {own.architecture}.", "use an x86-64 or an Arm machine.")
    if backend == "cuda":
        return levels[0], _gpu(name)
    if name is not None and name not in list(targets.NAMED):
        raise ArgumentError(f"`processor` is {name!r}.", f"use one of {', '.join(targets.NAMED)}.")
    return levels[-1] if name is None else targets.NAMED[name], None


def _gpu(name: str | None) -> Gpu:
    if name is not None and not (isinstance(name, str) and re.fullmatch("sm_[0-9]{2,3}a?", name)):
        raise ArgumentError(f"`processor` is {name!r}.", 'name an architecture, such as "sm_80" or "sm_90".')
    architecture = None if name is None else int(name[3:].rstrip("a"))
    with contextlib.suppress(BackendError):
        owner: Any = backends.get("cuda")
        if architecture in (None, (present := Gpu(*owner.compiles_for(owner.current_device()))).architecture):
            return present
    architecture = architecture or options.gpu_target() or HOPPER.architecture
    return Gpu(architecture, Target.of(architecture), _USUAL_UNITS.get(architecture, _USUAL_UNITS[86]))


def _defaulted(bind: Callable[..., tuple[Any, ...]], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> set[int]:
    """The parameters that the example leaves out. The C function has only those that it gives."""
    mark = object()
    values = bind((mark,) * len(args), dict.fromkeys(kwargs, mark))
    return {k for k, value in enumerate(values) if not any(each is mark for each in leaves(value))}


def _notes(name: str, fixed: Mapping[str, Any]) -> list[str]:
    """Each compile-time value is named, since a reader may look for it among the parameters."""

    def shown(value: Any) -> str:
        is_plain = isinstance(value, int | float | str | np.generic | DType | None)
        return f"{value!r:.60}" if is_plain else f"<{getattr(value, '__name__', type(value).__name__)}>"

    values = ", ".join(f"{key}={shown(value)}" for key, value in fixed.items())
    return [f"`{name}`" + (f", with {values}. These are fixed, with any arrays that they hold." if values else ".")]


def _function(
    function: ArrayFunction, args: tuple[Any, ...], kwargs: dict[str, Any], write: Any, traits: Any, is_private: bool
) -> c.Files:
    if "out" in kwargs:
        raise ArgumentError("An export takes no `out`.", "leave it out. The C function has a pointer for each result.")
    ahead = Ahead(function, sparse.adopted(bind(function, args, kwargs)))
    arguments, count, plan = ahead.arguments, len(ahead.paths), ahead.plan(traits)
    defaulted = _defaulted(function._bind, args, kwargs)
    passed = {k for k, path in enumerate(ahead.paths) if path[0] not in defaulted}
    for k in (k for k in plan.written if k not in passed):
        raise NeedsPython(f"it writes `{arguments.names[k]}`, which it captures", "pass that array as an argument.")
    captured = {k: library.view(x, arguments.names[k]) for k, (library, x) in ahead.given.items() if k not in passed}
    embedded = {k: on_host(view).tobytes() for k, view in (captured | dict(plan.constants)).items()}
    results = dict(_results(ahead, ahead.regions(plan)))
    interface = Interface(
        ahead.sizes([k for k in ahead.given if k in passed]), [*results.values()], embedded, is_private
    )
    inputs = [_input(arguments, k, ahead.scalars.get(k), k in passed) for k in range(count)]
    files: c.Files = write(_notes(ahead.name, ahead.fixed)).of_plan(plan, interface, inputs, list(results))
    return files


def _input(arguments: Arguments, number: int, role: Any, is_passed: bool) -> c.Input:
    name, value = arguments.names[number], arguments.values[number]
    return (
        c.Input(name, type_of(value)) if isinstance(value, View) else c.Input(name, role, None if is_passed else value)
    )


def _results(ahead: Ahead, regions: list[Region]) -> Iterator[tuple[str, Region]]:
    """A long list is made as one array, and leaves as its items."""
    for (path, output), region in zip(ahead.outputs.items(), regions, strict=True):
        name, finish = "result" + "".join(f"[{key!r}]" for key in path), getattr(output.finish, "func", output.finish)
        if finish is as_items:
            dtype, shape, strides = region.type
            item = ArrayType(dtype, shape[1:], strides[1:])
            yield from ((f"{name}[{k}]", Region(region.number, k * item.nbytes, item)) for k in range(shape[0]))
        elif finish in (None, as_number):
            yield name, region
        else:
            raise NeedsPython("it returns text, or a list whose length is computed", "return arrays and numbers.")


def _kernel(function: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any], write: Any, is_private: bool) -> c.Files:
    grid, groups, size = (kwargs.pop(name, None) for name in ("grid", "groups", "workgroup_size"))
    call = CallAhead(function._signature, function._bind(args, kwargs))
    specialization, values, found = function._specialize(call, size), call.arguments.values, list[Leaf]()
    if grid is not None or groups is not None:
        example = function._grid(specialization, call.arguments, grid, groups)
        specialization.rules.check(as_reals(values, specialization.complex_scalars), example, groups is not None)
    call.signature.walk(call.values, found.append, lambda *_: None)
    given, defaulted = (leaf for leaf in found if leaf.role is not None), _defaulted(function._bind, args, kwargs)
    inputs = [_input(call.arguments, k, leaf.role, leaf.path[0] not in defaulted) for k, leaf in enumerate(given)]
    notes = _notes(function.__name__, {leaf.name: leaf.value for leaf in found if leaf.role is None})
    files: c.Files = write(notes).of_kernel(specialization, values, inputs, groups is not None, is_private)
    return files


def _save(files: Mapping[Path, bytes]) -> None:
    """Both files are whole before either takes its name."""
    drafts = {path: path.with_name(f".{uuid.uuid4().hex}.part") for path in files}
    try:
        for path, contents in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                raise IsADirectoryError(0, "it is a folder")
            drafts[path].write_bytes(contents)
        for path, draft in drafts.items():
            draft.replace(path)
    except (OSError, ValueError) as error:
        for draft in drafts.values():
            with contextlib.suppress(OSError, ValueError):
                draft.unlink()
        reason = getattr(error, "strerror", error)
        raise ArgumentError(
            f"{path} cannot be written: {reason}.", "pass a `path` in a folder that you can write."
        ) from None
