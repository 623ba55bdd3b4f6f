"""The language model agrees with transformers, and its sampling with NumPy."""

import json
import subprocess
import sys

import numpy as np
import pytest
from support.repository import ROOT, load_example

import lanewise as lw
from lanewise.runtime.call.arguments import Arguments

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
llm = load_example("llm")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
QUESTIONS = [
    "Why is the sky blue?",
    "Write a Python function that sorts a list, and explain it.",
    "Écris une longue histoire sur un café. ☕",
    " ".join(f"On day {k} the keeper counted {k * 37 % 101} ships." for k in range(60))
    + " Tell a long story about him.",
]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    torch.manual_seed(0)
    sizes = {"vocab_size": 300, "hidden_size": 128, "intermediate_size": 96, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.1)
    config.rope_parameters["rope_theta"] = 500.0
    model, folder = transformers.LlamaForCausalLM(config), tmp_path_factory.mktemp("tiny")
    for weight in model.parameters():
        if weight.ndim == 1:
            torch.nn.init.uniform_(weight, 0.5, 1.5)
    model.bfloat16().save_pretrained(folder)
    return folder


def stock(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def greedy(model, prompt, count):
    prompt = torch.tensor([prompt])
    tokens = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=count, do_sample=False)
    return tokens[0, prompt.shape[1] :].tolist()


def prompt_of(length):
    return np.random.default_rng(length).integers(3, 300, length).tolist()


def assert_logits_close(ours, theirs, prompt, tolerance):
    """After the prompt but for its last token, and after one more step."""
    expected = theirs(torch.tensor([prompt])).logits[0, -2:].detach()
    got = ours.read(prompt[:-1], 0).numpy(), ours.read(prompt[-1:], len(prompt) - 1).numpy()
    np.testing.assert_allclose(got, expected, atol=tolerance)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.sample(host=0)
def test_a_tiny_model_agrees_with_transformers_and_replays_its_plans(tiny, device, monkeypatch):
    ours, theirs = llm.Llama(tiny, device, context=150), stock(tiny)
    assert_logits_close(ours, theirs, prompt_of(70), 1e-4)
    next(ours.generate([5], 1))
    monkeypatch.delattr(Arguments, "add_array")  # Every call but a replay needs it.
    for length in 1, 7, 64, 65, 140:
        prompt = prompt_of(length)
        assert list(ours.generate(prompt, 20)) == greedy(theirs, prompt, min(20, 150 - length))
    ours.stops = [next(ours.generate(prompt, 1))]
    assert list(ours.generate(prompt, 5)) == ours.stops


@pytest.mark.sample(0)
@pytest.mark.parametrize("device", DEVICES)
def test_bf16_is_close(tiny, device):
    assert_logits_close(llm.Llama(tiny, device, "bf16", 150), stock(tiny), prompt_of(70), 0.15)


@pytest.mark.parametrize("device", DEVICES)
def test_top_p_draws_from_the_likeliest_tokens_in_proportion(device):
    logits, count = np.random.default_rng(0).normal(0, 2, 300).astype(np.float32), 1000
    chances = np.exp(logits.astype(float)) / np.exp(logits.astype(float)).sum()
    likelier = (chances * (chances > chances[:, None])).sum(axis=1)
    on_device = lw.asarray(logits, backend=device)
    for top_p in 1e-9, 0.5, 0.9, 1.0:
        kept = np.where(likelier < top_p, chances, 0)
        draws = [int(llm.sample(on_device, top_p, k / (count - 1))) for k in range(count)]
        assert kept[draws].all()
        np.testing.assert_allclose(np.bincount(draws, minlength=300), count * kept / kept.sum(), atol=2)


def test_bad_input_gets_a_message(tiny, tmp_path, capsys):
    model = llm.Llama(tiny, context=20)
    for top_p in 0, -1, 1.5, float("nan"):
        with pytest.raises(ValueError, match="above 0 and at most 1"):
            next(model.generate([1], 1, top_p))
    with pytest.raises(ValueError, match="The seed is -1"):
        next(model.generate([1], 1, seed=-1))
    with pytest.raises(ValueError, match="has 20 tokens, and the cache holds 20"):
        next(model.generate(prompt_of(20), 1))
    config = json.loads((tiny / "config.json").read_text())
    for name, change in ("gpt", {"model_type": "gpt2"}), ("empty", {}):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps(config | change))
    for name, message in ("absent", "neither a folder nor"), ("gpt", "not a plain Llama"), ("empty", "no .safetensors"):
        with pytest.raises(SystemExit, match="2"):
            llm.main(["--model", str(tmp_path / name)])
        assert message in capsys.readouterr().err


@pytest.fixture(scope="module")
def real():
    try:
        return llm.find(llm.MODEL)
    except ValueError as error:
        pytest.skip(str(error))


@pytest.mark.sample(0)
@pytest.mark.parametrize("device", DEVICES)
def test_the_real_model_says_what_transformers_says(real, device):
    ours, theirs, tokenizer = llm.Llama(real, device), stock(real), transformers.AutoTokenizer.from_pretrained(real)
    ours.stops, theirs.generation_config.eos_token_id = [], None
    for question in QUESTIONS:
        messages = [{"role": "user", "content": question}]
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        assert llm.chat(real, question) == text
        prompt = tokenizer(text).input_ids
        assert list(ours.generate(prompt, 64)) == greedy(theirs, prompt, 64)
    first, again, other = (list(ours.generate(prompt[-40:], 20, 0.95, seed)) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.sample(0)
def test_the_script_needs_no_pytorch(real):
    code = "import runpy, sys; sys.modules['torch'] = None; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    command = [sys.executable, "-c", code, ROOT / "examples" / "llm.py", "--model", real, "--tokens", "16"]
    assert "Rayleigh scattering" in subprocess.check_output(command, text=True)


@pytest.mark.sample(0)
@pytest.mark.parametrize(("options", "is_cut"), [(["--context", "40"], True), (["--tokens", "2"], False)])
def test_the_script_says_when_the_cache_cuts_a_reply_off(real, capsys, options, is_cut):
    llm.main(["--model", str(real), *options])
    assert ("cut off at" in capsys.readouterr().err) == is_cut


@pytest.mark.sample(0)
def test_transformers_on_our_layers_passes_its_own_check(real, capsys):
    load_example("torch_llama").main()
    assert "are the stock model's" in capsys.readouterr().out
