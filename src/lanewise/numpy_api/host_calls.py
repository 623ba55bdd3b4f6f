"""A function of NumPy's or SciPy's that Lanewise lacks, as a step of the plan."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Sequence
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from lanewise.backends.interface import HOST
from lanewise.errors import ArgumentError, Error
from lanewise.graph import primitives
from lanewise.graph.trace.operands import read
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import as_dtype
from lanewise.numpy_api import layouts, operations, spellings
from lanewise.numpy_api.control.numbers import is_traced
from lanewise.numpy_api.control.scopes import Unknown, context
from lanewise.numpy_api.functions import registry
from lanewise.numpy_api.host_arrays import really, unwrapped
from lanewise.numpy_api.spellings import refusal
from lanewise.numpy_api.stand_ins import StandIn
from lanewise.numpy_api.state import purity
from lanewise.runtime.call.trees import CONTAINERS, flatten, leaves, map_leaves, pairs, rebuilt, unflatten

_DECIDED_BY_DATA = frozenset(
    "unique unique_all unique_counts unique_inverse unique_values nonzero flatnonzero argwhere where compress extract "
    "trim_zeros setdiff1d intersect1d union1d setxor1d bincount repeat arange linspace zeros ones empty full roots "
    "delete insert".split()
)
"""The shapes of their results depend on the values of their arguments."""
_SIZES = "take sizes from shapes and from integer arguments. Or make the longest array that you may need, and mask it."


def on_host(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], error: ArgumentError | None
) -> Any:
    """`error` says that it cannot be traced, and is raised where it cannot be called either."""
    name, control = _name_of(function), context()
    error = error or spellings.missing(name.removeprefix("np."))
    args, kwargs = registry.with_keywords(function, args, kwargs)
    if (out := kwargs.pop("out", None)) is not None:
        if "where" in kwargs or (type(out) is tuple and len(out) > 1):
            raise refusal(error.message, error.fix)
        result = read(on_host(function, args, kwargs, error))
        return operations.store(result, out[0] if type(out) is tuple else out, f"`{name}`", is_exact=False)
    # The plan may need the operands again.
    kwargs |= {key: False for key in kwargs if key.startswith("overwrite_")}
    args, kwargs = _opened((args, kwargs))
    given = {path: x for path, x in flatten((args, kwargs), StandIn).items() if is_traced(x)}
    values = [read(x) for x in given.values()]
    if all(x.node.is_scalar for x in values) or function.__name__ in _DECIDED_BY_DATA:
        try:
            known = [control.value_of(x) for x in values]
            result = really(function, *_closed(unflatten((args, kwargs), given, known)))
            for x in () if all(map(_is_discrete, leaves(result))) else values:
                control.taken(x, f"`{name}`")
            return result
        except Unknown:
            if function.__name__ in _DECIDED_BY_DATA:
                fix = _SIZES if error.fix == spellings.USE_OURS else error.fix
                raise refusal(f"`{name}` cannot be traced here: computed values decide its shape.", fix) from None
    arguments = control.tracing.arguments
    # CuPy's arrays take NumPy's functions to CuPy's own, as they do in the plain function.
    if arguments.device != HOST and not any(type(x).__module__ == "cupy" for _, x in arguments.arrays.values()):
        raise refusal(f"{error.message} NumPy itself can run it only on the host's arrays.", error.fix)
    template = map_leaves(
        lambda x: _read_only(np.array(unwrapped(x)), False) if isinstance(x, StandIn | np.ndarray) else x,
        unflatten((args, kwargs), given, [None] * len(given)),
    )
    paths, are_scalars = list(given), [not hasattr(x, "_cell") for x in given.values()]
    # As in most calls, the traced values are the first arguments, and the others cannot change.
    is_flat = paths == [(0, k) for k in range(len(paths))] and purity.is_plain((*template[0], *template[1].values()))

    def call(*operands: Any) -> Any:
        arrays = [
            x if isinstance(x, int | float | complex | np.generic) else _read_only(x, is_scalar)
            for x, is_scalar in zip(operands, are_scalars, strict=True)
        ]
        if is_flat:
            return function(*arrays, *template[0][len(arrays) :], **template[1])
        positional, keywords = _closed(unflatten(template, paths, arrays))
        return function(*positional, **keywords)

    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            try:
                sample = call(*map(_sample, values))
            except Exception:  # Integers may be indices.
                sample = call(*(_sample(x, has_zeros=True) for x in values))
        types = [(np.shape(x), as_dtype(np.asarray(x).dtype)) for x in leaves(sample)]
    except Exception as failure:
        said = failure.message if isinstance(failure, Error) else failure
        raise refusal(
            f"{error.message} Nor does it give arrays for samples of these shapes: {said}", error.fix
        ) from failure

    def checked(*operands: Any) -> list[Any]:
        made = call(*operands)
        results = [
            x if hasattr(x, "__dlpack__") else np.asarray(x)
            for x in ([made] if type(made) is np.ndarray else leaves(made))
        ]
        for result, (shape, dtype) in zip(results, types, strict=True):
            if result.shape != shape or (result.dtype != dtype.numpy and not np.can_cast(result.dtype, dtype.numpy)):
                raise ArgumentError(
                    f"`{name}` gave {result.dtype}{list(result.shape)}, where samples had given {dtype}{list(shape)}.",
                    "call it outside the fused function. If a result may be complex, pass complex arguments.",
                )
        return results

    results = primitives.call_host(name, checked, values, types)
    operands = list(given.values())
    made = [
        operations.new(x, operands, layouts.of_result, not isinstance(model, np.ndarray))
        for x, model in zip(results, leaves(sample), strict=True)
    ]
    for each in made:
        _note_sharing(each, sample, operands)
    return unflatten(sample, flatten(sample), made)


def vectorized(function: np.vectorize, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    def vectorize(inner: Any, /, *args: Any, **kwargs: Any) -> Any:
        made = copy.copy(function)
        vars(made).update(pyfunc=inner, _ufunc={})
        return made(*args, **kwargs)

    vectorize.__module__ = "numpy"
    return on_host(vectorize, (function.pyfunc, *args), kwargs, None)


class _Callback(NamedTuple):
    """A user's function among the arguments. It runs after the trace, when its variables may have changed."""

    function: Any
    variables: tuple[Any, ...]


