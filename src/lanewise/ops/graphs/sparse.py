"""Matrices in compressed sparse rows, their checks, and `spmv`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NoReturn

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.graph.functions.routines import TraceableRoutine
from lanewise.ir import DType
from lanewise.ir.numpy_promotion import promoted
from lanewise.ir.types import FLOATS, bool_
from lanewise.ops.catalog.bounds import ROUNDING, within
from lanewise.ops.catalog.entries import Case
from lanewise.ops.catalog.oracles import Array, common_float, round_once, widen
from lanewise.ops.catalog.registration import register
from lanewise.ops.catalog.row_inputs import moderate, with_margin
from lanewise.ops.common import operands
from lanewise.ops.graphs.serial_rows import PRODUCT_TILES
from lanewise.ops.parallel.segments import describe_fault, size_of_sums, skewed_offsets, sums_in_numpy
from lanewise.ops.prefix.segment_sums import sum_segments
from lanewise.runtime.call.workspace import WorkArray, Workspace

CSR_FIX = "pass a CSR matrix: `indptr` rises from 0 and has one more entry than rows, and `indices` are columns."


@dataclass
class Csr:
    """A matrix for the ops' own cases."""

    indptr: Array
    indices: Array
    data: Any
    shape: tuple[int, int]


def _format_of(matrix: Any) -> Any:
    """Other compressed formats have the same attributes, and in JAX only the class's name tells them apart."""
    if hasattr(matrix, "format"):
        return matrix.format
    names = " ".join(kind.__name__ for kind in type(matrix).__mro__)
    words = (word.lower() for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", names))
    return next((word for word in words if word in ("csr", "csc", "bcsc", "ccs", "bsr", "bsc")), "csr")


def fields_of(op: str, csr: Any, *names: str) -> tuple[Any, ...]:
    """These attributes of a matrix, and then its numbers of rows and columns."""
    if missing := [name for name in (*names, "shape") if not hasattr(csr, name)]:
        raise ArgumentError(f"The matrix of {op} is a {type(csr).__name__}, which has no `{missing[0]}`.", CSR_FIX)
    if (layout := _format_of(csr)) != "csr":
        scipy = f"scipy.sparse.{layout}_array((m.data, m.indices, m.indptr), m.shape)"
        through = scipy if layout in ("csc", "bsr") and not hasattr(csr, "tocsr") else ""
        raise ArgumentError(
            f"The matrix of {op} is in the format {layout!r:.60}.", f"convert it with `{through}.tocsr()`."
        )
    shape = csr.shape
    if not isinstance(shape, tuple | list) or [isinstance(n, Integral) and 0 <= int(n) < 2**63 for n in shape] != [
        1,
        1,
    ]:
        raise ArgumentError(f"The matrix of {op} has shape {shape!r:.60}.", "give it two sizes that are not negative.")
    return *(getattr(csr, name) for name in names), *map(int, shape)


def check_structure(work: Workspace, indptr: Any, indices: Any, rows: int) -> WorkArray:
    """Gives `indices` as integers."""
    checked = operands.integers(work, "csr.indices", indices, ndim=1)
    if operands.integers(work, "csr.indptr", indptr, ndim=1).size != rows + 1:
        raise ArgumentError(
            f"The matrix of {work.name} has {rows} rows, but {indptr.size} entries in `indptr`.", CSR_FIX
        )
    return checked


def refuse_contents(
    work: Workspace, faults: WorkArray, indptr: WorkArray, indices: WorkArray, columns: int
) -> NoReturn:
    """Name the fault that a kernel has flagged."""
    offsets = indptr.numpy()
    if offsets[0]:
        fault = f"`indptr[0]` is {offsets[0]}."
    elif faults.numpy()[0]:
        fault = describe_fault("indptr", offsets, indices.size, "indices")
    else:
        found = indices.numpy()
        k = int(np.argmax((found < 0) | (found >= columns)))
        fault = f"`indices[{k}]` is {found[k]}, but there are {columns} columns."
    raise ArgumentError(f"The matrix of {work.name} is malformed: {fault}", CSR_FIX)


@lw.func
def _product(operands: lw.Value, k: lw.Value, column: lw.Value, dtype: lw.Value) -> lw.Value:
    indices, data, x = operands
    index = indices[k]
    return dtype(data[k]) * dtype(lw.load(x, (index, *column), fill=x.dtype(0))), (index < 0) | (index >= len(x))


def _product_type(work: Workspace, a: DType, b: DType) -> DType:
    dtype = promoted(a, b)
    return lw.f32 if dtype is lw.f64 and lw.f64 not in (a, b) and not work.traits.has_float64 else dtype


def multiply_into(
    work: Workspace, indptr: WorkArray, indices: WorkArray, data: WorkArray, x: WorkArray, result: WorkArray
) -> WorkArray:
    """Gives the flags that a malformed matrix sets. No kernel leaves its arrays, whether or not they are read."""
    rest = () if (width := math.prod(x.shape[1:])) == 1 else (width,)
    terms, sums = (indices, data, x.reshape(len(x), *rest)), result.reshape(len(result), *rest)
    return sum_segments(work, _product, terms, data.size, indptr, sums, from_zero=True, serial=PRODUCT_TILES)


def _multiply(
    work: Workspace, indptr: WorkArray, indices: WorkArray, data: WorkArray, rows: int, columns: int, x: WorkArray
) -> WorkArray:
    indices = check_structure(work, indptr, indices, rows)
    data, x = operands.array(work, "csr.data", data, ndim=1), operands.array(work, "x", x, has_axes=True)
    if data.size != indices.size:
        raise ArgumentError(f"The matrix of spmv has {indices.size} indices, but {data.size} values.", CSR_FIX)
    if len(x) != columns:
        raise ArgumentError(
            f"The matrix of spmv has {columns} columns, but `x` has shape {x.shape}.",
            "pass an element, or a row, for each column.",
        )
    result = work.empty((rows, *x.shape[1:]), _product_type(work, data.dtype, x.dtype))
    faults = multiply_into(work, indptr, indices, data, x, result)
    if not work.is_clear(faults):
        refuse_contents(work, faults, indptr, indices, columns)
    return result


_multiply.__name__ = "spmv"
_routine = TraceableRoutine(_multiply)


def spmv(csr: Any, x: Any, *, out: Any = None, backend: str | None = None) -> Any:
    """The product of a sparse matrix and a vector, or a dense matrix, in NumPy's common dtype.

    `csr` has `indptr`, `indices`, `data` and `shape`, as SciPy's and CuPy's CSR matrices do. Columns may repeat and
    come in any order. Entries from `indptr[-1]` on are spare room, and are ignored. Every call checks the matrix as it
    reads it, and waits for that check.

    >>> from types import SimpleNamespace
    >>> csr = SimpleNamespace(indptr=[0, 2, 3], indices=[0, 1, 1], data=[1, 2, 3], shape=(2, 2))  # [[1, 2], [0, 3]]
    >>> ops.spmv(csr, np.array([1, 10]))
    array([21, 30])
    """
    return _routine(*fields_of("spmv", csr, "indptr", "indices", "data"), x, out=out, backend=backend)


def _terms(csr: Csr, x: Array) -> Array:
    return np.asarray((widen(x)[csr.indices].T * widen(csr.data)).T)


def _oracle(csr: Csr, x: Array) -> Array:
    sums = sums_in_numpy(_terms(csr, x), csr.indptr)
    if sums.dtype.kind == "f":
        return round_once(sums, common_float([csr.data, x]))
    return sums.astype(np.result_type(csr.data, x))


def random_matrix(rng: np.random.Generator, dtype: DType, count: int, columns: int | None = None) -> Csr:
    indptr = skewed_offsets(rng, count)
    shape = len(indptr) - 1, columns or len(indptr) - 1
    return Csr(indptr, rng.integers(shape[1], size=count, dtype=np.int32), moderate(rng, dtype, (count,)), shape)


def _inputs(rng: np.random.Generator) -> Iterator[Case]:
    for dtype in (*FLOATS, bool_, lw.i8, lw.i32, lw.u32):
        yield Case((random_matrix(rng, dtype, 300, 50), moderate(rng, dtype, (50,))))
    x = moderate(rng, lw.f32, (90, 20))
    yield Case((random_matrix(rng, lw.f32, 20000, 90), x[::-1, 0]), out=with_margin, label="skewed")
    yield Case((random_matrix(rng, lw.f16, 700, 90), x), label="a dense matrix")
    yield Case((random_matrix(rng, lw.f32, 0, 90), x[:, 0]), label="empty")


_SMALL = Csr(np.int32([0, 3, 3, 4]), np.int32([1, 0, 1, 0]), np.float32([1, 2, 4, 8]), (3, 2))  # type: ignore[arg-type]
register(
    "lanewise.graphs.spmv",
    spmv,
    tier="library",
    oracle=_oracle,
    tolerance=within(2 * ROUNDING, lambda dtype, csr, x: size_of_sums(_terms(csr, x), csr.indptr)),
    inputs=_inputs,
    cases=[Case((_SMALL, np.array([10, 100], np.float32)), np.array([520, 0, 80], np.float32))],
)
