"""The copies of one span of the operands that `cpu_blocks.py` multiplies.

They have the type of the sums, each way's terms side by side, and zeros past the end of k.
"""

from __future__ import annotations

from typing import Any

from lanewise import lang as lw
from lanewise.ir import SUBGROUP_SIZE
from lanewise.templates.products.cpu_transposes import QUAD, dealt, piece, stacked, transposed, transposed_quads
from lanewise.templates.products.pieces import count_of, element, padded

SLAB = 96
"""The rows of a copy of `a`. A subgroup's width divides it, and so does every strip."""
_STEPS = 2
"""This many vectors of a panel are written at a time."""


@lw.func
def copy_slab(a: Any, batch: Any, top: Any, rows: Any, start: Any, depth: Any, slab: Any, tray: Any) -> None:
    """`slab` has the axes (way, row, term). An operand that lies the other way turns round in `tray`."""
    lane, dtype, ways = lw.lane_id(), slab.dtype, slab.shape[0]
    parts = count_of(depth, ways * SUBGROUP_SIZE)
    if a.along_k:
        for row in range(rows):
            for part in range(parts):
                ks = [start + (part * ways + n) * SUBGROUP_SIZE + lane for n in range(ways)]
                values = [padded(a, batch, top + row, k, dtype) for k in ks]
                for way, terms in enumerate(dealt(values)):
                    slab[way, row, part * SUBGROUP_SIZE + lane] = terms
    else:
        for part in range(parts):
            for way in range(ways):
                for n in range(SUBGROUP_SIZE):
                    k = start + (part * SUBGROUP_SIZE + n) * ways + way
                    for row in range(0, rows, SUBGROUP_SIZE):
                        tray[n, row + lane] = padded(a, batch, top + row + lane, k, dtype)
                lw.barrier()
                for row in range(0, rows, QUAD):
                    quads = [tray[lane // QUAD * QUAD + n, row + lane % QUAD] for n in range(QUAD)]
                    for n, terms in enumerate(transposed_quads(quads)):
                        slab[way, row + n, part * SUBGROUP_SIZE + lane] = terms
                lw.barrier()
    lw.barrier()


@lw.func
def copy_panels(b: Any, batch: Any, left: Any, width: Any, start: Any, depth: Any, panels: Any, block: Any) -> None:
    """`panels` has the axes (panel, way, step). A step has `block.stack` terms of each of the panel's columns."""
    (_copy_columns if b.along_k else _copy_rows)(b, batch, left, width, start, depth, panels, block)


@lw.func
def _copy_rows(b: Any, batch: Any, left: Any, width: Any, start: Any, depth: Any, panels: Any, block: Any) -> None:
    ways, stack = panels.shape[1], block.stack
    steps = count_of(depth, ways * stack)
    for first in range(0, steps, _STEPS):
        for way in range(ways):
            for part in range(count_of(width, SUBGROUP_SIZE)):
                column = left + part * SUBGROUP_SIZE + lw.lane_id()
                for step in range(first, min(first + _STEPS, steps)):
                    ks = [start + (step * stack + n) * ways + way for n in range(stack)]
                    rows = [padded(b, batch, column, k, panels.dtype) for k in ks]
                    for n, vector in enumerate(transposed(rows, block.panel)):
                        panels[part * stack + n, way, step] = vector


@lw.func
def _copy_columns(b: Any, batch: Any, left: Any, width: Any, start: Any, depth: Any, panels: Any, block: Any) -> None:
    """Each quad of lanes loads four terms from each of its columns, and that square is transposed."""
    lane, ways, stack, unit = lw.lane_id(), panels.shape[1], block.stack, block.panel
    each, steps = QUAD * stack, QUAD // ways
    for panel in range(count_of(width, unit)):
        columns = [left + min(panel * unit + lane // QUAD * QUAD % unit + n, width - 1) for n in range(QUAD)]
        for part in range(count_of(depth, each)):
            k = start + part * each + lane // unit * QUAD + lane % QUAD
            if (part + 1) * each <= depth:
                quads = [element(b, batch, column, k, panels.dtype) for column in columns]
            else:
                quads = [padded(b, batch, column, k, panels.dtype) for column in columns]
            turned = transposed_quads(quads)
            terms = [piece(turned[n % QUAD], n // QUAD, unit) for n in range(each)]
            for way in lw.unroll(range(ways)):
                for n in lw.unroll(range(steps)):
                    panels[panel, way, part * steps + n] = stacked(terms[way::ways][n * stack : (n + 1) * stack], unit)
