"""`@lw.kernel`: the object that a launch goes through."""

from __future__ import annotations

import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, overload

from lanewise import hooks
from lanewise.backends.interface import Grid, View
from lanewise.errors import ArgumentError
from lanewise.hooks import is_compiling
from lanewise.ir import Buffer, Program
from lanewise.ir.builder import as_math_mode, as_workgroup_size
from lanewise.ir.nodes import Bounds, MathMode
from lanewise.lang.captures import Captures
from lanewise.lang.compiler import compile_kernel
from lanewise.lang.function import Func
from lanewise.lang.portable import Portable, Recipe
from lanewise.runtime.call.arguments import Arguments, encode_scalar
from lanewise.runtime.call.binding import Binder
from lanewise.runtime.call.call import Call
from lanewise.runtime.call.dispatch import MISSED, DispatchCache
from lanewise.runtime.call.function import execute
from lanewise.runtime.call.signature import ArrayKind, Convention, IsTraced, Signature, declare
from lanewise.runtime.collector import collector_paused
from lanewise.runtime.kernels.complex_arguments import as_reals, complex_scalars
from lanewise.runtime.kernels.lints import warn_of_implicit_f64
from lanewise.runtime.kernels.specialization import Specialization, require_copies_apart
from lanewise.runtime.plan.builder import Planned, types_of
from lanewise.runtime.plan.steps import Launch, Plan, Region, Scalar

RESERVED = ("grid", "groups", "workgroup_size", "backend")
DEFAULT_WORKGROUP_SIZE = 256
_MOST_INVOCATIONS = 2**62

Size = int | Sequence[int]


class Launchable:
    """Tells those who launch as Triton and Numba do how it is done here."""

    __name__: str

    if not TYPE_CHECKING:
        __iter__ = None  # Python would otherwise iterate by subscript.

        def __getitem__(self, key):
            name = self.__name__
            is_numba = isinstance(key, tuple) and len(key) > 1
            blocks = "groups=blocks, workgroup_size=threads" if is_numba else "groups=blocks"
            raise ArgumentError(
                f"`{name}[...]` is not how a kernel is launched here.",
                f"call `{name}(..., {blocks})` for whole workgroups, as Triton's and Numba's brackets count, "
                f"or `{name}(..., grid=n)` for n invocations.",
            )


