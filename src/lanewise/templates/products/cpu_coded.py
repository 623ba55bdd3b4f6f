"""Rows times quantised weights, on a CPU. For a few rows each lane takes a column, and decodes a word at a time.

The terms are added in turn, as `cpu_blocks.py` does for many rows when it has one way.
"""

from __future__ import annotations

from typing import Any

from lanewise import lang as lw
from lanewise.ir import SUBGROUP_SIZE
from lanewise.runtime.call.recorder import Recorder
from lanewise.templates.products.coded import Coded, code_in, parts_of, scaled
from lanewise.templates.products.cpu_transposes import QUAD, transposed_quads
from lanewise.templates.products.jobs import Job, Product, Template, launch
from lanewise.templates.products.pieces import add_product, count_of, element, finish, share_of

MOST_ROWS = 32
_TOGETHER = 4
"""The rows that share the decoding of a word."""
_RUN, _SKEW = 256, 16
"""In words. A span's words divide a run, and runs divide a chunk."""


def multiply_by_words(work: Recorder, job: Job) -> None:
    ((a, b),), rows = job.products, job.epilogue.domain.columns
    assert isinstance(b, Coded)
    if a.dtype is not job.order.dtype:  # Each term is read for every panel, so it is converted once.
        work.copy(a, a := work.empty(a.shape, job.order.dtype))
    together = -(-rows // -(-rows // _TOGETHER))
    template = Template(_multiply, (SUBGROUP_SIZE, 1, 1), "a few rows times quantised weights", together)
    across, down, batch = job.tiles(together, SUBGROUP_SIZE)
    launch(work, job._replace(products=[Product(a, b.in_words())]), template, (down, across, batch))


@lw.func
def _multiply(products: Any, outs: Any, order: Any, together: Any) -> None:
    ((a, b),), (_, rows, columns), lane = products, outs[0].shape, lw.lane_id()
    (codes, scales, coding), number = parts_of(b.array), lw.group_id(2)
    top, left = lw.group_id() * together, lw.group_id(1) * SUBGROUP_SIZE
    batch, first, stop = share_of(products, number, order)
    own = [min(top + n, rows - 1) for n in range(together)]
    each = coding.group // coding.per_word
    tray = lw.shared(lw.u32, (SUBGROUP_SIZE, _RUN + _SKEW), zeroed=False)
    words = lw.local(lw.u32, _RUN, zeroed=False)
    totals, scale = [order.dtype(0) for _ in own], scales.dtype(0)
    for start in range(first, stop, order.span):
        begin, count = max(start, 0) // coding.per_word, count_of(min(stop - start, order.span), coding.per_word)
        if begin % _RUN == 0:
            _load_run(codes, (*batch, left), begin, tray, words)
        sums = [order.dtype(0) for _ in own]
        for n in range(count):
            if n == 0 or (begin + n) % each == 0:
                scale = lw.load(scales, (*batch, left + lane, (begin + n) // each), fill=0)
            word = words[(begin + n) % _RUN]
            for place in lw.unroll(range(coding.per_word)):
                weight = order.dtype(scaled(code_in(word, place, coding), scale, coding))
                terms = [element(a, batch, row, (begin + n) * coding.per_word + place, order.dtype) for row in own]
                sums = [add_product(x, weight, s, order.dtype) for x, s in zip(terms, sums, strict=True)]
        totals = [total + x for total, x in zip(totals, sums, strict=True)]
    for n, total in enumerate(totals):
        if top + n < rows and left + lane < columns:
            finish(outs, number, top + n, left + lane, [total])


@lw.func
def _load_run(codes: Any, line: Any, first: Any, tray: Any, words: Any) -> None:
    """Give each lane its column's next words. Read a few at a time, they would compete for one set of the cache."""
    lane, count = lw.lane_id(), min(codes.shape[-1] - first, _RUN)
    for n in range(SUBGROUP_SIZE):
        for part in range(count_of(count, SUBGROUP_SIZE)):
            at = part * SUBGROUP_SIZE + lane
            tray[n, at] = lw.load(codes, (*line[:-1], line[-1] + n, first + at), fill=0)
    lw.barrier()
    for quad in range(count_of(count, QUAD)):
        quads = [tray[lane // QUAD * QUAD + n, quad * QUAD + lane % QUAD] for n in range(QUAD)]
        for n, word in enumerate(transposed_quads(quads)):
            words[quad * QUAD + n] = word
    lw.barrier()
