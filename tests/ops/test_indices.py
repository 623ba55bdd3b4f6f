"""Ops that take positions from the user's data raise for one that is outside, unless told what to do with it."""

import numpy as np
import pytest
import torch
from support.fusion import assert_same

import lanewise as lw
from lanewise import ops

TABLE = np.arange(12, dtype=np.float32).reshape(3, 4)
CALLS = {
    "gather": lambda ids, **call: ops.gather(TABLE[:, 0], ids, **call),
    "embedding": lambda ids, **call: ops.embedding(TABLE, ids, **call),
    "scatter_add": lambda ids, **call: ops.scatter_add(TABLE.copy(), ids, 1, **call),
    "cross_entropy": lambda ids, **call: ops.cross_entropy(TABLE.T[: len(ids)], ids, **call),
}


@pytest.mark.parametrize("stray", [3, -1])
@pytest.mark.parametrize("name", CALLS)
def test_the_error_names_the_op_the_index_and_the_length(name, stray, backend):
    for _ in range(3):  # The later calls are replays.
        CALLS[name](np.int32([0, 2]), backend=backend)
        with pytest.raises(lw.BoundsError, match=f"index {stray} .*{name}.* 3"):
            CALLS[name](np.int32([0, stray]), backend=backend)


@pytest.mark.parametrize(
    "strays",
    [np.int64([2**32, 1 - 2**32, -(2**63)]), np.uint64([2**32 + 1, 2**63]), np.uint32([2**32 - 100]), np.uint8([156])],
    ids=lambda strays: strays.dtype.name,
)
@pytest.mark.parametrize("name", CALLS)
def test_no_index_wraps_into_range(name, strays, backend):
    CALLS[name](np.array([2], strays.dtype), backend=backend)
    for stray in strays:
        with pytest.raises(lw.BoundsError):
            CALLS[name](np.array([stray]), backend=backend)


@pytest.mark.parametrize("table", [TABLE[:0], TABLE[:1], np.broadcast_to(TABLE[0], (3, 4))], ids=len)
def test_an_index_is_tested_though_the_result_does_not_depend_on_it(table, backend):
    ids = np.int32([3, 3])
    for call in (
        lambda: ops.embedding(table, ids, backend=backend),
        lambda: ops.scatter_add(table.copy(), ids, 1, backend=backend),
        lambda: ops.cross_entropy(table.T[:2], ids, backend=backend),
        lambda: lw.fuse(lambda x, ids: ops.gather(np.broadcast_to(x, table.shape), ids))(
            TABLE[0], ids, backend=backend
        ),
    ):
        with pytest.raises(lw.BoundsError):
            call()


def test_ignored_labels_need_no_classes(backend):
    assert ops.cross_entropy(TABLE[:, :0], np.int32([7] * 3), 7, backend=backend).tolist() == [0, 0, 0]


def test_a_refused_scatter_on_the_host_adds_nothing():
    target = np.zeros(3, np.uint8)
    with pytest.raises(lw.BoundsError):
        ops.scatter_add(target, np.arange(4), 1)
    assert not target.any()


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        ("f4", np.nan),
        ("f2", -1),
        ("f8", 0.1),
        ("f4", np.float16(2)),
        ("i1", -128),
        ("u8", 2**64 - 1),
        ("?", True),
        ("?", 0),
        ("i4", np.int64(5)),
    ],
)
def test_fill(dtype, fill, backend):
    x = np.ones(2, dtype)
    assert_same(ops.gather(x, np.int32([-1, 1, 2]), fill=fill, backend=backend), np.array([fill, 1, fill], dtype))


@pytest.mark.parametrize("fill", [-1, 256, 0.5, np.nan, np.array(300), "0", np.zeros(2, np.uint8)], ids=repr)
def test_a_fill_that_does_not_fit_is_refused(fill):
    with pytest.raises(lw.ArgumentError, match="`fill`"):
        ops.gather(np.ones(2, np.uint8), np.int32([0, 5]), fill=fill)


def test_the_gradient_of_what_is_filled_reaches_only_the_fill(backend):
    _, pullback = lw.vjp(
        lambda x, fill: ops.gather(x, np.int32([2, 3, -1, 2]), fill=fill), np.zeros(3, np.float32), 0.5
    )
    of_x, of_fill = pullback(np.float32([1, np.inf, 4, 8]), backend=backend)
    assert (of_x.tolist(), of_fill) == ([0, 0, 9], np.inf)


@pytest.mark.parametrize(("op", "ids"), [(ops.embedding, [4]), (ops.embedding, [0, 4]), (ops.cross_entropy, [0, 1, 4])])
def test_a_gradient_raises_without_its_forward_pass(op, ids, backend):
    @lw.fuse
    def slope(x, ids):
        result, pullback = lw.vjp(op, x, ids)
        return pullback(np.ones_like(result))[0]

    with pytest.raises(lw.BoundsError):
        slope(TABLE, np.int32(ids), backend=backend)


@pytest.mark.parametrize("shape", [(3, 5), (3, 100), (2, 1001), (1, 20_001), (1, 20_004)], ids=str)
def test_padding_reports_nothing(shape, backend):
    """The results replace the indices, and are outside the table."""
    step = lw.fuse(lambda table, ids: ops.gather(table, ids - ids.min(-1, keepdims=True)))
    table, ids = np.int32([100, 200, 300]), np.random.default_rng(0).integers(5, 8, shape, np.int32)
    ids[:, 0] = 5
    expected = table[ids - 5]
    assert_same(step(table, ids, out=ids, backend=backend), expected)
    ids[:] = 0
    ids[-1, -1] = 3
    with pytest.raises(lw.BoundsError, match="index 3 "):
        step(table, ids, backend=backend)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.sample(1)
def test_on_tensors(compiled):
    def both(x, ids, others):
        return ops.embedding(x, ids).sum() + ops.gather(x, others, fill=2.0).sum()

    run = torch.compile(both, backend="aot_eager", fullgraph=True) if compiled else both
    x, ids, strays = torch.ones(3, 2, requires_grad=True), torch.tensor([0, 0]), torch.tensor([1, 3])
    loss = run(x, ids, strays)
    loss.backward()
    assert (loss.item(), x.grad.tolist()) == (10, [[2, 2], [1, 1], [0, 0]])
    with pytest.raises(lw.BoundsError):
        run(x, strays, ids)
