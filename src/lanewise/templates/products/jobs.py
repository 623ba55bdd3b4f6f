"""What a product's kernel is asked to do, and its launch.

A kernel is called as `kernel(products, outs, order, shape)`. `products` has a `Factor` for each operand of one or two
products, and an operand that they share is one array. `outs` has a virtual array for each, with the axes `AXES`.
Writing an element of the last one runs the epilogue, so all must be written in turn, with the same index variables.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from lanewise.backends.interface import Grid
from lanewise.ir import Buffer, DType
from lanewise.ir.nodes import NOWHERE, MathMode
from lanewise.ir.types import index
from lanewise.lang.function import Func
from lanewise.lang.values import ArrayValue
from lanewise.runtime.call.recorder import Recorder
from lanewise.runtime.call.workspace import WorkArray
from lanewise.runtime.collector import collector_paused
from lanewise.runtime.kernels.lints import warn_of_implicit_f64
from lanewise.runtime.kernels.specialization import Specialization
from lanewise.runtime.plan.steps import Operand, Region
from lanewise.templates.formula import COLUMN, INNER, NARROW_SIZES, OUTER, Domain, Formula, Slot, Step, Write
from lanewise.templates.products.coded import Coded, Coding, Decoded
from lanewise.templates.splicing import Splicer

AXES = (OUTER, COLUMN, INNER)
"""The flat batch, the rows and the columns of a product."""


class Product(NamedTuple):
    """Arrays of shapes (*batch, M, K) and (*batch, K, N), with at least one batch axis. No size is 0."""

    a: WorkArray
    b: WorkArray


class Epilogue(NamedTuple):
    """What becomes of the products' elements. Product k is the formula's `given` step whose attr is k."""

    formula: Formula
    operands: Sequence[Operand]
    """One for each slot."""
    domain: Domain


class Order(NamedTuple):
    """How an element's terms are added up. None of it may depend on the number of rows."""

    dtype: DType
    """Of the sums."""
    span: int
    """This many terms are added in turn from zero, and then join the total, so that few round at the total's size."""
    chunk: int = 0
    """Unless it is 0, each run of this many terms is an item of the flat batch, and the chunks count fastest."""
    math: MathMode = "accurate"
    ways: int = 1
    """A span's terms are dealt out to this many sums, which join the total one after another. For a CPU's kernels."""


