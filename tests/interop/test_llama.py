"""A tiny Llama with the layers of examples/torch_llama.py gives the stock model's tokens and gradients."""

import sys

import pytest
import torch
from support.repository import load_example
from torch.testing import assert_close

from lanewise import ops
from lanewise.graph.functions.function import trace_in_advance
from lanewise.graph.grad.tape import Taped

transformers = pytest.importorskip("transformers")
llm = sys.modules["torch_llama"] = load_example("torch_llama")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def model(request):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 101}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**sizes, **heads, initializer_range=0.2, eos_token_id=None, pad_token_id=0)
    model = transformers.LlamaForCausalLM(config)
    for name, parameter in model.named_parameters():
        if "norm" in name:
            torch.nn.init.uniform_(parameter, 0.5, 1.5)
    return model.to(request.param)


@pytest.mark.sample(host=0)
def test_the_greedy_tokens_are_the_same(model):
    prompt = torch.tensor([[5, 17, 42, 3]], device=model.device)
    expected, _ = llm.generate(model.eval(), prompt, 12)
    assert len(set(expected)) > 4
    with llm.with_lanewise():
        assert llm.generate(model, prompt, 12)[0] == expected


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.sample(1, host=0)
def test_the_loss_and_gradients_are_the_same(model, is_compiled):
    tokens = torch.randint(1, 101, (3, 9), device=model.device)
    labels = tokens.masked_fill(tokens < 20, llm.IGNORED)
    expected = model(tokens, labels=labels).loss

    def forward(tokens, labels):
        return llm.next_token_loss(model(tokens, use_cache=False).logits, labels)

    with llm.with_lanewise():
        loss = (torch.compile(forward, backend="aot_eager", fullgraph=True) if is_compiled else forward)(tokens, labels)
    if not is_compiled:  # In each layer two norms, two rotations and a gate, and then a norm and the loss.
        assert sum("Lanewise" in node.name() for node in nodes_behind(loss)) == 2 * 5 + 2
    assert_close(loss, expected)
    parameters = list(model.parameters())
    assert_close(torch.autograd.grad(loss, parameters), torch.autograd.grad(expected, parameters), atol=1e-5, rtol=1e-4)


def nodes_behind(tensor):
    found, pending = set(), [tensor.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in found:
            found.add(node)
            pending += [each for each, _ in node.next_functions]
    return found


@pytest.mark.sample(host=2)
def test_each_pass_over_the_models_layouts_is_one_kernel(backend):
    def blank(*shape):
        return torch.empty(shape, dtype=torch.bfloat16)  # Its memory is never touched.

    def kernels(op, values, needed, gradient):
        taped = Taped.of(op, tuple((k,) for k in needed))
        _, record = trace_in_advance(taped, values).trace.results
        given = *record.needs(values, ()), (gradient,), tuple(range(len(needed)))
        plans = taped.explain(*values, backend=backend), record.backward.explain(*given, backend=backend)
        return [len(plan.kernels) for plan in plans]

    q, table, hidden, wide = (
        blank(4, 2048, 32, 64).transpose(1, 2),
        blank(1, 1, 2048, 64),
        blank(4, 2048, 2048),
        blank(4, 2048, 8192),
    )
    for gradient in q, blank(*q.shape):
        assert kernels(ops.rope, (q, table, table), [0], gradient) == [1, 1]
    assert kernels(ops.swiglu, (wide, wide), [0, 1], wide) == [1, 1]
    # The second adds up the partial sums of the weight's gradient.
    assert kernels(ops.rms_norm, (hidden, blank(2048), 1e-5), [0, 1], hidden) == [1, 2]
    labels, mean = torch.empty(1, 2048, dtype=torch.int64), torch.ones(()).expand(1, 2048)
    assert kernels(ops.cross_entropy, (blank(1, 2048, 128256), labels, -100), [0], mean) == [1, 1]
