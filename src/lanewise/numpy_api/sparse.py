"""`lw.csr`: a sparse matrix that is checked once, so that a product with it neither checks nor waits."""

from __future__ import annotations

import math
import operator
import sys
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from lanewise import ops
from lanewise.backends.interface import HOST
from lanewise.errors import ArgumentError, argument_error_and
from lanewise.graph import primitives
from lanewise.graph.functions.fuse import Fused
from lanewise.graph.primitives import products, scatter
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import as_dtype, i32
from lanewise.lang.captures import Captures
from lanewise.numpy_api.functions import ordering, values
from lanewise.ops.graphs.sparse import CSR_FIX, fields_of, multiply_into
from lanewise.runtime.arrays.adoption import asarray
from lanewise.runtime.call.workspace import WorkArray, Workspace

Rows = tuple[Traced, Traced, Traced]
"""`indptr`, `indices` and `data`."""
_LIMITS = (
    "A sparse matrix has only `@`, `.T` and `.diagonal()` here.",
    "do this to SciPy's matrix beforehand, outside any fused function, or to the product, as in `2 * (a @ x)`.",
)
_CONVERTED: dict[int, tuple[weakref.ref[Any], tuple[Any, ...], Csr]] = {}


def _body(work: Workspace, indptr: WorkArray, indices: WorkArray, data: WorkArray, x: WorkArray) -> WorkArray:
    result = work.empty((indptr.size - 1, *x.shape[1:]), products.result_type(data.dtype, x.dtype))
    multiply_into(work, indptr, indices, data, x, result)
    return result


def _times(rows: Rows, columns: Rows, x: Traced) -> Traced:
    """`columns` are the rows of the transpose, which gives the gradient."""
    shape, dtype = (rows[0].size - 1, *x.shape[1:]), products.result_type(rows[2].dtype, x.dtype)

    def real_product(data: Traced, dense: Traced) -> Traced:
        return primitives.call_routine("sparse product", _body, [*rows[:2], data, dense], [(shape, dtype.part)])[0]

    if rows[2].size and math.prod(shape) and dtype.is_complex:
        result = primitives.complexes.by_products(real_product, rows[2], x, dtype.part)
    elif rows[2].size and math.prod(shape):
        result = real_product(rows[2], x)
    else:
        result = primitives.full(x.graph, shape, 0, dtype)
    adjoint = *columns[:2], values.conjugate(columns[2])
    conjugated = *rows[:2], values.conjugate(rows[2])

    def backward(gradient: Traced) -> tuple[Traced]:
        found = _times(adjoint, conjugated, gradient)
        return (found if x.dtype.is_complex else found.real,)

    return primitives.with_derivative([result], [x], backward)[0]


def sparse_product(rows: Rows, columns: Rows, x: Traced, is_on_right: bool) -> Traced:
    """`x` times the matrix if that `is_on_right`, and otherwise the matrix times `x`."""
    shape = rows[0].size - 1, columns[0].size - 1
    if not isinstance(x, Traced) or x.ndim not in (1, 2) or x.shape[-is_on_right] != shape[not is_on_right]:
        raise ArgumentError(
            f"A sparse matrix of shape {shape} cannot be multiplied by {x!r:.60}.",
            f"pass a dense vector or matrix with {shape[not is_on_right]} {'columns' if is_on_right else 'rows'}.",
        )
    return _times(columns, rows, x.T).T if is_on_right else _times(rows, columns, x)


def sparse_diagonal(rows: Rows, width: int, k: int) -> Traced:
    (indptr, indices, data), first = rows, max(-k, 0)
    length = max(min(indptr.size - 1 - first, width - max(k, 0)), 0)
    row = ordering.searchsorted(indptr, values.counted(data, data.size), "right") - 1
    return scatter.scatter_add(data, values.where(indices == row + k, row - first, -1), 0, (length,)).astype(data.dtype)


_PRODUCT, _DIAGONAL = Fused(sparse_product, region="csr"), Fused(sparse_diagonal, region="csr")


class Csr(dict[str, Any]):
    """What `lw.csr` returns. Its public members are `shape`, `ndim`, `dtype`, `nnz`, `T`, `transpose`, `dot` and
    `diagonal`.

    It is a dict of its arrays, so that a fused function takes them as it takes those of any other container.
    """

    __array_ufunc__ = None  # An array's `@` then gives way to this one's.
    ndim = 2

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """One that stands for SciPy's passes `issparse`, as that does."""
        return getattr(sys.modules["scipy.sparse"], self["kind"]) if "kind" in self else Csr

    @property
    def shape(self) -> tuple[int, int]:
        return self["height"], self["width"]

    @property
    def dtype(self) -> Any:
        return self["rows"][2].dtype

    @property
    def nnz(self) -> int:
        return int(self["rows"][2].shape[0])

    def transpose(self) -> Csr:
        return Csr(self, rows=self["columns"], columns=self["rows"], height=self["width"], width=self["height"])

    T = property(transpose)

    def dot(self, x: Any, *, out: Any = None, backend: str | None = None) -> Any:
        return _PRODUCT(self["rows"], self["columns"], x, False, out=out, backend=backend)

    __matmul__ = dot

    def __rmatmul__(self, x: Any) -> Any:
        return _PRODUCT(self["rows"], self["columns"], x, True)

    def diagonal(self, k: int = 0) -> Any:
        return _DIAGONAL(self["rows"], self["width"], k)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ArgumentError(*_LIMITS)

    def __getattr__(self, name: str) -> NoReturn:
        raise argument_error_and(AttributeError)(*_LIMITS)

    __missing__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __neg__ = _refuse
    __array__ = __setitem__ = __eq__ = __ne__ = __lt__ = __gt__ = __pow__ = __abs__ = copy = _refuse

    def __repr__(self) -> str:
        return f"<lw.csr of shape {self.shape}, with {self.nnz} entries of {as_dtype(self.dtype)}>"