class Kernel(Launchable, Portable, ABC):
    """What `lw.kernel` returns. Call it with `grid=` or `groups=` to launch it. Its public member is `program`.

    >>> @lw.kernel(workgroup_size=2)
    ... def increment(x):
    ...     x[lw.global_id()] += 1
    >>> x = np.zeros(4)
    >>> increment(x, grid=3)
    >>> increment(x, groups=1)
    >>> x
    array([2., 2., 1., 0.])
    >>> increment.program(x).name
    'increment'
    """

    __name__: str

    def __init__(self, bind: Callable[..., tuple[Any, ...]], names: Sequence[str], pins: Mapping[str, Any]) -> None:
        """`bind(args, kwargs)` gives the value of each of the launch's parameters."""
        self._bind, self._dispatch = bind, DispatchCache()
        self._signature = Signature(names, pins, Convention.KERNEL)
        self._plain_count = getattr(bind, "plain_count", -1)

    def __call__(
        self,
        /,
        *args: Any,
        grid: Size | None = None,
        groups: Size | None = None,
        workgroup_size: Size | None = None,
        backend: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Run exactly `grid` invocations, or `groups` whole workgroups."""
        if is_compiling():
            options = {"grid": grid, "groups": groups, "workgroup_size": workgroup_size, "backend": backend}
            hooks.compile(self, args, {**kwargs, **options})
            return
        values = self._bind(args, kwargs) if kwargs or len(args) != self._plain_count else args
        # With the types, so that 8.0 does not pass for 8.
        settings: Any = grid, groups, workgroup_size, backend, type(grid), type(groups)
        if self._dispatch.call(values, settings) is not MISSED:
            return
        try:
            call, specialization, invocations = self._prepare(values, grid, groups, workgroup_size, backend)
        except IsTraced as found:
            traced = found.value
        else:
            self._launch(call, specialization, invocations, settings)
            return
        traced.__lanewise_launch__(self, values, {"grid": grid, "groups": groups, "workgroup_size": workgroup_size})

    def _launch(self, call: Call, specialization: Specialization, invocations: Grid, settings: Any) -> None:
        arguments, chosen = call.arguments, call.backend
        reals = as_reals(arguments.values, specialization.complex_scalars)
        can_repeat = specialization.rules.check(reals, invocations, settings[1] is not None, chosen.name == "debug")
        staged = arguments.staged_for(chosen)
        types = types_of(staged)
        operands = [Scalar(k) if kind is None else Region(k, 0, kind) for k, kind in enumerate(types)]
        steps = [Launch(specialization, operands, invocations)] if all(invocations) else []
        plan = Plan(types, {}, {}, steps, None, specialization.written)
        is_reusable = can_repeat and all(map(is_plain, settings[:4]))
        execute(call, staged, Planned(plan, [specialization.captures], (), is_reusable), self._dispatch, settings)

    def _prepare(
        self,
        values: tuple[Any, ...],
        grid: Size | None = None,
        groups: Size | None = None,
        workgroup_size: Size | None = None,
        backend: str | None = None,
    ) -> tuple[Call, Specialization, Grid]:
        """All that a launch needs."""
        call = Call(self._signature, values, None, backend)
        specialization = self._specialize(call, workgroup_size)
        return call, specialization, self._grid(specialization, call.arguments, grid, groups)

    def program(self, /, *args: Any, workgroup_size: Size | None = None, **kwargs: Any) -> Program:
        """The program that a launch with these arguments runs."""
        return self._specialize(Call(self._signature, self._bind(args, kwargs)), workgroup_size).program

    @abstractmethod
    def _specialize(self, call: Call, workgroup_size: Size | None) -> Specialization: ...

    def _grid(
        self, specialization: Specialization, arguments: Arguments, grid: Size | None, groups: Size | None
    ) -> Grid:
        if (grid is None) == (groups is None):
            raise ArgumentError(
                f"`{self.__name__}` was given {'neither' if grid is None else 'both'} of `grid` and `groups`.",
                "pass `grid=n` for n invocations, or `groups=g` for g whole workgroups.",
            )
        size = specialization.program.workgroup_size
        x, y, z = _counts("grid", grid) if groups is None else map(operator.mul, _counts("groups", groups), size)
        if math.prod((x or 1, y or 1, z or 1)) > _MOST_INVOCATIONS:
            raise ArgumentError("The launch has more than 2**62 invocations.", "check the grid's size.")
        for limit in specialization.captures.limits:
            limit.require_of_launch(arguments.values, (x, y, z))
        if specialization.cooperates and x * y * z and (x % size[0] or y % size[1] or z % size[2]):
            raise ArgumentError(
                f"The invocations of `{self.__name__}` work together, so grid={grid} must be whole workgroups "
                f"of {size}.",
                f"launch it with `groups=`, rounding up, and test the position inside the kernel. `grid` counts "
                f"invocations: if you meant workgroups, pass `groups={grid}`.",
            )
        return x, y, z

    def __repr__(self) -> str:
        return f"<lanewise kernel {self.__name__}>"


def is_plain(setting: Any) -> bool:
    return all(map(is_plain, setting)) if type(setting) is tuple else setting is None or type(setting) in (int, str)


def _counts(keyword: str, size: Any) -> Grid:
    try:
        counts = [*map(operator.index, size)] if isinstance(size, tuple | list) else [operator.index(size)]
    except TypeError:
        counts = []
    if not 1 <= len(counts) <= 3 or min(counts) < 0:
        raise ArgumentError(f"`{keyword}` is {size!r}.", "pass one to three integers, none of them negative.")
    x, y, z = (*counts, 1, 1)[:3]
    return x, y, z


class SourceKernel(Kernel):
    """A kernel written in Python, compiled for each set of argument types. Its public member is `program`."""

    _bounds: Bounds = "checked"
    _most_registers = 0

    def __init__(self, function: Func, workgroup_size: Size) -> None:
        functools.update_wrapper(self, function.function)
        self._function, self._workgroup_size = function, as_workgroup_size(workgroup_size)
        names, bind = self._make_binder()
        super().__init__(bind, names, function.pins)
        self._specializations: dict[Any, list[Specialization]] = {}

    @property
    def _twin(self) -> Callable[..., Any]:
        return self._function._twin

    def _recipe(self) -> Recipe:
        return (self._function, self._workgroup_size), {}

    def _make_binder(self) -> tuple[tuple[str, ...], Callable[..., tuple[Any, ...]]]:
        """The names of the launch's parameters, and what finds their values in a call."""
        binder = Binder(self.__name__, self._function.signature, (), RESERVED)
        return binder.names, binder

    def _compile(self, declared: dict[str, Any], size: Grid, given: Sequence[Any]) -> tuple[Program, Captures]:
        return compile_kernel(self._function, declared, size, given=given)

    def _specialize(self, call: Call, workgroup_size: Size | None) -> Specialization:
        size = self._workgroup_size if workgroup_size is None else as_workgroup_size(workgroup_size)
        given, alike = call.arguments.values, self._specializations.get((call.kinds, size), [])
        found = next((each for each in alike if each.captures.sizes.hold_for(given)), None)
        if found is None or not found.captures.unchanged():
            kinds = dict(zip(self._signature.names, call.kinds, strict=True))
            shapes = [replace(each, owner=None) if isinstance(each, View) else each for each in given]

            def compiled() -> tuple[Program, Captures]:
                return self._compile({name: declare(name, kind) for name, kind in kinds.items()}, size, shapes)

            with collector_paused():
                found = Specialization(*compiled(), self._bounds, self._most_registers)
            found.compile_again = lambda: compiled()[0]
            found.complex_scalars = complex_scalars(call.kinds)
            warn_of_implicit_f64(found.program)
            self._specializations[call.kinds, size] = [found, *(each for each in alike if each.captures.unchanged())]
        require_copies_apart(found, call.arguments)
        call.arguments.require(found.captures.limits)
        return found


@overload
def library_kernel(function: Callable[..., Any], /, *, workgroup_size: Size = ..., math: MathMode = ...) -> Kernel: ...
@overload
def library_kernel(*, workgroup_size: Size = ..., registers: int = ...) -> Callable[[Callable[..., Any]], Kernel]: ...
def library_kernel(
    function: Callable[..., Any] | None = None,
    /,
    *,
    workgroup_size: Size = DEFAULT_WORKGROUP_SIZE,
    registers: int = 0,
    math: MathMode = "accurate",
) -> Any:
    """`kernel`, for one whose indices are known to be good, so that it need not report. See `Facts`."""
    if function is None:
        return functools.partial(library_kernel, workgroup_size=workgroup_size, registers=registers)
    made = SourceKernel(Func(function, math=math, region=""), workgroup_size)
    made._bounds, made._most_registers = "guarded", registers
    return made


class ProgramKernel(Kernel):
    """A kernel made from a finished program."""

    def __init__(self, program: Program) -> None:
        self.__name__ = program.name
        self._specialization = Specialization(program)
        scalars = {param.name: param.dtype for param in program.params if not isinstance(param, Buffer)}
        super().__init__(self._in_order, [param.name for param in program.params], scalars)

    def _recipe(self) -> Recipe:
        return (self._specialization.program,), {}

    def _specialize(self, call: Call, workgroup_size: Size | None) -> Specialization:
        program = self._specialization.program
        if workgroup_size is not None and as_workgroup_size(workgroup_size) != program.workgroup_size:
            raise ArgumentError(
                f"`{program.name}` was built for workgroups of {program.workgroup_size}.",
                "leave out `workgroup_size`, or give the new size to lw.Builder.",
            )
        for param, value, kind in zip(program.params, call.values, call.kinds, strict=True):
            if not isinstance(param, Buffer):
                encode_scalar(param.name, value, param.dtype)  # Which refuses a tuple.
            elif kind != ArrayKind(param.dtype.concrete, param.ndim):
                found = f"{kind.ndim}-D {kind.dtype}" if isinstance(kind, ArrayKind) else type(value).__name__
                raise ArgumentError(
                    f"`{param.name}` must be a {param.ndim}-D array of {param.dtype.concrete}, but is {found}.",
                    "pass an array of that type and number of axes.",
                )
        return self._specialization

    def _in_order(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        # A program's names are any text, which `inspect.Signature` would refuse.
        names = [param.name for param in self._specialization.program.params]
        if len(args) > len(names) or set(kwargs) != set(names[len(args) :]):
            given = f"{len(args)} by position" + (f", and {', '.join(kwargs)}" if kwargs else "")
            raise ArgumentError(
                f"`{self.__name__}` takes {len(names)} arguments, but was given {given}.",
                f"call it as `{self.__name__}({', '.join(names)})`.",
            )
        return (*args, *(kwargs[name] for name in names[len(args) :]))


@overload
def kernel(
    function: Callable[..., Any] | Program,
    /,
    *,
    workgroup_size: Size | None = None,
    math: MathMode | None = None,
) -> Kernel: ...
@overload
def kernel(
    *, workgroup_size: Size | None = None, math: MathMode | None = None
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    function: Callable[..., Any] | Program | None = None,
    /,
    *,
    workgroup_size: Size | None = None,
    math: MathMode | None = None,
) -> Any:
    """Make a kernel from a Python function, or from a `Program`.

    The workgroup size is 256 and the math mode "accurate", unless they are given.

    >>> @lw.kernel
    ... def double(x, out):
    ...     i = lw.global_id()
    ...     out[i] = 2 * x[i]
    >>> out = np.empty(3)
    >>> double(np.arange(3.0), out, grid=3)
    >>> out
    array([0., 2., 4.])
    """
    if isinstance(function, Program):
        if workgroup_size is not None or math is not None:
            raise ArgumentError("A program has its workgroup size and math mode already.", "give them to lw.Builder.")
        return ProgramKernel(function)
    size = as_workgroup_size(DEFAULT_WORKGROUP_SIZE if workgroup_size is None else workgroup_size)
    mode = as_math_mode("accurate" if math is None else math)
    if function is None:
        return functools.partial(kernel, workgroup_size=size, math=mode)
    return SourceKernel(Func(function, math=mode, region=""), size)
