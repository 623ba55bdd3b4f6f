"""The kernel code that the products' kernels share."""

from __future__ import annotations

from typing import Any

from lanewise import lang as lw
from lanewise.templates.batches import leading
from lanewise.templates.splicing import size


@lw.func
def share_of(products: Any, number: Any, order: Any) -> Any:
    """For an item of the flat batch: the operands' batch indices, and where its terms start and stop."""
    array, depth = products[0][0].array, size("depth")
    if not order.chunk:
        return leading(array, number, 2), 0, depth
    item, chunk = divmod(number, (depth + order.chunk - 1) // order.chunk)
    return leading(array, item, 2), chunk * order.chunk, min((chunk + 1) * order.chunk, depth)


@lw.func
def count_of(length: Any, each: Any) -> Any:
    """How many parts cover a length. The passes find a quotient's range only if they know its sign."""
    return (max(length, 0) + each - 1) // each


@lw.func
def place(x: Any, batch: Any, at: Any, k: Any) -> Any:
    """The indices of term `k` of a factor's row or column `at`."""
    return (*batch, at, k) if x.along_k else (*batch, k, at)


@lw.func
def element(x: Any, batch: Any, at: Any, k: Any, dtype: Any) -> Any:
    return dtype(x.array[place(x, batch, at, k)])


@lw.func
def padding(x: Any, is_left: Any) -> Any:
    """What lies outside a factor. Past the end of k the terms are then -0, which changes no sum."""
    return x.array.dtype(-0.0 if is_left and x.array.dtype.is_float else 0)


@lw.func
def padded(x: Any, batch: Any, at: Any, k: Any, dtype: Any, is_left: Any = False) -> Any:
    return dtype(lw.load(x.array, place(x, batch, at, k), fill=padding(x, is_left)))


@lw.func
def add_product(a: Any, b: Any, total: Any, dtype: Any) -> Any:
    return lw.fma(a, b, total) if dtype.is_float else a * b + total


@lw.func
def finish(outs: Any, number: Any, row: Any, column: Any, totals: Any) -> None:
    """Round an element of each product, and run the epilogue on them."""
    for out, total in zip(outs, totals, strict=True):
        out[number, row, column] = out.dtype(total)
