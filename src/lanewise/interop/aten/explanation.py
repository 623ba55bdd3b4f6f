"""`lw.explain`: which parts of a model are Lanewise's kernels, and which stay with PyTorch."""

from __future__ import annotations

from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from torch import fx

from lanewise.runtime.plan.explanation import ExplainedKernel


@dataclass(repr=False)
class ModelExplanation:
    kernels: list[ExplainedKernel] = field(default_factory=list)
    """Those that a call launches, in order."""
    left: Counter[tuple[str, str]] = field(default_factory=Counter)
    """How often PyTorch runs each operator, by its name and the reason."""
    graphs: int = 0
    """With more than one, some Python runs between them. What that does is not listed."""

    def __repr__(self) -> str:
        if not self.graphs:
            return "torch.compile made no graph, so PyTorch runs it all. TORCH_LOGS=graph_breaks shows why."
        counts = {"graph": self.graphs, "kernel": len(self.kernels), "operator": self.left.total()}
        graphs, kernels, operators = (f"{n} {noun}{'s' * (n != 1)}" for noun, n in counts.items())
        lines = [f"{count:5} x {name}: {reason}" for (name, reason), count in self.left.most_common()]
        return "\n".join([f"{graphs}, with {kernels} of Lanewise and {operators} left to PyTorch", *lines])


WATCHING: ContextVar[ModelExplanation | None] = ContextVar("watching", default=None)


class Watcher(fx.Interpreter):  # type: ignore[misc]
    """Runs a partitioned graph, and notes what each node does."""

    def __init__(self, module: fx.GraphModule, found: ModelExplanation) -> None:
        super().__init__(module)
        self.extra_traceback, self._found = False, found
        found.graphs += 1

    def run_node(self, node: fx.Node) -> Any:
        result = super().run_node(node)
        if segment := node.meta.get("segment"):
            values, _ = self.fetch_args_kwargs_from_env(node)
            if reason := segment.refusal(*values):
                self._found.left.update((str(each), reason) for each in segment.operators)
            else:
                self._found.kernels += segment.kernels(*values)
        elif reason := node.meta.get("left"):
            self._found.left[str(node.target), reason] += 1
        return result
