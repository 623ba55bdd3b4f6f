"""Products of vectors, matrices and tensors, and norms."""

from __future__ import annotations

import functools
import math
import re
import string
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from lanewise import ops
from lanewise.errors import ArgumentError
from lanewise.graph.model.axes import as_integer, axes_of, axis_of
from lanewise.graph.primitives import views
from lanewise.graph.primitives.views import lying_along
from lanewise.graph.trace import autocast
from lanewise.graph.trace.operands import read
from lanewise.graph.trace.traced import Traced
from lanewise.numpy_api import array as handles
from lanewise.numpy_api import layouts, operations
from lanewise.numpy_api.functions import reductions, values
from lanewise.numpy_api.functions.contractions import Term, contract
from lanewise.numpy_api.functions.registry import Family, Form
from lanewise.numpy_api.functions.values import array_of, conjugate, with_axes
from lanewise.numpy_api.spellings import Unsupported, sparse_error

stands_for = Family("Products and norms")


@stands_for(np.matmul, np.linalg.matmul)
def _matmul(x1: Any, x2: Any) -> Any:
    if hasattr(x1, "tocsr") or hasattr(x2, "tocsr"):
        raise sparse_error()
    are_vectors = all(type(x) is Traced and x.ndim == 1 and x.dtype.is_inexact for x in (x1, x2))
    # As a sum, it shares a kernel with the steps before it.
    return _dot(x1, x2) if are_vectors and x1.shape == x2.shape else ops.matmul(x1, x2)


@stands_for(np.tensordot, np.linalg.tensordot, form=Form.ARRAY)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Traced:
    x, y = array_of(a), array_of(b)
    given = axes if isinstance(axes, tuple | list) else (list(range(-axes, 0)), list(range(axes)))
    left, right = axes_of(given[0], x.ndim), axes_of(given[1], y.ndim)
    if [x.shape[k] for k in left] != [y.shape[k] for k in right]:
        raise ArgumentError(
            f"The axes {left} of shape {x.shape} cannot be multiplied by the axes {right} of shape {y.shape}.",
            "make their sizes equal.",
        )
    labels = tuple(left[right.index(k)] if k in right else x.ndim + k for k in range(y.ndim))
    output = [k for k in (*range(x.ndim), *labels) if k not in left]
    return contract([Term(x, tuple(range(x.ndim))), Term(y, labels)], output)


@stands_for(np.dot)
def _dot(a: Any, b: Any) -> Traced:
    x, y = array_of(a), array_of(b)
    return _tensordot(x, y, (-1, -min(y.ndim, 2))) if x.ndim and y.ndim else x * y


@stands_for(np.inner)
def _inner(a: Any, b: Any) -> Traced:
    x, y = array_of(a), array_of(b)
    return _tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else x * y


stands_for(np.vdot)(lambda a, b: _dot(conjugate(array_of(a)).reshape(-1), array_of(b).reshape(-1)))
stands_for(np.linalg.outer)(
    lambda x1, x2: (
        with_axes(array_of(x1), "linalg.outer", 1, 1)[:, None] * with_axes(array_of(x2), "linalg.outer", 1, 1)
    )
)
stands_for(np.outer)(lambda a, b: array_of(a).reshape(-1)[:, None] * array_of(b).reshape(-1))
stands_for("matvec")(lambda x1, x2: _matmul(with_axes(array_of(x1), "matvec", 2), array_of(x2)[..., None])[..., 0])
stands_for("vecmat")(
    lambda x1, x2: _matmul(conjugate(array_of(x1))[..., None, :], with_axes(array_of(x2), "vecmat", 2))[..., 0, :]
)


@stands_for(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, *, axis: Any = -1) -> Traced:
    x, y = (values.moved(each, [axis_of(axis, each.ndim)], [each.ndim - 1]) for each in map(array_of, (x1, x2)))
    if x.shape[-1] != y.shape[-1]:
        raise ArgumentError(f"The vectors have {x.shape[-1]} and {y.shape[-1]} elements.", "make those equal.")
    terms = [Term(each, tuple(range(-each.ndim, 0))) for each in (conjugate(x), y)]
    return contract(terms, range(-max(x.ndim, y.ndim), -1))