class Job(NamedTuple):
    products: Sequence[Product]
    """They have the same shapes and dtypes, and any strides."""
    epilogue: Epilogue
    order: Order

    @property
    def depth(self) -> int:
        return self.products[0].a.shape[-1]

    def tiles(self, height: int, width: int) -> Grid:
        """How many tiles of this size cover the columns, the rows and the batch."""
        batch, rows, columns, _ = self.epilogue.domain
        return -(-columns // width), -(-rows // height), batch


class Factor(NamedTuple):
    """An operand in a kernel. If either of its last two axes has a stride of 1, that one is last."""

    array: Any
    along_k: bool
    """Whether it comes as (*batch, rows or columns, k). Otherwise k is its last axis but one."""


class Template(NamedTuple):
    kernel: Func
    workgroup_size: Grid
    description: str
    shape: Hashable = None
    """The kernel's own compile-time choices."""
    math: MathMode = "accurate"
    """That of the kernel's own code. Each step of the epilogue keeps its own."""


class _Parameter(NamedTuple):
    number: int
    """Among the distinct operands."""
    dtype: DType
    ndim: int


class _Factor(NamedTuple):
    parameters: tuple[_Parameter, ...]
    """The array, or else its codes and scales."""
    coding: Coding | None
    along_k: bool


def stored_in(work: Recorder, arrays: Sequence[WorkArray]) -> Epilogue:
    """The epilogue that only stores each product, in an array of shape (flat batch, M, N)."""
    slots = tuple(Slot(f"sums{k}", x.dtype, len(AXES), written=True) for k, x in enumerate(arrays))
    positions = [Step("position", dtype=index, attr=axis) for axis in AXES]
    givens = [Step("given", dtype=x.dtype, attr=k) for k, x in enumerate(arrays)]
    writes = tuple(Write(k, tuple(range(len(AXES))), len(AXES) + k) for k in range(len(arrays)))
    formula = Formula("partial_sums", NOWHERE, slots, (*positions, *givens), writes)
    return Epilogue(formula, [work.region(x._view) for x in arrays], Domain(*arrays[0].shape))


def is_turned(x: WorkArray) -> bool:
    """Whether its neighbours in memory lie down its columns."""
    return x.strides[-2] == 1 and x.strides[-1] != 1


def launch(work: Recorder, job: Job, template: Template, groups: Grid, **sizes: int) -> None:
    """The kernel can ask `size` for "depth", which is K, and for any of `sizes`."""
    launch_on(work, factors_of(job), job.epilogue, job.order, template, groups, depth=job.depth, **sizes)


def factors_of(job: Job) -> list[list[tuple[WorkArray, bool]]]:
    def factor(x: WorkArray, is_left: bool) -> tuple[WorkArray, bool]:
        if isinstance(x, Coded):
            return x, x.coding.along_k
        return turned(x) if is_turned(x) else x, is_turned(x) != is_left

    return [[factor(a, True), factor(b, False)] for a, b in job.products]


def launch_on(
    work: Recorder,
    factors: Sequence[Sequence[tuple[WorkArray, bool]]],
    epilogue: Epilogue,
    order: Order,
    template: Template,
    groups: Grid,
    **sizes: int,
) -> None:
    """`launch`, for any arrays. Each comes with its `along_k`."""
    regions: dict[Region, int] = {}

    def parameter(x: WorkArray) -> _Parameter:
        return _Parameter(regions.setdefault(work.region(x._view), len(regions)), x.dtype, x.ndim)

    def factor(x: WorkArray, along_k: bool) -> _Factor:
        arrays, coding = ((x.codes, x.scales), x.coding) if isinstance(x, Coded) else ((x,), None)
        return _Factor(tuple(map(parameter, arrays)), coding, along_k)

    parameters = tuple(tuple(factor(*each) for each in product) for product in factors)
    sizes |= epilogue.domain._asdict()
    wide = max(sizes.values()) > NARROW_SIZES
    specialization, names = _specialize(epilogue.formula, parameters, order, template, wide)
    x, y, z = (count * size for count, size in zip(groups, template.workgroup_size, strict=True))
    operands = [*epilogue.operands, *regions, *(sizes[name] for name in names)]
    work.add(specialization, operands, (x, y, z), template.description)


def turned(x: WorkArray) -> WorkArray:
    return x.transpose(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)


@functools.lru_cache(maxsize=1024)
def _specialize(
    formula: Formula, parameters: tuple[tuple[_Factor, ...], ...], order: Order, template: Template, wide: bool
) -> tuple[Specialization, tuple[str, ...]]:
    with collector_paused():
        splicer = Splicer(formula, template.workgroup_size, wide)
        splicer.math, arrays = template.math, dict[int, ArrayValue]()
        for number, dtype, ndim in (each for product in parameters for x in product for each in x.parameters):
            if number not in arrays:
                buffer = Buffer(splicer.unused_name(f"factor{number}"), dtype, ndim, "read", site=formula.site)
                splicer.params.append(buffer)
                arrays[number] = ArrayValue(buffer)

        def factor(x: _Factor) -> Factor:
            first, *others = (arrays[each.number] for each in x.parameters)
            return Factor(Decoded(first, others[0], x.coding) if x.coding else first, x.along_k)

        products = tuple(tuple(map(factor, product)) for product in parameters)
        *others, last = (k for _, k in sorted((s.attr, k) for k, s in enumerate(formula.steps) if s.op == "given"))
        outs = (*(splicer.array(k, AXES) for k in others), splicer.array(last, AXES, formula.writes))
        built = splicer.compile(template.kernel, products, outs, order, template.shape)
        specialization = Specialization(built.program, bounds="proven")
    warn_of_implicit_f64(specialization.program)
    return specialization, built.sizes
