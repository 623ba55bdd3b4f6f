"""The two public building blocks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, overload

from lanewise import lang as lw
from lanewise.backends.interface import Grid
from lanewise.errors import ArgumentError
from lanewise.ir import Program
from lanewise.ir.builder import as_math_mode
from lanewise.ir.nodes import MathMode
from lanewise.lang.captures import Captures
from lanewise.lang.compiler import compile_kernel
from lanewise.lang.context import Context
from lanewise.lang.function import Intrinsic, as_written
from lanewise.lang.portable import Recipe
from lanewise.prelude.collectives import place_in_group
from lanewise.runtime.call.binding import Binder
from lanewise.runtime.kernels.kernel import DEFAULT_WORKGROUP_SIZE, RESERVED, Kernel, Size, SourceKernel


@Intrinsic
def invoke(ctx: Context, function: lw.Func, values: tuple[lw.Value, ...]) -> lw.Value:
    """Call a function with one value for each of its parameters, whatever their kinds."""
    return function.invoke(ctx, dict(zip(function.signature.parameters, values, strict=True)))


@functools.partial(lw.Func, region="lanewise.core.indexed_map")
def _store_mapped(function: lw.Value, inputs: lw.Value, out: lw.Value, skip_outside: lw.Value) -> None:
    where, what = invoke(function, (lw.global_id(), *inputs))
    lw.store(out, where, what, skip_outside=skip_outside)


class _IndexedMap(SourceKernel):
    """Its launch takes the function's arguments, without the index, and then the output."""

    def __init__(self, function: lw.Func, workgroup_size: Size, skip_outside: bool) -> None:
        super().__init__(function, workgroup_size)
        self._skip_outside = skip_outside

    def _recipe(self) -> Recipe:
        return (self._function, self._workgroup_size, self._skip_outside), {}

    def _make_binder(self) -> tuple[tuple[str, ...], Callable[..., tuple[Any, ...]]]:
        signature = self._function.signature
        if not signature.parameters:
            raise ArgumentError(f"`{self.__name__}` has no parameters.", "take the invocation's index first.")
        inputs = signature.replace(parameters=list(signature.parameters.values())[1:])
        bind_inputs = Binder(self.__name__, inputs, ("out",), RESERVED)

        def bind(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
            if "out" not in kwargs and args:
                args, kwargs = args[:-1], {**kwargs, "out": args[-1]}
            try:
                out = kwargs.pop("out")
                return (*bind_inputs(args, kwargs), out)
            except (KeyError, ArgumentError):
                raise ArgumentError(
                    f"`{self.__name__}` takes its inputs and then an output, and this call does not fit.",
                    f"call it as `{self.__name__}({', '.join((*bind_inputs.names, 'out'))}, grid=n)`.",
                ) from None

        return (*bind_inputs.names, "out"), bind

    def _compile(self, declared: dict[str, Any], size: Grid, given: Sequence[Any]) -> tuple[Program, Captures]:
        *inputs, out = declared.values()
        arguments = {
            "function": self._function,
            "inputs": tuple(inputs),
            "out": out,
            "skip_outside": self._skip_outside,
        }
        return compile_kernel(_store_mapped, arguments, size, self._function, given)


@overload
def indexed_map(
    function: Callable[..., Any], /, *, workgroup_size: Size = ..., math: MathMode = ..., skip_outside: bool = ...
) -> Kernel: ...
@overload
def indexed_map(
    *, workgroup_size: Size = ..., math: MathMode = ..., skip_outside: bool = ...
) -> Callable[[Callable[..., Any]], Kernel]: ...
def indexed_map(
    function: Callable[..., Any] | None = None,
    /,
    *,
    workgroup_size: Size = DEFAULT_WORKGROUP_SIZE,
    math: MathMode = "accurate",
    skip_outside: bool = False,
) -> Any:
    """Make a kernel from a function that gives `(where, what)` for invocation `i`. The output comes last.

    A `where` outside the output raises `lw.BoundsError`, or stores nothing with `skip_outside=True`.

    >>> @lw.indexed_map
    ... def plus_one(i, x):
    ...     return i, x[i] + 1
    >>> out = np.empty(4, np.int64)
    >>> plus_one(np.array([1, 2, 3, 4]), out, grid=4)
    >>> out
    array([2, 3, 4, 5])
    """
    if function is None:
        return functools.partial(indexed_map, workgroup_size=workgroup_size, math=math, skip_outside=skip_outside)
    return _IndexedMap(lw.Func(function, math=as_math_mode(math)), workgroup_size, skip_outside)


@as_written(region="lanewise.core.strided_accumulate")
def strided_accumulate(step: lw.Value, initial: lw.Value, count: lw.Value, scratch: lw.Value, *args: lw.Value) -> None:
    """Leave one partial result for each invocation of the workgroup in `scratch`.

    Of w invocations, invocation l starts from `initial`, folds `acc = step(index, acc, *args)` over the indices
    l, l + w, l + 2w ... below `count`, and stores the result in `scratch[l]`. It places no barrier.

    >>> @lw.func
    ... def add_value(index, acc, values):
    ...     return acc + values[index]
    >>> @lw.kernel(workgroup_size=2)
    ... def partials(values, out):
    ...     lw.strided_accumulate(add_value, 0, len(values), out, values)
    >>> out = np.empty(2, np.int64)
    >>> partials(np.array([1, 10, 2, 20, 3]), out, groups=1)
    >>> out
    array([ 6, 30])
    """
    rank, size = place_in_group()
    accumulated = initial
    for position in range(rank, lw.index(count), size):
        accumulated = step(position, accumulated, *args)
    scratch[rank] = accumulated
