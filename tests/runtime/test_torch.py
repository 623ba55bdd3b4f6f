import numpy as np
import pytest

import lanewise as lw

torch = pytest.importorskip("torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@lw.elementwise
def plus(x, y):
    return x + y


@lw.kernel
def add_one(x):
    x[lw.global_id()] += 1


@pytest.mark.parametrize("shape", [(0,), (), (33, 70), (1500, 1500)])
def test_tensors_come_back_as_tensors(device, shape):
    x = torch.randn(shape, device=device).to(torch.bfloat16).t()
    result = plus(x, x)
    assert (result.device, result.dtype, result.stride()) == (x.device, x.dtype, x.stride())
    assert torch.equal(result, x + x)


def test_a_write_is_in_place_and_bumps_the_version(device):
    x = torch.zeros(10, device=device)
    version = x._version
    add_one(x[::2], grid=5)
    assert x.tolist() == [1, 0] * 5
    assert x._version > version


def test_a_gradient_is_never_lost_silently():
    x = torch.zeros(3, requires_grad=True)
    with pytest.raises(lw.ArgumentError, match="`x` needs a gradient"):
        add_one(x, grid=3)
    with torch.no_grad():
        add_one(x, grid=3)
    assert x.tolist() == [1, 1, 1]


def test_tensors_without_plain_memory_are_refused():
    with pytest.raises(lw.ArgumentError, match="not a plain CPU or CUDA tensor"):
        plus(torch.ones(3).to_sparse(), 1)
    assert plus(torch.ones(3, device="meta"), 1).is_meta


@pytest.mark.gpu
def test_devices_do_not_mix():
    x = torch.ones(3, device="cuda")
    with pytest.raises(lw.ArgumentError, match="`x` is on cuda:0, but `y` is on cpu"):
        plus(x, np.ones(3))
    with pytest.raises(lw.ArgumentError, match="cpu backend cannot reach"):
        plus(x, x, backend="cpu")


@pytest.mark.gpu
def test_a_launch_follows_the_current_stream():
    x = torch.zeros(1000, device="cuda")
    add_one(x, grid=1000)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(5)
        add_one(x, grid=1000)
        assert x.tolist() == [6] * 1000
