"""The standard library: array functions written in the kernel language.

Each takes any strides, `out=` and `backend=`, and fuses with its neighbours inside `@lw.fuse`. The activations
broadcast, and can be called on scalars inside a kernel.
Use each as a plain function: its attributes are private. `lw.registry` has each one's tolerance, laws and oracle.

>>> out = np.empty(2)
>>> ops.softmax(np.log([1.0, 3.0]), out=out, backend="cpu")
array([0.25, 0.75])
"""

from lanewise import lazy

# tools/op_reference.py writes __init__.pyi, which is what type checkers and editors see.
__all__ = lazy.export(  # noqa: PLE0605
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
