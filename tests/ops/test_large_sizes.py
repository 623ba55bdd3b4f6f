"""Ops at ten times their benchmarks' sizes, and past 2**31 elements. Samples are checked. A case takes up to 12 GB."""

from types import SimpleNamespace

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu
DEVICE, BF16, F32 = "cuda", torch.bfloat16, torch.float32
MANY = 540_000
"""So many rows of 4,096 have over 2**31 elements."""
PIECE = 1 << 26
"""PyTorch checks so many elements at a time, as it widens them to count."""


@pytest.fixture(autouse=True)
def room():
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 13e9:
        pytest.skip("needs 13 GB of free GPU memory")
    torch.manual_seed(0)
    yield
    torch.cuda.empty_cache()


def normal(*shape, dtype=BF16):
    return torch.randn(shape, dtype=dtype, device=DEVICE)


def sampled(length, first=0):
    """Both ends, and places between them."""
    places = [first, length - 1, *np.random.default_rng(length).integers(first, length, 40)]
    return torch.tensor(np.unique(places), device=DEVICE)


def assert_near(found, exact):
    """Each row is held to its own length and the mean one. bf16 rounds by up to 0.4%."""
    assert found.shape == exact.shape
    lengths = exact.norm(dim=-1)
    errors = (found.to(exact.dtype) - exact).norm(dim=-1) / (lengths + lengths.mean())
    assert errors.max() < (1e-2 if found.dtype.itemsize == 2 else 1e-5)


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "is_turned"),
    [
        (40960, 4096, 4096, False),
        (4096, 40960, 4096, True),
        (4096, 4096, 40960, False),
        (49153, 128, 49152, True),
        (MANY, 4096, 256, False),
        (4096, MANY, 256, True),
        (256, 4096, MANY, False),
        (4, 4096, MANY, True),
        (1, MANY, 4096, False),
    ],
)
def test_matmul(rows, depth, columns, is_turned):
    a, b = normal(rows, depth), normal(columns, depth).T if is_turned else normal(depth, columns)
    i, j = sampled(rows), sampled(columns)
    assert_near(ops.matmul(a, b)[i[:, None], j], a[i].double() @ b[:, j].double())


