"""A CPU's product of a few rows or columns with a matrix, whose speed is that of reading the matrix.

The rows of `a` and the columns of `b` are both called lines here. The matrix is read in the order in which it lies, as
a few streams: one leaves memory idle, and many crowd one set of the cache.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.ir import SUBGROUP_SIZE
from lanewise.runtime.call.recorder import Recorder
from lanewise.templates.products.cpu_transposes import QUAD, piece, transposed_quads
from lanewise.templates.products.jobs import Job, Template, is_turned, launch
from lanewise.templates.products.pieces import add_product, count_of, element, finish, padded, share_of
from lanewise.templates.splicing import size

THICKEST = 4
_STREAMS = 4
_LINES = 16
"""With one way, it takes this many sums to hide an addition's latency."""
_MOST_PANELS, _PANELS_OF_DOTS = 128, 2


class Thin(NamedTuple):
    lines: int
    """Of the thin operand."""
    is_left: bool
    panels: int
    """The most that a workgroup takes of the matrix. A panel is a subgroup's worth of lines."""


def multiply_thin(work: Recorder, job: Job) -> None:
    batch, rows, columns, _ = job.epilogue.domain
    is_left, lines, panels = rows <= columns, min(rows, columns), -(-max(rows, columns) // SUBGROUP_SIZE)
    sweeps = any(not is_turned(b) if is_left else is_turned(a) for a, b in job.products)
    thin = Thin(lines, is_left, _MOST_PANELS // lines if sweeps else _PANELS_OF_DOTS)
    groups = max(-(-panels // thin.panels), min(-(-work.traits.units // batch), panels))
    each = -(-panels // groups)
    description = "a few rows times a matrix" if is_left else "a matrix times a few columns"
    template = Template(_multiply, (SUBGROUP_SIZE, 1, 1), description, thin)
    launch(work, job, template, (-(-panels // each), batch, 1), width=each * SUBGROUP_SIZE)


@lw.func
def _multiply(products: Any, outs: Any, order: Any, thin: Any) -> None:
    number, left = lw.group_id(1), lw.group_id() * size("width")
    width = min(size("width"), max(outs[0].shape[2 if thin.is_left else 1] - left, 1), thin.panels * SUBGROUP_SIZE)
    share = share_of(products, number, order)
    totals = [lw.local(order.dtype, (thin.panels, thin.lines), zeroed=False) for _ in products]
    for (a, b), into in zip(products, totals, strict=True):
        few, matrix = (a, b) if thin.is_left else (b, a)
        (_in_sweeps if not matrix.along_k else _in_streams if order.ways > 1 else _in_dots)(
            few, matrix, share, left, width, into, order
        )
    lw.barrier()  # It makes the whole subgroup one vector, so that a panel is read once.
    for line in range(thin.lines):
        for panel in range(count_of(width, SUBGROUP_SIZE)):
            at = left + panel * SUBGROUP_SIZE + lw.lane_id()
            row, column = (line, at) if thin.is_left else (at, line)
            if at < left + width:
                finish(outs, number, row, column, [each[panel, line] for each in totals])


@lw.func
def _in_dots(few: Any, matrix: Any, share: Any, left: Any, width: Any, totals: Any, order: Any) -> None:
    """Along k, for several lines together, with one way."""
    lane = lw.lane_id()
    for panel in range(count_of(width, SUBGROUP_SIZE)):
        gathered = [order.dtype(0) for _ in range(totals.shape[1])]
        for part in range(count_of(min(width - panel * SUBGROUP_SIZE, SUBGROUP_SIZE), _LINES)):
            lines = left + panel * SUBGROUP_SIZE + part * _LINES, left + width - 1
            dots = _dots_in_turn(few, matrix, share, lines, len(gathered), order)
            moved = [lw.subgroup_shuffle(dot, lane % _LINES) for dot in dots]
            gathered = [lw.select(lane // _LINES == part, new, old) for new, old in zip(moved, gathered, strict=True)]
        for line, total in enumerate(gathered):
            totals[panel, line] = total


@lw.func
def _in_streams(few: Any, matrix: Any, share: Any, left: Any, width: Any, totals: Any, order: Any) -> None:
    """Along k, for lines that lie far apart. Each is followed by its neighbour, so memory is read in long streams."""
    lane, (panels, count) = lw.lane_id(), totals.shape
    found = lw.shared(order.dtype, (count, panels * SUBGROUP_SIZE), zeroed=False)
    length = count_of(width, SUBGROUP_SIZE // order.ways)
    for step in range(length):
        own = lane // order.ways * length + step
        for line, dot in enumerate(_dots_in_ways(few, matrix, share, left + min(own, width - 1), count, order)):
            if lane % order.ways == 0:
                found[line, own] = dot
    lw.barrier()
    for panel in range(count_of(width, SUBGROUP_SIZE)):
        at = panel * SUBGROUP_SIZE + lane
        if at < width:
            for line in lw.unroll(range(count)):
                totals[panel, line] = found[line, at]


@lw.func
def _dots_in_ways(few: Any, matrix: Any, share: Any, at: Any, count: Any, order: Any) -> Any:
    """Neighbouring lanes are the ways of one line."""
    (batch, first, stop), dtype, lane, ways = share, order.dtype, lw.lane_id(), order.ways
    totals = [dtype(0) for _ in range(count)]
    for start in range(first, stop, order.span):
        end = min(start + order.span, stop)
        sums, whole = [dtype(0) for _ in totals], end - (end - start) % ways
        for step in range(start, whole, ways):
            k = step + lane % ways
            term = element(matrix, batch, at, k, dtype)
            sums = [add_product(element(few, batch, n, k, dtype), term, x, dtype) for n, x in enumerate(sums)]
        if whole < end:
            k = whole + lane % ways
            term = padded(matrix, batch, at, k, dtype)
            sums = [add_product(padded(few, batch, n, k, dtype), term, x, dtype) for n, x in enumerate(sums)]
        for way in lw.unroll(range(ways)):
            totals = [t + lw.subgroup_shuffle(x, lane // ways * ways + way) for t, x in zip(totals, sums, strict=True)]
    return totals


@lw.func
def _dots_in_turn(few: Any, matrix: Any, share: Any, lines: Any, count: Any, order: Any) -> Any:
    """A lane is a line, and the spare lanes repeat the others."""
    (batch, first, stop), totals = share, [order.dtype(0) for _ in range(count)]
    own = [min(lines[0] + lw.lane_id() // QUAD * QUAD % _LINES + n, lines[1]) for n in range(QUAD)]
    for start in range(first, stop, order.span):
        end = min(start + order.span, stop)
        sums, whole = [order.dtype(0) for _ in totals], end - (end - start) % QUAD
        for k in range(start, whole, QUAD):
            sums = _add_quad(few, matrix, batch, own, k, sums, element)
        if whole < end:
            sums = _add_quad(few, matrix, batch, own, whole, sums, padded)
        totals = [total + x for total, x in zip(totals, sums, strict=True)]
    return totals


@lw.func
def _add_quad(few: Any, matrix: Any, batch: Any, lines: Any, k: Any, sums: Any, load: Any) -> Any:
    """Each quad of lanes loads four terms from each of its lines, and that square is transposed."""
    dtype, sums = sums[0].dtype, [piece(x, 0, _LINES) for x in sums]  # The spare lanes are then dead code.
    quads = [load(matrix, batch, line, k + lw.lane_id() % QUAD, dtype) for line in lines]
    for j, term in enumerate(transposed_quads(quads)):
        sums = [add_product(load(few, batch, n, k + j, dtype), term, x, dtype) for n, x in enumerate(sums)]
    return sums


@lw.func
def _in_sweeps(few: Any, matrix: Any, share: Any, left: Any, width: Any, totals: Any, order: Any) -> None:
    """The lanes are neighbouring lines, and each sweep across them adds a few terms of one way.

    The ways take turns, so that each stream goes on in memory from where it stopped.
    """
    (batch, first, stop), dtype, ways = share, order.dtype, order.ways
    panels, lines = count_of(width, SUBGROUP_SIZE), totals.shape[1]
    sums = lw.local(dtype, (ways, *totals.shape), zeroed=False)
    for panel in range(panels):
        for line in lw.unroll(range(lines)):
            totals[panel, line] = dtype(0)
            for way in range(ways):
                sums[way, panel, line] = dtype(0)
    for start in range(first, stop, order.span):
        end = min(start + order.span, stop)
        whole = end - (end - start) % (_STREAMS * ways)
        for k in range(start, whole, _STREAMS * ways):
            for way in range(ways):
                _sweep(few, matrix, batch, [k + way + n * ways for n in range(_STREAMS)], left, width, sums, way)
        for k in range(whole, end):
            _sweep(few, matrix, batch, [k], left, width, sums, (k - whole) % ways)
        for way in range(ways):
            for panel in range(panels):
                for line in lw.unroll(range(lines)):
                    totals[panel, line], sums[way, panel, line] = totals[panel, line] + sums[way, panel, line], dtype(0)


@lw.func
def _sweep(few: Any, matrix: Any, batch: Any, ks: Any, left: Any, width: Any, sums: Any, way: Any) -> None:
    dtype, whole = sums.dtype, width // SUBGROUP_SIZE
    factors = [[element(few, batch, line, k, dtype) for k in ks] for line in range(sums.shape[2])]
    for panel in range(whole):
        at = left + panel * SUBGROUP_SIZE + lw.lane_id()
        _add_terms(factors, [element(matrix, batch, at, k, dtype) for k in ks], sums, way, panel)
    if width % SUBGROUP_SIZE:
        at = left + whole * SUBGROUP_SIZE + lw.lane_id()
        _add_terms(factors, [padded(matrix, batch, at, k, dtype) for k in ks], sums, way, whole)


@lw.func
def _add_terms(factors: Any, terms: Any, sums: Any, way: Any, panel: Any) -> None:
    for line, own in enumerate(factors):
        partial = sums[way, panel, line]
        for factor, term in zip(own, terms, strict=True):
            partial = add_product(factor, term, partial, sums.dtype)
        sums[way, panel, line] = partial
