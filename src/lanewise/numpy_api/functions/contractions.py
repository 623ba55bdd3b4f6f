"""Sums of products over labelled axes, as in `np.einsum`. A long sum is a matrix product."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from lanewise import ops
from lanewise.errors import ArgumentError
from lanewise.graph.model.axes import broadcast_shape
from lanewise.graph.primitives import widened
from lanewise.graph.trace.traced import Traced
from lanewise.numpy_api.functions import picking, values

_SHORT = 4
"""A sum of so few products is written out, and so fuses with what comes before it too."""


class Term(NamedTuple):
    value: Traced
    labels: tuple[Hashable, ...]

    def arranged(self, labels: Sequence[Hashable]) -> Traced:
        """The value with its axes in this order, and size 1 for each label that it lacks."""
        x = self.value.transpose([self.labels.index(each) for each in labels if each in self.labels])
        return x[tuple(slice(None) if each in self.labels else None for each in labels)]

    def without_repeats(self) -> Term:
        x, labels = self
        for label, count in Counter(labels).items():
            for _ in range(count - 1):
                first, second = [k for k, each in enumerate(labels) if each == label][:2]
                if x.shape[first] != x.shape[second]:
                    raise ArgumentError(f"The axes {label!r} of shape {x.shape} differ.", "give them one size.")
                x = picking.diagonal(x, 0, first, second)
                labels = (*(each for k, each in enumerate(labels) if k not in (first, second)), label)
        return Term(x, labels)

    def summed(self, kept: Collection[Hashable]) -> Term:
        axes = tuple(k for k, each in enumerate(self.labels) if each not in kept)
        total = ops.sum(self.value, axes).astype(self.value.dtype) if axes else self.value
        return Term(total, tuple(each for each in self.labels if each in kept))


def contract(terms: Sequence[Term], output: Sequence[Hashable]) -> Traced:
    """An axis of size 1 broadcasts. The result has the operands' common type."""
    sizes: dict[Hashable, int] = {}
    for x, labels in terms:
        for label, extent in zip(labels, x.shape, strict=True):
            sizes[label] = broadcast_shape([(sizes.get(label, 1),), (extent,)], [str(label)] * 2)[0]
    left = []
    for x, (_, labels) in zip(values.promoted([term.value for term in terms]), terms, strict=True):
        x, labels = Term(x, labels).without_repeats()
        spread = tuple(k for k, label in enumerate(labels) if x.shape[k] != sizes[label])
        left.append(Term(x.squeeze(spread), tuple(label for k, label in enumerate(labels) if k not in spread)))

    def needed(pair: tuple[int, int]) -> set[Hashable]:
        return {*output, *(label for k, term in enumerate(left) if k not in pair for label in term.labels)}

    def growth(pair: tuple[int, int]) -> int:
        labels = needed(pair).intersection(left[pair[0]].labels + left[pair[1]].labels)
        return math.prod(sizes[label] for label in labels) - sum(left[k].value.size for k in pair)

    while len(left) > 1:
        pair = min(itertools.combinations(range(len(left)), 2), key=growth)
        product = _product(left[pair[0]], left[pair[1]], needed(pair), sizes)
        left = [*(term for k, term in enumerate(left) if k not in pair), product]
    return left[0].summed(output).arranged(output)


def _product(a: Term, b: Term, kept: set[Hashable], sizes: dict[Hashable, int]) -> Term:
    a, b = a.summed({*kept, *b.labels}), b.summed({*kept, *a.labels})
    batch, inner = ([each for each in a.labels if each in b.labels and (each in kept) == k] for k in (True, False))
    rows, columns = ([each for each in own.labels if each not in other.labels] for own, other in ((a, b), (b, a)))
    labels = (*batch, *rows, *columns)
    count, height, depth, width = (math.prod(sizes[each] for each in group) for group in (batch, rows, inner, columns))
    if depth <= _SHORT or height == width == 1:
        every = (*labels, *inner)
        total = Term(widened(a.arranged(every)) * widened(b.arranged(every)), every).summed(labels)
        return Term(total.value.astype(a.value.dtype), labels)
    left = a.arranged([*batch, *rows, *inner]).reshape(count, height, depth)
    right = b.arranged([*batch, *inner, *columns]).reshape(count, depth, width)
    return Term(ops.matmul(left, right).reshape([sizes[each] for each in labels]), labels)
