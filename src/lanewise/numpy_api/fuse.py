"""`@lw.fuse`: a user's function of arrays as few kernels. It returns and changes what the plain function does."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, cast, overload

from lanewise import hooks
from lanewise.errors import ArgumentError
from lanewise.graph.functions.fuse import Fused
from lanewise.graph.model.nodes import Graph
from lanewise.graph.trace.operands import lift, lift_leaf, read
from lanewise.graph.trace.traced import Traced
from lanewise.graph.trace.tracing import Tracing, current
from lanewise.ir import DType
from lanewise.ir.builder import as_math_mode
from lanewise.ir.nodes import MathMode
from lanewise.lang.portable import methods_for
from lanewise.numpy_api import sparse
from lanewise.numpy_api.array import array, number, stand_in
from lanewise.numpy_api.control.calling import callee
from lanewise.numpy_api.control.scopes import context
from lanewise.numpy_api.recording import record
from lanewise.numpy_api.spellings import real_target_error
from lanewise.numpy_api.stand_ins import Plain, StandIn
from lanewise.numpy_api.state import purity
from lanewise.numpy_api.state.reach import Reach
from lanewise.runtime.call.dispatch import DispatchCache
from lanewise.runtime.call.function import apply
from lanewise.runtime.call.signature import Leaf, Signature, Symbolic
from lanewise.runtime.call.trees import map_leaves, rebuilt
from lanewise.runtime.plan.explanation import Explanation


class Method(functools.partial[Any]):
    """A fused function that is bound to an instance, for `explain` too."""

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        return cast(Fused, self.func).explain(*self.args, *args, **kwargs)


class FusedFunction(Fused):
    """What `lw.fuse` returns. Its public member is `explain`."""

    _is_inline = False

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        return functools.partial(self, instance) if hooks.is_compiling() else Method(self, instance)

    def _plain_function(self) -> Callable[..., Any]:
        return self._function

    def _plain_functions(self) -> list[FunctionType]:
        def reached(roots: Sequence[Any]) -> list[FunctionType]:
            values = (place.value for place in Reach((self.__name__, each) for each in roots).places.values())
            return [each for each in values if type(each) is FunctionType and not purity.is_library_code(each)]

        return reached([self._function, *methods_for(reached([self._function]))])

    def _record(self, tracing: Tracing) -> Tracing:
        return record(tracing, self._plain_function(), self.__name__, functools.partial(self._run, region=None))

    def _run(self, graph: Graph, function: Callable[..., Any], values: Sequence[Any], region: str | None) -> Any:
        with graph.inside(region, self._math):
            function = callee(function)
            if region is None:
                context().outermost = getattr(function, "__code__", None)
            return self._invoke(function, values)

    def _inlined(self) -> FusedFunction:
        """A copy that always joins the trace around it, since its function may capture that trace's arrays."""
        made = object.__new__(type(self))
        vars(made).update(vars(self), _dispatch=DispatchCache(), _is_inline=True)
        return made

    def explain(self, /, *args: Any, out: Any = None, backend: str | None = None, **kwargs: Any) -> Explanation:
        """The kernels that this call would launch, and why there is each boundary between them. It writes nothing."""
        named = {name: sparse.adopted(x) for name, x in kwargs.items()}
        return super().explain(*sparse.adopted(args), out=out, backend=backend, **named)

    def _intercept(self, values: tuple[Any, ...], out: Any, backend: str | None) -> Any:
        if (adopted := sparse.adopted(values)) is not values:
            return apply(self, adopted, backend, out)
        if self._is_inline and current.tracing is not None:
            return self._join(stand_in(lift(current.tracing.graph, 0), ()), values, out)
        return super()._intercept(values, out, backend)

    def _join(self, traced: Symbolic, values: tuple[Any, ...], out: Any) -> Any:
        graph = read(traced).graph
        graph.require_open()
        result = self._run(graph, self._plain_function(), as_stand_ins(graph, self._signature, values), self.__name__)
        if not isinstance(traced, StandIn):
            return map_leaves(read, result)
        return result if out is None else traced.__lanewise_results__(map_leaves(read, result), (), out)


def as_stand_ins(graph: Graph, signature: Signature, values: Sequence[Any]) -> list[Any]:
    """The values of a call inside a trace. A list or a dict stays the caller's own, as the function may change it."""

    def converted(leaf: Leaf) -> Any:
        if isinstance(leaf.value, StandIn) or not isinstance(value := lift_leaf(graph, leaf), Traced):
            return leaf.value
        if leaf.role is None or isinstance(leaf.role, DType):
            return stand_in(value, ()) if leaf.role is None else number(value, type(leaf.value))
        error = real_target_error()
        return array(value, None, Plain(type(leaf.value), leaf.role), ("it is a real array", error.fix))

    def joined(container: Any, items: Sequence[Any]) -> Any:
        return rebuilt(container, items) if isinstance(container, tuple) else container

    return signature.walk(values, converted, joined)


@overload
def fuse(function: Callable[..., Any], /, *, math: MathMode | None = None) -> FusedFunction: ...
@overload
def fuse(*, math: MathMode | None = None) -> Callable[[Callable[..., Any]], FusedFunction]: ...
def fuse(function: Callable[..., Any] | None = None, /, *, math: MathMode | None = None) -> Any:
    """Trace a function of arrays, and run it as few kernels as it can be. It takes `out=` and `backend=`.

    The function may use operators, assignment, `lw` math, elementwise functions, the library's ops, `.astype`,
    reshapes, transposes and slices. Floats are run-time values, and other arguments are compile-time ones.

    >>> @lw.fuse
    ... def centred(x, gain):
    ...     return (x - x.mean(axis=-1, keepdims=True)) * gain
    >>> centred(np.array([[1.0, 2.0, 6.0]]), 2.0)
    array([[-4., -2.,  6.]])
    >>> len(centred.explain(np.ones((4, 100)), 2.0).kernels)
    1
    """
    if str(getattr(type(function).__call__, "__module__", "")).startswith("torch.nn."):
        raise ArgumentError(
            f"`lw.fuse` takes a function of arrays, and this {type(function).__name__} is a PyTorch module.",
            'use `torch.compile(model, backend="lanewise")`.',
        )
    mode = None if math is None else as_math_mode(math)
    return functools.partial(fuse, math=mode) if function is None else FusedFunction(function, math=mode)
