"""What `torch.compile(backend="lanewise")` keeps of PyTorch's behaviour, beside the values."""

import copy
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import lanewise as lw
from lanewise import ops
from lanewise.backends.cpu import jit, pool
from lanewise.graph.functions import function as array_function
from lanewise.interop.aten.table import RULES

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(autouse=True)
def anew():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(function, **options):
    return torch.compile(function, backend="lanewise", fullgraph=True, **options)


def network():
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 8))


def gradients(loss, model):
    return torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.sample(0)
def test_it_needs_no_import():
    code = "import torch; print(torch.compile(lambda x: x * 2 + 1, backend='lanewise')(torch.ones(1)).item())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "3.0\n"


@pytest.mark.parametrize("device", DEVICES)
def test_strides_aliases_and_mutations(device):
    def function(x, cache):
        cache[1:3].add_(x[0, :2, 0, 0])
        y = x * 2
        return y, y[1].mT, x[:, 1], x.clone(), x.transpose(0, 2) + 1, x.sum(1, keepdim=True), cache

    x = torch.randn(2, 3, 4, 5, device=device).contiguous(memory_format=torch.channels_last)
    caches = torch.zeros(2, 4, device=device).unbind()
    found, expected = compiled(function)(x, caches[0]), function(x, caches[1])
    torch.testing.assert_close(found, expected, check_stride=True)
    assert found[-1] is caches[0]
    storages = [each.untyped_storage().data_ptr() for each in (x, *found[:4])]
    assert storages[1] == storages[2] != storages[0] == storages[3] != storages[4]


def test_a_cache_is_written_in_place():
    def step(cache, position, x):
        cache.index_copy_(0, position, x * 2)
        return cache.sum(0)

    def with_snapshot(cache, position, x):
        return cache * 1, step(cache, position, x), cache.clone()

    for function in step, with_snapshot:
        args = torch.randn(6, 4), torch.tensor([2]), torch.randn(1, 4)
        twins = copy.deepcopy(args)
        torch.testing.assert_close((compiled(function)(*args), args), (function(*twins), twins))
    assert [name for name, _ in lw.explain(step, *args).left] == ["aten.index_copy_.default"]


def test_what_has_no_rule_stays_with_pytorch_and_is_listed():
    def function(x):
        y = torch.linalg.inv(x + 4 * torch.eye(3))
        return torch.fft.fft(y.relu()).abs() * 2, F.dropout(x, 0.5)

    x = torch.randn(3, 3)
    found = torch.manual_seed(1) and compiled(function)(x)
    torch.testing.assert_close(found, torch.manual_seed(1) and function(x))
    explanation = lw.explain(function, x)
    assert len(explanation.kernels) == 3
    assert "1 x aten.linalg_inv_ex.default: Lanewise has no rule for it" in repr(explanation)
    assert ("aten.abs.default", "a tensor is of torch.complex64") in explanation.left


def test_kernels_between_pytorchs_operators_run_on_its_threads(monkeypatch):
    def function(x):
        return (x.sort().values * 2).softmax(-1)

    x, before, teams, share = torch.randn(700, 900), torch.get_num_threads(), [], pool.share
    monkeypatch.setenv("LANEWISE_THREADS", "2")
    monkeypatch.setattr(pool, "share", lambda *args: teams.append(pool.OPENMP.get()) or share(*args))
    torch.set_num_threads(3)  # One more than may take part.
    try:
        torch.testing.assert_close(compiled(function)(x), function(x))
    finally:
        torch.set_num_threads(before)
    assert teams and (all(teams) or sys.platform != "linux")


def test_a_part_that_cannot_be_planned_stays_with_pytorch(monkeypatch):
    def refuse(*_):
        raise lw.ArgumentError("Not today.", "wait.")

    monkeypatch.setitem(RULES, erfc := torch.ops.aten.erfc.default, RULES[erfc]._replace(function=refuse))
    x = torch.randn(2, 3)

    def function(x):
        return x.erfc().sum(1, dtype=torch.float64)

    with pytest.warns(lw.PerformanceWarning, match="Not today"):
        torch.testing.assert_close(compiled(function)(x), function(x))
    assert ("aten.erfc.default", "Not today.") in lw.explain(function, x).left


def test_explain_changes_nothing():
    model, x = torch.nn.Sequential(torch.nn.Dropout(inplace=True), torch.nn.BatchNorm1d(4)), torch.randn(5, 4)
    before = copy.deepcopy([model.state_dict(), x, torch.get_rng_state()])
    assert lw.explain(model, x).kernels
    torch.testing.assert_close([model.state_dict(), x, torch.get_rng_state()], before, rtol=0, atol=0)
    with pytest.raises(lw.ArgumentError, match="neither a PyTorch model"):
        lw.explain(x)


