"""The operations that NumPy's ufuncs are, for kernels and for traced arrays."""

from __future__ import annotations

import numpy as np

_SAME_NAME = "add sqrt exp exp2 expm1 log log2 log1p sin cos tan sinh cosh tanh floor ceil trunc sign copysign"
UFUNCS: dict[np.ufunc, str] = {
    **{getattr(np, name): name for name in f"{_SAME_NAME} minimum maximum isnan isinf isfinite".split()},
    np.subtract: "sub",
    np.multiply: "mul",
    np.divide: "div",
    np.floor_divide: "floor_div",
    np.remainder: "mod",
    np.negative: "neg",
    np.absolute: "abs",
    np.power: "pow",
    np.rint: "round",
    np.arcsin: "asin",
    np.arccos: "acos",
    np.arctan: "atan",
    np.arctan2: "atan2",
    np.equal: "eq",
    np.not_equal: "ne",
    np.less: "lt",
    np.less_equal: "le",
    np.greater: "gt",
    np.greater_equal: "ge",
    np.left_shift: "shl",
    np.right_shift: "shr",
    np.bitwise_and: "bit_and",
    np.bitwise_or: "bit_or",
    np.bitwise_xor: "bit_xor",
    np.invert: "bit_not",
}
"""The operation of the table that each of NumPy's functions is."""
ON_BOOLS = {"add": "bit_or", "maximum": "bit_or", "mul": "bit_and", "minimum": "bit_and"}
"""What NumPy does in their place, where all operands are bools."""
COMPLEX_UFUNCS: dict[np.ufunc, str] = {
    **{getattr(np, name): name for name in ("conjugate", "reciprocal", "log10")},
    **{getattr(np, f"arc{name}"): f"a{name}" for name in ("sinh", "cosh", "tanh")},
}
"""Those that are an operation on complex numbers, and none of the table."""
