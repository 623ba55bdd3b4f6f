"""Reverse-mode differentiation of a trace: gradients flow back along the origins, as more nodes of the same graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

from lanewise import lang as lw
from lanewise.autodiff import forward
from lanewise.errors import ArgumentError
from lanewise.graph.model.nodes import Origin
from lanewise.graph.trace import primitives, views
from lanewise.graph.trace.primitives import combined, widened
from lanewise.graph.trace.scatter import scatter_add
from lanewise.graph.trace.traced import Traced

_CHEAP = 4
"""The cost of a function whose derivatives share nothing worth sharing."""


class Gradient(NamedTuple):
    value: Traced
    """It has its array's shape, and any float type: it is rounded to the array's only at the very end."""
    is_gated: bool = False
    """Whether a 0 in it may be a branch not taken, which must give 0 whatever it is multiplied by."""


Gradients = dict[int, Gradient]
"""By the number of a result, or of an input."""
Rule = Callable[[Origin, Gradients, Sequence[int]], Gradients]
"""From the gradients of an operation's results to those of its wanted inputs."""


def variable(x: Traced) -> Traced:
    """The same values, told apart from every other use of `x`."""
    return Traced(x.graph, x.node, x.graph.origin("reshape", (x,)))


def gradients_of(variables: Sequence[Traced], seeds: Sequence[tuple[Traced, Traced]]) -> list[Traced | None]:
    """The gradient of each of `variables`, from (result, its gradient) pairs. None is zero."""
    serials = [x.origin.serial for x in variables if x.origin]
    moving = set(serials)

    def moves(x: Traced) -> bool:
        return x.origin is not None and x.origin.serial in moving and x.dtype.is_float and x.size > 0

    origins = _origins_behind([result for result, _ in seeds], max(serials, default=0))
    for origin in origins:
        if any(map(moves, origin.inputs)):
            moving.add(origin.serial)
    pending: dict[int, Gradients] = {}

    def add(x: Traced, gradient: Gradient) -> None:
        if x.origin is not None and moves(x):
            known = pending.setdefault(x.origin.serial, {})
            if (other := known.get(x.item_number)) is not None:
                gradient = Gradient(
                    widened(other.value) + widened(gradient.value), other.is_gated and gradient.is_gated
                )
            known[x.item_number] = gradient

    for result, seed in seeds:
        add(result, Gradient(seed))
    for origin in reversed(origins):
        if given := pending.pop(origin.serial, None):
            graph, wanted = origin.inputs[0].graph, [k for k, x in enumerate(origin.inputs) if moves(x)]
            outer, graph.regions = graph.regions, origin.regions
            try:
                for k, gradient in _RULES[origin.op](origin, given, wanted).items():
                    add(origin.inputs[k], gradient)
            finally:
                graph.regions = outer
    return [pending[serial][0].value if serial in pending else None for serial in serials]


def _origins_behind(results: Iterable[Traced], after: int) -> list[Origin]:
    found: dict[int, Origin] = {}
    pending = list(results)
    while pending:
        origin = pending.pop().origin
        if origin is not None and origin.serial > after and origin.serial not in found:
            found[origin.serial] = origin
            pending += origin.inputs
    return [found[serial] for serial in sorted(found)]


def _positions(x: Traced, axis: int) -> Traced:
    """Each element's index along one axis, with size 1 on the others."""
    return primitives.iota(x.graph, (x.shape[axis],)).reshape([-1 if k == axis else 1 for k in range(x.ndim)])


def _refuse(what: str) -> NoReturn:
    raise ArgumentError(
        f"{what} has no derivative.",
        "give it `lw.stop_gradient(x)`, or write the gradient with `lw.custom_vjp`.",
    )


def _linear(function: Callable[[Traced, Traced, Any], Traced], gates: bool = False) -> Rule:
    """The rule of an operation whose first input has the gradient `function(gradient, that input, attr)`."""
    return lambda origin, given, _: {
        0: Gradient(function(given[0].value, origin.inputs[0], origin.attr), gates or given[0].is_gated)
    }


def _unbroadcast(gradient: Traced, x: Traced, _: None) -> Traced:
    padded = (1,) * (gradient.ndim - x.ndim) + x.shape
    axes = [axis for axis, extent in enumerate(padded) if extent != gradient.shape[axis]]
    return (combined("add", widened(gradient), axes) if axes else gradient).reshape(x.shape)


