"""Finding the values that are better stored than the matrix products that they come from.

Fusion computes an elementwise value again wherever it is needed. In `x = x + f(x) @ w`, repeated, each layer would then
add up all the products before it, in a kernel unlike any other layer's.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from lanewise.graph.model.nodes import Node


def residuals(nodes: Sequence[Node]) -> set[Node]:
    """Each is a product's only use, and meets a product that comes later. One of the two has to be stored anyway."""
    uses = Counter(arg for node in nodes for arg in set(node.args))
    depths: list[int] = []
    for node in nodes:
        depths.append(max((depths[arg.serial] for arg in node.args), default=0) + (node.op == "product"))

    def is_own_product(node: Node) -> bool:
        while node.op == "view" and uses[node] == 1 and node.size == node.args[0].size:
            node = node.args[0]
        return node.op == "product" and uses[node] == 1

    return {
        arg
        for node in nodes
        if node.op == "apply"
        for arg in node.args
        if arg.op == "result" and arg.args[0].op == "apply" and uses[arg] > 1
        if depths[arg.serial] < depths[node.serial] and any(map(is_own_product, arg.args[0].args))
    }
