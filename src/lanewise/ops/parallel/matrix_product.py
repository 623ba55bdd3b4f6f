"""matmul: NumPy's rules, the choice of a kernel, the gradient, and the oracle."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise.backends.interface import Traits
from lanewise.errors import ArgumentError
from lanewise.graph.primitives import widened
from lanewise.graph.trace.traced import Traced
from lanewise.ir import SUBGROUP_SIZE, DType
from lanewise.ir.types import FLOATS, as_dtype, bf16, bool_, f16, f32, i8, i32, u64
from lanewise.ops.catalog.bounds import within
from lanewise.ops.catalog.definition import routine_op
from lanewise.ops.catalog.entries import Case, known
from lanewise.ops.catalog.oracles import Array, common_float, dtype_of, round_once, widen
from lanewise.ops.catalog.row_inputs import moderate, with_margin
from lanewise.ops.common.rowwise import total
from lanewise.ops.parallel import matmul_kernels as kernels
from lanewise.ops.parallel import matmul_thin as thin
from lanewise.runtime.call.workspace import WorkArray, Workspace

_FEWEST_TILED = 256
"""The elements of one product below which most of a tile would be padding."""
_LARGE_TILE, _SMALL_TILE = (128, 8), (64, 16)
"""A side and a depth."""
_BLOCK_ROWS, _BLOCK_PANELS, _BLOCK_DEPTH_BYTES, _LONGEST_STRIP = 384, 8, 512, 12
_BLOCKS_PER_CORE = 4
_DOT_WAYS = 2
_SPAN, _LONGEST_SINGLE_SPAN = 256, 4096
_CHUNKED_ROWS = kernels.CHUNK // 2
"""The partial results for this many rows have half as many elements as `b`."""
_STRIP_DEPTH, _STRIP_BYTES = 256, 48 << 10


def _result_type(a: DType, b: DType) -> DType:
    """NumPy's, where bf16 promotes as f16 does."""
    stand_in = {bf16: f32 if f16 in (a, b) else f16}
    result = as_dtype(np.promote_types(stand_in.get(a, a).numpy, stand_in.get(b, b).numpy))
    return bf16 if result is f16 and bf16 in (a, b) else result


def _as_matrices(a: Any, b: Any) -> tuple[Any, Any]:
    return a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b


def _turned(x: Any) -> Any:
    return x.transpose(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)


def _batch_shape(a: Any, b: Any) -> tuple[int, ...]:
    for name, x in (("a", a), ("b", b)):
        if not isinstance(x, WorkArray) or not x.ndim:
            found = "has no axes" if isinstance(x, WorkArray) else f"is {x!r:.60}, which is not an array"
            raise ArgumentError(f"The argument `{name}` of matmul {found}.", "pass a vector or a matrix, or use `*`.")
    problem = f"matmul cannot multiply shapes {a.shape} and {b.shape}"
    if a.shape[-1] != (depth := b.shape[-min(b.ndim, 2)]):
        raise ArgumentError(
            f"{problem}: `a` has {a.shape[-1]} columns, and `b` has {depth} rows.", "make those two sizes equal."
        )
    try:
        return np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ArgumentError(
            f"{problem}: their batch axes do not broadcast.", "give each batch axis the same size in both, or size 1."
        ) from None


def _multiply(work: Workspace, a: WorkArray, b: WorkArray, out: WorkArray) -> None:
    (rows, columns), span = out.shape[-2:], _span(a.shape[-1], out.dtype, work.traits)
    if not a.shape[-1]:
        work.fill(out, 0)
    elif columns == 1 and a.shape[-1] >= SUBGROUP_SIZE and (a.strides[-1] == 1 or rows < _FEWEST_TILED):
        _by_column(work, a, _turned(b), out)
    elif columns == 1 and rows >= _FEWEST_TILED:
        _multiply(work, _turned(b), _turned(a), _turned(out))
    elif a.shape[-1] <= kernels.CHUNK:
        _in_spans(work, a, b, out, span)
    else:
        for top in range(0, rows, _CHUNKED_ROWS):
            _in_chunks(work, a[..., top : top + _CHUNKED_ROWS, :], b, out[..., top : top + _CHUNKED_ROWS, :], span)