@lw.fuse
def linear(x, codes, scales):
    return x @ ops.dequantize(codes, scales, dtype=x.dtype).T


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "bits"),
    [
        (40960, 4096, 14336, 4),
        (16, 40960, 14336, 4),
        (16, 4096, 143360, 4),
        (1, 8192, MANY, 4),
        (256, 4096, MANY, 8),
    ],
)
def test_quantised_weights(rows, depth, columns, bits):
    x, i, j = normal(rows, depth), sampled(rows), sampled(columns)
    codes = torch.randint(-128, 128, (columns, depth * bits // 8), dtype=torch.int8, device=DEVICE)
    scales = torch.rand(columns, depth // 128, device=DEVICE) + 0.5
    numbers = codes[j] if bits == 8 else torch.stack([codes[j] << 4 >> 4, codes[j] >> 4], -1).flatten(1)
    weights = (numbers * scales[j].repeat_interleave(128, 1)).to(BF16)
    found = linear(x, codes if bits == 8 else codes.view(torch.uint8), scales)
    assert_near(found[i[:, None], j], x[i].double() @ weights.double().T)


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "groups", "has_gradients"),
    [
        (327680, 2048, 2048, 64, True),
        (32768, 20480, 2048, 64, False),
        (32768, 2048, 20480, 64, False),
        (32768, 2048, 2048, 640, False),
        (MANY, 4096, 128, 64, False),
        (MANY, 128, 4096, 64, False),
    ],
)
def test_grouped_matmul(rows, depth, columns, groups, has_gradients):
    x, w = (normal(*shape).requires_grad_(has_gradients) for shape in [(rows, depth), (groups, depth, columns)])
    cuts = [0, *sorted(np.random.default_rng(0).integers(rows, size=groups - 1).tolist()), rows]
    offsets = torch.tensor(cuts, dtype=torch.int32, device=DEVICE)
    y, i, j, k = ops.grouped_matmul(x, w, offsets), sampled(rows), sampled(columns), sampled(depth)
    own = torch.searchsorted(offsets.long(), i, right=True) - 1
    assert_near(y[i[:, None], j], torch.einsum("ik,ikj->ij", x[i].double(), w[:, :, j][own].double()))
    if has_gradients:
        for_x, for_w = torch.autograd.grad(y, (x, w), upstream := normal(rows, columns))
        assert_near(for_x[i[:, None], k], torch.einsum("ij,ikj->ik", upstream[i].double(), w[:, k][own].double()))
        for group in own[[0, -1]].tolist():
            part = slice(cuts[group], cuts[group + 1])
            assert_near(for_w[group, k[:, None], j], x[part, k].double().T @ upstream[part, j].double())


@pytest.mark.parametrize(
    ("rows", "depth", "classes", "learns_weight"),
    [(81920, 2048, 128256, True), (8192, 20480, 32000, True), (1024, 2048, 1282560, False)],
)
def test_linear_cross_entropy(rows, depth, classes, learns_weight):
    hidden, weight = normal(rows, depth), normal(classes, depth).mul_(depth**-0.5)
    labels, i, upstream = (
        torch.randint(classes, (rows,), device=DEVICE),
        sampled(rows),
        torch.zeros(rows, device=DEVICE),
    )
    labels[-1], upstream[i] = classes - 1, 1  # Only the sampled rows then reach the weight's gradient.
    own, blocks, j = hidden[i].float(), weight.split(8192), torch.cat([sampled(classes), labels[i]])
    logits = torch.cat([own @ block.float().T for block in blocks], 1).requires_grad_()
    exact = torch.nn.functional.cross_entropy(logits, labels[i], reduction="none")
    (slopes,) = torch.autograd.grad(exact.sum(), logits)
    for_hidden = sum(part @ block.float() for part, block in zip(slopes.split(8192, 1), blocks, strict=True))

    leaves = [hidden.requires_grad_(), weight.requires_grad_(learns_weight)]
    loss = ops.linear_cross_entropy(*leaves, labels)
    found = torch.autograd.grad(loss, leaves[: 1 + learns_weight], upstream.to(loss.dtype))
    assert_near(loss[i, None].to(BF16), exact[:, None])
    assert_near(found[0][i], for_hidden)
    if learns_weight:
        assert_near(found[1][j], slopes[:, j].T @ own)


@pytest.mark.parametrize(
    ("batch", "heads", "kv_heads", "queries", "keys", "dim", "causal", "has_gradients"),
    [
        (40, 32, 8, 4096, 4096, 128, True, True),
        (4, 320, 80, 4096, 4096, 64, False, True),
        (1, 8, 2, 160_000, 160_000, 128, True, True),
        (1, 32, 8, 1, 163_840, 128, False, False),
        (130, 32, 8, 4096, 256, 128, False, False),
        (130, 32, 8, 1, 16384, 128, False, False),
        (130, 8, 8, 128, 16384, 128, True, False),
    ],
)
def test_attention(batch, heads, kv_heads, queries, keys, dim, causal, has_gradients):
    shapes = (heads, queries), (kv_heads, keys), (kv_heads, keys)
    arrays = [normal(batch, *shape, dim).requires_grad_(has_gradients) for shape in shapes]
    # The first queries see so few keys that their gradients are mostly rounding.
    out, i, group = ops.attention(*arrays, causal=causal), sampled(queries, queries // 4), heads // kv_heads
    if has_gradients:
        upstream = torch.zeros_like(out)
        upstream[:, :, i] = normal(batch, heads, len(i), dim)
        gradients = torch.autograd.grad(out, arrays, upstream)
    for item, kv_head in (0, 0), (batch - 1, kv_heads - 1):
        places = (item, slice(kv_head * group, (kv_head + 1) * group), i), (item, kv_head), (item, kv_head)
        q, k, v = (x.detach()[at].double().requires_grad_() for x, at in zip(arrays, places, strict=True))
        is_hidden = (torch.arange(keys, device=DEVICE) > i[:, None] + keys - queries) & causal
        exact = (q @ k.T * dim**-0.5).masked_fill(is_hidden, -torch.inf).softmax(-1) @ v
        assert_near(out[places[0]], exact)
        if has_gradients:
            slopes = torch.autograd.grad(exact, (q, k, v), upstream[places[0]].double())
            for found, at, slope in zip(gradients, places, slopes, strict=True):
                assert_near(found[at], slope)


def philox_words(positions, seed):
    """As the reference of `ops.dropout` describes them."""
    low, numbers = 0xFFFF_FFFF, positions.astype(np.uint64) >> 2
    a, b, c, d = numbers & low, numbers >> 32, np.ones_like(numbers), np.zeros_like(numbers)
    for turn in range(10):
        first, second = a * 0xD251_1F53, c * 0xCD9E_8D57
        keys = (seed + turn * 0x9E37_79B9) & low, ((seed >> 32) + turn * 0xBB67_AE85) & low
        a, b, c, d = (second >> 32) ^ b ^ keys[0], second & low, (first >> 32) ^ d ^ keys[1], first & low
    return np.choose(positions % 4, [a, b, c, d])


@pytest.mark.parametrize(("rows", "columns", "dtype"), [(163840, 4096, F32), (16384, 40961, F32), (MANY, 4096, BF16)])
def test_dropout(rows, columns, dtype):
    x, i, seed = normal(rows, columns, dtype=dtype), sampled(rows), 2**40 + 7
    is_kept = philox_words(i.cpu().numpy()[:, None] * columns + np.arange(columns), seed) >= 2**31
    assert torch.equal(ops.dropout(x, 0.5, seed)[i], 2 * x[i] * torch.tensor(is_kept, device=DEVICE))


def affine(left, right):
    return left[0] * right[0], right[0] * left[1] + right[1]


def recurrence(factors, terms):
    states = np.zeros((len(terms) + 1, terms.shape[1]))
    for step, (factor, term) in enumerate(zip(factors, terms, strict=True)):
        states[step + 1] = factor * states[step] + term
    return states


@pytest.mark.parametrize(
    ("shape", "axis", "has_gradients"),
    [
        ((40, 2048, 4096), 1, False),
        ((4, 2048, 40960), 1, False),
        ((1, 20480, 4096), 1, True),
        ((4, 40960, 2048), 2, False),
        ((1, 4096, 20480), 2, True),
    ],
)
def test_selective_scan(shape, axis, has_gradients):
    a, b = torch.rand(shape, device=DEVICE).mul_(0.1).add_(0.9), normal(*shape, dtype=F32)
    states = ops.scan(affine, (a.requires_grad_(has_gradients), b.requires_grad_(has_gradients)), (1, 0), axis)[1]

    def lanes(x):
        """The scanned axis comes first."""
        x = x.detach().movedim(axis, 2)
        return x[:, sampled(x.shape[1])][[0, -1]].flatten(0, 1).T.cpu()

    factors = lanes(a).numpy()
    exact = recurrence(factors, lanes(b).numpy())
    assert_near(lanes(states), torch.tensor(exact[1:]))
    if has_gradients:
        for_a, for_b = torch.autograd.grad(states, (a, b), upstream := normal(*shape, dtype=F32))
        slopes = recurrence(np.roll(factors, -1, 0)[::-1], lanes(upstream).numpy()[::-1])[:0:-1].copy()
        assert_near(lanes(for_b), torch.tensor(slopes))
        assert_near(lanes(for_a), torch.tensor(slopes * exact[:-1]))


@pytest.mark.parametrize("length", [2**31 + 77])
def test_a_scan_of_bytes(length):
    x = torch.randint(256, (length,), dtype=torch.uint8, device=DEVICE)
    found = ops.scan(lambda a, b: a ^ b, x, 0)
    assert found[0] == x[0] and torch.equal(found[1:] ^ found[:-1], x[1:])


def count(x, compare, value):
    return sum(int(compare(piece, value).count_nonzero()) for piece in x.split(PIECE))


@pytest.mark.parametrize(("length", "dtype"), [(10 << 26, torch.int32), (2**31 + 77, torch.int8)])
def test_a_long_sort(length, dtype):
    x = torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max, (length,), dtype=dtype, device=DEVICE)
    found = ops.sort(x)
    assert all((a <= b).all() for a, b in zip(found[:-1].split(PIECE), found[1:].split(PIECE), strict=True))
    for place in sampled(length).flip(0)[::8].tolist():
        assert all(
            count(x, compare, found[place]) == count(found, compare, found[place]) for compare in (torch.lt, torch.eq)
        )


@pytest.mark.parametrize("length", [10 << 26])
def test_a_long_argsort(length):
    x = torch.randint(-(2**15), 2**15, (length,), dtype=torch.int16, device=DEVICE)
    found = ops.argsort(x)
    for place in sampled(length).flip(0)[::4].tolist():
        origin = int(found[place])
        assert count(x, torch.lt, x[origin]) + count(x[:origin], torch.eq, x[origin]) == place


@pytest.mark.parametrize(("rows", "length"), [(13000, 50257), (1_100_000, 2000), (1 << 25, 16)])
def test_sorted_rows(rows, length):
    x, i = normal(rows, length), sampled(rows)
    assert torch.equal(ops.sort(x)[i], x[i].sort().values)


@pytest.mark.parametrize(("rows", "columns"), [(40 << 20, None), (70_000, 32768)])
def test_sparse_products(rows, columns):
    """With a vector it is `ops.spmv`, which has the same kernels, as `lw.csr` would copy that matrix to the host."""
    lengths = torch.randint(12, (rows,), device=DEVICE)
    lengths[-1] = 5000
    indptr = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()
    indices = torch.randint(rows, (int(indptr[-1]),), dtype=torch.int32, device=DEVICE)
    dtype = torch.float16 if columns else F32
    a = SimpleNamespace(indptr=indptr, indices=indices, data=normal(len(indices), dtype=dtype), shape=(rows, rows))
    x, i, j = normal(rows, columns or 1, dtype=dtype), sampled(rows), sampled(columns or 1)
    found = torch.from_dlpack(lw.csr(a) @ x) if columns else ops.spmv(a, x[:, 0])[:, None]
    parts = [slice(*indptr[row : row + 2].tolist()) for row in i.tolist()]
    exact = [a.data[part].double() @ x[indices[part].long()[:, None], j].double() for part in parts]
    assert_near(found[i[:, None], j], torch.stack(exact))
