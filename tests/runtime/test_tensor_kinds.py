"""Tensors whose memory is missing, shared, lazy, or not what they stand for."""

import pytest

import lanewise as lw
from lanewise import ops

torch = pytest.importorskip("torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@lw.kernel
def add_one(x):
    x[lw.global_id()] += 1


CALLS = [ops.relu, ops.cumsum, lambda x: add_one(x, grid=len(x)), lambda x: ops.relu(x.new_ones(len(x)), out=x)]


class Plain(torch.Tensor):
    pass


class Metres(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return super().__torch_function__(function, types, args, kwargs)


class Doubled(torch.nn.Parameter):
    def __mul__(self, other):
        return 2 * super().__mul__(other)


class Wrapper(torch.Tensor):
    def __new__(cls):
        return torch.Tensor._make_wrapper_subclass(cls, (4,), strides=(1,), storage_offset=4, dtype=torch.float32)

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError


@pytest.mark.parametrize("left", [0, 16, 252])
def test_a_storage_that_was_shrunk_is_refused_by_replays_too(device, left):
    for call in CALLS:
        whole = torch.ones(64, device=device)
        tail = whole[4:]
        call(tail), call(tail)
        whole.untyped_storage().resize_(left)
        with pytest.raises(lw.ArgumentError, match=f"needs 256 bytes.*resized to {left}"):
            call(tail)
        whole.untyped_storage().resize_(256)
        assert ops.relu(tail.fill_(2)).tolist() == [2] * 60


def test_an_array_that_shares_a_tensor_notices_that_it_moved(device):
    tensor = torch.ones(64, device=device)
    shared = lw.asarray(tensor, backend=device)[4:]
    ops.relu(shared), ops.relu(shared)
    tensor.resize_(1 << 20)
    for use in (ops.relu, lw.Array.numpy, lw.Array.copy, torch.from_dlpack):
        with pytest.raises(lw.ArgumentError, match="resized, moved or freed"):
            use(shared)


@pytest.mark.parametrize(
    "write", [lambda x: add_one(x, grid=4), lambda x: ops.relu(x, out=x), lambda x: ops.cumsum(x, out=x)]
)
def test_autograd_notices_a_write_through_an_array(device, write):
    x, weight = torch.ones(2, 4, device=device), torch.ones(2, 4, device=device, requires_grad=True)
    shared = lw.asarray(x, backend=device).T.T.reshape(8)[:4]
    for _ in range(3):
        loss = (x * weight).sum()
        write(shared)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_subclasses_with_rules_of_their_own_are_refused():
    for call in CALLS:
        with pytest.raises(lw.ArgumentError, match=r"(?s)Metres.*as_subclass"):
            call(torch.ones(4).as_subclass(Metres))
    for x in (Doubled(torch.ones(4)), Wrapper(), torch.nn.UninitializedParameter()):
        with pytest.raises(lw.ArgumentError, match="rules of its own"):
            ops.relu(x)
    with pytest.raises(lw.ArgumentError, match="rules of its own"):
        torch.compile(lambda x: ops.relu(x), backend="aot_eager")(torch.ones(4).as_subclass(Metres))
    assert ops.relu(torch.ones(1).as_subclass(Metres).as_subclass(torch.Tensor)).tolist() == [1]


def test_harmless_subclasses_work():
    class Weight(torch.nn.Parameter):
        pass

    for x in (torch.nn.Parameter(torch.ones(2)), Weight(torch.ones(2)), torch.ones(2).as_subclass(Plain)):
        (gradient,) = torch.autograd.grad(ops.relu(x.requires_grad_()).sum(), x)
        assert gradient.tolist() == [1, 1]


def test_a_lazy_negation_or_zero_is_read_as_its_value(device):
    z = torch.tensor([1 + 2j, 3 - 4j], device=device)
    for _ in range(2):
        assert ops.relu(z.imag).tolist() == [2, 0]
        assert ops.relu(z.conj().imag).tolist() == [0, 4]
        assert ops.cumsum(z.conj().imag).tolist() == [-2, 2]
        assert lw.exp(torch._efficientzerotensor(6, device=device)[4:]).tolist() == [1, 1]
    with pytest.raises(lw.ArgumentError, match="read-only"):
        add_one(z.conj().imag, grid=2)


@pytest.mark.parametrize(
    "loss",
    [
        lambda y: (torch.complex(torch.zeros_like(y), y).conj() * (2 + 3j)).real.sum(),
        lambda y: torch.nn.functional.embedding(y.new_ones(2).long(), y, sparse=True).sum(),
        lambda y: y.sgn().sum(),
    ],
    ids=["negated", "sparse", "zero"],
)
def test_gradients_as_pytorch_makes_them(device, loss):
    x = torch.tensor([[1.0, -2.0], [3.0, 4.0]], device=device, requires_grad=True)
    (got,), (due,) = (torch.autograd.grad(loss(f(x)), x) for f in (lw.fuse(lambda a: a * 3), lambda a: a * 3))
    assert got.tolist() == due.to_dense().clone().tolist()


def test_a_large_result_can_be_resized():
    result = ops.relu(torch.ones(1 << 20))
    assert result.resize_(1 << 21)[: 1 << 20].sum() == 1 << 20
