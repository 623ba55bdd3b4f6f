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
    from lanewise.ops.bytewise.checksums import adler32, crc32, fnv1a
    from lanewise.ops.bytewise.decoders import base64_decode, hex_decode
    from lanewise.ops.bytewise.matcher import Matcher
    from lanewise.ops.bytewise.text import line_starts, utf8_validate
    from lanewise.ops.compaction import compact, nonzero
    from lanewise.ops.embeddings import embedding, rope
    from lanewise.ops.folding import reduce
    from lanewise.ops.histograms import bincount
    from lanewise.ops.indexing import gather, scatter_add
    from lanewise.ops.matrix_product import matmul
    from lanewise.ops.normalization import cross_entropy, l2_norm, layer_norm, log_softmax, rms_norm, softmax
    from lanewise.ops.quantization import dequantize, quantize
    from lanewise.ops.reductions import all, any, argmax, argmin, logsumexp, max, mean, min, prod, std, sum, var
    from lanewise.ops.scanning import cumsum, scan
    from lanewise.ops.segments import segment_sum
    from lanewise.ops.sorting import argsort, sort, top_k
    from lanewise.ops.sparse import spmv
    from lanewise.ops.traversal import bfs

lazy.export(
    globals(),
    {
        "activations": "geglu gelu leaky_relu leaky_relu_sq powi relu "
        "residual_add sigmoid sigmoid_gate silu skip_gate softcap softplus swiglu tanh",
        "adamw": "adamw_step",
        "bytewise.checksums": "adler32 crc32 fnv1a",
        "bytewise.decoders": "base64_decode hex_decode",
        "bytewise.matcher": "Matcher",
        "bytewise.text": "line_starts utf8_validate",
        "embeddings": "embedding rope",
        "folding": "reduce",
        "matrix_product": "matmul",
        "normalization": "cross_entropy l2_norm layer_norm log_softmax rms_norm softmax",
        "quantization": "dequantize quantize",
        "reductions": "all any argmax argmin logsumexp max mean min prod std sum var",
        "sorting": "argsort sort top_k",
        "compaction": "compact nonzero",
        "histograms": "bincount",
        "indexing": "gather scatter_add",
        "scanning": "cumsum scan",
        "segments": "segment_sum",
        "sparse": "spmv",
        "traversal": "bfs",
    },
)

__all__ = [
    "Matcher",
    "adamw_step",
    "adler32",
    "all",
    "any",
    "argmax",
    "argmin",
    "argsort",
    "base64_decode",
    "bfs",
    "bincount",
    "compact",
    "crc32",
    "cross_entropy",
    "cumsum",
    "dequantize",
    "embedding",
    "fnv1a",
    "gather",
    "geglu",
    "gelu",
    "hex_decode",
    "l2_norm",
    "layer_norm",
    "leaky_relu",
    "leaky_relu_sq",
    "line_starts",
    "log_softmax",
    "logsumexp",
    "matmul",
    "max",
    "mean",
    "min",
    "nonzero",
    "powi",
    "prod",
    "quantize",
    "reduce",
    "relu",
    "residual_add",
    "rms_norm",
    "rope",
    "scan",
    "scatter_add",
    "segment_sum",
    "sigmoid",
    "sigmoid_gate",
    "silu",
    "skip_gate",
    "softcap",
    "softmax",
    "softplus",
    "sort",
    "spmv",
    "std",
    "sum",
    "swiglu",
    "tanh",
    "top_k",
    "utf8_validate",
    "var",
]
