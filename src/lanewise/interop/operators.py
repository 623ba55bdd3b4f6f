"""The definitions of the two operators that stand for array functions in PyTorch's graphs. `custom_op.py` runs them.

`lanewise::call` is for torch.compile, which has taken the gradient already. `lanewise::function` is for every other
tracer. It has a gradient and follows torch.vmap, which costs each call a few microseconds.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch


def _later(name: str) -> Callable[..., Any]:
    """This module may be loaded while PyTorch is importing its compiler, so it imports nothing more."""

    @functools.cache
    def find() -> Any:
        return getattr(importlib.import_module("lanewise.interop.custom_op"), name)

    return lambda *args: find()(*args)


_PARAMETERS = "str name, Tensor[] tensors, SymInt[] numbers, SymInt[] sizes, Scalar[]? floats=None"
"""A call's numbers are the `floats` and then the `numbers`."""
# `torch.library.custom_op` would add more to each call than the launch takes.
_LIBRARY = torch.library.Library("lanewise", "DEF")
for _name in "call", "function":
    _LIBRARY.define(f"{_name}({_PARAMETERS}) -> Tensor[]")
    _LIBRARY.impl(_name, _later("run"), "CompositeExplicitAutograd")
    torch.library.register_fake(f"lanewise::{_name}", _later("allocate"), lib=_LIBRARY)
_LIBRARY.impl("function", _later("with_gradient"), "Autograd")
_LIBRARY.impl("function", _later("called"), "FuncTorchDynamicLayerFrontMode")

CALL, FUNCTION = torch.ops.lanewise.call.default, torch.ops.lanewise.function.default