def _unslice(gradient: Traced, x: Traced, ranges: Sequence[range]) -> Traced:
    is_inside = None
    for axis, kept in enumerate(ranges):
        if kept == range(x.shape[axis]):
            continue
        if kept.step < 0:
            gradient, kept = gradient[(*[slice(None)] * axis, slice(None, None, -1))], kept[::-1]
        if len(kept) == x.shape[axis]:
            continue
        offset = _positions(x, axis) - kept.start
        is_kept = (offset >= 0) & (offset <= kept[-1] - kept.start)
        if len(kept) > 1:
            if kept.step > 1:
                is_kept, offset = is_kept & (offset % kept.step == 0), offset // kept.step
            gradient = primitives.take(gradient, offset, axis)
        is_inside = is_kept if is_inside is None else is_inside & is_kept
    return gradient if is_inside is None else views.broadcast_to(lw.select(is_inside, gradient, 0.0), x.shape)


def _take(origin: Origin, given: Gradients, _: Sequence[int]) -> Gradients:
    (x, indices), axis, gradient = origin.inputs, origin.attr, given[0].value
    if gradient.shape == (*x.shape[:axis], 1, *x.shape[axis + 1 :]):
        return {0: Gradient(lw.select(_positions(x, axis) == indices, gradient, 0.0), True)}
    return {0: Gradient(scatter_add(gradient, indices, axis, x.shape), True)}


def _apply(origin: Origin, given: Gradients, wanted: Sequence[int]) -> Gradients:
    if len(wanted) > 1 and origin.attr.cost <= _CHEAP:
        # Apart, a gradient does not wait for what only another needs, such as a product's for its own factor.
        return {k: each for operand in wanted for k, each in _apply(origin, given, [operand]).items()}
    ordered = [given.get(k) for k in range(len(origin.attr.results))]
    incoming = tuple(each and forward.Incoming(each.value.dtype, each.is_gated) for each in ordered)
    fragment, inputs, operands, are_gated = forward.derivative(origin.attr, tuple(wanted), incoming)
    if not operands:
        return {}
    known = [*origin.inputs, *(each.value for each in ordered if each)]
    values = primitives.apply(fragment, [known[k] for k in inputs])
    return dict(zip(operands, map(Gradient, values, are_gated), strict=True))


def _reduce(origin: Origin, given: Gradients, _: Sequence[int]) -> Gradients:
    (reducer, axes), x = origin.attr, origin.inputs[0]
    if reducer.operation not in ("add", "mul", "minimum", "maximum"):
        _refuse(f"The reduction `ops.{reducer.name}`")
    gradient, is_gated = given[0].value.astype(x.dtype), given[0].is_gated
    if reducer.operation == "add":
        return {0: Gradient(views.broadcast_to(gradient, x.shape), is_gated)}
    if reducer.operation == "mul":
        slope = gradient * _product_of_others(x, axes)
        return {0: Gradient(lw.select((gradient == 0) & lw.isnan(slope), 0.0, slope) if is_gated else slope, is_gated)}
    is_chosen = (x == primitives.reduce(reducer, [x], axes, keepdims=True)[0]) | lw.isnan(x)
    return {0: Gradient(lw.select(is_chosen, gradient / combined("add", is_chosen.astype(x.dtype), axes), 0.0), True)}


def _product_of_others(x: Traced, axes: Sequence[int]) -> Any:
    is_zero = x == 0
    nonzero, zero, count = lw.select(is_zero, 1.0, x), lw.select(is_zero, x, 0.0), is_zero.astype(x.dtype)
    others = combined("add", count, axes) - count
    # A lone other zero stays a function of its element, which makes the second derivative right too.
    zeros = lw.select(others == 0, 1.0, lw.select(others == 1, combined("add", zero, axes) - zero, 0.0))
    return combined("mul", nonzero, axes) / nonzero * zeros


def _custom(origin: Origin, given: Gradients, wanted: Sequence[int]) -> Gradients:
    backward, count = origin.attr
    values = backward(*(given[k].value if k in given else None for k in range(count)))
    is_gated = any(each.is_gated for each in given.values())
    return {k: Gradient(values[k], is_gated) for k in wanted if values[k] is not None}


_RULES: dict[str, Rule] = {
    "broadcast": _linear(_unbroadcast),
    "reshape": _linear(lambda gradient, x, _: gradient.reshape(x.shape)),
    "transpose": _linear(lambda gradient, x, order: gradient.transpose([order.index(k) for k in range(x.ndim)])),
    "slice": _linear(_unslice, gates=True),
    "take": _take,
    "apply": _apply,
    "reduce": _reduce,
    "call": lambda origin, given, wanted: _refuse(f"`{origin.attr}`"),
    "custom": _custom,
}
