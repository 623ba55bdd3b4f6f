"""PyTorch's tracers, other than torch.compile, cannot see a launch. So a call under one is refused."""

import pytest

import lanewise as lw
from lanewise import ops

torch = pytest.importorskip("torch")
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return x + self.function(x)


@lw.kernel
def add_one(x):
    x[lw.global_id()] += 1


def launched(x):
    result = x.detach().clone()
    add_one(result, grid=4)
    return result


def under_fake_mode(model, x):
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        model(x)


straight_through = lw.custom_vjp(lambda x: x.round(), lambda gradient, x: gradient)
FUNCTIONS = {"op": ops.silu, "routine": ops.cumsum, "kernel": launched, "custom": straight_through}
TRACERS = {
    "make_fx": lambda model, x: make_fx(model)(x),
    "before dispatch": lambda model, x: make_fx(model, pre_dispatch=True)(x),
    "symbolic": lambda model, x: make_fx(model, tracing_mode="symbolic")(x),
    "jit": lambda model, x: torch.jit.trace(model, x),
    "fx": lambda model, x: torch.fx.symbolic_trace(model),
    "export": lambda model, x: torch.export.export(model, (x,), strict=False),
    "fake": under_fake_mode,
}


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_traced_call_is_refused_even_if_it_has_a_replay(tracer, needs_gradient):
    x = torch.ones(4, requires_grad=needs_gradient)
    for function in FUNCTIONS.values():
        model = Model(function)
        before = model(x), model(x)
        with pytest.raises(lw.ArgumentError, match=r"(?s)is being traced.*torch\.compile"):
            TRACERS[tracer](model, x)
        assert torch.equal(model(x), before[0])


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_strict_export_is_refused(needs_gradient):
    with pytest.raises(lw.ArgumentError, match="is being traced"):
        torch.export.export(Model(ops.silu), (torch.ones(4, requires_grad=needs_gradient),), strict=True)


def test_a_branch_of_torch_cond_and_compiled_autograd_have_the_right_gradient():
    x = torch.tensor([-1.0, 2.0], requires_grad=True)
    torch.cond(torch.tensor(True), lambda x: ops.relu(x) + x, lambda x: x * 5, (x,)).sum().backward()
    assert x.grad.tolist() == [1, 2]
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        ops.relu(x).sum().backward()
    assert x.grad.tolist() == [1, 3]


def test_a_graph_from_another_process_runs_no_function_of_this_one():
    x = torch.ones(4)
    torch.compile(Model(ops.silu), backend="aot_eager", fullgraph=True)(x)
    with pytest.raises(lw.ArgumentError, match="another process"):
        torch.ops.lanewise.call("silu 0 ((torch.float32, (0,)),)", [x], [], [4])


def test_no_transform_takes_torchs_derivative_for_a_custom_one():
    with pytest.raises(lw.ArgumentError, match=r"torch\.vmap"):
        torch.vmap(straight_through)(torch.ones(2, 4, requires_grad=True))


def test_functionalized_tensors_are_refused():
    with pytest.raises(lw.ArgumentError, match="cannot be read"):
        torch.func.functionalize(lambda x: ops.relu(x[4:]))(torch.ones(8))


def test_modes_that_only_watch_are_no_obstacle():
    from torch.utils.flop_counter import FlopCounterMode

    x = torch.tensor([-1.0, 2.0])
    with FlopCounterMode(display=False):
        assert ops.relu(x).tolist() == ops.relu(x).tolist() == [0, 2]
        with pytest.raises(lw.ArgumentError, match="is being traced"):
            make_fx(lambda x: ops.relu(x))(x)
