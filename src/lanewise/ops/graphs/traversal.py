"""`bfs`: a queue of the vertices in the order that they are reached, a level at a time.

One workgroup goes through small levels without returning to the host. A large level is shared out by edges, so a hub
is no slower than as many edges from anywhere else.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.graph.functions.routines import TraceableRoutine
from lanewise.ops.catalog.entries import Case
from lanewise.ops.catalog.oracles import Array
from lanewise.ops.catalog.registration import register
from lanewise.ops.common import operands
from lanewise.ops.graphs.sparse import Csr, check_structure, fields_of, random_matrix, refuse_contents
from lanewise.ops.parallel.segments import segment_of
from lanewise.ops.prefix.counts import alone, exclusive_scan
from lanewise.ops.prefix.segment_sums import check_offsets
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.kernel import library_kernel

_HEAD, _TAIL, _LEVEL = range(3)
"""The words of the state: where the frontier starts and ends in the queue, and how many hops away it is."""
_SMALL, _SERIAL_SMALL = (256, 64), (2048, 2048)
"""The most vertices in a small level, and the most edges from each."""
_LEVELS_AT_ONCE = 256
_RUN, _SERIAL_RUN = 4, 2048
"""How many neighbouring edges an invocation follows."""
_WORKGROUP = 128
_ORDERED_SHARE = 32
"""A level with more than one in this many of the vertices is worth a pass over them all."""


@library_kernel
def _check_indices(indptr: lw.Value, indices: lw.Value, faults: lw.Value) -> None:
    k, vertices = lw.global_id(), len(indptr) - 1
    if (k < indptr[vertices]) & ((indices[k] < 0) | (indices[k] >= vertices)):
        lw.atomic_exchange(faults, 1, 1)


@library_kernel
def _start(source: lw.Value, hops: lw.Value, queue: lw.Value, state: lw.Value) -> None:
    hops[lw.global_id()] = 0 if lw.global_id() == source else -1
    if lw.global_id() == 0:
        queue[0] = source
        state[_HEAD], state[_TAIL], state[_LEVEL] = 0, 1, 0


@lw.func
def _visit(vertex: lw.Value, level: lw.Value, hops: lw.Value, queue: lw.Value, state: lw.Value) -> None:
    if lw.atomic_or(hops, vertex, 0) < 0 and lw.atomic_cas(hops, vertex, -1, lw.i32(level)) < 0:
        queue[lw.atomic_add(state, _TAIL, 1)] = vertex


@lw.func
def _degree(indptr: lw.Value, vertex: lw.Value) -> lw.Value:
    return lw.index(indptr[vertex + 1]) - lw.index(indptr[vertex])


@library_kernel
def _cross_small_levels(
    indptr: lw.Value,
    indices: lw.Value,
    hops: lw.Value,
    queue: lw.Value,
    state: lw.Value,
    head: lw.Value,
    level: lw.Value,
    small: lw.comptime,
) -> None:
    for _ in range(_LEVELS_AT_ONCE):
        lw.barrier()
        tail = lw.group_broadcast(lw.atomic_or(state, _TAIL, 0))
        if tail == head or tail - head > small[0]:
            break
        widest = 0
        for place in range(head + lw.local_id(), tail, lw.workgroup_size()):
            widest = max(widest, _degree(indptr, queue[place]))
        if lw.group_max(widest) > small[1]:
            break
        head, first, level = tail, head, level + 1
        for place in range(first + lw.local_id(), tail, lw.workgroup_size()):
            for edge in range(lw.index(indptr[queue[place]]), lw.index(indptr[queue[place] + 1])):
                _visit(indices[edge], level, hops, queue, state)
    if lw.local_id() == 0:
        state[_HEAD], state[_LEVEL] = head, level


@library_kernel(workgroup_size=1)
def _put_in_order(hops: lw.Value, level: lw.Value, frontier: lw.Value) -> None:
    """A core reads the edges of rising vertices as one stream, and would miss its cache for each of the others."""
    alone()
    place = 0
    for vertex in range(len(hops)):
        if place < len(frontier):
            frontier[place] = vertex
        place += hops[vertex] == level


@library_kernel
def _find_degrees(indptr: lw.Value, frontier: lw.Value, degrees: lw.Value) -> None:
    degrees[lw.global_id()] = _degree(indptr, frontier[lw.global_id()])


@library_kernel
def _cross_level(
    indptr: lw.Value,
    indices: lw.Value,
    hops: lw.Value,
    queue: lw.Value,
    state: lw.Value,
    head: lw.Value,
    level: lw.Value,
    offsets: lw.Value,
    run: lw.comptime,
) -> None:
    """`offsets` number the edges that leave the frontier."""
    alone()
    edges = lw.index(offsets[len(offsets) - 1])
    me = lw.group_id() if lw.workgroup_size() == 1 else lw.global_id()
    for first in range(me * run, edges, lw.group_count() * lw.workgroup_size() * run):
        at, stop, place = first, min(first + run, edges), segment_of(offsets, first)
        while at < stop:
            if offsets[place + 1] <= at:  # It has no edges, and nor may many after it.
                place = segment_of(offsets, at)
            shift = lw.index(indptr[queue[head + place]]) - lw.index(offsets[place])
            end = min(lw.index(offsets[place + 1]), stop)
            for edge in range(at + shift, end + shift):
                _visit(indices[edge], level, hops, queue, state)
            at, place = end, place + 1


def _search(work: Workspace, indptr: WorkArray, indices: WorkArray, rows: int, columns: int, source: int) -> WorkArray:
    indices = check_structure(work, indptr, indices, rows)
    if rows != columns or rows > lw.i32.max:
        raise ArgumentError(
            f"The matrix of bfs has shape {rows, columns}.", "pass a square one, with fewer than 2**31 rows."
        )
    if (source := operands.count(work, "source", source)) >= rows:
        raise ArgumentError(f"The source of bfs is {source}, but there are {rows} vertices.", "pass one of them.")
    faults = work.zeros(2, lw.u32)
    work.launch(check_offsets, indptr, indices.size, True, faults, grid=indptr.size)
    work.launch(_check_indices, indptr, indices, faults, grid=indices.size)
    if not work.is_clear(faults):
        refuse_contents(work, faults, indptr, indices, columns)
    hops, queue, state = work.result(rows, lw.i32), work.empty(rows, lw.i32), work.empty(3, lw.i32)
    work.launch(_start, source, hops, queue, state, grid=rows)
    small, run, size = (_SERIAL_SMALL, _SERIAL_RUN, 1) if work.traits.serial_workgroups else (_SMALL, _RUN, _WORKGROUP)
    graph, head, level = (indptr, indices, hops, queue, state), 0, 0
    groups = min(-(-indices.size // (size * run)), 16 * work.traits.units)
    while True:
        work.launch(_cross_small_levels, *graph, head, level, small, groups=1, workgroup_size=size)
        head, tail, level = state.tolist()
        if head == tail:
            return hops
        if work.traits.serial_workgroups and (tail - head) * _ORDERED_SHARE > rows:
            work.launch(_put_in_order, hops, level, queue[head:tail], groups=1)
        degrees = work.empty(tail - head, work.long)
        work.launch(_find_degrees, indptr, queue[head:tail], degrees, grid=tail - head)
        offsets = exclusive_scan(work, degrees)
        work.launch(_cross_level, *graph, head, level + 1, offsets, run, groups=groups, workgroup_size=size)
        head, level = tail, level + 1


_search.__name__ = "bfs"
_routine = TraceableRoutine(_search)


def bfs(csr: Any, source: Any, *, out: Any = None, backend: str | None = None) -> Any:
    """The fewest hops from `source` to each vertex as i32, and -1 where there is no path.

    Each stored entry of row u and column v is an edge from u to v, whatever its value. `csr` is as for `spmv`.

    >>> from types import SimpleNamespace
    >>> csr = SimpleNamespace(indptr=[0, 1, 2, 2, 2], indices=[1, 2], shape=(4, 4))  # 0 -> 1 -> 2
    >>> ops.bfs(csr, 0)
    array([ 0,  1,  2, -1], dtype=int32)
    """
    if getattr(source, "ndim", None) == 0:  # As from `argmax`. It decides neither the device nor the result's kind.
        source = source.item()
    return _routine(*fields_of("bfs", csr, "indptr", "indices"), source, out=out, backend=backend)


def _search_in_python(csr: Csr, source: int) -> Array:
    hops, waiting = {source: 0}, collections.deque([source])
    while waiting:
        vertex = waiting.popleft()
        for neighbour in csr.indices[csr.indptr[vertex] : csr.indptr[vertex + 1]].tolist():
            if neighbour not in hops:
                hops[neighbour] = hops[vertex] + 1
                waiting.append(neighbour)
    return np.array([hops.get(vertex, -1) for vertex in range(csr.shape[0])], np.int32)


def _graph(indptr: Any, indices: Any) -> Csr:
    return Csr(np.array(indptr, np.int32), np.array(indices, np.int32), None, (len(indptr) - 1,) * 2)


def _inputs(rng: np.random.Generator) -> Iterator[Case]:
    hubs = random_matrix(rng, lw.f32, 20000)
    yield from (Case((hubs, source), label="hubs") for source in (1, hubs.shape[0] - 1))
    yield Case((_graph(np.arange(9001) * 3, rng.integers(9000, size=27000)), 5), label="wide levels")
    yield Case((_graph([*range(300), 299], range(1, 300)), 2), label="a path")
    for nodes, degree in itertools.product((2, 33, 500), (1, 2)):
        yield Case((_graph(np.arange(nodes + 1) * degree, rng.integers(nodes, size=nodes * degree)), nodes - 1))
    yield Case((_graph([0, 0], []), 0), label="no edges")


register(
    "lanewise.graphs.bfs",
    bfs,
    tier="library",
    oracle=_search_in_python,
    inputs=_inputs,
    cases=[Case((_graph([0, 1, 3, 4, 5], [2, 0, 1, 1, 0]), 0), np.array([0, 2, 1, -1], np.int32))],
)
