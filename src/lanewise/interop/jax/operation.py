"""JAX's primitive for a traced function."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from lanewise.graph.model.trace import Trace
from lanewise.interop.ahead import Ahead
from lanewise.interop.jax import lowering
from lanewise.interop.jax.lowering import Operation

_primitive = Primitive("lanewise")
_primitive.multiple_results = True
_batches: weakref.WeakKeyDictionary[Trace, dict[Any, Ahead]] = weakref.WeakKeyDictionary()


def bind(operation: Operation, bits: tuple[Any, ...], operands: Sequence[Any]) -> list[Any]:
    """`bits` has those of each scalar that is no operand."""
    return list(_primitive.bind(*operands, operation=operation, bits=bits))


def applied(differentiable: Any, operands: Sequence[Any]) -> Any:
    """Call a `jax.custom_vjp` that takes symbolic zeros. Outside `jax.jit`, `shard_map` has no rule for one."""
    operands = _varying_alike(operands)
    try:
        return differentiable(*operands)
    except NotImplementedError as error:
        if "shard_map" not in str(error):
            raise
    return jax.jit(differentiable)(*operands)


def _varying_alike(operands: Sequence[Any]) -> Sequence[Any]:
    """Under `shard_map`, an operation's operands must all vary over the same axes."""
    if not (varying := _varying(map(jax.typeof, operands))):
        return operands
    vary = functools.partial(jax.lax.pcast, to="varying") if hasattr(jax.lax, "pcast") else jax.lax.pvary
    missing = [tuple(varying - _varying([jax.typeof(x)])) for x in operands]
    return [vary(x, axes) if axes else x for x, axes in zip(operands, missing, strict=True)]


def _varying(types: Any) -> frozenset[Any]:
    """Releases of JAX keep these axes in one of two places."""
    return frozenset().union(*(x.mat.varying if hasattr(x, "mat") else getattr(x, "vma", ()) for x in types))


@functools.partial(jax.jit, static_argnames=("operation", "bits"))
def _compiled(*operands: Any, operation: Operation, bits: tuple[Any, ...]) -> list[Any]:
    return bind(operation, bits, operands)


def _at_once(*operands: Any, **parameters: Any) -> Any:
    with jax.disable_jit(False):
        return _compiled(*operands, **parameters)


def _results(*operands: Any, operation: Operation, bits: tuple[Any, ...]) -> list[Any]:
    if not _varying(operands):
        return [jax.core.ShapedArray(x.shape, x.dtype) for x in operation.results]
    like = operands[0].sharding
    return [
        operands[0].update(shape=x.shape, dtype=x.dtype, weak_type=False, sharding=like.update(spec=jax.P()))
        for x in operation.results
    ]


def _batched(operands: Sequence[Any], axes: Sequence[int | None], *, operation: Operation, bits: Any) -> Any:
    """Every result gets the batch's axis, even one that all items share. `tying` says why."""
    mapped = {k: jnp.moveaxis(operands[k], axis, 0) for k, axis in enumerate(axes) if axis is not None}
    numbers, size = tuple(operation.operands[k] for k in mapped), len(next(iter(mapped.values())))
    if not dict(operation.fetched).keys() & numbers:  # The host has only one value of a number at a time.
        known = _batches.setdefault(operation.ahead.trace, {})
        batch = known.get((size, numbers)) or known.setdefault((size, numbers), operation.ahead.batched(size, numbers))
        results = bind(replace(operation, ahead=batch), bits, [mapped.get(k, x) for k, x in enumerate(operands)])
        return results, [0] * len(results)

    def one(items: dict[int, Any]) -> list[Any]:
        return bind(operation, bits, [items.get(k, x) for k, x in enumerate(operands)])

    results = jax.lax.map(one, mapped)
    return results, [0] * len(results)


_primitive.def_impl(_at_once)
_primitive.def_abstract_eval(_results)
batching.primitive_batchers[_primitive] = _batched
for _platform in ("cpu", "cuda", None):
    _lower = mlir.lower_fun(functools.partial(lowering.lower, _platform), multiple_results=True)
    mlir.register_lowering(_primitive, _lower, _platform)
