"""The standard library: array functions written in the kernel language.

Each takes any strides, `out=` and `backend=`, and fuses with its neighbours inside `@lw.fuse`. The activations
broadcast, and can be called on scalars inside a kernel.
`lw.registry` has each one's tolerance, laws and oracle.

    ops.swiglu(gate, up, out=hidden)
"""

from typing import TYPE_CHECKING

from lanewise import lazy

if TYPE_CHECKING:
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
    from lanewise.ops.adamw import adamw_step
    from lanewise.ops.embeddings import embedding, rope
    from lanewise.ops.folding import reduce
    from lanewise.ops.normalization import cross_entropy, l2_norm, layer_norm, log_softmax, rms_norm, softmax
    from lanewise.ops.quantization import dequantize, quantize
    from lanewise.ops.reductions import all, any, argmax, argmin, logsumexp, max, mean, min, prod, std, sum, var

lazy.export(
    globals(),
    {
        "activations": "geglu gelu leaky_relu leaky_relu_sq powi relu "
        "residual_add sigmoid sigmoid_gate silu skip_gate softcap softplus swiglu tanh",
        "adamw": "adamw_step",
        "embeddings": "embedding rope",
        "folding": "reduce",
        "normalization": "cross_entropy l2_norm layer_norm log_softmax rms_norm softmax",
        "quantization": "dequantize quantize",
        "reductions": "all any argmax argmin logsumexp max mean min prod std sum var",
    },
)

__all__ = [
    "adamw_step",
    "all",
    "any",
    "argmax",
    "argmin",
    "cross_entropy",
    "dequantize",
    "embedding",
    "geglu",
    "gelu",
    "l2_norm",
    "layer_norm",
    "leaky_relu",
    "leaky_relu_sq",
    "log_softmax",
    "logsumexp",
    "max",
    "mean",
    "min",
    "powi",
    "prod",
    "quantize",
    "reduce",
    "relu",
    "residual_add",
    "rms_norm",
    "rope",
    "sigmoid",
    "sigmoid_gate",
    "silu",
    "skip_gate",
    "softcap",
    "softmax",
    "softplus",
    "std",
    "sum",
    "swiglu",
    "tanh",
    "var",
]
