"""The standard library: array functions written in the kernel language.

Each takes any strides, `out=` and `backend=`, and fuses with its neighbours inside `@lw.fuse`. The activations
broadcast, and can be called on scalars inside a kernel.
Use each as a plain function: its attributes are private. `lw.registry` has each one's tolerance, laws and oracle.

>>> out = np.empty(2)
>>> ops.softmax(np.log([1.0, 3.0]), out=out, backend="cpu")
array([0.25, 0.75])
"""

# tools/op_reference.py writes this file. A decorator cannot tell a type checker that it adds `out` and `backend`.
# fmt: off
# ruff: noqa

from typing import Any, SupportsIndex

from lanewise.ops.bytewise.matcher import Matcher as Matcher
def adamw_step(param: Any, grad: Any, m: Any, v: Any, *, step: SupportsIndex, lr: float = 0.001, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-08, weight_decay: float = 0.01, backend: str | None = None) -> None:
    r"""One step of `torch.optim.AdamW`, which updates `param` and the moments `m` and `v` in place.

    `step` counts from 1. The four arrays have one shape, and each may have its own float type. It is one kernel, and
    new values of `step` or of the other numbers compile nothing.

    >>> param, m, v = np.ones(2), np.zeros(2), np.zeros(2)
    >>> ops.adamw_step(param, np.array([5.0, -5.0]), m, v, step=1, lr=0.1, weight_decay=0.0)
    >>> param  # A first step moves each by `lr`, against its gradient.
    array([0.9, 1.1])"""
def adler32(data: Any, value: SupportsIndex = 1, *, backend: str | None = None) -> int:
    r"""zlib's Adler-32, as an int. To continue an earlier checksum, pass it as `value`.

    >>> ops.adler32(b"Wikipedia") == 0x11E60398
    True"""
def all(x: Any, axis: Any = None, keepdims: bool = False, *, out: Any = None, backend: str | None = None) -> Any:
    r"""Whether no element is zero.

    >>> ops.all(np.array([[1, 5], [1, 0]]), axis=1)
    array([ True, False])"""
def any(x: Any, axis: Any = None, keepdims: bool = False, *, out: Any = None, backend: str | None = None) -> Any:
    r"""Whether some element is not zero.

    >>> ops.any(np.array([[0, 5], [0, 0]]), axis=1)
    array([ True, False])"""
def argmax(x: Any, axis: Any = None, keepdims: bool = False, *, out: Any = None, backend: str | None = None) -> Any:
    r"""The i64 position of the first greatest element, or the first NaN. Several axes count in row-major order.

    >>> ops.argmax(np.array([4, 9, 1, 9]))
    array(1)"""
def argmin(x: Any, axis: Any = None, keepdims: bool = False, *, out: Any = None, backend: str | None = None) -> Any:
    r"""The i64 position of the first least element, or the first NaN. Several axes count in row-major order.

    >>> ops.argmin(np.array([4, 9, 1, 1]))
    array(2)"""
def argsort(x: Any, axis: Any = -1, *, out: Any = None, backend: str | None = None) -> Any:
    r"""The indices that sort an axis, or all the elements with `axis=None`. The sort is stable, and NaN comes last.

    >>> ops.argsort(np.array([5, 2, 5, 2]))
    array([1, 3, 0, 2])"""
def attention(q: Any, k: Any, v: Any, *, causal: Any = False, scale: Any = None, mask: Any = None, window: Any = None, kv_lengths: Any = None, score: Any = None, out: Any = None, backend: str | None = None) -> Any:
    r"""softmax(q @ k.mT * scale) @ v, for arrays of `(batch, heads, length, dim)`, without storing the scores.

    `k` and `v` may have fewer heads than `q`, as in grouped-query attention. `scale` defaults to `1 / sqrt(dim)`, and
    `dim` is at most 256. With `causal`, the last query sees every key, and each earlier query one fewer. `window=n`
    keeps only the latest `n` of a query's keys. `mask` broadcasts to `(batch, heads, queries, keys)`, and is either
    bool, where True is kept, or added to the scores. `kv_lengths` has the number of keys in use for each item of the
    batch. `score` is a `@lw.func` of `(score, batch, head, query, key)`, which is applied after scaling and before
    `mask`. A query that sees no key gives zeros.

    >>> q, v = np.zeros((1, 1, 2, 8)), np.array([2.0, 6.0]).reshape(1, 1, 2, 1)
    >>> ops.attention(q, q, v, causal=True).ravel()
    array([2., 4.])"""
