"""Making, loading, storing and multiplying tiles."""

from __future__ import annotations

from functools import partial, reduce

from lanewise.ir import Instr
from lanewise.ir.tiles import tile_type
from lanewise.ir.types import index, u64
from lanewise.lang import conversion, tiles
from lanewise.lang.arithmetic import apply
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.function import intrinsic
from lanewise.lang.indexing import locate
from lanewise.lang.intrinsics.scalar import require_dtype
from lanewise.lang.slices import position
from lanewise.lang.values import ArrayValue, Scalar, Tile, Value, describe, known_int, type_of
from lanewise.lang.views import View
from lanewise.lang.virtual import VirtualArray, in_memory


def _start(ctx: Context, key: Value) -> Instr:
    """A u64 that is too large for an index must stay past the end, and not wrap to just before the start."""
    return position(ctx, apply(ctx, "minimum", key, index.max) if type_of(key) is u64 else key)


def _corner(ctx: Context, x: Value, corner: Value, shape: tuple[int, ...]) -> tuple[Instr, ...]:
    """The indices that pick a slice must be inside the array, as any others must."""
    if isinstance(x, View):
        sources = [axis.source for axis in x.kept if axis.is_whole]
        if x.flat or x.is_raveled or sources != [*range(len(x.origin) - x.axes, len(x.origin))] or len(shape) > x.axes:
            message = f"A tile's place is in whole last axes of an array, and {describe(x)} has others here."
            raise Fault("wrong-kind", message, "pass the array itself, and add the slice's start to the corner.")
        fixed = [Scalar(where, index) for where in x.origin[: -x.axes]]
        corner = (*fixed, *(corner if isinstance(corner, tuple) else (corner,)))
        x = ArrayValue(x.buffer, is_complex=x.is_complex)
    if not isinstance(x, ArrayValue) or x.flat:
        found = "`.flat` of one" if isinstance(x, ArrayValue) else describe(x)
        raise Fault("wrong-kind", f"A tile's place is in an array, but this is {found}.", "pass the array first.")
    if x.is_complex:
        raise Fault("wrong-kind", "A tile cannot hold complex numbers.", "pass the array's `.real` and `.imag` apart.")
    array, keys = in_memory(x).buffer, corner if isinstance(corner, tuple) else (corner,)
    if (leading := array.ndim - len(shape)) < 0:
        message = f"A tile of shape {shape} has more axes than `{array.name}`, which has {array.ndim}."
        raise Fault(
            "tile-shapes", message, "use a row (N,). `v[:, None]` makes it a column, and `c[:, 0]` a row again."
        )
    if len(keys) != array.ndim:
        message = f"A corner in `{array.name}` has one index for each of its axes: {array.ndim}, and not {len(keys)}."
        raise Fault("bad-index", message, "give the place of the tile's first element, with one index an axis.")
    indices = (*locate(ctx, x, keys)[:leading], *(_start(ctx, key) for key in keys[leading:]))
    for axis in range(0 if ctx.in_library else leading):
        ctx.require_index(indices[axis], ctx.extent(array, axis), f"axis {axis} of `{array.name}`")
    return indices


def _computed(ctx: Context, x: VirtualArray, corner: tuple[Instr, ...], shape: tuple[int, ...], fill: Value) -> Tile:
    """Outside the array it reads the nearest element. With no branch, many reads can be in flight together."""
    rank, zero, dtype = len(shape), ctx.const(0), x.buffer.dtype
    lasts = [ctx.op("sub", extent, ctx.const(1)) for extent in x.extents(ctx)[-rank:]]

    def element() -> Value:
        own = [ctx.op("add", at, ctx.position("tile_index", axis)) for axis, at in enumerate(corner[-rank:])]
        nearest = [ctx.op("clamp", at, zero, last) for at, last in zip(own, lasts, strict=True)]
        is_inside = reduce(partial(ctx.op, "bit_and"), map(partial(ctx.op, "eq"), own, nearest))
        (value,) = x.read(ctx, (*corner[:-rank], *nearest), 1)
        return Scalar(ctx.op("select", is_inside, value, conversion.assigned(ctx, fill, dtype)), dtype)

    tile: Tile = conversion.make_tile(ctx, shape, element)
    return tile


@intrinsic
def tile_load(ctx: Context, x: Value, corner: Value, shape: Value, fill: Value = 0) -> Tile:
    """A tile of the array's last axes, from `x[corner]` on. Its edges need no mask: outside the array it is `fill`.

    >>> @lw.kernel
    ... def padded(x, out):
    ...     lw.tile_store(out, (0,), lw.tile_load(x, (-1,), (16,), fill=9))
    >>> out = np.empty(4, np.int32)
    >>> padded(np.array([1, 2], np.int32), out, groups=1)
    >>> out.tolist()
    [9, 1, 2, 9]
    """
    shape = tiles.require_shape(shape)
    if isinstance(x, VirtualArray):
        return _computed(ctx, x, locate(ctx, x, corner, from_end=False), shape, fill)
    indices, dtype = _corner(ctx, x, corner, shape), x.buffer.dtype
    filler = conversion.assigned(ctx, fill, dtype)
    return Tile(ctx, ctx.emit("tile_load", *indices, filler, dtype=tile_type(dtype, shape), ref=x.buffer), dtype)


