"""The standard library: array functions written in the kernel language.

Each broadcasts, takes any strides, `out=` and `backend=`, and can be called on scalars inside a kernel.
`lw.registry` has each one's tolerance, laws and oracle.

    ops.swiglu(gate, up, out=hidden)
"""

from lanewise.ops import blocks as _blocks  # noqa: F401 (It registers the building blocks.)
from lanewise.ops.activations import (
    geglu,
    gelu,
    leaky_relu,
    leaky_relu_sq,
    powi,
    relu,
    residual_add,
    sigmoid,
    sigmoid_gate,
    silu,
    skip_gate,
    softcap,
    softplus,
    swiglu,
    tanh,
)

__all__ = [
    "geglu",
    "gelu",
    "leaky_relu",
    "leaky_relu_sq",
    "powi",
    "relu",
    "residual_add",
    "sigmoid",
    "sigmoid_gate",
    "silu",
    "skip_gate",
    "softcap",
    "softplus",
    "swiglu",
    "tanh",
]