def _span(depth: int, dtype: DType, traits: Traits) -> int:
    """How many products are added up before they join the total. It must not depend on the number of rows."""
    if traits.serial_workgroups:
        return _BLOCK_DEPTH_BYTES // dtype.widened.itemsize
    # A second set of sums takes so many registers that only half as many large tiles run at a time.
    is_worthwhile = dtype.is_float and not dtype.is_narrow and depth > _LONGEST_SINGLE_SPAN
    return _SPAN if is_worthwhile else kernels.CHUNK


def _in_chunks(work: Workspace, a: WorkArray, b: WorkArray, out: WorkArray, span: int) -> None:
    """The whole chunks of the inner axis become one more batch axis, so they run side by side."""
    (*batch, rows, columns), (whole, rest) = out.shape, divmod(a.shape[-1], kernels.CHUNK)
    partials, cut = work.empty((*batch, whole + bool(rest), rows, columns), out.dtype.widened), whole * kernels.CHUNK
    a_chunks = _turned(_turned(a)[..., :cut, :].reshape(*batch, whole, kernels.CHUNK, rows))
    b_chunks = b[..., :cut, :].reshape(*batch, whole, kernels.CHUNK, columns)
    _in_spans(work, a_chunks, b_chunks, partials[..., :whole, :, :], span)
    if rest:
        _in_spans(work, a[..., cut:], b[..., cut:, :], partials[..., whole, :, :], span)
    work.launch(kernels.add_chunks, partials, out, grid=out.size)


