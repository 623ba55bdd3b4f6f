"""An identity that `jax.vmap` batches whenever it batches some other array.

If one result of a `jax.custom_vjp` lacks the batch's axis, JAX hands that result's gradient, which is the sum over the
batch, to the backward pass of every item, and then adds those up. So each result must have the axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_primitive = Primitive("lanewise_tie")


def batched_with(array: Any, others: Sequence[Any]) -> Any:
    return _primitive.bind(array, *others)


def _first(array: Any, *others: Any) -> Any:
    return array


def _batched(operands: Sequence[Any], axes: Sequence[int | None]) -> tuple[Any, int]:
    (array, *others), axis = operands, axes[0]
    if axis is None:
        size = next(x.shape[k] for x, k in zip(operands, axes, strict=True) if k is not None)
        array = jnp.broadcast_to(array, (size, *array.shape))
    return batched_with(array, others), axis or 0


_primitive.def_impl(_first)
_primitive.def_abstract_eval(_first)
batching.primitive_batchers[_primitive] = _batched
ad.primitive_jvps[_primitive] = lambda primals, tangents: (_primitive.bind(*primals), tangents[0])
mlir.register_lowering(_primitive, mlir.lower_fun(_first, multiple_results=False))
