"""Working out, in the middle of a trace, a value that depends on none of the call's arrays."""

from __future__ import annotations

from typing import Any

from lanewise.backends.layout import dense_strides
from lanewise.errors import Site
from lanewise.graph.fusion.planning import plan
from lanewise.graph.model.nodes import Node
from lanewise.graph.model.trace import Output, Trace
from lanewise.graph.trace.traced import Traced
from lanewise.runtime.call.call import Call
from lanewise.runtime.call.signature import Convention, Signature
from lanewise.runtime.plan.run import run


def evaluated(x: Traced, known: dict[Node, Node]) -> Any:
    """As a NumPy array. `known` has a literal for each of the call's scalars that it needs."""
    trace = Trace(x.graph, replacements=known, results=Output(x.astype(x.dtype).node, dense_strides(x.shape)))
    call = Call(Signature((), {}, Convention.FUSED), (), None, "cpu")
    planned = plan(trace, call.arguments, call.backend, "constant", Site(), broadcasts=False)
    return run(planned.plan, call.arguments, call.backend)[0]