def _opened(tree: Any, outer: tuple[Any, ...] = ()) -> Any:
    """The variables that functions capture become leaves, so they are kept or traced as arguments are."""

    def opened(x: Any) -> Any:
        if type(x) is not FunctionType or not x.__closure__ or purity.is_library_code(x) or x in outer:
            return x
        try:
            variables = tuple(cell.cell_contents for cell in x.__closure__)
        except ValueError:  # One has no value yet.
            return x
        return _Callback(x, _opened(variables, (*outer, x)))

    return map_leaves(opened, tree)


def _closed(tree: Any) -> Any:
    if type(tree) is not _Callback:
        return rebuilt(tree, [_closed(item) for _, item in pairs(tree)]) if isinstance(tree, CONTAINERS) else tree
    old, cells = tree.function, tuple(map(CellType, _closed(tree.variables)))
    made = FunctionType(old.__code__, old.__globals__, old.__name__, old.__defaults__, cells)
    made.__kwdefaults__ = old.__kwdefaults__
    return made


def _note_sharing(result: Any, sample: Any, operands: Sequence[Any]) -> None:
    if hasattr(result, "_cell") and any(isinstance(x, np.ndarray) and not x.flags.writeable for x in leaves(sample)):
        result._cell.may_be(*(x._cell for x in operands if hasattr(x, "_cell")))


def _is_discrete(x: Any) -> bool:
    """Whether it could have no gradient, as the answer of `np.isscalar` has none."""
    kind = getattr(getattr(x, "dtype", None), "kind", None)
    return isinstance(x, int | str | np.dtype | None) or kind in ("b", "i", "u")


def _name_of(function: Callable[..., Any]) -> str:
    if isinstance(getattr(function, "__self__", function), np.ufunc):
        return spellings.in_full(registry.name_of(function))
    module = str(getattr(function, "__module__", None) or "numpy").split("._")[0]
    return f"{module.replace('numpy', 'np')}.{function.__name__}"


def _read_only(array: Any, is_scalar: bool) -> Any:
    if type(array).__module__ == "cupy":
        return array
    view = np.asarray(array.detach() if hasattr(array, "detach") else array).view()
    view.flags.writeable = False
    return view[()] if is_scalar else view


def _sample(like: Traced, has_zeros: bool = False) -> Any:
    """Values that most functions accept: positive and rising, and for a matrix, symmetric and far from singular."""
    dtype = like.dtype.concrete.numpy
    if has_zeros and not (like.dtype.is_inexact or like.node.is_scalar):
        values = np.zeros(like.shape, dtype)
    elif like.ndim > 1:
        weight = like.shape[-1] if like.dtype.is_inexact else 1
        values = np.eye(like.shape[-2], like.shape[-1]) * weight + np.full(like.shape, 0.5)
        values = (values >= 1 if dtype.kind == "b" else values).astype(dtype)
    elif not like.dtype.is_inexact:
        values = (np.arange(like.size) % 100 + (dtype.kind != "b")).reshape(like.shape).astype(dtype)
    else:
        values = np.linspace(0.25, 0.75, like.size).reshape(like.shape).astype(dtype)
    return values.item() if like.is_weak else values
