"""NumPy's functions of `x[mask]`. Each is worked out from the full array and the mask, or else refused."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise import ops
from lanewise.graph import primitives
from lanewise.graph.model.axes import axes_of
from lanewise.graph.primitives import views
from lanewise.graph.trace.operands import read
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import bool_
from lanewise.numpy_api import layouts, operations, selections, spellings
from lanewise.numpy_api.functions import Form, entries, registry, values
from lanewise.runtime.call.trees import map_leaves

_EXTREMES: dict[Any, np.ufunc] = {
    **dict.fromkeys((np.max, np.amax, np.nanmax), np.maximum),
    **dict.fromkeys((np.min, np.amin, np.nanmin), np.minimum),
}
_MAPPED_ARGUMENT = {np.interp: 0, np.digitize: 0, np.isin: 0, np.polyval: 1, np.searchsorted: 1, np.real: 0, np.imag: 0}
"""The functions that work element by element on one argument."""


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """One of NumPy's functions, with a selection selections.among its arguments."""
    name, entry = registry.name_of(function), entries().get(function)
    form, first = entry.form if entry else Form.NEW, selections.among((args, kwargs))[0]
    if function is np.select:
        count = len(args[0])
        flat = [*args[0], *args[1], *args[2:]]
        return selections.mapped(
            lambda *xs, **own: np.select(xs[:count], xs[count : 2 * count], *xs[2 * count :], **own), flat, kwargs
        )
    is_map = Form.MAP in form or (isinstance(function, np.ufunc) and function.signature is None)
    if is_map and "shape" not in kwargs and "ndmin" not in kwargs:
        return selections.mapped(lambda *xs, **own: operations.call(function, xs, own), args, kwargs)
    if (k := _MAPPED_ARGUMENT.get(function)) is not None and len(args) > k and args[k] is first:
        return selections.mapped(
            lambda x: operations.call(function, (*args[:k], x, *args[k + 1 :]), kwargs), [first], {}
        )
    if function in (np.dot, np.matmul, np.vdot, np.inner) and len(args) == 2 and not kwargs:
        return _product(function, *args)
    if function is np.allclose:
        return selections.as_python(bool, np.isclose(*args, **kwargs).all())
    if function in (np.sort, np.cumsum) and len(args) == first.ndim == 1 and not kwargs:
        return _in_order(function, first)
    if function is np.take or name.endswith(".at"):
        return registry.call(function, args, kwargs)
    if entry and args and args[0] is first and "out" not in kwargs:
        if Form.REDUCTION in form or function in (np.histogram, np.bincount):
            return _reduced(function, entry.stand_in, args, kwargs)
    raise selections.needs_length(f"`np.{name}`")