def base64_decode(data: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""The bytes that base64 text stands for, as u8.

    The text may be a str. It may use either alphabet, have white space anywhere, and lack its padding. Anything else
    is an `ArgumentError` that names the offset of the bad byte.

    >>> bytes(ops.base64_decode("TWFu"))
    b'Man'"""
def bfs(csr: Any, source: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""The fewest hops from `source` to each vertex as i32, and -1 where there is no path.

    Each stored entry of row u and column v is an edge from u to v, whatever its value. `csr` is as for `spmv`.

    >>> from types import SimpleNamespace
    >>> csr = SimpleNamespace(indptr=[0, 1, 2, 2, 2], indices=[1, 2], shape=(4, 4))  # 0 -> 1 -> 2
    >>> ops.bfs(csr, 0)
    array([ 0,  1,  2, -1], dtype=int32)"""
def bincount(x: Any, minlength: SupportsIndex = 0, *, out: Any = None, backend: str | None = None) -> Any:
    r"""How often each of 0, 1, ... `max(x)` occurs in a 1-D array of integers, as i64, padded to `minlength`.

    A negative element is refused. The call waits for the largest element.

    >>> ops.bincount(np.array([2, 0, 2]), minlength=4)
    array([1, 0, 2, 0])"""
def compact(x: Any, mask: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""NumPy's `x[mask]`: the elements where a bool array is true, in row-major order.

    A mask with the shape of only the first axes of `x` keeps whole rows. The call waits for the number kept.

    >>> x = np.array([3, -1, 4, -5])
    >>> ops.compact(x, x > 0)
    array([3, 4])"""
def crc32(data: Any, value: SupportsIndex = 0, *, backend: str | None = None) -> int:
    r"""The CRC-32 of zlib, gzip and PNG, as an int. To continue an earlier checksum, pass it as `value`.

    >>> ops.crc32(b"123456789") == ops.crc32(b"6789", ops.crc32(b"12345")) == 0xCBF43926
    True"""
def cross_entropy(logits: Any, labels: Any, ignore_index: SupportsIndex = -100, *, out: Any = None, backend: str | None = None) -> Any:
    r"""One f32 loss for each row of logits along the last axis.

    A label equal to `ignore_index` gives 0. Any other that is not a class raises `lw.BoundsError`.
    With 16-bit logits, the loss may be off by 3e-5.

    >>> ops.cross_entropy(np.zeros((2, 2)), np.array([0, -100])).round(3)  # An even guess costs log(2).
    array([0.693, 0.   ], dtype=float32)"""
def cumsum(x: Any, axis: Any = None, *, out: Any = None, backend: str | None = None) -> Any:
    r"""The running sum along an axis, or along all the elements in row-major order.

    Integers and bools give i64, or u64 if unsigned, and wrap. f16 and bf16 are added in f32. Floats are added in a
    fixed tree, so a result may be a rounding below the one before it even where no term is negative.

    >>> ops.cumsum(np.array([[1, 2], [3, 4]]))
    array([ 1,  3,  6, 10])"""
def dequantize(codes: Any, scales: Any, bits: SupportsIndex | None = None, group_size: SupportsIndex | None = None, *, dtype: Any = None, out: Any = None, backend: str | None = None) -> Any:
    r"""Each code of `quantize` times its group's scale, as `dtype` or else in the type of `scales`.

    The codes' dtype gives their width (i8 for 8 bits, u8 for 4), and the shapes give the group size. So `bits` and
    `group_size` are optional, and are only checked. Inside `@lw.fuse`, `x @ ops.dequantize(codes, scales).T` reads the
    codes, and never stores the wide weight.

    >>> ops.dequantize(np.array([127, -10, 3, 0], np.int8), np.array([2.0]))
    array([254., -20.,   6.,   0.])"""
def dropout(x: Any, p: Any, seed: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""Each element is 0 with probability `p`, even if it is not finite, and is otherwise scaled by 1 / (1 - p).

    The mask depends on the seed and each element's row-major position alone. So it is the same on every backend and
    in the backward pass, which stores none. Give each layer and each step a seed of its own.

    `seed` is an integer from 0 to 2**64 - 1, or an integer array without axes, which a CUDA graph can vary. Changing
    `seed` or `p` causes no new trace. If your own fused function takes the seed, annotate it `seed: lw.u64`.

    Element `i` is kept if `(w >> 1) / 2**31 >= p`. Here `w` is word `i % 4` of Philox4x32-10, with the key
    `(seed % 2**32, seed >> 32)` and the counter `(i // 4 % 2**32, i // 4 >> 32, 1, 0)`.

    >>> ops.dropout(np.ones(8), 0.5, seed=0)
    array([2., 2., 0., 2., 2., 2., 0., 0.])"""
def embedding(table: Any, ids: Any, *, fill: Any = None, out: Any = None, backend: str | None = None) -> Any:
    r"""The row of a 2-D table for each id, with shape `(*ids.shape, table.shape[1])`.

    An id outside `0 <= id < len(table)` raises `lw.BoundsError`, or gives a row of the number `fill` if there is one.

    >>> ops.embedding(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1, 1, 0])).tolist()
    [[3.0, 4.0], [3.0, 4.0], [1.0, 2.0]]"""
def fnv1a(data: Any, offsets: Any, bits: SupportsIndex = 32, *, out: Any = None, backend: str | None = None) -> Any:
    r"""The FNV-1a hash of each string `data[offsets[k]:offsets[k + 1]]`, as u32, or as u64 with `bits=64`.

    >>> [hex(each) for each in ops.fnv1a(b"afoobar", [0, 1, 7])]  # "a" and "foobar"
    ['0xe40c292c', '0xbf9cf968']"""
def gather(x: Any, indices: Any, axis: SupportsIndex = 0, *, fill: Any = None, out: Any = None, backend: str | None = None) -> Any:
    r"""The slices of `x` at these indices along an axis, as `np.take`: the axes of `indices` take its place.

    An index outside `0 <= i < x.shape[axis]` raises `lw.BoundsError`, or gives the number `fill` if there is one.

    >>> ops.gather(np.array([10, 20, 30]), np.array([2, 0, 7]), fill=-1)
    array([30, 10, -1])"""
def geglu(gate: Any, up: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""gelu(gate) * up, with the exact gelu. A gate of -inf gives NaN.

    >>> ops.geglu(np.array([0.0, 50.0]), 2.0)
    array([  0., 100.])"""
def gelu(x: Any, approximate: Any = 'none', *, out: Any = None, backend: str | None = None) -> Any:
    r"""x * Φ(x), or with approximate="tanh" the usual cubic form. -inf gives NaN, as in PyTorch.

    >>> ops.gelu(np.array([0.0, 1.0])).round(4)  # Φ(1) is 0.8413.
    array([0.    , 0.8413])"""
def grouped_matmul(x: Any, w: Any, offsets: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""Rows `offsets[g]:offsets[g + 1]` of `x` times `w[g]`, for each group `g`, as in a mixture of experts.

    `x` has shape (rows, K), `w` has (groups, K, N), and `offsets` has `groups + 1` integers. Groups may be empty, and
    rows that no group has give zeros. It never waits for the device, so a CUDA graph can replay it with other offsets.
    Offsets that decrease or leave `x` raise `lw.ArgumentError`, which on a GPU comes from a later call or wait. The
    types and the sums are those of `matmul`.

    >>> ops.grouped_matmul(np.array([[1.0], [2.0], [3.0]]), np.array([[[10.0]], [[100.0]]]), np.array([0, 2, 3]))
    array([[ 10.],
           [ 20.],
           [300.]])"""
def hex_decode(data: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""The bytes that pairs of hex digits stand for, as u8.

    The text may be a str. It may use either letter case, and have white space anywhere. Anything else is an
    `ArgumentError` that names the offset of the bad byte.

    >>> ops.hex_decode("01 ff")
    array([  1, 255], dtype=uint8)"""
def l2_norm(x: Any, eps: Any = 1e-12, *, out: Any = None, backend: str | None = None) -> Any:
    r"""x / max(sqrt(sum(x**2)), eps), along the last axis.

    >>> ops.l2_norm(np.array([3.0, 4.0]))
    array([0.6, 0.8])"""
def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-05, *, out: Any = None, backend: str | None = None) -> Any:
    r"""(x - mean(x)) / sqrt(var(x) + eps) * weight + bias, along the last axis.

    >>> ops.layer_norm(np.array([1.0, 5.0]), bias=np.full(2, 10.0), eps=0.0)
    array([ 9., 11.])"""
def leaky_relu(x: Any, slope: Any = 0.01, *, out: Any = None, backend: str | None = None) -> Any:
    r"""x where it is positive, and x * slope elsewhere.

    >>> ops.leaky_relu(np.array([-2.0, 3.0]), slope=0.25)
    array([-0.5,  3. ])"""
def leaky_relu_sq(x: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""max(x / 2, x) ** 2.

    >>> ops.leaky_relu_sq(np.array([-4.0, 3.0]))
    array([4., 9.])"""
def line_starts(data: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""The offset at which each line starts, as i64. A line feed ends a line, and a final one starts no new line.

    >>> ops.line_starts(b"ab\nc\n")
    array([0, 3])"""
def linear_cross_entropy(hidden: Any, weight: Any, labels: Any, ignore_index: SupportsIndex = -100, *, out: Any = None, backend: str | None = None) -> Any:
    r"""`cross_entropy(hidden @ weight.T, labels)`, without ever holding all the logits, forward or backward.

    `weight` has a row for each class. The logits are rounded as `@` rounds them, and are made a block of classes at a
    time: about an eighth of them, or 256 MiB if that is less. The backward pass makes them again. Both passes give the
    same bits at every call. There is no second derivative.

    >>> ops.linear_cross_entropy(np.ones((2, 3)), np.ones((4, 3)), np.array([1, -100])).round(3)  # log(4)
    array([1.386, 0.   ], dtype=float32)"""
def log_softmax(x: Any, axis: SupportsIndex = -1, *, out: Any = None, backend: str | None = None) -> Any:
    r"""x - log(sum(exp(x))) along an axis.

    >>> np.exp(ops.log_softmax(np.log([1.0, 3.0])))
    array([0.25, 0.75])"""
def logsumexp(x: Any, axis: Any = None, keepdims: bool = False, *, out: Any = None, backend: str | None = None) -> Any:
    r"""log(sum(exp(x))), without overflow. No elements give -inf, and integers give f32, as in PyTorch.

    >>> ops.logsumexp(np.array([1000.0, 1000.0])).round(3).item()  # 1000 + log(2)
    1000.693"""
def matmul(a: Any, b: Any, dtype: Any = None, *, out: Any = None, backend: str | None = None) -> Any:
    r"""The matrix product a @ b, with NumPy's batch axes and dtypes. It fuses with the elementwise steps after it.

    Narrow floats are multiplied and added in f32, and narrow integers in i32. Those sums are rounded once, to `dtype`
    if it is given, so bf16 operands can give f32 and i8 ones i32. A 64-bit `dtype` of the operands' kind makes the sums
    64 bits wide too. Integer operands with a float `dtype` never wrap: they are added as floats if i32 might overflow.
    8-bit floats give f32 by default. A long inner axis is added in blocks, so the rounding error does not grow with it,
    and a row's bits do not depend on the other rows or on their number.

    >>> ops.matmul(np.array([[1, 2], [3, 4]]), np.array([10, 1]))
    array([12, 34])
    >>> ops.matmul(np.array([[100, 100]], np.int8), np.array([100, 1], np.int8), dtype=np.int32)
    array([10100], dtype=int32)"""
def max(x: Any, axis: Any = None, keepdims: bool = False, *, out: Any = None, backend: str | None = None) -> Any:
    r"""The greatest element. NaN propagates, -0 is less than +0, and an empty axis is an error.

    >>> ops.max(np.array([[1, 9], [4, 3]]), axis=1)
    array([9, 4])"""
def mean(x: Any, axis: Any = None, keepdims: bool = False, *, out: Any = None, backend: str | None = None) -> Any:
    r"""The mean. Integers and bools give f64, and no elements give NaN.

    >>> ops.mean(np.array([[1, 2], [3, 4]]), axis=0)
    array([2., 3.])"""
def min(x: Any, axis: Any = None, keepdims: bool = False, *, out: Any = None, backend: str | None = None) -> Any:
    r"""The least element. NaN propagates, -0 is less than +0, and an empty axis is an error.

    >>> ops.min(np.array([[1, 9], [4, 3]]), axis=1)
    array([1, 3])"""
def nonzero(x: Any, *, out: Any = None, backend: str | None = None) -> tuple[Any, ...]:
    r"""The positions of the elements that are not 0, in row-major order, as a tuple with an i64 array for each axis.

    >>> ops.nonzero(np.array([[0, 7], [8, 0]]))
    (array([0, 1]), array([1, 0]))"""
def powi(base: Any, exponent: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""base to an integer power, by squaring. The result has the base's dtype.

    >>> ops.powi(np.array([2.0, 3.0]), np.array([-1, 2]))
    array([0.5, 9. ])"""
def prod(x: Any, axis: Any = None, keepdims: bool = False, *, out: Any = None, backend: str | None = None) -> Any:
    r"""The product, with the dtypes of `sum`.

    >>> ops.prod(np.array([[1, 2], [3, 4]]), axis=1)
    array([ 2, 12])"""
def quantize(x: Any, bits: SupportsIndex = 8, group_size: SupportsIndex = 128, *, out: Any = None, backend: str | None = None) -> tuple[Any, Any]:
    r"""(codes, scales) for each group of `group_size` neighbours along the last axis, which it must divide.

    A scale is its group's largest magnitude over 127, or over 7 for 4 bits, as f32 (f64 for f64). A code is
    `round(x / scale)`. 8-bit codes are i8. 4-bit codes are packed in u8 as two's complement, the even element in
    the low half. A group of zeros has scale 0. If a group holds NaN or infinity, that is its scale and its codes
    are 0, so the whole group dequantises to NaN.

    >>> ops.quantize(np.array([254.0, -20.0, 6.0, 0.0]), group_size=4)
    (array([127, -10,   3,   0], dtype=int8), array([2.]))"""
def reduce(fn: Any, x: Any, identity: Any, axis: Any = None, keepdims: bool = False, *, out: Any = None, backend: str | None = None) -> Any:
    r"""Combine the elements with `fn(left, right)`, in row-major order. The result has the dtype of `x`.

    `fn` is a function in the kernel language, decorated or not. It must be associative, but need not be commutative.
    `identity` must change nothing on either side, as it may be used any number of times. Narrow types are combined
    in 32 bits.

    >>> ops.reduce(lambda left, right: left | right, np.array([1, 4, 8]), 0)
    array(13)"""
def relu(x: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""max(x, 0). NaN stays NaN, and -0 gives +0.

    >>> ops.relu(np.array([-2.0, 3.0]))
    array([0., 3.])"""
def residual_add(residual: Any, branch: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""residual + branch.

    >>> ops.residual_add(np.array([1.0, 2.0]), np.array([10.0, 20.0]))
    array([11., 22.])"""
def rms_norm(x: Any, weight: Any = None, eps: Any = 1e-06, *, out: Any = None, backend: str | None = None) -> Any:
    r"""x / sqrt(mean(x**2) + eps) * weight, along the last axis.

    >>> ops.rms_norm(np.array([1.0, 7.0]), eps=0.0)  # The mean square is 25.
    array([0.2, 1.4])"""
def rope(x: Any, cos: Any, sin: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""Rotary position embedding: x * cos + concatenate([-second half, first half]) * sin, along the last axis.

    `cos` and `sin` broadcast to `x`. Their last axis may also be half as long, and then serves both halves.

    >>> ops.rope(np.array([1.0, 2.0]), cos=np.zeros(1), sin=np.ones(1))  # A quarter turn.
    array([-2.,  1.])"""
def scan(fn: Any, x: Any, identity: Any, axis: Any = -1, *, out: Any = None, backend: str | None = None) -> Any:
    r"""Each element combined with all those before it along an axis, by `fn(left, right)`, in the dtype of `x`.

    `fn` and `identity` are as for `reduce`: `fn` must be associative, but need not be commutative. With `axis=None`
    the scan is of all the elements in row-major order.

    `x` may be a tuple of arrays, which broadcast and keep their own dtypes. Then `identity`, the result and what `fn`
    returns are tuples too. `fn` takes two tuples, or all their numbers as in `fn(a1, b1, a2, b2)`.

    The gradient is computed by another scan, so it too is parallel and takes linear memory.

    >>> ops.scan(lambda left, right: max(left, right), np.array([3, 1, 4, 1, 5]), 0)
    array([3, 3, 4, 4, 5])
    >>> a, b = np.array([0.5, 0.5, 0.0, 2.0]), np.array([4.0, 1.0, 5.0, 1.0])  # h[t] = a[t] * h[t - 1] + b[t]
    >>> ops.scan(lambda a1, b1, a2, b2: (a1 * a2, a2 * b1 + b2), (a, b), (1, 0))[1]
    array([ 4.,  3.,  5., 11.])"""
def scatter_add(target: Any, indices: Any, values: Any, *, skip_outside: bool = False, out: Any = None, backend: str | None = None) -> Any:
    r"""Add `values[k]` to `target[indices[k]]` in place, as `np.add.at` does, and return `target`.

    `values` is a number, or broadcasts to `(*indices.shape, *target.shape[1:])`. An index outside
    `0 <= i < len(target)` raises `lw.BoundsError`, or adds nothing with `skip_outside=True`. Floats are added in no
    fixed order, and narrow types in 32 bits.

    >>> ops.scatter_add(np.zeros(3), np.array([2, 0, 2]), np.array([1.0, 2.0, 4.0]))
    array([2., 0., 5.])"""
def segment_sum(x: Any, offsets: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""The sum of `x[offsets[k]:offsets[k + 1]]` along the first axis for each k, with the dtypes of `sum`.

    Offsets that decrease, or that are outside 0 to `len(x)`, are refused, and the call waits for that check.

    >>> ops.segment_sum(np.array([1, 2, 3, 4]), np.array([0, 3, 3, 4]))
    array([6, 0, 4])"""
def sigmoid(x: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""σ(x) = 1 / (1 + exp(-x)).

    >>> ops.sigmoid(np.array([0.0, np.log(3)]))
    array([0.5 , 0.75])"""
def sigmoid_gate(gate: Any, branch: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""branch * σ(gate).

    >>> ops.sigmoid_gate(np.array([0.0, np.inf]), 6.0)
    array([3., 6.])"""
def silu(x: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""x * σ(x). -inf gives NaN, as in PyTorch.

    >>> ops.silu(np.array([0.0, 50.0]))
    array([ 0., 50.])"""
def skip_gate(gate: Any, branch: Any, skip: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""σ(gate) * branch + (1 - σ(gate)) * skip.

    >>> ops.skip_gate(np.array([-np.inf, 0.0, np.inf]), 8.0, 2.0)
    array([2., 5., 8.])"""
def softcap(x: Any, cap: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""cap * tanh(x / cap). An infinite cap leaves a finite x as it is.

    >>> ops.softcap(np.array([-1e6, 0.0, 1e6]), 30.0)
    array([-30.,   0.,  30.])"""
def softmax(x: Any, axis: SupportsIndex = -1, *, out: Any = None, backend: str | None = None) -> Any:
    r"""exp(x) / sum(exp(x)) along an axis. A row with NaN or +inf, or of -inf alone, gives NaN throughout.

    >>> ops.softmax(np.log([1.0, 3.0]))
    array([0.25, 0.75])"""
def softplus(x: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""log(1 + exp(x)).

    >>> np.exp(ops.softplus(np.log([1.0, 4.0])))
    array([2., 5.])"""
def sort(x: Any, axis: Any = -1, *, out: Any = None, backend: str | None = None) -> Any:
    r"""The elements in rising order along an axis, NaN last. `axis=None` sorts them all, into one axis.

    It is stable: the two zeros are equal, as are all NaNs, and each element keeps its bits.

    >>> ops.sort(np.array([[3, 1, 2], [9, 7, 8]]))
    array([[1, 2, 3],
           [7, 8, 9]])"""
def spmv(csr: Any, x: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""The product of a sparse matrix and a vector, or a dense matrix, in NumPy's common dtype.

    `csr` has `indptr`, `indices`, `data` and `shape`, as SciPy's and CuPy's CSR matrices do. Columns may repeat and
    come in any order. Entries from `indptr[-1]` on are spare room, and are ignored. Every call checks the matrix as it
    reads it, and waits for that check.

    >>> from types import SimpleNamespace
    >>> csr = SimpleNamespace(indptr=[0, 2, 3], indices=[0, 1, 1], data=[1, 2, 3], shape=(2, 2))  # [[1, 2], [0, 3]]
    >>> ops.spmv(csr, np.array([1, 10]))
    array([21, 30])"""
def std(x: Any, axis: Any = None, keepdims: bool = False, *, ddof: float = 0, out: Any = None, backend: str | None = None) -> Any:
    r"""The square root of `var`.

    >>> ops.std(np.array([1.0, 5.0]))
    array(2.)"""
def sum(x: Any, axis: Any = None, keepdims: bool = False, *, out: Any = None, backend: str | None = None) -> Any:
    r"""The sum. Integers and bools give i64, or u64 if unsigned, and wrap.

    >>> ops.sum(np.array([[1, 2], [3, 4]]), axis=1)
    array([3, 7])"""
def swiglu(gate: Any, up: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""gate * (up * σ(gate)). A gate of -inf gives NaN, as in PyTorch.

    >>> ops.swiglu(np.array([0.0, 50.0]), 2.0)
    array([  0., 100.])"""
def tanh(x: Any, *, out: Any = None, backend: str | None = None) -> Any:
    r"""The hyperbolic tangent.

    >>> ops.tanh(np.array([0.0, np.log(2), np.inf]))
    array([0. , 0.6, 1. ])"""
def top_k(x: Any, k: SupportsIndex, *, out: Any = None, backend: str | None = None) -> tuple[Any, Any]:
    r"""The k greatest elements along the last axis in falling order, and their indices.

    NaN is the greatest, and of equal elements the earliest comes first. For a small k, `x` is read once.

    >>> ops.top_k(np.array([4, 9, 1, 9]), 3)
    (array([9, 9, 4]), array([1, 3, 0]))"""
def utf8_validate(data: Any, *, backend: str | None = None) -> int:
    r"""The offset of the first sequence that is not UTF-8, or -1. It is the `start` of Python's `UnicodeDecodeError`.

    >>> ops.utf8_validate("naïve".encode()), ops.utf8_validate(b"ab\xff")
    (-1, 2)"""
def var(x: Any, axis: Any = None, keepdims: bool = False, *, ddof: float = 0, out: Any = None, backend: str | None = None) -> Any:
    r"""The sum of squared distances from the mean, over `n - ddof`. It has the dtypes of `mean`.

    >>> ops.var(np.array([1.0, 5.0])), ops.var(np.array([1.0, 5.0]), ddof=1)
    (array(4.), array(8.))"""
__all__ = ['Matcher', 'adamw_step', 'adler32', 'all', 'any', 'argmax', 'argmin', 'argsort', 'attention', 'base64_decode', 'bfs', 'bincount', 'compact', 'crc32', 'cross_entropy', 'cumsum', 'dequantize', 'dropout', 'embedding', 'fnv1a', 'gather', 'geglu', 'gelu', 'grouped_matmul', 'hex_decode', 'l2_norm', 'layer_norm', 'leaky_relu', 'leaky_relu_sq', 'line_starts', 'linear_cross_entropy', 'log_softmax', 'logsumexp', 'matmul', 'max', 'mean', 'min', 'nonzero', 'powi', 'prod', 'quantize', 'reduce', 'relu', 'residual_add', 'rms_norm', 'rope', 'scan', 'scatter_add', 'segment_sum', 'sigmoid', 'sigmoid_gate', 'silu', 'skip_gate', 'softcap', 'softmax', 'softplus', 'sort', 'spmv', 'std', 'sum', 'swiglu', 'tanh', 'top_k', 'utf8_validate', 'var']
