"""`@lw.elementwise`: a scalar function as a broadcasting array function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from lanewise.autodiff import marks
from lanewise.errors import ArgumentError, Site
from lanewise.graph import primitives
from lanewise.graph.functions.function import ArrayFunction
from lanewise.graph.model.nodes import Graph
from lanewise.graph.primitives import scalars
from lanewise.graph.trace.operands import Tracer
from lanewise.graph.trace.traced import Traced
from lanewise.graph.trace.tracing import Tracing
from lanewise.ir import DType, Program
from lanewise.ir.builder import as_math_mode
from lanewise.ir.fragment import Fragment
from lanewise.ir.nodes import MathMode
from lanewise.lang.captures import Captures
from lanewise.lang.compiler import compile_fragment
from lanewise.lang.context import Context
from lanewise.lang.conversion import on_elements
from lanewise.lang.function import Func, comptime
from lanewise.lang.launch_limits import Limit
from lanewise.lang.narrowing import narrow, scalars_in, widen
from lanewise.lang.values import Tile, Value, loaded
from lanewise.runtime.arrays import library_of
from lanewise.runtime.call.signature import Constant, Convention, Kind, Symbolic, constant, container_kind, declare
from lanewise.runtime.call.trees import flatten, leaves, map_leaves, unflatten

Check = Callable[[dict[str, Any]], None]


class _Compiled(NamedTuple):
    fragment: Fragment
    gives_tuple: bool
    captures: Captures


class Elementwise(ArrayFunction, Func):
    """What `lw.elementwise` returns. Its public members are `explain` and `program`.

    For the library: `check` may refuse the arguments' types, with an `ArgumentError`.
    `slopes` overrules the derivative of a function with one result. It takes the same arguments, and gives a tuple
    with the slope for each of the leading ones. With `is_gated`, a slope of 0 is a branch not taken.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        math: MathMode | None = None,
        region: str | None = None,
        check: Check | None = None,
        slopes: Func | None = None,
        is_gated: bool = False,
    ) -> None:
        Func.__init__(self, function, math=math, region=region)
        self._check, self._slopes, self._is_gated = check, slopes, is_gated
        self._compiled: dict[Hashable, _Compiled] = {}
        code = self.function.__code__
        site = Site(code.co_filename, code.co_firstlineno, function=self.__name__)
        self._prepare(self.signature, self.pins, Convention.ELEMENTWISE, site)

    def invoke(self, ctx: Context, arguments: dict[str, Value]) -> Value:
        if any(isinstance(value, Tile) for value in arguments.values()):
            names = list(arguments)
            return on_elements(
                lambda *each: self.invoke(ctx, dict(zip(names, each, strict=True))), [*arguments.values()]
            )
        arguments = {name: loaded(value) for name, value in arguments.items()}
        if ctx.in_elementwise:  # Only the outermost function rounds.
            return self._run(ctx, {name: widen(ctx, value) for name, value in arguments.items()})
        ctx.in_elementwise, start = True, len(ctx.block)
        result = self._run(ctx, arguments)
        ctx.in_elementwise = False
        inputs = [value for name, value in arguments.items() if name not in self.pins]
        return narrow(ctx, result, list(scalars_in(tuple(inputs))), ctx.block[start:])

    def _run(self, ctx: Context, arguments: dict[str, Value]) -> Value:
        result = ctx.run(self, arguments)
        if self._slopes is None or not marks.is_marking():
            return result
        slopes = ctx.call(self._slopes, *arguments.values())
        return marks.marked(ctx, result, list(zip(arguments.values(), slopes, strict=False)), self._is_gated)

    def program(self, /, *args: Any, **kwargs: Any) -> Program:
        """The program that a call runs on dense arrays of one shape, with these arguments' types."""

        def dense(value: Any) -> Any:
            library = library_of(value)
            return np.empty(2, library.view(value, "An argument").dtype.numpy) if library else value

        args, kwargs = map_leaves(dense, (args, kwargs))
        program = self.explain(*args, backend="reference", **kwargs).kernels[0].program
        assert program is not None
        return program

    def _join(self, traced: Symbolic, values: tuple[Any, ...], out: Any) -> Any:
        given = flatten(values)
        for each in given.values():
            if hasattr(type(each), "__lanewise_map__"):  # A selection by a mask.
                return each.__lanewise_map__(
                    lambda *full: self._intercept(unflatten(values, given, full), None, None), [*given.values()], out
                )
        return super()._join(traced, values, out)

    def _record(self, tracing: Tracing) -> Tracing:
        with tracing.opened():
            values = self._autocast(tracing.values())
            compiled = self._compiled_for(tracing.graph, values)
            tracing.trace.limits = compiled.captures.limits  # The dispatch cache tests these faster than a plan could.
            tracing.finish(_applied(tracing.graph, compiled, _operands(values)), self.__name__)
        return tracing

    def _trace(self, graph: Graph, values: Sequence[Any]) -> Any:
        compiled, operands = self._compiled_for(graph, values), _operands(values)
        for limit in compiled.captures.limits:
            _require(limit, operands)
        return _applied(graph, compiled, operands)

    def _compiled_for(self, graph: Graph, values: Sequence[Any]) -> _Compiled:
        kinds = {name: _kind(name, value) for name, value in zip(self._bind.names, values, strict=True)}
        key = tuple(kinds.values()), graph.math
        compiled = self._compiled.get(key)
        if compiled is None or not compiled.captures.unchanged():
            if self._check is not None:
                self._check({name: _described(name, kind, self.pins.get(name)) for name, kind in kinds.items()})
            plain, gives_tuple, captures = self._compile(kinds, graph.math)
            with_marks = functools.partial(self._compile_with_marks, kinds, graph.math)
            markable = marks.Markable(plain.program, plain.results, with_marks, pairs=plain.pairs)
            compiled = self._compiled[key] = _Compiled(markable, gives_tuple, captures)
        graph.depend_on(compiled.captures)
        return compiled

    def _compile(self, kinds: dict[str, Kind], math: MathMode) -> tuple[Fragment, bool, Captures]:
        return compile_fragment(self, {name: declare(name, kind) for name, kind in kinds.items()}, math)

    def _compile_with_marks(self, kinds: dict[str, Kind], math: MathMode) -> Fragment:
        with marks.marking():
            return self._compile(kinds, math)[0]