def test_explain_leaves_later_compilations_alone():
    assert "made no graph" in repr(lw.explain(torch.nn.LSTM(3, 3), torch.ones(2, 3)))
    with torch._dynamo.config.patch(recompile_limit=1):
        for shape in (3,), (2, 3):
            assert len(lw.explain(torch.nn.Sequential(torch.nn.ReLU()), torch.ones(shape)).kernels) == 1


def test_a_comparison_follows_the_default_dtype():
    x = torch.tensor([2**24 + 1])
    assert compiled(lambda x: x == 16777216.0)(x).item()
    torch.set_default_dtype(torch.float64)
    try:
        assert not compiled(lambda x: x == 16777216.0)(x).item()
    finally:
        torch.set_default_dtype(torch.float32)


def test_assignments_to_slices_and_a_product_that_is_left_out():
    def function(x):
        y = x * 2
        y[:, :2] = 1
        y[:, 3] = x[:, 0]
        return y, torch.addmm(x, x * torch.nan, x, alpha=0)

    x = torch.randn(4, 4)
    torch.testing.assert_close(compiled(function)(x), function(x))
    assert [name for name, _ in lw.explain(function, x).left] == ["aten.addmm.default"]


@pytest.mark.sample(0)
def test_new_sizes_and_numbers_compile_nothing(cache_folder, monkeypatch):
    def function(x, cache, position, gain):
        cache = torch.cat([cache, x * gain], 1)
        return (cache + position + torch.arange(position, position + cache.shape[1])[:, None]).softmax(-1)

    count, compile_object, call = [], jit.compile_object, compiled(function, dynamic=True)
    monkeypatch.setattr(jit, "compile_object", lambda *args: count.append(1) or compile_object(*args))
    for k, (batch, length) in enumerate([(9, 100), (10, 101), (17, 157), (12, 300)]):
        args = torch.randn(batch, 1, 64), torch.randn(batch, length, 64), 11 + k, 0.3 + k
        with torch.compiler.set_stance("fail_on_recompile" if k else "default"):
            torch.testing.assert_close(call(*args), function(*args))
        assert bool(count) == (k == 0)
        count.clear()
    assert call(torch.ones(0, 1, 64), torch.ones(0, 3, 64), 2, 1.0).shape == (0, 4, 64)


def test_sizes_that_depend_on_the_data():
    def function(x):
        return (x[x > 0] * 2).sum() + x.max().item()

    x = torch.randn(20)
    torch.testing.assert_close(compiled(function)(x), function(x))


def test_errors_of_the_data_are_raised():
    with pytest.raises(IndexError, match="embedding's table"):
        compiled(lambda ids, table: F.embedding(ids, table))(torch.tensor([0, 3]), torch.ones(3, 2))
    with pytest.raises(IndexError, match="-4"):
        compiled(lambda x, i: x[i])(torch.ones(3), torch.tensor([-4]))
    with pytest.raises(lw.Error, match="divided by zero"):
        compiled(torch.floor_divide)(torch.tensor([1, 2]), torch.tensor([1, 0]))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.sample(host=0)
def test_autocast_and_checkpointing(device):
    model, x = network().to(device), torch.randn(4, 8, device=device)

    def loss(x):
        with torch.autocast(device, torch.bfloat16):
            y = checkpoint(model, x, use_reentrant=False)
            return y, F.mse_loss(y, x)

    found, expected = compiled(loss)(x), loss(x)
    torch.testing.assert_close(found, expected, rtol=2e-2, atol=1e-2)
    torch.testing.assert_close(gradients(found[1], model), gradients(expected[1], model), rtol=2e-2, atol=1e-2)


