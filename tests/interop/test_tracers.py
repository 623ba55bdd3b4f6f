"""make_fx, tensors without memory and the profiler. A tracer that cannot record a call refuses it."""

import contextlib
import gc

import pytest
from support.tensors import CALLS, assert_same_gradients, block, leaves_like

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
RECORDERS = {
    "make_fx": lambda model, *args: make_fx(model)(*args),
    "before dispatch": lambda model, *args: make_fx(model, pre_dispatch=True)(*args),
    "symbolic": lambda model, *args: make_fx(model, tracing_mode="symbolic")(*args),
}
TRACERS = RECORDERS | {
    "jit": lambda model, x: torch.jit.trace(model, x),
    "fx": lambda model, x: torch.fx.symbolic_trace(model),
    "export": lambda model, x: torch.export.export(model, (x,), strict=False),
    "fake": under_fake_mode,
}


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_what_cannot_be_recorded_is_refused_even_if_it_has_a_replay(tracer, needs_gradient):
    x = torch.ones(4, requires_grad=needs_gradient)
    for function in FUNCTIONS.values() if tracer in ("jit", "fx") else [launched]:
        model = Model(function)
        before = model(x), model(x)
        with pytest.raises(lw.ArgumentError, match=r"(?s)is being traced.*torch\.compile"):
            TRACERS[tracer](model, x)
        assert torch.equal(model(x), before[0])


@pytest.mark.parametrize("tracer", RECORDERS)
@pytest.mark.parametrize("name", ["swiglu", "custom_vjp"])
@pytest.mark.parametrize("needs_gradient", [False, True])
@pytest.mark.sample(2)
def test_a_graph_has_the_call_and_its_gradient_even_if_it_has_a_replay(tracer, name, needs_gradient):
    ours, theirs, shapes = CALLS[name]
    examples = [torch.ones(shape, dtype=torch.float64, requires_grad=needs_gradient) for shape in shapes]
    ours(*examples), ours(*examples)
    assert_same_gradients(RECORDERS[tracer](lambda *args: ours(*args), *examples), theirs, shapes)


@pytest.mark.parametrize("tracer", RECORDERS)
@pytest.mark.sample(1)
def test_a_graph_of_a_backward_pass(tracer):
    def slope(function):
        return lambda x: torch.autograd.grad(function(x).square().sum(), x, create_graph=True)[0]

    graph = RECORDERS[tracer](slope(ops.silu), torch.ones(5, dtype=torch.float64, requires_grad=True))
    assert_same_gradients(graph, slope(torch.nn.functional.silu), [(5,)])


def test_a_graph_keeps_its_function():
    graph = make_fx(Model(lw.fuse(lambda x: x * 3)))(torch.ones(2))
    gc.collect()
    assert graph(torch.ones(2)).tolist() == [4, 4]


@pytest.mark.parametrize("kind", ["meta", "fake", "fake, outside its mode"])
@pytest.mark.parametrize("name", ["embedding", "math", "fused", "custom_vjp"])
@pytest.mark.sample(3)
def test_tensors_without_memory_get_shapes_and_gradients(kind, name):
    ours, theirs, shapes = CALLS[name]
    real, mode = leaves_like(shapes), torch._subclasses.FakeTensorMode()
    hollow = [x.detach().to("meta").requires_grad_() if kind == "meta" else mode.from_tensor(x) for x in real]
    if kind == "fake, outside its mode" and name == "embedding":
        return  # Its labels would be real.
    with mode if kind == "fake" else contextlib.nullcontext():
        result = ours(*hollow)
        gradients = torch.autograd.grad(result.sum(), hollow)
    for found, due in zip([result, *gradients], [theirs(*real), *real], strict=True):
        assert (found.shape, found.dtype, found.device) == (due.shape, due.dtype, hollow[0].device)
        assert type(found) is torch.Tensor if kind == "meta" else isinstance(found, torch._subclasses.FakeTensor)


def test_meta_tensors_are_checked_and_take_out():
    x = torch.empty(1 << 20, 1 << 20, device="meta")
    assert ops.matmul(x, x, out=x) is x
    with pytest.raises(lw.ArgumentError, match="does not match"):
        ops.relu(x, out=x[0])
    with pytest.raises(lw.ArgumentError, match="cannot multiply"):
        ops.matmul(x, x[:3])
    with pytest.raises(lw.ArgumentError, match="one device"):
        ops.residual_add(torch.ones(1), x)


def test_the_profiler_shows_each_functions_name():
    x, weight = torch.ones(3, 8), torch.ones(8, requires_grad=True)
    compiled = torch.compile(lambda x: ops.gelu(x), backend="aot_eager")
    ops.silu(x), ops.silu(x), compiled(x)
    with torch.profiler.profile() as profile:
        ops.silu(x), ops.silu(x), ops.cumsum(x), lw.exp(x), straight_through(x), compiled(x)
        block(x, x, weight)[1].sum().backward()
    names = [event.name for event in profile.events()]
    assert names.count("silu") == 2
    assert {"cumsum", "exp", "<lambda>", "gelu", "block", "block_backward"} <= {*names}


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
    x = torch.ones(2, 4, requires_grad=True)
    torch.vmap(straight_through)(x).sum().backward()
    assert (x.grad == 1).all() and (torch.func.grad(lambda x: straight_through(x).sum())(x) == 1).all()


def test_functionalized_tensors_are_refused():
    with pytest.raises(lw.ArgumentError, match="functionalize"):
        torch.func.functionalize(lambda x: ops.relu(x[4:]))(torch.ones(8))


def test_modes_that_only_watch_are_no_obstacle():
    from torch.utils.flop_counter import FlopCounterMode

    x = torch.tensor([-1.0, 2.0])
    with FlopCounterMode(display=False):
        assert ops.relu(x).tolist() == ops.relu(x).tolist() == [0, 2]
        assert make_fx(lambda x: ops.relu(x))(x)(-x).tolist() == [1, 0]


def test_a_symbolic_float_is_not_frozen():
    scaled = lw.fuse(lambda x, scale: x * x * scale)

    def step(x):
        y = scaled(x, x.shape[0] ** -0.5)
        return y, *torch.autograd.grad(y.sum(), x)

    graph, x = make_fx(step, tracing_mode="symbolic")(torch.ones(5, requires_grad=True)), torch.arange(16.0)
    torch.testing.assert_close(graph(x), (x * x / 4, x / 2))
