"""The kinds of node, from which every function of arrays is made.

Each file has, for its kinds, the function that makes a node and the `Kind` with its gradient and its demand. The
gradient of one kind is made of others, so the files refer to each other as modules.
"""

from lanewise.graph.primitives import complexes, views
from lanewise.graph.primitives.calls import call_host, call_routine
from lanewise.graph.primitives.gathers import take
from lanewise.graph.primitives.leaves import iota, literal
from lanewise.graph.primitives.maps import apply, constants, full, widened
from lanewise.graph.primitives.overrides import detached, variable, with_derivative
from lanewise.graph.primitives.products import product
from lanewise.graph.primitives.puts import put
from lanewise.graph.primitives.quantized import dequantized
from lanewise.graph.primitives.reductions import combined, reduce
from lanewise.graph.primitives.scalars import on_host
from lanewise.graph.primitives.updates import update

__all__ = [
    "apply",
    "call_host",
    "call_routine",
    "combined",
    "complexes",
    "constants",
    "dequantized",
    "detached",
    "full",
    "iota",
    "literal",
    "on_host",
    "product",
    "put",
    "reduce",
    "take",
    "update",
    "variable",
    "views",
    "widened",
    "with_derivative",
]