def _in_spans(work: Workspace, a: WorkArray, b: WorkArray, out: WorkArray, span: int) -> None:
    rows, columns = out.shape[-2:]
    if rows * columns < _FEWEST_TILED and (columns < SUBGROUP_SIZE // 4 or not work.traits.serial_workgroups):
        work.launch(kernels.multiply_directly, a, b, out, span, grid=out.size)
    elif work.traits.serial_workgroups:
        (_in_sweeps if rows <= thin.SWEEP_ROWS else _in_blocks)(work, a, b, out, span)
    else:
        (_in_strips if rows <= thin.STRIP_ROWS and a.shape[-1] >= _STRIP_DEPTH else _in_tiles)(work, a, b, out, span)


def _by_column(work: Workspace, a: WorkArray, b: WorkArray | None, out: WorkArray) -> None:
    chunks = -(-a.shape[-1] // kernels.CHUNK)
    sums = out if chunks == 1 else work.empty((*out.shape[:-1], chunks), out.dtype.widened)
    subgroups, ways = (1, _DOT_WAYS) if work.traits.serial_workgroups else (4, 0)
    groups, size = (-(-out.size // subgroups), chunks), (SUBGROUP_SIZE, subgroups)
    work.launch(thin.multiply_by_column, a, b, sums, kernels.CHUNK, ways, groups=groups, workgroup_size=size)
    if chunks > 1:
        _by_column(work, sums, None, out)


def _groups(out: WorkArray, height: int, width: int) -> tuple[int, int, int]:
    return -(-out.shape[-1] // width), -(-out.shape[-2] // height), math.prod(out.shape[:-2])


def _has_room(tile: tuple[int, int], dtype: DType, traits: Traits) -> bool:
    return kernels.Tile(*tile, False, False).cells * dtype.itemsize <= traits.shared_bytes


def _for_loading(x: WorkArray) -> tuple[WorkArray, bool]:
    """Loads run along the last axis, so that should be the one whose elements are neighbours. Says if it turned."""
    return (_turned(x), True) if x.strides[-2] == 1 and x.strides[-1] != 1 else (x, False)


def _in_strips(work: Workspace, a: WorkArray, b: WorkArray, out: WorkArray, span: int) -> None:
    depth, (b, turn_b) = _STRIP_DEPTH, _for_loading(b)
    while thin.strip_cells(depth) * out.dtype.widened.itemsize > min(work.traits.shared_bytes, _STRIP_BYTES):
        depth //= 2
    tile = kernels.Tile(SUBGROUP_SIZE, depth, True, turn_b)
    work.launch(thin.multiply_in_strips, a, b, out, tile, span, groups=_groups(out, thin.STRIP_ROWS, SUBGROUP_SIZE))


def _in_sweeps(work: Workspace, a: WorkArray, b: WorkArray, out: WorkArray, span: int) -> None:
    rows, panels = out.shape[-2], -(-out.shape[-1] // SUBGROUP_SIZE) * math.prod(out.shape[:-2])
    b, turn_b = _for_loading(b)
    # Each column of a turned operand is a stream of its own, and more than a panel's would crowd the cache.
    width = min(-(-panels // work.traits.units), 1 if turn_b else thin.SWEEP_PANELS) * SUBGROUP_SIZE
    work.launch(thin.multiply_in_sweeps, a, b, out, width, rows, turn_b, span, groups=_groups(out, rows, width))


def _in_tiles(work: Workspace, a: WorkArray, b: WorkArray, out: WorkArray, span: int) -> None:
    dtype, (side, depth) = out.dtype.widened, _LARGE_TILE
    is_large = min(out.shape[-2:]) > side // 2 and math.prod(_groups(out, side, side)) >= work.traits.units * 3 // 4
    if not is_large or dtype.itemsize > 4 or not _has_room(_LARGE_TILE, dtype, work.traits):
        side, depth = _SMALL_TILE
    while not _has_room((side, depth), dtype, work.traits):
        depth //= 2
    (a, turn_a), (b, turn_b) = _for_loading(a), _for_loading(b)
    tile = kernels.Tile(side, depth, not turn_a, turn_b)
    work.launch(kernels.multiply_in_tiles, a, b, out, tile, span, groups=_groups(out, side, side))


def _in_blocks(work: Workspace, a: WorkArray, b: WorkArray, out: WorkArray, span: int) -> None:
    size, traits = out.dtype.widened.itemsize, work.traits
    # One row's worth of registers holds a row of `b`, and another the elements of `a`.
    strip = min(max(traits.register_bytes // (SUBGROUP_SIZE * size) - 2, 1), _LONGEST_STRIP)
    b, turn_b = _for_loading(b)
    block = kernels.Block(strip, _BLOCK_ROWS // strip, _BLOCK_PANELS, span, turn_b)
    rows, width = out.shape[-2], block.panels * SUBGROUP_SIZE
    height = -(-rows // -(-rows // (block.strips * strip)))
    while traits.units > 1 and math.prod(_groups(out, height, width)) < _BLOCKS_PER_CORE * traits.units:
        if max(height, width) <= 2 * SUBGROUP_SIZE:
            break
        height, width = (-(-height // 2), width) if height > width else (height, width // 2)
    height = -(-height // strip) * strip
    work.launch(kernels.multiply_in_blocks, a, b, out, height, width, block, groups=_groups(out, height, width))


def _gradients(gradient: Traced, a: Traced, b: Traced) -> list[Traced | None]:
    left, right = _as_matrices(a, b)
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    gradient = gradient.reshape((*batch, left.shape[-2], right.shape[-1]))
    factors = (a, left, _turned(gradient), _turned(right)), (b, right, left, gradient)
    return [_laid_out_as(matrix, p, q).reshape(x.shape) if x.dtype.is_float else None for x, matrix, p, q in factors]


def _laid_out_as(matrix: Traced, p: Traced, q: Traced) -> Traced:
    """`_inner_product`. For `w.T` it is made as the transpose of another, which is then laid out as `w` is."""
    (*batch, rows, columns), (row_step, column_step) = matrix.shape, matrix.node.layout[-2:]
    if min(rows, columns) > 1 and 0 < abs(row_step) < abs(column_step):
        return _inner_product(q, p, (*batch, columns, rows)).mT
    return _inner_product(p, q, matrix.shape)


def _inner_product(p: Traced, q: Traced, shape: tuple[int, ...]) -> Traced:
    """The transpose of `p` times `q`, added up over the batch axes along which an array of `shape` was broadcast."""
    if len(shape) == 2 and p.shape[:-2] == q.shape[:-2]:
        # The batch joins the sum, so a weight's gradient is never stored once for each item.
        p, q = (x.reshape((math.prod(x.shape[:-1]), x.shape[-1])) for x in (p, q))
    product: Traced = matmul(_turned(p), q)
    padded = (1,) * (product.ndim - len(shape)) + shape
    axes = [axis for axis, extent in enumerate(padded) if extent != product.shape[axis]]
    return total(widened(product), axes) if axes else product


def _true_matmul(a: Array, b: Array) -> Array:
    if not any(dtype_of(x) in FLOATS for x in (a, b)):
        return np.asarray(a @ b)
    return round_once(widen(a) @ widen(b), common_float((a, b)))


def _size_of_terms(dtype: DType, a: Array, b: Array) -> Array:
    """Each addition of a chunk rounds a sum that is at most that of the terms' sizes."""
    return np.asarray(min(a.shape[-1], kernels.CHUNK) * (abs(a) @ abs(b)))


def _inputs(rng: np.random.Generator) -> Iterator[Case]:
    for dtype in (*FLOATS, bool_, i8, i32, u64):
        yield Case((moderate(rng, dtype, (35, 19)), moderate(rng, dtype, (19, 67))), out=with_margin, label="dtypes")
    pairs = [((130, 9), (9, 257)), ((2, 1, 17, 5), (3, 5, 33)), ((7, 3, 4), (4, 2)), ((70,), (70,)), ((9,), (2, 9, 40))]
    for shapes in (*pairs, ((5, 300), (300,)), ((3, 0), (0, 4)), ((0, 3), (3, 4))):
        yield Case(tuple(moderate(rng, f32, shape) for shape in shapes), label="shapes")
    yield Case((moderate(rng, f32, (21, 40)).T, moderate(rng, f32, (66, 21))[::-2].T), label="strided")


@routine_op(
    "parallel",
    _gradients,
    oracle=_true_matmul,
    tolerance=within(1, _size_of_terms),
    inputs=_inputs,
    cases=[
        known([[1, 2], [3, 4]], [[5, 6], [7, 8]], [[19, 22], [43, 50]]),
        known(np.eye(32, dtype=np.float32), *[np.full((32, 32), 1 + 2**-12, np.float32)] * 2),
        known(np.array([2048, 1, 1], np.float16), np.array([1, 1, 1], np.float16), np.array(2050, np.float16)),
    ],
)
def matmul(work: Workspace, a: WorkArray, b: WorkArray) -> WorkArray:
    """The matrix product a @ b, with NumPy's batch axes and dtypes. It uses no tensor cores.

    16-bit floats are multiplied and added in f32 and rounded once, and f32 keeps its full precision. So where a GPU
    library uses tensor cores, as for 16-bit floats and TF32, it is many times as fast as this. A long inner axis is
    added in blocks, so the rounding error does not grow with it.

    >>> ops.matmul(np.array([[1, 2], [3, 4]]), np.array([10, 1]))
    array([12, 34])
    """
    batch = _batch_shape(a, b)
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    result = work.result(shape, _result_type(a.dtype, b.dtype))
    if result.size:
        a, b = _as_matrices(a, b)
        if math.prod(b.shape[:-2]) == 1 and a.is_dense:
            a, b, batch = a.reshape(result.size // b.shape[-1], a.shape[-1]), b.reshape(b.shape[-2:]), ()
        a, b = (x.broadcast_to((*(batch or (1,)), *x.shape[-2:])) for x in (a, b))
        _multiply(work, a, b, result.reshape(*a.shape[:-1], b.shape[-1]))
    return result