@stands_for(np.kron)
def _kron(a: Any, b: Any) -> Traced:
    x, y = array_of(a), array_of(b)
    x, y = x[(None,) * (y.ndim - x.ndim)], y[(None,) * (x.ndim - y.ndim)]
    blocks = x[(slice(None), None) * x.ndim] * y[(None, slice(None)) * y.ndim]
    return blocks.reshape([m * n for m, n in zip(x.shape, y.shape, strict=True)])


@stands_for(np.cross, np.linalg.cross, form=Form.ARRAY)
def _cross(a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> Traced:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    x, y = values.promoted([array_of(a), array_of(b)])
    x, y = (values.moved(each, [axis_of(k, each.ndim)], [0]) for each, k in ((x, axisa), (y, axisb)))
    if not {len(x), len(y)} <= {2, 3}:
        raise ArgumentError(f"`np.cross` was given vectors of {len(x)} and {len(y)} elements.", "pass 3 of each.")

    def minor(i: int, j: int) -> Traced:
        if max(i, j) < min(len(x), len(y)):
            return x[i] * y[j] - x[j] * y[i]
        return x[i] * y[j] if i < len(x) and j < len(y) else -(x[j] * y[i])

    return minor(0, 1) if len(x) == len(y) == 2 else values.stacked([minor(1, 2), minor(2, 0), minor(0, 1)], axisc)


@stands_for(np.linalg.matrix_power, form=Form.HANDLES)
def _matrix_power(a: Any, n: Any) -> Any:
    x, exponent = with_axes(array_of(a), "linalg.matrix_power", 2), as_integer(n, "The exponent")
    if x.shape[-1] != x.shape[-2]:
        raise ArgumentError(f"A matrix of shape {x.shape} has no powers.", "pass a square one.")
    if exponent < 0:
        raise Unsupported("A negative power of a matrix cannot be traced.", "invert it first.")
    if exponent == 1:
        return operations.as_array(a)
    places = values.counted(x, x.shape[-1])
    result = views.broadcast_to((places[:, None] == places).astype(x.dtype), x.shape)
    for k, digit in enumerate(f"{exponent:b}" if exponent else ""):
        result = ops.matmul(result, result) if k else x
        result = ops.matmul(result, x) if k and digit == "1" else result
    return operations.new(result, [a], layouts.of_product, is_numpy=True)


@stands_for(np.linalg.multi_dot)
def _multi_dot(arrays: Any) -> Traced:
    matrices = [with_axes(array_of(arrays[k]), "linalg.multi_dot", 1, 2) for k in range(len(arrays))]
    if matrices[-1].ndim == 1:  # Each product is then a vector.
        return functools.reduce(lambda right, left: _dot(left, right), matrices[::-1])
    return functools.reduce(_dot, matrices)


def _spelled(sublist: Sequence[Any]) -> str:
    letters = string.ascii_uppercase + string.ascii_lowercase
    return "".join("..." if each is ... else letters[each] for each in sublist)


def _labels(text: str, ndim: int | None, spare: int = 0) -> tuple[Hashable, ...]:
    """The axes of `...` are counted from the last, as they broadcast."""
    before, dots, after = text.partition("...")
    count = spare if ndim is None else ndim - len(before + after)
    if not re.fullmatch("[A-Za-z]*", before + after) or count < 0 or (count and not dots):
        raise ArgumentError(
            f"The subscripts {text!r} do not fit their array.", "give each axis a letter, or use `...`."
        )
    return *before, *range(-count, 0), *after


def _parsed(arguments: Sequence[Any]) -> tuple[Sequence[Any], list[tuple[Hashable, ...]], tuple[Hashable, ...]]:
    if isinstance(arguments[0], str):
        text, operands = arguments[0].replace(" ", ""), arguments[1:]
    else:
        operands = arguments[:-1:2]
        text = ",".join(map(_spelled, arguments[1::2])) + (f"->{_spelled(arguments[-1])}" if len(arguments) % 2 else "")
    inputs, arrow, result = text.partition("->")
    if inputs.count(",") + 1 != len(operands):
        raise ArgumentError(f"The subscripts {text!r} are not for {len(operands)} arrays.", "give each array its own.")
    labels = [_labels(own, array_of(x).ndim) for own, x in zip(inputs.split(","), operands, strict=True)]
    counts = Counter(label for own in labels for label in own)
    single = "".join(sorted(label for label, count in counts.items() if isinstance(label, str) and count == 1))
    output = _labels(result if arrow else f"...{single}", None, sum(isinstance(label, int) for label in counts))
    if len(set(output)) < len(output) or not counts.keys() >= set(output):
        raise ArgumentError(
            f"The result's subscripts in {text!r} are wrong.", "use each of the operands' once at most."
        )
    return operands, labels, output


@stands_for(np.einsum, form=Form.HANDLES)
def _einsum(*arguments: Any, dtype: Any = None, optimize: Any = False) -> Any:
    operands, labels, output = _parsed(arguments)
    if any(count > 1 and label not in output for label, count in Counter(x for own in labels for x in {*own}).items()):
        operands = autocast.operands("matmul", operands)

    def result(*arrays: Any) -> Traced:
        terms = [Term(values.in_dtype(array_of(x), dtype), own) for x, own in zip(arrays, labels, strict=True)]
        return contract(terms, output)

    if len(operands) == 1 and output and set(output) == set(labels[0]) and dtype is None:  # NumPy gives a view.
        source: handles.TracedArray = operations.as_array(operands[0])
        if len(output) == source.ndim:
            return operations.call(np.transpose, (source, [labels[0].index(each) for each in output]), {})
        shape = result(source).shape
        places = [lying_along(values.counted(read(source), n), k, len(shape)) for k, n in enumerate(shape)]
        return source._derived(result, tuple(places[output.index(each)] for each in labels[0]))
    return operations.new(result(*operands), operands, layouts.of_unknown, is_numpy=True)


def _root(total: Traced, power: Any) -> Traced:
    """As in PyTorch, a norm of 0 has a slope of 0."""
    return values.where(total == 0, total ** (1 / power) if power < 0 else 0, total ** (1 / power))


@stands_for(np.linalg.vector_norm, form=Form.REDUCTION)
def _vector_norm(x: Any, *, axis: Any = None, keepdims: Any = False, ord: Any = 2, where: Any = True) -> Traced:
    if isinstance(ord, str | Traced):
        raise Unsupported(f"A vector's norm of order {ord!r} cannot be traced.", "pass a Python number.")
    value = values.inexact(array_of(x))
    size, options = abs(value), {"axis": axis, "keepdims": keepdims, "where": where}
    if ord == math.inf:
        return reductions.max_of(size, initial=0, **options)  # type: ignore[no-any-return]
    if ord == -math.inf:
        return reductions.min_of(size, initial=None if where is True else ord * -1, **options)  # type: ignore[no-any-return]
    if ord in (0, 1):
        return reductions.sum_of(size if ord else size != 0, **options).astype(size.dtype)  # type: ignore[no-any-return]
    base = value if ord == 2 and value.dtype.is_float else size
    return _root(reductions.sum_of(base * base if ord == 2 else base ** float(ord), **options), float(ord))


@stands_for(np.linalg.norm, form=Form.REDUCTION)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False, *, where: Any = True) -> Traced:
    value = values.inexact(array_of(x))
    axes = axes_of(axis, value.ndim)
    if (ord is None and (axis is None or len(axes) < 3)) or (len(axes) == 2 and ord in ("fro", "f")):
        return _vector_norm(value, axis=axes, keepdims=keepdims, where=where)
    if len(axes) == 1:
        return _vector_norm(value, axis=axes, keepdims=keepdims, ord=ord, where=where)
    if len(axes) != 2 or ord not in (1, -1, math.inf, -math.inf) or where is not True:
        raise Unsupported(
            f"The norm of order {ord!r} over {len(axes)} axes cannot be traced.",
            "for a matrix, use 'fro', 1, -1, inf or -inf.",
        )
    summed, other = axes if abs(ord) == 1 else axes[::-1]
    sums = ops.sum(abs(value), summed, True)
    result = reductions.max_of(sums, other, keepdims=True, initial=0) if ord > 0 else ops.min(sums, other, True)
    return result if keepdims else result.squeeze(axes)  # type: ignore[no-any-return]


stands_for(np.linalg.matrix_norm)(lambda x, *, keepdims=False, ord="fro": _norm(x, ord, (-2, -1), keepdims))
