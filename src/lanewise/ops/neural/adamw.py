"""The AdamW optimiser's step, with its oracle, tolerance and known answers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.graph.functions.fuse import Fused
from lanewise.graph.model.axes import as_integer
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.ir.types import FLOATS
from lanewise.ops.catalog.bounds import ROUNDING, within
from lanewise.ops.catalog.entries import Case
from lanewise.ops.catalog.oracles import Array, common_float, round_once, widen
from lanewise.ops.catalog.registration import register
from lanewise.ops.catalog.row_inputs import moderate
from lanewise.ops.common import checks
from lanewise.ops.common.rowwise import nan_if_infinite
from lanewise.runtime.arrays import library_of
from lanewise.runtime.call.signature import Symbolic

_ID = "lanewise.nn.adamw_step"


def _adamw(
    param: Traced,
    grad: Traced,
    m: Traced,
    v: Traced,
    step: lw.index,  # type: ignore[valid-type]
    lr: Traced,
    beta1: Traced,
    beta2: Traced,
    eps: Traced,
    weight_decay: Traced,
) -> tuple[Traced, Traced, Traced]:
    arrays = {"param": param, "grad": grad, "m": m, "v": v}
    for name, each in arrays.items():
        checks.floats("adamw_step", name, each)
        checks.shaped("adamw_step", name, each, param.shape, f"`param` has shape {param.shape}")
    wide = lw.f64 if any(each.dtype is lw.f64 for each in arrays.values()) else lw.f32
    gradient = grad.astype(wide)
    mean = m.astype(wide) * beta1 + gradient * (1 - beta1)
    square = v.astype(wide) * beta2 + gradient * (1 - beta2) * gradient
    denominator = lw.sqrt(nan_if_infinite(square)) * (1 / lw.sqrt(1 - beta2**step)) + eps
    stepped = param.astype(wide) * (1 - lr * weight_decay) - mean / denominator * (lr / (1 - beta1**step))
    return stepped.astype(param.dtype), mean.astype(m.dtype), square.astype(v.dtype)


_STEP = Fused(_adamw, region=_ID)


def adamw_step(
    param: Any,
    grad: Any,
    m: Any,
    v: Any,
    *,
    step: int,
    lr: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 1e-2,
    backend: str | None = None,
) -> None:
    """One step of `torch.optim.AdamW`, which updates `param` and the moments `m` and `v` in place.

    `step` counts from 1. The four arrays have one shape, and each may have its own float type. It is one kernel, and
    new values of `step` or of the other numbers compile nothing.

    >>> param, m, v = np.ones(2), np.zeros(2), np.zeros(2)
    >>> ops.adamw_step(param, np.array([5.0, -5.0]), m, v, step=1, lr=0.1, weight_decay=0.0)
    >>> param  # A first step moves each by `lr`, against its gradient.
    array([0.9, 1.1])
    """
    for name, array in (("param", param), ("m", m), ("v", v)):
        if library_of(array) is None and not isinstance(array, Symbolic):
            raise ArgumentError(
                f"adamw_step updates `{name}` in place, and it is of type {type(array).__name__}.", "pass an array."
            )
    if not isinstance(step, Symbolic) and (step := as_integer(step, "The step of adamw_step")) < 1:
        raise ArgumentError(f"The step of adamw_step is {step}.", "count the steps from 1.")
    if not isinstance(betas, tuple | list) or len(betas) != 2:
        raise ArgumentError(f"The betas of adamw_step are {betas!r:.60}.", "pass two numbers, such as (0.9, 0.999).")
    numbers = (
        _below("lr", lr, math.inf),
        *(_below(f"betas[{k}]", beta, 1) for k, beta in enumerate(betas)),
        _below("eps", eps, math.inf),
        _below("weight_decay", weight_decay, math.inf),
    )
    _STEP(param, grad, m, v, step, *numbers, out=(param, m, v), backend=backend)


def _below(name: str, value: Any, limit: float) -> Any:
    if isinstance(value, Symbolic) and isinstance(value, Real):  # A fused function's float, which is not known yet.
        return value
    if not isinstance(value, Real) or not 0 <= float(value) < limit:
        raise ArgumentError(
            f"The argument `{name}` of adamw_step is {value!r:.60}.",
            f"pass a Python number that is at least 0 and less than {limit}.",
        )
    return float(value)


def _formula(
    param: Array,
    grad: Array,
    m: Array,
    v: Array,
    *,
    step: int,
    lr: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 1e-2,
) -> tuple[Array, Array, Array]:
    m, v = betas[0] * m + (1 - betas[0]) * grad, betas[1] * v + (1 - betas[1]) * grad**2
    unbiased_m, unbiased_v = m / (1 - betas[0] ** step), v / (1 - betas[1] ** step)
    return param - lr * weight_decay * param - lr * unbiased_m / (np.sqrt(unbiased_v) + eps), m, v


def _oracle(param: Array, grad: Array, m: Array, v: Array, **options: Any) -> tuple[Array, ...]:
    with np.errstate(all="ignore"):
        results = _formula(*map(widen, (param, grad, m, v)), **options)
    return tuple(round_once(new, common_float([old])) for new, old in zip(results, (param, m, v), strict=True))


def _sizes(dtype: Any, param: Array, grad: Array, m: Array, v: Array, **options: Any) -> tuple[Array, ...]:
    """The scale of each result's rounding error. With these signs no terms cancel."""
    return tuple(map(abs, _formula(-abs(param), abs(grad), abs(m), v, **options)))


def _inputs(rng: np.random.Generator) -> Iterator[Case]:
    def state(dtypes: tuple[DType, ...], *shape: int) -> tuple[Array, ...]:
        param, grad, m, v = (moderate(rng, dtype, shape) for dtype in dtypes)
        return param, grad, m, np.array(abs(v))

    options = {"step": 1000, "lr": 0.5, "betas": (0.5, 0.95), "eps": 1e-3, "weight_decay": 0.1}
    for dtype in FLOATS:
        yield Case(state((dtype,) * 4, 9, 113), kwargs={"step": 1})
        yield Case(state((dtype,) * 4, 4099), kwargs=options)
    single = (lw.f32,) * 4
    yield Case(state((lw.f32, lw.bf16, lw.f32, lw.f32), 300), kwargs=options, label="mixed dtypes")
    yield Case(tuple(x[::-1, ::2] for x in state(single, 5, 66)), kwargs=options, label="stepped")
    param, *others = state(single, 40, 40)
    yield Case((param.T, *others), kwargs=options, label="transposed")
    yield from (Case(state(single, *shape), kwargs=options) for shape in ((), (3, 0)))


register(
    _ID,
    adamw_step,
    oracle=_oracle,
    updates=[0, 2, 3],
    # The mean has 3 roundings and the denominator 6. Their quotient is scaled, and then subtracted.
    tolerance=within((3 + 6 + 4) * ROUNDING, _sizes),
    inputs=_inputs,
    cases=[
        Case(
            tuple(np.array([[8, 8, 8], [2, -6, 0], [0, 0, 0], [0, 0, 0]], np.float32)),
            tuple(np.array([[6.75, 7.375, 7], [1, -3, 0], [1, 9, 0]], np.float32)),
            {"step": 1, "lr": 0.5, "betas": (0.5, 0.75), "eps": 2.0, "weight_decay": 0.25},
        )
    ],
    tier="library",
)
