"""How a traced array spells what a tensor has under another name."""

from __future__ import annotations

import contextlib
import itertools
import re
import traceback
from collections.abc import Iterable, Iterator

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.graph.trace.tracing import noted
from lanewise.lang.counterparts import function_named
from lanewise.numpy_api.state import purity

_ARRAY_LIBRARIES = "numpy", "scipy", "pandas", "matplotlib"
USE_OURS = "use `lanewise.ops`, `lw` math or a @lw.elementwise function, or call it outside the fused function."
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
    **dict.fromkeys(("copy_", "fill_", "zero_"), "an assignment, `x[...] = value`"),
    **dict.fromkeys(("add_", "sub_", "mul_", "div_"), "an operator, such as `x += value`"),
    "contiguous": "`x` as it is",
    "clone": "`x.copy()`",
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
_NEAREST = {
    **dict.fromkeys(
        ("unique", "compress", "trim_zeros"), "use a mask, as in `np.where(mask, x, 0)` or `x[mask].sum()`"
    ),
    "argwhere": "use `np.nonzero`, whose results can index an array",
    **dict.fromkeys(("partition", "argpartition"), "use `np.sort`, `np.argsort` or `ops.top_k`"),
    "place": "write `x[mask] = values`",
    **dict.fromkeys(("apply_along_axis", "apply_over_axes"), "use a function that takes `axis=`"),
    **dict.fromkeys(("reduce", "reduceat"), "use `ops.reduce` or `ops.segment_sum`"),
    "accumulate": "use `ops.scan`",
    "at": "use `np.add.at`, `np.maximum.at` or `x[indices] = value`",
    "histogramdd": "use `np.histogram2d` or `np.bincount`",
    "geomspace": "use `np.logspace`",
    **dict.fromkeys(("cumulative_sum", "cumulative_prod"), "use `np.cumsum` or `np.cumprod`"),
}


class Unsupported(ArgumentError):
    """One of NumPy's functions, or one way to call it, has no stand-in. NumPy itself could still run the call."""


def missing(name: str) -> Unsupported:
    nearest = _NEAREST.get(name.rpartition(".")[2])
    whose = "" if name.startswith("scipy.") else "NumPy's "
    return Unsupported(f"{whose}`{name}` cannot be traced.", f"{nearest}." if nearest else USE_OURS)


def in_full(name: str) -> str:
    """The name of one of NumPy's or SciPy's functions, as a program spells it."""
    return name if name.startswith("scipy.") else f"np.{name}"


def of_attribute(name: str) -> str:
    """The fix for one that a traced array lacks."""
    if name in _METHODS:
        return f"use {_METHODS[name]}."
    if name in ("append", "extend", "insert", "pop", "index", "count"):
        return "a list of numbers, or an empty one, is an array. Capture the list, or pass it as an object's attribute."
    if fix := function_named(name):
        return fix
    if hasattr(np.ndarray, name):
        return "use a function of `lw` or `lanewise.ops`."
    return "use NumPy's spelling, whatever the kind of array, or a function of `lw` or `lanewise.ops`."


def of_keywords(given: Iterable[str]) -> str | None:
    """The fix for any of PyTorch's keywords among these."""
    renamed = [f"`{_KEYWORDS[name]}=` for `{name}=`" for name in given if name in _KEYWORDS]
    return f"write {' and '.join(renamed)}, as in NumPy." if renamed else None


@contextlib.contextmanager
def naming_misuse() -> Iterator[None]:
    """Give a fix for the misuses of a traced array that it has no hook to see."""
    try:
        yield
    except TypeError as error:
        if isinstance(error, ArgumentError) and _is_from_scipy_sparse(error):
            raise sparse_error() from error
        if isinstance(error, ArgumentError):
            if called := _library_function(error):
                raise _cannot_call(called, error) from error
            raise
        if str(error) == "'int' object is not callable" and ".size(" in _last_line(error):
            raise ArgumentError("A traced array's `size` is a number, as in NumPy.", "use `.shape[axis]`.") from error
        if wrong := re.match(r"Numeric\.(\w+)\(\) got an unexpected keyword argument '(\w+)'", str(error)):
            fix = of_keywords([wrong[2]]) or "pass the arguments that NumPy's method takes."
            raise ArgumentError(f"A traced array's `{wrong[1]}` takes no `{wrong[2]}=`.", fix) from error
        if f"{__package__}.array." in str(error):  # JAX's functions name the class.
            raise ArgumentError(f"Another library cannot take a traced array: {error}", USE_OURS) from error
        raise
    except AttributeError as error:
        if _is_from_scipy_sparse(error):
            raise sparse_error() from error
        raise
    except ValueError as error:
        if isinstance(error.__cause__, ArgumentError):  # NumPy hides it, where an element of a real array is assigned.
            raise real_target_error() from error.__cause__
        raise


def _is_from_scipy_sparse(error: Exception) -> bool:
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(name.startswith("scipy.sparse") for name in modules)


def _library_function(error: Exception) -> str | None:
    """The one that the user's code called, if the error came from its Python code and not from the user's."""
    found = None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module = str(frame.f_globals.get("__name__"))
        if not purity.is_library(module):
            found = None
        elif found is None and module.partition(".")[0] in _ARRAY_LIBRARIES:
            public = itertools.takewhile(lambda part: part not in ("lib", "core") and part[0] != "_", module.split("."))
            found = ".".join([*public, frame.f_code.co_qualname.removesuffix(".__init__")]).replace("numpy.", "np.")
    return found


def _cannot_call(called: str, error: ArgumentError) -> ArgumentError:
    fix = "call it outside the fused function, and pass its result in, or return what it needs."
    if called.startswith("scipy.stats."):
        fix += " The functions of `scipy.special` work here, such as `ndtr` for the normal distribution's `cdf`."
    if called.startswith("scipy.interpolate."):
        fix += " `np.interp` works here."
    return ArgumentError(f"`{called}` cannot take a traced array. {error.message}", fix)


def _last_line(error: Exception) -> str:
    return traceback.extract_tb(error.__traceback__, limit=-1)[0].line or ""


def refusal(message: str, fix: str) -> ArgumentError:
    """For what the plain function could do. It fails the call even if the function catches it."""
    return noted(ArgumentError(message, fix))


def sparse_error() -> ArgumentError:
    return refusal(
        "This sparse matrix of another library cannot be multiplied by a traced array.",
        "make it `lw.csr(matrix)`, once, outside the fused function.",
    )


REAL_TARGET = "A traced value cannot be written to a real array."
REAL_TARGET_FIX = "pass that array as an argument. If the function makes it, use `np.zeros` or `np.zeros_like`."


def real_target_error() -> ArgumentError:
    return refusal(REAL_TARGET, REAL_TARGET_FIX)


def reshaping_error() -> ArgumentError:
    return refusal("An array of a fused function cannot change its own shape.", "write `x = x.reshape(shape)`.")
