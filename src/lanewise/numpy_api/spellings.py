"""How a traced array spells what a tensor has under another name."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from lanewise.lang.counterparts import function_named

_KEYWORDS = {"dim": "axis", "keepdim": "keepdims", "correction": "ddof", "unbiased": "ddof"}
_CASTS = {
    "float": "f32",
    "double": "f64",
    "half": "f16",
    "bfloat16": "bf16",
    "int": "i32",
    "long": "i64",
    "bool": "bool",
}
_METHODS = {
    **{name: f"`x.astype(lw.{dtype})`" for name, dtype in _CASTS.items()},
    **dict.fromkeys(("to", "type", "type_as"), "`x.astype(dtype)`"),
    **dict.fromkeys(("contiguous", "clone"), "`x` as it is"),
    **dict.fromkeys(("expand", "expand_as"), "`np.broadcast_to(x, shape)`"),
    **dict.fromkeys(("clamp", "clamp_min", "clamp_max"), "`x.clip(low, high)`"),
    "view": "`x.reshape(shape)`, or `lw.bitcast(x, dtype)` for another type",
    "unsqueeze": "`np.expand_dims(x, axis)`, or an index such as `x[:, None]`",
    "permute": "`x.transpose(axes)`",
    "t": "`x.T`",
    "dim": "`x.ndim`",
    "numel": "`x.size`",
    "detach": "`lw.stop_gradient(x)`",
    "masked_fill": "`lw.select(mask, value, x)`",
    "chunk": "`np.split(x, count, axis)`",
    "norm": "`lw.sqrt((x * x).sum(axis))`",
    "abs": "`abs(x)`",
    "square": "`x * x`",
    "amax": "`x.max(axis)`",
    "amin": "`x.min(axis)`",
}


def of_attribute(name: str) -> str:
    """The fix for one that a traced array lacks."""
    if name in _METHODS:
        return f"use {_METHODS[name]}."
    if fix := function_named(name):
        return fix
    if hasattr(np.ndarray, name):
        return "use a function of `lw` or `lanewise.ops`."
    return "use NumPy's spelling, whatever the kind of array, or a function of `lw` or `lanewise.ops`."


def of_keywords(given: Iterable[str]) -> str | None:
    """The fix for any of PyTorch's keywords among these."""
    renamed = [f"`{_KEYWORDS[name]}=` for `{name}=`" for name in given if name in _KEYWORDS]
    return f"write {' and '.join(renamed)}, as in NumPy." if renamed else None
