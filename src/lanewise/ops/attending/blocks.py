"""How a pass of attention is cut into blocks, and in which order the workgroups take them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.backends.interface import Traits
from lanewise.ir import SUBGROUP_SIZE, DType
from lanewise.ir.tiles import SIDE
from lanewise.ops.attending.scores import Form, Inputs
from lanewise.runtime.call.workspace import Workspace
from lanewise.runtime.kernels.kernel import Kernel, library_kernel

_ON_CPU, _WITHOUT_TENSOR_CORES, _PORTABLE = (64, 64), (64, 32), (32, 16)
_SPARE_BYTES = 2048


class Blocks(NamedTuple):
    """A workgroup keeps `rows` queries and goes through the keys `step` at a time, or the other way round."""

    rows: int
    step: int


class Needs(NamedTuple):
    """What a pass holds for each of its rows."""

    sums: int
    operands: int
    """The elements that stay in shared memory."""
    scores: float
    """The tiles of scores that are in registers at once."""


def choose(needs: Needs, form: Form, dtype: DType, traits: Traits, most_rows: int = 128) -> Blocks:
    """The largest that fit. The choice sets a result's bits, so it must not depend on the batch or on the keys."""
    if form.math == "portable" or not traits.has_tensor_cores:
        rows, step = (
            _PORTABLE if form.math == "portable" else _ON_CPU if traits.serial_workgroups else _WITHOUT_TENSOR_CORES
        )
        return Blocks(min(rows, most_rows), step)

    def fits(rows: int, step: int) -> bool:
        registers = (needs.sums + needs.scores * step) / 2 * (dtype.widened.itemsize // 4)
        most = 200 if traits.has_warpgroups or rows <= 64 else 130
        staged = 0 if dtype.is_narrow else rows * step
        elements = rows * needs.operands + 2 * step * (form.dim + form.value_dim) + staged
        return registers <= most and elements * dtype.itemsize + _SPARE_BYTES <= traits.shared_bytes

    sides = (128, 64, 32, SIDE)
    steps = sides if dtype.is_narrow else sides[1:]
    fitting = [Blocks(rows, step) for rows in sides if rows <= most_rows for step in steps if fits(rows, step)]
    return max(fitting, key=lambda each: (each.rows * each.step, each.rows), default=Blocks(SIDE, SIDE))


@functools.cache
def kernel_of(body: Callable[..., None], math: Any, size: int) -> Kernel:
    return library_kernel(body, workgroup_size=size, math=math)


def launch(work: Workspace, body: Any, x: Inputs, form: Form, blocks: Blocks, *others: Any, groups: Any) -> None:
    size = SUBGROUP_SIZE * (1 if work.traits.serial_workgroups else blocks.rows // SIDE)
    work.launch(kernel_of(body, form.math, size), x, form, blocks, *others, groups=groups)


def workgroups(traits: Traits, count: int, blocks: Blocks) -> int:
    """On tensor cores each takes many blocks, so that the next one's operands arrive while the last is stored."""
    return min(count, traits.units * max(128 // blocks.rows, 1)) if traits.has_tensor_cores else count


@lw.func
def turns(heads: Any, count: Any) -> Any:
    """How many blocks this workgroup takes, of `count` in each head."""
    rounds, rest = divmod(lw.u32(heads * count), lw.u32(lw.group_count()))
    return lw.index(rounds) + (_seat(rounds) < rest)


@lw.func
def _seat(turn: Any) -> Any:
    """Every other round is dealt backwards, which evens out the work where it rises or falls from block to block."""
    return lw.u32(lw.select(turn & 1 == 0, lw.group_id(), lw.group_count() - 1 - lw.group_id()))


@lw.func
def block_in_turn(turn: Any, heads: Any, count: Any) -> Any:
    """A head, and one of its blocks. Under `causal`, work grows with the block's number.

    The heads go in sections, whose keys fit the cache. Blocks rise in one and fall in the next, and fall in the last.
    """
    groups, heads, count = lw.u32(lw.group_count()), lw.u32(heads), lw.u32(count)
    section = lw.clamp((2 * groups + count - 1) // count, 1, heads)
    number, within = divmod(heads * count - 1 - (lw.u32(turn) * groups + _seat(turn)), section * count)
    block, head = divmod(within, min(section, heads - number * section))
    return lw.index(number * section + head), lw.index(lw.select(number & 1 == 0, block, count - 1 - block))
