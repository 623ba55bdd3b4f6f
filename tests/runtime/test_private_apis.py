"""Each private name does what it is taken for in the installed versions, and so does what stands in for it."""

import os
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import lanewise as lw
from lanewise import hooks, private_apis
from lanewise.private_apis import TORCH_COMPILE_NAMES, TorchInternals, for_torch_compile

both_ways = pytest.mark.parametrize("is_private", [True, False], ids=["private", "public"])


class Public:
    """A module or a class without its private names."""

    def __init__(self, inner):
        self.__inner = inner

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.__inner, name)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def internals(torch, is_private):
    if is_private:
        return TorchInternals(torch)
    public = Public(torch)
    public.autograd = SimpleNamespace(forward_ad=Public(torch.autograd.forward_ad), graph=torch.autograd.graph)
    made = TorchInternals(public)
    made.is_zero_tensor = private_apis._has_size_but_no_memory  # `Tensor` must stay the real class.
    return made


@both_ways
def test_the_environment_is_read_anew(is_private, monkeypatch):
    monkeypatch.delenv("LANEWISE_BACKEND", raising=False)
    with monkeypatch.context() as patch:
        if not is_private:
            patch.setattr(private_apis, "os", SimpleNamespace(environ=Public(os.environ)))
        read = private_apis.environment_reader("LANEWISE_BACKEND")
    assert (read.func != os.environ.get) == is_private
    seen = [read()]
    for value in ("cpu", "debug", "cpu"):
        monkeypatch.setenv("LANEWISE_BACKEND", value)
        seen.append(read())
    assert len(set(seen)) == 3 and seen[1] == seen[3]


@both_ways
def test_a_lock_is_reopened(is_private):
    lock = threading.Lock()
    lock.acquire()
    for _ in range(2):
        private_apis.reopen(lock if is_private else Public(lock))
        assert not lock.locked()


@both_ways
def test_an_arrays_address_is_numpys(is_private):
    laid_out_otherwise = SimpleNamespace(ctypes=SimpleNamespace(data=1))
    expression, names = private_apis.array_address(np.empty(3)[1:] if is_private else laid_out_otherwise)
    assert bool(names) == is_private
    whole = np.arange(24).reshape(4, 6)
    for array in (whole, whole[::-1, 2:], whole.T[3], np.broadcast_to(whole[1], (2, 6)), np.array(1.0), whole[:0]):
        assert eval(expression.format("x"), names | {"x": array}) == array.__array_interface__["data"][0]


def test_llvmlites_lock_is_held_in_its_calls():
    binding = pytest.importorskip("llvmlite.binding")
    (lock,), held = private_apis.llvm_locks(binding), []
    callbacks = (lambda: held.append(lock._is_owned())), (lambda: None)
    binding.ffi.register_lock_callback(*callbacks)
    try:
        binding.get_process_triple()
    finally:
        binding.ffi.unregister_lock_callback(*callbacks)
    assert held and all(held)
    assert private_apis.llvm_locks(SimpleNamespace(ffi=SimpleNamespace(lib=Public(binding.ffi.lib)))) == []


def test_dynamo_reads_the_stand_in(torch):
    def shifted(x):
        return x + 1 if hooks.is_compiling() else x

    assert shifted(torch.zeros(())).item() == 0
    assert torch.compile(shifted, backend="eager", fullgraph=True)(torch.zeros(())).item() == 1


@both_ways
def test_zero_tensors(torch, internals):
    freed = torch.ones(3)
    freed.untyped_storage().resize_(0)
    assert internals.is_zero_tensor(torch._efficientzerotensor(3))
    assert not any(map(internals.is_zero_tensor, (torch.zeros(3), torch.zeros(0), freed)))


@both_ways
def test_the_dual_level(torch, internals, is_private):
    assert (internals.dual_level() < 0) == is_private
    with torch.autograd.forward_ad.dual_level():
        assert internals.dual_level() >= 0


@both_ways
def test_autograd_hears_of_a_write(torch, internals):
    result = torch.ones(2, requires_grad=True).exp()
    internals.increment_versions((result,))
    with pytest.raises(RuntimeError, match="inplace operation"):
        result.sum().backward()


@pytest.mark.gpu
@both_ways
def test_the_current_stream(torch, internals):
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        assert internals.raw_stream(stream.device.index) == stream.cuda_stream


@both_ways
@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_tracers_are_noticed(torch, internals, is_private):
    from torch.fx.experimental.proxy_tensor import make_fx

    seen = []

    def note(x):
        seen.append(internals.is_traced())
        return x + 1

    x = torch.ones(2)
    make_fx(note)(x)
    make_fx(note, pre_dispatch=True)(x)
    torch.jit.trace(note, x, check_trace=False)
    with torch._subclasses.FakeTensorMode():
        note(torch.ones(2))
        assert internals.count_dispatch_modes()
    note(x)
    assert seen == [True, True, True, True, False]
    assert (internals.count_dispatch_modes() == 0) == is_private


@both_ways
def test_the_tensor_guard(torch, internals, is_private):
    x = torch.ones(2, 3)
    guard = internals.tensor_guard(x)
    if is_private:
        assert guard(torch.zeros(2, 3))
        assert not any(map(guard, (x[:1], x.double(), torch.ones(3, 2).T, x.clone().requires_grad_(), x.numpy())))
    else:
        assert guard is None


@both_ways
def test_transformed_tensors(torch, internals):
    seen = []

    def note(x):
        seen.append(internals.is_transformed(x))
        return x.sum()

    for run in (torch.vmap(note), torch.func.grad(note), note):
        run(torch.ones(2))
    assert seen == [True, True, False]


@pytest.mark.parametrize("name", TORCH_COMPILE_NAMES)
def test_torch_compile_has_its_names(torch, name):
    assert callable(for_torch_compile(name))


@pytest.mark.parametrize("place", ["torch:_gone", "torch._gone:name"])
def test_a_missing_name_is_a_clear_error(torch, monkeypatch, place):
    monkeypatch.setitem(TORCH_COMPILE_NAMES, "check", place)
    with pytest.raises(lw.BackendError, match=r"needs torch\._gone"):
        for_torch_compile("check")
