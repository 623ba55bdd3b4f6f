"""What to write here for a name from NumPy, PyTorch, Triton, Numba or CUDA."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from lanewise.ir import OPERATIONS
from lanewise.ir.types import BY_NUMPY_NAME
from lanewise.lang.intrinsics.math_module import FORMS

_NAMES_BY_COUNTERPART = {
    "`lw.select(condition, a, b)`": "where",
    "`lw.clamp(v, low, high)`": "clip",
    "`(a + b - 1) // b`": "cdiv ceil_div ceildiv",
    "`abs(v)`": "abs absolute fabs",
    "`lw.pow(a, b)`": "power float_power",
    "`lw.round(v)`": "rint around",
    "`lw.minimum(a, b)`": "fmin",
    "`lw.maximum(a, b)`": "fmax",
    "`lw.sigmoid(v)`": "expit",
    "`v * v`": "square",
    "`a % b`": "mod remainder",
    "`a // b`": "floor_divide",
    "`math.pi`": "pi",
    "`math.inf`": "inf",
    "`math.nan`": "nan",
    "`lw.norm(v)`, for a vector": "norm length",
    "`lw.inverse(m)`, for a small matrix": "inv",
    "`lw.det(m)`, for a small matrix": "det determinant",
    "`lw.svd(m)`, for a small matrix": "svd svd2 svd3",
    "`lw.eye(n, dtype)`": "eye identity",
    "`lw.vector(a, b, ...)`": "vec2 vec3 vec4 Vector",
    "`lw.matrix(*rows)`": "mat22 mat33 mat44 Matrix",
    **{f"`lw.{name}`, for vectors and small matrices": name for name in ("cross", "diag", "outer", "trace")},
    "`lw.group_id(axis)`": "program_id blockIdx block_id block_idx workgroup_id",
    "`lw.group_count(axis)`": "num_programs gridDim grid_dim",
    "`lw.local_id(axis)`": "threadIdx thread_id thread_idx",
    "`lw.workgroup_size(axis)`": "blockDim block_dim block_size group_size local_size",
    "`lw.global_id(axis)`": "grid tid prange",
    "`lw.global_id()` or `lw.local_id()`, as a kernel is the code of one element, or else `range`": "arange",
    "`lw.barrier()`": "syncthreads __syncthreads sync_threads sync debug_barrier",
    "`lw.subgroup_shuffle(v, lane)`": "shfl_sync shfl shuffle",
    "`lw.SUBGROUP_SIZE`": "warpsize warp_size",
    "`lw.atomic_add(x, i, v)` and its like": "atomic atomicAdd",
    "`lw.atomic_exchange(x, i, v)`": "atomic_xchg",
    "`@lw.fuse` for a function of whole arrays, `@lw.kernel`, or `@lw.func` for a helper": "jit njit",
    '`@lw.fuse` for a function of whole arrays, or `torch.compile(model, backend="lanewise")`': "compile",
    "`@lw.elementwise`": "vectorize",
    "`lw.comptime`": "constexpr",
    "`lw.unroll(range(n))`": "static_range",
    "`lw.vjp(f, *args)`": "grad value_and_grad",
    "`lw.random_uniform(seed, counter)`": "random rand random_sample uniform default_rng",
    "`lw.random_normal(seed, counter)`": "randn normal standard_normal gauss",
    "`lw.random_bits(seed, counter) % n`": "randint integers randrange",
    "`lw.local(dtype, shape)` in a kernel, which starts as zeros, or `lw.splat(0.0, 3)` for a vector": (
        "empty zeros ones full empty_like zeros_like"
    ),
    "`lw.vector(a, b, ...)` or `lw.local(dtype, shape)` in a kernel, and `lw.asarray` outside": "array asarray tensor",
    "`lw.group_scan(v)` across a workgroup, or `ops.cumsum` on whole arrays": "cumsum",
    "`a @ b` on tiles in a kernel, or `ops.matmul` on whole arrays": "matmul",
    **{
        f"Python's `{name}` or a loop in a kernel, `lw.group_{name}(v)` across a workgroup, "
        f"`t.{name}(axis)` of a tile, or `ops.{name}` on whole arrays": f"{name} a{name}"
        for name in ("sum", "min", "max")
    },
    **{f"`lw.{dtype}`": name for name, dtype in BY_NUMPY_NAME.items()},
}
_COUNTERPARTS = {name: ours for ours, names in _NAMES_BY_COUNTERPART.items() for name in names.split()}
_LIBRARIES = ("numpy", "scipy", "torch", "triton", "numba", "cupy", "jax", "random", "_random", "lanewise")


def counterpart(name: str) -> str | None:
    """The fix for a name that means something elsewhere."""
    if name in _COUNTERPARTS:
        return f"use {_COUNTERPARTS[name]}."
    short = name.replace("arc", "a", 1)
    if short not in OPERATIONS and getattr(math, short, None) in FORMS:
        return f"use `math.{short}` in a kernel."
    return function_named(short)


def function_named(name: str) -> str | None:
    """The fix that points to the math function or the op of this name. Both lists are in layers above this one."""
    if name in OPERATIONS and name in getattr(sys.modules["lanewise"], "__all__", ()):
        return f"use `lw.{name}`."
    if name in getattr(sys.modules.get("lanewise.ops"), "__all__", ()):
        return f"use `ops.{name}` of `lanewise.ops` on whole arrays, outside kernels."
    return None


def library_of_function(function: Any) -> str | None:
    """Which of the libraries whose names are known here a function or a method belongs to."""
    owner = getattr(function, "__self__", None)
    for module in (getattr(function, "__module__", None), type(owner).__module__):
        if isinstance(module, str) and (library := module.partition(".")[0]) in _LIBRARIES:
            return library
    return "numpy" if isinstance(function, np.ufunc) else None
