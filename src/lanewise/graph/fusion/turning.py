"""Transposed copies of small arrays that a kernel reads many times against their grain, as in all pairs of points."""

from __future__ import annotations

import math
from collections import ChainMap, Counter
from collections.abc import Callable
from dataclasses import replace

from lanewise.backends.layout import dense_strides
from lanewise.graph.fusion.demand import Read
from lanewise.graph.fusion.nests import Nest
from lanewise.graph.fusion.storage import InMemory, Storage
from lanewise.graph.model.nodes import Node
from lanewise.templates.formula import COLUMN, INNER

_FEWEST_READS, _FEWEST_USES, _SHORTEST = 1 << 21, 32, 16


def with_turned_copies(nest: Nest, temporary: Callable[[Node], Storage]) -> tuple[list[tuple[Storage, Storage]], Nest]:
    """Each array and its copy, and the nest that reads those."""
    domain, copies = nest.space.domain, dict[Storage, Storage]()
    points, lanes = math.prod(domain[:3]), INNER if domain.inner > 1 else COLUMN
    reads = [use for use in nest.demand().uses.values() if isinstance(use, Read)]
    counts = Counter(use.storage for use in reads)
    for storage, form in reads:
        if storage in copies or points * counts[storage] < _FEWEST_READS:
            continue
        node = storage.node
        steps = [
            term.step for term in form.terms if (term.source, term.unit) == (lanes, 1) and term.extent >= _SHORTEST
        ]
        axes = [k for k, stride in enumerate(storage.strides) if [stride] == steps and node.shape[k] > 1]
        is_reused = math.prod(term.extent for term in form.terms) * _FEWEST_USES <= points
        if axes and abs(steps[0]) > 1 and is_reused and node.size * 2 <= points:
            order = [*(k for k in range(len(node.shape)) if k != axes[0]), axes[0]]
            copies[storage] = replace(temporary(node), strides=dense_strides(node.shape, order))
    stored = ChainMap({source.node: [copy] for source, copy in copies.items()}, nest.stored.stored)  # type: ignore[arg-type]
    turned = nest._replace(stored=InMemory(stored, nest.stored.moment))
    return (list(copies.items()), turned) if copies and _reads_alike(nest, turned) else ([], nest)


def _reads_alike(first: Nest, second: Nest) -> bool:
    """Whether every view of the arrays has an index map in their copies too."""
    before, after = first.demand(), second.demand()
    return not after.cuts and before.uses.keys() == after.uses.keys()
