"""How a pass of attention is cut into blocks, and in which order the workgroups take them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.backends.interface import Traits
from lanewise.ir import SUBGROUP_SIZE, DType, limits
from lanewise.ir.tiles import SIDE
from lanewise.ops.attending.scores import Form, Inputs
from lanewise.runtime.call.workspace import Workspace
from lanewise.runtime.kernels.kernel import Kernel, library_kernel

_ON_CPU, _WITHOUT_TENSOR_CORES, _PORTABLE = (128, 64), (64, 32), (32, 16)
_SPARE_BYTES = 2048
_SMALL_HEAD = 128
"""The elements of a key and a value together."""
_SECTION = 264
"""In blocks, which is two rounds on a large GPU."""


class Blocks(NamedTuple):
    """A workgroup keeps `rows` queries and goes through the keys `step` at a time, or the other way round."""

    rows: int
    step: int
    is_persistent: bool = False
    """Whether a workgroup takes many blocks, so that the next one's operands arrive while the last is stored."""


class Needs(NamedTuple):
    """What a pass holds for each of its rows."""

    sums: int
    operands: int
    """The elements that stay in shared memory."""
    scores: float
    """The tiles of scores that are in registers at once."""


def choose(needs: Needs, form: Form, dtype: DType, traits: Traits, length: int) -> Blocks:
    """For `length` rows. The choice sets a result's bits, so it must not depend on the batch or on the other length."""
    most_rows = SIDE if length <= SIDE and not (traits.has_warpgroups and dtype.is_narrow) else length + -length % 64
    if form.math == "portable" or not traits.has_tensor_cores:
        rows, step = (
            _PORTABLE if form.math == "portable" else _ON_CPU if traits.serial_workgroups else _WITHOUT_TENSOR_CORES
        )
        if (rows + step) * max(form.dim, form.value_dim) * dtype.itemsize > limits.SHARED_BYTES:
            rows, step = _WITHOUT_TENSOR_CORES  # The language limits a product's operands on every backend.
        return Blocks(min(rows, most_rows), step)

    def fits(rows: int, step: int) -> bool:
        registers = (needs.sums + needs.scores * step) / 2 * (dtype.widened.itemsize // 4)
        most = 200 if traits.has_warpgroups else 190  # Without them, operands pass through registers too.
        most = most if rows <= (128 if traits.has_warpgroups else 64) else 130 if rows == 128 else 112
        staged = 0 if dtype.is_narrow else rows * step
        elements = rows * needs.operands + 2 * step * (form.dim + form.value_dim) + staged
        return registers <= most and elements * dtype.itemsize + _SPARE_BYTES <= traits.shared_bytes

    sides = (128, 64, 32, SIDE)
    shapes = [(rows, step) for rows in sides for step in (sides if dtype.is_narrow else sides[1:])]
    shapes.sort(key=lambda shape: -shape[0] * shape[1])
    if traits.has_warpgroups and dtype.is_narrow and form.dim + form.value_dim <= _SMALL_HEAD:
        # The exponentials then take as long as the products, so a third warpgroup helps.
        shapes[:0] = (192, 96), (192, 64)
    rows, step = next((shape for shape in shapes if shape[0] <= most_rows and fits(*shape)), (SIDE, SIDE))
    return Blocks(rows, step, is_persistent=rows >= 128 or (traits.has_warpgroups and dtype.is_narrow and step == 128))


@functools.cache
def kernel_of(body: Callable[..., None], math: Any, size: int) -> Kernel:
    return library_kernel(body, workgroup_size=size, math=math)


def launch(work: Workspace, body: Any, x: Inputs, form: Form, blocks: Blocks, *others: Any, count: int) -> None:
    """Launch a kernel that has `count` blocks to compute in all."""
    size = SUBGROUP_SIZE * (1 if work.traits.serial_workgroups else blocks.rows // SIDE)
    groups = min(count, work.traits.units) if blocks.is_persistent else count
    work.launch(kernel_of(body, form.math, size), x, form, blocks, *others, groups=groups)


@lw.func
def turns(blocks: Any, count: Any) -> Any:
    """How many of `count` blocks this workgroup takes."""
    if not blocks.is_persistent:
        return 1
    rounds, rest = divmod(lw.u32(count), lw.u32(lw.group_count()))
    return lw.index(rounds) + (_seat(rounds) < rest)


@lw.func
def _seat(turn: Any) -> Any:
    """Every other round is dealt backwards, which evens out the work where it rises or falls from block to block."""
    return lw.u32(lw.select(turn & 1 == 0, lw.group_id(), lw.group_count() - 1 - lw.group_id()))


@lw.func
def number_in_turn(blocks: Any, turn: Any) -> Any:
    return lw.u32(turn) * lw.u32(lw.group_count()) + _seat(turn) if blocks.is_persistent else lw.u32(lw.group_id())


@lw.func
def block_in_turn(blocks: Any, turn: Any, heads: Any, count: Any) -> Any:
    """A head, and one of its `count` blocks. Under `causal`, work grows with the block's number.

    The heads go in sections, whose keys fit the cache. Blocks rise in one and fall in the next, and fall in the last.
    """
    heads, count = lw.u32(heads), lw.u32(count)
    section = lw.clamp((_SECTION + count - 1) // count, 1, heads)
    number, within = divmod(heads * count - 1 - number_in_turn(blocks, turn), section * count)
    block, head = divmod(within, min(section, heads - number * section))
    return lw.index(number * section + head), lw.index(lw.select(number & 1 == 0, block, count - 1 - block))