def _operands(values: Sequence[Any]) -> list[Traced]:
    return [value for value in leaves(values) if isinstance(value, Traced)]


def _applied(graph: Graph, compiled: _Compiled, operands: list[Traced]) -> Any:
    fragment = compiled.fragment
    results = primitives.apply(fragment, operands) if operands else primitives.constants(graph, fragment)
    return results if compiled.gives_tuple else results[0]


def _require(limit: Limit, operands: list[Traced]) -> None:
    given = [operands[k] for k in limit.positions]
    if all(x.node.is_scalar for x in given):
        operands[limit.positions[0]] = scalars.within(limit, given)


def _kind(name: str, value: Any) -> Kind:
    if isinstance(value, tuple):
        return container_kind(value, [_kind(name, item) for item in value])
    return value.dtype if isinstance(value, Tracer) else constant(name, value)


def _described(name: str, kind: Kind, pin: Any) -> Any:
    """What a check sees: a dtype, or the value of a `comptime` parameter."""
    if pin is comptime:
        return declare(name, kind) if not isinstance(kind, DType) else kind
    if not isinstance(kind, DType):
        found = repr(kind.value) if isinstance(kind, Constant) else "a tuple"
        raise ArgumentError(f"`{name}` is {found}, which is neither an array nor a number.", "pass one of those.")
    return kind


@overload
def elementwise(function: Callable[..., Any], /, *, math: MathMode | None = None) -> Elementwise: ...
@overload
def elementwise(*, math: MathMode | None = None) -> Callable[[Callable[..., Any]], Elementwise]: ...
def elementwise(function: Callable[..., Any] | None = None, /, *, math: MathMode | None = None) -> Any:
    """Make a scalar function into an array function with NumPy's broadcasting, `out=` and `backend=`.

    Kernels and fused functions can call it too. Narrow inputs compute in 32 bits, and the result is rounded
    once, to the inputs' dtype, unless the function casts it. A label or a count that may not fit is an i64.

    >>> @lw.elementwise
    ... def hinge(x, margin):
    ...     return lw.maximum(margin - x, 0)
    >>> hinge(np.array([0.25, 2.0]), 1.0)
    array([0.75, 0.  ])
    """
    mode = None if math is None else as_math_mode(math)
    return functools.partial(elementwise, math=mode) if function is None else Elementwise(function, math=mode)
