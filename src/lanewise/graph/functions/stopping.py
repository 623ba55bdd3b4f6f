"""`lw.stop_gradient`, for traced values, for PyTorch's and JAX's arrays, and inside an elementwise function."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, Concatenate, cast

from lanewise.autodiff import marks
from lanewise.graph import primitives
from lanewise.graph.trace.operands import Handle, read
from lanewise.lang.context import Context
from lanewise.lang.function import Intrinsic, P
from lanewise.lang.values import Value
from lanewise.runtime.arrays.jax import is_tracer
from lanewise.runtime.call.signature import Symbolic
from lanewise.runtime.call.trees import map_leaves


class _StopGradient(Intrinsic):
    def __call__(self, x: Any) -> Any:
        return map_leaves(detached, x)


def detached(x: Any) -> Any:
    """The same array or number, cut off from whichever library is recording its gradient."""
    if isinstance(x, Symbolic):
        value = primitives.detached(read(x))
        return x.__lanewise_alias__(value) if isinstance(x, Handle) else value
    if is_tracer(x):
        return sys.modules["jax"].lax.stop_gradient(x)
    # Under torch.compile, older releases deny that a tensor has this method.
    is_tensor = "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor)
    return x.detach() if is_tensor or hasattr(x, "detach") else x


def _on_arrays_too(build: Callable[Concatenate[Context, P], Value]) -> Callable[P, Value]:
    return cast(Callable[P, Value], _StopGradient(build))


@_on_arrays_too
def stop_gradient(ctx: Context, x: Value) -> Value:
    """The same values, through which no gradient flows. It takes arrays, and scalars in an elementwise function.

    >>> lw.vjp(lambda x: x * lw.stop_gradient(x), np.array([3.0]))[1](np.ones(1))
    (array([3.]),)
    """
    return map_leaves(lambda each: marks.marked(ctx, each, ()), x) if marks.is_marking() else x
