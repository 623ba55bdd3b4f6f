"""A `lw.custom_vjp` as a `jax.custom_vjp`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from lanewise.errors import ArgumentError, PerformanceWarning
from lanewise.graph.functions.custom import CustomVjp
from lanewise.interop.jax.operation import applied
from lanewise.interop.jax.tying import batched_with
from lanewise.ir.types import as_dtype
from lanewise.numpy_api.fuse import fuse
from lanewise.runtime.arrays import library_of
from lanewise.runtime.call.trees import Path, flatten, map_leaves, unflatten


def _apart(tree: Any) -> tuple[Callable[[Sequence[Any]], Any], dict[Path, Any]]:
    """What puts a tree together again, and its JAX arrays."""
    arrays = flatten(tree, jax.Array)
    template, paths = unflatten(tree, arrays, [None] * len(arrays)), list(arrays)
    return lambda items: unflatten(template, paths, items), arrays


def call(function: CustomVjp, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    args, kwargs = function._in_order(args, kwargs)
    joined, operands = _apart((args, kwargs))
    paths = list(operands)

    def halves(*given: Any) -> tuple[Any, Any]:
        found = _traced(function._forward, *joined(given))
        result, saved = function._paired(found)
        return map_leaves(lambda x: x if x is None else batched_with(jnp.asarray(x), given), result), saved

    def forward(*primals: Any) -> tuple[Any, Any]:
        for path in (path for path, x in zip(paths, primals, strict=True) if path[0] and x.perturbed):
            raise ArgumentError(f"`{function.__name__}({path[1]}=...)` has no gradient.", "pass it by position.")
        given = [each.value for each in primals]
        result, saved = halves(*given)
        restored, arrays = _apart((saved, joined(given)))
        return result, Partial(lambda *rest: backward(rest[-1], *restored(rest[:-1])), *arrays.values())

    def backward(gradient: Any, saved: Any, call: Any) -> tuple[Any, ...]:
        (args, kwargs), given = call, flatten(call, jax.Array)
        function._check_backward(args, kwargs)
        first = map_leaves(_seed, gradient), *[saved] * function._saves
        found = _traced(function._backward, (*first, *args), kwargs)
        found = (found,) if len(args) == 1 and not isinstance(found, tuple) else found

        def matched(path: Path) -> Any:
            if path[0] or not jnp.issubdtype((x := given[path]).dtype, jnp.inexact):
                return None
            own = function._matched(args, found, path[1:], (x.shape, as_dtype(x.dtype)))
            return None if own is None else jnp.conj(jnp.asarray(own)).astype(x.dtype)

        return tuple(map(matched, paths))

    differentiable = jax.custom_vjp(lambda *given: halves(*given)[0])
    differentiable.defvjp(forward, lambda pull, gradient: pull(gradient), symbolic_zeros=True)
    return applied(differentiable, list(operands.values()))


def _seed(gradient: Any) -> Any:
    if gradient is None or not jnp.issubdtype(gradient.dtype, jnp.inexact):
        return None
    is_zero = isinstance(gradient, jax.custom_derivatives.SymbolicZero)
    return jnp.zeros(gradient.shape, gradient.dtype) if is_zero else jnp.conj(gradient)


def _traced(half: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A half that is written with ops or with JAX takes tracers. One that allocates and launches can be fused."""
    try:
        return half(*args, **kwargs)
    except (ArgumentError, TypeError, AttributeError):  # JAX's errors about tracers are among these.
        if not flatten((args, kwargs), jax.core.Tracer):
            raise
    try:
        return fuse(half)(*args, **kwargs)
    except (ArgumentError, TypeError, AttributeError) as error:
        reason = str(error).partition("\n")[0]
    joined, operands = _apart((args, kwargs))

    def on_host(*arrays: Any) -> Any:
        args, kwargs = joined(list(map(np.array, arrays)))
        return half(*args, **kwargs)

    with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
        example = on_host(*(np.zeros(x.shape, x.dtype) for x in operands.values()))
    name = getattr(half, "__name__", "a half")
    warnings.warn(f"JAX returns to Python at each call of `{name}`: {reason}", PerformanceWarning, stacklevel=2)

    def arrays_of(tree: Any) -> dict[Path, Any]:
        found = {
            k: np.asarray(x)
            for k, x in flatten(tree).items()
            if library_of(x) or isinstance(x, np.number | float | int)
        }
        return {k: x.astype(jax.dtypes.canonicalize_dtype(x.dtype)) for k, x in found.items()}

    kinds = {path: jax.ShapeDtypeStruct(x.shape, x.dtype) for path, x in arrays_of(example).items()}
    results = jax.pure_callback(
        lambda *arrays: list(arrays_of(on_host(*arrays)).values()),
        list(kinds.values()),
        *operands.values(),
        vmap_method="sequential",
    )
    return unflatten(example, kinds, results)
