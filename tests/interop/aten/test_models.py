"""Whole models under the torch.compile backend, against eager mode."""

import copy

import pytest
import torch
from model_shapes import NAMES, batch_for, model_of

import lanewise as lw

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
# On the host, `make test` takes the model that is quickest to compile.
MODELS = [name if name == "GPT-2" else pytest.param(name, marks=pytest.mark.sample(host=0)) for name in NAMES]


@pytest.fixture(autouse=True)
def anew(monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.sample(1)
def test_outputs_gradients_and_buffers(name, device):
    model = model_of(name, is_toy=True).to(device).train()
    twin, batch = copy.deepcopy(model), batch_for(name, model, 3, 12)
    expected, found = twin(**batch)[:], torch.compile(model, backend="lanewise", fullgraph=True)(**batch)[:]
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5, check_stride=True)
    weights = list(map(torch.randn_like, expected))
    torch.autograd.backward(found, weights)
    torch.autograd.backward(expected, weights)
    gradients = [{key: x.grad for key, x in each.named_parameters()} for each in (model, twin)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(dict(model.named_buffers()), dict(twin.named_buffers()))
    assert {name for name, _ in lw.explain(model, **batch).left} <= {"aten.convolution.default", "aten.copy_.default"}