@intrinsic
def tile_store(ctx: Context, x: Value, corner: Value, tile: Value, rows: Value = None) -> None:
    """Store a tile in the array's last axes, from `x[corner]` on. What is outside the array is left out.

    With `rows`, only that many of the tile's first rows are stored.

    >>> @lw.kernel
    ... def count(out):
    ...     lw.tile_store(out, (1,), lw.tile_index((16,), 0))
    >>> out = np.full(4, -1)
    >>> count(out, groups=1)
    >>> out.tolist()
    [-1, 0, 1, 2]
    """
    indices = _corner(ctx, x, corner, tiles.require_tile(tile, "What `tile_store` stores").instr.tile.shape)
    if tile.dtype is not (dtype := x.buffer.dtype):
        tile = conversion.each(lambda element: Scalar(conversion.assigned(ctx, element, dtype), dtype), tile)
    if rows is not None and len(tile.instr.tile.shape) < 2:
        message = f"`rows` limits a tile with two axes, and this one has shape {tile.shape}."
        raise Fault("tile-shapes", message, "leave out `rows`, or make the tile a column with `v[:, None]`.")
    limit = () if rows is None else (_start(ctx, rows),)
    ctx.emit("tile_store", *indices, *limit, tile.instr, ref=x.buffer)


@intrinsic
def tile_full(ctx: Context, shape: Value, value: Value, dtype: Value) -> Value:
    """A tile whose elements are all `value`.

    >>> @lw.kernel
    ... def sevens(out):
    ...     lw.tile_store(out, (0, 0), lw.tile_full((16, 16), 7, lw.i32))
    >>> out = np.empty((1, 2), np.int32)
    >>> sevens(out, groups=1)
    >>> out.tolist()
    [[7, 7]]
    """
    shape, dtype = tiles.require_shape(shape), require_dtype(dtype)
    return conversion.make_tile(ctx, shape, lambda: Scalar(conversion.assigned(ctx, value, dtype), dtype))


@intrinsic
def tile_zeros(ctx: Context, shape: Value, dtype: Value) -> Value:
    """A tile of zeros.

    >>> @lw.kernel
    ... def clear(out):
    ...     lw.tile_store(out, (0, 0), lw.tile_zeros((16, 16), lw.f32))
    >>> out = np.ones((1, 2), np.float32)
    >>> clear(out, groups=1)
    >>> out.tolist()
    [[0.0, 0.0]]
    """
    return ctx.call(tile_full, shape, 0, dtype)


@intrinsic
def tile_index(ctx: Context, shape: Value, axis: Value) -> Value:
    """A tile whose elements are their own places along one axis, as `lw.index`.

    >>> @lw.kernel
    ... def identity(out):
    ...     lw.tile_store(out, (0, 0), lw.tile_index((16, 16), 0) == lw.tile_index((16, 16), 1))
    >>> out = np.empty((2, 2), np.int32)
    >>> identity(out, groups=1)
    >>> out.tolist()
    [[1, 0], [0, 1]]
    """
    shape, axis = tiles.require_shape(shape), known_int(axis, "`axis`")
    if not -len(shape) <= axis < len(shape):
        raise Fault("bad-index", f"A tile of shape {shape} has no axis {axis}.", "use 0 for the first axis, or -1.")
    return conversion.make_tile(ctx, shape, lambda: Scalar(ctx.position("tile_index", axis % len(shape)), index))


@intrinsic
def tile_dot(ctx: Context, a: Value, b: Value, acc: Value = None) -> Tile:
    """`acc + a @ b`, on tensor cores where there are any. Narrow floats are added in f32, and narrow integers in i32.

    >>> @lw.kernel
    ... def gram(x, out):
    ...     rows = lw.tile_load(x, (0, 0), (16, 16))
    ...     lw.tile_store(out, (0, 0), lw.tile_dot(rows, rows.T))
    >>> out = np.empty((2, 2), np.float32)
    >>> gram(np.array([[1, 2], [3, 4]], np.float16), out, groups=1)
    >>> out.tolist()
    [[5.0, 11.0], [11.0, 25.0]]
    """
    return tiles.product(ctx, a, b, acc)


@intrinsic
def tile_map(ctx: Context, function: Value, *operands: Value) -> Value:
    """Call a `@lw.func` of numbers for each element of some tiles. Its other operands are passed as they are.

    >>> @lw.func
    ... def looked_up(table, code):
    ...     return table[code] if code < len(table) else -1
    >>> @lw.kernel
    ... def decode(table, out):
    ...     lw.tile_store(out, (0,), lw.tile_map(looked_up, table, lw.tile_index((16,), 0)))
    >>> out = np.empty(3, np.int64)
    >>> decode(np.array([7, 8]), out, groups=1)
    >>> out.tolist()
    [7, 8, -1]
    """
    if not any(isinstance(each, Tile) for each in operands):
        raise Fault("bad-call", "`lw.tile_map` was given no tile.", "call the function itself.")
    return conversion.on_elements(partial(ctx.call, function), operands)
