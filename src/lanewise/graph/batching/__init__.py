"""An array function over a batch, for `torch.vmap` and `jax.vmap`.

The function is traced on one item, and its graph is then made again with a leading axis. `rules.py` does that for each
kind of node, `batcher.py` for a graph, and `function.py` for a call.
"""

from lanewise.graph.batching.function import Batched

__all__ = ["Batched"]
