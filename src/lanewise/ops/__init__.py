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
        "attending.definition": "attention",
        "bytewise.checksums": "adler32 crc32 fnv1a",
        "bytewise.decoders": "base64_decode hex_decode",
        "bytewise.matcher": "Matcher",
        "bytewise.text": "line_starts utf8_validate",
        "graphs.sparse": "spmv",
        "graphs.traversal": "bfs",
        "neural.activations": "geglu gelu leaky_relu leaky_relu_sq powi relu "
        "residual_add sigmoid sigmoid_gate silu skip_gate softcap softplus swiglu tanh",
        "neural.adamw": "adamw_step",
        "neural.dropout": "dropout",
        "neural.embeddings": "embedding rope",
        "neural.linear_loss": "linear_cross_entropy",
        "neural.normalization": "cross_entropy l2_norm layer_norm log_softmax rms_norm softmax",
        "neural.quantization": "dequantize quantize",
        "ordering.sorting": "argsort sort top_k",
        "parallel.compaction": "compact nonzero",
        "parallel.grouped_product": "grouped_matmul",
        "parallel.histograms": "bincount",
        "parallel.indexing": "gather scatter_add",
        "parallel.matrix_product": "matmul",
        "parallel.scanning": "cumsum scan",
        "parallel.segments": "segment_sum",
        "reducing.folding": "reduce",
        "reducing.reductions": "all any argmax argmin logsumexp max mean min prod std sum var",
    },
)
