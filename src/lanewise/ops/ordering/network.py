"""Sorting short rows: a bitonic network in shared memory, over several rows at once.

Neighbouring invocations have neighbouring rows, so on a CPU each exchange is a few vector instructions. Each key
travels with its place in the row, which settles ties and so makes the network stable.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.backends.interface import Traits
from lanewise.ir import SUBGROUP_SIZE
from lanewise.ir.sizes import floor_power
from lanewise.ops.ordering.keys import Order, key_of
from lanewise.runtime.kernels.kernel import library_kernel
from lanewise.templates.batches import leading

_LONGEST_SERIAL = 512
_HELD, _WORKGROUP = 2048, 256
"""How many elements a GPU's workgroup sorts, and with how many invocations."""


class Network(NamedTuple):
    levels: int
    """Rows are padded to 2**levels."""
    rows: int
    workers: int
    """The invocations that share each row."""
    serial: bool

    @property
    def length(self) -> int:
        return 1 << self.levels

    @property
    def cells(self) -> int:
        """The number of cells that the rows take, with room for the gaps of `_cell`."""
        return self.rows * self.length * (32 if self.serial else 33) // 32


def network_for(length: int, order: Order, traits: Traits) -> Network | None:
    """None if the rows are too long."""
    levels = max((length - 1).bit_length(), 2)
    if traits.serial_workgroups:
        return Network(levels, SUBGROUP_SIZE, 1, True) if length <= _LONGEST_SERIAL else None
    room = traits.shared_bytes * 32 // 33 // (order.key.itemsize + 4)
    held = min(_HELD, floor_power(room))
    rows = min(held >> levels, _WORKGROUP)
    return Network(levels, rows, _WORKGROUP // rows, False) if rows else None


@lw.func
def _cell(row: Any, place: Any, network: Any) -> Any:
    """A gap after every 32 spreads strided accesses over a GPU's banks."""
    cell = place * network.rows + row
    return cell if network.serial else cell + (cell >> 5)


@lw.func
def _transfer(turn: Any, network: Any) -> Any:
    """The row and the place that this invocation copies. On a GPU, neighbours copy neighbouring elements."""
    if network.serial:
        return lw.i32(lw.local_id()), turn
    flat = lw.i32((turn * network.workers + lw.local_id(1)) * network.rows + lw.local_id())
    return flat >> network.levels, flat & network.length - 1


@lw.func
def _exchanged(first: Any, second: Any, falls: Any) -> Any:
    swaps = ((first[0] > second[0]) | ((first[0] == second[0]) & (first[1] > second[1]))) != falls
    return (
        [lw.select(swaps, b, a) for a, b in zip(first, second)],  # noqa: B905
        [lw.select(swaps, a, b) for a, b in zip(first, second)],  # noqa: B905
    )


@lw.func
def _merge_step(keys: Any, places: Any, level: Any, low: Any, depth: Any, network: Any) -> None:
    """Exchange along `depth` bits of the place, down to bit `low`, in the merge that makes runs of 2**level."""
    row = lw.i32(lw.local_id())
    for turn in range((network.length >> depth) // network.workers):
        task = lw.i32(turn * network.workers + (0 if network.serial else lw.local_id(1)))
        first = (task >> low << low + depth) | (task & (lw.i32(1) << low) - 1)
        falls = first >> level & 1 == 1
        # The mask changes nothing, but it proves that the accesses need no bounds test.
        cells = [_cell(row, first + (lw.i32(k) << low) & network.length - 1, network) for k in range(1 << depth)]
        items: Any = [(keys[cell], places[cell]) for cell in cells]
        if depth == 2:
            a, c = _exchanged(items[0], items[2], falls)
            b, d = _exchanged(items[1], items[3], falls)
            items = (*_exchanged(a, b, falls), *_exchanged(c, d, falls))
        else:
            items = _exchanged(items[0], items[1], falls)
        for k in lw.unroll(range(1 << depth)):
            keys[cells[k]], places[cells[k]] = items[k]
    lw.barrier()


@library_kernel
def sort_in_network(x: Any, values: Any, indices: Any, rows: Any, order: lw.comptime, network: lw.comptime) -> None:
    """Either result may be None, or shorter than the rows of `x`. The workgroup is (rows, workers)."""
    keys = lw.shared(order.key, network.cells, zeroed=False)
    places = lw.shared(lw.i32, network.cells, zeroed=False)
    first_row, turns = lw.group_id() * network.rows, network.length // network.workers
    for turn in range(turns):
        row, place = _transfer(lw.i32(turn), network)
        key = order.key(order.key.max)
        if place < x.shape[-1] and first_row + row < rows:
            key = key_of(x[*leading(x, first_row + row), place], order)
        keys[_cell(row, place, network)], places[_cell(row, place, network)] = key, place
    lw.barrier()
    for level in range(lw.i32(1), lw.i32(network.levels + 1)):
        if level & 1:
            _merge_step(keys, places, level, level - 1, 1, network)
        for low in range((level & -2) - 2, -1, -2):
            _merge_step(keys, places, level, lw.i32(low), 2, network)
    kept = (values if indices is None else indices).shape[1]
    for turn in range(turns):
        row, place = _transfer(lw.i32(turn), network)
        if place < kept and first_row + row < rows:
            origin = places[_cell(row, place, network)]
            if values is not None:
                values[first_row + row, place] = x[*leading(x, first_row + row), origin]
            if indices is not None:
                indices[first_row + row, place] = indices.dtype(origin)
