"""Defining an activation: a scalar function, with checks of its arguments' types, in the registry."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lanewise.errors import ArgumentError
from lanewise.graph.functions.elementwise import Elementwise
from lanewise.ir import DType, types
from lanewise.ir.types import INTEGERS
from lanewise.lang.function import Func
from lanewise.ops.catalog.registration import register
from lanewise.ops.common.refusals import either, not_floats


def activation_op(
    *,
    integers: Sequence[str] = (),
    choices: Mapping[str, Sequence[str]] | None = None,
    slopes: Func | None = None,
    is_gated: bool = False,
    **entry: Any,
) -> Callable[[Callable[..., Any]], Elementwise]:
    """Make a scalar function a registered op. Its operands are floats, but for `integers` and `choices`."""
    options = choices or {}

    def decorate(function: Callable[..., Any]) -> Elementwise:
        name = function.__name__
        operands = [key for key in inspect.signature(function).parameters if key not in (*integers, *options)]

        def check(arguments: dict[str, Any]) -> None:
            _check_floats(name, {key: arguments[key] for key in operands})
            for key in integers:
                if not arguments[key].is_integer:
                    raise ArgumentError(
                        f"The {key} of {name} is {arguments[key]}, but it must be an integer.",
                        f"pass a Python int, or an array of {either(INTEGERS)}.",
                    )
            for key, allowed in options.items():
                if arguments[key] not in allowed:
                    raise ArgumentError(f"{name} has no {key}={arguments[key]!r}.", f"pass {either(allowed)}.")

        op = Elementwise(function, region=f"lanewise.nn.{name}", check=check, slopes=slopes, is_gated=is_gated)
        register(f"lanewise.nn.{name}", op, tier="library", **entry)
        return op

    return decorate


def _check_floats(name: str, dtypes: dict[str, DType]) -> None:
    # A Python int may stand beside a float, as in softcap(x, 30).
    has_float = any(dtype.is_float for dtype in dtypes.values())
    for key, dtype in dtypes.items():
        if not dtype.is_float and not (dtype is types.index and has_float):
            raise not_floats(name, key, "an int" if dtype is types.index else dtype)
