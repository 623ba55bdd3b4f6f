"""What one fused kernel computes, apart from how its work is shared out.

A kernel ranges over a domain of `outer` x `columns` x `inner` points. A *row* is the points that differ only
in their column, and a reduction combines a row's values. A formula without reductions has one column.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from lanewise.errors import Site
from lanewise.ir import DType
from lanewise.ir.fragment import Fragment

OUTER, COLUMN, INNER, CHUNK = "outer", "column", "inner", "chunk"
NARROW_SIZES = 1 << 30
"""Up to here a size is passed in 32 bits, which lets the passes prove that index arithmetic fits them too."""


@dataclass(frozen=True, eq=False)
class Reducer:
    """An associative way to combine tuples of numbers."""

    name: str
    combine: Fragment
    """From the left tuple and then the right one."""
    identities: tuple[float, ...]
    commutative: bool = True
    operation: str | None = None
    """The row of the operation table that `combine` is, if it is one."""
    exact: bool = False
    """Whether every order of combination gives the same bits."""


class Slot(NamedTuple):
    """A parameter of the kernel."""

    name: str
    dtype: DType
    ndim: int | None = None
    """None for a scalar."""
    written: bool = False


class Placement(NamedTuple):
    """Where the rows of an array start, in elements, if its last axis is the columns and they are neighbours."""

    start: int
    strides: tuple[int, ...]
    """Of its other axes."""


class Step(NamedTuple):
    """One value. `args` are the positions of earlier steps.

    op         attr       value
    uniform    a slot     the scalar
    size       a slot     the scalar, which is at least 1, as an `index`
    constant   a number
    position   an axis    the point's `OUTER`, `COLUMN` or `INNER` coordinate, or the number of its `CHUNK`
    operation  a name     an operation of the table, or "cast"
    read       a slot     the array's element at the indices `args`, which are in range
    apply      Fragment   its results, a tuple
    reduce     Reducer    `args` combined over the row, or over its chunk of the row: a tuple
    result     k          item k of a tuple
    given      k          what the template itself computes, such as an element of its product k
    """

    op: str
    args: tuple[int, ...] = ()
    dtype: DType | None = None
    attr: Any = None
    regions: tuple[str, ...] = ()


class Write(NamedTuple):
    """A store at each point, or once for each row if no index depends on the column."""

    slot: int
    indices: tuple[int, ...]
    value: int


class Across(NamedTuple):
    """A reduction down the columns of each chunk of rows. Its indices depend on the chunk and column alone."""

    reducer: Reducer
    write: Write


class Formula(NamedTuple):
    name: str
    site: Site
    slots: tuple[Slot, ...]
    steps: tuple[Step, ...]
    writes: tuple[Write, ...]
    across: tuple[Across, ...] = ()


class Domain(NamedTuple):
    outer: int
    columns: int
    inner: int
    chunk: int = 0
    """How many columns make a chunk, or with `Formula.across` how many rows. 0 where there are no chunks."""