def _reduced(function: Any, stand_in: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    source, name = args[0], registry.name_of(function)
    x, mask, first = read(source._full), source._mask, source._axis
    try:
        (_, _), *named = registry.signature_of(stand_in).bind(*args, **kwargs).arguments.items()
    except TypeError as error:
        raise spellings.refusal(f"This call of NumPy's `{name}` cannot be traced: {error}.", selections.FIX) from None
    options, own = dict(named), tuple(range(first, first + mask.value.ndim))
    for key in {"weights", "where"} & options.keys():
        options[key] = mask.aligned(options[key])
    axes, keeps = axes_of(options.pop("axis", None), source.ndim), options.pop("keepdims", False)
    full_axes = tuple(k for axis in axes for k in (own if axis == first else [axis + (len(own) - 1) * (axis > first)]))

    def reduce(of: Any, value: Traced, **more: Any) -> Any:
        return registry.call(of, [value], map_leaves(read, options) | more)

    if first not in axes:
        result = reduce(function, source._harmless(), axis=full_axes, keepdims=keeps)
        kept = selections.Mask(mask.value, mask.after - (0 if keeps else sum(axis > first for axis in axes)))
        return map_leaves(lambda each: selections.Selection(selections.held(each, [source._full]), kept), result)
    where = views.broadcast_to(mask.spread & options.pop("where", True), x.shape)
    if function in (np.histogram, np.bincount):
        if function is np.bincount:
            x, where, options = map_leaves(lambda v: v.reshape(-1) if type(v) is Traced else v, (x, where, options))
        result = reduce(function, x, where=where)
    else:
        if function is np.linalg.norm and (options.get("ord") is None or len(axes) == 1):
            function, options["ord"] = np.linalg.vector_norm, 2 if options.get("ord") is None else options["ord"]
        result = _over_selected(function, reduce, x, where, full_axes, "initial" in options)
        if keeps:
            sizes = [*x.shape[:first], 1, *x.shape[first + len(own) :]]
            rank, shape = x.ndim - len(full_axes), [1 if k in axes else n for k, n in enumerate(sizes)]
            result = map_leaves(lambda v: v.reshape((*v.shape[: v.ndim - rank], *shape)), result)
    return map_leaves(lambda v: operations.new(v, [source._full], layouts.of_unknown, is_numpy=True), result)


def _over_selected(
    function: Any, reduce: Callable[..., Any], x: Traced, where: Traced, axes: tuple[int, ...], has_initial: bool
) -> Any:
    def filled(result: Traced) -> Traced:
        message = f"There is no {registry.name_of(function)} of no elements, and the mask selects none."
        return values.required(result, ops.any(where, axes), message, "test `mask.any()` first, or pass `initial=`.")

    def extreme(of: Any, keepdims: bool = False) -> Any:
        return reduce(of, x, axis=axes, keepdims=keepdims, where=where, initial=values.extreme(x, _EXTREMES[of]))

    if function in _EXTREMES and not has_initial:
        if function in (np.nanmax, np.nanmin) and not values.is_exact(x):
            return filled(reduce(function, values.where(where, x, np.nan), axis=axes))
        return filled(extreme(function))
    if function is np.ptp:
        return filled(extreme(np.max) - extreme(np.min))
    if function is np.count_nonzero:
        return ops.sum((x != 0) & where, axes)
    if function in (np.argmax, np.argmin):
        is_best = where & ((x == extreme(np.max if function is np.argmax else np.min, True)) | values.is_nan(x))
        order = primitives.iota(x.graph, tuple(n if k in axes else 1 for k, n in enumerate(x.shape)))
        return filled(ops.sum(where & (order < ops.argmax(is_best, axes, True)), axes))
    return reduce(function, x, axis=axes, where=where)


def _in_order(function: Any, source: selections.Selection) -> selections.Selection:
    x, mask = source._merged()
    if function is np.cumsum:
        totals = registry.call(np.cumsum, [values.where(mask, x, values.converted(0, x.dtype))], {})
        return selections.Selection(
            selections.held(totals.reshape(source._mask.value.shape), [source._full]), source._mask
        )
    last = True if x.dtype is bool_ else x.dtype.max if values.is_exact(x) else math.nan
    ordered = registry.call(np.sort, [values.where(mask, x, values.converted(last, x.dtype))], {})
    return selections.Selection(
        selections.held(ordered, [source._full]), selections.Mask(values.counted(x, x.size) < ops.sum(mask), 0)
    )


def _product(function: Any, a: Any, b: Any) -> Any:
    left, right = (x.ndim if type(x) is selections.Selection else values.array_of(x).ndim for x in (a, b))
    if left == right == 1:
        product = (np.conjugate(a) if function is np.vdot else a) * b
        return product.sum().astype(product.dtype)
    if function is not np.vdot and type(b) is not selections.Selection and a._mask.after and right in (1, 2):
        return selections.Selection(
            operations.call(function, (selections.held(a._harmless(), [a._full]), b), {}),
            selections.Mask(a._mask.value, a._mask.after + right - 2),
        )
    raise selections.needs_length("This product")
