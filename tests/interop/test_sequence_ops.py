"""A step with dropout, a selective scan and a linear loss, under autograd, torch.compile and CUDA graphs."""

import pytest
import torch
import torch.nn.functional as F
from support.tensors import leaves_like
from torch.testing import assert_close

import lanewise as lw
from lanewise import ops

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def then(a1, b1, a2, b2):
    return a1 * a2, a2 * b1 + b2


def ours(a, b, weight, labels, seed):
    states = ops.scan(then, (ops.sigmoid(a), b), (1.0, 0.0), axis=0)[1]
    return ops.linear_cross_entropy(ops.dropout(states, 0.25, seed), weight, labels)


def theirs(a, b, weight, labels, seed):
    states = [b[0]]
    for factor, term in zip(a[1:].sigmoid(), b[1:], strict=True):
        states.append(factor * states[-1] + term)
    scales = ops.dropout(torch.ones(b.shape, dtype=b.dtype), 0.25, int(seed)).to(b.device)
    return F.cross_entropy(torch.stack(states) * scales @ weight.T, labels, reduction="none").float()


def operands(device, rows=6, classes=5):
    labels = torch.arange(rows, device=device) * 7 % classes
    return *leaves_like([(rows, 4), (rows, 4), (classes, 4)], device=device), labels


def step(function, *args):
    loss = function(*args)
    return loss.detach(), *torch.autograd.grad(loss.sum(), args[:3])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.sample(host=0)
def test_torch_compile_has_one_graph_for_every_seed(device):
    torch.compiler.reset()
    args, function = operands(device), torch.compile(ours, fullgraph=True, backend="aot_eager")
    for seed in 1, 2, 3:  # The second makes the seed a symbol.
        with torch.compiler.set_stance("fail_on_recompile" if seed > 2 else "default"):
            assert_close(step(function, *args, seed), step(theirs, *args, seed))


@pytest.mark.skipif(torch.__version__ < "2.13", reason="an older Dynamo breaks the graph at such a function")
def test_a_lambda_stays_in_the_graph():
    torch.compiler.reset()
    function = torch.compile(lambda x: ops.scan(lambda a, b: a + b, x, 0.0), fullgraph=True, backend="aot_eager")
    assert function(torch.ones(3)).tolist() == [1, 2, 3]


def test_torch_compile_takes_a_seed_of_64_bits():
    torch.compiler.reset()
    x, function = torch.ones(40), torch.compile(lambda x, seed: ops.dropout(x, 0.5, seed), backend="aot_eager")
    for seed in 1, 2, 2**63 + 1:
        assert torch.equal(function(x, seed), ops.dropout(x, 0.5, seed))


@pytest.mark.gpu
@pytest.mark.parametrize("function", [ours, lw.fuse(ours)], ids=["ops", "fused"])
def test_a_cuda_graph_varies_its_seed(function):
    args = *operands("cuda", 300, 2000), torch.tensor(1, device="cuda")
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(function, *args)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        results = step(function, *args)
    for _ in range(2):
        args[1].detach().normal_()
        args[-1].add_(2**32 + 1)
        graph.replay()
        assert_close(results, step(theirs, *args))