def csr(a: Any, backend: str | None = None) -> Csr:
    """A sparse matrix for `@`, inside fused functions and outside. It is checked and copied once, here.

    `a` is one of SciPy's or CuPy's, in any format, or anything with `indptr`, `indices`, `data` and `shape`. The copy
    is on `a`'s device, or on that of `backend`. Later changes to `a` do not reach it.

    >>> from types import SimpleNamespace
    >>> a = lw.csr(SimpleNamespace(indptr=[0, 2, 3], indices=[0, 1, 1], data=[1, 2, 3], shape=(2, 2)))
    >>> a @ np.array([1, 10]), a.T @ np.array([1, 10])
    (array([21, 30]), array([ 1, 32]))
    """
    if isinstance(a, Csr):
        if backend is None:
            return a
        given, (height, width) = a["rows"], a.shape
    else:
        *given, height, width = fields_of("csr", a.tocsr() if hasattr(a, "tocsr") else a, "indptr", "indices", "data")
    arrays = [asarray(each, None if hasattr(each, "__dlpack__") else "cpu") for each in given]
    indptr, indices, data = _checked([each.numpy() for each in arrays], height, width)
    order, counts = ops.argsort(indices, backend="cpu"), ops.bincount(indices, width, backend="cpu")
    starts = np.concatenate([[0], ops.cumsum(counts, backend="cpu")]).astype(indptr.dtype)
    own_rows = np.repeat(np.arange(height, dtype=indices.dtype), np.diff(indptr))
    rows, columns = (indptr, indices, data), (starts, own_rows[order], data[order])
    device = arrays[2]._view.device
    place = backend or (None if device == HOST else device.kind)

    def placed(host: Any) -> Any:
        moved = None if place is None else asarray(host, place)
        return host if moved is None or moved._view.device == HOST else moved

    is_symmetric = all(x.tobytes() == y.tobytes() for x, y in zip(rows, columns, strict=True))
    kept = tuple(map(placed, rows))
    return Csr(rows=kept, columns=kept if is_symmetric else tuple(map(placed, columns)), height=height, width=width)


def is_scipys(value: Any) -> bool:
    kind = type(value)
    return (
        hasattr(kind, "tocsr")
        and getattr(sys.modules.get("scipy.sparse"), kind.__name__, None) is kind
        and value.ndim == 2
    )


def of_scipy(matrix: Any) -> Csr:
    """The same object for as long as the matrix has the same entries."""
    rows, key, known = matrix.tocsr(), id(matrix), _CONVERTED
    entries = rows.shape, rows.dtype, *(x.tobytes() for x in (rows.indptr, rows.indices, rows.data))
    if (found := known.get(key)) is None or found[1] != entries:
        made = Csr(csr(rows), kind=type(matrix).__name__)
        found = known[key] = weakref.ref(matrix, lambda _: known.pop(key, None)), entries, made
    return found[2]


def adopted(value: Any) -> Any:
    """An argument, with SciPy's matrices converted. A list or a dict must stay the caller's own object."""
    if type(value) is not tuple:
        return of_scipy(value) if is_scipys(value) else value
    items = tuple(map(adopted, value))
    return value if all(map(operator.is_, items, value)) else items


class Entries(Captures):
    """The test that a captured matrix of SciPy's is still the constant that a trace has made of it."""

    def __init__(self, matrix: Any) -> None:
        super().__init__()
        self._matrix, self.converted = weakref.ref(matrix), of_scipy(matrix)

    @property
    def is_empty(self) -> bool:
        return False

    def test(self, bind: Callable[[Any], str]) -> str:
        return f"{bind(self.unchanged)}()"

    def unchanged(self) -> bool:
        return (matrix := self._matrix()) is not None and of_scipy(matrix) is self.converted


def _checked(arrays: list[Any], height: int, width: int) -> tuple[Any, Any, Any]:
    """Copies, without spare room, and with the narrowest indices that serve."""
    indptr, indices, data = arrays
    are_integers = all(x.dtype.kind in "iu" or not x.size for x in (indptr, indices))
    if not are_integers or indptr.shape != (height + 1,) or indices.ndim != 1 or data.shape != indices.shape:
        fault = f"its arrays are {', '.join(f'{x.dtype}{list(x.shape)}' for x in arrays)}, for {height} rows"
    elif indptr[0] or (indptr[1:] < indptr[:-1]).any() or indptr[-1] > indices.size:
        fault = f"`indptr` does not rise from 0 to at most {indices.size}"
    elif (outside := (used := indices[: indptr[-1]])[(used < 0) | (used >= width)]).size:
        fault = f"it has the column {outside[0]}, but there are {width}"
    else:
        dtype = np.int32 if max(height, width, used.size) <= i32.max else np.int64
        return indptr.astype(dtype), used.astype(dtype), data[: used.size].copy()
    raise ArgumentError(f"The matrix of csr is malformed: {fault}.", CSR_FIX)
