"""`@lw.elementwise`: a scalar function as a broadcasting array function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

import numpy as np

from lanewise.backends.interface import View
from lanewise.errors import ArgumentError
from lanewise.ir import DType, Program
from lanewise.ir.builder import as_math_mode
from lanewise.ir.nodes import MathMode
from lanewise.lang.captures import Captures
from lanewise.lang.codes import Fault
from lanewise.lang.compiler import compile_kernel, probe
from lanewise.lang.context import Context
from lanewise.lang.function import Func, comptime
from lanewise.lang.values import Value, ir_type, is_number, type_of
from lanewise.runtime import backends, layout
from lanewise.runtime.arguments import Arguments, ArrayKind, Binder, Constant, Kind, declare
from lanewise.runtime.arrays import library_of
from lanewise.runtime.launch import Specialization
from lanewise.runtime.lints import warn_of_implicit_f64
from lanewise.runtime.outputs import Outputs
from lanewise.skeletons import broadcasting
from lanewise.skeletons.map import WORKGROUP_SIZE, map_elements, map_grid
from lanewise.skeletons.narrowing import narrow, types_in, widen

Check = Callable[[dict[str, Any]], None]


@dataclass
class _Plan:
    """What is known for one set of argument types, whatever their shapes."""

    kinds: tuple[Kind, ...]
    dtypes: tuple[DType, ...]
    """Of the results."""
    gives_tuple: bool
    captures: Captures
    specializations: dict[tuple[int, bool], Specialization] = field(default_factory=dict)


class Elementwise(Func):
    """What `lw.elementwise` returns. `check` may refuse the arguments' types, with an `ArgumentError`."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        math: MathMode | None = None,
        region: str | None = None,
        check: Check | None = None,
    ) -> None:
        super().__init__(function, math=math, region=region)
        self._check = check
        self._bind = Binder(self.__name__, self.signature, ("out", "backend"))
        self._plans: dict[tuple[Kind, ...], _Plan] = {}

    def invoke(self, ctx: Context, arguments: dict[str, Value]) -> Value:
        if ctx.in_elementwise:  # Only the outermost function rounds.
            return ctx.run(self, {name: widen(ctx, value) for name, value in arguments.items()})
        ctx.in_elementwise = True
        result = ctx.run(self, arguments)
        ctx.in_elementwise = False
        inputs = [value for name, value in arguments.items() if name not in self.pins]
        return narrow(ctx, result, list(types_in(tuple(inputs))))

    def __call__(self, /, *args: Any, out: Any = None, backend: str | None = None, **kwargs: Any) -> Any:
        arguments = Arguments()
        plan = self._plan(arguments, args, kwargs)
        inputs = list(arguments.values)
        views = [value for value in inputs if isinstance(value, View)]
        outputs = Outputs(self.__name__, arguments, out, plan.dtypes)
        chosen = backends.choose(arguments.device, backend)
        shape = broadcasting.broadcast_shape([view.shape for view in (*views, *outputs.given)], arguments.names)
        order = broadcasting.memory_order(shape, [*outputs.given, *views])
        targets = [
            outputs.target(k, shape, order, lambda given: _is_safe_in_place(given, views))
            for k in range(len(plan.dtypes))
        ]
        if 0 not in shape:
            collapsed = iter(broadcasting.collapse(shape, [*views, *targets], order))
            values = [next(collapsed) if isinstance(value, View) else value for value in inputs]
            targets = list(collapsed)
            grid, by_rows = map_grid(targets[0].shape)
            specialization = self._specialization(plan, len(targets[0].shape), by_rows)
            specialization.run([*values, *targets], grid, chosen, arguments.device, arguments.stream)
        results = outputs.finish(lambda source, target: copy(source, out=target, backend=backend))
        return results if plan.gives_tuple else results[0]

    def __reduce__(self) -> str:
        """Pickled by name and copied as itself, as a function is."""
        return str(self.function.__qualname__)

    def program(self, /, *args: Any, **kwargs: Any) -> Program:
        """The program that a call runs on dense arrays of one shape, with these arguments' types."""
        return self._specialization(self._plan(Arguments(), args, kwargs), 1, False).program

    def _plan(self, arguments: Arguments, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Plan:
        names, pins = self._bind.names, self.pins
        kinds = tuple(
            _with_rank(arguments.add(name, _listed_as_array(name, value), _pin_for(value, pins.get(name))), 0)
            for name, value in zip(names, self._bind(args, kwargs), strict=True)
        )
        plan = self._plans.get(kinds)
        if plan is None or not plan.captures.unchanged():
            if self._check is not None:
                self._check(
                    {name: _described(name, kind, pins.get(name)) for name, kind in zip(names, kinds, strict=True)}
                )
            declared = {name: declare(name, _as_scalars(kind)) for name, kind in zip(names, kinds, strict=True)}
            (dtypes, gives_tuple), captures = probe(self, declared, _result_types)
            plan = self._plans[kinds] = _Plan(kinds, dtypes, gives_tuple, captures)
        return plan

    def _specialization(self, plan: _Plan, rank: int, by_rows: bool) -> Specialization:
        if (rank, by_rows) not in plan.specializations:
            named = zip(self._bind.names, plan.kinds, strict=True)
            outputs = tuple(ArrayKind(dtype, rank) for dtype in plan.dtypes)
            arguments = {
                "function": self,
                "by_rows": by_rows,
                "inputs": tuple(declare(name, _with_rank(kind, rank)) for name, kind in named),
                "outputs": declare("out", outputs) if plan.gives_tuple else (declare("out", outputs[0]),),
            }
            specialization = Specialization(*compile_kernel(map_elements, arguments, WORKGROUP_SIZE, self))
            if not plan.specializations:
                warn_of_implicit_f64(specialization.program)
            plan.specializations[rank, by_rows] = specialization
        return plan.specializations[rank, by_rows]


def _result_types(result: Value) -> tuple[tuple[DType, ...], bool]:
    numbers = result if isinstance(result, tuple) else (result,)
    if not numbers or not all(map(is_number, numbers)):
        raise Fault("wrong-kind", "This function does not give numbers.", "return a number, or a tuple of numbers.")
    return tuple(ir_type(type_of(number)).concrete for number in numbers), isinstance(result, tuple)


def _is_safe_in_place(out: View, inputs: Sequence[View]) -> bool:
    """Whether each element of `out` is read by the invocation that writes it, or by none."""
    return all(not layout.may_overlap(out, view) or _same_elements(out, view) for view in inputs)


def _same_elements(out: View, view: View) -> bool:
    strides = zip(out.shape, out.strides, broadcasting.strides_in(out.shape, view), strict=True)
    same_start = (out.address, out.dtype.itemsize) == (view.address, view.dtype.itemsize)
    return same_start and all(extent == 1 or a == b for extent, a, b in strides)


def _pin_for(value: Any, pin: Any) -> Any:
    """An array's elements are converted to a pinned type inside the kernel."""
    return None if isinstance(pin, DType) and library_of(value) else pin


def _listed_as_array(name: str, value: Any) -> Any:
    try:
        return np.asarray(value) if type(value) is list else value
    except (RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"`{name}` is a list that makes no array: {error}",
            "pass numbers in rows of one length, or stack the items into one array.",
        ) from None


def _map_arrays(kind: Kind, change: Callable[[ArrayKind], Kind]) -> Kind:
    if isinstance(kind, ArrayKind):
        return change(kind)
    if isinstance(kind, DType | Constant):
        return kind
    return tuple(_map_arrays(item, change) for item in kind)


def _with_rank(kind: Kind, rank: int) -> Kind:
    return _map_arrays(kind, lambda array: ArrayKind(array.dtype, rank))


def _as_scalars(kind: Kind) -> Kind:
    return _map_arrays(kind, lambda array: array.dtype)


def _described(name: str, kind: Kind, pin: Any) -> Any:
    """What a check sees: a dtype, or the value of a `comptime` parameter."""
    if pin is not comptime and not isinstance(kind, ArrayKind | DType):
        found = repr(kind.value) if isinstance(kind, Constant) else "a tuple"
        raise ArgumentError(f"`{name}` is {found}, which is neither an array nor a number.", "pass one of those.")
    return kind.value if isinstance(kind, Constant) else _as_scalars(kind)


@Elementwise
def copy(x: Value) -> Value:
    return x


@overload
def elementwise(function: Callable[..., Any], /, *, math: MathMode | None = None) -> Elementwise: ...
@overload
def elementwise(*, math: MathMode | None = None) -> Callable[[Callable[..., Any]], Elementwise]: ...
def elementwise(function: Callable[..., Any] | None = None, /, *, math: MathMode | None = None) -> Any:
    """Make a scalar function into an array function with NumPy's broadcasting, `out=` and `backend=`.

    Kernels can call it too. Narrow inputs compute in 32 bits, and the result is rounded once, to the inputs'
    dtype, unless the function casts it.

    >>> @lw.elementwise
    ... def hinge(x, margin):
    ...     return lw.maximum(margin - x, 0)
    >>> hinge(np.array([0.25, 2.0]), 1.0)
    array([0.75, 0.  ])
    """
    mode = None if math is None else as_math_mode(math)
    return functools.partial(elementwise, math=mode) if function is None else Elementwise(function, math=mode)
