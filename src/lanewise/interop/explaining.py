"""`lw.explain`."""

from __future__ import annotations

import itertools
import sys
from typing import Any

from lanewise.errors import ArgumentError
from lanewise.graph.functions.function import ArrayFunction
from lanewise.numpy_api.fuse import Method
from lanewise.runtime.call.trees import map_leaves

_SERIALS = itertools.count()


def explain(model: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What `torch.compile(model, backend="lanewise")` does with these arguments, and what it leaves to PyTorch.

    It calls the model once, on copies of the tensors among the arguments. The module's buffers and the random
    generators are put back afterwards. For a function of Lanewise's own, it is that function's `explain`.

    >>> len(lw.explain(ops.softmax, np.ones((4, 100))).kernels)
    1
    """
    if isinstance(model, ArrayFunction | Method):
        return model.explain(*args, **kwargs)
    if (torch := sys.modules.get("torch")) is None or not callable(model):
        raise ArgumentError(
            f"{model!r:.60} is neither a PyTorch model nor a fused function.", "pass one of those, and its arguments."
        )
    from lanewise.interop.aten import backend, explanation

    def copied(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        copy = value.detach().clone().requires_grad_(value.requires_grad)
        return copy if value.is_leaf else copy.clone()

    args, kwargs = map_leaves(copied, (args, kwargs))
    model = getattr(model, "_orig_mod", model)
    buffers = [(each, each.clone()) for each in (model.buffers() if isinstance(model, torch.nn.Module) else ())]
    token = explanation.WATCHING.set(found := explanation.ModelExplanation())
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):
            torch.compile(_new_caller(model), backend=backend.lanewise)(*args, **kwargs)
    finally:
        explanation.WATCHING.reset(token)
        for buffer, before in buffers:
            buffer.data.copy_(before)
    return found


def _new_caller(model: Any) -> Any:
    """PyTorch counts compilations and remembers failures by code, and these must not count against the model's."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return model(*args, **kwargs)

    call.__code__ = call.__code__.replace(co_name=f"explained_{next(_SERIALS)}")
    return call