def test_distributed_data_parallel(tmp_path):
    """Each of its two buckets gets a graph."""
    model, x = torch.nn.Sequential(torch.nn.Linear(520, 520), torch.nn.Linear(520, 520)), torch.randn(4, 520) / 9
    expected = gradients(model(x).square().sum(), model)
    torch.distributed.init_process_group("gloo", init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        wrapped = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
        torch.compile(wrapped, backend="lanewise")(x).square().sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    torch.testing.assert_close(tuple(each.grad for each in model.parameters()), expected)


def test_a_function_of_lanewise_in_the_model():
    x = torch.randn(4, 8, requires_grad=True)
    found, expected = compiled(lambda x: ops.softmax(x * 2)[:, 0].sum())(x), (x * 2).softmax(-1)[:, 0].sum()
    torch.testing.assert_close((found, torch.autograd.grad(found, x)), (expected, torch.autograd.grad(expected, x)))


@pytest.mark.parametrize("device", DEVICES)
def test_a_segment_is_planned_once(device, monkeypatch):
    plans, plan = [], array_function.plan
    monkeypatch.setattr(array_function, "plan", lambda *args: plans.append(1) or plan(*args))
    model, x = torch.nn.Linear(13, 19, device=device), torch.randn(7, 13, device=device)
    with torch.no_grad():
        torch.testing.assert_close(compiled(model)(x), model(x))
    assert len(plans) == 1


@pytest.mark.gpu
def test_a_cuda_graph_captures_a_step():
    model, x = network().cuda(), torch.randn(4, 8, device="cuda")
    call, graph = compiled(model), torch.cuda.CUDAGraph()
    with torch.no_grad():
        call(x)
        with torch.cuda.graph(graph):
            found = call(x)
        x.normal_()
        graph.replay()
        torch.testing.assert_close(found, model(x))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("stride", "bias"), [(1, False), ((2, 3), True)])
def test_a_pointwise_convolution_is_a_product(device, stride, bias):
    dtype = torch.float16
    layer = torch.nn.Conv2d(24, 40, 1, stride, bias=bias, device=device, dtype=dtype).requires_grad_(False)
    x = torch.randint(-3, 4, (3, 24, 9, 7), device=device).to(dtype)
    for each in layer.parameters():
        each.copy_(torch.randint_like(each, -3, 4))

    def block(x):
        return layer(x).relu()

    torch.testing.assert_close(compiled(block)(x), block(x), rtol=0, atol=0, check_stride=True)
    assert not lw.explain(block, x).left


@pytest.mark.parametrize("device", DEVICES)
def test_convolutions_take_their_channels_last_where_no_one_sees_it(device):
    x, *weights = (torch.randint(-1, 2, each, device=device).half() for each in [(2, 8, 5, 7), *[(8, 8, 3, 3)] * 3])

    def block(x, first, second, last):
        y = F.conv2d(x, first, padding=1).clamp(0, 2)
        z = (F.conv2d(y, second, padding=1) + y).clamp(-2, 2)
        return y, z.view(2, -1), F.conv2d(z, last), F.conv2d(y, last).view(-1)

    torch.testing.assert_close(compiled(block)(x, *weights), block(x, *weights), check_stride=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("batch", "stride"), [(2, 1), (1, 1), (2, 2)])
def test_a_result_that_the_next_product_reads_is_stored_once(device, batch, stride):
    shapes = (batch, 8, 6, 4), (16, 8, 1, 1), (8, 16, 1, 1)
    x, *weights = (torch.randint(-1, 2, each, device=device).half() for each in shapes)
    x = x.contiguous(memory_format=torch.channels_last)

    def block(x, first, second):
        y = F.conv2d(x, first).relu()
        return y, F.conv2d(y, second, stride=(1, stride))

    torch.testing.assert_close(compiled(block)(x, *weights), block(x, *weights), rtol=0, atol=0)
    assert [len(kernel.writes) for kernel in lw.explain(block, x, *weights).kernels] == [1, 1]


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[2:], lambda x: x.split(2)[1]], ids=["all", "slice", "split"])
def test_gradients_use_a_buffer_as_it_was_before_the_model_changed_it(view):
    def function(x, scale):
        y = x * (view(scale) + 1)
        scale.mul_(2)
        return y

    found = []
    for each in function, compiled(function):
        scale = torch.arange(4.0)
        x = torch.ones_like(view(scale), requires_grad=True)
        found.append([*torch.autograd.grad((each(x, scale) + each(x, scale)).sum(), x), scale])
    torch.testing.assert_close(*found)


def test_gradients_use_an_activation_as_it_was_before_the_model_changed_it():
    def function(x):
        y = (x + 1).sin()
        return y * x.mul_(3)

    x = torch.randn(4, requires_grad=True)
    torch.testing.assert_close(*(torch.autograd.grad(each(x * 1).sum(), x) for each in (function, compiled(function))))


def test_a_graph_can_be_retained_after_a_step_that_did_not():
    def function(x):
        return (x @ x).sin().sum()

    x, fast = torch.randn(4, 4, requires_grad=True), compiled(function)
    fast(x).backward()
    loss = fast(x)
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(loss, x, retain_graph=True), torch.autograd.grad(function(x), x))
